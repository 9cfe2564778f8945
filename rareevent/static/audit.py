"""Testing a fitted mixture against the hits and the estimate that other routes gave."""

import math

import numpy as np

from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.adaptation import Round
from rareevent.static.proposals.blend import Blend
from rareevent.static.search.exploration import Exploration
from rareevent.stats.status import Status

Doubt = tuple[Status, str]

MISSED: Doubt = (
    Status.ROUTES_DISAGREE,
    "The proposal misses part of the event that exploration found; raise the budget.",
)
_MISFIT: Doubt = Status.HEAVY_TAILED_WEIGHTS, "No proposal fitted the event well; raise the budget."
_TOLERATED_SHARE = 0.1  # less than this goes into the error bar


def audit(
    problem: StaticProblem, exploration: Exploration, fitted: Blend, last: Round
) -> Doubt | None:
    calls, climb = problem.simulator.remaining, exploration.climb
    if problem.is_probability:
        tolerated = max(0.7 * math.sqrt(last.second_moment / calls), _TOLERATED_SHARE)
        noise = climb.tolerance + 0.5 + 3 / math.sqrt(max(last.effective_size, 0.1))
        if climb.arrived and climb.log_probability > last.log_mean + noise:
            # If that were more than luck, the climb's hits would weigh more than the estimate.
            log_weight = np.quantile(fitted.proposal().log_weights(climb.points), 0.75)
            if log_weight > last.log_mean + math.log(10):
                return MISSED
        if missed_share(problem, exploration, fitted, last) > tolerated:
            return MISSED
    return _MISFIT if last.is_poor(calls, climb) else None


def missed_share(
    problem: StaticProblem, exploration: Exploration, fitted: Blend, last: Round
) -> float:
    """Roughly how much of the event the final draws would not reach; 0 if too little to tell."""
    calls, climb = problem.simulator.remaining, exploration.climb
    witnesses = [(exploration.held_out, min(exploration.stray_share, 1.0))]
    if climb.arrived and climb.log_probability > last.log_mean - math.log(10):
        witnesses.append((climb.points, 0.3))  # one lineage can fill much of a climb
    if not exploration.atlas.anchors or exploration.stray_share > 0.3:
        witnesses.append((exploration.fitted_strays, 0.3))
    # The final draws would seldom reach a point whose weight is this far above the mean.
    proposal, log_limit = fitted.proposal(), last.log_mean + math.log(calls / 6)
    shares = [
        weight * float((proposal.log_weights(points) > log_limit).mean())
        for points, weight in witnesses
        if len(points)
    ]
    # Counting the modes not yet listed is the cruder test, for when nothing else could cover them
    # or tell whether it does.
    is_witnessed = len(exploration.held_out) > 0 and exploration.stray_share > 0.3
    if not is_witnessed and fitted.rival_share < 0.5 and exploration.unseen_share > 0.05:
        shares.append(exploration.unseen_share)
    share = max(shares, default=0.0)
    return share if share > max(0.7 * math.sqrt(last.second_moment / calls), 0.01) else 0.0
