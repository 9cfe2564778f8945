"""What FORM and SORM return."""

import math
from dataclasses import dataclass
from typing import Any

from scipy import special

from rareevent.arrays import Floats
from rareevent.runtime.evaluations import Evaluations
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result

_SUMMARY_ROWS = 10


class ApproximationError(ValueError):
    """FORM or SORM does not apply to this problem, or found no design point."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Approximation(Result, tag="Approximation"):
    """What FORM or SORM gives. It has no error bar, and knows of one design point only.

    ``reliability_index`` is that point's distance from the origin of standard normal space, and is
    negative if the origin lies in the event. ``probabilities`` has the value of each formula.
    """

    method: str
    log_probability: float
    probabilities: dict[str, float]
    reliability_index: float
    names: tuple[str, ...]
    design_point: Floats  # in the user's units
    normal_point: Floats
    importance: dict[str, float]
    curvatures: Floats  # for SORM; positive where the event is smaller than the half-space
    calls: int
    gradient_calls: int
    evaluations: Evaluations
    provenance: Provenance

    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)

    @property
    def generalised_index(self) -> float:
        """How many standard deviations out a normal tail is as likely."""
        return float(-special.ndtri_exp(self.log_probability))

    def readings(self) -> dict[str, Any]:
        return {"probability": self.probability, "generalised_index": self.generalised_index}

    def to_dict(self) -> dict[str, Any]:
        return self.readings() | super().to_dict()

    def __str__(self) -> str:
        return (
            f"about {self.probability:.3g} by {self.method}, an approximation with no error bar "
            f"(index {self.reliability_index:.4f}, {self.calls:,} calls)"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def details(self) -> str:
        values = dict(zip(self.names, self.design_point, strict=True))
        leading = sorted(self.names, key=lambda name: -self.importance[name])[:_SUMMARY_ROWS]
        formulas = ", ".join(f"{name} {value:.4g}" for name, value in self.probabilities.items())
        rows = [f"  {self.importance[name]:6.1%}  {name}={values[name]:.5g}" for name in leading]
        return "\n".join(
            [str(self), f"formulas: {formulas}", "importance and design point:", *rows]
        )
