"""One face for scipy's frozen and newer distributions, accurate in both far tails."""

import math
import warnings
from collections.abc import Callable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import special, stats

from rareevent.arrays import Floats
from rareevent.runtime.description import describe
from rareevent.static.labels import read_table

# Normal scores up to which a quantile function is believed: any, and one built for the tail.
_CENTRAL_SCORE = 5.0
_UNDERFLOW_SCORE = 37.0
_LARGEST_FLOAT = float(np.finfo(np.float64).max)


class Marginal:
    """A one-dimensional distribution, and its map from a standard normal.

    It is one of ``scipy.stats``, a constant, or observed values that are drawn with equal chance.
    """

    def __init__(self, distribution: Any, name: str = "an input") -> None:
        self.distribution = distribution = _as_distribution(distribution, name)
        self.is_frozen = hasattr(distribution, "dist") and hasattr(distribution, "ppf")
        if not (self.is_frozen or hasattr(distribution, "icdf")):
            raise TypeError(
                f"{name} must be a scipy.stats distribution with its parameters given, such as "
                "stats.norm(0, 1) or stats.Normal(), a number, or an array of observations; "
                f"got {type(distribution).__name__}"
            )
        low, high = distribution.support()
        if np.ndim(low) or np.ndim(high):
            raise ValueError(f"{name} has array parameters; list one distribution for each input")
        if not low <= high:
            raise ValueError(f"{name} has invalid parameters: {describe(distribution)}")
        self.support = (float(low), float(high))
        if self.is_frozen:
            self.is_discrete = isinstance(distribution.dist, stats.rv_discrete)
        else:
            self.is_discrete = any("Discrete" in c.__name__ for c in type(distribution).__mro__)

    @property
    def is_constant(self) -> bool:
        return self.support[0] == self.support[1]

    @cached_property
    def listed(self) -> tuple[Floats, Floats] | None:
        """The values and their masses, of a law that is given as such a list."""
        if not (self.is_frozen and hasattr(listing := self.distribution.dist, "xk")):
            return None
        return listing.xk + (self.support[0] - listing.xk[0]), listing.pk

    @cached_property
    def family(self) -> tuple[str, dict[str, float]] | None:
        """scipy's name for the family, and every parameter by name; None if it is not scipy's."""
        law = self.distribution
        if isinstance(law, stats.Normal):
            return "norm", {"loc": float(law.mu), "scale": float(law.sigma)}
        if not self.is_frozen or type(law.dist) is not type(getattr(stats, law.dist.name, law)):
            return None
        defaults = {"loc": 0.0} if self.is_discrete else {"loc": 0.0, "scale": 1.0}
        names = [*(law.dist.shapes or "").replace(",", " ").split(), *defaults]
        given = defaults | dict(zip(names, law.args, strict=False)) | law.kwds
        if any(np.ndim(value) for value in given.values()):
            return None
        return law.dist.name, {name: float(given[name]) for name in names}

    def log_density(self, values: Floats) -> Floats:
        """The log density, or the log mass of a discrete distribution."""
        law = self.distribution
        return law.logpmf(values) if self.is_discrete else law.logpdf(values)

    def log_below(self, values: Floats) -> Floats:
        """log P(X <= value)."""
        law = self.distribution
        with np.errstate(all="ignore"):
            return np.log(law.cdf(values)) if self._inherits("_logcdf") else law.logcdf(values)

    def log_above(self, values: Floats) -> Floats:
        """log P(X > value)."""
        law = self.distribution
        with np.errstate(all="ignore"):
            if not self.is_frozen:
                return law.logccdf(values)
            return np.log(law.sf(values)) if self._inherits("_logsf") else law.logsf(values)

    def to_normal(self, values: Floats) -> Floats:
        """The standard normal scores with the same probability below them."""
        below, above = self.log_below(values), self.log_above(values)
        return np.where(below < above, 1, -1) * special.ndtri_exp(np.minimum(below, above))

    def typical_scores(self, values: Floats) -> Floats:
        """Normal scores that give these values: mid-step if discrete, and NaN if there is none."""
        if self.listed is not None:
            levels, masses = self.listed
            places = np.searchsorted(levels, values).clip(max=len(levels) - 1)
            below = (np.cumsum(masses) - masses / 2)[places]
            above = (np.cumsum(masses[::-1])[::-1] - masses / 2)[places]
            scores = np.where(below < above, 1, -1) * special.ndtri(np.minimum(below, above))
            return np.where((levels[places] == values) & (masses[places] > 0), scores, np.nan)
        if not self.is_discrete:
            scores = self.to_normal(values)
            return np.where(np.isfinite(scores), scores, np.nan)
        log_half = self.log_density(values) - math.log(2)
        with np.errstate(invalid="ignore"):
            below = np.logaddexp(self.log_below(values - 1), log_half)
            above = np.logaddexp(self.log_above(values), log_half)
        scores = np.where(below < above, 1, -1) * special.ndtri_exp(np.minimum(below, above))
        return np.where(log_half > -math.inf, scores, np.nan)

    def from_normal(self, scores: Floats) -> Floats:
        """The quantiles at standard normal ``scores``. Each tail is computed from its own side."""
        values = np.empty(scores.shape)
        for upper, trusted in zip((False, True), self._trusted_scores, strict=True):
            side = (scores > 0) == upper
            near = side & (np.abs(scores) <= trusted)
            if near.any():
                values[near] = self._quantile(special.ndtr(-np.abs(scores[near])), upper)
            far = side & (~near | ~np.isfinite(values))
            if far.any():
                values[far] = self._solve(special.log_ndtr(-np.abs(scores[far])), upper)
            checked = side & ~far & (np.abs(scores) > _CENTRAL_SCORE)
            if checked.any():
                log_tail = special.log_ndtr(-np.abs(scores[checked]))
                values[checked] = self._mended(values[checked], log_tail, upper)
        return values

    def _mended(self, values: Floats, log_tail: Floats, upper: bool) -> Floats:
        """Some of scipy's quantile functions are far off in the tails, and give no sign of it."""
        log_beyond = self.log_above if upper else self.log_below
        outwards = (1e-10 * np.abs(values) + 1e-300) * (1 if upper else -1)
        inner, outer = log_beyond(np.array([values - outwards, values + outwards]))
        wrong = np.flatnonzero((inner < log_tail - 1e-8) | (outer > log_tail + 1e-8))
        if len(wrong):
            solved = self._solve(log_tail[wrong], upper)
            # If that does not fit either, it is the distribution function that is at fault.
            fits = np.abs(log_beyond(solved) - log_tail[wrong]) < 1e-6
            values[wrong[fits]] = solved[fits]
        return values

    def _inherits(self, method: str) -> bool:
        """Whether scipy's generic method is in use, which solves or integrates value by value."""
        generic = getattr(stats.rv_continuous, method)
        return self.is_frozen and getattr(type(self.distribution.dist), method) is generic

    def _quantile(self, tail: Floats, upper: bool) -> Floats:
        law = self.distribution
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            if self.is_frozen:
                return law.isf(tail) if upper else law.ppf(tail)
            return law.iccdf(tail) if upper else law.icdf(tail)

    @cached_property
    def _trusted_scores(self) -> tuple[float, float]:
        return self._trusted_score(upper=False), self._trusted_score(upper=True)

    def _trusted_score(self, upper: bool) -> float:
        """How far out the quantile function serves; ``_solve`` takes over beyond."""
        law, tails = self.distribution, np.array([1e-18, 1e-24])
        if self.is_discrete:
            return _CENTRAL_SCORE
        if self.is_frozen:
            if self._inherits("_ppf"):
                return _CENTRAL_SCORE if self._inherits("_cdf") else -1.0
            near, far = self._quantile(tails, upper)
        else:
            try:
                near, far = (law.iccdf if upper else law.icdf)(tails, method="formula")
            except NotImplementedError:
                return _CENTRAL_SCORE
        # Many quantile functions go through 1 - tail, and so stall near 1e-16.
        sound = math.isfinite(far) and (near != far or far == self.support[upper])
        return _UNDERFLOW_SCORE if sound else _CENTRAL_SCORE

    def _solve(self, log_tail: Floats, upper: bool) -> Floats:
        """Quantiles from the log of the tail's probability, which does not underflow."""
        centre = float(self._quantile(np.array(0.5), upper=False))
        reach = 2.0**53 if self.is_discrete else _LARGEST_FLOAT
        low, high = np.clip(self.support, -reach, reach)
        whole = np.floor if self.is_discrete and centre.is_integer() else np.asarray
        if upper:
            found = _first_float(
                lambda x: ~(self.log_above(whole(x)) > log_tail), centre, high, len(log_tail)
            )
        else:
            found = _first_float(
                lambda x: self.log_below(whole(x)) >= log_tail, low, centre, len(log_tail)
            )
        return whole(found)


def _as_distribution(given: Any, name: str) -> Any:
    is_listed = isinstance(given, stats.rv_discrete) and hasattr(given, "xk")
    if is_listed or isinstance(given, stats.rv_histogram):
        return given()
    # A bare list is not taken for data: [355, 25] may as well mean a mean and a spread.
    if not (isinstance(given, Real) or hasattr(given, "__array__")):
        return given
    data = read_table(given, name)[0]
    if data.ndim > 1 or not data.size:
        raise ValueError(f"{name} must be one column of observations, got shape {data.shape}")
    if gaps := int((~np.isfinite(data)).sum()):
        raise ValueError(f"{name} has {gaps:,} missing or infinite values; drop or fill them")
    values, counts = np.unique(data, return_counts=True)
    return stats.rv_discrete(values=(values, counts / data.size))()


def _first_float(holds: Callable[[Floats], Any], low: float, high: float, count: int) -> Floats:
    """The least floats in a range at which a monotone test holds, by bisecting their bits."""

    def flip(bits: Any) -> Any:  # between a float's bits and integers in the same order
        return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    left = flip(np.full(count, low, dtype=np.float64).view(np.int64))
    right = flip(np.full(count, high, dtype=np.float64).view(np.int64))
    while (left < right).any():
        middle = (left >> 1) + (right >> 1) + (left & right & 1)
        passed = holds(flip(middle).view(np.float64))
        left, right = np.where(passed, left, middle + 1), np.where(passed, middle, right)
        left = np.minimum(left, right)
    return flip(right).view(np.float64)
