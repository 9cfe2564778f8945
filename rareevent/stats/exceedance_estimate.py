"""An event's probability, and what the same sample tells of the score's whole tail."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rareevent.arguments import as_fraction, as_number
from rareevent.arrays import Floats
from rareevent.stats.estimate import Estimate
from rareevent.stats.exceedance_curve import ExceedanceCurve
from rareevent.stats.status import Status
from rareevent.stats.weighted_sample import WeightedSample

_CURVE_POINTS = 60


@dataclass(frozen=True, kw_only=True, repr=False)
class ExceedanceEstimate(Estimate, tag="ExceedanceEstimate"):
    """An event's probability, with the law of the score around it.

    For a lower-tail event, "exceedance" and "beyond" mean falling to a level or below.
    """

    threshold: float
    tail: str
    failed_runs: int
    tail_sample: WeightedSample

    @property
    def method(self) -> str:
        """The route taken: "plain", "importance sampling", "splitting" or "surrogate"."""
        return self.tail_sample.method

    @property
    def reliability_index(self) -> Estimate:
        """The generalised index: how many standard deviations out a normal tail is as likely."""
        index, *ends = -special.ndtri_exp([min(self.log_value, 0), *self.log_confidence_interval()])
        if not (self.reliable and np.isfinite(ends).all()):
            status = self.status if not self.reliable else Status.TOO_FEW_SAMPLES
            message = self.message or "The probability is too near 0 or 1 to give an index."
            # At 0 or 1 the index is infinite, and the interval's finite end says more.
            nearest = next((each for each in (index, *ends) if np.isfinite(each)), 0.0)
            return Estimate(scaled_value=float(nearest), scaled_error=math.inf).unreliable(
                status, message
            )
        error = max(abs(end - index) for end in ends) / special.ndtri(0.975)
        return Estimate(scaled_value=float(index), scaled_error=float(error))

    def exceedance(self, level: float) -> Estimate:
        """The probability that the score reaches ``level``."""
        level = as_number("level", level)
        return self._qualify(
            self.tail_sample.exceedance(self._sign * level), f"exceedance({level})"
        )

    def exceedance_curve(self, levels: ArrayLike | None = None) -> ExceedanceCurve:
        """``exceedance`` at each level: by default, from the bulk to well past the threshold."""
        chosen = self._default_levels() if levels is None else np.asarray(levels, dtype=np.float64)
        chosen = chosen.reshape(-1)
        estimates = [self.exceedance(level) for level in chosen]
        if levels is None:  # stop where the samples give out
            beyond = self._sign * chosen > self._sign * self.threshold
            gaps = np.flatnonzero(beyond & [not estimate.reliable for estimate in estimates])
            estimates = estimates[: gaps.min(initial=len(estimates))]
        return ExceedanceCurve(levels=chosen[: len(estimates)], estimates=tuple(estimates))

    def quantile(self, probability: float) -> Estimate:
        """The level that the score reaches with the given probability, such as 1e-6."""
        log_probability = math.log(as_fraction("probability", probability))
        return self._oriented(
            self.tail_sample.quantile(log_probability), f"quantile({probability})"
        )

    def expected_shortfall(self, probability: float | None = None) -> Estimate:
        """The mean score in the event, or in the worst ``probability`` of all outcomes."""
        sample, name = self.tail_sample, f"expected_shortfall({probability})"
        if probability is None:
            return self._oriented(sample.conditional_mean(self._sign * self.threshold), name)
        quantile = sample.quantile(math.log(as_fraction("probability", probability)))
        if not quantile.reliable:
            return self._oriented(quantile, name)
        # In this form (Rockafellar and Uryasev) the quantile's own error cancels to first order.
        excess = sample.excess(quantile.value)
        return self._oriented(
            dataclasses.replace(
                excess,
                scaled_value=quantile.value + excess.value / probability,
                scaled_error=excess.standard_error / probability if excess.reliable else math.inf,
                log_scale=0.0,
                log_bounds=None,
                quantity="real",
            ),
            name,
        )

    def expected_excess(self, level: float | None = None) -> Estimate:
        """The mean distance of the score beyond ``level`` (the threshold), counting 0 for none."""
        level = self.threshold if level is None else as_number("level", level)
        return self._qualify(
            self.tail_sample.excess(self._sign * level), f"expected_excess({level})"
        )

    def details(self) -> str:
        lines = [str(self), f"method: {self.method}"]
        if self.failed_runs:
            lines.append(f"failed runs: {self.failed_runs:,}")
        if (index := self.reliability_index).reliable:
            lines.append(f"reliability index: {index.value_text()}")
        return "\n".join(lines)

    @property
    def _sign(self) -> float:
        return 1.0 if self.tail == "upper" else -1.0

    def _oriented(self, score: Estimate, name: str) -> Estimate:
        value, skewness = self._sign * score.scaled_value, self._sign * score.skewness
        return self._qualify(
            dataclasses.replace(score, scaled_value=value, skewness=skewness), name
        )

    def _qualify(self, reading: Estimate, name: str) -> Estimate:
        """A doubtful run spoils what is read from it, unless its draws were plain."""
        provenance = self.provenance and self.provenance.of_reading(name)
        reading = dataclasses.replace(reading, provenance=provenance)
        if self.reliable or self.method == "plain":
            return reading
        return reading.unreliable(self.status, self.message)

    def _default_levels(self) -> Floats:
        """Levels evenly spaced in reliability index, among those with enough samples beyond."""
        sample = self.tail_sample
        scores, log_tails = sample.ranked()
        rarest = log_tails[min(max(len(scores) // 400, 30), len(scores) - 1)]
        indices = np.linspace(0, -special.ndtri_exp(min(rarest, -1.0)), _CURVE_POINTS)
        ranks = np.searchsorted(log_tails, special.log_ndtr(-indices))
        levels = np.append(scores.take(ranks, mode="clip"), self._sign * self.threshold)
        return self._sign * np.unique(levels[np.isfinite(levels)])
