"""A vocabulary's tokens, looked up by their bytes."""

import codecs
import contextlib
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from rareevent.lm.engine.model import Model
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.engine.vocabulary import Vocabulary
from rareevent.lm.events.patterns.text import joins_words

# What a token says about the word before it. A token with no bytes, or with only part of a
# character, leaves that undecided. A stop token is a gap.
LETTER, GAP, UNDECIDED = range(3)


def opening_kind(data: bytes) -> int:
    """The kind of the first character of ``data``."""
    text, _ = codecs.utf_8_decode(data[:4], "replace", False)
    if not text:
        return UNDECIDED
    return LETTER if joins_words(text[0]) else GAP


def with_prefix(ordered: Sequence[bytes], prefix: bytes) -> Iterator[bytes]:
    """The entries of a sorted list that start with ``prefix``."""
    for place in range(bisect_left(ordered, prefix), len(ordered)):
        if not ordered[place].startswith(prefix):
            return
        yield ordered[place]


class TokenIndex:
    """Finds tokens by their bytes. Stop tokens are never part of a text, so none is found."""

    def __init__(self, vocabulary: Vocabulary, stop_tokens: frozenset[int]) -> None:
        self._vocabulary, self._stop_tokens = vocabulary, stop_tokens
        self.pieces = vocabulary.token_bytes
        self.opening_pieces = vocabulary.opening_bytes
        self._tokens: dict[bytes, list[int]] = {}
        for token, piece in enumerate(self.pieces):
            if piece and token not in stop_tokens:
                self._tokens.setdefault(piece, []).append(token)
        self._forward = sorted(self._tokens)
        self._backward = sorted(piece[::-1] for piece in self._tokens)
        self._joined = b"\xff".join(self._forward)
        self._longest = max(map(len, self._tokens), default=0)
        self.kinds = np.array([opening_kind(piece) for piece in self.pieces], dtype=np.uint8)
        self.kinds[list(stop_tokens)] = GAP
        self.continuing = lru_cache(maxsize=2**15)(self._continuing)
        self.classes = TokenClasses(self.kinds, 3)
        self.mid_character = {
            token for byte in range(0x80, 0xC0) for token in self._starting_with(bytes([byte]))
        }

    def usual_spelling(self, phrase: str) -> tuple[int, ...]:
        """The tokenizer's tokens for the phrase after a space; none if it cannot spell it."""
        spellings = []
        for text in (" " + phrase, phrase):
            with contextlib.suppress(ValueError):  # a table model's way of saying so
                spellings.append(tuple(self._vocabulary.encode(text)))
        # Tokenizers that add a space of their own would otherwise get two.
        for wanted in (" " + phrase, phrase):
            for tokens in spellings:
                spelled = b"".join(self.pieces[token] for token in tokens)
                if spelled == wanted.encode() and self._stop_tokens.isdisjoint(tokens):
                    return tokens
        return ()

    def _continuing(self, rest: bytes, ends_word: bool) -> set[int]:
        """The tokens that spell the beginning of ``rest``, or all of it and perhaps more.

        If it ``ends_word``, those that go on with a letter are left out.
        """
        heads = (rest[:length] for length in range(1, min(len(rest), self._longest + 1)))
        spelled = {token for head in heads for token in self._tokens.get(head, ())}
        return spelled.union(
            token
            for token in self._starting_with(rest)
            if not ends_word or opening_kind(self.pieces[token][len(rest) :]) != LETTER
        )

    def fewest_tokens(self, data: bytes) -> list[float]:
        """For each offset, the fewest tokens that spell the rest of ``data`` and perhaps more."""
        fewest = [math.inf] * len(data) + [0]
        for offset in reversed(range(len(data))):
            ends = range(offset + 1, min(len(data), offset + self._longest + 1))
            rests = [fewest[end] for end in ends if data[offset:end] in self._tokens]
            in_one = any(with_prefix(self._forward, data[offset:]))
            fewest[offset] = 1 if in_one else 1 + min(rests, default=math.inf)
        return fewest

    def ending_with(self, tail: bytes) -> list[int]:
        pieces = with_prefix(self._backward, tail[::-1])
        return [token for piece in pieces for token in self._tokens[piece[::-1]]]

    def containing(self, part: bytes) -> list[int]:
        # Most phrases are in no token, which one search of the joined bytes shows.
        if part not in self._joined:
            return []
        return [token for piece in self._forward if part in piece for token in self._tokens[piece]]

    def _starting_with(self, head: bytes) -> list[int]:
        return [
            token for piece in with_prefix(self._forward, head) for token in self._tokens[piece]
        ]


def token_index(model: Model) -> TokenIndex:
    """The model's index, built once in each process."""
    return _cached_index(model.vocabulary, frozenset(model.stop_tokens.tolist()))


_cached_index = lru_cache(maxsize=4)(TokenIndex)
