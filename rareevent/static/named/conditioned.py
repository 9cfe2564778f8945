"""Inputs conditioned on a region: the zero-variance proposal, and exact tail samplers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.smc.resampling import resample
from rareevent.static.named.conversions import as_law, normal_range
from rareevent.static.named.gaussians import Gaussian
from rareevent.static.named.laws import Law
from rareevent.static.named.regions import Box, FiniteSet, HalfSpace, Region
from rareevent.static.named.supports import Support
from rareevent.stats.weights import LogWeights


@dataclass(frozen=True)
class Conditioned(Law):
    """``base`` given that it lies in ``region``, whose probability is known exactly."""

    base: Law
    region: Region
    log_probability: float

    @property
    def dimension(self) -> int:
        return self.base.dimension

    def log_density(self, values: Floats) -> Floats:
        log_density = self.base.log_density(values) - self.log_probability
        return np.where(self.region.contains(values), log_density, -np.inf)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        base, region = self.base, self.region
        if isinstance(region, FiniteSet):
            masses = LogWeights(base.log_density(region.points)).scaled
            return region.points[rng.permutation(resample(masses, count, rng, "multinomial"))]
        if isinstance(region, HalfSpace):
            gaussian, direction, distance = _standardised(base, region)
            points = normal_points(count, self.dimension, rng)
            along = stats.truncnorm.ppf(rng.random(count), distance, np.inf)
            return gaussian.from_normal(points + np.outer(along - points @ direction, direction))
        assert isinstance(region, Box)
        columns = [
            marginal.from_normal(stats.truncnorm.ppf(rng.random(count), *limits))
            for marginal, limits in zip(base.marginals() or (), _ranges(base, region), strict=True)
        ]
        return np.clip(np.column_stack(columns), region.low, region.high)

    def supports(self) -> list[Support] | None:
        supports, box = self.base.supports(), self.region
        if supports is None or not isinstance(box, Box):
            return None
        return list(map(Support.within, supports, box.low, box.high))


def zero_variance_proposal(inputs: Any, event: Region) -> Conditioned:
    """The inputs conditioned on the event, under which every weight equals its probability.

    It is a benchmark, since drawing from it takes that very probability: ``log_probability``.
    It exists for independent inputs on an interval or box, Gaussian inputs on a half-space, and
    discrete inputs on a finite set.
    """
    law = as_law("inputs", inputs)
    check_region(event, law)
    if isinstance(event, FiniteSet):
        discrete = all(support.is_discrete for support in law.supports() or ())
        log_masses = law.log_density(event.points) if discrete else [-np.inf]
        log_probability = LogWeights(log_masses).log_total
    elif isinstance(event, HalfSpace) and len(law.gaussians() or ()) == 1:
        log_probability = float(special.log_ndtr(-_standardised(law, event)[2]))
    elif isinstance(event, Box) and law.marginals() is not None:
        log_probability = sum(_log_normal_mass(*limits) for limits in _ranges(law, event))
    else:
        raise ValueError(
            "no exact conditional law is known here: it takes independent inputs on a box, "
            "Gaussian inputs on a half-space, or discrete inputs on a finite set"
        )
    if not log_probability > -math.inf:
        raise ValueError(f"the inputs give no probability to {event}")
    return Conditioned(law, event, log_probability)


def check_region(region: Region, law: Law) -> None:
    if not isinstance(region, Region):
        raise TypeError(
            f"expected an Interval, Box, HalfSpace or FiniteSet, got {type(region).__name__}"
        )
    if region.dimension != law.dimension:
        raise ValueError(
            f"the region has {region.dimension} coordinates, but the inputs have {law.dimension}"
        )


def _ranges(law: Law, box: Box) -> list[tuple[Floats, Floats]]:
    return list(map(normal_range, law.marginals() or (), box.low, box.high))


def _standardised(law: Law, half_space: HalfSpace) -> tuple[Gaussian, Floats, float]:
    """A Gaussian law, and the half-space's unit normal and distance in its standard space."""
    [pair] = law.gaussians() or []
    gaussian = Gaussian(*pair)
    normal = half_space.normal @ np.linalg.cholesky(gaussian.covariance)
    length = float(np.linalg.norm(normal))
    distance = (half_space.offset - float(half_space.normal @ gaussian.mean)) / length
    return gaussian, normal / length, distance


def _log_normal_mass(low: Floats, high: Floats) -> float:
    if not low < high:
        return -math.inf
    if low > -high:  # the lower tail keeps its digits
        low, high = -high, -low
    outer, inner = special.log_ndtr([low, high])
    return float(inner + np.log(-np.expm1(outer - inner)))
