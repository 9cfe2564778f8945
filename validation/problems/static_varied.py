"""Static problems with unequal inputs, modes off the axes, and shells off the centre.

The default estimator was checked against these during its development.
"""

# ruff: noqa: E501

from itertools import combinations
from math import sqrt

import numpy as np
from scipy import special, stats

from rareevent.arrays import Floats
from validation.problems.static import Problem
from validation.problems.static_hard import average_over_normal, directions, exact, normals, tail
from validation.problems.static_systems import fault_tree, grid_network

_Q12, _Q25, _Q60, _Q300 = (
    directions(12, 3),
    directions(25, 4),
    directions(60, 20),
    directions(300, 8),
)
_DEPTHS = np.linspace(4.8, 5.8, 20)
_SHAPES = np.linspace(1.5, 3, 12)
_SCALES = np.linspace(0.5, 2, 20)
_LIMITS = np.linspace(-0.5, 1.5, 12)
_SIGNS = np.where(np.arange(12) % 3, 1.0, -1.0)
_OFFSET = np.array([1.0, 0.5, 0, 0, -0.5, 0.3])


def _union(probabilities: Floats) -> float:
    return float(-np.expm1(np.log1p(-probabilities).sum()))


def _paraboloid(x: Floats) -> Floats:
    y = x @ _Q25
    return y[:, 0] + 0.08 * np.sum(y[:, 1:] ** 2, axis=1)


def _jump(x: Floats) -> Floats:
    y = x @ _Q12
    return y[:, 0] + 4 * (y[:, 1] > 3.5)


def _series_of_parallel(x: Floats) -> Floats:
    return (x @ _Q60[:, :12]).reshape(-1, 4, 3).min(axis=2).max(axis=1)


def _ripple(x: Floats) -> Floats:
    return x[:, 0] + 0.7 * np.sin(6 * x[:, 1]) + 0.05 * x[:, 2:].sum(axis=1)


def _mean_over_chi2(values: Floats, freedom: int) -> float:
    return float(np.trapezoid(values * stats.chi.pdf(_RADII, freedom), _RADII))


_RADII = np.linspace(0, 14, 14_001)
_CONSECUTIVE = [list(range(first, first + 3)) for first in range(23)]
_PUMPS = [[a, b] for a, b in combinations(range(15), 2) if a // 5 != b // 5]

# fmt: off
VARIED_PROBLEMS: list[Problem] = [
    # Many modes in many dimensions.
    exact("unequal_rotated_20_of_60", normals(60), lambda x: (x @ _Q60 - _DEPTHS).max(axis=1), 0, _union(tail(_DEPTHS))),
    exact("rotated_abs_8_of_300", normals(300), lambda x: np.abs(x @ _Q300).max(axis=1), 5.2, _union(np.full(8, 2 * tail(5.2)))),
    exact("series_of_parallel_60", normals(60), _series_of_parallel, 2.4, _union(np.full(4, tail(2.4) ** 3))),
    exact("weibull_max_80", [stats.weibull_min(0.7, scale=s) for s in np.linspace(1, 1.3, 80)], lambda x: x.max(axis=1), 70, _union(np.exp(-(70 / np.linspace(1, 1.3, 80)) ** 0.7))),
    exact("product_of_two_25", normals(25), lambda x: (x @ _Q25[:, :2]).prod(axis=1), 12, average_over_normal(lambda z: special.ndtr(-12 / max(abs(z), 1e-9)))),
    exact("paraboloid_25", normals(25), _paraboloid, 5.5, _mean_over_chi2(tail(5.5 - 0.08 * _RADII**2), 3)),
    # Narrow or bounded.
    exact("box_4", normals(4), lambda x: -np.abs(x - [2, -2, 2.5, 1]).max(axis=1), -0.15, np.prod(tail(np.array([1.85, 1.85, 2.35, 0.85])) - tail(np.array([2.15, 2.15, 2.65, 1.15])))),
    exact("parabolic_band_2", normals(2), lambda x: -np.abs(x[:, 0] + 0.15 * x[:, 1] ** 2 - 4.5), -0.03, average_over_normal(lambda z: tail(4.47 - 0.15 * z * z) - tail(4.53 - 0.15 * z * z))),
    exact("offset_sphere_6", normals(6), lambda x: np.sum((x - _OFFSET) ** 2, axis=1), 50, stats.ncx2.sf(50, 6, _OFFSET @ _OFFSET)),
    exact("unequal_orthant_12", normals(12), lambda x: (_SIGNS * x - _LIMITS).min(axis=1), 0, np.prod(tail(_LIMITS))),
    exact("two_slabs_25", normals(25), lambda x: -np.abs(np.abs(x @ _Q25[:, 0]) - 4.2), -0.05, 2 * (tail(4.15) - tail(4.25))),
    exact("ball_behind_plane_4", normals(4), lambda x: np.maximum(x[:, 0] - 4.6, 1 - np.linalg.norm(x - [-1, 3, -2.5, 2], axis=1)), 0, tail(4.6) + stats.ncx2.cdf(1, 4, 20.25)),
    # Flat, discrete or discontinuous.
    exact("indicator_wedge_12", normals(12), lambda x: (x @ _Q12).min(axis=1) > 2, 1, tail(2) ** 3),
    exact("indicator_sphere_30", normals(30), lambda x: np.sum(x**2, axis=1) > 85, 1, stats.chi2.sf(85, 30)),
    exact("dead_zone_20", normals(20), lambda x: np.maximum(x @ _SCALES / np.linalg.norm(_SCALES) - 4, 0), 1.5, tail(5.5)),
    exact("jump_12", normals(12), _jump, 5.5, tail(5.5) * (1 - tail(3.5)) + tail(1.5) * tail(3.5)),
    exact("geometric_sum_8", [stats.geom(0.3)] * 8, lambda x: x.sum(axis=1), 85, stats.nbinom.sf(76, 8, 0.3)),
    exact("ripple_10", normals(10), _ripple, 5.3, average_over_normal(lambda z: tail((5.3 - 0.7 * np.sin(6 * z)) / sqrt(1.02)))),
    exact("unequal_poisson_15", [stats.poisson(mean) for mean in np.linspace(0.2, 3, 15)], lambda x: x.sum(axis=1), 52, stats.poisson.sf(51, 24)),
    # Heavy tails and many decades.
    exact("pareto_max_12", [stats.pareto(shape) for shape in _SHAPES], lambda x: x.max(axis=1), 1e4, _union(1e4 ** -_SHAPES)),
    exact("weighted_cauchy_20", [stats.cauchy(scale=s) for s in _SCALES], lambda x: np.abs(x.sum(axis=1)), 1e6, 2 * stats.cauchy.sf(1e6 / _SCALES.sum())),
    exact("gamma_sum_12", [stats.gamma(shape / 3) for shape in _SHAPES], lambda x: x.sum(axis=1), 33, stats.gamma.sf(33, _SHAPES.sum() / 3)),
    exact("lognormal_product_20", [stats.lognorm(2 * s) for s in _SCALES], lambda x: x.prod(axis=1), 1e35, tail(35 * np.log(10) / np.linalg.norm(2 * _SCALES))),
    # Systems.
    fault_tree("consecutive_3_of_25", np.linspace(2e-3, 9e-3, 25), _CONSECUTIVE),
    fault_tree("two_of_three_pumps_15", np.geomspace(3e-5, 6e-4, 15), _PUMPS),
    grid_network("ladder_2_by_6", 2, 6, np.linspace(2e-4, 3e-3, 16)),
    exact("drift_vote_4_of_20", normals(20), lambda x: np.sum(np.abs(x) > 3, axis=1) >= 4, 1, stats.binom.sf(3, 20, 2 * tail(3))),
]
# fmt: on
