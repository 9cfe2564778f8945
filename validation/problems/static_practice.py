"""Problems as practitioners write them: structures, portfolios, decoders, tests and systems."""

# ruff: noqa: E501

import itertools
from math import log1p, pi, sqrt
from typing import Any

import numpy as np
from scipy import signal, stats

from rareevent.arrays import Bools, Floats
from rareevent.static.events import Maximum
from validation.problems.static import Problem

NORMAL = stats.norm()
_EXACT, _SAMPLED = "closed form or quadrature", "a reference computation, with its error"


def _lognormal(mean: float, cov: float) -> Any:
    return stats.lognorm(sqrt(log1p(cov**2)), scale=mean / sqrt(1 + cov**2))


def _gumbel(mean: float, cov: float) -> Any:
    scale = mean * cov * sqrt(6) / pi
    return stats.gumbel_r(mean - np.euler_gamma * scale, scale)


def truss() -> Problem:
    """Midspan deflection of the 23-bar truss, by virtual work. At 0.12 m the value is 1.518e-3."""
    nodes = np.array([(4 * i, 0) for i in range(7)] + [(4 * i + 2, 2) for i in range(6)], float)
    chords = [(i, i + 1) for i in range(6)] + [(7 + i, 8 + i) for i in range(5)]
    bars = chords + [(i + k, 7 + i) for i in range(6) for k in (0, 1)]
    balance, lengths = np.zeros((13, 2, 23)), np.zeros(23)
    for bar, (i, j) in enumerate(bars):
        lengths[bar] = np.hypot(*(nodes[j] - nodes[i]))
        balance[j, :, bar] = (nodes[j] - nodes[i]) / lengths[bar]
        balance[i, :, bar] = -balance[j, :, bar]
    loads = np.zeros((13, 2, 7))  # six on the top chord, and a unit load at midspan
    loads[[*range(7, 13), 3], 1, range(7)] = -1
    free = np.delete(np.arange(26), [0, 1, 13])
    forces = np.linalg.solve(balance.reshape(26, 23)[free], loads.reshape(26, 7)[free])
    work = forces[:, :6] * (forces[:, 6] * lengths)[:, None]
    in_chords, in_web = work[:11].sum(axis=0), work[11:].sum(axis=0)

    def deflection(x: Floats) -> Floats:
        return x[:, 4:] @ in_chords / (x[:, 0] * x[:, 2]) + x[:, 4:] @ in_web / (x[:, 1] * x[:, 3])

    sections = [_lognormal(mean, 0.1) for mean in (2.1e11, 2.1e11, 2e-3, 1e-3)]
    inputs = sections + [_gumbel(5e4, 0.15)] * 6
    return Problem("truss", inputs, deflection, 0.14, 3.3365e-5, 8e-3, _SAMPLED)


def slope() -> Problem:
    """An undrained slope with a lognormal strength field of 100 terms, at 200 slip depths."""
    depth = np.linspace(0.025, 5, 200)
    variances, shapes = np.linalg.eigh(np.exp(-2 * abs(depth[:, None] - depth)))
    field = (shapes * np.sign(shapes[0]) * np.sqrt(variances))[:, ::-1][:, :100]
    sigma = sqrt(log1p(0.2**2))
    log_safety = np.log((50 + 11 * depth) / (20 * depth * 0.433)) - sigma**2 / 2

    def utilisations(x: Floats) -> Floats:
        return np.exp(-log_safety - sigma * x @ field.T)

    return Problem("slope", [NORMAL] * 100, Maximum(utilisations), 1, 3.2816e-5, 4e-3, _SAMPLED)


def first_passage() -> Problem:
    """A 1 Hz oscillator with 2% damping under 15 s of white noise passes 5 stationary sigmas."""
    frequency, damping, step = 2 * pi, 0.02, 0.03
    damped, time = frequency * sqrt(1 - damping**2), step * np.arange(1, 501)
    impulse = np.exp(-damping * frequency * time) * np.sin(damped * time) / damped
    impulse *= sqrt(4 * step * damping * frequency**3)

    def sways(x: Floats) -> Floats:
        return abs(signal.fftconvolve(x, impulse[None], axes=1)[:, :500])

    return Problem("first_passage", [NORMAL] * 500, Maximum(sways), 5, 1.5605e-5, 7e-3, _SAMPLED)


def golay() -> Problem:
    """Soft decoding of the Golay code at 7 dB prefers a wrong word."""
    row = [1, 0, 1, 0, 1, 1, 1, 0, 0, 0, 1, 1] + [0] * 11
    generator = np.array([np.roll(row, shift) for shift in range(12)])
    generator = np.column_stack([generator, generator.sum(axis=1) % 2])
    words = (np.array(list(itertools.product((0, 1), repeat=12))) @ generator % 2)[1:] * 1.0

    def leads(x: Floats) -> Floats:
        return -(1 + 10 ** (-7 / 20) * x) @ words.T

    return Problem("golay", [NORMAL] * 24, Maximum(leads), 0, 8.988e-8, 8e-4, _SAMPLED)


def credit() -> Problem:
    """Losses of 100 unlike obligors under a one-factor Gaussian copula."""
    k = np.arange(1, 101)
    limits = NORMAL.isf(0.01 * (1 + np.sin(16 * pi * k / 100)) + 1e-4)
    exposures, loadings = np.ceil(k / 20) ** 2, 0.3 + 0.2 * np.cos(k)

    def loss(x: Floats) -> Floats:
        return (loadings * x[:, :1] + np.sqrt(1 - loadings**2) * x[:, 1:] > limits) @ exposures

    return Problem("credit", [NORMAL] * 101, loss, 300, 7.9986e-7, 0, _EXACT)


def _sum_of_first(x: Floats) -> Floats:
    """The first column says how many of the others count."""
    return (x[:, 1:] * (np.arange(x.shape[1] - 1) < x[:, :1])).sum(axis=1)


def braking() -> Problem:
    """A car brakes 0.1 s later for each radar frame in a row that it misses."""

    def overlap(x: Floats) -> Floats:
        speed, headway, lead_braking, reaction, grip = x[:, :5].T
        delay = reaction + 0.1 * np.cumprod(x[:, 5:], axis=1).sum(axis=1)
        return speed * (delay - headway) + speed**2 / 2 * (1 / (9.81 * grip) - 1 / lead_braking)

    inputs = [stats.norm(25, 3), stats.lognorm(0.12, scale=1.7), stats.uniform(2, 5)]
    inputs += [stats.lognorm(0.2, scale=0.35), stats.uniform(0.7, 0.3)] + [
        stats.bernoulli(0.1)
    ] * 20
    return Problem("braking", inputs, overlap, 0, 9.3225e-13, 1e-4, _SAMPLED)


def permutation_test() -> Problem:
    """A two-sided test of 40 values against 40. Sorting uniform keys gives the permutation."""
    noise = np.random.default_rng(3).standard_normal(80)
    data = np.rint(10 * np.exp(0.6 * (noise + np.repeat([1.3, 0], 40))))

    def imbalance(keys: Floats) -> Floats:
        return abs(data[keys.argsort(axis=1)[:, :40]].sum(axis=1) - data.sum() / 2)

    observed = abs(data[:40].sum() - data.sum() / 2)
    return Problem("permutation", [stats.uniform()] * 80, imbalance, observed, 2.2606e-8, 0, _EXACT)


def _all_trains_down(x: Floats, trains: int) -> Bools:
    return x.reshape(len(x), trains, -1).max(axis=2).min(axis=1) > 0


def _between_over_within(x: Floats) -> Floats:
    groups = x.reshape(len(x), 4, 6)
    return 6 * groups.mean(axis=2).var(axis=1, ddof=1) / groups.var(axis=2, ddof=1).mean(axis=1)


_TURN = stats.ortho_group.rvs(12, random_state=2)
_SIX_TRAINS = (1 - 0.985**5) ** 6

# fmt: off
PRACTICE_PROBLEMS = [
    truss(), slope(), first_passage(), golay(), credit(), braking(), permutation_test(),
    Problem("annual_loss", [stats.poisson(10)] + [stats.lognorm(2)] * 40, _sum_of_first, 10_000,
            2.0996e-5, 1e-4, _SAMPLED),
    Problem("pareto_ruin", [stats.geom(0.2, loc=-1)] + [stats.lomax(1.5)] * 100, _sum_of_first, 2_000,
            4.5231e-5, 1e-4, _SAMPLED),
    Problem("trains_or_pair", [stats.bernoulli(0.015)] * 30 + [stats.bernoulli(3e-4)] * 2,
            lambda x: np.where(_all_trains_down(x[:, :30], 6) | x[:, 30:].all(axis=1), 1.0, 0.0), 1,
            _SIX_TRAINS + 9e-8 * (1 - _SIX_TRAINS), 0, _EXACT),
    Problem("eight_trains", [stats.bernoulli(0.01)] * 48, lambda x: np.where(_all_trains_down(x, 8), 1.0, 0.0), 1,
            (1 - 0.99**6) ** 8, 0, _EXACT),
    Problem("fullest_bucket", [stats.randint(0, 12)] * 36,
            lambda x: 1.0 * (x[:, :, None] == np.arange(12)).sum(axis=1).max(axis=1), 15,
            12 * stats.binom.sf(14, 36, 1 / 12), 1e-6, _SAMPLED),
    Problem("turned_vote", [NORMAL] * 12, lambda x: np.sort(x @ _TURN, axis=1)[:, -3], 2.9,
            stats.binom.sf(2, 12, NORMAL.sf(2.9)), 0, _EXACT),
    Problem("anova", [NORMAL] * 24, _between_over_within, 25, stats.f.sf(25, 3, 20), 0, _EXACT),
]
# fmt: on
