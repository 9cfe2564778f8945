"""The course of a run: stages of the pilot, then one final sample from what they froze."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rareevent.static.effort import Effort
from rareevent.static.final.final_sample import FinalSample
from rareevent.static.final.samplers import choose_sampler, judge
from rareevent.static.normal_space.normal_problem import NormalProblem
from rareevent.static.pilot.stages import Pilot, improve
from rareevent.static.planning import FIRST_BUDGET, Plan
from rareevent.static.tuning import Tuning
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status

LEAST_EFFORT = 480
_PILOT_SHARE = 0.7  # at most, of the calls left on a rung
_SETTLED_ERROR = 0.003  # a stage is skipped if the last one promises this
_MODE_CALLS = 200  # at most, kept for telling the modes apart


@dataclass(frozen=True)
class Solution:
    estimate: Estimate
    final: FinalSample
    pilot: Pilot


def solve(
    problem: NormalProblem,
    rng: np.random.Generator,
    plan: Plan | None = None,
    read: Callable[[FinalSample], Estimate] | None = None,
    tuning: Tuning | None = None,
) -> Solution:
    """The event's probability, or whatever ``read`` takes from the final sample.

    Only pilots decide how far to go, so the estimate is unbiased.
    """
    plan, pilot = plan or Plan(problem.budget), Pilot.before_any_call(problem)

    def error_at(calls: int) -> float:
        sampler = choose_sampler(problem, pilot, calls)
        return math.inf if sampler.doubt else sampler.error

    is_confirmed = False
    for rung in plan.rungs(problem):
        left = rung - problem.calls
        if left < max(LEAST_EFFORT, rung / 6):
            continue
        if not (is_confirmed and error_at(left) < _SETTLED_ERROR):
            former, pilot = pilot, improve(pilot, _effort(problem, rung, tuning or Tuning(), rng))
            is_confirmed = pilot.confirms(former)
        if not (pilot.findings.has_hits or pilot.is_common):
            problem.check_failures(np.empty(0), np.empty(0, bool), np.empty(0, bool))
        may_stop = is_confirmed or not plan.is_open
        if may_stop and plan.is_content(error_at, _final_calls(problem), rung):
            break
    calls = int(min(plan.wanted_calls(error_at, problem.remaining), _final_calls(problem)))
    sampler = choose_sampler(problem, pilot, calls)
    final = sampler.draw(calls, rng)
    estimate = read(final) if read else final.sample.exceedance(problem.threshold)
    return Solution(
        mark_shortfall(judge(estimate, final, sampler, pilot), plan, problem), final, pilot
    )


def _effort(problem: NormalProblem, rung: int, tuning: Tuning, rng: np.random.Generator) -> Effort:
    """Learning gains ever less from more calls, so the pilot's share falls as the budget grows."""
    left = rung - problem.calls
    calls = int(min(1.2 * left, rung * min(FIRST_BUDGET / rung, 1) ** 0.2))
    return Effort(problem, calls, problem.calls + int(_PILOT_SHARE * min(left, calls)), tuning, rng)


def _final_calls(problem: NormalProblem) -> int:
    return problem.remaining - min(problem.remaining // 50, _MODE_CALLS) * problem.is_probability


def mark_shortfall(estimate: Estimate, plan: Plan, problem: NormalProblem) -> Estimate:
    if not estimate.reliable or estimate.relative_error <= (plan.relative_error or math.inf):
        return estimate
    by_time = plan.time_limit is not None and problem.budget < plan.ceiling
    limit = "time_limit" if by_time else "budget"
    is_spent = problem.remaining <= 2 * _MODE_CALLS
    message = (
        f"The relative error is {estimate.relative_error:.2g}, short of {plan.relative_error:g}; "
        + (f"raise the {limit}." if is_spent else "the pilot expected less, so ask for less.")
    )
    status = Status.TIME_LIMIT if by_time else Status.BUDGET_EXHAUSTED
    return dataclasses.replace(estimate, status=status, message=message)
