"""The probability of reaching each of several levels."""

from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result


@dataclass(frozen=True, kw_only=True)
class ExceedanceCurve(Result, tag="ExceedanceCurve"):
    """The probability of reaching each level, with pointwise intervals."""

    levels: Floats
    estimates: tuple[Estimate, ...]

    @property
    def probabilities(self) -> Floats:
        return np.array([estimate.value for estimate in self.estimates])

    @property
    def log_probabilities(self) -> Floats:
        return np.array([estimate.log_value for estimate in self.estimates])

    @property
    def reliable(self) -> Bools:
        return np.array([estimate.reliable for estimate in self.estimates])

    def confidence_intervals(self, level: float = 0.95) -> Floats:
        """One row of limits for each level."""
        return np.array([estimate.confidence_interval(level) for estimate in self.estimates])

    def log_confidence_intervals(self, level: float = 0.95) -> Floats:
        return np.array([estimate.log_confidence_interval(level) for estimate in self.estimates])

    def details(self) -> str:
        rows = zip(self.levels, self.estimates, strict=True)
        return "\n".join(f"{level:>12.6g}  {estimate}" for level, estimate in rows)
