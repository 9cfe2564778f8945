"""Reducing hits to the few inputs that they need, from hits and misses alone."""

import math
from dataclasses import replace

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.effort import Effort
from rareevent.static.findings import Chains, Findings
from rareevent.static.normal_space.moves import Kernel
from rareevent.static.normal_space.particles import CHAIN_LENGTH, walk_in_event
from rareevent.static.search.boundary import lengths, unit_rows
from rareevent.static.search.design_points import NEAREST, is_apart

_CLEARING_STEPS, _SHRINKING_STEPS = 26, 14
_MOST_STARTS, _MOST_LEADS = 200, 1_000


def descend_to_corners(effort: Effort, findings: Findings) -> Findings:
    """Set random coordinates to their medians, then draw the rest in, wherever a hit remains."""
    problem, rng, steps = effort.problem, effort.rng, _CLEARING_STEPS + _SHRINKING_STEPS
    leads = findings.leads[is_apart(findings.leads, findings.design_points)]
    count = min(effort.take(effort.tuning.corners) // steps, len(leads), _MOST_STARTS)
    if not count:
        return findings
    points = _most_unlike(leads[:_MOST_LEADS], count, findings.samples)
    shares = np.full((count, 1), 0.4)
    for step in range(steps):
        # The least extreme coordinates are the likeliest to be idle.
        noise = rng.random(points.shape)
        keys = np.where(points == 0, np.inf, noise * np.abs(points) ** (step < 8))
        ranks = keys.argsort(axis=1).argsort(axis=1)
        if 0 <= step - _CLEARING_STEPS < 3:
            shares[:] = 1.0
        chosen = ranks < np.ceil(shares * np.count_nonzero(points, axis=1, keepdims=True))
        factors = 0.0 if step < _CLEARING_STEPS else rng.uniform(0.55, 0.95, (count, 1))
        trials = np.where(chosen, factors * points, points)
        inside = problem.hits(trials, built=True)
        points[inside] = trials[inside]
        shares = np.clip(shares * np.where(inside, 1.3, 0.75)[:, None], 0.02, 0.7)
    points = problem.steps.drawn_in(points)
    points = points[(lengths(points) > 2 * NEAREST) & (lengths(points) < findings.reach + 1.5)]
    starts = points[np.argsort(lengths(points))][: effort.take(0.015) // (CHAIN_LENGTH + 1)]
    if not len(starts):
        return findings.adding(corners=points)
    # A corner is one point of its mode. Chains from it show the rest, though not what that weighs.
    filled = np.where(starts == 0, rng.standard_normal(starts.shape), starts)
    starts = np.where(problem.hits(filled)[:, None], filled, starts + 1e-9 * filled)
    states = walk_in_event(problem, starts, Kernel.untuned(problem, effort.jumps), rng)
    chains = Chains(states, log_probability=-math.inf if findings.chains else math.inf)
    return replace(findings, chains=(*findings.chains, chains)).adding(corners=points)


def _most_unlike(leads: Floats, count: int, samples: Floats) -> Floats:
    """Leads that are extreme in other coordinates than the samples are, or than one another."""

    def profiles(points: Floats) -> Floats:
        return unit_rows(np.maximum(np.hstack([points, -points]) - 1.5, 0))

    own, chosen = profiles(leads), []
    likeness = (own @ profiles(samples[:: len(samples) // 100 + 1]).T).max(axis=1, initial=0)
    # A lead that is extreme nearly everywhere is unlike all others, and says little.
    likeness += (handicaps := 0.5 * np.argsort(np.argsort(lengths(leads))) / len(leads))
    for _ in range(count):
        chosen.append(likeness.argmin())
        likeness = np.maximum(likeness, own @ own[chosen[-1]] + handicaps)
    return leads[chosen]
