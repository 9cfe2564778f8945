"""Static rare-event benchmarks with verified probabilities.

The event is always ``score(x) >= threshold`` with independent inputs. A limit
state "failure when g <= 0" appears here as ``score = -g`` (constants may be
moved into the threshold). Each probability comes from the route named in
``source`` and was confirmed by importance sampling through ``score`` itself.
"""

# ruff: noqa: E501

from collections.abc import Callable
from dataclasses import dataclass
from math import log1p, pi, sqrt
from typing import Any

import numpy as np
from scipy import stats

from rareevent.arrays import Floats

Marginal = Any  # a frozen scipy.stats distribution; scipy has no public type for it

SQRT2 = sqrt(2.0)


@dataclass(frozen=True)
class Problem:
    """P(score(X) >= threshold) for X with independent marginals ``inputs``."""

    name: str
    inputs: list[Marginal]
    score: Callable[[Floats], Floats]  # (n, d) -> (n,)
    threshold: float
    probability: float
    probability_rse: float  # relative standard error; 0 for closed form or quadrature
    source: str

    @property
    def dim(self) -> int:
        return len(self.inputs)


def _std(d: int) -> list[Marginal]:
    return [stats.norm()] * d


def _normals(*mean_sd: tuple[float, float]) -> list[Marginal]:
    return [stats.norm(mean, sd) for mean, sd in mean_sd]


def _lognormals(*mean_cov: tuple[float, float]) -> list[Marginal]:
    """Lognormals given by their mean and coefficient of variation."""
    return [
        stats.lognorm(sqrt(log1p(cov**2)), scale=mean / sqrt(1 + cov**2)) for mean, cov in mean_cov
    ]


def _tail(beta: float) -> float:
    return float(stats.norm.sf(beta))


def _total(x: Floats) -> Floats:
    return x.sum(axis=1)


def _linear(x: Floats) -> Floats:
    return x.sum(axis=1) / sqrt(x.shape[1])


def _four_branch(x: Floats) -> Floats:
    along, across = np.abs(x[:, 0] + x[:, 1]), np.abs(x[:, 0] - x[:, 1])
    return np.maximum(along / SQRT2 - 0.1 * across**2 - 3, across - 7 / SQRT2)


def _rp8(x: Floats) -> Floats:
    return x @ np.array([-1.0, -2.0, -2.0, -1.0, 5.0, 5.0])


def _rp22(x: Floats) -> Floats:
    a, b = x.T
    return (a + b) / SQRT2 - 0.1 * (a - b) ** 2


def _rp24(x: Floats) -> Floats:
    a, b = x.T
    return 0.2357 * (a - b) - 0.00463 * (a + b - 20) ** 4


def _rp25(x: Floats) -> Floats:
    a, b = x.T
    return np.minimum(8 * b - a**2 - 16, 16 * a - b - 32)


def _rp35(x: Floats) -> Floats:
    a, b = x.T
    return np.maximum(b - 2 - np.exp(-0.1 * a**2) - (a / 5) ** 4, a * b - 4.5)


def _rp38(x: Floats) -> Floats:
    a, b, c, d, e, f, g = x.T
    top = d**2 - 4 * e * f * g**2 + d * (f + 4 * e + 2 * f * g)
    return a * (b / c) ** 3 / 2 * top / (d * e * (d + f + 2 * f * g))


def _rp53(x: Floats) -> Floats:
    a, b = x.T
    return (a**2 + 4) * (b - 1) / 20 - np.sin(2.5 * a)


def _rp55(x: Floats) -> Floats:
    gap = np.abs(x[:, 0] - x[:, 1])
    return np.maximum(gap / SQRT2 - 0.6 * gap**4 - 0.2, gap + 2.2 - 5 / SQRT2)


def _rp57(x: Floats) -> Floats:
    a, b = x.T
    wedge = np.minimum(a**2 - b**3 - 3, a + 8 * b - 2)
    return np.maximum(wedge, 4 - (a + 3) ** 2 - (b + 3) ** 2)


def _rp60(x: Floats) -> Floats:
    r1, r2, r3, r4, load = x.T
    weaker = np.minimum(r2, r3)
    first = load / 2 - np.minimum(weaker, r4)
    second = load - np.maximum(weaker, r4)
    return np.maximum(load - r1, np.minimum(first, second))


def _rp89(x: Floats) -> Floats:
    a, b = x.T
    return b + np.maximum(a**2 - 8, a / 5 - 6)


def _rp110(x: Floats) -> Floats:
    # The branch that leads at moderate levels (b) is not the one that fails (a).
    a, b = x.T
    return np.maximum(
        np.where(a <= 3.5, 0.1 * a - 0.85, a - 4),
        np.where(b <= 2, b - 2.3, 0.1 * b - 0.5),
    )


def _oscillator(x: Floats) -> Floats:
    """Peak displacement under a rectangular pulse, minus three yield displacements."""
    mass, k1, k2, r, force, duration = x.T
    omega = np.sqrt(np.abs((k1 + k2) / mass))  # abs: stay finite beyond 10 sigma
    return np.abs(2 * force / (k1 + k2) * np.sin(omega * duration / 2)) - 3 * r


def _oscillator_inputs(force: float) -> list[Marginal]:
    return _normals((1, 0.05), (1, 0.1), (0.1, 0.01), (0.5, 0.05), (force, force / 6), (1, 0.2))


# fmt: off
PROBLEMS: list[Problem] = [
    # otbenchmark (TNO black-box reliability challenge). "listed" is otbenchmark's figure.
    Problem("rp8", _lognormals(*[(120, 0.1)] * 4, (50, 0.2), (40, 0.2)), _rp8, 0.0,
            7.897868e-04, 4e-06, "otbenchmark RP8; conditional randomised QMC"),
    Problem("rp22", _std(2), _rp22, 2.5,
            4.207306e-03, 0.0, "otbenchmark RP22 (listed 4.2073e-3); quadrature"),
    Problem("rp24", _normals((10, 3), (10, 3)), _rp24, 2.5,
            2.859946e-03, 0.0, "otbenchmark RP24 (listed 2.86e-3); quadrature"),
    Problem("rp25", _std(2), _rp25, 0.0,
            4.148566e-05, 0.0, "otbenchmark RP25 (listed 4.1486e-5); quadrature"),
    Problem("rp28", _normals((78064, 11710), (0.0104, 0.00156)), lambda x: -x[:, 0] * x[:, 1], -146.14,
            1.453295e-07, 0.0, "otbenchmark RP28; quadrature"),
    Problem("rp31", _std(2), lambda x: x[:, 1] - 256 * x[:, 0] ** 4, 2.0,
            3.226681e-03, 0.0, "otbenchmark RP31 (listed 3.2267e-3); quadrature"),
    Problem("rp33", _std(3), lambda x: np.maximum(_total(x) - 3 * sqrt(3), x[:, 2] - 3), 0.0,
            2.575598e-03, 0.0, "otbenchmark RP33 (listed 2.57e-3); quadrature"),
    Problem("rp35", _std(2), _rp35, 0.0,
            3.478946e-03, 0.0, "otbenchmark RP35 (listed 3.4789e-3); quadrature"),
    Problem("rp38", _normals(*[(m, m / 10) for m in (350, 50.8, 3.81, 173, 9.38, 33.1, 0.036)]),
            _rp38, 15.59e4,
            8.049887e-03, 6e-05, "otbenchmark RP38 (listed 8.1e-3); conditional randomised QMC"),
    Problem("rp53", _normals((1.5, 1), (2.5, 1)), _rp53, 2.0,
            3.132049e-02, 0.0, "otbenchmark RP53 (listed 3.13e-2); quadrature"),
    Problem("rp54", [stats.expon()] * 20, lambda x: -_total(x), -8.951,
            float(stats.gamma.cdf(8.951, 20)), 0.0, "otbenchmark RP54 (listed 9.98e-4); closed form"),
    Problem("rp55", [stats.uniform(-1, 2)] * 2, _rp55, 0.0,
            5.600144e-01, 0.0, "otbenchmark RP55 (listed 0.56001); polynomial roots"),
    Problem("rp57", _std(2), _rp57, 0.0,
            2.823751e-02, 0.0, "otbenchmark RP57 (listed 2.84e-2); quadrature"),
    Problem("rp60", _lognormals((2200, 0.1), (2100, 0.1), (2300, 0.1), (2000, 0.1), (1200, 0.4)),
            _rp60, 0.0,
            4.483970e-02, 0.0, "otbenchmark RP60 (listed 4.56e-2); quadrature"),
    Problem("rp63", _std(100), lambda x: x[:, 0] - 0.1 * _total(x[:, 1:] ** 2), -4.5,
            3.769436e-04, 0.0, "otbenchmark RP63 (listed 3.79e-4); quadrature"),
    Problem("rp75", _std(2), lambda x: x[:, 0] * x[:, 1], 3.0,
            9.819299e-03, 0.0, "otbenchmark RP75 (listed 9.8193e-3); quadrature"),
    Problem("rp89", _std(2), _rp89, 0.0,
            5.471281e-03, 0.0, "otbenchmark RP89 (listed 5.43e-3); quadrature"),
    Problem("rp107", _std(10), _total, 5 * sqrt(10),
            _tail(5), 0.0, "otbenchmark RP107 (listed 2.92e-7); closed form"),
    Problem("rp110", _std(2), _rp110, 0.0,
            _tail(4) + _tail(5) - _tail(4) * _tail(5), 0.0,
            "otbenchmark RP110 (listed 3.19e-5); closed form"),
    Problem("four_branch", _std(2), _four_branch, 0.0,
            2.222795e-03, 0.0, "otbenchmark four-branch (listed 2.2228e-3); quadrature"),
    Problem("r_minus_s", _normals((4, 1), (2, 1)), lambda x: x[:, 1] - x[:, 0], 0.0,
            _tail(SQRT2), 0.0, "otbenchmark R-S; closed form"),
    Problem("axial_beam", [*_lognormals((300, 0.1)), stats.norm(75_000, 5_000)],
            lambda x: x[:, 1] / (100 * pi) - x[:, 0], 0.0,
            2.919819e-02, 0.0, "otbenchmark axial stressed beam; quadrature"),

    # Literature staples, at small probabilities.
    Problem("linear_2", _std(2), _linear, 7.0, _tail(7), 0.0, "half-space; closed form"),
    Problem("linear_100", _std(100), _linear, 5.0, _tail(5), 0.0, "half-space; closed form"),
    Problem("linear_1000", _std(1000), _linear, 5.0, _tail(5), 0.0, "half-space; closed form"),
    Problem("linear_10_deep", _std(10), _linear, 12.0, _tail(12), 0.0, "half-space; closed form"),
    Problem("four_branch_rare", _std(2), _four_branch, 2.5,
            1.589890e-07, 0.0, "four-branch at a higher level; quadrature"),
    Problem("oscillator", _oscillator_inputs(0.6), _oscillator, 0.0,
            9.130912e-06, 7e-06, "nonlinear oscillator, mean pulse 0.6; conditional randomised QMC"),
    Problem("oscillator_rare", _oscillator_inputs(0.45), _oscillator, 0.0,
            1.514445e-08, 3e-06, "nonlinear oscillator, mean pulse 0.45; conditional randomised QMC"),
    Problem("chi2_50", _std(50), lambda x: _total(x**2), 120.0,
            float(stats.chi2.sf(120, 50)), 0.0, "exterior of a sphere; closed form"),
    Problem("max_20", _std(20), lambda x: x.max(axis=1), 5.5,
            float(-np.expm1(20 * stats.norm.logcdf(5.5))), 0.0, "20 equal modes; closed form"),
    Problem("lognormal_sum_10", [stats.lognorm(1.0)] * 10, _total, 200.0,
            9.120075e-07, 2e-05, "heavy-tailed sum; Asmussen-Kroese"),
    Problem("walk_100", _std(100), lambda x: np.cumsum(x - 0.5, axis=1).max(axis=1), 15.0,
            1.713972e-07, 0.0, "first passage of a walk with drift -0.5; recursive quadrature"),
]
# fmt: on
