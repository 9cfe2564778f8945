"""The user's inputs or proposal as a ``Law``, and its map to standard normal space."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.static.inputs.copulas import GaussianCopula, StudentCopula, as_copula
from rareevent.static.inputs.joint import Inputs
from rareevent.static.inputs.quantile_maps import QuantileMap
from rareevent.static.marginals import Marginal
from rareevent.static.named.gaussians import Gaussian
from rareevent.static.named.laws import Independent, Law
from rareevent.static.named.supports import Support, support_of


def as_law(name: str, given: Any) -> Law:
    """A law from a family, or from anything that ``probability`` takes as inputs."""
    if isinstance(given, Mapping):
        given = given.values()
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    items = list(given) if is_list else [given]
    if not items:
        raise ValueError(f"{name} must hold at least one distribution")
    parts: dict[int, Law | Marginal] = {}
    for position, item in enumerate(items):
        if id(item) not in parts:
            parts[id(item)] = _as_part(f"{name}[{position}]", item)
    ordered = [parts[id(item)] for item in items]
    if len(marginals := [part for part in ordered if isinstance(part, Marginal)]) == len(ordered):
        return Independent(marginals)
    laws = [part if isinstance(part, Law) else Independent([part]) for part in ordered]
    return laws[0] if len(laws) == 1 else _Blocks(laws)


def _as_part(name: str, item: Any) -> Law | Marginal:
    if isinstance(item, Law):
        return item
    if hasattr(item, "cov_object"):
        return Gaussian(item.mean, item.cov)
    copula = as_copula(item)
    return Marginal(item, name) if copula is None else _Dependent(name, copula)


@dataclass(frozen=True)
class _Blocks(Law):
    """Independent laws, side by side."""

    laws: list[Law]

    @property
    def dimension(self) -> int:
        return sum(law.dimension for law in self.laws)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return np.hstack([law.sample(count, rng) for law in self.laws])

    def log_density(self, values: Floats) -> Floats:
        blocks = np.hsplit(values, np.cumsum([law.dimension for law in self.laws[:-1]]))
        pairs = zip(self.laws, blocks, strict=True)
        return np.sum([law.log_density(block) for law, block in pairs], axis=0)

    def marginals(self) -> list[Marginal] | None:
        return _joined([law.marginals() for law in self.laws])

    def supports(self) -> list[Support] | None:
        return _joined([law.supports() for law in self.laws])


def _joined(lists: list[list[Any] | None]) -> list[Any] | None:
    return None if None in lists else [item for items in lists for item in items or ()]


class _Dependent(Law):
    """Continuous marginals joined by a copula."""

    def __init__(self, name: str, copula: GaussianCopula) -> None:
        singular = np.linalg.eigvalsh(copula.copula_correlation)[0] < 1e-12
        if singular or any(marginal.is_discrete for marginal in copula.marginals):
            raise ValueError(
                f"{name} is a copula with discrete or perfectly correlated marginals, which has "
                "no density to weight by; use rareevent.probability"
            )
        self._copula, self._inputs = copula, Inputs(copula)
        self._apart = Independent(copula.marginals)

    @property
    def dimension(self) -> int:
        return self._apart.dimension

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self._inputs.values(normal_points(count, self._inputs.dimension, rng))

    def log_density(self, values: Floats) -> Floats:
        copula, log_density = self._copula, self._apart.log_density(values)
        pairs = zip(copula.marginals, values.T, strict=True)
        scores = np.column_stack([marginal.to_normal(column) for marginal, column in pairs])
        inside = np.isfinite(scores).all(axis=1)
        scores = np.where(np.isfinite(scores), scores, 0.0)
        joint, single = stats.multivariate_normal(cov=copula.copula_correlation), stats.norm
        if isinstance(copula, StudentCopula):
            freedom = copula.degrees_of_freedom
            joint = stats.multivariate_t(shape=copula.copula_correlation, df=freedom)
            single = stats.t(freedom)
            scores = np.sign(scores) * single.isf(np.maximum(special.ndtr(-abs(scores)), 1e-300))
        log_density += joint.logpdf(scores) - single.logpdf(scores).sum(axis=1)
        return np.where(inside, log_density, -np.inf)

    def supports(self) -> list[Support]:
        return [support_of(marginal) for marginal in self._copula.marginals]

    def describe(self) -> GaussianCopula:
        return self._copula


def normal_range(marginal: Marginal, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The normal scores that map to the values from ``low`` to ``high``, both included."""
    if marginal.is_discrete and marginal.is_frozen:
        low = low - 1e-9 * np.maximum(np.abs(low), 1)
    elif marginal.is_discrete:  # the newer classes interpolate between whole numbers
        low, high = np.ceil(low) - 1, np.floor(high)
    return marginal.to_normal(low), marginal.to_normal(high)


@dataclass(frozen=True)
class NormalMap:
    """A law as the image of independent standard normals, one for each coordinate."""

    from_normal: Callable[[Floats], Floats]
    to_normal: Callable[[Floats, np.random.Generator], Floats]


def normal_map(law: Law) -> NormalMap | None:
    """The map of a Gaussian, or of independent coordinates."""
    if isinstance(law, Gaussian):
        return NormalMap(law.from_normal, lambda values, _: law.to_normal(values))
    if (marginals := law.marginals()) is None:
        return None

    def to_normal(values: Floats, rng: np.random.Generator) -> Floats:
        points = np.empty(values.shape)
        for marginal in dict.fromkeys(marginals):
            columns = [index for index, other in enumerate(marginals) if other is marginal]
            block = values[:, columns]
            if marginal.is_discrete:
                low, high = normal_range(marginal, block, block)
                points[:, columns] = stats.truncnorm.ppf(rng.random(block.shape), low, high)
            else:
                points[:, columns] = marginal.to_normal(block)
        return points

    return NormalMap(QuantileMap(marginals), to_normal)
