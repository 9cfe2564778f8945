"""The two compiled loops of a pass over a (states, samples) block."""

import math

import numpy as np
from numba import njit

from rareevent.arrays import Floats
from rareevent.compiled import cached_njit

_NEGLIGIBLE_LOG = -300.0  # products of two shares stay clear of slow subnormal numbers
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12))


@njit(inline="always")
def _exp(exponent: float) -> float:
    """Good to 1e-14 at or below zero, and keeps NaN. The C library's does not vectorise."""
    rounded = exponent * (1 / math.log(2)) + _ROUNDER
    rest = exponent - (rounded - _ROUNDER) * math.log(2)
    square, terms = rest * rest, _TAYLOR
    # Three short chains of dependent operations run faster than one long one.
    low = terms[0] + terms[1] * rest + square * (terms[2] + terms[3] * rest)
    middle = terms[4] + terms[5] * rest + square * (terms[6] + terms[7] * rest)
    high = terms[8] + terms[9] * rest + square * (terms[10] + terms[11] * rest)
    series = low + square * square * (middle + square * square * high)
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if exponent < _NEGLIGIBLE_LOG else series * power


@cached_njit(nogil=True, fastmath={"contract"}, error_model="numpy")
def soft_maximum(
    block: Floats, sharpness: float, shifts: Floats, largest: Floats, inverse_totals: Floats
) -> bool:
    """Turn each column of logs into shares, in place. False if a column has none."""
    states, width = block.shape
    for column in range(width):
        largest[column] = -np.inf
        inverse_totals[column] = 0.0
    for state in range(states):
        row, shift = block[state], shifts[state]
        for column in range(width):
            entry = row[column] * sharpness + shift
            row[column] = entry
            largest[column] = entry if entry > largest[column] else largest[column]
    for state in range(states):
        row = block[state]
        for column in range(width):
            share = _exp(row[column] - largest[column])
            row[column] = share
            inverse_totals[column] += share
    valid = True
    for column in range(width):
        valid &= inverse_totals[column] > 0.5
        inverse_totals[column] = 1.0 / inverse_totals[column]
    for state in range(states):
        row = block[state]
        for column in range(width):
            row[column] *= inverse_totals[column]
    return valid


@cached_njit(nogil=True, fastmath={"contract", "reassoc"})
def add_products(block: Floats, sums: Floats) -> None:
    """Add ``block @ block.T`` to the lower triangle of ``sums``, which is padded by two.

    On such thin blocks BLAS is over twice as slow, and far worse when its threads find the cores
    busy. Tiles of 3 x 3 fit the registers.
    """
    states, width = block.shape
    last = states - 1
    for top in range(0, states, 3):
        a, b, c = block[top], block[min(top + 1, last)], block[min(top + 2, last)]
        for left in range(0, top + 1, 3):
            x, y, z = block[left], block[min(left + 1, last)], block[min(left + 2, last)]
            ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
            for n in range(width):
                ax, ay, az = ax + a[n] * x[n], ay + a[n] * y[n], az + a[n] * z[n]
                bx, by, bz = bx + b[n] * x[n], by + b[n] * y[n], bz + b[n] * z[n]
                cx, cy, cz = cx + c[n] * x[n], cy + c[n] * y[n], cz + c[n] * z[n]
            tile = (ax, ay, az, bx, by, bz, cx, cy, cz)
            for place in range(9):
                sums[top + place // 3, left + place % 3] += tile[place]
