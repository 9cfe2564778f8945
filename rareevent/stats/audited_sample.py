"""A weighted sample of predicted scores, corrected by true ones at a random few of its rows."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.weighted_sample import WeightedSample

# What each draw adds to a sum, from its score and its row.
Payoff = Callable[[Floats, Ints], Floats]

_HIDDEN_SHARE = 0.3  # the relative error that much untested room adds
_MOST_SKEW = 0.4
_WIDEST_SPAN = 10.0  # of a reliable interval, as a factor


@dataclass(frozen=True, kw_only=True)
class AuditedSample(WeightedSample, tag="AuditedSample"):
    """A weighted sample of a surrogate's ``scores``, some of which were checked by true calls.

    Each row was audited with a known chance, so a sum over the surrogate's scores plus the
    Horvitz-Thompson sum of its errors is unbiased, however wrong the surrogate is.
    """

    chances: Floats
    audited: Ints
    true_scores: Floats  # of the audited rows
    # The scores plus errors as large as the audit found. They show what it could have missed.
    plausible_scores: Floats
    untested_share: float  # of the event: what such errors could hide where no audit goes

    def exceedance(self, level: float) -> Estimate:
        return self.mean(lambda scores, _: (scores >= level).astype(float), quantity="probability")

    def excess(self, level: float) -> Estimate:
        return self.mean(lambda scores, _: _excesses(scores, level), quantity="nonnegative")

    def conditional_mean(self, level: float) -> Estimate:
        return self._ratio(level, lambda scores, _: scores)

    def within(self, level: float, rows: Ints, values: Floats, **fields: Any) -> Estimate:
        """E[value; score >= level], from a value for each of ``rows``, and 0 for any other."""
        spread: Any = np.bincount(rows, values, len(self.scores))
        return self.mean(lambda scores, rows: np.where(scores >= level, spread[rows], 0), **fields)

    def given(self, level: float, rows: Ints, values: Floats, **fields: Any) -> Estimate:
        """The same, given that the score reaches the level."""
        spread: Any = np.bincount(rows, values, len(self.scores))
        return self._ratio(level, lambda _, rows: spread[rows], **fields)

    def _ratio(self, level: float, payoff: Payoff, **fields: Any) -> Estimate:
        def centred(centre: float) -> Estimate:
            return self.mean(lambda x, rows: np.where(x >= level, payoff(x, rows) - centre, 0))

        tail = self.exceedance(level)
        mean = centred(0.0).value / tail.value if tail.value else level
        if not math.isfinite(mean):
            return Estimate.from_samples([mean])
        error = centred(mean).standard_error / (tail.value or 1.0)
        freedom = tail.degrees_of_freedom
        ratio = Estimate(
            scaled_value=mean, scaled_error=error, degrees_of_freedom=freedom, **fields
        )
        return ratio if tail.reliable else ratio.unreliable(tail.status, tail.message)

    def ranked(self) -> tuple[Floats, Floats]:
        weights = self._weights
        moved = weights[self.audited] / self.chances[self.audited]
        scores = np.concatenate([self.scores, self.true_scores, self.scores[self.audited]])
        order = np.argsort(-scores, kind="stable")
        totals = np.cumsum(np.concatenate([weights, moved, -moved])[order])
        # Sorting makes the curve monotone, and is not misled by a brief, tall correction.
        return scores[order], np.log(np.sort(totals).clip(1e-300))

    def mean(self, payoff: Payoff, **fields: Any) -> Estimate:
        """E[payoff]. The error joins the pool's with the audit's, as seen or as was plausible."""
        rows, audited, weights = np.arange(len(self.scores)), self.audited, self._weights
        terms = weights * payoff(self.scores, rows)
        true = weights[audited] * payoff(self.true_scores, audited)
        plausible = np.nan_to_num(weights * payoff(self.plausible_scores, rows), posinf=0, neginf=0)
        scale = float(np.abs(terms).sum() + np.abs(true).sum())
        if not math.isfinite(scale):
            return Estimate.from_samples(
                np.append(terms, true)[~np.isfinite(np.append(terms, true))][:1]
            )
        if scale == 0:
            if not fields:  # a real quantity that is 0 throughout
                return Estimate(scaled_value=0.0, scaled_error=0.0)
            message = "No sample reached this level; run again with it as the threshold."
            nothing = Estimate(scaled_value=0.0, scaled_error=math.inf, **fields)
            return nothing.unreliable(Status.UNOBSERVED, message)
        totals = np.bincount(self.replicates, terms / scale) * self.replicate_count
        pooled = Estimate.from_samples(totals, log_scale=math.log(scale), **fields)
        corrections = (true - terms[audited]) / scale / self.chances[audited]
        seen = float(corrections**2 @ (1 - self.chances[audited]))
        unseen, third = _plausible_moments((plausible - terms) / scale, self.chances)
        value = pooled.scaled_value + float(corrections.sum())
        hidden = _HIDDEN_SHARE * value * self.untested_share / (1 + self.untested_share)
        error = math.sqrt(pooled.scaled_error**2 + max(seen, unseen) + hidden**2)
        estimate = dataclasses.replace(
            pooled,
            scaled_value=value,
            scaled_error=error,
            degrees_of_freedom=min(len(audited), self.replicate_count - 1),
            skewness=float(
                np.clip((third + hidden**3) / (error**3 + 1e-300), -_MOST_SKEW, _MOST_SKEW)
            ),
        )
        low, high = estimate.log_confidence_interval()
        is_clear = high - low < math.log(_WIDEST_SPAN)
        if estimate.quantity == "real" or (is_clear and self.untested_share < len(audited)):
            return estimate
        if estimate.scaled_value <= 0:
            estimate = dataclasses.replace(estimate, scaled_value=0.0)
        message = "The true calls cannot confirm the surrogate at this level; raise the budget."
        return estimate.unreliable(Status.TOO_FEW_SAMPLES, message)

    @property
    def _weights(self) -> Floats:
        return np.exp(self.log_weights) / self.replicate_count


def _excesses(scores: Floats, level: float) -> Floats:
    return np.subtract(scores, level, out=np.zeros(len(scores)), where=scores > level)


def _plausible_moments(changes: Floats, chances: Floats) -> tuple[float, float]:
    """The mean square and cube of the error that the audit would leave of these changes.

    The rows that an audit hardly ever visits leave their plain sum, and not a variance.
    """
    rows = np.flatnonzero(changes)
    sizes, chances = np.abs(changes[rows]), chances[rows]
    order = np.argsort(sizes / chances)
    sampled = np.append(0, np.cumsum((sizes**2 * (1 / chances - 1))[order]))
    unvisited = sizes.sum() - np.append(0, np.cumsum(sizes[order]))
    cut = int((sampled + unvisited**2).argmin())
    signed, chances = changes[rows][order], chances[order]
    third = signed[:cut] ** 3 @ (1 / chances[:cut] - 1) ** 2 + signed[cut:].sum() ** 3
    return float(sampled[cut] + unvisited[cut] ** 2), float(third)
