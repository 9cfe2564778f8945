"""Inputs that are drawn from observed data."""

from typing import Any

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.static.labels import read_table
from rareevent.static.marginals import Marginal


class ObservedRows:
    """Whole rows of a table, each as likely as any other.

    Points find their row in a k-d tree, so each coordinate still drives its own input, and
    neighbouring points give similar rows.
    """

    extra_dimensions = 0

    def __init__(self, table: Any, name: str) -> None:
        self.rows, self.names = read_table(table, name)
        self.marginals = [Marginal(column, name) for column in self.rows.T]
        count, width = self.rows.shape
        ranks = self.rows.argsort(axis=0, kind="stable").argsort(axis=0)
        self._depth = (count - 1).bit_length()
        # Sort so that every node of the tree is a run of places. Each place follows its own path.
        order = places = np.arange(count)
        low, high = np.zeros(count, dtype=np.int64), np.full(count, count)
        cells = np.stack([np.zeros((count, width)), np.ones((count, width))])
        for column in np.arange(self._depth) % width:
            order = order[np.lexsort((ranks[order, column], low))]
            middle, share = _split(low, high)
            upper, (start, end) = places >= middle, cells[:, :, column]
            cells[1 - upper, places, column] = start + share * (end - start)
            low, high = np.where(upper, middle, low), np.where(upper, high, middle)
        self._scores = special.ndtri((ranks[order] + 0.5) / count)
        self._centres = special.ndtri(cells.mean(axis=0))
        self._order = order

    def normal_scores(self, points: Floats) -> Floats:
        shares = special.ndtr(points)
        low, high = np.zeros(len(points), dtype=np.int64), np.full(len(points), len(self.rows))
        for column in np.arange(self._depth) % points.shape[1]:
            middle, share = _split(low, high)
            upper = shares[:, column] >= share
            shares[:, column] -= upper * share
            shares[:, column] /= np.where(upper, 1 - share, share)
            low, high = np.where(upper, middle, low), np.where(upper, high, middle)
        return self._scores[low]

    def points(self, values: Floats, scores: Floats) -> Floats:
        """Points that give these rows; NaN for a row that was never observed."""
        places = {tuple(row): place for place, row in enumerate(self.rows[self._order].tolist())}
        found = np.array([places.get(tuple(row), -1) for row in values.tolist()], dtype=np.int64)
        return np.where(found[:, None] < 0, np.nan, self._centres[found])

    def describe(self) -> dict[str, Any]:
        return {"observed": self.rows, "marginals": [each.distribution for each in self.marginals]}


def _split(low: Ints, high: Ints) -> tuple[Ints, Floats]:
    """Where a node's upper half starts, and the share of its rows below that."""
    middle = (low + high) // 2
    return middle, (middle - low) / (high - low)


def is_table(value: Any) -> bool:
    """Whether this is a frame, a record array or a two-dimensional array."""
    has_fields = bool(getattr(getattr(value, "dtype", None), "names", None))
    return has_fields or getattr(value, "ndim", 0) == 2
