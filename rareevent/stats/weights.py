"""Importance weights, held as logs."""

import math

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Floats


class LogWeights:
    """Weights given by their logs, where ``-inf`` is a zero weight. NaN and ``+inf`` are errors."""

    def __init__(self, log_weights: ArrayLike) -> None:
        self.log_weights: Floats = np.asarray(log_weights, dtype=np.float64)
        largest = float(self.log_weights.max())
        if not largest < math.inf:
            index = int(np.argmin(self.log_weights < math.inf))
            raise ValueError(f"log weight {index} is {self.log_weights[index]}")
        self.all_zero = largest == -math.inf
        self._log_scale = 0.0 if self.all_zero else largest
        self.scaled: Floats = np.exp(self.log_weights - self._log_scale)  # the largest is 1
        self._scaled_total = float(self.scaled.sum())

    def __len__(self) -> int:
        return len(self.log_weights)

    @property
    def log_total(self) -> float:
        return -math.inf if self.all_zero else math.log(self._scaled_total) + self._log_scale

    @property
    def log_mean(self) -> float:
        return self.log_total - math.log(len(self))

    @property
    def normalized(self) -> Floats:
        """The weights scaled to sum to 1."""
        if self.all_zero:
            raise ValueError("every weight is zero, so they cannot be normalized")
        return self.scaled / self._scaled_total

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size; 0 when every weight is zero."""
        return 0.0 if self.all_zero else self._scaled_total**2 / float(self.scaled @ self.scaled)

    def tail_index(self) -> float:
        """The shape of a generalised Pareto law fitted to the largest weights.

        The variance is infinite above 0.5 and the mean above 1. The fit is that of Zhang and
        Stephens (2009), on the tail that Pareto smoothed importance sampling uses. It is ``inf``
        with fewer than 25 positive weights, and ``-inf`` when the largest are tied.
        """
        positive = int(np.count_nonzero(self.log_weights > -math.inf))
        if positive < 25:
            return math.inf
        size = int(min(positive / 5, 3 * math.sqrt(positive)))
        top = np.sort(np.partition(self.scaled, -size - 1)[-size - 1 :])
        excesses = top[1:] - top[0]
        excesses = excesses[excesses > 1e-9 * top[0]]
        if len(excesses) < 5:
            return -math.inf if top[0] > 0.01 else math.inf
        return _pareto_shape(excesses)


def log_mean_exp(log_values: ArrayLike) -> float:
    """The log of the mean of ``exp(log_values)``."""
    return LogWeights(log_values).log_mean


def _pareto_shape(excesses: Floats) -> float:
    """Average the profile likelihood over a grid of rates, for sorted positive excesses."""
    count = len(excesses)
    points = 30 + int(math.sqrt(count))
    quartile = max(excesses[max(int(count / 4 + 0.5) - 1, 0)], 1e-100)
    offsets = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excesses[-1] + offsets / (3 * quartile)
    rates = rates[rates != 0]
    shapes = np.log1p(-np.outer(rates, excesses)).mean(axis=1)
    log_likelihoods = count * (np.log(-rates / shapes) - shapes - 1)
    rate = LogWeights(log_likelihoods).normalized @ rates
    return float(np.log1p(-rate * excesses).mean())
