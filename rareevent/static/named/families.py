"""Families with independent coordinates: gamma, exponential, categorical and Bernoulli."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from rareevent.arrays import Floats, Ints
from rareevent.static.marginals import Marginal
from rareevent.static.named.laws import Family
from rareevent.static.named.supports import Support

# A fitted table keeps this share of the starting one, or a value unseen in one round would be
# impossible ever after.
_KEPT_SHARE = 0.05


@dataclass(frozen=True, eq=False, init=False)
class Gamma(Family, tag="Gamma"):
    """Independent gamma variables, with a shape and a scale for each."""

    shape: Floats
    scale: Floats

    def __init__(self, shape: ArrayLike, scale: ArrayLike) -> None:
        parameters = _positive("shape", shape), _positive("scale", scale)
        for name, value in zip(("shape", "scale"), np.broadcast_arrays(*parameters), strict=True):
            object.__setattr__(self, name, value.copy())

    @property
    def dimension(self) -> int:
        return len(self.scale)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.gamma(self.shape, self.scale, (count, self.dimension))

    def log_density(self, values: Floats) -> Floats:
        return stats.gamma.logpdf(values, self.shape, scale=self.scale).sum(axis=1)

    def fit(self, values: Floats, weights: Floats, rng: np.random.Generator) -> "Gamma":
        """Weighted maximum likelihood, with no shape above this member's.

        A larger shape would thin both tails, and give weights of infinite variance.
        """
        mean = weights @ values
        log_values = np.log(np.maximum(values, np.finfo(np.float64).tiny))
        gap = np.maximum(np.log(mean) - weights @ log_values, 1e-6)
        shape = 0.5 / gap  # below the root, from where Newton's method climbs to it
        for _ in range(10):
            excess = np.log(shape) - special.digamma(shape) - gap
            shape -= excess / (1 / shape - special.polygamma(1, shape))
        shape = np.minimum(shape, self.shape)
        return Gamma(shape, mean / shape)

    def marginals(self) -> list[Marginal]:
        pairs = zip(self.shape, self.scale, strict=True)
        return [Marginal(stats.gamma(shape, scale=scale)) for shape, scale in pairs]

    def supports(self) -> list[Support]:
        return [Support.interval(0.0, np.inf)] * self.dimension


@dataclass(frozen=True, eq=False, init=False)
class Exponential(Family, tag="Exponential"):
    """Independent exponential variables, with a mean ``scale`` for each."""

    scale: Floats

    def __init__(self, scale: ArrayLike) -> None:
        object.__setattr__(self, "scale", _positive("scale", scale))

    @property
    def dimension(self) -> int:
        return len(self.scale)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.exponential(self.scale, (count, self.dimension))

    def log_density(self, values: Floats) -> Floats:
        return stats.expon.logpdf(values, scale=self.scale).sum(axis=1)

    def fit(self, values: Floats, weights: Floats, rng: np.random.Generator) -> "Exponential":
        return Exponential(weights @ values)

    def marginals(self) -> list[Marginal]:
        return [Marginal(stats.expon(scale=scale)) for scale in self.scale]

    def supports(self) -> list[Support]:
        return [Support.interval(0.0, np.inf)] * self.dimension


@dataclass(frozen=True, eq=False, init=False)
class Categorical(Family, tag="Categorical"):
    """Independent variables on 0, 1, 2 and so on, with a row of probabilities for each."""

    probabilities: Floats

    def __init__(self, probabilities: ArrayLike) -> None:
        table = np.array(probabilities, dtype=np.float64, ndmin=2)
        if table.ndim != 2 or not ((table >= 0).all() and np.allclose(table.sum(axis=1), 1)):
            raise ValueError(f"probabilities must be nonnegative rows that sum to 1, got {table}")
        object.__setattr__(self, "probabilities", table / table.sum(axis=1, keepdims=True))

    @property
    def dimension(self) -> int:
        return len(self.probabilities)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        columns = [rng.choice(len(row), size=count, p=row) for row in self.probabilities]
        return np.array(columns, dtype=np.float64).T

    def log_density(self, values: Floats) -> Floats:
        labels = self._labels(values)
        masses = self.probabilities[np.arange(self.dimension), labels] * (labels == values)
        with np.errstate(divide="ignore"):
            return np.log(masses).sum(axis=1)

    def fit(self, values: Floats, weights: Floats, rng: np.random.Generator) -> "Categorical":
        """The weighted frequencies, mixed with a little of this member."""
        size = self.probabilities.shape[1]
        seen = np.array([np.bincount(column, weights, size) for column in self._labels(values).T])
        return Categorical((1 - _KEPT_SHARE) * seen + _KEPT_SHARE * self.probabilities)

    def marginals(self) -> list[Marginal]:
        labels = np.arange(self.probabilities.shape[1])
        return [Marginal(stats.rv_discrete(values=(labels, row))) for row in self.probabilities]

    def supports(self) -> list[Support]:
        return [Support.points(np.flatnonzero(row)) for row in self.probabilities]

    def _labels(self, values: Floats) -> Ints:
        return np.clip(values, 0, self.probabilities.shape[1] - 1).astype(np.int64)


@dataclass(frozen=True, eq=False, init=False)
class Bernoulli(Categorical, tag="Bernoulli"):
    """Independent variables that are 1 with these probabilities, and otherwise 0."""

    def __init__(self, probabilities: ArrayLike) -> None:
        table = np.array(probabilities, dtype=np.float64, ndmin=1)
        if not ((table >= 0) & (table <= 1)).all():
            raise ValueError(f"probabilities must lie between 0 and 1, got {table}")
        # A saved member holds both columns.
        super().__init__(np.column_stack([1 - table, table]) if table.ndim == 1 else table)


def _positive(name: str, value: ArrayLike) -> Floats:
    numbers = np.array(value, dtype=np.float64, ndmin=1)
    if numbers.ndim != 1 or not ((numbers > 0) & (numbers < np.inf)).all():
        raise ValueError(f"{name} must be one positive number for each coordinate, got {numbers}")
    return numbers
