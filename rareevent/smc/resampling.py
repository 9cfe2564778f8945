"""Unbiased resampling: each index is drawn, on average, in proportion to its weight.

Every scheme yields *ends*: the running total of the offspring counts, so that the offspring of
index ``i`` fill the slots from ``ends[i - 1]`` up to ``ends[i]``. The loops avoid branches that
depend on the weights, which no processor can predict, and use unsigned indices, which Numba
does not check for a negative sign.
"""

from typing import Literal, get_args

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from rareevent.arguments import as_count, check_choice
from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.smc.draws import standard_exponentials

Scheme = Literal["multinomial", "systematic", "stratified", "residual"]
Slots = NDArray[np.uint32]

SCHEMES: tuple[Scheme, ...] = get_args(Scheme)
MULTINOMIAL, SYSTEMATIC, STRATIFIED, RESIDUAL = range(4)
_MOST_SLOTS = 2**31


def resample(
    weights: Floats, count: int, rng: np.random.Generator, scheme: Scheme = "systematic"
) -> Ints:
    """``count`` ancestor indices, in increasing order, for nonnegative weights of any total."""
    check_choice("scheme", scheme, SCHEMES)
    count = as_count("count", count, at_least=0, at_most=_MOST_SLOTS)
    weights = np.asarray(weights, dtype=np.float64)
    total = float(weights.sum())
    if not (weights.ndim == 1 and 0 < total < np.inf and weights.min() >= 0):
        raise ValueError("weights must be one row, finite, nonnegative and not all zero")
    ends = offspring_ends(weights / total, 1.0, count, rng, SCHEMES.index(scheme))
    return ancestors_of(ends).astype(np.int64)


@register_jitable
def offspring_ends(
    weights: Floats, total: float, count: int, rng: np.random.Generator, scheme: int
) -> Slots:
    """The ends of ``count`` offspring. Compiled code may call this too; nothing is checked."""
    if scheme == SYSTEMATIC:
        return _systematic_ends(weights, total, count, rng.random())
    if scheme == STRATIFIED:
        return _stratified_ends(weights, total, rng.random(count + 1))
    if scheme == MULTINOMIAL:
        return _multinomial_ends(weights, total, standard_exponentials(count + _PADDING, rng))
    whole, fractions, left = _whole_copies(weights, total, count)
    if left == 0:
        return whole
    positions = standard_exponentials(left + _PADDING, rng)
    return whole + _multinomial_ends(fractions, float(left), positions)


@cached_njit(nogil=True)
def ancestors_of(ends: Slots) -> Slots:
    """The index that fills each slot."""
    count = ends[-1]
    ancestors = np.zeros(count + 1, np.uint32)
    for index in range(len(ends)):
        ancestors[ends[index]] = index + 1
    _carry_forward(ancestors)
    return ancestors[:count]


@cached_njit(nogil=True)
def _carry_forward(marks: Slots) -> None:
    largest = np.uint32(0)
    for slot in range(len(marks)):
        largest = max(largest, marks[slot])
        marks[slot] = largest


@cached_njit(nogil=True)
def _close(ends: Slots, weights: Floats, count: int) -> Slots:
    """Give the slots that rounding left over to the last positive weight."""
    index = len(weights) - 1
    ends[index] = count
    while weights[index] == 0:
        index -= 1
        ends[index] = count
    return ends


@cached_njit(nogil=True)
def _systematic_ends(weights: Floats, total: float, count: int, offset: float) -> Slots:
    ends = np.empty(len(weights), np.uint32)
    scale, reach = count / total, offset
    for index in range(len(weights)):
        reach += weights[index] * scale
        ends[index] = min(int(reach), count)
    return _close(ends, weights, count)


@cached_njit(nogil=True)
def _stratified_ends(weights: Floats, total: float, offsets: Floats) -> Slots:
    count = len(offsets) - 1  # the spare offset serves a reach that rounds up to the count
    ends = np.empty(len(weights), np.uint32)
    scale, reach = count / total, 0.0
    for index in range(len(weights)):
        reach += weights[index] * scale
        stratum = min(int(reach), count)
        ends[index] = min(stratum + (offsets[np.uint32(stratum)] < reach - stratum), count)
    return _close(ends, weights, count)


# Sentinels after the sorted positions, so that a search may look this far ahead.
_PADDING = 4


@cached_njit(nogil=True)
def _multinomial_ends(weights: Floats, total: float, positions: Floats) -> Slots:
    """``positions`` enter as exponentials, whose running sums are sorted uniforms on a span."""
    count = len(positions) - _PADDING
    span = 0.0
    for slot in range(count + 1):
        span += positions[slot]
        positions[slot] = span
    for slot in range(count, count + _PADDING):
        positions[slot] = np.inf
    # below[k] positions lie under k, and about one more under k + 1.
    below = np.zeros(int(span) + 3, np.uint32)
    for slot in range(count):
        below[np.uint32(int(positions[slot]) + 1)] = slot + 1
    _carry_forward(below)
    ends = np.empty(len(weights), np.uint32)
    scale, reach = span / total, 0.0
    for index in range(len(weights)):
        reach += weights[index] * scale
        end = start = np.uint64(below[np.uint32(int(min(reach, span)))])
        for ahead in range(_PADDING):
            end += np.uint64(positions[start + np.uint64(ahead)] < reach)
        while positions[end] < reach:
            end += np.uint64(1)
        ends[index] = end
    return _close(ends, weights, count)


@cached_njit(nogil=True)
def _whole_copies(weights: Floats, total: float, count: int) -> tuple[Slots, Floats, int]:
    """The ends of the copies that each weight is sure of, the fractions over, and slots left."""
    ends = np.empty(len(weights), np.uint32)
    fractions = np.empty(len(weights))
    scale, filled = count / total, 0
    for index in range(len(weights)):
        expected = weights[index] * scale
        copies = int(expected)
        fractions[index] = expected - copies
        filled += copies
        ends[index] = min(filled, count)
    return ends, fractions, max(count - filled, 0)
