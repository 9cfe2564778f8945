"""Compiled passes over rows of float32 logits.

A row is read in blocks that fit the first-level cache. Sums are float32 within a block, where
they vectorise, and float64 across blocks, so that no rare token is lost to rounding.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit

Singles = NDArray[np.float32]
Tables = NDArray[Any]

BLOCK = 512
_FEW_CLASSES = 4  # a choice among so few vectorises, where a look-up does not
_ZERO = np.float32(0)
_LOWEST_EXPONENT = np.float32(-87)
_HIGHEST_EXPONENT = np.float32(60)
_NO_LOGIT = np.float32(-3e38)
_LOG2_E = np.float32(math.log2(math.e))
_ROUNDER = np.float32(1.5 * 2**23 + 127)
# Sums may be reordered. Infinities must keep their meaning: an impossible token's logit is -inf.
_kernel = cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


@intrinsic
def _float_from_bits(_context: Any, _bits: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), generate


@cached_njit(error_model="numpy", fastmath={"contract"})
def _exp_in_range(exponent: np.float32) -> np.float32:
    """``exp`` of a number from -87 to 87, to float32 precision, in a form that vectorises."""
    # Adding 1.5 * 2**23 + 127 leaves the nearest integer, as a biased exponent, in the low bits.
    shifted = np.float32(exponent * _LOG2_E + _ROUNDER)
    rest = exponent * _LOG2_E - (shifted - _ROUNDER)
    # The minimax polynomial for 2**rest, grouped so that its products need not wait in turn.
    high = np.float32(0.0013264727080096808) * rest + np.float32(0.009671512862186444)
    middle = np.float32(0.05550733745645803) * rest + np.float32(0.24022242081843184)
    low = np.float32(0.6931469775965877) * rest + np.float32(1)
    series = (high * (rest * rest) + middle) * (rest * rest) + low
    return series * _float_from_bits(np.int32(np.float32(shifted).view(np.int32) << 23))


@cached_njit(error_model="numpy", fastmath={"contract"})
def vector_exp(exponent: np.float32) -> np.float32:
    """The same for any number up to 87; zero below -87."""
    result = _exp_in_range(exponent)
    return _ZERO if exponent < _LOWEST_EXPONENT else result


@_kernel
def largest(values: Singles) -> np.float32:
    # A float maximum does not vectorise, so compare the bits as ordered integers.
    bits = values.view(np.int32)
    top = np.int32(-(2**31))
    for index in range(len(bits)):
        top = max(top, np.int32(bits[index] ^ ((bits[index] >> 31) & 0x7FFFFFFF)))
    return _float_from_bits(np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)))


@_kernel
def _block_sums(values: Singles, top: np.float32) -> tuple[np.float32, np.float32]:
    mass, moment = _ZERO, _ZERO
    for index in range(len(values)):
        gap = values[index] - top
        gap = _LOWEST_EXPONENT if gap < _LOWEST_EXPONENT else gap  # NaN stays NaN
        gap = _HIGHEST_EXPONENT if gap > _HIGHEST_EXPONENT else gap
        weight = _exp_in_range(gap)
        mass += weight
        moment += weight * gap
    return mass, moment


@_kernel
def summarise(logits: Singles, masses: Floats, log_normalizers: Floats, entropies: Floats) -> None:
    """Each row's log normaliser, its entropy, and the probability of each of its blocks."""
    blocks = masses.shape[1]
    tops, moments = np.empty(blocks), np.empty(blocks)
    for row in range(len(logits)):
        row_top = _NO_LOGIT
        for block in range(blocks):
            values = logits[row, block * BLOCK : (block + 1) * BLOCK]
            # The largest logit seen so far nearly always serves, which spares a search for one.
            top = row_top
            mass, moment = _block_sums(values, top)
            if block == 0 or not 1e-25 < mass < BLOCK:
                top = max(largest(values), _NO_LOGIT)
                mass, moment = _block_sums(values, top)
                row_top = max(row_top, top)
            masses[row, block], moments[block], tops[block] = mass, moment, top
        total, mean_gap = 0.0, 0.0
        for block in range(blocks):
            offset = tops[block] - row_top
            scale = math.exp(offset)
            masses[row, block] *= scale
            total += masses[row, block]
            mean_gap += scale * moments[block] + masses[row, block] * offset
        for block in range(blocks):
            masses[row, block] /= total
        log_normalizers[row] = row_top + math.log(total) if row_top > _NO_LOGIT else -math.inf
        entropies[row] = max(math.log(total) - mean_gap / total, 0.0)


@cached_njit(nogil=True, error_model="numpy")
def _locate(weights: Floats, uniform: float) -> tuple[int, float]:
    """The entry in which ``uniform`` falls, and how far into it. Never one of weight zero."""
    total = 0.0
    for weight in weights:
        total += weight
    target, below, last = uniform * total, 0.0, 0
    for index in range(len(weights)):
        if weights[index] > 0:
            last = index
            if target < below + weights[index]:
                return index, (target - below) / weights[index]
            below += weights[index]
    return last, 1.0


@_kernel
def draw(rows: Ints, uniforms: Floats, tokens: Ints, logits: Singles, masses: Floats) -> None:
    """Invert each row's distribution function: first the block, then the token in it."""
    weights = np.empty(BLOCK)
    for index in range(len(rows)):
        row = rows[index]
        block, fraction = _locate(masses[row], uniforms[index])
        values = logits[row, block * BLOCK : (block + 1) * BLOCK]
        top = largest(values)
        for token in range(len(values)):
            weights[token] = vector_exp(values[token] - top)
        tokens[index] = block * BLOCK + _locate(weights[: len(values)], fraction)[0]


@_kernel
def class_masses(
    rows: Ints, choice: Ints, masses: Floats, logits: Singles, shifts: Floats, tables: Tables
) -> None:
    """The probability of each class, for each row under its own table."""
    count = masses.shape[1]
    weights = np.empty(BLOCK, np.float32)
    # Four sets of sums, so that a run of tokens of one class does not wait on one addition.
    sums = np.empty((4, max(count, _FEW_CLASSES)))
    for index in range(len(rows)):
        row_logits, table = logits[rows[index]], tables[choice[index]]
        shift = np.float32(shifts[rows[index]])
        sums.fill(0.0)
        for first in range(0, len(row_logits), BLOCK):
            values, classes = row_logits[first : first + BLOCK], table[first : first + BLOCK]
            for token in range(len(values)):
                weights[token] = vector_exp(values[token] - shift)
            if count <= _FEW_CLASSES:
                _add_few_classes(weights, classes, sums)
            else:
                _add_by_class(weights, classes, sums)
        total = 0.0
        for kind in range(count):
            masses[index, kind] = sums[0, kind] + sums[1, kind] + sums[2, kind] + sums[3, kind]
            total += masses[index, kind]
        for kind in range(count):
            masses[index, kind] /= total


@_kernel
def _add_few_classes(weights: Singles, classes: Tables, sums: Floats) -> None:
    first, second, third, fourth = _ZERO, _ZERO, _ZERO, _ZERO
    for token in range(len(classes)):
        weight, kind = weights[token], np.float32(np.int32(classes[token]))
        first += weight * np.float32(kind == np.float32(0))
        second += weight * np.float32(kind == np.float32(1))
        third += weight * np.float32(kind == np.float32(2))
        fourth += weight * np.float32(kind == np.float32(3))
    for column, total in enumerate((first, second, third, fourth)):
        sums[0, column] += total


@_kernel
def _add_by_class(weights: Singles, classes: Tables, sums: Floats) -> None:
    for group in range(len(classes) // 4):
        for lane in range(4):
            token = np.uint64(4 * group + lane)
            sums[lane, np.uint64(classes[token])] += weights[token]
    for last in range(len(classes) // 4 * 4, len(classes)):
        sums[0, classes[last]] += weights[last]


@_kernel
def draw_in_class(
    rows: Ints,
    choice: Ints,
    chosen: Ints,
    uniforms: Floats,
    tokens: Ints,
    logits: Singles,
    shifts: Floats,
    tables: Tables,
) -> None:
    """A token from each row's distribution given its chosen class; -1 if that has no mass."""
    masses, weights = np.empty(-(-logits.shape[1] // BLOCK)), np.empty(BLOCK)
    for index in range(len(rows)):
        row_logits, table = logits[rows[index]], tables[choice[index]]
        shift, kind = np.float32(shifts[rows[index]]), np.int32(chosen[index])
        for block in range(len(masses)):
            span = slice(block * BLOCK, (block + 1) * BLOCK)
            values, classes = row_logits[span], table[span]
            mass = _ZERO
            for token in range(len(values)):
                weight = vector_exp(values[token] - shift)
                mass += weight if np.int32(classes[token]) == kind else _ZERO
            masses[block] = mass
        block, fraction = _locate(masses, uniforms[index])
        span = slice(block * BLOCK, (block + 1) * BLOCK)
        values, classes = row_logits[span], table[span]
        for token in range(len(values)):
            weights[token] = vector_exp(values[token] - shift) if classes[token] == kind else _ZERO
        token = block * BLOCK + _locate(weights[: len(values)], fraction)[0]
        tokens[index] = token if masses[block] > 0 else -1


@_kernel
def add_class_bias(
    rows: Ints, choice: Ints, biased: Singles, logits: Singles, tables: Tables, bias: Singles
) -> None:
    for index in range(len(rows)):
        values, classes, target = logits[rows[index]], tables[choice[index]], biased[index]
        if len(bias) <= _FEW_CLASSES:
            first, second = bias[0], bias[1 % len(bias)]
            third, fourth = bias[2 % len(bias)], bias[3 % len(bias)]
            for token in range(len(values)):
                odd = classes[token] & 1
                low, high = (second if odd else first), (fourth if odd else third)
                target[token] = values[token] + (high if classes[token] & 2 else low)
        else:
            for token in range(len(values)):
                target[token] = values[token] + bias[classes[token]]


@_kernel
def divergence(
    rows: Ints,
    other_rows: Ints,
    results: Floats,
    logits: Singles,
    shifts: Floats,
    other_logits: Singles,
    other_shifts: Floats,
) -> None:
    """The Kullback-Leibler divergence of each row from its partner."""
    for index in range(len(rows)):
        row, other_row = rows[index], other_rows[index]
        shift = np.float32(shifts[row])
        exact_offset = shifts[row] - other_shifts[other_row]
        offset = np.float32(exact_offset)
        total, mean = 0.0, 0.0
        for first in range(0, logits.shape[1], BLOCK):
            values = logits[row, first : first + BLOCK]
            others = other_logits[other_row, first : first + BLOCK]
            mass, moment = _ZERO, _ZERO
            for token in range(len(values)):
                weight = vector_exp(values[token] - shift)
                log_ratio = _difference(_difference(values[token], others[token]), offset)
                term = log_ratio if others[token] == -np.inf else weight * log_ratio
                mass += weight
                moment += _ZERO if values[token] == -np.inf else term
            total += float(mass)
            mean += float(moment)
        results[index] = mean / total + (offset - exact_offset)


@_kernel
def power_sum(
    rows: Ints,
    other_rows: Ints,
    results: Floats,
    logits: Singles,
    shifts: Floats,
    other_logits: Singles,
    other_shifts: Floats,
    powers: Singles,
) -> None:
    """The sum over tokens of the product of two rows' probabilities, each to a positive power."""
    power, other_power = powers[0], powers[1]
    for index in range(len(rows)):
        row, other_row = rows[index], other_rows[index]
        shift, other_shift = np.float32(shifts[row]), np.float32(other_shifts[other_row])
        total = 0.0
        for first in range(0, logits.shape[1], BLOCK):
            values = logits[row, first : first + BLOCK]
            others = other_logits[other_row, first : first + BLOCK]
            mass = _ZERO
            for token in range(len(values)):
                own = power * _difference(values[token], shift)
                mass += vector_exp(own + other_power * _difference(others[token], other_shift))
            total += float(mass)
        rounding = power * (shift - shifts[row])
        rounding += other_power * (other_shift - other_shifts[other_row])
        results[index] = total * math.exp(rounding)


@cached_njit(fastmath=False)
def _difference(value: np.float32, shift: np.float32) -> np.float32:
    """A subtraction that is not reordered, since logits may be large and close."""
    return value - shift
