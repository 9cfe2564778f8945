"""Random problems of 2 to 20 inputs for small budgets, each with a reference probability.

Every score is a monotone function of one input or direction given the others. That one is
integrated exactly, and the others by shifted Sobol' points, to about 0.1%.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize, special, stats

from rareevent.arrays import Floats
from rareevent.static.inputs.joint import Inputs
from rareevent.static.inputs.moments import from_moments
from validation.problems.static import Problem

Function = Callable[[Floats], Floats]


def _mean(function: Function, dimension: int, rng: np.random.Generator, power: int = 16) -> float:
    """E[function(U)] for standard normal U, under a Gaussian fitted to the integrand."""
    mean, root = np.zeros(dimension), np.eye(dimension)
    for size in (12, 12, 13, power):
        normals = special.ndtri(stats.qmc.Sobol(dimension, rng=rng).random_base2(size).clip(1e-12))
        points = mean + normals @ root
        logs = ((normals**2).sum(axis=1) - (points**2).sum(axis=1)) / 2
        terms = function(points) * np.exp(logs) * np.linalg.det(root)
        weights = np.minimum(terms, np.quantile(terms, 0.99))
        mean = np.average(points, axis=0, weights=weights)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T, aweights=weights)))
        root = axes * np.sqrt(np.where(variances > 1.3, 1.3 * variances, 1.0)) @ axes.T
    return float(terms.mean())


def _bend(rough: bool, width: int, rng: np.random.Generator) -> Function:
    """How far a boundary departs from a plane, along ``width`` other directions."""
    few = min(width, int(rng.integers(1, 4)))
    curvatures = rng.normal(0, 0.06, width) * (np.arange(width) < rng.choice([few, width]))
    waves, phase = rng.normal(0, 0.7, few), rng.uniform(0, 6)
    size = rng.uniform(0.2, 0.6)
    smooth: list[Function] = [
        lambda v: v**2 @ curvatures,
        lambda v: v**2 @ curvatures / 2 + size * np.sin(v[:, :few] @ waves + phase),
        lambda v: size * np.sqrt(1 + (v[:, :few] ** 2).sum(axis=1)) * np.sign(phase - 3),
        lambda v: 2 * size * np.tanh(v[:, 0] * v[:, few - 1] / 3) + v**2 @ curvatures / 2,
    ]
    kinked: list[Function] = [
        lambda v: -2 * size * np.abs(v[:, :few]).sum(axis=1),
        lambda v: 2 * size * np.maximum(v[:, :few], 0).max(axis=1),
        lambda v: 2 * size * (v[:, :few] @ waves > phase / 6) + v**2 @ curvatures / 2,
        lambda v: size * np.floor(v[:, 0]),
    ]
    return (kinked if rough else smooth)[rng.integers(4)]


def _curved(rough: bool, modes: int, dimension: int, rng: np.random.Generator) -> Problem:
    """Bent half-spaces on separate directions, rotated or not, and on a warped scale."""
    turn = stats.ortho_group.rvs(dimension, random_state=rng)
    turn = turn if rng.random() < 0.6 else np.eye(dimension)
    blocks = np.array_split(np.arange(dimension), modes)
    bends = [_bend(rough, len(block) - 1, rng) for block in blocks]
    levels = rng.uniform(3, 5) + rng.uniform(0, 0.3, modes)
    rate = rng.choice([0, 0.1, 0.3])

    def score(x: Floats) -> Floats:
        u = x @ turn
        parts = zip(blocks, bends, levels, strict=True)
        margin = np.max(
            [u[:, b[0]] + bend(u[:, b[1:]]) - level for b, bend, level in parts], axis=0
        )
        return np.exp(rate * margin) if rate else margin + 1

    def part(bend: Function, level: float, width: int) -> float:
        return _mean(lambda v: special.ndtr(bend(v) - level), width, rng)

    each = [
        part(bend, level, len(b) - 1) for bend, level, b in zip(bends, levels, blocks, strict=True)
    ]
    probability = -np.expm1(np.log1p(-np.array(each)).sum())
    name = f"{'rough' if rough else 'bent'}_{modes}_modes"
    return Problem(name, [stats.norm()] * dimension, score, 1.0, probability, 1e-3, "conditional")


def _two_sided(dimension: int, rng: np.random.Generator) -> Problem:
    """A response that may be too large in either direction."""
    turn, bend = (
        stats.ortho_group.rvs(dimension, random_state=rng),
        _bend(False, dimension - 1, rng),
    )
    level, power = rng.uniform(3.3, 5), rng.choice([1, 2])

    def score(x: Floats) -> Floats:
        return np.abs(x @ turn[:, 0] + bend(x @ turn[:, 1:]) / 2) ** power

    def given(v: Floats) -> Floats:
        return special.ndtr(bend(v) / 2 - level) + special.ndtr(-bend(v) / 2 - level)

    probability, inputs = _mean(given, dimension - 1, rng), [stats.norm()] * dimension
    return Problem("two_sided", inputs, score, level**power, probability, 1e-3, "conditional")


def _structural(rough: bool, dimension: int, rng: np.random.Generator) -> Problem:
    """A sum of products of powers, against a lognormal resistance."""
    families = rng.choice(["normal", "lognormal", "gumbel", "weibull", "gamma"], dimension - 1)
    covs = rng.uniform(0.04, np.where(np.isin(families, ["normal", "weibull"]), 0.1, 0.22))
    laws = [from_moments(str(name), 1, cov=cov) for name, cov in zip(families, covs, strict=True)]
    terms = int(rng.integers(2, 6))
    powers = rng.choice([-2, -1, -1, 0.5, 1, 1, 1, 2], (dimension - 1, terms))
    powers *= rng.random(powers.shape) < min(3.5 / dimension, 0.7)
    factors, norm = rng.uniform(0.3, 1, terms), rng.choice([1, 1, 2])
    others, spread, is_ratio = Inputs(laws), rng.uniform(0.08, 0.15), rng.random() < 0.5

    def effect(x: Floats) -> Floats:
        parts = np.exp(np.log(np.abs(x) + 1e-3) @ powers) * factors
        if rough:  # the first path carries the load until it yields, and the others harden
            return np.minimum(parts[:, 0], 1.3 * factors[0]) + parts[:, 1:].max(axis=1)
        return np.linalg.norm(parts, norm, axis=1)

    def tail(log_median: float, power: int) -> float:
        def given(u: Floats) -> Floats:
            return special.ndtr((np.log(effect(others.values(u))) - log_median) / spread)

        return _mean(given, dimension - 1, rng, power)

    logs = np.log(effect(others.values(rng.standard_normal((4_000, dimension - 1)))))
    target = 10 ** -rng.uniform(2.5, 5)
    log_median = optimize.brentq(lambda m: special.ndtr((logs - m) / spread).mean() - target, -9, 9)

    def score(x: Floats) -> Floats:
        return effect(x[:, 1:]) / x[:, 0] - 1 if is_ratio else effect(x[:, 1:]) - x[:, 0]

    inputs = [stats.lognorm(spread, scale=np.exp(log_median)), *laws]
    name = "yielding" if rough else "structural"
    return Problem(name, inputs, score, 0.0, tail(log_median, 17), 1e-3, "conditional")


def generate(seed: int, rough: bool = False) -> Problem:
    """A smooth problem of up to 20 inputs, or one with kinks or jumps of up to 12."""
    rng = np.random.default_rng([seed, rough])
    dimension = int(rng.choice([2, 3, 4, 6, 8, 10, 12] + ([] if rough else [5, 15, 20])))
    if seed % 5 < 2:
        problem = _structural(rough, max(dimension, 3), rng)
    elif seed % 10 == 4 and not rough:
        problem = _two_sided(dimension, rng)
    else:
        modes = int(rng.integers(2, 4)) if seed % 5 == 3 else 1
        problem = _curved(rough, modes, max(dimension, 2 * modes), rng)
    return replace(problem, name=f"{problem.name}_{seed}")
