"""From the likelihood ratios of independent draws to an estimate, and whether to trust it."""

import dataclasses
import math

import numpy as np

from rareevent.arrays import Floats
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.weights import LogWeights

_ROUNDING = 1e-9  # in a log-weight
_FEWEST_EFFECTIVE = 25
_TOP = 10
_HILL_MARGIN = 2.4  # Hill's index from the top ten is too low by this factor once in 100 runs
_REMEDY = "use more samples or a better proposal, or rareevent.probability."


def ordinary_estimate(hit_logs: Floats, draws: int, is_ideal: bool) -> Estimate:
    """The mean weight. ``is_ideal`` says that the proposal is the inputs given the event."""
    hits = len(hit_logs)
    if not hits:
        return _no_hit()
    weights = LogWeights(hit_logs)
    if np.ptp(hit_logs) < _ROUNDING:
        log_weight = float(hit_logs[0])
        if is_ideal and hits == draws:
            rounding = 1e-14 * (10 + abs(log_weight))
            return Estimate(
                scaled_value=1.0,
                scaled_error=rounding,
                log_scale=log_weight,
                quantity="probability",
            )
        if hits >= _FEWEST_EFFECTIVE:
            slack = (log_weight, log_weight + _ROUNDING) if hits == draws else None
            return Estimate.from_hits(hits, draws, log_scale=log_weight, log_bounds=slack)
    estimate = Estimate.from_log_samples(np.append(hit_logs, np.full(draws - hits, -np.inf)))
    return _judged(estimate, draws, weights)


def self_normalized_estimate(hit_logs: Floats, miss_logs: Floats, draws: int) -> Estimate:
    """The hits' share of all the weight, with the error of its linear approximation."""
    if not len(hit_logs):
        return _no_hit()
    hits, everything = LogWeights(hit_logs), LogWeights(np.append(hit_logs, miss_logs))
    influence = np.zeros(draws)
    influence[: len(hits)] = hits.normalized
    influence[: len(everything)] -= everything.normalized
    estimate = Estimate.from_samples(
        1 + draws * influence,
        log_scale=hits.log_total - everything.log_total,
        quantity="probability",
    )
    return _judged(estimate, draws, hits, everything)


def _no_hit() -> Estimate:
    return Estimate(scaled_value=0.0, scaled_error=math.inf, quantity="probability").unreliable(
        Status.NO_HIT,
        "No draw reached the event; move the proposal towards it, or use rareevent.probability.",
    )


def _judged(estimate: Estimate, draws: int, *weight_sets: LogWeights) -> Estimate:
    # Even when the draws agree, a share 3 / draws of the proposal may lie unseen outside the event.
    estimate = _with_unseen_draw(estimate, -1.5 / draws)
    for weights in weight_sets:
        if (size := weights.effective_size) < _FEWEST_EFFECTIVE:
            few_hits = len(weights) < 4 * _FEWEST_EFFECTIVE
            return estimate.unreliable(
                Status.TOO_FEW_SAMPLES if few_hits else Status.HEAVY_TAILED_WEIGHTS,
                f"The estimate rests on about {size:.1f} of the draws; {_REMEDY}",
            )
        top = np.sort(np.partition(weights.normalized, -_TOP - 1)[-_TOP - 1 :])
        # Bounded weights can fit a heavy tail too, but their very largest lie close together.
        index = min(weights.tail_index(), _HILL_MARGIN * float(np.log(top[1:] / top[0]).mean()))
        if index > min(max(1 - 1.35 / math.log10(len(weights)), 0.5), 0.62):
            return estimate.unreliable(
                Status.HEAVY_TAILED_WEIGHTS,
                f"The largest weights have a tail index of {index:.2f}; {_REMEDY}",
            )
        # The runs that miss are those that met no large weight, so allow for the one that the
        # fitted tail expects in every fourth run.
        if index > 0:
            estimate = _with_unseen_draw(estimate, top[0] * ((4 * _TOP) ** index - 1))
    return estimate


def _with_unseen_draw(estimate: Estimate, share: float) -> Estimate:
    """The error and skewness, had one more draw moved the estimate by this share."""
    shift = share * estimate.scaled_value
    error = math.hypot(estimate.scaled_error, shift)
    skewness = estimate.skewness * (estimate.scaled_error / error) ** 3 + (shift / error) ** 3
    return dataclasses.replace(estimate, scaled_error=error, skewness=skewness)
