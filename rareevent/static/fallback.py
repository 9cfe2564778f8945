"""The safer route when no proposal fits: splitting at the levels that the climb chose.

With levels and step sizes frozen it is unbiased, and has a known cost. Its replicates are families
that descend from separate first draws. They share one population, which wastes less than several
small ones and makes their spread a little too wide.
"""

import math

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.smc.draws import normal_points
from rareevent.static.problem import StaticProblem
from rareevent.static.production import REPLICATES, Production
from rareevent.static.search.subset_simulation import CHAIN_LENGTH, Climb, move
from rareevent.stats.weighted_sample import WeightedSample

_LEAST_CHAINS = 100
_POPULATION_FLOATS = 10_000_000


def can_split(climb: Climb, calls: int) -> bool:
    return climb.arrived and calls >= _LEAST_CHAINS * CHAIN_LENGTH * len(climb.levels)


def may_replace(problem: StaticProblem, climb: Climb, log_estimate: float) -> bool:
    """Whether splitting is affordable, and has not missed what importance sampling found."""
    calls = int(0.98 * problem.simulator.remaining)
    agrees = log_estimate < climb.log_probability + climb.tolerance
    return problem.is_probability and problem.is_whole and agrees and can_split(climb, calls)


def split(problem: StaticProblem, climb: Climb, calls: int, rng: np.random.Generator) -> Production:
    all_chains = calls // (CHAIN_LENGTH * len(climb.levels))
    most_chains = max(_POPULATION_FLOATS // (CHAIN_LENGTH * problem.dimension), _LEAST_CHAINS)
    count = math.ceil(all_chains / most_chains)
    populations = [_split_once(problem, climb, all_chains // count, rng) for _ in range(count)]
    parts = [part for stages, _ in populations for part in stages]
    scores, log_weights, families, hit = map(np.concatenate, zip(*parts, strict=True))
    sample = WeightedSample(
        scores=scores,
        log_weights=log_weights + math.log(REPLICATES / count),
        replicates=families,
        replicate_count=REPLICATES,
        method="splitting",
    )
    points = np.vstack([points for _, points in populations])
    return Production(sample, hit * 1.0, np.zeros_like(hit), np.flatnonzero(hit), points)


def _split_once(
    problem: StaticProblem, climb: Climb, chains: int, rng: np.random.Generator
) -> tuple[list[tuple[Floats, Floats, Ints, Bools]], Floats]:
    """One population: the particles retired at each level, and the final hits."""
    size = chains * CHAIN_LENGTH
    families = (np.arange(size) + rng.integers(REPLICATES)) % REPLICATES
    log_weights = np.full(size, -math.log(size))
    points = normal_points(size, problem.dimension, rng)
    scores = problem.scores(points)
    retired = []
    for level, step_size in zip(climb.levels[:-1], climb.step_sizes, strict=False):
        alive = scores >= level
        retired.append((scores[~alive], log_weights[~alive], families[~alive], alive[~alive]))
        if not alive.any():
            return retired, points[:0]
        seeds = np.resize(rng.permutation(np.flatnonzero(alive)), chains)
        families = np.tile(families[seeds], CHAIN_LENGTH)
        log_weights = log_weights + math.log(alive.mean())
        history = [(points[seeds], scores[seeds])]
        for _ in range(CHAIN_LENGTH):
            history.append(move(problem, *history[-1], level, step_size, rng)[:2])
        points, scores = map(np.concatenate, zip(*history[1:], strict=True))
    hit = scores >= problem.threshold
    return [*retired, (scores, log_weights, families, hit)], points[hit]
