"""Unbiased resampling: each index is drawn, on average, in proportion to its weight."""

from typing import Literal, get_args

import numpy as np
from numba import njit

from rareevent.arguments import check_choice
from rareevent.arrays import Floats, Ints

Scheme = Literal["multinomial", "systematic", "stratified", "residual"]


def resample(
    weights: Floats, count: int, rng: np.random.Generator, scheme: Scheme = "systematic"
) -> Ints:
    """``count`` ancestor indices, in increasing order, for nonnegative weights of any total."""
    check_choice("scheme", scheme, get_args(Scheme))
    total = float(weights.sum())
    if not (0 < total < np.inf and weights.min() >= 0):
        raise ValueError("weights must be finite, nonnegative and not all zero")
    if scheme == "residual":
        expected = weights * (count / total)
        copies = np.floor(expected).astype(np.int64)
        if remaining := count - int(copies.sum()):
            extra = resample(expected - copies, remaining, rng, "multinomial")
            copies += np.bincount(extra, minlength=len(weights))
        return np.repeat(np.arange(len(weights)), copies)
    if scheme == "multinomial":
        # Normalised sums of exponentials are sorted uniforms, with no sort.
        sums = np.cumsum(rng.standard_exponential(count + 1))
        return _invert(weights, sums[:-1] * (total / sums[-1]))
    jitter = rng.random() if scheme == "systematic" else rng.random(count)
    return _invert(weights, (np.arange(count) + jitter) * (total / count))


@njit(cache=True, nogil=True)
def _invert(weights: Floats, positions: Floats) -> Ints:
    """The index whose stretch of the cumulative weights holds each sorted position."""
    last = len(weights) - 1
    while weights[last] == 0:  # rounding must not select a zero weight at the end
        last -= 1
    ancestors = np.empty(len(positions), np.int64)
    index, cumulative = 0, weights[0]
    for slot in range(len(positions)):
        while cumulative <= positions[slot] and index < last:
            index += 1
            cumulative += weights[index]
        ancestors[slot] = index
    return ancestors
