"""Systems of parts that work or fail: fault trees, networks and lifetimes, with exact answers.

The default estimator was developed against these.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from rareevent.arrays import Bools, Floats
from validation.problems.static import Problem
from validation.problems.static_hard import exact

CutSets = Sequence[Sequence[int]]


def random_cut_sets(parts: int, sizes: Sequence[int], seed: int) -> CutSets:
    rng = np.random.default_rng(seed)
    return [rng.choice(parts, size, replace=False).tolist() for size in sizes]


def cut_set_probability(rates: Floats, cut_sets: CutSets) -> float:
    """By conditioning on one part at a time."""
    if not cut_sets or not all(cut_sets):
        return float(bool(cut_sets))
    part = cut_sets[0][0]
    failed = [[other for other in cut if other != part] for cut in cut_sets]
    working = [cut for cut in cut_sets if part not in cut]
    if_failed, if_working = (cut_set_probability(rates, rest) for rest in (failed, working))
    return rates[part] * if_failed + (1 - rates[part]) * if_working


def system(name: str, inputs: list[Any], cut_sets: CutSets, level: float, flat: bool) -> Problem:
    """A part fails at ``level``, and the system when all the parts of one cut set do."""

    def score(x: Floats) -> Floats | Bools:
        margins = np.max([x[:, cut].min(axis=1) for cut in cut_sets], axis=0)
        return margins >= level if flat else margins

    truth = cut_set_probability(_rates(inputs, level), cut_sets)
    return exact(name, inputs, score, 1 if flat else level, truth)


def fault_tree(name: str, rates: Floats, cut_sets: CutSets) -> Problem:
    return system(name, [stats.bernoulli(rate) for rate in rates], cut_sets, 1, flat=True)


def grid_network(name: str, rows: int, columns: int, rates: Floats) -> Problem:
    """Opposite corners of a grid lose their connection. Every state of the links is counted."""
    nodes = np.arange(rows * columns).reshape(rows, columns)
    links = [
        *zip(nodes[:, :-1].flat, nodes[:, 1:].flat, strict=True),
        *zip(nodes[:-1].flat, nodes[1:].flat, strict=True),
    ]

    def disconnected(down: Floats | Bools) -> Bools:
        up, reached = down.T == 0, np.zeros((nodes.size, len(down)), dtype=bool)
        reached[0] = True
        for _ in range(nodes.size - 1):
            for working, (first, second) in zip(up, links, strict=True):
                joined = working & (reached[first] | reached[second])
                reached[first] |= joined
                reached[second] |= joined
        return ~reached[-1]

    states = (np.arange(2 ** len(links))[:, None] >> np.arange(len(links)) & 1).astype(bool)
    truth = np.where(states, rates, 1 - rates).prod(axis=1) @ disconnected(states)
    return exact(name, [stats.bernoulli(rate) for rate in rates], disconnected, 1, truth)


def vote(name: str, inputs: list[Any], level: float, needed: int, flat: bool = True) -> Problem:
    """The system fails when ``needed`` of its parts have reached ``level``."""

    def score(x: Floats) -> Floats | Bools:
        failed = np.sum(x >= level, axis=1)
        return failed >= needed if flat else failed

    law = reduce(np.convolve, [np.array([1 - rate, rate]) for rate in _rates(inputs, level)])
    return exact(name, inputs, score, 1 if flat else needed, np.sum(law[needed:]))


def trains(name: str, rates: Floats) -> Problem:
    """Each row is a train that needs all its parts, and the system fails when every train has."""

    def score(x: Floats) -> Bools:
        return x.reshape(-1, *rates.shape).max(axis=2).min(axis=1) >= 1

    truth = np.prod(-np.expm1(np.log1p(-rates).sum(axis=1)))
    return exact(name, [stats.bernoulli(rate) for rate in rates.flat], score, 1, truth)


def lost_load(name: str, capacities: list[int], rates: Floats, reserve: int) -> Problem:
    """The capacities of the units that are out add up to the reserve."""
    outages = [
        np.r_[1 - rate, np.zeros(size - 1), rate]
        for size, rate in zip(capacities, rates, strict=True)
    ]
    truth = reduce(np.convolve, outages)[reserve:].sum()
    return exact(name, list(map(stats.bernoulli, rates)), lambda x: x @ capacities, reserve, truth)


def _rates(inputs: list[Any], level: float) -> Floats:
    return np.array([law.sf(np.nextafter(level, 0)) for law in inputs])


def _shuffled(low: float, high: float, count: int) -> Floats:
    return np.random.default_rng(count).permutation(np.geomspace(low, high, count))


_TRIPLES = np.arange(24).reshape(8, 3).tolist()
_VOTERS = [
    list(pair) for first in range(0, 24, 4) for pair in combinations(range(first, first + 4), 3)
]
_WEAR = [stats.weibull_min(1.5, scale=scale) for scale in _shuffled(0.8, 1.3, 30)]

SYSTEM_PROBLEMS: list[Problem] = [
    fault_tree("redundant_parts_24", np.geomspace(2e-3, 2e-2, 24), _TRIPLES),
    fault_tree("voters_24", _shuffled(1e-3, 1e-2, 24), _VOTERS),
    fault_tree("fault_tree_12", _shuffled(1e-4, 1e-2, 12), random_cut_sets(12, [2, 3, 3, 3, 4], 1)),
    fault_tree(
        "fault_tree_40", _shuffled(1e-3, 3e-2, 40), random_cut_sets(40, [3] * 8 + [4] * 4, 2)
    ),
    fault_tree("fault_tree_150", _shuffled(2e-4, 3e-3, 150), random_cut_sets(150, [2] * 12, 3)),
    fault_tree("large_cut_sets_30", _shuffled(0.03, 0.2, 30), random_cut_sets(30, [6] * 5, 4)),
    grid_network("grid_3_by_4", 3, 4, _shuffled(5e-4, 2e-2, 17)),
    system("worn_parts_30", _WEAR, random_cut_sets(30, [3] * 10, 5), 3.0, flat=False),
    system("worn_parts_flat_30", _WEAR, random_cut_sets(30, [3] * 10, 5), 3.0, flat=True),
    trains("trains_3_of_8", _shuffled(5e-4, 5e-3, 24).reshape(3, 8)),
    trains("trains_4_of_6", _shuffled(1e-3, 1e-2, 24).reshape(4, 6)),
    trains("trains_5_of_10", _shuffled(2e-3, 2e-2, 50).reshape(5, 10)),
    vote("vote_3_of_12", [stats.bernoulli(rate) for rate in _shuffled(5e-4, 5e-3, 12)], 1, 3),
    vote("vote_6_of_40", [stats.bernoulli(rate) for rate in _shuffled(2e-3, 2e-2, 40)], 1, 6),
    vote("vote_4_of_100", [stats.bernoulli(rate) for rate in _shuffled(1e-4, 1e-3, 100)], 1, 4),
    vote("worn_vote_5_of_30", _WEAR, 3.0, 5),
    vote("worn_count_7_of_30", _WEAR, 3.0, 7, flat=False),
    lost_load("lost_load_32", [1, 2, 2, 4, 5, 8, 10, 20] * 4, np.linspace(0.01, 0.05, 32), 85),
]
