"""The weighted scores of a run's final stage, and what can be read from them."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.stats.estimate import Estimate
from rareevent.stats.intervals import error_multiples
from rareevent.stats.result import Result
from rareevent.stats.status import Status
from rareevent.stats.trust import FEWEST_DRAWS, replicate_doubt, weight_doubt
from rareevent.stats.weights import LogWeights

_AMPLE_DRAWS = 40
_LEAST_FREEDOM = 3.0
_REMEDY = "Raise the budget."


@dataclass(frozen=True, kw_only=True)
class WeightedSample(Result, tag="TailSample"):
    """Scores with weights, in independent replicates.

    Within each replicate, the weights of the scores in any set add up to an unbiased estimate of
    that set's probability. Scores are oriented so that the event is the upper tail.
    """

    scores: Floats
    log_weights: Floats
    replicates: Ints
    replicate_count: int
    # The draws of "plain" and "importance sampling" count one by one. Those of any other method,
    # such as "splitting", may be related within a replicate.
    method: str
    missed_share: float = 0.0  # of the event, that the proposal may lack; it widens every error

    def exceedance(self, level: float) -> Estimate:
        """P(score >= level)."""
        rows = self.scores >= level
        if self.method == "plain":
            return Estimate.from_hits(int(rows.sum()), len(rows))
        return self.total(rows, np.ones(rows.sum()), quantity="probability")

    def total(self, rows: Bools, values: Floats, **fields: Any) -> Estimate:
        """E[value; rows], from one value for each chosen row."""
        if not rows.any():
            message = "No sample reached this level; run again with it as the threshold."
            nothing = Estimate(scaled_value=0.0, scaled_error=math.inf, **fields)
            return nothing.unreliable(Status.UNOBSERVED, message)
        weights = LogWeights(self.log_weights[rows])
        sums = np.bincount(self.replicates[rows], weights.scaled * values, self.replicate_count)
        estimate = Estimate.from_samples(sums, log_scale=float(weights.log_weights.max()), **fields)
        if estimate.status is Status.INFINITE:
            return estimate
        if estimate.scaled_error == estimate.scaled_value == 0:
            return estimate
        if self.method != "importance sampling":
            doubt = replicate_doubt(np.asarray(sums, dtype=np.float64), _REMEDY)
        else:
            with np.errstate(divide="ignore"):
                terms = LogWeights(weights.log_weights + np.log(np.abs(values)))
            doubt = weight_doubt(terms, _REMEDY, ample=_AMPLE_DRAWS)
            # A variance that rests on a few large terms has few degrees of freedom.
            freedom = max(LogWeights(2 * terms.log_weights).effective_size / 2, _LEAST_FREEDOM)
            freedom = min(freedom, estimate.degrees_of_freedom)
            error = math.hypot(estimate.scaled_error, self.missed_share * estimate.scaled_value)
            estimate = dataclasses.replace(estimate, degrees_of_freedom=freedom, scaled_error=error)
        return estimate if doubt is None else estimate.unreliable(*doubt)

    def ranked(self) -> tuple[Floats, Floats]:
        """The scores from the highest down, and the log probability of reaching each."""
        order = np.argsort(-self.scores, kind="stable")
        log_totals = np.logaddexp.accumulate(self.log_weights[order])
        return self.scores[order], log_totals - math.log(self.replicate_count)

    def quantile(self, log_probability: float) -> Estimate:
        """The level reached with the given probability; its interval inverts the curve's."""
        scores, log_tails = self.ranked()

        def level_at(log_tail: float, nudge: int = 0) -> float:
            return float(scores.take(np.searchsorted(log_tails, log_tail) + nudge, mode="clip"))

        level = level_at(log_probability)
        tail = self.exceedance(level)
        beyond_reach = log_probability < log_tails[0] + math.log(FEWEST_DRAWS)
        if not tail.reliable or beyond_reach or not math.isfinite(level):
            message = (
                "Too few samples lie beyond this quantile; run again with a threshold near it."
            )
            return Estimate(scaled_value=level, scaled_error=math.inf).unreliable(
                Status.TOO_FEW_SAMPLES, message
            )
        slack = max(abs(end - tail.log_value) for end in tail.log_confidence_interval())
        width = level_at(log_probability - slack, -1) - level_at(log_probability + slack, 1)
        multiple = error_multiples(0.95, tail.degrees_of_freedom, 0.0)[0]
        return Estimate(
            scaled_value=level,
            scaled_error=width / (2 * multiple),
            degrees_of_freedom=tail.degrees_of_freedom,
        )

    def excess(self, level: float) -> Estimate:
        """E[max(score - level, 0)]."""
        rows = self.scores >= level
        scores = self.scores[rows]  # an infinite score may equal an infinite level
        excesses = np.subtract(scores, level, out=np.zeros(len(scores)), where=scores > level)
        return self.total(rows, excesses, quantity="nonnegative")

    def conditional_mean(self, level: float) -> Estimate:
        """E[score | score >= level]."""
        tail, rows = self.exceedance(level), self.scores >= level
        if not rows.any():
            return Estimate(scaled_value=level, scaled_error=math.inf).unreliable(
                tail.status, tail.message
            )
        scores, weights = self.scores[rows], LogWeights(self.log_weights[rows]).scaled
        if not np.isfinite(scores).all():
            return Estimate.from_samples(scores[~np.isfinite(scores)][:1])
        mean = replicated_mean(scores, weights, self.replicates[rows], self.replicate_count)
        checked = self.excess(level) if tail.reliable and math.isfinite(level) else tail
        return mean if checked.reliable else mean.unreliable(checked.status, checked.message)


def replicated_mean(
    values: Floats | Bools, weights: Floats, replicates: Ints, count: int, **fields: Any
) -> Estimate:
    """A weighted mean, with the error of a ratio of sums over independent replicates."""
    mean = float(np.average(values, weights=weights))
    residuals = np.bincount(replicates, weights * np.subtract(values, mean), count)
    return Estimate.from_samples(mean + residuals * count / weights.sum(), **fields)
