"""Design points of a score with no useful gradient: rounded, noisy, or only 0 and 1.

The inputs' own noise smooths any score. Its slope is then a regression over draws round a point,
and the boundary lies where a good share of such draws hit.
"""

import numpy as np
from scipy import stats

from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.static.effort import Effort
from rareevent.static.search.boundary import unit_rows

_DRAWS_AN_INPUT = (3, 5)  # in each regression
_RAY_DRAWS = 60
_HIT_RATE = 0.3
_FIRST_STEP = 0.6


def regression_calls(dimension: int) -> int:
    return sum(each * (dimension + 10) + _RAY_DRAWS for each in _DRAWS_AN_INPUT)


def descend_by_regression(effort: Effort, start: Floats) -> Floats | None:
    """From a hit, or None if the slope leads to no boundary."""
    problem, dimension = effort.problem, effort.problem.dimension
    centre, spread = np.sqrt(1 - _FIRST_STEP**2) * start, _FIRST_STEP
    for each in _DRAWS_AN_INPUT:
        noise = normal_points(each * (dimension + 10), dimension, effort.rng)
        ranks = stats.rankdata(problem.scores(centre + spread * noise))
        noise -= noise.mean(axis=0)
        slopes = np.linalg.solve(noise.T @ noise, noise.T @ (ranks - ranks.mean()))
        normal = unit_rows(_thresholded(slopes)[None])[0]
        depths = max(normal @ start, 2.0) * np.geomspace(0.6, 2.6, _RAY_DRAWS)
        noise = normal_points(_RAY_DRAWS, dimension, effort.rng)
        inside = problem.hits(noise + (depths - noise @ normal)[:, None] * normal)
        if inside.sum() < 3 or inside.all():
            return None
        # The cut that leaves the fewest draws on the wrong side of it.
        depth = depths[np.argmax(np.cumsum(_HIT_RATE - inside) - (_HIT_RATE - inside))]
        centre, spread = depth * normal, 1.0
    return centre


def _thresholded(slopes: Floats) -> Floats:
    """Where a few slopes stand far out, the others are noise."""
    standing = np.abs(slopes) > 5 * np.median(np.abs(slopes))
    return (
        slopes * standing if np.sum((slopes * standing) ** 2) > 0.75 * slopes @ slopes else slopes
    )
