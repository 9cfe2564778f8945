"""Getting started where there is no threshold, or where nothing has reached it yet."""

import math

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.problem import StaticProblem
from rareevent.static.search import probes
from rareevent.static.search.subset_simulation import CHAIN_LENGTH, CLIMB_SHARE, Climb


def seek_threshold(
    problem: StaticProblem, climb: Climb, effort: int, rng: np.random.Generator
) -> None:
    """For a mean with no event: set the threshold where level x probability peaks.

    The score is the size of the payoff.
    """

    def log_products(each: Climb) -> Floats:
        return np.log(np.maximum(each.levels, 1e-300)) + each.log_probabilities

    def is_past_peak(each: Climb) -> bool:
        return bool(log_products(each)[-1] < log_products(each).max() - 3)

    scout = Climb(climb.points, climb.scores)
    problem.threshold = math.inf
    scout.ascend(problem, CLIMB_SHARE * effort, rng, is_past_peak)
    peak = scout.levels[np.argmax(log_products(scout))] if scout.levels else 0.0
    problem.threshold = max(peak, math.ulp(0.0))


def search_harder(
    problem: StaticProblem, climb: Climb, limit: float, rng: np.random.Generator
) -> Floats:
    """With no hit yet: climbs under inflated laws, more probes, then the first climb again."""
    size = max(len(climb.scores) // (2 * CHAIN_LENGTH), 5) * CHAIN_LENGTH
    for scale in (3.0, 12.0):
        allowance = (limit - problem.calls) / 3
        if allowance > 2 * size and (climb.log_probability < -5 or scale == 3):
            points = rng.normal(0, scale, (size, problem.dimension))
            inflated = Climb(points, problem.scores(points), scale)
            inflated.ascend(problem, allowance - size, rng)
            if (hit := inflated.scores >= problem.threshold).any():
                return inflated.points[hit]
    hits = np.empty((0, problem.dimension))
    if not climb.stalled:
        climb.ascend(problem, (limit - problem.calls) / 2, rng)
        hits = climb.points[climb.scores >= problem.threshold]
    while not len(hits) and limit - problem.calls > 100:
        allowance = min(max((limit - problem.calls) / 3, 100), 4 * problem.chunk_rows)
        hits = probes.find_scale(problem, 8.0, allowance, rng)[1]
    return hits
