"""One streaming pass over the samples, seen as draws from a mixture of the sampled states."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from numba import njit

from rareevent.arrays import Floats, Ints
from rareevent.multistate.states import Index, States

_BLOCK_ENTRIES = 2**15  # a block stays in the processor's second-level cache
_NARROWEST_BLOCK = 256
_NEGLIGIBLE_LOG = -300.0  # products of two shares stay clear of slow subnormal numbers
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_TAYLOR = tuple(1 / math.factorial(power) for power in range(11, -1, -1))


class UnsupportedSampleError(ValueError):
    """A sample has a log density that is NaN or ``+inf``, or ``-inf`` in every sampled state."""


@dataclass(frozen=True)
class Mixture:
    """The density ``sum_k counts[k] exp(sharpness * log_density[k] - log Z_k)``.

    Each ``log Z_k`` is held as ``sharpness * base + residual``. The base is subtracted first, so
    a log normalizer of 1e12 costs no precision in the iteration.
    """

    states: States
    rows: Ints  # the sampled states; the arrays below follow it
    counts: Floats
    base: Floats
    sharpness: float = 1.0
    multiplicity: Floats | None = None  # how often each sample counts, if not once

    def blocks(self, residual: Floats | float = 0.0) -> Iterator[tuple[slice, Floats, Floats]]:
        """Columns, each state's share of the mixture there, and the mixture's log density.

        The arrays are reused from one block to the next.
        """
        total_states, samples = self.states.shape
        rows: Index = slice(None) if len(self.rows) == total_states else self.rows
        width = min(max(_BLOCK_ENTRIES // len(self.rows), _NARROWEST_BLOCK), samples)
        shifts = np.log(self.counts) - residual
        base = self.base[:, None]
        shares, largest, totals = np.empty((len(self.rows), width)), *np.empty((2, width))
        for start in range(0, samples, width):
            columns = slice(start, min(start + width, samples))
            if start + width > samples:
                width = samples - start
                shares, largest, totals = np.empty((len(self.rows), width)), *np.empty((2, width))
            np.subtract(self.states.read(rows, columns), base, out=shares)
            if not _soft_maximum(shares, self.sharpness, shifts, largest, totals):
                raise UnsupportedSampleError
            yield columns, shares, largest + np.log(totals)

    def gram(self, residual: Floats | float = 0.0) -> Floats:
        """The sum over samples of the product of two states' shares."""
        gram = np.zeros((len(self.rows), len(self.rows)))
        for columns, shares, _ in self.blocks(residual):
            if self.multiplicity is not None:
                shares *= np.sqrt(self.multiplicity[columns])
            gram += shares @ shares.T
        return gram

    def log_density(self) -> Floats:
        logs = np.empty(self.states.shape[1])
        for columns, _, block in self.blocks():
            logs[columns] = block
        return logs


def refuse_bad_sample(states: States, rows: Ints) -> NoReturn:
    """Name the entry or sample that stopped a pass."""
    supported = np.zeros(states.shape[1], dtype=bool)
    for state in range(states.shape[0]):
        row = states.row(state)
        check_log_density(row, f"log_density[{state}, {{}}]")
        supported |= (row > -np.inf) & (state in rows)
    if supported.all():
        raise ValueError("the log densities differ by more than a float can hold")
    raise ValueError(
        f"sample {np.argmin(supported)} has log density -inf in every state with a positive "
        "count, so none of them can have produced it"
    )


def check_log_density(row: Floats, entry: str) -> None:
    """Refuse NaN and ``+inf``. ``entry`` is the name of an element, with {} for its index."""
    if not row.max() < np.inf:
        index = int(np.argmin(row < np.inf))
        raise ValueError(
            f"{entry.format(index)} is {row[index]}; use -inf where a state has zero density"
        )


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _soft_maximum(
    block: Floats, sharpness: float, shifts: Floats, largest: Floats, totals: Floats
) -> bool:
    """Turn each column of logs into shares, in place. False if a column has none."""
    states, width = block.shape
    for column in range(width):
        largest[column] = -np.inf
        totals[column] = 0.0
    for state in range(states):
        row, shift = block[state], shifts[state]
        for column in range(width):
            entry = row[column] * sharpness + shift
            row[column] = entry
            largest[column] = entry if entry > largest[column] else largest[column]
    for state in range(states):
        row = block[state]
        for column in range(width):
            # The C library's exp does not vectorise. This one is good to 1e-14, and keeps NaN.
            exponent = row[column] - largest[column]
            rounded = exponent * (1 / math.log(2)) + _ROUNDER
            rest = exponent - (rounded - _ROUNDER) * math.log(2)
            series = 0.0
            for coefficient in _TAYLOR:
                series = series * rest + coefficient
            power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
            share = 0.0 if exponent < _NEGLIGIBLE_LOG else series * power
            row[column] = share
            totals[column] += share
    inverses = np.empty(width)
    valid = True
    for column in range(width):
        inverses[column] = 1.0 / totals[column]
        valid &= totals[column] > 0.5
    for state in range(states):
        row = block[state]
        for column in range(width):
            row[column] *= inverses[column]
    return valid
