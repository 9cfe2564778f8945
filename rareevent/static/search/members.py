"""A design point for every member of a union at once (Owen, Maximov and Chertkov, 2019).

``d + 1`` calls give the gradient of all members at one point.
"""

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.smc.draws import normal_points
from rareevent.static.effort import Effort
from rareevent.static.findings import Findings
from rareevent.static.normal_space.normal_problem import NormalProblem
from rareevent.static.search.boundary import DIFFERENCE_STEP, PRECISION, lengths, unit_rows
from rareevent.static.search.design_points import descend

_TESTS = 12  # points far out, at which a linear member must match its planes
_MOST_FLOATS = 50_000_000
_NEGLIGIBLE = 1e-5  # a share of all the planes' probability


def linearise_members(effort: Effort, findings: Findings) -> Findings:
    """Members that are linear, or V-shaped, need no more. The others are searched one by one."""
    problem, dimension = effort.problem, effort.problem.dimension
    allowance = effort.take(effort.tuning.members)
    if not problem.is_union or len(findings.design_points):
        return findings
    if 2 * (dimension + 1) + _TESTS > min(2 * allowance, effort.take()):
        return findings
    tests = 3 * normal_points(_TESTS, dimension, effort.rng)
    seen = problem.member_margins(tests)
    if seen.shape[1] * dimension > _MOST_FLOATS:
        return findings
    base = tests[0] / 3
    with np.errstate(all="ignore"):
        sides = [_tangents(problem, side * base) for side in (1, -1)]
        foretold = np.maximum(*(tests @ slopes.T + heights for slopes, heights in sides))
        slopes, heights = map(np.concatenate, zip(*sides, strict=True))
        sizes, normals = lengths(slopes), unit_rows(slopes)
        is_linear = np.tile(np.abs(foretold - seen).max(axis=0), 2) < PRECISION * sizes
        offsets = -heights / sizes
    is_new = np.append(np.ones(seen.shape[1], bool), np.prod(np.split(normals, 2), 0).sum(1) < 0.9)
    usable = is_new & normals.any(axis=1) & np.isfinite(offsets)
    rows = np.flatnonzero(usable & is_linear & (offsets > 0))
    points = normals[rows] * (offsets[rows, None] + PRECISION / 2)

    def margin(points: Floats, rows: Ints) -> Floats:
        return problem.member_margins(points, rows % seen.shape[1])

    rows = np.flatnonzero(usable & ~is_linear)
    rows = rows[np.argsort(offsets[rows], kind="stable")]
    guesses = normals[rows] * np.clip(offsets[rows, None], 1, min(findings.reach, 12))
    limit = problem.calls + effort.take(effort.tuning.members)
    points = np.vstack([points, descend(effort, margin, guesses, rows, limit)[0]])
    return findings.adding(design_points=_weighty(points))


def _tangents(problem: NormalProblem, base: Floats) -> tuple[Floats, Floats]:
    """Each member's gradient at ``base``, and its tangent plane's value at the origin."""
    steps = DIFFERENCE_STEP * np.eye(len(base) + 1, len(base), k=-1)
    margins = problem.member_margins(base + steps)
    slopes = (margins[1:] - margins[0]).T / DIFFERENCE_STEP
    return slopes, margins[0] - slopes @ base


def _weighty(points: Floats) -> Floats:
    points = points[np.argsort(-lengths(points))]
    log_totals = np.logaddexp.accumulate(special.log_ndtr(-lengths(points)))
    return points[log_totals > log_totals.max(initial=-np.inf) + np.log(_NEGLIGIBLE)][::-1]
