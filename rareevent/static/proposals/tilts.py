"""Proposals that reweight the standard normal law by step functions.

Counts, parallel systems and discrete inputs give each coordinate a cut-off or a jump, which no
Gaussian follows, and the misfit multiplies over the coordinates. Shells do so to the radius.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special, stats

from rareevent.arrays import Floats, Ints
from rareevent.smc.draws import normal_points
from rareevent.static.marginals import Marginal
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.fitting import denoise
from rareevent.static.proposals.gaussian import chi_square_map

_MOST_CUTS = 1_000
_MOST_VALUES = 15_000
_LEAST_GAIN = 6.0  # in log likelihood, for a cut to be more than noise
_LEAST_POINTS = 6  # in a step that is not empty
_MOST_LEVELS = 6  # of the means, and of the spreads, by which coordinates are grouped
_FARTHEST = 36.0


@dataclass(frozen=True)
class Steps:
    """A law on the line that is standard normal within each step, and gives it mass ``masses``."""

    edges: Floats  # from -inf to inf
    masses: Floats

    @classmethod
    def fit(cls, values: Floats, weights: Floats, size: float, floor: float) -> "Steps":
        """Cut the line wherever that fits significantly better; ``floor`` stays standard normal."""
        # Chains repeat values, and a step of no width would be an atom with no density.
        values, owners = np.unique(
            np.clip(values, -_FARTHEST, _FARTHEST).round(9), return_inverse=True
        )
        below, size = np.cumsum(np.bincount(owners, weights)), min(size, len(values))
        if len(values) <= _LEAST_POINTS:
            return cls(np.array([-np.inf, np.inf]), np.ones(1))
        stride = len(values) // _MOST_CUTS + 1
        # The true ends lie a little beyond the extreme values.
        inner = min(int(3 * len(values) / size) + 1, len(values) - 1)
        ends = 2 * values[[0, -1]] - values[[inner, -1 - inner]]
        middles = (values[:-1:stride] + values[1::stride]) / 2
        edges = np.concatenate([[-np.inf], ends[:1], middles, ends[1:], [np.inf]])
        shares = np.r_[0, 0, below[:-1:stride] / below[-1], 1, 1]
        cuts = _significant_cuts(edges, shares, size)
        edges = edges[cuts]
        masses = np.diff(shares[cuts]) + floor * _normal_masses(edges[:-1], edges[1:])
        return cls(edges, masses / masses.sum())

    def log_ratios(self, strengths: Floats) -> Floats:
        """log(q / f) in each step, were it raised to each power: (steps, strengths)."""
        powers = (np.log(self.masses) - self._log_priors)[:, None] * strengths
        return powers - np.logaddexp.reduce(powers + self._log_priors[:, None], axis=0)

    @cached_property
    def _log_priors(self) -> Floats:
        return np.log(_normal_masses(self.edges[:-1], self.edges[1:]))

    def quantiles(self, uniforms: Floats, strength: float) -> Floats:
        masses = np.exp(self.log_ratios(np.array([strength]))[:, 0] + self._log_priors)
        starts = np.cumsum(masses) - masses
        steps = np.searchsorted(starts, uniforms, side="right") - 1
        fractions = np.clip((uniforms - starts[steps]) / masses[steps], 1e-12, 1 - 1e-12)
        # Steps in the upper tail are mirrored, where probabilities keep their precision.
        signs = np.where(self.edges[:-1] > 0, -1.0, 1.0)
        first, last = special.ndtr(signs * self.edges[:-1]), special.ndtr(signs * self.edges[1:])
        tails = first[steps] + fractions * (last - first)[steps]
        return signs[steps] * special.ndtri(np.maximum(tails, 1e-305))


@dataclass(frozen=True)
class CoordinateTilt:
    """Independent coordinates; those that behave alike share one fit."""

    dimension: int
    groups: list[tuple[Ints, Steps]]

    @classmethod
    def fit(cls, cloud: Cloud) -> "CoordinateTilt":
        dimension, groups = cloud.points.shape[1], []
        for columns in _alike_columns(cloud):
            part = cloud.part(np.argsort(-cloud.weights)[: max(_MOST_VALUES // len(columns), 300)])
            values, weights = part.points[:, columns].ravel(), part.weights.repeat(len(columns))
            steps = Steps.fit(values, weights, part.size * len(columns), 0.2 / (dimension + 4))
            if len(steps.masses) > 1:
                groups.append((columns, steps))
        return cls(dimension, groups)

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        # Every strength scales the same sum, and changes only its normalising constant.
        total, constants = np.zeros(len(points)), np.zeros(len(strengths))
        for columns, steps in self.groups:
            table = steps.log_ratios(np.append(1.0, strengths))
            total += table[:, 0][steps.edges[1:-1].searchsorted(points[:, columns])].sum(axis=1)
            constants += len(columns) * (table[0, 1:] - strengths * table[0, 0])
        return total[:, None] * strengths + constants

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        points = normal_points(len(uniforms), self.dimension, rng)
        for columns, steps in self.groups:
            evenly = self.dimension == uniforms.shape[1]
            driving = uniforms[:, columns] if evenly else rng.random((len(points), len(columns)))
            points[:, columns] = steps.quantiles(driving, strength)
        return points


@dataclass(frozen=True)
class RadialTilt:
    """Uniform directions, and a fitted law for the normal score of the radius."""

    dimension: int
    steps: Steps
    square_edges: Floats

    @classmethod
    def fit(cls, cloud: Cloud) -> "RadialTilt":
        dimension = cloud.points.shape[1]
        scores = _chi_square(dimension).to_normal(np.sum(cloud.points**2, axis=1))
        steps = Steps.fit(scores, cloud.weights, cloud.size, 0.02)
        return cls(dimension, steps, chi_square_map(dimension)(steps.edges[1:-1, None])[:, 0])

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        squares = np.einsum("ij,ij->i", points, points)
        return self.steps.log_ratios(strengths)[self.square_edges.searchsorted(squares)]

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        points = normal_points(len(uniforms), self.dimension, rng)
        squares = chi_square_map(self.dimension)(self.steps.quantiles(uniforms[:, :1], strength))
        return points * np.sqrt(squares / np.einsum("ij,ij->i", points, points)[:, None])


@cache
def _chi_square(freedom: int) -> Marginal:
    return Marginal(stats.chi2(freedom))


def _normal_masses(lows: Floats, highs: Floats) -> Floats:
    signs = np.where(lows > 0, -1.0, 1.0)
    return np.maximum(signs * (special.ndtr(signs * highs) - special.ndtr(signs * lows)), 1e-305)


def _significant_cuts(edges: Floats, below: Floats, size: float) -> list[int]:
    """Binary segmentation: indices into ``edges``, with the sample's shares ``below`` them."""
    lower, upper = special.ndtr(edges), special.ndtr(-edges)
    cuts, spans = [0, len(edges) - 1], [(0, len(edges) - 1)]
    while spans:
        first, last = spans.pop()
        span = slice(first, last + 1)
        normal = -upper[span] if edges[first] > 0 else lower[span]
        shares = np.array([below[span] - below[first], below[last] - below[span]])
        tail = upper[span] - upper[last] if edges[last] > 0 else normal[-1] - normal
        priors = np.maximum([normal - normal[0], tail], 1e-305)
        fits = special.xlogy(shares, shares / priors).sum(axis=0)
        fits[((shares > 0) & (shares * size < _LEAST_POINTS)).any(axis=0)] = -np.inf
        widths = np.arange(last - first + 1)
        fits[((shares > 0) & (np.array([widths, widths[::-1]]) < 4)).any(axis=0)] = -np.inf
        best = int(fits.argmax())
        if (
            fits[0] > -np.inf
            and (fits[best] - fits[0]) * size > _LEAST_GAIN
            and 0 < best < last - first
        ):
            cuts.append(first + best)
            spans += [(first, first + best), (first + best, last)]
    return sorted(cuts)


def _alike_columns(cloud: Cloud) -> list[Ints]:
    """Groups of coordinates whose means and spreads do not differ significantly."""
    means = cloud.weights @ cloud.points
    squares = (cloud.points - means) ** 2
    variances = cloud.weights @ squares
    typical = max(float(variances.mean()), 1e-12)
    of_variance = max(float(np.mean(cloud.weights @ squares**2)) - typical**2, typical**2)
    keys = np.zeros(len(means), dtype=np.int64)
    for values, noise in ((means, typical / cloud.size), (variances, of_variance / cloud.size)):
        middle = np.median(values)
        offsets = denoise(values - middle, 1.5 * noise)
        width = max(3 * math.sqrt(noise), np.ptp(offsets) / _MOST_LEVELS)
        keys = keys * (4 * _MOST_LEVELS) + np.rint((offsets - np.median(offsets)) / width).astype(
            int
        )
    return [np.flatnonzero(keys == key) for key in np.unique(keys)]
