"""Sources of scores: a point's columns stream by stream, or the record of one run in order."""

import math
from collections.abc import Sequence

import numpy as np

from rareevent.arrays import Floats
from rareevent.randomness.generator import Shape
from rareevent.simulation.call_sites import CallSites
from rareevent.simulation.layout import Layout

_BLOCK = 64
_WIDE_DRAWS = 200


class TooManyDraws(BaseException):
    """Stops a run at its limit. It is no ``Exception``, so that the simulator cannot catch it."""


class Streams:
    """Feeds one run after another from the columns of a layout.

    A run starts with several ``layers`` of a point, and moves on to the next at each of the
    ``changes``, which count draws. It returns to the last layer for good once it leaves the layout,
    or at ``stop_steering``.
    """

    def __init__(self, layout: Layout, sites: CallSites, width: float = 1.0) -> None:
        """``width`` scales the first scores beyond the layout, to show a simulator's rare paths."""
        self._stream, self._width = sites.stream, width
        self._places = {stream: place for place, stream in enumerate(layout.streams)}
        edges = layout.edges.tolist()
        # The last place, which has no columns, is that of every stream that the layout lacks.
        self._starts, self._ends = edges, [*edges[1:], edges[-1]]

    def start(self, layers: Floats, changes: Sequence[int], max_draws: int) -> None:
        self.order = bytearray()  # the place of each draw's stream, within the layout
        self.beyond: dict[int, int] = {}  # by stream, the draws beyond it
        self.steered: int | None = None  # the draws before steering stopped
        self._layers, self._changes = layers, [*changes, max_draws]
        self._max_draws, self._next, self._overflow = max_draws, self._starts.copy(), 0
        self._layer, self._row, self._change = 0, layers[0], self._changes[0]
        self._seeded: np.random.Generator | None = None
        self._spare: list[float] = []

    def stop_steering(self) -> None:
        if self.steered is None:
            self.steered, self._layer = len(self.order), len(self._changes) - 1
            self._row, self._change = self._layers[-1], self._max_draws

    def score(self) -> float:
        stream = self._stream()
        place = self._places.get(stream, -1)
        column = self._next[place]
        if column == self._ends[place]:
            self._count_beyond(stream, 1)
            if not self._spare:
                self._spare = self._from_seed(_BLOCK).tolist()
            return self._spare.pop()
        while len(self.order) >= self._change:
            self._next_layer()
        self._next[place] = column + 1
        self.order.append(place)
        return self._row.item(column)

    def scores(self, shape: Shape) -> Floats:
        stream, count = self._stream(), math.prod(shape)
        if stream % 2:
            stream += count - 1
        place = self._places.get(stream, -1)
        column, parts = self._next[place], []
        if 0 < count <= self._ends[place] - column and len(self.order) + count <= self._change:
            self._next[place] = column + count
            self.order += bytes((place,)) * count
            return self._row[column : column + count].reshape(shape)
        end = min(column + count, self._ends[place])
        count -= end - column
        self._next[place] = end
        while column < end:
            while len(self.order) >= self._change:
                self._next_layer()
            taken = min(end - column, self._change - len(self.order))
            parts.append(self._row[column : column + taken])
            self.order += bytes((place,)) * taken
            column += taken
        if count:
            self._count_beyond(stream, count)
            parts.append(self._from_seed(count))
        return (parts[0] if len(parts) == 1 else np.concatenate([[], *parts])).reshape(shape)

    def _next_layer(self) -> None:
        if len(self.order) >= self._max_draws:
            raise TooManyDraws
        self._layer += 1
        self._row, self._change = self._layers[self._layer], self._changes[self._layer]

    def _count_beyond(self, stream: int, count: int) -> None:
        self.stop_steering()
        self.beyond[stream] = self.beyond.get(stream, 0) + count
        self._overflow += count
        if self._overflow + len(self.order) > self._max_draws:
            raise TooManyDraws

    def _from_seed(self, count: int) -> Floats:
        if self._seeded is None:
            self._seeded = np.random.default_rng(self._layers[-1, -1:].view(np.uint64))
        scores = self._seeded.standard_normal(count)
        return scores if self._width == 1 or self._overflow > _WIDE_DRAWS else self._width * scores


class RecordedStreams(Streams):
    """Also keeps the scores of a run, in the order of its draws."""

    def start(self, layers: Floats, changes: Sequence[int], max_draws: int) -> None:
        super().start(layers, changes, max_draws)
        self.record: list[float] = []

    def score(self) -> float:
        self.record.append(super().score())
        return self.record[-1]

    def scores(self, shape: Shape) -> Floats:
        scores = super().scores(shape)
        self.record += scores.ravel().tolist()
        return scores


class Recording:
    """Gives the scores of a recorded run in their order, whatever code asks for them."""

    def __init__(self, scores: Floats) -> None:
        self._left = scores

    def score(self) -> float:
        return self.scores(()).item()

    def scores(self, shape: Shape) -> Floats:
        if (count := math.prod(shape)) > len(self._left):
            raise ValueError(
                "the recorded run has no more draws: the simulator now draws more than it did, "
                "or this generator has been used before"
            )
        scores, self._left = self._left[:count], self._left[count:]
        return scores.reshape(shape)
