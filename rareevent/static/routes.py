"""The course of a run: explore, fit, choose a route, and draw the final sample."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rareevent.arrays import Ints
from rareevent.runtime.run import Run
from rareevent.smc.draws import normal_points
from rareevent.static import fallback
from rareevent.static.audit import MISSED, Doubt, audit, missed_share
from rareevent.static.planning import LEAST_EFFORT, Plan
from rareevent.static.problem import StaticProblem
from rareevent.static.production import REPLICATES, Production, produce
from rareevent.static.proposals.adaptation import adapt
from rareevent.static.proposals.blend import Blend
from rareevent.static.proposals.cut_sets import CutSets
from rareevent.static.proposals.groups import Group, fit_groups
from rareevent.static.proposals.mixture import Mixture, Part
from rareevent.static.search.exploration import Exploration, explore, population_size
from rareevent.static.search.first_hits import seek_threshold
from rareevent.static.search.subset_simulation import Climb
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status

_COMMON = 0.25  # from here on plain sampling is about as good as any
_TIMING_DRAWS = 16
_SIZING_DRAWS = 1_024
_RETRY_FACTOR = 5
_CUT_SET_VARIANCE = 1.0  # of one draw, relative; at most about this
_NOT_REACHED = (
    "The level was not reached, so only the upper bound holds. The event may be impossible; "
    "if not, raise the budget, or give a score that rises smoothly towards it."
)


@dataclass(frozen=True)
class Route:
    """What the pilot decided. With no fitted mixture or cut sets the final draws are plain."""

    relative_variance: float = math.inf  # of one final draw
    fitted: Blend | None = None
    exploration: Exploration | None = None
    doubt: Doubt | None = None
    splitting: Climb | None = None  # gives the levels, if the final draws are to split
    log_bound: float = 0.0  # a limit on the probability that holds whatever else went wrong
    log_least: float = -math.inf  # what the pilot found, to hold splitting against
    missed: float = 0.0  # a small share of the event that the fitted mixture may lack
    cut_sets: CutSets | None = None
    groups: Mixture[Group] | None = None

    def proposal(self) -> Mixture[Any] | None:
        if self.groups is not None:
            return self.groups
        if self.cut_sets is not None:
            return self.cut_sets.proposal()
        return None if self.fitted is None else self.fitted.proposal(with_lower_levels=True)


def solve(
    problem: StaticProblem, plan: Plan, run: Run, read: Callable[[Production], Estimate]
) -> tuple[Estimate, Production, Route]:
    """The estimate that ``read`` takes from the final sample, with what lies behind it."""
    rng, simulator = run.generator(), problem.simulator
    route = _pilot(problem, plan, run, rng)
    wanted = plan.wanted_draws(route.relative_variance)
    if plan.relative_error is not None and wanted > 4 * _SIZING_DRAWS and not route.splitting:
        # Evenly spread draws beat the pilot's variance by an amount that only a rehearsal shows.
        draws = int(max(min(wanted, plan.affordable(run, simulator.calls)) / 25, _SIZING_DRAWS))
        if plan.affordable(run, simulator.calls) > 10 * draws:
            rehearsal = read(_final_sample(problem, route, draws, rng))
            wanted = min(wanted, plan.wanted_draws(draws * rehearsal.relative_error**2))
    while True:
        affordable = plan.affordable(run, simulator.calls)
        # A few calls are left for telling the modes apart.
        affordable -= min(affordable // 50, 200) if problem.is_probability else 0
        draws = int(min(wanted, max(affordable, min(2 * REPLICATES, simulator.remaining))))
        production = _final_sample(problem, route, draws, rng)
        production.check_failures(problem)
        estimate = _judge(read(production), production, route)
        if plan.relative_error is None or estimate.relative_error <= plan.relative_error:
            break
        # The pilot was too hopeful. Fresh draws replace these, so that none was stopped early.
        wanted = max(plan.wanted_draws(draws * estimate.relative_error**2), 2 * draws)
        if plan.affordable(run, simulator.calls) < 1.5 * draws:
            estimate = _mark_stopped(estimate, plan, simulator.remaining < 1.5 * draws)
            break
    return estimate, production, route


def _pilot(problem: StaticProblem, plan: Plan, run: Run, rng: np.random.Generator) -> Route:
    """Explore and fit, again with more effort while that fails and calls are plentiful."""
    simulator, dimension = problem.simulator, problem.dimension
    if plan.time_limit is not None:
        for _ in range(2 if plan.budget > 4 * _TIMING_DRAWS else 0):
            problem.scores(normal_points(_TIMING_DRAWS, dimension, rng))
            if plan.affordable(run, simulator.calls) < 4 * _TIMING_DRAWS:
                break
    effort = min(plan.first_effort(dimension), plan.affordable(run, simulator.calls))
    if effort < LEAST_EFFORT:
        return Route()
    while True:
        problem.restart_count()
        route = _choose_route(problem, effort, rng)
        more = min(_RETRY_FACTOR * effort, plan.most_effort(dimension))
        more = min(more, plan.affordable(run, simulator.calls))
        if (route.doubt is None and not route.missed) or more < 2 * effort:
            return route
        effort = more


def _choose_route(problem: StaticProblem, effort: int, rng: np.random.Generator) -> Route:
    size = population_size(effort)
    points = normal_points(size, problem.dimension, rng)
    climb = Climb(points, problem.calibrate(points))
    plain = Estimate.from_hits(int(np.sum(climb.scores >= problem.threshold)), size)
    log_bound = plain.log_confidence_interval(0.999)[1]
    if problem.seeks_threshold:
        seek_threshold(problem, climb, effort, rng)
    elif problem.is_probability and plain.value >= _COMMON:
        return Route(relative_variance=1 / plain.value - 1)
    exploration = explore(problem, climb, effort, rng)
    if isinstance(exploration, CutSets):
        return Route(_CUT_SET_VARIANCE, cut_sets=exploration, log_bound=log_bound)
    if isinstance(exploration, list):
        return _by_groups(problem, exploration, climb, effort, log_bound, rng)
    if not exploration.found_hits:
        return Route(exploration=exploration, doubt=(Status.LEVEL_NOT_REACHED, _NOT_REACHED))
    fitted, rounds = adapt(problem, exploration, effort, rng, partial(audit, problem, exploration))
    doubt = audit(problem, exploration, fitted, last := rounds[-1])
    if doubt is not None and fallback.may_replace(problem, climb, last.log_mean):
        # Under a poor proposal a round's estimate is usually too low, and seldom too high.
        log_least = float(np.median([each.log_mean for each in rounds]))
        return Route(climb.call_variance, fitted, exploration, doubt, climb, log_bound, log_least)
    missed = missed_share(problem, exploration, fitted, last) if problem.is_probability else 0.0
    return Route(last.second_moment, fitted, exploration, doubt, None, log_bound, missed=missed)


def _by_groups(
    problem: StaticProblem,
    groups: list[Ints],
    climb: Climb,
    effort: int,
    log_bound: float,
    rng: np.random.Generator,
) -> Route:
    missed = []

    def solve_one(own: StaticProblem, share: int) -> Mixture[Part] | None:
        route = _choose_route(own, share, rng)
        if route.doubt == MISSED:
            return None
        missed.append(route.missed)
        return route.proposal()

    fit = fit_groups(problem, groups, effort, solve_one, rng)
    log_found = -math.inf if fit is None else fit.log_probability
    log_climbed = climb.log_probability - climb.tolerance - 1 if climb.arrived else -math.inf
    if fit is not None and log_found > log_climbed:
        return Route(fit.second_moment, log_bound=log_bound, missed=max(missed), groups=fit.mixture)
    splitting = climb if fallback.may_replace(problem, climb, log_found) else None
    return Route(climb.call_variance, doubt=MISSED, splitting=splitting, log_bound=log_bound)


def _final_sample(
    problem: StaticProblem, route: Route, draws: int, rng: np.random.Generator
) -> Production:
    if route.splitting and fallback.can_split(route.splitting, draws):
        return fallback.split(problem, route.splitting, draws, rng)
    return produce(problem, route.proposal(), draws, rng, route.missed)


def _judge(estimate: Estimate, production: Production, route: Route) -> Estimate:
    """Mark the estimate if its own checks or the pilot's doubts call for that."""
    method, doubt = production.sample.method, route.doubt
    if method == "plain":
        if estimate.reliable or doubt is None:
            return estimate
        return dataclasses.replace(estimate, status=doubt[0], message=doubt[1])
    # Whether the weights are heavy is better judged on the larger, final sample.
    if method == "splitting" or doubt is None or doubt[0] is Status.HEAVY_TAILED_WEIGHTS:
        if estimate.reliable and estimate.log_confidence_interval()[1] >= route.log_least:
            return estimate
        doubt = doubt or (estimate.status, estimate.message)
        if estimate.status is Status.UNOBSERVED:
            doubt = Status.NO_HIT, "No final draw reached the event; raise the budget."
    bounds = (-math.inf, route.log_bound) if estimate.quantity == "probability" else None
    return estimate.unreliable(*doubt, log_bounds=bounds)


def _mark_stopped(estimate: Estimate, plan: Plan, by_budget: bool) -> Estimate:
    if not estimate.reliable:
        return estimate
    status, limit = (
        (Status.BUDGET_EXHAUSTED, "budget") if by_budget else (Status.TIME_LIMIT, "time_limit")
    )
    message = (
        f"The {limit} stopped the run at a relative error of {estimate.relative_error:.2g}, "
        f"short of {plan.relative_error:g}; raise it."
    )
    return dataclasses.replace(estimate, status=status, message=message)
