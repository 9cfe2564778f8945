"""The weight that has reached the target, by replicate and by time."""

from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.transitions import Arrays

MOST_CLOCK_TIMES = 512


class Hits:
    def __init__(self, replicates: int) -> None:
        self.total = 0.0
        self._replicates = replicates
        self._parts: list[tuple[Ints, Ints | Floats, Floats]] = [
            (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        ]

    def add(self, replicates: Ints, times: Ints | Floats, weights: Floats) -> None:
        self._parts.append((replicates, times, weights))
        self.total += float(weights.sum())

    def arrays(self) -> Arrays:
        """The totals, as a task's output."""
        replicates, times, weights = map(np.concatenate, zip(*self._parts, strict=True))
        seen, by_time = (_by_step if times.dtype.kind == "i" else _coarsened)(times, weights)
        return {
            "estimates": np.bincount(replicates, weights, self._replicates).astype(np.float64),
            "time_sums": np.bincount(replicates, weights * times, self._replicates),
            "times": seen,
            "time_weights": by_time,
            "hits": np.asarray(len(weights)),
        }


def _by_step(times: Any, weights: Floats) -> tuple[Any, Any]:
    totals = np.bincount(times, weights)
    return np.flatnonzero(totals), totals[totals > 0]


def _coarsened(times: Any, weights: Floats) -> tuple[Any, Any]:
    """Neighbouring times joined into parts of about equal weight, each at its latest time."""
    order = np.argsort(times)
    totals = np.cumsum(weights[order])
    lasts = np.unique(totals.searchsorted(np.linspace(0, totals[-1], MOST_CLOCK_TIMES + 1)[1:]))
    return times[order[lasts]], np.diff(totals[lasts], prepend=0)
