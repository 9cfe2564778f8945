"""The probability of one tail of a score, by islands of guided particles."""

import dataclasses
import math

import numpy as np

from rareevent.lm.events.guided.axis import Axis
from rareevent.lm.events.guided.campaign import Campaign
from rareevent.lm.events.guided.goals import Goal
from rareevent.lm.events.guided.judging import judged, plain_estimate
from rareevent.lm.events.guided.pilot import Pilot
from rareevent.lm.events.guided.stages import Stage
from rareevent.lm.events.guided.survey import Survey
from rareevent.lm.events.guided.tail import Tail
from rareevent.lm.events.result import TailEstimate, draw_examples
from rareevent.runtime.run import Run
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status

_LEARNING_SHARPNESS, _FINAL_SHARPNESS = 1.3, 2.5


def tail_probability(campaign: Campaign, tail: Tail, run: Run) -> TailEstimate:
    if not campaign.can_learn:
        return _result(campaign, tail, plain_estimate(tail, campaign.survey), campaign.survey, run)
    # Advice is about the event itself, and would mislead a search for its opposite.
    if tail(campaign.survey.scores).mean() <= (0.9 if campaign.problem.advisers else 0.5):
        return _rarer_side(campaign, tail, run)
    return _through_opposite(_rarer_side(campaign, tail.opposite(), run))


def _rarer_side(campaign: Campaign, tail: Tail, run: Run) -> TailEstimate:
    axis = Axis.fit(campaign.survey.scores, tail.sign, [tail.threshold])
    goal = Goal(float(axis(tail.threshold)), strict=tail.strict, sharpness=_LEARNING_SHARPNESS)
    pilot = campaign.pilot(axis)
    pilot.learn(goal, lambda stage: stage.estimate(tail(stage.scores)).relative_error)
    if not any(tail(stage.scores).any() for stage in pilot.stages):
        return _out_of_reach(campaign, tail, pilot, run)
    final = campaign.finish_guided(pilot, dataclasses.replace(goal, sharpness=_FINAL_SHARPNESS))
    return _result(campaign, tail, judged(tail, final, pilot.stages, campaign.survey), final, run)


def _out_of_reach(campaign: Campaign, tail: Tail, pilot: Pilot, run: Run) -> TailEstimate:
    """With nothing to guide by, fresh plain samples give the tightest bound that is sure."""
    final = campaign.finish_plainly(pilot)
    estimate = plain_estimate(tail, final)
    if not estimate.reliable:
        scores = np.concatenate([final.scores, *(stage.scores for stage in pilot.stages)])
        message = (
            f"The nearest score to {tail.threshold:g} that any search reached was "
            f"{tail.sign * (tail.sign * scores).max():g}, so only the upper bound holds. If the "
            "event is possible, raise the budget, or give a score that rises as it comes closer."
        )
        estimate = dataclasses.replace(estimate, status=Status.LEVEL_NOT_REACHED, message=message)
    return _result(campaign, tail, estimate, final, run)


def _result(
    campaign: Campaign, tail: Tail, estimate: Estimate, final: Stage | Survey, run: Run
) -> TailEstimate:
    hits = tail(final.scores)
    guided = isinstance(final, Stage)
    log_weights = final.log_weights[hits] if isinstance(final, Stage) else np.zeros(hits.sum())
    examples = draw_examples(
        campaign.problem.start,
        final.tokens[hits],
        final.scores[hits],
        log_weights,
        run.generator(),
    )
    estimate = dataclasses.replace(
        estimate, work=campaign.work, work_unit="tokens", provenance=run.provenance
    )
    return TailEstimate(
        **estimate.estimate_fields(),
        method="islands" if guided else "plain",
        examples=examples,
        pilot_work=campaign.work - final.work,
    )


def _through_opposite(opposite: TailEstimate) -> TailEstimate:
    """One minus the estimate."""
    complement = Estimate(**opposite.estimate_fields())
    if opposite.hits_and_trials is not None:
        misses, trials = opposite.hits_and_trials
        estimate = Estimate.from_hits(trials - misses, trials)
    else:
        with np.errstate(divide="ignore"):
            high, low = np.log1p(-np.array(opposite.confidence_interval()))
        estimate = Estimate(
            scaled_value=max(1 - opposite.value, 0.0),
            scaled_error=max(opposite.standard_error, math.ulp(0.5)),
            quantity="probability",
            degrees_of_freedom=opposite.degrees_of_freedom,
            skewness=-opposite.skewness,
            log_bounds=None if opposite.log_bounds is None else (float(low), float(high)),
            status=opposite.status,
            reliable=opposite.reliable,
            message=opposite.message,
        )
    kept = {name: getattr(opposite, name) for name in ("work", "work_unit", "provenance")}
    return dataclasses.replace(opposite, **estimate.estimate_fields() | kept, complement=complement)
