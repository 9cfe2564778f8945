"""Unions of subsystems, thin events and test statistics, which design points fit badly.

The default estimator was developed against these.
"""

# ruff: noqa: E501

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import stats

from rareevent.arrays import Floats
from validation.problems.static import Problem
from validation.problems.static_hard import directions, exact, normals, tail

_Q20, _Q30, _Q35 = directions(20, 2), directions(30, 30), directions(35, 3)
_RATES = np.linspace(0.6, 1.4, 36)
_GROUPS = np.split(np.random.default_rng(5).permutation(40), [6, 13, 19, 26, 33])
_SHAPES = np.linspace(0.8, 1.3, 40)
_GRID = np.linspace(1e-3, 25, 25_000)


def _worst_sum(groups: int) -> Callable[[Floats], Floats]:
    return lambda x: x.reshape(len(x), groups, -1).sum(axis=2).max(axis=1)


def _any_of(count: int, chance: Any) -> Any:
    return 1 - (1 - chance) ** count


def _integral(values: Floats) -> float:
    return float(np.trapezoid(values, _GRID))


def _cosine(x: Floats) -> Floats:
    first, second = np.split(x, 2, axis=1)
    return np.sum(first * second, axis=1) / np.sqrt(
        np.sum(first**2, axis=1) * np.sum(second**2, axis=1)
    )


def _kolmogorov(x: Floats) -> Floats:
    gaps = np.sort(x) - np.arange(x.shape[1]) / x.shape[1]
    return np.maximum(gaps, 1 / x.shape[1] - gaps).max(axis=1)


def _longest_run(x: Floats) -> Floats:
    places = np.arange(1, x.shape[1] + 1)
    return (places - np.maximum.accumulate(places * (x == 0), axis=1)).max(axis=1)


def _run_probability(tosses: int, length: int) -> float:
    law = np.eye(length + 1)[0]
    for _ in range(tosses):
        law = np.r_[law[:-1].sum() / 2, law[:-2] / 2, law[-1] + law[-2] / 2]
    return law[-1]


# fmt: off
AWKWARD_PROBLEMS: list[Problem] = [
    # The worst of several subsystems.
    exact("poisson_groups_48", [stats.poisson(0.5)] * 48, _worst_sum(12), 13, _any_of(12, stats.poisson.sf(12, 2))),
    exact("bernoulli_groups_100", [stats.bernoulli(0.05)] * 100, _worst_sum(5), 9, _any_of(5, stats.binom.sf(8, 20, 0.05))),
    exact("exponential_groups_60", [stats.expon()] * 60, _worst_sum(6), 35, _any_of(6, stats.gamma.sf(35, 10))),
    exact("indicator_groups_30", [stats.expon()] * 30, lambda x: _worst_sum(6)(x) > 25, 1, _any_of(6, stats.gamma.sf(25, 5))),
    exact("sphere_groups_100", normals(100), lambda x: _worst_sum(20)(x**2), 42, _any_of(20, stats.chi2.sf(42, 5))),
    exact("scattered_groups_40", list(map(stats.gamma, _SHAPES)), lambda x: np.max([x[:, group].sum(axis=1) for group in _GROUPS], axis=0), 30, 1 - np.prod([stats.gamma.cdf(30, _SHAPES[group].sum()) for group in _GROUPS])),
    exact("shared_input_groups_25", [stats.expon()] * 25, lambda x: x[:, 0] + _worst_sum(6)(x[:, 1:]), 25, _integral(np.exp(-_GRID) * _any_of(6, stats.gamma.sf(25 - _GRID, 4))) + np.exp(-25) + 1e-3 * _any_of(6, stats.gamma.sf(25, 4))),
    exact("unequal_queues_36", list(map(stats.poisson, _RATES)), _worst_sum(4), 32, 1 - stats.poisson.cdf(31, _RATES.reshape(4, 9).sum(axis=1)).prod()),
    exact("rayleigh_pairs_90", normals(90), lambda x: np.hypot(x[:, ::2], x[:, 1::2]).max(axis=1), 6, _any_of(45, np.exp(-18))),
    exact("rotated_groups_30", normals(30), lambda x: _worst_sum(6)((x @ _Q30) ** 2), 40, _any_of(6, stats.chi2.sf(40, 5))),
    # Thin in one or more directions.
    exact("thin_slab_10", normals(10), lambda x: -np.abs(x.sum(axis=1) / 10**0.5 - 1), -1e-6, 2e-6 * stats.norm.pdf(1)),
    exact("near_miss_6", normals(6), lambda x: -np.linalg.norm(x[:, :3] - x[:, 3:] - 1, axis=1), -0.02, stats.ncx2.cdf(0.02**2 / 2, 3, 1.5)),
    exact("tube_20", normals(20), lambda x: -np.linalg.norm(x @ _Q20 - [2, 1], axis=1), -0.005, stats.ncx2.cdf(0.005**2, 2, 5)),
    exact("rotated_box_35", normals(35), lambda x: -np.abs(x @ _Q35 - [2.5, -2, 1]).max(axis=1), -0.1, np.prod(tail(np.array([2.4, 1.9, 0.9])) - tail(np.array([2.6, 2.1, 1.1])))),
    # Test statistics.
    exact("dice_30", [stats.randint(1, 7)] * 30, lambda x: x.sum(axis=1), 155, reduce(np.convolve, [np.r_[0, np.full(6, 1 / 6)]] * 30)[155:].sum()),
    exact("f_ratio_15", normals(15), lambda x: np.mean(x[:, :5] ** 2, axis=1) / np.mean(x[:, 5:] ** 2, axis=1), 60, stats.f.sf(60, 5, 10)),
    exact("correlation_40", normals(40), _cosine, 0.85, stats.t.sf(0.85 * (19 / (1 - 0.85**2)) ** 0.5, 19)),
    exact("dot_product_40", normals(40), lambda x: np.sum(x[:, :20] * x[:, 20:], axis=1), 26, _integral(stats.chi.pdf(_GRID, 20) * tail(26 / _GRID))),
    exact("kolmogorov_20", [stats.uniform()] * 20, _kolmogorov, 0.55, stats.kstwo.sf(0.55, 20)),
    exact("longest_run_60", [stats.bernoulli(0.5)] * 60, _longest_run, 22, _run_probability(60, 22)),
]
# fmt: on
