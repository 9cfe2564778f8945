"""Tokens as bytes and text."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from rareevent.arrays import Ints
from rareevent.lm.engine.splicing import Splicer

Chat = Sequence[Mapping[str, Any]]

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_REPLACEMENT = "\ufffd"
_SPLICING_COST = 8
# Decoders whose work on a token does not depend on its neighbours.
_LOCAL_DECODERS = {"ByteLevel", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}


class Vocabulary(ABC):
    """The tokens of a model, one for each logit. ``decode`` defines a completion's text."""

    size: int

    @property
    @abstractmethod
    def names(self) -> list[str | None]:
        """Each token as its tokenizer spells it; None for a logit that has no token."""

    @property
    @abstractmethod
    def token_bytes(self) -> list[bytes]:
        """What each token adds in the middle of a text; nothing for a special token."""

    @cached_property
    def token_count(self) -> int:
        """The number of logits, less those at the end that only pad the model's head."""
        return 1 + max(token for token, name in enumerate(self.names) if name is not None)

    @property
    def opening_bytes(self) -> list[bytes]:
        """The same for the first token of a text, where some tokenizers drop a space."""
        return self.token_bytes

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The usual tokens of a text, with no special token added."""

    @abstractmethod
    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """The text of each sequence, without special tokens."""

    def texts(self, tokens: Ints, lengths: Ints) -> list[str]:
        """``decode`` of the first ``lengths`` tokens of each row."""
        rows = zip(tokens.tolist(), lengths.tolist(), strict=True)
        return self.decode([row[:length] for row, length in rows])

    def encode_prompt(self, text: str) -> list[int]:
        return self.encode(text)

    def encode_chat(self, messages: Chat, options: Mapping[str, Any]) -> list[int]:
        raise ValueError("this model has no chat template; pass the prompt as text or token ids")

    def check_same(self, other: "Vocabulary", role: str) -> None:
        """Refuse a second model whose ids mean other tokens."""
        if other is self:
            return
        problem = f"the model and its {role} must share a vocabulary, but"
        if other.size != self.size:
            problem += f" they have {self.size:,} and {other.size:,} logits, and"
        for token, (own, theirs) in enumerate(zip_longest(self.names, other.names)):
            if own != theirs:
                raise ValueError(
                    f"{problem} token {token} is {own!r} in the model and {theirs!r} in the {role}"
                )


class TokenizerVocabulary(Vocabulary):
    """The vocabulary of a transformers tokenizer, for a model with ``size`` logits."""

    def __init__(self, tokenizer: Any, size: int, start_token: int | None) -> None:
        self.tokenizer, self.size, self._start_token = tokenizer, size, start_token
        self._decoded = 0

    @cached_property
    def names(self) -> list[str | None]:
        by_id = {token: name for name, token in self.tokenizer.get_vocab().items()}
        return [by_id.get(token) for token in range(self.size)]

    @cached_property
    def token_bytes(self) -> list[bytes]:
        plain = (token for token, text in enumerate(self._alone) if text.strip().isalnum())
        anchor = next(plain, None)
        if anchor is None:
            anchor = next(token for token, text in enumerate(self._alone) if text)
        after_anchor = self.decode([[anchor, token] for token in range(self.size)])
        return self._as_bytes([text.removeprefix(self._alone[anchor]) for text in after_anchor])

    @cached_property
    def opening_bytes(self) -> list[bytes]:
        return self._as_bytes(self._alone)

    def encode(self, text: str) -> list[int]:
        try:
            return self.tokenizer.encode(text, add_special_tokens=False)
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise ValueError(f"the model's tokens cannot spell {text!r}: {error}") from error

    def encode_prompt(self, text: str) -> list[int]:
        own, full = self.encode(text), self.tokenizer.encode(text)
        # Keep the start token that the tokenizer adds, once, and never a closing token.
        added = next((i for i in range(len(full)) if full[i : i + len(own)] == own), 0)
        if own:
            return own if own[:added] == full[:added] else full[:added] + own
        if self._start_token is None:
            raise ValueError("the prompt is empty and the model has no start token; give a prompt")
        return [self._start_token]

    def encode_chat(self, messages: Chat, options: Mapping[str, Any]) -> list[int]:
        if not self.tokenizer.chat_template:
            return super().encode_chat(messages, options)
        continues = messages[-1].get("role") == "assistant"
        ending = {"add_generation_prompt": not continues, "continue_final_message": continues}
        keywords = ending | dict(options) | {"tokenize": True, "return_dict": False}
        return self.tokenizer.apply_chat_template(list(messages), **keywords)

    def texts(self, tokens: Ints, lengths: Ints) -> list[str]:
        self._decoded += int(lengths.sum())
        # Splicing first decodes every token of the vocabulary, which a small job never repays.
        if self._decoded < _SPLICING_COST * self.size or self._splicer is None:
            return super().texts(tokens, lengths)
        splicer, mends_alike = self._splicer
        texts = splicer.texts(tokens, lengths)
        broken = [] if mends_alike else [i for i, text in enumerate(texts) if _REPLACEMENT in text]
        for row, text in zip(broken, super().texts(tokens[broken], lengths[broken]), strict=True):
            texts[row] = text
        return texts

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        tokenizer = self.tokenizer
        if not tokenizer.is_fast:
            known = ([t for t in row if self.names[t] is not None] for row in sequences)
            return [tokenizer.decode(row, skip_special_tokens=True) for row in known]
        # What tokenizer.decode does, without its cost for each call.
        backend = tokenizer.backend_tokenizer
        texts = [backend.decode(list(row), skip_special_tokens=True) for row in sequences]
        if self._cleans_up:
            return [tokenizer.clean_up_tokenization(text) for text in texts]
        return texts

    @property
    def _cleans_up(self) -> bool:
        kind = type(self.tokenizer.backend_tokenizer.model).__name__
        return self.tokenizer.clean_up_tokenization_spaces and kind != "BPE"

    @cached_property
    def _splicer(self) -> tuple[Splicer, bool] | None:
        """One that agrees with ``decode``, and whether it does so on broken characters too."""
        decoder = self.tokenizer.is_fast and self.tokenizer.backend_tokenizer.decoder
        if not decoder or self._cleans_up:
            return None
        state = json.loads(decoder.__getstate__())
        kinds = {step["type"] for step in state.get("decoders", [state])}
        splicer, rng = Splicer(self.token_bytes, self.opening_bytes), np.random.default_rng(0)
        trial = rng.integers(self.size, size=(256, 4)), np.full(256, 4)
        pairs = zip(splicer.texts(*trial), super().texts(*trial), strict=True)
        agrees = all(own == true or _REPLACEMENT in own for own, true in pairs)
        return (splicer, kinds == {"ByteLevel"}) if agrees and kinds <= _LOCAL_DECODERS else None

    @cached_property
    def _alone(self) -> list[str]:
        return self.decode([[token] for token in range(self.size)])

    def _as_bytes(self, texts: list[str]) -> list[bytes]:
        """Decoded tokens as bytes. A token that holds part of a character is read by name."""
        return [
            _spelled_bytes(name, text) if name and _REPLACEMENT in text else text.encode()
            for name, text in zip(self.names, texts, strict=True)
        ]


def _spelled_bytes(name: str, text: str) -> bytes:
    if match := _BYTE_TOKEN.fullmatch(name):
        return bytes.fromhex(match[1])
    if all(letter in _BYTE_OF_LETTER for letter in name):
        return bytes(_BYTE_OF_LETTER[letter] for letter in name)
    return text.encode()


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level tokenizers write printable bytes as themselves and the rest from U+0100 up."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(256)) - set(printable))
    return {chr(byte): byte for byte in printable} | {
        chr(256 + rank): byte for rank, byte in enumerate(others)
    }


_BYTE_OF_LETTER = _byte_level_alphabet()
