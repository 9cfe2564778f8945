"""Where a one-dimensional distribution has mass, as sets that can be compared exactly."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from rareevent.arrays import Bools, Floats
from rareevent.static.marginals import Marginal

_LONGEST_LISTED_RANGE = 100_000
# scipy gives these the whole line as support, though they may have mass on only part of it.
_OVERSTATED = frozenset({"pearson3", "vonmises", "levy_stable"})


@dataclass(frozen=True)
class Support:
    """A union of intervals and of runs of points one apart.

    ``pieces`` maps None to intervals, as (low, high) rows. It maps an offset in [0, 1) to runs:
    the row (low, high) then stands for ``offset + k`` at each whole ``k`` with low <= k < high.
    ``certain`` is false where the distribution declares its support but may have gaps in it.
    """

    pieces: dict[float | None, Floats]
    certain: bool = True

    @classmethod
    def interval(cls, low: float, high: float, certain: bool = True) -> "Support":
        return cls({None: np.array([[low, high]])}, certain)

    @classmethod
    def points(cls, values: ArrayLike) -> "Support":
        wholes, offsets = np.divmod(np.asarray(values, dtype=np.float64), 1.0)
        runs = np.column_stack([wholes, wholes + 1])
        return cls({float(offset): runs[offsets == offset] for offset in np.unique(offsets)})

    def __bool__(self) -> bool:
        return any(len(rows) for rows in self.pieces.values())

    @property
    def is_discrete(self) -> bool:
        return None not in self.pieces

    @property
    def extent(self) -> tuple[float, float]:
        """The least and greatest points of a set that is not empty."""
        ends = np.concatenate(
            [
                rows if offset is None else rows + np.array([offset, offset - 1])
                for offset, rows in self.pieces.items()
            ]
        )
        return float(ends.min()), float(ends.max())

    def within(self, low: float, high: float) -> "Support":
        """The part in a closed interval."""
        pieces = {}
        for offset, rows in self.pieces.items():
            if offset is None:
                clipped = np.clip(rows, low, high)
            else:
                clipped = np.clip(rows, np.ceil(low - offset), np.floor(high - offset) + 1)
            pieces[offset] = clipped[clipped[:, 0] < clipped[:, 1]]
        return Support(pieces, self.certain)

    def without(self, other: "Support") -> "Support":
        """The part to which a distribution on ``other`` gives no density."""
        pieces = {}
        for offset, rows in self.pieces.items():
            removed = other.pieces.get(offset, np.empty((0, 2)))
            edges = np.unique(np.concatenate([rows, removed]))
            cells = np.column_stack([edges[:-1], edges[1:]])
            pieces[offset] = cells[_covers(rows, edges[:-1]) & ~_covers(removed, edges[:-1])]
        return Support(pieces, self.certain)


def _covers(rows: Floats, starts: Floats) -> Bools:
    opened, closed = (np.searchsorted(np.sort(ends), starts, side="right") for ends in rows.T)
    return opened > closed


def support_of(marginal: Marginal) -> Support:
    law = marginal.distribution
    if isinstance(law, stats.Mixture):
        used = [part for part, weight in zip(law.components, law.weights, strict=True) if weight]
        parts = [support_of(Marginal(part)) for part in used]
        rows = np.concatenate([part.pieces[None] for part in parts])
        return Support({None: rows}, all(part.certain for part in parts))
    if marginal.is_discrete:
        return _discrete_support(marginal)
    if marginal.is_frozen and isinstance(law.dist, stats.rv_histogram):
        bins = law.dist._hbins
        edges = np.interp(bins, bins[[0, -1]], marginal.support)
        cells = np.column_stack([edges[:-1], edges[1:]])
        return Support({None: cells[law.pdf(cells.mean(axis=1)) > 0]})
    known = marginal.family is not None and marginal.family[0] not in _OVERSTATED
    return Support.interval(*marginal.support, certain=known or isinstance(law, stats.Uniform))


def _discrete_support(marginal: Marginal) -> Support:
    law, (low, high) = marginal.distribution, marginal.support
    if marginal.is_frozen and hasattr(law.dist, "xk"):
        return Support.points((law.dist.xk + (low - law.dist.xk[0]))[law.dist.pk > 0])
    if high - low < _LONGEST_LISTED_RANGE:
        values = np.arange(low, high + 0.5)
        return Support.points(values[marginal.log_density(values) > -np.inf])
    member = low if math.isfinite(low) else float(law.median())
    if marginal.log_above(np.array(member)) == -np.inf:  # such as a Poisson law of mean 0
        return Support.points([member])
    offset = member % 1
    return Support({offset: np.array([[low, high + 1]]) - offset}, marginal.family is not None)
