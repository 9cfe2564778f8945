"""Characters, words and sentences, counted in a text or token by token."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Bools, Ints

_SENTENCE_MARKS = ".!?"
_SENTENCE_END = re.compile(f"[{_SENTENCE_MARKS}]+")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")

# The kind of character at the edge of a text. An empty text ends in a gap.
GAP, WORD, MARK = range(3)
_EMPTY, _STOP = -1, 3


def count_text(text: str) -> tuple[int, int, int]:
    """Alphanumeric characters, pieces between whitespace, and runs of ``.``, ``!`` and ``?``."""
    characters = len(_NOT_ALPHANUMERIC.sub("", text))
    return characters, len(text.split()), len(_SENTENCE_END.findall(text))


@dataclass(frozen=True)
class CountClasses:
    """Tokens grouped by what they add to the three counts.

    A token may continue the word or the run of marks before it, so what it adds depends on the
    edge of the text so far. The counts are exact except for characters split across tokens.
    """

    of_token: Ints  # (vocabulary,)
    increments: Ints  # (edges, classes, 3)
    next_edges: Ints  # (edges, classes)
    stops: Bools  # (classes,)

    @classmethod
    def build(cls, token_bytes: Sequence[bytes], is_stop: Bools) -> Self:
        signatures = np.array([_signature(raw.decode(errors="replace")) for raw in token_bytes])
        signatures[is_stop] = (0, 0, 0, _STOP, _EMPTY)
        distinct, of_token = np.unique(signatures, axis=0, return_inverse=True)
        first, last = distinct[:, 3], distinct[:, 4]
        increments = np.tile(distinct[:, :3], (3, 1, 1))
        increments[[WORD, MARK], :, 1] -= np.isin(first, (WORD, MARK))
        increments[MARK, :, 2] -= first == MARK
        next_edges = np.where(last == _EMPTY, np.arange(3)[:, None], last)
        return cls(of_token, increments, next_edges, first == _STOP)

    def __len__(self) -> int:
        return len(self.stops)

    def walk(self, tokens: Ints) -> tuple[Ints, Ints]:
        """The counts (rows, steps + 1, 3) and edges (rows, steps + 1) of every prefix.

        Padding (-1) adds nothing.
        """
        rows, steps = tokens.shape
        counts = np.zeros((rows, steps + 1, 3), dtype=np.int64)
        edges = np.full((rows, steps + 1), GAP)
        for step in range(steps):
            present, edge = tokens[:, step] >= 0, edges[:, step]
            classes = self.of_token[tokens[:, step]]
            counts[:, step + 1] = (
                counts[:, step] + present[:, None] * self.increments[edge, classes]
            )
            edges[:, step + 1] = np.where(present, self.next_edges[edge, classes], edge)
        return counts, edges


def _signature(text: str) -> tuple[int, int, int, int, int]:
    return (*count_text(text), _edge(text[:1]), _edge(text[-1:]))


def _edge(character: str) -> int:
    if not character:
        return _EMPTY
    if character.isspace():
        return GAP
    return MARK if character in _SENTENCE_MARKS else WORD
