"""Laws given by their mean and spread."""

import math
from typing import Any

import numpy as np
from scipy import optimize, stats

from rareevent.arguments import as_number, as_positive

_ENGINEERING_NAMES = {
    "normal": "norm",
    "lognormal": "lognorm",
    "gumbel": "gumbel_r",
    "weibull": "weibull_min",
    "frechet": "invweibull",
    "exponential": "expon",
}
_SHAPES = np.geomspace(1e-6, 1e12, 73)


def from_moments(
    family: Any,
    mean: float,
    std: float | None = None,
    *,
    cov: float | None = None,
    lower: float | None = None,
    upper: float | None = None,
    **shapes: float,
) -> Any:
    """The frozen ``scipy.stats`` distribution with this mean, and this ``std`` or ``cov``.

    Args:
        family: "normal", "lognormal", "gumbel", "weibull", "frechet", "gamma", "beta", "uniform",
            or any continuous family of ``scipy.stats``, by name or as it is.
        mean: The mean.
        std: The standard deviation.
        cov: The coefficient of variation, ``std / abs(mean)``, in place of ``std``.
        lower: Where a lognormal, Weibull, gamma or beta law starts; 0 by default.
        upper: Where a beta law ends; 1 by default.
        shapes: Shape parameters to hold fixed, such as ``df=5``; the law is shifted and scaled.
    """
    law, mean = _as_family(family), as_number("mean", mean)
    if (std is None) == (cov is None):
        raise TypeError("give the spread as one of std and cov")
    std = as_positive("std", as_positive("cov", cov) * abs(mean) if std is None else std)
    free = [name for name in (law.shapes or "").replace(",", " ").split() if name not in shapes]
    if law.name == "beta" and not shapes:
        return _beta(mean, std, lower or 0.0, 1.0 if upper is None else upper)
    if upper is not None or (lower is not None and not free):
        raise ValueError(f"the mean and spread already fix the ends of a {law.name} law")
    if not free:
        own_mean, variance = law.stats(**shapes, moments="mv")
        if not math.isfinite(variance):
            raise ValueError(f"this {law.name} law has no finite variance")
        scale = std / math.sqrt(variance)
        return law(**shapes, loc=float(mean - scale * own_mean), scale=scale)
    if len(free) > 1 or shapes or law.a != 0:
        raise ValueError(f"a mean and a spread do not fix a {law.name} law; also give {free}")
    lower = lower or 0.0
    if mean <= lower:
        raise ValueError(f"the mean of a {law.name} law must be above its start, {lower:g}")
    shape = _shape_for(law, std / (mean - lower))
    return law(shape, loc=lower, scale=float((mean - lower) / law.mean(shape)))


def _as_family(family: Any) -> Any:
    law = family
    if isinstance(family, str):
        law = getattr(stats, _ENGINEERING_NAMES.get(family.lower(), family.lower()), None)
    if not isinstance(law, stats.rv_continuous):
        raise ValueError(
            f"family must be one of {', '.join(_ENGINEERING_NAMES)}, or a continuous family of "
            f"scipy.stats; got {family!r}"
        )
    return law


def _beta(mean: float, std: float, lower: float, upper: float) -> Any:
    total = (mean - lower) * (upper - mean) / std**2 - 1
    if not (total > 0 and lower < upper):
        raise ValueError(f"no beta law from {lower:g} to {upper:g} has this mean and spread")
    share = (mean - lower) / (upper - lower)
    return stats.beta(total * share, total * (1 - share), loc=lower, scale=upper - lower)


def _shape_for(law: Any, cov: float) -> float:
    if law.name == "lognorm":
        return math.sqrt(math.log1p(cov**2))

    def excess(shape: Any) -> Any:
        with np.errstate(all="ignore"):
            mean, variance = law.stats(shape, moments="mv")
            return np.where(variance > 0, np.log(np.sqrt(variance) / mean / cov), np.nan)

    # A variance can end at some shape, as Frechet's does, so the grid is fine near 2 as well.
    shapes = np.union1d(_SHAPES, 2 + _SHAPES[:24])
    excesses = excess(shapes)
    products = excesses[:-1] * excesses[1:]
    if not len(crossings := np.flatnonzero(np.isfinite(products) & (products <= 0))):
        raise ValueError(f"no {law.name} law has a coefficient of variation of {cov:g}")
    # Formulas for the variance give nonsense where it does not exist, at the smallest shapes.
    place = crossings[np.abs(np.log(shapes[crossings] * cov)).argmin()]
    return float(optimize.brentq(excess, shapes[place], shapes[place + 1], xtol=1e-300))
