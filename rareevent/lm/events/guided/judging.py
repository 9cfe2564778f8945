"""Whether the final stage's estimate of a set of scores can be believed."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.lm.events.guided.stages import Stage
from rareevent.lm.events.guided.survey import Survey
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.trust import replicate_doubt
from rareevent.stats.weights import LogWeights, log_mean_exp

ScoreSet = Callable[[Floats], Bools]

# How far all stages together may lie above the final interval: unnoticed, and still believed.
_NOTICED, _BELIEVED = math.log(1.3), math.log(10)
_ADVICE = "Raise the budget, or pass a potential or a proposal model."


def judged(contains: ScoreSet, final: Stage, pilots: Sequence[Stage], survey: Survey) -> Estimate:
    """The final stage's estimate, checked against the plain survey and the pilot rounds.

    Each of those is unbiased too. They are noisy, but one that lies far above the final estimate
    has found a way into the set that the frozen guide misses.
    """
    plain = plain_estimate(contains, survey)
    log_totals = final.log_totals(contains(final.scores))
    estimate = Estimate.from_log_samples(log_totals)
    log_means = [plain.log_value, *(stage.log_mean(contains(stage.scores)) for stage in pilots)]
    work = np.array([survey.work, *(stage.work for stage in (*pilots, final))]) + 1.0
    log_pooled = log_mean_exp(np.log(work / work.mean()) + np.append(log_means, estimate.log_value))
    excess = log_pooled - estimate.log_confidence_interval()[1]
    bounds = (-math.inf, plain.log_confidence_interval()[1])
    if estimate.scaled_value == 0:
        message = f"No final particle got there, so only the upper bound holds. {_ADVICE}"
        return estimate.unreliable(Status.NO_HIT, message, log_bounds=bounds)
    if doubt := replicate_doubt(LogWeights(log_totals).scaled, _ADVICE):
        return estimate.unreliable(*doubt, log_bounds=bounds)
    if excess > _BELIEVED:
        message = f"Earlier, plainer samples found far more probability. {_ADVICE}"
        return estimate.unreliable(Status.ROUTES_DISAGREE, message, log_bounds=bounds)
    if excess > _NOTICED:
        return dataclasses.replace(estimate, log_bounds=(estimate.log_value, log_pooled + _NOTICED))
    # Islands that all agree have still seen only so many completions.
    least_error = estimate.scaled_value / len(final.scores)
    return dataclasses.replace(estimate, scaled_error=max(estimate.scaled_error, least_error))


def plain_estimate(contains: ScoreSet, survey: Survey) -> Estimate:
    return Estimate.from_hits(int(contains(survey.scores).sum()), len(survey.scores))
