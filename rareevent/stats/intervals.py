"""Confidence limits for a mean and for a count of hits."""

import math
from collections.abc import Sequence

from scipy import special


def error_multiples(
    level: float, degrees_of_freedom: float, skewness: float
) -> tuple[float, float]:
    """How many standard errors an interval reaches below and above an estimate.

    A skewed mean tends to fall short of its long tail, with a standard error that is too small
    as well. That side is stretched by the cubic of Hall (1992, "On the removal of skewness by
    transformation"); the other keeps Student's t, since the skewness is itself noisy.
    """
    student = float(special.stdtrit(degrees_of_freedom, (1 + level) / 2))
    bend = abs(skewness) / 3
    if bend < 1e-9:
        return student, student
    stretched = (1 - math.cbrt(1 - 3 * bend * (student + bend / 2))) / bend
    stretched = max(stretched, student)
    return (student, stretched) if skewness > 0 else (stretched, student)


def pooled_freedom(errors: Sequence[float], freedoms: Sequence[float]) -> float:
    """Welch and Satterthwaite's degrees of freedom, for a sum of independent estimates."""
    total = math.hypot(*errors)
    if not 0 < total < math.inf:
        return math.inf
    inverse = sum((error / total) ** 4 / each for error, each in zip(errors, freedoms, strict=True))
    return 1 / inverse if inverse else math.inf


def binomial_limits(level: float, hits: int, trials: int) -> tuple[float, float]:
    """The exact interval of Clopper and Pearson; one-sided when all trials agree."""
    misses = trials - hits
    outside = (1 - level) / (2 if hits and misses else 1)
    low = special.betaincinv(hits, misses + 1, outside) if hits else 0.0
    high = special.betainccinv(hits + 1, misses, outside) if misses else 1.0
    return float(low), float(high)
