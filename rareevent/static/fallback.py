"""The safer route when no proposal fits: replicated splitting at the levels that the climb chose.

With levels and step sizes frozen each replicate is unbiased, and has a known cost.
"""

import math

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.draws import normal_points
from rareevent.static.climbing import CHAIN_LENGTH, Climb, move
from rareevent.static.production import Production
from rareevent.static.question import Question
from rareevent.static.tail_sample import TailSample

_LEAST_REPLICATES = 10
_LEAST_CHAINS = 10
_GOOD_CHAINS = 40
_POPULATION_FLOATS = 10_000_000


def can_split(climb: Climb, calls: int) -> bool:
    needed = _LEAST_REPLICATES * _LEAST_CHAINS * CHAIN_LENGTH * len(climb.levels)
    return climb.arrived and calls >= needed


def split(question: Question, climb: Climb, calls: int, rng: np.random.Generator) -> Production:
    all_chains = calls // (CHAIN_LENGTH * len(climb.levels))
    replicates = int(np.clip(all_chains // _GOOD_CHAINS, _LEAST_REPLICATES, 32))
    most_chains = max(_POPULATION_FLOATS // (CHAIN_LENGTH * question.dimension), _LEAST_CHAINS)
    replicates = max(replicates, all_chains // most_chains)
    chains = all_chains // replicates
    group_size = max(most_chains // chains, 1)
    groups = [
        _split_group(
            question, climb, np.arange(first, min(first + group_size, replicates)), chains, rng
        )
        for first in range(0, replicates, group_size)
    ]
    parts = [part for stages, _ in groups for part in stages]
    scores, log_weights, numbers, hit = map(np.concatenate, zip(*parts, strict=True))
    sample = TailSample(
        scores=scores,
        log_weights=log_weights,
        replicates=numbers,
        replicate_count=replicates,
        method="splitting",
    )
    points = np.vstack([points for _, points in groups])
    return Production(sample, hit * 1.0, np.zeros_like(hit), np.flatnonzero(hit), points)


def _split_group(
    question: Question, climb: Climb, numbers: Ints, chains: int, rng: np.random.Generator
) -> tuple[list[tuple[Floats, Floats, Ints, Bools]], Floats]:
    """Some replicates side by side: the particles retired at each level, and the final hits."""
    size = chains * CHAIN_LENGTH
    owners = np.repeat(numbers, size)
    log_weights = np.full(len(owners), -math.log(size))
    points = normal_points(len(owners), question.dimension, rng)
    scores = question.scores(points)
    retired = []
    for level, step_size in zip(climb.levels[:-1], climb.step_sizes, strict=False):
        alive = scores >= level
        retired.append((scores[~alive], log_weights[~alive], owners[~alive], alive[~alive]))
        families = [
            np.flatnonzero(alive & (owners == number)) for number in np.unique(owners[alive])
        ]
        if not families:
            return retired, points[:0]
        seeds = np.concatenate([np.resize(rng.permutation(rows), chains) for rows in families])
        survival = np.repeat([len(rows) / size for rows in families], chains)
        owners = np.tile(owners[seeds], CHAIN_LENGTH)
        log_weights = np.tile(log_weights[seeds] + np.log(survival), CHAIN_LENGTH)
        history = [(points[seeds], scores[seeds])]
        for _ in range(CHAIN_LENGTH):
            history.append(move(question, *history[-1], level, step_size, rng)[:2])
        points, scores = map(np.concatenate, zip(*history[1:], strict=True))
    hit = scores >= question.threshold
    return [*retired, (scores, log_weights, owners, hit)], points[hit]
