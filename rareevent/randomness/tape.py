"""Generators that read their draws from a tape of uniforms, and draw afresh where it runs out.

``taped``, ``wind`` and ``position`` also work in compiled code; see ``compiled``.
"""

import math
import sys
from collections.abc import Set
from typing import Any

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.randomness.generator import ScoreGenerator, Shape

Site = tuple[str, int, int]

_LIBRARIES = ("rareevent.", "numpy.", "scipy.")


def taped(rng: np.random.Generator, tape: Floats) -> Any:
    """A generator that reads the flattened ``tape``; ``rng`` itself if that is empty."""
    return ScoreGenerator(_Tape(tape, rng), rng.bit_generator) if tape.size else rng


def wind(rng: Any, first: int, count: int) -> None:
    """Have the next ``count`` draws read the tape from ``first`` on."""
    source = rng.source
    source.position, source.end = first, first + count


def position(rng: Any) -> int:
    """Where the next draw would read, had the tape no end."""
    return rng.source.position


class _Tape:
    def __init__(self, tape: Floats, rng: np.random.Generator) -> None:
        self._scores, self._rng = special.ndtri(tape).ravel(), rng
        self._item = self._scores.item
        self.position = self.end = 0

    def score(self) -> float:
        place = self.position
        self.position = place + 1
        return self._item(place) if place < self.end else self._rng.standard_normal()

    def scores(self, shape: Shape) -> Floats:
        first, count = self.position, math.prod(shape)
        self.position += count
        scores = self._scores[first : min(self.position, self.end)]
        if len(scores) < count:
            scores = np.append(scores, self._rng.standard_normal(count - len(scores)))
        return scores.reshape(shape)


class BatchTape:
    """A source for a step that advances a batch: each path of the batch has a row of the tape.

    Only the ``trusted`` call sites read it, and only where exactly one axis of the draw is as long
    as the batch. Elsewhere such a length may be chance, and an entry would go to another path.
    """

    def __init__(self, tape: Floats, rng: np.random.Generator, trusted: Set[Site]) -> None:
        self._tape, self._rng, self._trusted = tape, rng, trusted
        self._rows: Ints = np.empty(0, np.int64)
        self.position = self._end = 0
        self.calls: list[tuple[Site, Shape]] = []  # since the last ``wind``

    def wind(self, rows: Ints, first: int, count: int) -> None:
        self._rows, self.position, self._end, self.calls = rows, first, first + count, []

    def score(self) -> float:
        return float(self.scores(()))

    def scores(self, shape: Shape) -> Floats:
        paths, site = len(self._rows), _call_site()
        self.calls.append((site, shape))
        if site not in self._trusted or shape.count(paths) != 1:
            return self._rng.standard_normal(shape)
        first, count, axis = self.position, math.prod(shape) // paths, shape.index(paths)
        self.position += count
        scores = special.ndtri(self._tape[self._rows, first : min(self.position, self._end)])
        if scores.shape[1] < count:
            fresh = self._rng.standard_normal((paths, count - scores.shape[1]))
            scores = np.hstack([scores, fresh])
        return np.moveaxis(scores.reshape(paths, *shape[:axis], *shape[axis + 1 :]), 0, axis)


def _call_site() -> Site:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_qualname, frame.f_code.co_firstlineno, frame.f_lasti
