"""Distributions that can be both drawn from and evaluated, as importance sampling needs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from rareevent.arrays import Floats
from rareevent.static.marginals import Marginal
from rareevent.static.named.supports import Support, support_of
from rareevent.stats.result import Result

MeanAndCovariance = tuple[Floats, Floats]


class Law(ABC):
    """A distribution of rows of numbers. Subclass it to supply your own inputs or proposal."""

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws: (count, dimension)."""

    @abstractmethod
    def log_density(self, values: Floats) -> Floats:
        """The normalised log density or log mass of each row."""

    # What the exact checkers may rely on. None means that it does not apply, or is not known.

    def marginals(self) -> list[Marginal] | None:
        """The coordinates' distributions, if they are independent."""
        return None

    def gaussians(self) -> list[MeanAndCovariance] | None:
        """The components, if this is a Gaussian or a mixture of them."""
        return None

    def supports(self) -> list[Support] | None:
        """Each coordinate's support, if the density is positive on their whole product."""
        marginals = self.marginals()
        if marginals is None:
            return None
        distinct = {marginal: support_of(marginal) for marginal in set(marginals)}
        return [distinct[marginal] for marginal in marginals]


class Family(Law, Result):
    """A law that cross-entropy can fit. Subclass it as a frozen dataclass of arrays."""

    @abstractmethod
    def fit(self, values: Floats, weights: Floats, rng: np.random.Generator) -> "Family":
        """The member with the same support that best fits the rows, whose weights sum to 1.

        It is always called on the starting member, which may so limit how narrow a fit becomes.
        """


class Independent(Law):
    """Independent ``scipy.stats`` distributions."""

    def __init__(self, marginals: Sequence[Marginal]) -> None:
        self._marginals = list(marginals)

    @property
    def dimension(self) -> int:
        return len(self._marginals)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        values = np.empty((count, self.dimension))
        for columns, marginal, parameters in self._groups:
            law, shape = marginal.distribution, (count, len(columns))
            if marginal.family is not None:
                family = getattr(stats, marginal.family[0])
                values[:, columns] = family.rvs(size=shape, random_state=rng, **parameters)
            elif marginal.is_frozen:
                values[:, columns] = law.rvs(size=shape, random_state=rng)
            else:
                values[:, columns] = law.sample(shape, rng=rng)
        return values

    def log_density(self, values: Floats) -> Floats:
        total = np.zeros(len(values))
        with np.errstate(all="ignore"):
            for columns, marginal, parameters in self._groups:
                if marginal.family is None:
                    total += marginal.log_density(values[:, columns]).sum(axis=1)
                    continue
                if marginal.family[0] == "norm":  # the usual case, and a tenth of scipy's time
                    total += _normal_log_density(
                        values.take(columns, axis=1).astype(float, copy=False), **parameters
                    )
                    continue
                family = getattr(stats, marginal.family[0])
                evaluate = family.logpmf if marginal.is_discrete else family.logpdf
                total += evaluate(values[:, columns], **parameters).sum(axis=1)
        return total

    def marginals(self) -> list[Marginal]:
        return self._marginals

    def gaussians(self) -> list[MeanAndCovariance] | None:
        (_, marginal, parameters), *others = self._groups
        if others or marginal.family is None or marginal.family[0] != "norm":
            return None
        return [(parameters["loc"], np.diag(parameters["scale"] ** 2))]

    def describe(self) -> list[Any]:
        return [marginal.distribution for marginal in self._marginals]

    @cached_property
    def _groups(self) -> list[tuple[list[int], Marginal, dict[str, Floats]]]:
        """The columns of each scipy family with their parameters: a call to scipy is slow."""
        members: dict[Any, list[int]] = {}
        rows: dict[Any, list[dict[str, float]]] = {}
        for column, marginal in enumerate(self._marginals):
            key, parameters = marginal.family or (marginal, {})
            members.setdefault(key, []).append(column)
            rows.setdefault(key, []).append(parameters)
        return [
            (
                columns,
                self._marginals[columns[0]],
                {name: np.array([row[name] for row in rows[key]]) for name in rows[key][0]},
            )
            for key, columns in members.items()
        ]


def _normal_log_density(scratch: Floats, loc: Floats, scale: Floats) -> Floats:
    scratch -= loc
    scratch /= scale
    log_volume = np.log(scale * np.sqrt(2 * np.pi)).sum()
    return -0.5 * np.einsum("nd,nd->n", scratch, scratch) - log_volume
