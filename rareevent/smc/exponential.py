"""Log-weights to weights in compiled code, where the library's ``exp`` does not vectorise."""

import math

import numpy as np

from rareevent.arrays import Floats
from rareevent.compiled import cached_njit

# Taylor's series in even and odd terms, which the processor sums side by side.
_TAYLOR = tuple((1 / math.factorial(k), 1 / math.factorial(k + 1)) for k in range(12, -1, -2))
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_SMALLEST_LOG = -700.0


@cached_njit(nogil=True, fastmath={"reassoc", "contract"})
def exponentiate(log_weights: Floats, weights: Floats) -> tuple[float, float, float]:
    """Fill ``weights``, the largest as 1. Return their log scale, sum and sum of squares.

    The sum is NaN if a log-weight is NaN or ``+inf``.
    """
    log_scale = _largest(log_weights)
    if log_scale == -math.inf:
        log_scale = 0.0
    total = squares = 0.0
    for index in range(len(weights)):
        weights[index] = weight = _exp(log_weights[index] - log_scale)
        total += weight
        squares += weight * weight
    return log_scale, total, squares


@cached_njit(nogil=True, fastmath={"contract"})
def _exp(power: float) -> float:
    """``exp`` of a number at or below zero, to about one unit in the last place."""
    doublings = np.rint(power * (1 / math.log(2)))
    rest = power - doublings * _LOG_2_HIGH - doublings * _LOG_2_LOW
    even, odd = _TAYLOR[0]
    for next_even, next_odd in _TAYLOR[1:]:
        even, odd = even * (rest * rest) + next_even, odd * (rest * rest) + next_odd
    series = even + rest * odd
    # Adding 2^52 leaves the biased exponent in the low bits.
    bits = np.float64(doublings + (2.0**52 + 1023)).view(np.int64)
    return 0.0 if power < _SMALLEST_LOG else series * np.int64(bits << 52).view(np.float64)


# Allowing for NaN here would stop the loop from vectorising, and the sum shows it anyway.
@cached_njit(nogil=True, fastmath={"nnan", "nsz"})
def _largest(values: Floats) -> float:
    largest = -math.inf
    for index in range(len(values)):
        largest = values[index] if values[index] > largest else largest
    return largest
