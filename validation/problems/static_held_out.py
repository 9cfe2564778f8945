"""Static problems on which nothing was tuned. One that prompts a change moves to another set."""

# ruff: noqa: E501

import numpy as np
from scipy import stats

from rareevent.arrays import Floats
from validation.problems.static import Problem
from validation.problems.static_hard import average_over_normal, directions, exact, normals, tail
from validation.problems.static_systems import fault_tree, lost_load, random_cut_sets, vote

_Q8, _Q35, _Q70, _Q120 = directions(8, 2), directions(35, 3), directions(70, 6), directions(120, 12)
_LEVELS = np.linspace(5, 5.6, 12)
_SHAPES = np.linspace(0.6, 1.4, 42)
_SPREADS = np.geomspace(0.5, 1.5, 40)
_CENTRES = np.array([[3.5, 2, 0], [-1, -3, 2.8], [0, 2.5, -3.4]])


def _union(chances: Floats) -> float:
    return float(-np.expm1(np.log1p(-chances).sum()))


def _nearest_centre(x: Floats) -> Floats:
    return -np.linalg.norm(x[:, None] - _CENTRES, axis=2).min(axis=1)


# fmt: off
HELD_OUT_PROBLEMS: list[Problem] = [
    # Many modes in many dimensions.
    exact("two_sided_12_of_120", normals(120), lambda x: (np.abs(x @ _Q120) - _LEVELS).max(axis=1), 0, _union(2 * tail(_LEVELS))),
    exact("rotated_pairs_70", normals(70), lambda x: (x @ _Q70).reshape(-1, 3, 2).min(axis=2).max(axis=1), 3.3, _union(np.full(3, tail(3.3) ** 2))),
    exact("unequal_tanks_42", list(map(stats.gamma, _SHAPES)), lambda x: x.reshape(-1, 6, 7).sum(axis=1).max(axis=1), 27, _union(stats.gamma.sf(27, _SHAPES.reshape(6, 7).sum(axis=0)))),
    exact("maxwell_speeds_60", normals(60), lambda x: np.linalg.norm(x.reshape(-1, 20, 3), axis=2).max(axis=1), 6.2, _union(np.full(20, stats.maxwell.sf(6.2)))),
    exact("logistic_max_150", [stats.logistic()] * 150, lambda x: np.abs(x).max(axis=1), 19, _union(np.full(150, 2 * stats.logistic.sf(19)))),
    # Narrow or bounded.
    exact("three_balls_3", normals(3), _nearest_centre, -0.4, stats.ncx2.cdf(0.16, 3, np.sum(_CENTRES**2, axis=1)).sum()),
    exact("rotated_ball_35", normals(35), lambda x: -np.linalg.norm(x @ _Q35 - [2, 2.5, -1], axis=1), -0.15, stats.ncx2.cdf(0.15**2, 3, 11.25)),
    exact("gamma_window_6", [stats.gamma(2)] * 6, lambda x: -np.abs(x.sum(axis=1) - 33), -0.2, stats.gamma.sf(32.8, 12) - stats.gamma.sf(33.2, 12)),
    exact("wedge_tip_8", normals(8), lambda x: x @ _Q8[:, 0] - 6 * np.abs(x @ _Q8[:, 1]), 4, average_over_normal(lambda z: tail(4 + 6 * abs(z)))),
    # Flat, discrete or discontinuous.
    exact("rounded_sum_40", normals(40), lambda x: np.floor(x @ _SPREADS / np.linalg.norm(_SPREADS)), 5, tail(5)),
    exact("indicator_gamma_15", [stats.expon()] * 15, lambda x: x.sum(axis=1) > 40, 1, stats.gamma.sf(40, 15)),
    exact("binomial_sum_30", [stats.binom(4, 0.1)] * 30, lambda x: x.sum(axis=1), 32, stats.binom.sf(31, 120, 0.1)),
    exact("gated_sum_20", normals(20), lambda x: np.where(x[:, 0] > 2.5, x[:, 1:].sum(axis=1) / 19**0.5, -10), 3.5, tail(2.5) * tail(3.5)),
    fault_tree("fault_tree_60", np.geomspace(5e-4, 2e-2, 60), random_cut_sets(60, [2, 3, 3, 3, 3, 4, 4, 4, 5], 11)),
    vote("lifetimes_5_of_25", [stats.lognorm(spread) for spread in _SPREADS[:25]], 6, 5),
    lost_load("lost_load_24", [1, 3, 4, 6, 9, 15] * 4, np.linspace(0.06, 0.01, 24), 62),
    # Heavy tails and many decades.
    exact("student_max_40", [stats.t(3, scale=spread) for spread in _SPREADS], lambda x: x.max(axis=1), 400, _union(stats.t.sf(400 / _SPREADS, 3))),
    exact("levy_sum_8", [stats.levy(scale=spread) for spread in _SPREADS[:8]], lambda x: x.sum(axis=1), 1e13, stats.levy.sf(1e13 / np.sqrt(_SPREADS[:8]).sum() ** 2)),
    exact("pareto_product_10", [stats.pareto(1.5)] * 10, lambda x: x.prod(axis=1), 1e10, stats.gamma.sf(15 * np.log(10), 10)),
    exact("tiny_product_14", [stats.beta(2, 1)] * 14, lambda x: -x.prod(axis=1), -1e-9, stats.gamma.sf(18 * np.log(10), 14)),
]
# fmt: on
