"""Searches for hits that ignore the score's value, so that no shape of it can mislead them."""

import numpy as np

from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.static.problem import StaticProblem
from rareevent.static.search.boundary import unit_rows

FARTHEST_REACH = 48.0  # in standard deviations
SCALES = 1.4 ** np.arange(1, 12)
PROBE_SHARE = 0.025  # of the effort, for one batch of inflated draws
_ENOUGH_HIT_RATE = 0.2


def confirming_draws(effort: int) -> int:
    """The inflated draws in one test of whether a list of cut sets or groups is complete."""
    return max(int(PROBE_SHARE * effort), 100)


def inflated_hits(
    problem: StaticProblem, scale: float, count: int, rng: np.random.Generator
) -> Floats:
    """The hits among draws with standard deviations around ``scale``.

    An eighth of the draws instead shift all inputs together, for events that need most of them.
    """
    scales = 1 + (scale - 1) * rng.uniform(0.6, 1.2, (count, 1))
    points = normal_points(count, problem.dimension, rng)
    together = count // 8
    points[together:] *= scales[together:]
    points[:together] += rng.standard_normal((together, 1)) * (scales[:together] - 1)
    return points[problem.hits(points)]


def find_scale(
    problem: StaticProblem, reach: float, allowance: float, rng: np.random.Generator
) -> tuple[float, Floats]:
    """The inflation at which hits come most readily, up to ``reach``, and the hits on the way."""
    scales = SCALES[: max(np.searchsorted(SCALES, reach), 1)]
    count = int(allowance / len(scales))
    found = []
    for scale in scales:
        found.append(inflated_hits(problem, scale, count, rng))
        if len(found[-1]) >= _ENOUGH_HIT_RATE * count:
            break
    counts = np.array([len(hits) for hits in found])
    # Among scales that do about as well, the smallest stays nearest to what matters.
    best = np.argmax(counts >= 0.7 * counts.max()) if counts.any() else len(counts) - 1
    return float(scales[best]), np.concatenate(found)


def shell_hits(
    problem: StaticProblem, radius: float, count: int, rng: np.random.Generator
) -> Floats:
    """The hits among points about as far out as a known mode, where a small rival would matter."""
    points = unit_rows(normal_points(count, problem.dimension, rng))
    points *= rng.uniform(0.7 * radius, radius + 1.2, (count, 1))
    return points[problem.hits(points)]


def image_hits(
    problem: StaticProblem, hits: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """The hits among ``count`` points that are as likely as ``hits``: mirrored, or rotated."""
    chosen = hits[rng.integers(max(len(hits), 1), size=count)]
    shifts = rng.integers(problem.dimension, size=(count, 1))
    shifts[:3] = 0
    columns = (np.arange(problem.dimension) + shifts) % problem.dimension
    points = np.where(shifts, 1.0, -1.0) * np.take_along_axis(chosen, columns, axis=1)
    return points[problem.hits(points)]


def axis_hits(problem: StaticProblem, reach: float) -> Floats:
    """The hits among points with one input at ``reach`` standard deviations, either way."""
    found = []
    for start in range(0, problem.dimension, problem.chunk_rows):
        rows = min(problem.chunk_rows, problem.dimension - start)
        points = reach * np.eye(rows, problem.dimension, k=start)
        points = np.vstack([points, -points])
        found.append(points[problem.hits(points)])
    return np.concatenate(found)
