"""From the likelihood ratios of independent draws to an estimate, and whether to trust it."""

import math

import numpy as np

from rareevent.arrays import Floats
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.trust import tail_index, weight_doubt, with_unseen_term
from rareevent.stats.weights import LogWeights

_ROUNDING = 1e-9  # in a log-weight
_FEWEST_EFFECTIVE = 25
_TOP = 10
_REMEDY = "Use more samples or a better proposal, or rareevent.probability."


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
    estimate = with_unseen_term(estimate, -1.5 / draws * estimate.scaled_value)
    for weights in weight_sets:
        if doubt := weight_doubt(weights, _REMEDY, fewest=_FEWEST_EFFECTIVE):
            return estimate.unreliable(*doubt)
        # The runs that miss are those that met no large weight, so allow for the one that the
        # fitted tail expects in every fourth run.
        if (index := tail_index(weights)) > 0:
            anchor = np.partition(weights.normalized, -_TOP - 1)[-_TOP - 1]
            share = anchor * ((4 * _TOP) ** index - 1)
            estimate = with_unseen_term(estimate, share * estimate.scaled_value)
    return estimate
