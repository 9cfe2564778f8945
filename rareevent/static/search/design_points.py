"""From hits to design points, the locally most likely points of the event."""

from dataclasses import replace

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.effort import Effort
from rareevent.static.findings import RESTING, Findings
from rareevent.static.proposals.gaussian import LOW_DIMENSION
from rareevent.static.search import boundary
from rareevent.static.search.boundary import CROSSING_CALLS, STATIONARY_CALLS, Margin, lengths
from rareevent.static.search.regression import descend_by_regression, regression_calls

# The event is not common, so a hit nearer the origin owes that to ties, or to a ratio of inputs.
NEAREST = 0.5
_MOST_REPEATS = 0.025  # descents in a row to known points, for the root of the effort
_MOST_GRADIENTS = 4  # from one start
_MOST_STARTS = 4_000
_PULLED_SHARE = 0.002  # leads, for each call of the effort
_TRIAL_STARTS, _TRIAL_SHARE = 3, 0.12  # of the allowance
_LOOSE = 0.3  # of the way from a design point to the origin
_SLACK = 0.7  # in the log of a half-space's probability


def is_explained(points: Floats, design_points: Floats, slack: Floats | float = _SLACK) -> Bools:
    """Whether each point lies beyond the tangent plane at some design point, or nearly."""
    limits = lengths(design_points) ** 2 - slack
    blocks = np.array_split(points, 1 + len(points) * len(design_points) // 4_000_000)
    return np.concatenate([(block @ design_points.T >= limits).any(axis=1) for block in blocks])


def is_apart(points: Floats, design_points: Floats) -> Bools:
    """Whether each point is clearly in no mode that has a design point."""
    return ~is_explained(points, design_points, _LOOSE * lengths(design_points) ** 2)


def with_design_points(findings: Findings, points: Floats) -> Findings:
    """The findings with these too, less any design point that lies beyond a nearer one."""
    known = findings.design_points
    points = points[lengths(points) > NEAREST]
    for point in points[np.argsort(lengths(points))]:
        if not is_explained(point[None], known, 0.02)[0]:
            known = np.vstack([known[~is_explained(known, point[None], 0.02)], point])
    return replace(findings, design_points=known)


def find_design_points(effort: Effort, findings: Findings) -> Findings:
    """Start from hits that no design point explains, for as long as that explains others too."""
    problem, margin, tuning = effort.problem, boundary.margin_of(effort.problem), effort.tuning
    # In few dimensions Gaussians fit well without design points.
    share = tuning.gradients * min(max(problem.dimension / 30, 0.25), 1)
    first_call, allowance = problem.calls, effort.take(share)
    limit, cost = first_call + allowance, problem.dimension + 3 + CROSSING_CALLS + STATIONARY_CALLS
    if allowance < cost + 8 * STATIONARY_CALLS or not len(starts := _starts(effort, findings)):
        return findings
    # The particles' steps show how thin the event is.
    step = boundary.DIFFERENCE_STEP * min([1, *(4 * run.kernel.step for run in findings.runs)])
    trials = starts[: 2 * _TRIAL_STARTS]
    is_smooth = boundary.check_slopes(margin, trials, np.arange(len(trials)), effort.rng, step)[
        1
    ].any()
    if not is_smooth:
        cost, is_discrete = regression_calls(problem.dimension), len(problem.steps.columns)
        if not tuning.regression or problem.dimension < max(LOW_DIMENSION, 2 * is_discrete):
            return findings
    tried, repeats, given = 0, 0, len(starts)
    least = 3 if 10 * cost < allowance else 1  # fewer rounds, where calls are cheap
    while most := min(len(starts), (limit - problem.calls) // cost):
        wave = min(max(tried // 2, least) if is_smooth else 1, most)
        batch, starts, rows = starts[:wave], starts[wave:], np.arange(wave)
        if is_smooth:
            normals = boundary.normals_at(margin, batch, rows, problem.chunk_rows, step)
            starts = starts[~_in_same_groups(starts, batch, normals, findings.normals)]
            findings = findings.adding(normals=normals[normals.any(axis=1)])
            # The far side of a slab slopes towards the origin.
            guesses = normals * np.sum(normals * batch, axis=1, keepdims=True)
            found, rows = descend(effort, margin, guesses, rows, limit)
        else:
            point = descend_by_regression(effort, batch[0])
            found = 0 * batch if point is None else point[None]
        found, rows = found[lengths(found) > NEAREST], rows[lengths(found) > NEAREST]
        # A start that leads to a known point shows how far that point's mode bulges.
        known = is_explained(found, findings.design_points, 0.4 if is_smooth else 4.0)
        deficits = np.maximum(np.sum(found * (found - batch[rows]), axis=1), 0)
        findings, tried = with_design_points(findings, found), tried + wave
        slacks = (_SLACK if is_smooth else _LOOSE * lengths(found) ** 2) + known * (deficits + 2)
        starts = starts[~is_explained(starts, found, slacks)]
        explained = (given - tried - len(starts) + 0.5) / max(given - tried, 1)
        repeats = repeats + int(known.sum()) if known.all() else 0
        if repeats >= _MOST_REPEATS * effort.calls**0.5:
            break
        # Go on only if at this rate the calls would explain most hits.
        is_tried = problem.calls - first_call > _TRIAL_SHARE * allowance
        if is_tried and explained * allowance < 1.3 * (problem.calls - first_call):
            break
    return findings


def descend(
    effort: Effort, margin: Margin, guesses: Floats, rows: Ints, limit: int
) -> tuple[Floats, Ints]:
    """Design points, and the rows that found one, starting on the rays through ``guesses``.

    This is the iteration of Hasofer and Lind, with an exact search along each ray.
    """
    problem, best, radii = effort.problem, np.zeros_like(guesses), np.full(len(rows), np.inf)
    going = np.flatnonzero(guesses.any(axis=1))
    for step in range(_MOST_GRADIENTS):
        spare = limit - problem.calls
        going = going[: boundary.affordable_rays(spare, (problem.dimension + 1) * bool(step) + 7)]
        if not len(going):
            break
        if step:
            normals = boundary.normals_at(margin, best[going], rows[going], problem.chunk_rows)
            guesses[going] = normals * np.sum(normals * best[going], axis=1, keepdims=True)
        near = guesses[going]
        far = near * (1 + 1.5 / np.maximum(lengths(near), 1e-9))[:, None]
        inside = np.split(margin(np.vstack([near, far]), np.tile(rows[going], 2)) >= 0, 2)
        enters = inside[0] | inside[1]
        going, hits = going[enters], np.where(inside[0][:, None], near, far)[enters]
        points = boundary.crossings(margin, hits, rows[going])
        gains = radii[going] - lengths(points)
        going, points, gains = going[gains > 0], points[gains > 0], gains[gains > 0]
        best[going], radii[going] = points, lengths(points)
        is_stationary, is_smooth = boundary.check_slopes(margin, points, rows[going], effort.rng)
        going = going[is_smooth & ~is_stationary & (gains > 0.02)]
    return best[radii < np.inf], rows[radii < np.inf]


def _in_same_groups(starts: Floats, batch: Floats, normals: Floats, earlier: Floats) -> Bools:
    """Which starts are about as extreme in the group of inputs on which a new gradient rests."""
    members, others = (1.0 * (np.abs(each) > RESTING) for each in (normals, earlier))
    sizes, shared = members.sum(axis=1, keepdims=True), members @ others.T
    is_own = (shared <= 0.3 * sizes) | ((shared == sizes) & (shared == others.sum(axis=1)))
    is_group = is_own.all(axis=1) & (sizes[:, 0] > 1) & (members.mean(axis=1) <= 0.5)
    is_group &= len(earlier) > 0
    least = np.sum((batch**2 - 1) * members, axis=1)
    alike = ((starts**2 - 1) @ members.T > 0.6 * least) & (starts @ normals.T > -2)
    return alike[:, is_group].any(axis=1)


def _starts(effort: Effort, findings: Findings) -> Floats:
    """The unexplained hits, samples and leads by turns.

    Far out a lead may lie in several modes at once, so some are first pulled to the boundary.
    """
    rng, known = effort.rng, findings.design_points
    samples = rng.permutation(findings.samples[: 5 * _MOST_STARTS : 5])
    leads = findings.leads[:_MOST_STARTS].copy()
    count = min(effort.take(_PULLED_SHARE), effort.take(effort.tuning.gradients) // 100, len(leads))
    pulled = rng.choice(len(leads), count, replace=False)
    margin = boundary.margin_of(effort.problem)
    leads[pulled] = boundary.crossings(margin, leads[pulled], pulled, precision=1.0)
    leads = leads[np.argsort(lengths(leads))]
    groups = [each[~is_explained(each, known)] for each in (samples, leads)]
    turns = np.concatenate([np.arange(len(each)) for each in groups])
    return np.vstack(groups)[np.argsort(turns, kind="stable")]
