"""Inverse CDFs of a standard normal score, rising in it and accurate far into both tails.

Each takes one float, or an array of scores against which its parameters broadcast.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.special import cython_special

# The chance of at most ``k``, or of more than ``k``, given ``k`` and the law's parameters.
Tail = Callable[..., Any]

BELOW_ONE = 1 - 2.0**-53
_ROOT_HALF = math.sqrt(0.5)
_LARGEST_COUNT = 2.0**62
# Adding up a law's masses from zero is quickest, and accurate, below these.
_SHORT_MEAN, _SHORT_SCORE = 40.0, 5.0
_TABLE_COUNTS = 140  # reach 1e-30 into the tail of a Poisson law with a short mean


def uniform(score: Any) -> Any:
    if type(score) is float:
        return 0.5 * math.erfc(-score * _ROOT_HALF) if score < 8 else BELOW_ONE
    return np.minimum(special.ndtr(score), BELOW_ONE)


def exponential(score: Any) -> Any:
    if type(score) is not float or score > 30:
        return -special.log_ndtr(-score)
    tail = 0.5 * math.erfc(abs(score) * _ROOT_HALF)
    return -math.log(tail) if score > 0 else -math.log1p(-tail)


def gamma(score: Any, shape: Any) -> Any:
    if type(score) is float:  # a ufunc's call costs more than the inverse itself
        inverse = cython_special.gammainccinv if score > 0 else cython_special.gammaincinv
        return inverse(shape, uniform(-abs(score))) if shape else 0.0
    values = _by_tail(score, special.gammaincinv, special.gammainccinv, shape)
    return np.where(shape == 0, 0.0, values)[()]


def beta(score: Any, a: Any, b: Any) -> Any:
    return _by_tail(score, special.betaincinv, special.betainccinv, a, b)


def student(score: Any, freedom: Any) -> Any:
    return np.copysign(special.stdtrit(freedom, special.ndtr(-abs(score))), score)


def poisson(score: Any, mean: Any) -> Any:
    if type(score) is float and mean < _SHORT_MEAN and score < _SHORT_SCORE:
        count, mass = 0, math.exp(-mean)
        left = uniform(score) - mass
        while left > 0:
            count += 1
            mass *= mean / count
            left -= mass
        return count
    if type(mean) in (float, int) and mean < _SHORT_MEAN and np.size(score) > 8:
        counts = _poisson_edges(mean).searchsorted(score)
        if counts.max() < _TABLE_COUNTS:
            return counts
    guess = mean + mean**0.5 * score + (score * score - 1) / 6
    return _count(score, guess, _poisson_below, _poisson_above, mean)


def binomial(score: Any, trials: Any, chance: Any) -> Any:
    mean = trials * chance
    if type(score) is float and mean < _SHORT_MEAN and chance < 0.9 and score < _SHORT_SCORE:
        count, mass, odds = 0, math.exp(trials * math.log1p(-chance)), chance / (1 - chance)
        left = uniform(score) - mass
        while left > 0 and count < trials:
            mass *= odds * (trials - count) / (count + 1)
            count += 1
            left -= mass
        return count
    guess = mean + (mean * (1 - chance)) ** 0.5 * score
    return _count(score, guess, _binomial_below, _binomial_above, trials, chance)


def negative_binomial(score: Any, successes: Any, chance: Any) -> Any:
    mean = successes * (1 - chance) / chance
    guess = mean + (mean / chance) ** 0.5 * score
    return _count(score, guess, _failures_below, _failures_above, successes, chance)


def geometric(score: Any, chance: Any) -> Any:
    if type(score) is float:
        rate = -math.log1p(-chance) if chance < 1 else math.inf
        return max(math.ceil(min(exponential(score) / rate, _LARGEST_COUNT)), 1)
    with np.errstate(divide="ignore"):
        trials = np.ceil(exponential(score) / -np.log1p(-chance))
    return np.clip(trials, 1, _LARGEST_COUNT).astype(np.int64)


def hypergeometric(score: Any, good: Any, bad: Any, drawn: Any) -> Any:
    total = np.maximum(good + bad, 1)
    law = stats.hypergeom
    return _count(score, drawn * (good / total), law.cdf, law.sf, total, good, drawn)


def zipf(score: Any, power: Any) -> Any:
    # NumPy's law stops at the largest integer.
    def above(count: Any, power: Any) -> Any:
        beyond = special.zeta(power, 2.0**63)
        return (special.zeta(power, count + 1.0) - beyond) / (special.zeta(power, 1.0) - beyond)

    return _count(score, 1.0, lambda *arguments: 1 - above(*arguments), above, power)


@lru_cache(maxsize=256)
def _poisson_edges(mean: float) -> Any:
    """The score up to which each count is drawn."""
    counts = np.arange(_TABLE_COUNTS)
    lower, upper = _poisson_below(counts, mean), _poisson_above(counts, mean)
    return np.where(lower < 0.5, special.ndtri(lower), -special.ndtri(upper))


def _poisson_below(count: Any, mean: Any) -> Any:
    return special.gammaincc(count + 1.0, mean)


def _poisson_above(count: Any, mean: Any) -> Any:
    return special.gammainc(count + 1.0, mean)


def _binomial_below(count: Any, trials: Any, chance: Any) -> Any:
    return np.where(count < trials, special.betainc(trials - count, count + 1.0, 1 - chance), 1.0)


def _binomial_above(count: Any, trials: Any, chance: Any) -> Any:
    return np.where(count < trials, special.betainc(count + 1.0, trials - count, chance), 0.0)


def _failures_below(count: Any, successes: Any, chance: Any) -> Any:
    return special.betainc(successes, count + 1.0, chance)


def _failures_above(count: Any, successes: Any, chance: Any) -> Any:
    return special.betainc(count + 1.0, successes, 1 - chance)


def _by_tail(score: Any, lower: Tail, upper: Tail, *parameters: Any) -> Any:
    """``lower`` or ``upper`` of the parameters and of the chance beyond the score on its side."""
    if type(score) is float:
        return float((upper if score > 0 else lower)(*parameters, uniform(-abs(score))))
    values = np.empty(score.shape)
    score, *parameters_ = np.broadcast_arrays(score, *parameters)
    for side, function in ((score > 0, upper), (score <= 0, lower)):
        tail = special.ndtr(-np.abs(score[side]))
        values[side] = function(*(each[side] for each in parameters_), tail)
    return values


def _count(score: Any, guess: Any, below: Tail, above: Tail, *parameters: Any) -> Any:
    """The least count whose CDF reaches the score's, by doubling strides and then by halves."""
    if type(score) is float:
        return _one_count(score, guess, below, above, parameters)
    if score.size > 8 and not any(map(np.ndim, parameters)):
        guesses = np.broadcast_to(guess, score.shape)
        first, last = (
            _one_count(float(score.flat[at]), guesses.flat[at], below, above, parameters)
            for at in (score.argmin(), score.argmax())
        )
        if last - first < 4 * score.size:
            counts = np.arange(first, last)
            lower, upper = below(counts, *parameters), above(counts, *parameters)
            edges = np.where(lower < 0.5, special.ndtri(lower), -special.ndtri(upper))
            return first + np.searchsorted(edges, score)
    scores, guesses, *columns = (
        each.ravel() for each in np.broadcast_arrays(score, guess, *parameters)
    )
    tails = special.ndtr(-np.abs(scores))
    probes = np.clip(guesses + 0.5, 0, _LARGEST_COUNT).astype(np.int64)
    low, high = np.full(len(scores), -1), np.full(len(scores), int(_LARGEST_COUNT))
    rows, stride = np.arange(len(scores)), 1
    while len(rows):
        reached, upper = np.empty(len(rows), bool), scores[rows] > 0
        up, down = rows[upper], rows[~upper]
        reached[upper] = above(probes[up], *(each[up] for each in columns)) <= tails[up]
        reached[~upper] = below(probes[down], *(each[down] for each in columns)) >= tails[down]
        high[rows[reached]], low[rows[~reached]] = probes[rows[reached]], probes[rows[~reached]]
        jump = np.minimum((high[rows] - low[rows]) // 2, stride)
        probes[rows] += np.where(reached, -jump, jump)
        rows, stride = rows[jump > 0], min(2 * stride, 2**61)
    return high.reshape(score.shape)


def _one_count(score: float, guess: float, below: Tail, above: Tail, parameters: Any) -> int:
    tail = uniform(-abs(score))
    low, high, stride = -1, int(_LARGEST_COUNT), 1
    probe = int(min(max(guess + 0.5, 0), high))
    while high - low > 1:
        if above(probe, *parameters) <= tail if score > 0 else below(probe, *parameters) >= tail:
            high = probe
            probe -= min((high - low) // 2, stride)
        else:
            low = probe
            probe += min((high - low) // 2, stride)
        stride *= 2
    return high
