"""One streaming pass over the samples, seen as draws from a mixture of the sampled states."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import numba
import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.multistate.kernels import add_products, soft_maximum
from rareevent.multistate.states import Index, States

_BLOCK_ENTRIES = 2**15  # a block stays in the processor's second-level cache
_NARROWEST_BLOCK = 128
# The split of a pass depends on its size alone, so the number of threads changes no digit.
_PART_ENTRIES = 2**19
_MOST_PARTS = 8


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

    def blocks(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Columns, each state's share of the mixture there, and the mixture's log density.

        The array of shares is reused from one block to the next.
        """
        for columns, shares, largest, inverse_totals in self._sweep(0.0, 0, self.states.shape[1]):
            yield columns, shares, largest - np.log(inverse_totals)

    def log_density(self) -> Floats:
        logs = np.empty(self.states.shape[1])
        for columns, _, block in self.blocks():
            logs[columns] = block
        return logs

    def gram(self, residual: Floats | float = 0.0) -> Floats:
        """The sum over samples of the product of two states' shares."""
        size, samples = len(self.rows), self.states.shape[1]
        parts = min(size * samples // _PART_ENTRIES, _MOST_PARTS)
        if parts < 2:
            lower = self._lower_products(residual, 0, samples)
        else:
            ends = [samples * part // parts for part in range(parts + 1)]
            with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
                sums = pool.map(partial(self._lower_products, residual), ends[:-1], ends[1:])
                lower = sum(sums, np.zeros((size, size)))
        return np.tril(lower) + np.tril(lower, -1).T

    def _lower_products(self, residual: Floats | float, first: int, end: int) -> Floats:
        sums = np.zeros((len(self.rows) + 2, len(self.rows) + 2))
        for columns, shares, _, _ in self._sweep(residual, first, end):
            if self.multiplicity is not None:
                shares *= np.sqrt(self.multiplicity[columns])
            add_products(shares, sums)
        return sums[:-2, :-2]

    def _sweep(
        self, residual: Floats | float, first: int, end: int
    ) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        size = len(self.rows)
        rows: Index = slice(None) if size == self.states.shape[0] else self.rows
        width = min(max(_BLOCK_ENTRIES // size, _NARROWEST_BLOCK), end - first)
        shifts, base = np.log(self.counts) - residual, self.base[:, None]
        for start in range(first, end, width):
            columns = slice(start, min(start + width, end))
            if start == first or start + width > end:
                workspace = np.empty((size + 2, columns.stop - start))
                shares, largest, inverse_totals = workspace[:-2], workspace[-2], workspace[-1]
            np.subtract(self.states.read(rows, columns), base, out=shares)
            if not soft_maximum(shares, self.sharpness, shifts, largest, inverse_totals):
                raise UnsupportedSampleError
            yield columns, shares, largest, inverse_totals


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
