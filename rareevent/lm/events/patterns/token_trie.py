"""A vocabulary's tokens as a trie of characters, which an automaton can walk all at once."""

import codecs
import contextlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rareevent.arrays import Ints
from rareevent.compiled import cached_njit
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.vocabulary import Vocabulary

NOTHING = 0  # in a walk, the state of the tokens that have no effect
UNKNOWN = -1  # the exits of a state whose row has not been filled


def split_unfinished(data: bytes) -> tuple[str, bytes]:
    """The whole characters of ``data``, and the bytes of one that it leaves unfinished."""
    text, consumed = codecs.utf_8_decode(data, "replace", False)
    return text, data[consumed:]


class TokenTrie:
    """The nodes are in preorder. A token's unfinished bytes are one last step, a *tail*.

    ``tokens`` are in the trie's order. Stop tokens are no part of any text, and come last.
    """

    def __init__(self, vocabulary: Vocabulary, stop_tokens: frozenset[int]) -> None:
        self.vocabulary, self.stop_tokens = vocabulary, stop_tokens
        self.pieces = vocabulary.token_bytes
        pairs = zip(self.pieces, vocabulary.opening_bytes, strict=True)
        self.drops_first_space = any(piece == b" " + opening for piece, opening in pairs)
        parts = {
            token: split_unfinished(piece)
            for token, piece in enumerate(self.pieces)
            if token not in stop_tokens
        }
        self.tails = sorted({tail for _, tail in parts.values()} - {b""})
        # Step 0 opens the tokens that begin inside a character, so that they come first.
        characters = sorted({character for text, _ in parts.values() for character in text})
        self.characters = ["\ufffd", *characters]
        steps = {step: index for index, step in enumerate([*self.characters, *self.tails])}
        spelled = []
        for token, (text, tail) in parts.items():
            path = [steps[step] for step in (*text, tail) if step]
            is_inside = bool(path) and self.pieces[token][0] >> 6 == 0b10
            spelled.append(([0, *path[1:]] if is_inside else path, token))
        spelled.sort()
        self.tokens = np.array([*(token for _, token in spelled), *sorted(stop_tokens)], np.int64)
        # So many tokens, the first, may go on with an unfinished character or leave it open.
        self.continuations = sum(path[:1] <= [0] for path, _ in spelled)
        self.nodes = _preorder([path for path, _ in spelled])

    def usual_spelling(self, phrase: str) -> tuple[int, ...]:
        """The tokenizer's tokens for the phrase after a space; none if it cannot spell it."""
        spellings = []
        for text in (" " + phrase, phrase):
            with contextlib.suppress(ValueError):  # a table model's way of saying so
                spellings.append(tuple(self.vocabulary.encode(text)))
        # Tokenizers that add a space of their own would otherwise get two.
        for wanted in (" " + phrase, phrase):
            for tokens in spellings:
                spelled = b"".join(self.pieces[token] for token in tokens)
                if spelled == wanted.encode(errors="replace") and self.stop_tokens.isdisjoint(
                    tokens
                ):
                    return tokens
        return ()

    def texts(self, tokens: Ints) -> list[str]:
        """The characters that each of a sequence's tokens completes."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        return [decoder.decode(self.pieces[token]) for token in tokens.tolist()]


def token_trie(model: Model) -> TokenTrie:
    """The model's trie, built once in each process."""
    return _cached_trie(model.vocabulary, frozenset(model.stop_tokens.tolist()))


_cached_trie = lru_cache(maxsize=4)(TokenTrie)


def _preorder(paths: Sequence[list[int]]) -> Ints:
    """Each node's step, depth, first path and first node beyond its subtree; then an end mark."""
    nodes, ancestors = [[0, 0, 0, 0]], [0]
    previous: list[int] = []
    for index, path in enumerate([*paths, []]):
        shared = min(len(previous), len(path))
        while previous[:shared] != path[:shared]:
            shared -= 1
        while len(ancestors) > shared + 1:
            nodes[ancestors.pop()][3] = len(nodes)
        for depth in range(shared, len(path)):
            ancestors.append(len(nodes))
            nodes.append([path[depth], depth + 1, index, 0])
        previous = path
    nodes[0][3] = len(nodes)
    return np.array([*nodes, [0, 0, len(paths), 0]], np.int64)


@cached_njit(nogil=True)
def masks_below(nodes: Ints, masks: Ints) -> Ints:
    """For each node, the union of the bit masks of the steps beneath it."""
    below = np.zeros(len(nodes), np.int64)
    for node in range(len(nodes) - 2, -1, -1):
        child = node + 1
        while child < nodes[node, 3]:
            below[node] |= below[child] | masks[nodes[child, 0]]
            child = nodes[child, 3]
    return below


@cached_njit(nogil=True)
def walk(
    nodes: Ints, below: Ints, symbols: Ints, table: Ints, exits: Ints, start: int
) -> tuple[Ints, Ints]:
    """Run ``table[state, symbol]`` over every token, from ``start``.

    ``symbols`` has an entry for each character, and a negative one for each tail. A state changes
    only on steps in its mask of ``exits``. Returns runs of tokens, as rows of (first, end, state,
    tail's symbol or 0), and the states whose rows were needed but unknown.
    """
    runs, unknown = np.empty((len(nodes), 4), np.int64), np.empty(len(nodes), np.int64)
    states = np.empty(len(nodes), np.int64)  # by depth
    node = run_count = unknown_count = 0
    while node < len(nodes) - 1:
        depth, first, beyond = nodes[node, 1], nodes[node, 2], nodes[node, 3]
        state, tail = start, 0
        if node:
            state, symbol = states[depth - 1], symbols[nodes[node, 0]]
            if symbol < 0:
                tail = symbol
            else:
                state = table[state, symbol]
        states[depth] = state
        if exits[state] == UNKNOWN and beyond > node + 1:
            unknown[unknown_count] = state
            unknown_count += 1
        node = node + 1 if exits[state] != UNKNOWN and exits[state] & below[node] else beyond
        if state == NOTHING or nodes[node, 2] == first:
            continue
        last = runs[run_count - 1]
        if run_count and last[1] == first and last[2] == state and last[3] == tail:
            last[1] = nodes[node, 2]
        else:
            run = runs[run_count]
            run[0], run[1], run[2], run[3] = first, nodes[node, 2], state, tail
            run_count += 1
    return runs[:run_count], unknown[:unknown_count]
