"""Control variates whose coefficient is fitted on other samples than those it is applied to."""

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Floats, Ints

ENOUGH_HITS = 30
# A coefficient fitted on fewer samples adds more variance than it removes.
_FEWEST_TRAINING_SAMPLES = 24
_IMPLAUSIBLE_ERRORS = 3.5


def assign_folds(count: int, folds: int, groups: ArrayLike | None = None) -> Ints:
    """A fold for each sample, in turn. Samples of one group, such as a chain, share a fold."""
    if groups is None:
        return np.arange(count) % folds
    return np.unique(groups, return_inverse=True)[1] % folds


def fit_coefficient(plain: ArrayLike, improved: ArrayLike, min_hits: int = 0) -> float:
    """The ``c`` that gives ``plain + c * (improved - plain)`` the least variance.

    Both are unbiased estimates from the same samples: ``(samples,)``, or ``(samples, d)`` for a
    vector, whose coordinates share ``c`` and add their variances. The result is 1 where the
    samples cannot tell: if the two always agree; if fewer than ``min_hits`` of ``plain`` differ
    from its commonest value; or if the two means are implausibly far apart, a sign that ``plain``
    has yet to meet the rare values that hold its variance.
    """
    plain, improved = np.asarray(plain, np.float64), np.asarray(improved, np.float64)
    if len(plain) < 2 or not (np.isfinite(plain).all() and np.isfinite(improved).all()):
        return 1.0
    if min_hits and _rarer_outcomes(plain) < min_hits:
        return 1.0
    correction = plain - improved
    scale = np.abs(correction - correction[0]).max()
    if scale <= 1e-12 * np.abs(plain).max():
        return 1.0
    correction /= scale  # squares of tiny terms would underflow
    gap = correction.mean(axis=0)
    correction -= gap
    squares = np.vdot(correction, correction)
    if np.vdot(gap, gap) * len(plain) ** 2 > _IMPLAUSIBLE_ERRORS**2 * squares:
        return 1.0
    return float(np.vdot((plain - plain.mean(axis=0)) / scale, correction) / squares)


def cross_fit(
    plain: ArrayLike,
    improved: ArrayLike,
    *,
    folds: int = 10,
    groups: ArrayLike | None = None,
    min_hits: int = 0,
) -> tuple[Floats, float]:
    """Each sample's control-variate estimate, and the mean of the coefficients used.

    Each fold takes the coefficient fitted on the others, so the mean of the estimates is unbiased
    if the samples, or their ``groups``, are independent (Chernozhukov et al., 2018). In large
    samples its variance is at most that of either ``plain`` or ``improved``.
    """
    plain, improved = np.asarray(plain, np.float64), np.asarray(improved, np.float64)
    if plain.shape != improved.shape:
        raise ValueError(f"the two estimates differ in shape: {plain.shape} and {improved.shape}")
    if np.array_equal(plain, improved) or (min_hits and _rarer_outcomes(plain) < min_hits):
        return improved.copy(), 1.0  # as every fold would find
    fold_of = assign_folds(len(plain), folds, groups)
    terms, coefficients = improved.copy(), np.ones(len(plain))
    for fold in np.unique(fold_of):
        held = fold_of == fold
        if (~held).sum() < _FEWEST_TRAINING_SAMPLES:
            continue
        coefficient = fit_coefficient(plain[~held], improved[~held], min_hits)
        if coefficient != 1:
            coefficients[held] = coefficient
            with np.errstate(invalid="ignore"):
                mixed = plain[held] + coefficient * (improved[held] - plain[held])
            terms[held] = np.where(np.isfinite(mixed), mixed, improved[held])
    return terms, float(coefficients.mean())


def _rarer_outcomes(plain: Floats) -> int:
    """The samples that differ from the commonest value: hits if rare, and misses if not."""
    counts = np.unique(plain, axis=0 if plain.ndim > 1 else None, return_counts=True)[1]
    return int(len(plain) - counts.max())
