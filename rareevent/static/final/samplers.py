"""Choosing, from the pilot alone, how the final sample is drawn; and judging what it gives."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from rareevent.static.final.final_sample import FinalSample, by_importance, by_splitting
from rareevent.static.normal_space.normal_problem import NormalProblem
from rareevent.static.normal_space.particles import CHAIN_LENGTH, ParticleRun
from rareevent.static.pilot.audit import Audit
from rareevent.static.pilot.stages import Pilot
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.trust import Doubt

_LEAST_CHAINS = 30
_AMPLE_WITNESSES = 200
_TOLERATED_SHARE = 0.35  # of the event, missed; less than this goes into the error bar
_WIDEST_WITNESSED = 0.45
_DISAGREEMENT = 3.0  # in standard errors
_MISSED: Doubt = (
    Status.ROUTES_DISAGREE,
    "The final sample misses part of the event that the pilot found; raise the budget.",
)
_NOT_REACHED: Doubt = (
    Status.LEVEL_NOT_REACHED,
    "The level was not reached, so only the upper bound holds. The event may be impossible; "
    "if not, raise the budget, or give a score that rises smoothly towards it.",
)


@dataclass(frozen=True)
class Sampler:
    """A frozen way to draw, with what the pilot expects of it for some number of calls."""

    draw: Callable[[int, np.random.Generator], FinalSample]
    error: float  # relative
    doubt: Doubt | None = None
    log_least: float = -math.inf  # what the pilot is sure of, to hold the estimate against
    is_witnessed: bool = False


def choose_sampler(problem: NormalProblem, pilot: Pilot, calls: int) -> Sampler:
    """The one with the least expected error, of those that are not in doubt."""
    audit, runs, samplers = pilot.audit, pilot.findings.runs, []
    floors = [run.log_probability - _tolerance(run) - 1 for run in runs]
    if audit is not None:
        samplers.append(_importance(problem, audit, calls))
        # Under a poor proposal a round's estimate is usually too low, and seldom too high.
        floors.append(audit.log_mean - 4 / math.sqrt(audit.size))
    for run in runs if problem.is_probability else ():
        if calls >= _LEAST_CHAINS * CHAIN_LENGTH * (len(run.stages) + 1):
            is_lost = run.log_probability + _tolerance(run) < max(floors)
            error = run.error(calls)
            draw = partial(by_splitting, problem, run)
            samplers.append(Sampler(draw, error, _MISSED if is_lost else None, max(floors)))
    if samplers:
        best = min(samplers, key=lambda each: (each.doubt is not None, each.error))
        # The particle routes lost those modes before the proposal did.
        is_partial = audit is not None and audit.lacks_found_modes
        return dataclasses.replace(best, doubt=_MISSED) if is_partial else best
    draw = partial(by_importance, problem, None)
    if pilot.plain is None or not pilot.plain.value:
        return Sampler(draw, math.inf, None if pilot.plain is None else _NOT_REACHED)
    return Sampler(draw, math.sqrt((1 / pilot.plain.value - 1) / calls))


def judge(estimate: Estimate, final: FinalSample, sampler: Sampler, pilot: Pilot) -> Estimate:
    """Mark the estimate if its own checks or the pilot's doubts call for that."""
    doubt = sampler.doubt
    if final.sample.method == "plain":
        if estimate.reliable or doubt is None:
            return estimate
        return dataclasses.replace(estimate, status=doubt[0], message=doubt[1])
    # The weights' tail only hints at mass not drawn. Witnesses measure it, for the error bar.
    is_measured = sampler.is_witnessed and estimate.relative_error < _WIDEST_WITNESSED
    if estimate.status is Status.HEAVY_TAILED_WEIGHTS and is_measured:
        estimate = dataclasses.replace(
            estimate, reliable=True, status=Status.SUCCESS, message="", log_bounds=None
        )
    if estimate.status is Status.UNOBSERVED:
        doubt = Status.NO_HIT, "No final draw reached the event; raise the budget."
    elif not estimate.reliable:
        doubt = doubt or (estimate.status, estimate.message)
    elif estimate.log_confidence_interval()[1] < sampler.log_least:
        doubt = _MISSED
    if doubt is None:
        return estimate
    bounds = None
    if estimate.quantity == "probability" and pilot.plain is not None:
        bounds = -math.inf, pilot.plain.log_confidence_interval(0.999)[1]
    return estimate.unreliable(*doubt, log_bounds=bounds)


def _importance(problem: NormalProblem, audit: Audit, calls: int) -> Sampler:
    missed = audit.missed_share(calls)

    def draw(calls: int, rng: np.random.Generator) -> FinalSample:
        return by_importance(
            problem, audit.choice.without_losers.with_lower_levels(), calls, rng, missed
        )

    # A variance that rests on a few hits is mostly too low.
    error = audit.error(calls) * (1 + 3 / audit.size)
    doubt = _MISSED if missed > _TOLERATED_SHARE else None
    return Sampler(draw, error, doubt, is_witnessed=len(audit.witnesses) >= _AMPLE_WITNESSES)


def _tolerance(run: ParticleRun) -> float:
    return _DISAGREEMENT * math.sqrt(run.log_variance)
