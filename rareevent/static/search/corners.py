"""Reducing hits to the few inputs that they need, from hits and misses alone."""

from dataclasses import replace

import numpy as np

from rareevent.static.effort import Effort
from rareevent.static.findings import Findings
from rareevent.static.moves import Kernel
from rareevent.static.particles import CHAIN_LENGTH, walk_in_event
from rareevent.static.search.boundary import lengths
from rareevent.static.search.design_points import NEAREST, is_explained

_CLEARING_STEPS, _SHRINKING_STEPS = 26, 14
_LEAST_STARTS = 4


def descend_to_corners(effort: Effort, findings: Findings) -> Findings:
    """Set random coordinates to their medians, then draw the rest in, wherever a hit remains."""
    problem, rng, steps = effort.problem, effort.rng, _CLEARING_STEPS + _SHRINKING_STEPS
    leads = findings.leads[~is_explained(findings.leads, findings.design_points)]
    count = min(effort.take(effort.tuning.corners) // steps, len(leads))
    if count < min(_LEAST_STARTS, max(len(leads), 1)):
        return findings
    points = rng.permutation(leads[: 4 * count])[:count]
    shares = np.full((count, 1), 0.4)
    for step in range(steps):
        # The least extreme coordinates are the likeliest to be idle.
        noise = rng.random(points.shape)
        keys = np.where(points == 0, np.inf, noise * np.abs(points) ** (step < 8))
        ranks = keys.argsort(axis=1).argsort(axis=1)
        if step == _CLEARING_STEPS:
            shares[:] = 1.0
        chosen = ranks < np.ceil(shares * np.count_nonzero(points, axis=1, keepdims=True))
        factors = 0.0 if step < _CLEARING_STEPS else rng.uniform(0.55, 0.95, (count, 1))
        trials = np.where(chosen, factors * points, points)
        inside = problem.hits(trials, built=True)
        points[inside] = trials[inside]
        shares = np.clip(shares * np.where(inside, 1.3, 0.75)[:, None], 0.02, 0.7)
    points = points[(lengths(points) > 2 * NEAREST) & (lengths(points) < findings.reach + 3)]
    starts = points[np.argsort(lengths(points))][: effort.take(0.01) // (CHAIN_LENGTH + 1)]
    if not len(starts):
        return findings.adding(corners=points)
    # A corner is one point of its mode. Chains from it show the rest, though not what that weighs.
    filled = np.where(starts == 0, rng.standard_normal(starts.shape), starts)
    starts = np.where(problem.hits(filled)[:, None], filled, starts + 1e-9 * filled)
    states = walk_in_event(problem, starts, Kernel.untuned(problem, effort.jumps), rng)
    return replace(findings, strays=states).adding(corners=points)
