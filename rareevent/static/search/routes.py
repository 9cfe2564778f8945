"""Sending particles to the event, by rising levels and by annealed inputs."""

import math
from dataclasses import replace

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.effort import Effort
from rareevent.static.findings import Chains, Findings
from rareevent.static.normal_space.particles import (
    CHAIN_LENGTH,
    AnnealedInputs,
    ParticleRun,
    RisingLevels,
    walk_in_event,
)
from rareevent.static.search.design_points import find_design_points, is_apart

_LEVELS_ALLOWED = 16
_DEEPEST_ANNEALING = -50.0
_LEAST_CHAINS = 5
_POPULATION_FLOATS = 4_000_000
AMPLE_EFFORT = 12_000  # below it, a second route to an event already reached is not worth its calls


def population_size(effort: Effort, share: float) -> int:
    size = min(share * effort.calls, _POPULATION_FLOATS / effort.problem.dimension)
    return CHAIN_LENGTH * max(round(size / CHAIN_LENGTH), _LEAST_CHAINS)


def raise_levels(effort: Effort, findings: Findings, plain: tuple[Floats, Floats]) -> Findings:
    """From a plain sample with its scores."""
    if not effort.tuning.rising_levels:
        return findings
    allowance = effort.take(_LEVELS_ALLOWED * effort.tuning.rising_levels)
    return _send(effort, findings, RisingLevels(effort.problem), len(plain[1]), allowance, plain)


def anneal_inputs(effort: Effort, findings: Findings) -> Findings:
    share = effort.tuning.annealing * (1 if findings.runs else 1.5)
    if not share or findings.inflation == 1 or not _needs_annealing(effort, findings):
        return findings
    ladder = AnnealedInputs(effort.problem, 1.3 * findings.inflation)
    allowance = effort.take(_LEVELS_ALLOWED * share)
    size = population_size(effort, allowance / _LEVELS_ALLOWED / effort.calls)
    return _send(effort, findings, ladder, size, allowance)


def is_mapped(findings: Findings, apart: float = 0.03) -> bool:
    """Whether all but that share of the hits lie in modes that have a design point."""
    hits = findings.leads, findings.samples
    return all(is_apart(x, findings.design_points).sum() <= apart * len(x) for x in hits)


def _needs_annealing(effort: Effort, findings: Findings) -> bool:
    """Whether it could show anything new, for its calls."""
    problem = effort.problem
    if is_mapped(findings) or -math.inf < findings.log_probability < _DEEPEST_ANNEALING:
        return False
    # Its chains mix the more slowly the more continuous inputs there are.
    continuous = problem.dimension - len(problem.steps.columns)
    is_known = findings.runs or (len(findings.design_points) and effort.calls < AMPLE_EFFORT)
    return not is_known or effort.calls >= max(AMPLE_EFFORT, 500 * continuous)


def search_harder(effort: Effort, findings: Findings) -> Findings:
    """With no hit yet: fewer particles up more levels, and under wider laws."""
    size = population_size(effort, 0.005)
    for scale in (1.0, 3.0, 12.0):
        if not findings.has_hits:
            ladder = RisingLevels(effort.problem, scale)
            findings = _send(effort, findings, ladder, size, effort.take(0.2))
            findings = find_design_points(effort, findings)
    return findings


def seek_threshold(effort: Effort, plain: tuple[Floats, Floats]) -> float:
    """For a mean with no event: the size of payoff at which size x probability peaks."""
    problem, size = effort.problem, len(plain[1])
    limit = problem.calls + effort.take(0.22) - size

    def log_products(run: ParticleRun) -> Floats:
        levels = [stage.level for stage in run.stages]
        return np.log(np.maximum(levels, 1e-300)) + run.log_probabilities

    def is_over(run: ParticleRun) -> bool:
        return problem.calls > limit or log_products(run)[-1] < log_products(run).max() - 3

    run = ParticleRun.on(RisingLevels(problem), effort.jumps).run(size, effort.rng, is_over, plain)
    return max(run.stages[np.argmax(log_products(run))].level, math.ulp(0.0))


def _send(
    effort: Effort,
    findings: Findings,
    ladder: RisingLevels,
    size: int,
    allowance: int,
    first: tuple[Floats, Floats] | None = None,
) -> Findings:
    problem, rng = effort.problem, effort.rng
    limit = problem.calls + allowance - 2 * size
    if limit < problem.calls:
        return findings
    run = ParticleRun.on(ladder, effort.jumps)
    run.run(size, rng, lambda _: problem.calls > limit, first)
    last, is_annealed = run.stages[-1], isinstance(ladder, AnnealedInputs)
    if not run.arrived or not (is_annealed or ladder.scale == 1):
        found = last.heights > -math.inf if is_annealed else last.heights >= problem.threshold
        return findings.adding(leads=ladder.points(run.states[found], last.heights[found])[::4])
    starts = rng.permutation(run.survivors)
    starts = starts[np.arange(size // CHAIN_LENGTH) % len(starts)]
    chains = Chains(walk_in_event(problem, starts, run.kernel, rng), run.log_probability)
    return replace(findings, runs=(*findings.runs, run), chains=(chains, *findings.chains))
