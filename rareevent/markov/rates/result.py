"""The answer to a question about a rate."""

from dataclasses import dataclass, field

import numpy as np

from rareevent.arrays import Floats
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result


@dataclass(frozen=True, kw_only=True)
class RateCurve(Result, tag="RateCurve"):
    """The answer at each of several thresholds, with its pointwise 95% interval."""

    levels: Floats = field(default_factory=lambda: np.empty(0))
    values: Floats = field(default_factory=lambda: np.empty(0))
    lower: Floats = field(default_factory=lambda: np.empty(0))
    upper: Floats = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, kw_only=True, repr=False)
class RateEstimate(Estimate, tag="RateEstimate"):
    """A mean hitting time or a stationary probability, with its curve over lower thresholds."""

    work_unit: str = "transitions"
    measure: str = ""  # what the value is, in words
    curve: RateCurve = field(default_factory=RateCurve)
    burn_in: int = 0  # steps of each replicate, before those that the rate was read from
    pilot_work: int = 0
    hint: str = ""

    def details(self) -> str:
        about = f"The {self.measure}, after a burn-in of {self.burn_in:,} steps."
        return "\n".join(filter(None, [str(self), about if self.burn_in else "", self.hint]))
