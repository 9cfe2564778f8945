"""Static problems of the kinds that break estimators, with exact probabilities.

The default estimator was developed against these. ``static_held_out_problems`` holds the ones it
was not.
"""

# ruff: noqa: E501

from collections.abc import Callable
from math import sqrt
from typing import Any

import numpy as np
from scipy import integrate, special, stats

from rareevent.arrays import Floats, Ints
from validation.problems.static import Problem

tail = stats.norm.sf


def normals(dimension: int) -> list[Any]:
    return [stats.norm()] * dimension


def directions(dimension: int, count: int) -> Floats:
    """Orthonormal columns in general position."""
    return np.linalg.qr(np.random.default_rng(dimension).standard_normal((dimension, count)))[0]


def any_of(probability: float, count: int) -> float:
    return float(-np.expm1(count * np.log1p(-probability)))


def average_over_normal(function: Callable[[float], float]) -> float:
    pieces = [
        integrate.quad(
            lambda z: function(z) * np.exp(-z * z / 2), start, start + 1, epsabs=1e-18, limit=200
        )[0]
        for start in range(-12, 12)
    ]
    return float(sum(pieces) / sqrt(2 * np.pi))


def exact(
    name: str, inputs: list[Any], score: Callable[[Floats], Any], threshold: float, truth: float
) -> Problem:
    return Problem(name, inputs, score, threshold, float(truth), 0.0, "closed form or quadrature")


_Q30, _Q50, _Q100 = directions(30, 6), directions(50, 5), directions(100, 30)
_RATES = np.linspace(0.01, 0.15, 40)
_LOSSES = 1 + np.arange(40) % 5
_CENTRE = np.full(5, 2.2)


def _late_mode(x: Floats) -> Floats:
    early, late = (x @ _Q50[:, :2]).T
    return np.maximum(
        np.minimum(early, 3) + (early - 3) / 100 * (early > 3),
        np.where(late > 4.4, late - 1.47, -9),
    )


def _defaults(x: Floats) -> Floats:
    return np.sum(0.5 * x[:, :1] + sqrt(0.75) * x[:, 1:] > 2.3, axis=1)


def _loss_tail(rates: Floats, losses: Ints, threshold: int) -> float:
    """P(sum of independent losses >= threshold), by convolution."""
    law = np.ones(1)
    for rate, loss in zip(rates, losses, strict=True):
        law = np.convolve(law, np.r_[1 - rate, np.zeros(int(loss) - 1), rate])
    return float(law[threshold:].sum())


def _two_balls(x: Floats) -> Floats:
    return np.maximum(
        1 - np.sum((x - [4, 1, 0]) ** 2, axis=1), 0.5 - np.sum((x - [-2, -3, 1]) ** 2, axis=1)
    )


def _shared_load(members: int, correlation: float, threshold: float) -> Problem:
    """A series system whose members all carry one load."""
    shared, own = sqrt(correlation), sqrt(1 - correlation)
    return exact(
        f"shared_load_{members}",
        normals(members + 1),
        lambda x: shared * x[:, 0] + own * x[:, 1:].max(axis=1),
        threshold,
        average_over_normal(
            lambda z: -np.expm1(members * special.log_ndtr((threshold - shared * z) / own))
        ),
    )


# fmt: off
HARD_PROBLEMS: list[Problem] = [
    # Many modes.
    exact("max_200", normals(200), lambda x: x.max(axis=1), 5.5, any_of(tail(5.5), 200)),
    exact("rotated_max_30_of_100", normals(100), lambda x: (x @ _Q100).max(axis=1), 5, any_of(tail(5), 30)),
    exact("rotated_abs_6_of_30", normals(30), lambda x: np.abs(x @ _Q30).max(axis=1), 5, any_of(2 * tail(5), 6)),
    exact("cut_sets_15", normals(30), lambda x: np.minimum(x[:, ::2], x[:, 1::2]).max(axis=1), 3.5, any_of(tail(3.5) ** 2, 15)),
    exact("second_largest_10", normals(10), lambda x: np.sort(x, axis=1)[:, -2], 3.8, stats.binom.sf(1, 10, tail(3.8))),
    exact("late_mode_50", normals(50), _late_mode, 3.03, tail(6) + tail(4.5) - tail(6) * tail(4.5)),
    exact("unequal_modes_10", normals(10), lambda x: (x - np.linspace(4.5, 7, 10)).max(axis=1), 0, -np.expm1(stats.norm.logcdf(np.linspace(4.5, 7, 10)).sum())),
    _shared_load(40, 0.5, 5.5),
    _shared_load(100, 0.7, 5.5),
    _shared_load(200, 0.85, 5.5),
    # Narrow, bounded or curved.
    exact("slab_1", normals(1), lambda x: -np.abs(x[:, 0] - 4.05), -0.05, tail(4) - tail(4.1)),
    exact("slab_30", normals(30), lambda x: -np.abs(x @ _Q30[:, 0] - 4), -0.005, tail(3.995) - tail(4.005)),
    exact("ball_5", normals(5), lambda x: -np.sum((x - _CENTRE) ** 2, axis=1), -0.25, stats.ncx2.cdf(0.25, 5, _CENTRE @ _CENTRE)),
    exact("ring_2", normals(2), lambda x: -np.abs(np.hypot(*x.T) - 5), -0.02, np.exp(-4.98**2 / 2) - np.exp(-5.02**2 / 2)),
    exact("core_10", normals(10), lambda x: -np.sum(x**2, axis=1), -0.5, stats.chi2.cdf(0.5, 10)),
    exact("sphere_8", normals(8), lambda x: np.sum(x**2, axis=1), 50, stats.chi2.sf(50, 8)),
    exact("rotated_sphere_5_of_50", normals(50), lambda x: np.sum((x @ _Q50) ** 2, axis=1), 40, stats.chi2.sf(40, 5)),
    exact("orthant_8", normals(8), lambda x: x.min(axis=1), 1.2, tail(1.2) ** 8),
    exact("orthant_25", normals(25), lambda x: x.min(axis=1), 0, 0.5**25),
    exact("wedge_3_of_100", normals(100), lambda x: (x @ _Q100[:, :3]).min(axis=1), 2.5, tail(2.5) ** 3),
    # Flat, discrete or discontinuous.
    exact("indicator_2", normals(2), lambda x: np.abs(x).max(axis=1) > 5, 1, any_of(2 * tail(5), 2)),
    exact("indicator_linear_50", normals(50), lambda x: x @ _Q50[:, 0] > 4.5, 1, tail(4.5)),
    exact("indicator_max_50", normals(50), lambda x: x.max(axis=1) > 5, 1, any_of(tail(5), 50)),
    exact("indicator_rotated_5", normals(50), lambda x: (x @ _Q50).max(axis=1) > 4.5, 1, any_of(tail(4.5), 5)),
    exact("staircase_100", normals(100), lambda x: np.floor(x.sum(axis=1) / 10), 5, tail(5)),
    exact("count_5_of_30", normals(30), lambda x: np.sum(x > 2.5, axis=1), 5, stats.binom.sf(4, 30, tail(2.5))),
    exact("bernoulli_50", [stats.bernoulli(0.1)] * 50, lambda x: x.sum(axis=1), 20, stats.binom.sf(19, 50, 0.1)),
    exact("poisson_5", [stats.poisson(2)] * 5, lambda x: x.sum(axis=1), 32, stats.poisson.sf(31, 10)),
    exact("defaults_100", normals(101), _defaults, 45, average_over_normal(lambda z: special.bdtrc(44, 100, special.ndtr((0.5 * z - 2.3) / sqrt(0.75))))),
    exact("infinite_10", normals(10), lambda x: np.where(x[:, 0] > 4.5, np.inf, np.where(x[:, 1] > 0, x[:, 0], -np.inf)), 10, tail(4.5)),
    # Heavy tails and many decades.
    exact("cauchy_sum_20", [stats.cauchy()] * 20, lambda x: x.sum(axis=1), 1e7, stats.cauchy.sf(1e7 / 20)),
    exact("levy_sum_5", [stats.levy()] * 5, lambda x: x.sum(axis=1), 1e13, stats.levy.sf(1e13 / 25)),
    exact("exponential_sum_30", [stats.expon()] * 30, lambda x: x.sum(axis=1), 70, stats.gamma.sf(70, 30)),
    exact("uniform_product_15", [stats.uniform()] * 15, lambda x: -x.prod(axis=1), -1e-20, stats.gamma.sf(20 * np.log(10), 15)),
    exact("decades_40", normals(40), lambda x: np.exp(3 * x.sum(axis=1)), float(np.exp(18 * sqrt(40))), tail(6)),
    # Once held out, and moved here when the estimator was changed to suit them.
    exact("two_balls_3", normals(3), _two_balls, 0, stats.ncx2.cdf(1, 3, 17) + stats.ncx2.cdf(0.5, 3, 14)),
    exact("unequal_losses_40", [stats.bernoulli(rate) for rate in _RATES], lambda x: x @ _LOSSES, 45, _loss_tail(_RATES, _LOSSES, 45)),
    exact("student_ratio_10", normals(10), lambda x: x[:, 0] / np.sqrt(np.mean(x[:, 1:] ** 2, axis=1)), 12, stats.t.sf(12, 9)),
]
# fmt: on
