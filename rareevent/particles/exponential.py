"""Log-weights to weights in compiled code, where the library's ``exp`` does not vectorise."""

import math

import numpy as np
from numba import njit

from rareevent.arrays import Floats

_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_SMALLEST_LOG = -700.0


@njit(cache=True, nogil=True)
def exponentiate(log_weights: Floats, weights: Floats) -> tuple[float, float, float]:
    """Fill ``weights``, the largest as 1; return the log of their scale, their sum and that of
    their squares. The sum is NaN if a log-weight is NaN or ``+inf``."""
    log_scale = _largest(log_weights)
    if log_scale == -math.inf:
        log_scale = 0.0
    for index in range(len(weights)):
        weights[index] = _exp(log_weights[index] - log_scale)
    total, squares = _sums(weights)
    return log_scale, total, squares


@njit(cache=True, nogil=True, fastmath={"contract"})
def _exp(power: float) -> float:
    """``exp`` of a number at or below zero, to about one unit in the last place."""
    doublings = np.rint(power * (1 / math.log(2)))
    rest = power - doublings * _LOG_2_HIGH - doublings * _LOG_2_LOW
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    # Adding 2^52 leaves the biased exponent in the low bits.
    bits = np.float64(doublings + (2.0**52 + 1023)).view(np.int64)
    return 0.0 if power < _SMALLEST_LOG else series * np.int64(bits << 52).view(np.float64)


@njit(cache=True, nogil=True)
def _largest(values: Floats) -> float:
    """Compares the floats as integers, since a float maximum that allows for NaN is slow."""
    magnitude = 2**63 - 1
    largest = -magnitude
    patterns = values.view(np.int64)
    for index in range(len(patterns)):
        largest = max(largest, patterns[index] ^ (patterns[index] >> 63 & magnitude))
    return np.int64(largest ^ (largest >> 63 & magnitude)).view(np.float64)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _sums(weights: Floats) -> tuple[float, float]:
    total = squares = 0.0
    for index in range(len(weights)):
        total += weights[index]
        squares += weights[index] ** 2
    return total, squares
