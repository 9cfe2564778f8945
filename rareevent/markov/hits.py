"""The weight that has reached the target, by replicate and by time."""

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.transitions import Arrays


class Hits:
    def __init__(self, replicates: int) -> None:
        self.total = 0.0
        self._replicates = replicates
        self._parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]

    def add(self, replicates: Ints, times: Ints, weights: Floats) -> None:
        self._parts.append((replicates, times, weights))
        self.total += float(weights.sum())

    def arrays(self) -> Arrays:
        """The totals, as a task's output."""
        replicates, times, weights = map(np.concatenate, zip(*self._parts, strict=True))
        by_time = np.bincount(times, weights)
        return {
            "estimates": np.bincount(replicates, weights, self._replicates).astype(np.float64),
            "time_sums": np.bincount(replicates, weights * times, self._replicates),
            "times": np.flatnonzero(by_time),
            "time_weights": by_time[by_time > 0],
            "hits": np.asarray(len(weights)),
        }
