"""Modes that rest on a few inputs, such as cut sets, found from hits and misses alone."""

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.problem import StaticProblem
from rareevent.static.search.boundary import bisect

_MOST_INPUTS = 10
_NOISE_PAIRS = 3


def most_calls(dimension: int) -> int:
    """The most that ``sparse_points`` spends on one start."""
    return min(_MOST_INPUTS + 1, dimension) * (dimension.bit_length() + 13) + 2 * _NOISE_PAIRS + 1


def sparse_points(
    problem: StaticProblem, starts: Floats, rng: np.random.Generator
) -> tuple[Floats, Bools]:
    """A design point for each start, and which starts led to one."""
    columns, found = _needed_columns(problem, starts)
    points = np.zeros_like(starts)
    rows, turns = np.nonzero(columns >= 0)
    points[rows, columns[rows, turns]] = starts[rows, columns[rows, turns]]
    for column in columns.T:
        if len(rows := np.flatnonzero(found & (column >= 0))):
            trials = points[rows]
            trials[np.arange(len(rows)), column[rows]] = 0
            points[rows] = bisect(problem, trials, points[rows], 0.05, most=8)[1]
    found &= points.any(axis=1)
    found[found] = others_are_idle(problem, points[found], rng)
    # In a true corner, no rise in the other coordinates makes up for a fall in the largest.
    rows = np.flatnonzero(found & (np.count_nonzero(points, axis=1) > 1))
    largest = np.arange(problem.dimension) == np.abs(points[rows]).argmax(axis=1)[:, None]
    found[rows] = ~problem.hits(points[rows] + np.sign(points[rows]) * np.where(largest, -0.3, 1))
    return points, found


def _needed_columns(problem: StaticProblem, starts: Floats) -> tuple[Ints, Bools]:
    """Coordinates that keep each start a hit with all others at zero, padded with -1.

    Halving finds how many of the largest coordinates it takes. The last of those is needed, and
    the search goes on among the larger ones. Also says where few enough were needed.
    """
    count, dimension = starts.shape
    order = np.argsort(-np.abs(starts), axis=1)
    ranks = np.argsort(order, axis=1)
    columns, needed = np.full((count, _MOST_INPUTS), -1), np.zeros(starts.shape, dtype=bool)
    enough = np.full(count, dimension)
    for turn in range(_MOST_INPUTS + 1):
        too_few = np.full(count, -1 if turn else 0)
        while len(rows := np.flatnonzero(enough - too_few > 1)):
            middle = np.where(too_few[rows] < 0, 0, (enough + too_few)[rows] // 2)
            kept = needed[rows] | (ranks[rows] < middle[:, None])
            inside = problem.hits(np.where(kept, starts[rows], 0.0))
            enough[rows[inside]], too_few[rows[~inside]] = middle[inside], middle[~inside]
        if turn == _MOST_INPUTS or not len(rows := np.flatnonzero(enough)):
            break
        enough[rows] -= 1
        columns[rows, turn] = order[rows, enough[rows]]
        needed[rows, columns[rows, turn]] = True
    return columns, (enough == 0) & ~needed.all(axis=1)


def others_are_idle(problem: StaticProblem, points: Floats, rng: np.random.Generator) -> Bools:
    """Whether each hit stays one when its zero coordinates are given noise, either way."""
    noise = rng.standard_normal((_NOISE_PAIRS, *points.shape)) * (points == 0)
    trials = (points + np.vstack([noise, -noise])).reshape(-1, problem.dimension)
    return np.logical_and.reduce(problem.hits(trials).reshape(2 * _NOISE_PAIRS, -1))
