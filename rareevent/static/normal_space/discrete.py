"""The coordinates of inputs with few values, whose place within a step says nothing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit

_MOST_VALUES = 24


@dataclass(frozen=True)
class DiscreteSteps:
    """A row of edges for each of ``columns``, from ``-inf`` to ``inf`` and padded with that."""

    columns: Ints
    edges: Floats

    @classmethod
    def of(cls, step_edges: dict[int, Floats]) -> Self:
        few = {key: each for key, each in step_edges.items() if len(each) <= _MOST_VALUES + 1}
        edges = np.full((len(few), max(map(len, few.values()), default=2)), np.inf)
        for row, each in zip(edges, few.values(), strict=True):
            row[: len(each) - 1] = -np.inf, *each[1:-1]
        return cls(np.array([*few], dtype=np.int64), edges)

    @cached_property
    def masses(self) -> Floats:
        """(columns, steps)"""
        lows, highs, _ = self.ends(np.arange(self.edges.shape[1] - 1)[:, None])
        return (special.ndtr(highs) - special.ndtr(lows)).T

    def cells(self, points: Floats) -> Ints:
        """The step of each point in each column."""
        return _count_below(points, self.columns, self.edges)

    def ends(self, cells: Ints) -> tuple[Floats, Floats, Floats]:
        """Of those steps. One in the upper tail is mirrored, for precision, and has sign -1."""
        rows = np.arange(len(self.columns))
        lows, highs = self.edges[rows, cells], self.edges[rows, cells + 1]
        upper = lows > 0
        return np.where(upper, -highs, lows), np.where(upper, -lows, highs), 1.0 - 2 * upper

    def drawn_in(self, points: Floats) -> Floats:
        """The points nearest the origin that give the same values."""
        lows, highs, signs = self.ends(self.cells(points))
        points = points.copy()
        points[:, self.columns] = signs * np.clip(0, lows + 1e-6, highs - 1e-6)
        return points

    def features(self, points: Floats) -> Floats:
        """The other coordinates, and an indicator for each step that is not too common."""
        cells, (columns, steps) = self.cells(points), np.nonzero(self.masses > 0)
        rare = self.masses[columns, steps] <= 0.5 + 1e-9
        indicators = cells[:, columns[rare]] == steps[rare]
        return np.hstack([np.delete(points, self.columns, axis=1), 3.0 * indicators])


@cached_njit()
def _count_below(points: Floats, columns: Ints, edges: Floats) -> Ints:
    cells = np.zeros((len(points), len(columns)), dtype=np.int64)
    for row in range(len(points)):
        for place in range(len(columns)):
            for edge in range(1, edges.shape[1] - 1):
                cells[row, place] += points[row, columns[place]] > edges[place, edge]
    return cells


def draw_between(lows: Floats, highs: Floats, rng: np.random.Generator) -> Floats:
    """Standard normal draws within these limits, which should not lie far up the upper tail."""
    first, last = special.ndtr(lows), special.ndtr(highs)
    tails = last - rng.uniform(1e-9, 1 - 1e-9, last.shape) * (last - first)
    return special.ndtri(np.maximum(tails, 1e-300))
