"""A proposal that makes one slice of a stream's range likelier or rarer, with the slice at random.

A coupon that never comes, a bucket that overflows and a cluster of times can each be anywhere in
the range. Those are too many modes to fit one by one, and a pilot finds only a few of them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.simulation.tilt_fitting import thinned
from rareevent.simulation.traces import TracedRuns
from rareevent.smc.draws import normal_points
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.families import Evidence
from rareevent.static.proposals.mixture import Layer, Mixture

_LEAST_DRAWS, _MOST_STREAMS, _MOST_HITS = 8, 3, 80
_OFFSETS = 8  # of a slice that need not line up with whole numbers, within its own width
_ROUGH_SLICES = np.unique(np.geomspace(2, 4_096, 23).round().astype(np.int64)).tolist()
_MOST_EXACT_SLICES = 100
_LOG_FACTORS = np.linspace(-6, 9, 31)
_LEAST_SHARE = 0.5  # of the event's log probability, that a fit must explain
_WEAKER = 0.7


@dataclass(frozen=True, eq=False)
class WindowTilt:
    """The columns' uniforms lie on a circle, one of whose ``slices`` has a factor more density."""

    dimension: int
    columns: slice
    slices: int
    offsets: int
    log_factor: float = 0.0

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        return self.at_factors(special.ndtr(points[:, self.columns]), self._log_factors(strengths))

    def at_factors(self, uniforms: Floats, log_factors: Floats) -> Floats:
        """log(q / f): (points, factors)."""
        windows = _windows_by_count(uniforms, self.slices, self.offsets)
        rows, counts = np.nonzero(windows)
        shares = np.log(windows[rows, counts] / (self.slices * self.offsets))
        terms = shares[:, None] + np.outer(counts, log_factors)
        log_means = np.logaddexp.reduceat(terms, np.searchsorted(rows, np.arange(len(uniforms))))
        return log_means - uniforms.shape[1] * np.log1p(np.expm1(log_factors) / self.slices)

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        points = normal_points(len(uniforms), self.dimension, rng)
        factor, width = math.exp(self._log_factors(np.array(strength))), 1 / self.slices
        masses = rng.uniform(0, 1 + (factor - 1) * width, points[:, self.columns].shape)
        turns = np.where(masses < factor * width, masses / factor, masses - (factor - 1) * width)
        starts = rng.integers(self.slices * self.offsets, size=(len(points), 1)) / self.offsets
        points[:, self.columns] = special.ndtri(np.maximum((turns + starts * width) % 1, 1e-300))
        return points

    def _log_factors(self, strengths: Floats) -> Floats:
        return np.log1p(math.expm1(self.log_factor) * strengths)


class WindowFamily:
    """A family of proposals for the static default, for the streams that hits draw most from."""

    __name__ = "windows"

    def __init__(self, runs: TracedRuns) -> None:
        self._runs = runs

    def __call__(self, evidence: Evidence) -> list[Mixture]:
        if evidence.cloud is None:
            return []
        cloud = thinned(evidence.cloud, _MOST_HITS)
        used = sorted(self._runs.usual_columns(cloud.points), key=lambda own: own.start - own.stop)
        fits = [_fit(cloud, x) for x in used[:_MOST_STREAMS] if x.stop - x.start >= _LEAST_DRAWS]
        gain, tilt = max(fits, key=lambda each: each[0], default=(0.0, None))
        if tilt is None or gain < -_LEAST_SHARE * evidence.log_probability:
            return []
        return [Mixture([Layer(tilt, strength)], [1.0]) for strength in (1.0, _WEAKER)]


def _fit(cloud: Cloud, columns: slice) -> tuple[float, WindowTilt]:
    """The likeliest tilt, with its mean log ratio: roughly, and then among whole numbers near."""
    uniforms = special.ndtr(cloud.points[:, columns])

    def best_of(slices: list[int], offsets: int) -> tuple[float, WindowTilt]:
        tilts = [WindowTilt(cloud.points.shape[1], columns, each, offsets) for each in slices]
        gains = np.array(
            [cloud.weights @ each.at_factors(uniforms, _LOG_FACTORS) for each in tilts]
        )
        row, column = np.unravel_index(gains.argmax(), gains.shape)
        return float(gains.max()), replace(tilts[row], log_factor=float(_LOG_FACTORS[column]))

    rough = best_of(_ROUGH_SLICES, _OFFSETS)
    if (slices := rough[1].slices) > _MOST_EXACT_SLICES:
        return rough
    exact = best_of([*range(max(slices // 2, 2), 2 * slices)], 1)
    return max(rough, exact, key=lambda each: each[0])


@cached_njit()
def _windows_by_count(uniforms: Floats, slices: int, offsets: int) -> Ints:
    """For each row, the number of windows that hold each count of its uniforms."""
    windows, cells = np.zeros((len(uniforms), uniforms.shape[1] + 1), np.int64), slices * offsets
    for row in range(len(uniforms)):
        counts = np.zeros(cells + offsets, np.int64)
        for uniform in uniforms[row]:
            counts[min(int(uniform * cells), cells - 1)] += 1
        inside = 0
        for cell in range(offsets):
            counts[cells + cell] = counts[cell]
            inside += counts[cell]
        for cell in range(cells):
            windows[row, inside] += 1
            inside += counts[cell + offsets] - counts[cell]
    return windows
