"""Searches for hits that ignore the score's value, so that no shape of it can mislead them."""

from dataclasses import replace

import numpy as np

from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.static.effort import Effort
from rareevent.static.findings import Findings
from rareevent.static.search.boundary import affordable_rays, crossings, margin_of
from rareevent.static.search.design_points import is_explained, with_design_points

_SCALES = 1.4 ** np.arange(1, 12)
_ENOUGH_HIT_RATE = 0.2
_LEAST_DRAWS = 130


def probe_widely(effort: Effort, findings: Findings) -> Findings:
    """Find the inflation of the inputs at which hits come most readily, and draw there."""
    if not effort.tuning.probes:
        return findings
    scales = _SCALES[: max(np.searchsorted(_SCALES, findings.reach - 1), 1)]
    share = max(effort.tuning.probes / 2, min(_LEAST_DRAWS / effort.calls, 0.12))
    count, found = effort.take(share * (1 if findings.has_hits else 2)) // len(scales), []
    for scale in scales:
        found.append(_inflated_hits(effort, scale, count))
        if len(found[-1]) >= _ENOUGH_HIT_RATE * count:
            break
    counts = np.array([len(hits) for hits in found])
    # Among scales that do about as well, the smallest stays nearest to what matters.
    best = float(
        scales[np.argmax(counts >= 0.7 * counts.max()) if counts.any() else len(found) // 2]
    )
    leads = np.vstack([*found, _inflated_hits(effort, best, effort.take(effort.tuning.probes))])
    return replace(findings, inflation=best).adding(leads=leads) if len(leads) else findings


def probe_blocks(effort: Effort, findings: Findings) -> Findings:
    """Shift or widen a run of neighbouring inputs, and leave the others as they are.

    A mode that needs many inputs at once is swamped by simpler ones when all inputs are wide.
    """
    problem, rng, dimension = effort.problem, effort.rng, effort.problem.dimension
    count = min(effort.take(effort.tuning.blocks), 12 * dimension, problem.chunk_rows)
    if dimension < 4 or not count:
        return findings
    widths = np.rint(3 * (dimension / 3) ** rng.random((count, 1)))
    places = np.arange(dimension) - np.floor(rng.random((count, 1)) * (dimension + 2 - widths / 2))
    inside = np.abs(places - widths / 4) <= widths / 2
    # Somewhat farther out than the event is, since most of a block may be idle.
    sizes = 0.8 + min(findings.reach, 9) * rng.uniform(0.6, 1.8, (count, 1)) / np.sqrt(widths)
    signs = rng.choice([1.0, -1.0, 0.0], (count, 1), p=[0.55, 0.2, 0.25])
    points = normal_points(count, dimension, rng)
    points += inside * sizes * np.where(signs, signs, 0.7 * points)
    return findings.adding(leads=points[problem.hits(points)])


def probe_axes(effort: Effort, findings: Findings) -> Findings:
    """Send each input far out on its own, either way."""
    problem, dimension = effort.problem, effort.problem.dimension
    if 2 * dimension >= effort.take(effort.tuning.axes):
        return findings
    if problem.hits(np.zeros((1, dimension)), built=True)[0]:
        return findings
    reach = findings.reach if findings.runs else min(3 * findings.inflation + 4, findings.reach)
    found = []
    for start in range(0, dimension, problem.chunk_rows):
        points = reach * np.eye(min(problem.chunk_rows, dimension - start), dimension, k=start)
        points = np.vstack([points, -points])
        points = points[~is_explained(points, findings.design_points)]
        found.append(points[problem.hits(points, built=True)])
    hits = np.concatenate(found)[: affordable_rays(effort.take(2 * effort.tuning.axes))]
    return with_design_points(findings, crossings(margin_of(problem), hits, np.arange(len(hits))))


def _inflated_hits(effort: Effort, scale: float, count: int) -> Floats:
    """The hits among draws with standard deviations around ``scale``."""
    problem, rng = effort.problem, effort.rng
    count = min(count, problem.chunk_rows)
    scales = 1 + (scale - 1) * rng.uniform(0.6, 1.2, (count, 1))
    points = scales * normal_points(count, problem.dimension, rng)
    return points[problem.hits(points)]
