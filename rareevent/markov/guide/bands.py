"""Slices of a number's range, with a quick lookup."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit

MOST_BANDS = 1024
SLOTS = 4096


class Bands(NamedTuple):
    edges: Floats  # the top of each band; the last is infinite
    slot_origin: float  # equal slots say at which band to begin looking
    slots_per_unit: float
    slot_bands: Ints  # (SLOTS,)

    @classmethod
    def spanning(
        cls, values: Floats, count: int, scale: Callable[..., Floats] = np.asarray
    ) -> Self:
        """About ``count`` bands, none empty; or one for each value, if there are few.

        They are a compromise between equally full and equally wide on ``scale``.
        """
        ordered = np.sort(values)
        tops = np.unique(ordered)
        if len(tops) > min(2 * count, MOST_BANDS):
            shares = np.cumsum(evening_shares(scale(ordered)))
            tops = np.unique(ordered[np.searchsorted(shares, np.arange(1, count) / count)])
        tops = tops[tops < ordered[-1]]
        # Halfway to the next value, so that no slot holds both a discrete value and an edge.
        with np.errstate(invalid="ignore"):
            halfway = tops / 2 + ordered[np.searchsorted(ordered, tops, side="right")] / 2
        edges = np.where(halfway < ordered[-1], np.fmax(halfway, tops), tops)
        finite = edges[np.isfinite(edges)]
        # A sentinel far below the rest must not take all the slots.
        inner = finite[1:-1] if len(finite) > 3 else finite
        low, span = (inner[0], inner[-1] - inner[0] or 1.0) if len(inner) else (0.0, 1.0)
        slot_width = span / (SLOTS - 4)
        origin = low - 2 * slot_width
        slot_bands = np.searchsorted(edges, origin + slot_width * (np.arange(SLOTS) - 0.5))
        slot_bands[0] = 0
        return cls(np.append(edges, np.inf), origin, 1 / slot_width, slot_bands)

    @property
    def size(self) -> int:
        return len(self.edges)

    def locate(self, values: Floats) -> Ints:
        bands = np.zeros(len(values), np.int64)
        self.subdivide(bands, values)
        return bands

    def subdivide(self, places: Ints, values: Floats) -> None:
        """Replace each place by ``place * size + band of its value``."""
        _subdivide(places, values, *self)


# Unsigned subscripts spare Numba's test for negative ones.
@cached_njit(nogil=True, no_cfunc_wrapper=True)
def _subdivide(
    places: Ints, values: Floats, edges: Floats, origin: float, per_unit: float, slot_bands: Ints
) -> None:
    for row in range(len(values)):
        slot = (values[row] - origin) * per_unit
        slot = slot if slot > 0.0 else 0.0
        band = slot_bands[np.uint32(slot if slot < SLOTS - 1.0 else SLOTS - 1.0)]
        while values[row] > edges[np.uint64(band)]:
            band += 1
        places[row] = places[row] * len(edges) + band


def grid_codes(values: Floats, bins: int) -> Ints:
    """Which of ``bins`` equal slices of their finite range the values fall in."""
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return np.zeros(len(values), np.int64)
    low, high = finite.min(), finite.max()
    slices = (np.fmin(np.fmax(values, low), high) - low) / (high - low or 1.0) * bins
    return np.minimum(slices.astype(np.int64), bins - 1)


def evening_shares(values: Floats) -> Floats:
    """Shares that sum to 1: half spread evenly over the samples, half over their range."""
    codes = grid_codes(values, 64)
    sparseness = 1 / np.bincount(codes)[codes]
    return 0.5 * sparseness / sparseness.sum() + 0.5 / len(values)
