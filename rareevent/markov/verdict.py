"""From the replicates' outputs to an estimate, and whether its error bar can be believed."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rareevent.markov.guide.tilting import LEAST_SLICE_SHARE
from rareevent.markov.result import HittingEstimate, HittingTime
from rareevent.markov.steppers.loop import HIT, Stopped
from rareevent.markov.transitions import Arrays
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.trust import AnyEstimate, replicate_doubt, witness_doubt

MORE = "Raise the budget, or give a score that follows the way to the target more closely."
_UNSEEN = 0.3


def combine(outputs: list[Arrays], by_clock: bool = False) -> HittingEstimate:
    """The mean over all replicates, with the law of the hitting time."""
    estimates, time_sums, times, time_weights = (
        np.concatenate([output[name] for output in outputs])
        for name in ("estimates", "time_sums", "times", "time_weights")
    )
    fields = {"replicates": estimates, "work": sum(int(output["work"]) for output in outputs)}
    total = estimates.sum()
    if total > 0:
        steps, places = np.unique(times, return_inverse=True)
        mean = time_sums.sum() / total
        residuals = (time_sums - mean * estimates) / total
        fields["hitting_time"] = HittingTime(
            steps=steps,
            probabilities=np.bincount(places, time_weights) / total,
            mean=float(mean),
            by_clock=by_clock,
            mean_error=float(residuals.std(ddof=1) * math.sqrt(len(estimates))),
        )
    with np.errstate(divide="ignore"):
        estimate = HittingEstimate.from_log_samples(np.log(estimates), **fields)
    if total == 0:
        return estimate
    # Replicates that all agree still leave the doubt of one path in all those that hit.
    # Nor can a run see a route that has a minute share.
    hits = sum(int(output["hits"]) for output in outputs)
    least_error = estimate.scaled_value * max(1 / hits, _UNSEEN / math.sqrt(estimate.work + 1e4))
    # Paths that ran on without their tilts, for want of budget, may have missed all their worth.
    untilted = float(np.mean([output.get("untilted_worth", 0.0) for output in outputs]))
    least_error = max(least_error, estimate.scaled_value * untilted / (estimate.value + 1e-300))
    return replace(
        estimate,
        scaled_value=min(estimate.scaled_value, math.exp(min(-estimate.log_scale, 700))),
        scaled_error=max(estimate.scaled_error, least_error),
    )


def judge(estimate: HittingEstimate, rehearsed: float = 0.0) -> HittingEstimate:
    """The estimate, marked unreliable if it rests on too little or contradicts the rehearsal."""
    if not estimate.reliable:
        return estimate
    log_rehearsed = math.log(rehearsed) if rehearsed else -math.inf
    doubt = replicate_doubt(estimate.replicates, MORE) or witness_doubt(
        estimate, log_rehearsed, MORE
    )
    return estimate if doubt is None else estimate.unreliable(*doubt)


def with_unseen_slices(estimate: AnyEstimate, share: float) -> AnyEstimate:
    """The estimate, unreliable if much of it passed through slices of which some are unknown."""
    if share < LEAST_SLICE_SHARE:
        return estimate
    message = (
        "The target is reached by a rare outcome in the middle of a uniform's range, whose place "
        "moves with the state, and the pilot could not find it at every state. Test for the rare "
        "outcomes first, pick with rng.choice(p=...), or raise the budget."
    )
    return estimate.unreliable(Status.UNOBSERVED, message)


def with_cemetery(
    estimate: HittingEstimate, outputs: list[Arrays], endless: Estimate | None, can_end: bool
) -> HittingEstimate:
    """The estimate with the paths that outlasted the budget; ``endless`` counts plain ones."""
    unfinished, worth = (
        np.mean([output[name] for output in outputs]) for name in ("unfinished", "unfinished_worth")
    )
    if endless is not None and endless.value > 0:
        cemetery = endless.value if can_end else 1.0
        return truncated(estimate, cemetery, max(cemetery, endless.confidence_interval()[1]))
    # Where plain paths all end, stragglers that the guide rates far below the error bar are no
    # cause for doubt.
    tolerance = 0.3 * min(estimate.standard_error, estimate.value)
    if unfinished > 0 and (worth > tolerance or (endless is None and unfinished > 1e-3)):
        return truncated(estimate, unfinished, 5 * unfinished)
    return replace(estimate, cemetery=float(unfinished))


def truncated(estimate: HittingEstimate, cemetery: float, at_most: float) -> HittingEstimate:
    """The estimate with its interval stretched over a cemetery of up to ``at_most``."""
    estimate = replace(estimate, cemetery=float(min(cemetery, 1 - estimate.value)))
    low, high = estimate.bracket
    message = (
        f"Some paths had neither hit nor returned when the budget ran out, so the probability lies "
        f"between {low:.3g} and {high:.3g}. Raise the budget, set max_steps, or make returned "
        "cover the states from which the target is out of reach."
    )
    upper = math.log(estimate.confidence_interval()[1] + at_most)
    bounds = estimate.log_confidence_interval()[0], upper
    return estimate.unreliable(Status.TRUNCATED, message, log_bounds=bounds)


def level_not_reached(bound: HittingEstimate, level: float, threshold: float) -> HittingEstimate:
    """Zero, with the probability of the best level reached as an upper bound."""
    message = (
        f"The threshold {threshold:g} was not reached; the best score was {level:g}, and the upper "
        f"bound is the probability of that. The event may be impossible. {MORE}"
    )
    zero = HittingEstimate(
        scaled_value=0.0, scaled_error=math.inf, quantity="probability", cemetery=bound.cemetery
    )
    if bound.status is Status.TRUNCATED:
        message += " Some paths had not ended when the budget ran out; consider max_steps."
    bounds = -math.inf, bound.log_confidence_interval(0.99)[1]
    return zero.unreliable(Status.LEVEL_NOT_REACHED, message, log_bounds=bounds)


def decided_at_start(starts: Stopped, random_start: bool) -> HittingEstimate:
    """The estimate when no path takes a step."""
    hits = int((starts.outcomes == HIT).sum())
    time = HittingTime(steps=np.zeros(1, np.int64), probabilities=np.ones(1), mean=0, mean_error=0)
    fields: dict[str, Any] = {"hitting_time": time} if hits else {}
    if random_start:
        return HittingEstimate.from_hits(hits, len(starts.outcomes), **fields)
    message = "" if hits else (
        "No step was taken: max_steps is 0, or the start is late or counts as returned. For a "
        "cycle that leaves the return set and comes back, start one step outside it."
    )  # fmt: skip
    return HittingEstimate(
        scaled_value=float(hits),
        scaled_error=0.0,
        quantity="probability",
        message=message,
        **fields,
    )
