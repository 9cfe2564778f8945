"""Gradient directions by forward differences, in far fewer than d calls where structure allows.

The gradient of a sum, a first passage or a few active inputs is constant over long runs of
coordinates. Such runs are found by halving, and a gradient without them is taken one by one.
"""

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.problem import StaticProblem
from rareevent.static.search.boundary import DIFFERENCE_STEP, unit_rows

_LEAST_DIMENSION = 24  # for halving to pay
_EVENNESS = 3e-3  # the most that a run may vary, as a share of the whole gradient


def gradient_normals(
    problem: StaticProblem, points: Floats, rng: np.random.Generator, step: float = DIFFERENCE_STEP
) -> Floats:
    """The unit gradient at each point, or zeros where the score is flat or not finite."""
    centres = problem.scores(points)
    slopes, unknown = np.zeros(points.shape), np.ones(points.shape, dtype=bool)
    with np.errstate(all="ignore"):
        if problem.dimension >= _LEAST_DIMENSION:
            _fill_even_runs(problem, points, centres, slopes, unknown, step, rng)
        owners, columns = np.nonzero(unknown)
        for start in range(0, len(owners), problem.chunk_rows):
            chosen = (
                owners[start : start + problem.chunk_rows],
                columns[start : start + problem.chunk_rows],
            )
            moved = points[chosen[0]]
            moved[np.arange(len(moved)), chosen[1]] += step
            slopes[chosen] = problem.scores(moved) - centres[chosen[0]]
    return unit_rows(slopes)


def _fill_even_runs(
    problem: StaticProblem,
    points: Floats,
    centres: Floats,
    slopes: Floats,
    unknown: Bools,
    step: float,
    rng: np.random.Generator,
) -> None:
    """Fill ``slopes``, and clear ``unknown``, on the runs over which a gradient is constant."""
    count, dimension = points.shape
    columns = np.arange(dimension)

    def rises(owners: Ints, directions: Floats) -> Floats:
        sizes = np.linalg.norm(directions, axis=1)
        moved = points[owners] + step * directions / sizes[:, None]
        return (problem.scores(moved) - centres[owners]) * sizes

    owners = np.arange(count)
    starts, ends = np.zeros(count, dtype=np.int64), np.full(count, dimension)
    spent, norms = np.zeros(count), np.zeros(count)
    while len(owners):
        inside, widths = (columns >= starts[:, None]) & (columns < ends[:, None]), ends - starts
        # A random direction that sums to zero over a run sees only how the slopes in it differ.
        wiggles = rng.standard_normal(inside.shape) * inside
        wiggles -= inside * (wiggles.sum(axis=1) / widths)[:, None]
        sums, variations = rises(np.tile(owners, 2), np.vstack([inside, wiggles])).reshape(2, -1)
        np.maximum.at(norms, owners, np.hypot(sums / np.sqrt(widths), variations))
        even = np.abs(variations) <= _EVENNESS * norms[owners]
        runs, filled = np.nonzero(inside & even[:, None])
        slopes[owners[runs], filled] = (sums / widths)[runs]
        unknown[owners[runs], filled] = False
        spent += 2 * np.bincount(owners, minlength=count)
        crowded = (spent > 12) & (unknown.mean(axis=1) > 0.8) | (spent > dimension / 3)
        halved = ~even & (widths > 6) & ~crowded[owners]
        middles = (starts + ends)[halved] // 2
        owners = np.tile(owners[halved], 2)
        starts, ends = np.append(starts[halved], middles), np.append(middles, ends[halved])
