"""The Gaussian and Gaussian-mixture families."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special, stats

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.static.marginals import Marginal
from rareevent.static.named.laws import Family, MeanAndCovariance
from rareevent.static.named.supports import Support

_FITTING_ROUNDS = 8
_EDGE_MARGIN = 1.05  # the widest direction of pure noise itself varies
_EVEN_SHARE = 0.1  # of a fitted mixture's weight, so that no mode is starved


@dataclass(frozen=True, eq=False, init=False)
class Gaussian(Family, tag="Gaussian"):
    """A normal distribution. ``covariance`` is a matrix, its diagonal, or one variance for all."""

    mean: Floats
    covariance: Floats

    def __init__(self, mean: ArrayLike, covariance: ArrayLike = 1.0) -> None:
        mean = np.array(mean, dtype=np.float64, ndmin=1)
        covariance = np.array(covariance, dtype=np.float64)
        if covariance.shape in ((), mean.shape):
            covariance = np.eye(len(mean)) * covariance
        if mean.ndim != 1 or covariance.shape != mean.shape * 2 or not np.isfinite(mean).all():
            raise ValueError(
                "a Gaussian needs a finite mean of d numbers and a d x d covariance, "
                f"got shapes {mean.shape} and {covariance.shape}"
            )
        object.__setattr__(self, "mean", mean)
        object.__setattr__(self, "covariance", covariance)
        if not (np.allclose(covariance, covariance.T) and np.isfinite(self._factor).all()):
            raise ValueError("covariance must be symmetric and finite")

    @cached_property
    def _factor(self) -> Floats:
        try:
            return np.asarray(np.linalg.cholesky(self.covariance), dtype=np.float64)
        except np.linalg.LinAlgError:
            raise ValueError("covariance must be positive definite, to have a density") from None

    @property
    def dimension(self) -> int:
        return len(self.mean)

    @cached_property
    def _scales(self) -> Floats | None:
        """The standard deviations, if there are no correlations."""
        diagonal = np.count_nonzero(self.covariance) == self.dimension
        return np.sqrt(np.diag(self.covariance)) if diagonal else None

    def from_normal(self, points: Floats) -> Floats:
        values = points @ self._factor.T if self._scales is None else points * self._scales
        values += self.mean
        return values

    def to_normal(self, values: Floats) -> Floats:
        if self._scales is not None:
            points = values - self.mean
            points /= self._scales
            return points
        centred = (values - self.mean).T
        return linalg.solve_triangular(self._factor, centred, lower=True, check_finite=False).T

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self.from_normal(normal_points(count, self.dimension, rng))

    def log_density(self, values: Floats) -> Floats:
        points = self.to_normal(values)
        log_volume = np.log(np.diag(self._factor) * math.sqrt(2 * math.pi)).sum()
        return -0.5 * np.einsum("nd,nd->n", points, points) - log_volume

    def fit(self, values: Floats, weights: Floats, rng: np.random.Generator) -> "Gaussian":
        """The weighted mean and covariance, but no narrower than this Gaussian in any direction.

        A tail is narrow, and a Gaussian as narrow would stall the levels and give weights of
        infinite variance. Widths that sampling noise alone would show are dropped too.
        """
        deviations = self.to_normal(values)
        centre = weights @ deviations
        deviations -= centre
        deviations *= np.sqrt(weights)[:, None]
        variances, axes = np.linalg.eigh(deviations.T @ deviations)
        noise_edge = (1 + math.sqrt(self.dimension * float(weights @ weights))) ** 2
        wide = variances > _EDGE_MARGIN * noise_edge
        growth = self._factor @ axes[:, wide] * np.sqrt(variances[wide] - 1)
        return Gaussian(self.from_normal(centre), self.covariance + growth @ growth.T)

    def marginals(self) -> list[Marginal] | None:
        if self._scales is None:
            return None
        return [Marginal(stats.norm(*pair)) for pair in zip(self.mean, self._scales, strict=True)]

    def gaussians(self) -> list[MeanAndCovariance]:
        return [(self.mean, self.covariance)]

    def supports(self) -> list[Support]:
        return [Support.interval(-math.inf, math.inf)] * self.dimension


@dataclass(frozen=True, eq=False, init=False)
class GaussianMixture(Family, tag="GaussianMixture"):
    """A mixture of Gaussians, with equal weights unless they are given."""

    components: tuple[Gaussian, ...]
    weights: Floats

    def __init__(self, components: Iterable[Gaussian], weights: ArrayLike | None = None) -> None:
        components = tuple(components)
        if not all(isinstance(component, Gaussian) for component in components):
            raise TypeError("the components of a mixture must be Gaussian objects")
        if len({component.dimension for component in components}) != 1:
            raise ValueError("a mixture needs one or more components, all of one dimension")
        given = np.ones(len(components)) if weights is None else weights
        weights = np.array(given, dtype=np.float64)
        if weights.shape != (len(components),) or not ((weights > 0) & (weights < np.inf)).all():
            raise ValueError(f"give one positive weight for each component, got {weights}")
        object.__setattr__(self, "components", components)
        object.__setattr__(self, "weights", weights / weights.sum())

    @classmethod
    def of(cls, gaussian: Gaussian, count: int) -> Self:
        """``count`` copies of one Gaussian, as a start from which fitting spreads them out."""
        return cls((gaussian,) * as_count("count", count))

    @property
    def dimension(self) -> int:
        return self.components[0].dimension

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        labels = rng.choice(len(self.components), size=count, p=self.weights)
        values = normal_points(count, self.dimension, rng)
        for label, component in enumerate(self.components):
            values[labels == label] = component.from_normal(values[labels == label])
        return values

    def log_density(self, values: Floats) -> Floats:
        return np.logaddexp.reduce(self._log_joint(values), axis=0)

    def fit(self, values: Floats, weights: Floats, rng: np.random.Generator) -> "GaussianMixture":
        """Weighted expectation-maximisation, from centres far apart among the rows."""
        starts = zip(self._spread_centres(values, rng), self.components, strict=True)
        fitted = GaussianMixture(tuple(Gaussian(mean, own.covariance) for mean, own in starts))
        for _ in range(_FITTING_ROUNDS):
            # The floor gives a component that explains no row all of them.
            shares = special.softmax(fitted._log_joint(values), axis=0) * weights + 1e-300
            totals = shares.sum(axis=1)
            pairs = zip(self.components, shares / totals[:, None], strict=True)
            fitted = GaussianMixture(
                tuple(start.fit(values, share, rng) for start, share in pairs),
                (1 - _EVEN_SHARE) * totals + _EVEN_SHARE / len(totals),
            )
        return fitted

    def gaussians(self) -> list[MeanAndCovariance]:
        return [pair for component in self.components for pair in component.gaussians()]

    def supports(self) -> list[Support]:
        return self.components[0].supports()

    def _log_joint(self, values: Floats) -> Floats:
        """(components, rows)."""
        log_densities = np.array([component.log_density(values) for component in self.components])
        return log_densities + np.log(self.weights)[:, None]

    def _spread_centres(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Each centre is the row farthest from those before it, so small modes get one too."""
        points = self.components[0].to_normal(values)
        chosen, distances = [int(rng.integers(len(points)))], np.full(len(points), np.inf)
        while len(chosen) < len(self.components):
            distances = np.minimum(distances, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
            chosen.append(int(distances.argmax()))
        return values[chosen]
