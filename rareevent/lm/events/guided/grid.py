"""The running scores at which the forecast is worked out."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.guided.trace import Trace

_SIZE = 256
_LARGEST_LATTICE = 640
_BANDS = 12
_BAND_PRIOR = 10  # steps


@dataclass(frozen=True)
class Grid:
    """Maps a score to a place from 0 to ``size - 1``, linearly between the knots."""

    knots: Floats
    places: Floats
    size: int

    @classmethod
    def covering(cls, trace: Trace, ends: list[float], additive: bool) -> Self:
        """A grid over typical scores and the goal's ``ends``.

        It is the scores' own lattice if they have one, and even if they add up. Any other is spaced
        so that a token moves a prefix about as many places at every level. Otherwise the leaps that
        a ratio makes when it is already high would be forecast for all prefixes.
        """
        seen = np.concatenate([trace.running, trace.arrivals])
        least, low, middle, most = np.quantile(seen, [0, 0.002, 0.5, 1])
        # A goal out of sight is approached in stages, so that the grid stays fine enough.
        sight = 3 * (most - least) or 1.0
        aims = np.clip(ends, least - sight, most + sight)
        low = min(low if len(aims) == 1 else middle, trace.running[0], aims[0])
        high = max(trace.running[0], aims[-1])
        margin = 0.25 * (high - low) or sight / 3
        low, high = low - margin, high + margin
        unit = _lattice_unit(seen, (high - low) / _LARGEST_LATTICE)
        if unit is None and not additive:
            knots = np.linspace(low, high, _BANDS + 1)
            places = np.cumsum([0, *(1 / _step_sizes(trace, knots))])
            return cls(knots, places * (_SIZE - 1) / places[-1], _SIZE)
        if unit is not None:
            low = least + unit * (math.floor((low - least) / unit) - 1)
        size = _SIZE if unit is None else math.ceil((high - low) / unit) + 2
        high = high if unit is None else low + unit * (size - 1)
        # Steps taken off the ends of the grid are data too.
        reach = np.array([-1.0, 2.0])
        return cls(low + (high - low) * reach, (size - 1) * reach, size)

    def place(self, scores: Floats | float) -> Floats:
        return np.asarray(np.interp(scores, self.knots, self.places))

    def nearest(self, places: Floats) -> Ints:
        return np.rint(np.clip(places, 0, self.size - 1)).astype(np.int64)


def _step_sizes(trace: Trace, knots: Floats) -> Floats:
    """The mean size of the steps that have their middle in each band; never zero."""
    before = trace.running[trace.parents]
    sizes, middles = np.abs(trace.arrivals - before), (trace.arrivals + before) / 2
    sizes = np.minimum(sizes, knots[-1] - knots[0])
    totals = np.histogram(middles, knots, weights=sizes)[0]
    counts = np.histogram(middles, knots)[0]
    floor = 1e-3 * sizes.mean() or 1.0
    # Working outwards from the busiest band, a thin band leans on its inner neighbour.
    busiest = int(counts.argmax())
    means = np.full(len(counts), totals[busiest] / max(counts[busiest], 1))
    for band in [*range(busiest + 1, len(counts)), *range(busiest - 1, -1, -1)]:
        inner = means[band - 1 if band > busiest else band + 1]
        means[band] = (totals[band] + _BAND_PRIOR * inner) / (counts[band] + _BAND_PRIOR)
    return np.maximum(means, 0.2 * means[busiest] + floor)


def _lattice_unit(scores: Floats, finest: float) -> float | None:
    """The spacing of a lattice that holds all the scores, unless it is under ``finest``."""
    gaps = np.diff(np.unique(scores))
    gaps = gaps[gaps > 1e-6 * finest]
    if len(gaps) == 0 or gaps.min() < finest:
        return None
    multiples = gaps / gaps.min()
    return float(gaps.min()) if np.abs(multiples - np.rint(multiples)).max() < 1e-4 else None
