"""The mixture potential: a Gaussian forecast of the index for each number of further sentences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.lm.events.path_sampling.scoring import Layer, Training
from rareevent.lm.observables.readability import readability_index
from rareevent.stats.histogram import bin_index

_COMPONENTS = 15  # none to 14 more sentences
_NEGLIGIBLE_SHARE = 1e-3
_CENTRES, _WIDTHS, _QUADRATURE_STEPS = 768, 16, 192


@dataclass(frozen=True)
class BinMasses:
    """Each bin's integral of a Gaussian times the MBAR weight, for a grid of Gaussians.

    The mixture is fitted to the pooled, tilted samples, and the weight takes it to the model's law.
    """

    centres: Floats
    widths: Floats
    table: NDArray[np.float32]  # (widths, centres, cells), each row summing to 1
    totals: Floats  # (widths, centres): what it summed to

    @classmethod
    def build(cls, scores: Floats, edges: Floats, log_weight: Callable[[Floats], Floats]) -> Self:
        low, high = np.quantile(scores, [1e-3, 1 - 1e-3])
        span = (high - low) or 1.0
        centres = np.linspace(low - span / 8, high + span / 8, _CENTRES)
        widths = span * np.geomspace(1 / 500, 1 / 3, _WIDTHS)
        cuts = np.union1d(np.linspace(centres[0], centres[-1], _QUADRATURE_STEPS), edges)
        points = np.r_[np.nextafter(cuts[0], -np.inf), (cuts[1:] + cuts[:-1]) / 2, cuts[-1]]
        log_weights = log_weight(points)
        weights = np.exp((log_weights - log_weights.max()).clip(-300))
        places = (np.arange(len(points)), bin_index(points, edges))
        into_cells = sparse.csr_array((weights, places), (len(points), len(edges) + 1))
        table = np.empty((_WIDTHS, _CENTRES, len(edges) + 1), dtype=np.float32)
        totals = np.empty(table.shape[:2])
        for index, width in enumerate(widths):
            below = special.ndtr(((cuts - centres[:, None]) / width).clip(-6, 6))
            masses = np.diff(below, prepend=special.ndtr(-6), append=special.ndtr(6)) @ into_cells
            totals[index] = masses.sum(axis=1)
            masses /= totals[index, :, None]
            table[index] = np.where(masses > 1e-20, masses, 0)
        return cls(centres, widths, table, totals)


@dataclass(frozen=True)
class MixturePotential:
    """For each length of prefix: the characters and words to come, and the mixture."""

    masses: BinMasses
    to_come: Floats  # (lengths, 2)
    shares: Floats  # (lengths, components)
    width_indices: Ints  # (lengths, components)

    @classmethod
    def fit(cls, training: Training, masses: BinMasses) -> Self:
        """Empirical rates, shares and residual widths, with every sample counting alike."""
        rows, lengths = np.nonzero(training.unfinished)
        counts, size = training.counts[rows, lengths], training.max_tokens
        added = training.final_counts[rows] - counts
        seen = np.maximum(np.bincount(lengths, minlength=size), 1)[:, None]
        to_come = np.stack([np.bincount(lengths, added[:, n], size) for n in (0, 1)], 1) / seen
        more = added[:, 2].clip(0, _COMPONENTS - 1)
        forecasts = readability_index(*(counts[:, :2] + to_come[lengths]).T, counts[:, 2] + more)
        # One wild completion must not widen a whole component.
        squares = np.minimum((training.scores[rows] - forecasts) ** 2, masses.widths[-1] ** 2)
        cells, shape = lengths * _COMPONENTS + more, (size, _COMPONENTS)
        hits = np.bincount(cells, minlength=size * _COMPONENTS).reshape(shape)
        spread = np.bincount(cells, squares, size * _COMPONENTS).reshape(shape)
        widths = np.sqrt((spread + spread.sum(axis=1, keepdims=True) / seen) / (hits + 1))
        boundaries = np.sqrt(masses.widths[1:] * masses.widths[:-1])
        shares = np.where(hits > _NEGLIGIBLE_SHARE * seen, hits / seen, 0.0)
        return cls(masses, to_come, shares, np.searchsorted(boundaries, widths))

    def __call__(self, layer: Layer) -> Floats:
        length, masses = layer.position + 1, self.masses
        return _mix(
            layer.counts + np.r_[self.to_come[length], 0],
            layer.increments,
            layer.surprises,
            self.shares[length],
            self.width_indices[length],
            masses.centres,
            masses.table,
            masses.totals,
        )


@cached_njit(nogil=True, fastmath={"contract", "arcp"}, error_model="numpy")
def _mix(
    forecasts: Floats,
    increments: Ints,
    surprises: Floats,
    shares: Floats,
    width_indices: Ints,
    centres: Floats,
    table: NDArray[np.float32],
    totals: Floats,
) -> Floats:
    """For each node, the sum over growths of its surprise times the forecast's bin masses."""
    result = np.empty((len(forecasts), table.shape[2]))
    components = np.flatnonzero(shares)
    places, parts = np.empty(len(components), np.int64), np.empty(len(components))
    sums = np.empty(table.shape[2], np.float32)
    density = 1 / (centres[1] - centres[0])
    for node in range(len(forecasts)):
        sums[:] = 0
        for growth in range(len(increments)):
            if surprises[node, growth] == 0:
                continue
            characters = forecasts[node, 0] + increments[growth, 0]
            words = forecasts[node, 1] + increments[growth, 1]
            sentences = forecasts[node, 2] + increments[growth, 2]
            total = 0.0
            for slot, more in enumerate(components):
                index = readability_index(characters, words, sentences + more)
                places[slot] = min(max(int((index - centres[0]) * density + 0.5), 0), _CENTRES - 1)
                parts[slot] = shares[more] * totals[width_indices[more], places[slot]]
                total += parts[slot]
            for slot, more in enumerate(components):
                factor = np.float32(surprises[node, growth] * parts[slot] / total)
                width, place = width_indices[more], places[slot]
                for cell in range(len(sums)):
                    sums[cell] += factor * table[width, place, cell]
        for cell in range(len(sums)):
            result[node, cell] = sums[cell]
    return result
