"""A generator of static problems with exact answers.

A problem is a union of intersections of independent *blocks*. It may be rotated, have mixed
marginals and idle inputs, and show its score warped, rounded, noisy or as only 0 and 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from rareevent.arrays import Floats
from validation.problems.static import Problem
from validation.problems.static_systems import cut_set_probability

Rng = np.random.Generator
NORMAL = stats.norm()
tail = NORMAL.sf


@dataclass(frozen=True)
class Block:
    """An event of ``size`` standard normal variables, where ``margin`` is 0 or more.

    With ``rates``, it only asks whether each variable is in its upper tail of that probability.
    """

    size: int
    margin: Callable[[Floats], Floats]
    probability: float
    rates: Floats | None = None


def _solve(chance: Callable[[float], float], wanted: float, low: float, high: float) -> float:
    return optimize.brentq(lambda x: math.log(max(chance(x), 1e-300) / wanted), low, high)


def half_spaces(wanted: float, rng: Rng) -> Block:
    """One, or several at right angles, each perhaps two-sided."""
    count, sides = rng.choice([1, 1, 2, 5, 12]), rng.choice([1, 2])
    normals = np.linalg.qr(rng.standard_normal((count + rng.integers(1, 20), count)))[0]
    shares = wanted * rng.dirichlet(np.full(count, 3.0))
    offsets, fold = NORMAL.isf(shares / sides), np.abs if sides == 2 else np.asarray
    chance = -math.expm1(np.log1p(-shares).sum())
    return Block(len(normals), lambda u: (fold(u @ normals) - offsets).max(axis=1), chance)


def ball(wanted: float, rng: Rng) -> Block:
    """The inside of one that is far away, or the outside of one that is near."""
    size, sign = int(rng.integers(2, 9)), rng.choice([-1.0, 1.0])
    distance = rng.uniform(0.05, 1.5) if sign > 0 else NORMAL.isf(wanted) + rng.uniform(0, 1.5)
    centre = np.full(size, distance / math.sqrt(size))
    law = stats.ncx2(size, distance**2)
    square = _solve(law.sf if sign > 0 else law.cdf, wanted, 1e-9, 150)
    return Block(size, lambda u: sign * (np.linalg.norm(u - centre, axis=1) - square**0.5), wanted)


def paraboloid(wanted: float, rng: Rng) -> Block:
    across, curvature = int(rng.integers(1, 10)), rng.uniform(-0.3, 0.12)
    radii = np.linspace(0, 14, 4_001)[1:] - 14 / 8_000
    masses = stats.chi.pdf(radii, across) * 14 / 4_000
    offset = _solve(lambda b: masses @ tail(b - curvature * radii**2), wanted, -8, 20)

    def margin(u: Floats) -> Floats:
        return u[:, 0] + curvature * np.square(u[:, 1:]).sum(axis=1) - offset

    return Block(across + 1, margin, wanted)


def count(wanted: float, rng: Rng) -> Block:
    """Unlike parts, whose failures cost unlike amounts."""
    size = int(rng.integers(10, 50))
    rates, costs = 10 ** rng.uniform(-2.3, -1, size), rng.integers(1, rng.choice([2, 6]), size)
    laws = [np.r_[1 - r, np.zeros(c - 1), r] for r, c in zip(rates, costs, strict=True)]
    tails = np.cumsum(reduce(np.convolve, laws)[::-1])[::-1]
    limit, edges = np.abs(np.log(tails / wanted)).argmin(), NORMAL.isf(rates)
    return Block(size, lambda u: ((u > edges) @ costs - limit + 0.5) / 2, tails[limit], rates)


def order_statistic(wanted: float, rng: Rng) -> Block:
    size, rank = int(rng.integers(5, 25)), int(rng.integers(1, 5))
    level = _solve(lambda x: stats.binom.sf(rank - 1, size, tail(x)), wanted, -3, 9)
    return Block(size, lambda u: np.sort(u, axis=1)[:, -rank] - level, wanted)


def run(wanted: float, rng: Rng) -> Block:
    """So many failures in a row."""
    size, length = int(rng.integers(15, 50)), int(rng.integers(3, 9))

    def chance(rate: float) -> float:
        states = np.eye(length + 1)[0]
        for _ in range(size):
            going = states[:-1]
            states = np.r_[(1 - rate) * going.sum(), rate * going] + np.r_[0 * going, states[-1]]
        return float(states[-1])

    rate = _solve(chance, wanted, 1e-6, 0.9)

    def margin(u: Floats) -> Floats:
        places = np.arange(1, size + 1)
        last_sound = np.maximum.accumulate(places * (u <= NORMAL.isf(rate)), axis=1)
        return (places - last_sound).max(axis=1) - length + 0.5

    return Block(size, margin, wanted, np.full(size, rate))


def fault_tree(wanted: float, rng: Rng) -> Block:
    """Random cut sets, or redundant trains of parts in series."""
    trains, length = int(rng.integers(2, 7)), int(rng.integers(3, 8))
    size, is_redundant = trains * length, rng.random() < 0.5
    cut_sets = [rng.choice(size, rng.integers(2, 5), replace=False).tolist() for _ in range(8)]
    spreads = 10 ** rng.uniform(-0.7, 0, size)

    def chance(scale: float) -> float:
        if is_redundant:
            return np.prod(1 - (1 - scale * spreads).reshape(trains, length).prod(axis=1))
        return cut_set_probability(scale * spreads, cut_sets)

    rates = _solve(chance, wanted, 1e-9, 0.9) * spreads
    edges = NORMAL.isf(rates)

    def margin(u: Floats) -> Floats:
        failed = u > edges
        if is_redundant:
            return failed.reshape(-1, trains, length).any(axis=2).all(axis=1) - 0.5
        return np.any([failed[:, each].all(axis=1) for each in cut_sets], axis=0) - 0.5

    return Block(size, margin, wanted, rates)


def heavy_sum(wanted: float, rng: Rng) -> Block:
    """Of Cauchy variables, which one large term decides, or of exponential ones, which all do."""
    size = int(rng.integers(3, 25))
    if rng.random() < 0.5:
        limit = stats.gamma.isf(wanted, size)
        return Block(size, lambda u: (-special.log_ndtr(-u).sum(1) - limit) / size**0.5, wanted)
    scales = rng.uniform(0.5, 2, size)
    limit = math.asinh(stats.cauchy.isf(wanted))

    def margin(u: Floats) -> Floats:
        terms = np.sign(u) / np.tan(np.pi * special.ndtr(-np.minimum(np.abs(u), 30)))
        return (np.arcsinh(terms @ scales / scales.sum()) - limit) / 3

    return Block(size, margin, wanted)


BLOCKS = (half_spaces, ball, paraboloid, count, order_statistic, run, fault_tree, heavy_sum)
# A law, and the way back from its values to normal scores.
_MARGINALS: list[tuple[Any, Callable[[Floats], Floats]]] = [
    (NORMAL, np.asarray),
    (stats.lognorm(0.4, scale=30), lambda x: np.log(x / 30) / 0.4),
    (stats.expon(), lambda x: -special.ndtri_exp(-np.maximum(x, 1e-300))),
]
SCORES: dict[str, Callable[[Floats], Floats]] = {
    "plain": lambda margin: margin,
    "warped": lambda margin: np.expm1(np.minimum(2 * margin, 500)),
    "rounded": lambda margin: np.floor(2 * margin),
    # The noise keeps the sign, and so the answer.
    "noisy": lambda margin: margin * (1 + 0.3 * np.sin(1e7 * margin)),
    "binary": lambda margin: np.where(margin >= 0, 0.0, -1.0),
}


def generate(seed: int) -> Problem:
    """A problem of probability about 1e-4 to 1e-9, whose name says how it is made."""
    rng = np.random.default_rng(seed)
    wanted, ways = 10 ** rng.uniform(-9, -4), rng.choice([1, 1, 2, 3])
    terms, names = [], []
    for share in rng.dirichlet(np.full(ways, 1.5)):
        kinds = [BLOCKS[each] for each in rng.integers(len(BLOCKS), size=rng.choice([1, 1, 2]))]
        terms.append([kind((wanted * share) ** (1 / len(kinds)), rng) for kind in kinds])
        names.append("&".join(kind.__name__ for kind in kinds))
    blocks = [block for term in terms for block in term]
    ends = np.cumsum([block.size for block in blocks])
    dimension = int(ends[-1] + rng.choice([0, 0, 10, 60]))
    is_rotated = all(block.rates is None for block in blocks) and rng.random() < 0.5
    rotation = stats.ortho_group.rvs(dimension, random_state=rng) if is_rotated else None
    kinds_of = rng.integers(len(_MARGINALS), size=dimension) * (rng.random() < 0.5)
    inputs = [_MARGINALS[kind][0] for kind in kinds_of]
    for block, end in zip(blocks, ends, strict=True):
        if block.rates is not None and rng.random() < 0.7:
            inputs[end - block.size : end] = map(stats.bernoulli, block.rates)
            kinds_of[end - block.size : end] = -1
    shown = rng.choice(list(SCORES), p=[0.4, 0.15, 0.15, 0.1, 0.2])

    def score(x: Floats) -> Floats:
        u = np.where(kinds_of < 0, 40 * x - 20, x)
        for kind, (_, to_normal) in list(enumerate(_MARGINALS))[1:]:
            u[:, kinds_of == kind] = to_normal(x[:, kinds_of == kind])
        parts = iter(np.split(u if rotation is None else u @ rotation, ends, axis=1))
        margins = [np.min([each.margin(next(parts)) for each in term], axis=0) for term in terms]
        return SCORES[shown](np.max(margins, axis=0))

    chances = np.array([math.prod(block.probability for block in term) for term in terms])
    name = f"{seed} {'|'.join(names)} {shown}{' rotated' * is_rotated}"
    return Problem(name, inputs, score, 0.0, -math.expm1(np.log1p(-chances).sum()), 0.0, "exact")
