"""The result of ``probability``: the estimate, and all else that the same run tells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from rareevent.arrays import Floats, Ints
from rareevent.runtime.evaluations import Evaluations
from rareevent.static.inputs.input_laws import InputLaws
from rareevent.static.inputs.joint import Inputs
from rareevent.static.readings.modes import FailureMode
from rareevent.static.readings.reweighting import (
    FragilityCurve,
    SampledEvent,
    fragility,
    probability_under,
)
from rareevent.static.readings.sensitivities import Sensitivities, sensitivities
from rareevent.stats.estimate import Estimate
from rareevent.stats.exceedance_estimate import ExceedanceEstimate
from rareevent.stats.result import Result

_SUMMARY_ROWS = 5


@dataclass(frozen=True, kw_only=True)
class EventSamples(Result, tag="EventSamples"):
    """Samples of the inputs given the event, in the user's units. The weights sum to 1.

    On the surrogate route most scores are predicted, and a sample of weight 0 is a near miss that
    only serves the error bars.
    """

    points: Floats
    weights: Floats
    scores: Floats
    modes: Ints  # each sample's index in the result's modes
    rows: Ints | None = None  # and its row in the result's tail_sample

    def __len__(self) -> int:
        return len(self.weights)


@dataclass(frozen=True, kw_only=True, repr=False)
class ProbabilityEstimate(ExceedanceEstimate, tag="ProbabilityEstimate"):
    """An event's probability, with its modes, its samples and how it depends on the inputs.

    The readings call the score no more. They need the run's ``inputs`` again only where a law is
    not one of the named families of ``scipy.stats``, since a result holds no code.
    """

    names: tuple[str, ...]
    modes: tuple[FailureMode, ...]
    importance: dict[str, Estimate]
    samples: EventSamples
    laws: InputLaws | None = None
    evaluations: Evaluations | None = None  # every call of a small run, to give to a later one

    def sensitivities(self, *, own_parameters: bool = False, inputs: Any = None) -> Sensitivities:
        """The derivative and elasticity of the probability in each input's mean and ``std``.

        With ``own_parameters``, or for a discrete law, they are in scipy's parameters.
        """
        return sensitivities(self._event(inputs), own_parameters)

    def probability_under(self, laws: Mapping[str, Any], *, inputs: Any = None) -> Estimate:
        """The probability if the named inputs had these laws. A copula stays as it is."""
        return probability_under(self._event(inputs), laws)

    def fragility(
        self, name: str, values: ArrayLike | None = None, *, inputs: Any = None
    ) -> FragilityCurve:
        """The probability given each value of one input: by default, wherever the samples reach."""
        return fragility(self._event(inputs), name, values)

    def details(self) -> str:
        lines = [super().details()]
        if not self.modes:
            return lines[0]
        lines.append(f"failure modes ({len(self.modes)}), each with its most likely point:")
        leading = sorted(self.importance, key=lambda name: -self.importance[name].value)
        for mode in self.modes[:_SUMMARY_ROWS]:
            shown = [
                f"{self.names[index]}={mode.point[index]:.4g}"
                for index in mode.drivers[:_SUMMARY_ROWS]
            ]
            lines.append(f"  {mode.share.value:6.1%}  {', '.join(shown)}")
        lines.append("input importance:")
        lines += [
            f"  {self.importance[name].value:6.1%}  {name}" for name in leading[:_SUMMARY_ROWS]
        ]
        return "\n".join(lines)

    def _event(self, inputs: Any) -> SampledEvent:
        samples = self.samples
        if not len(samples):
            raise ValueError(
                f"the run saw no sample of the event, so there is nothing to read: {self}"
            )
        if self.laws is None or samples.rows is None:
            raise ValueError("this result is from release 0.1.0, which kept no laws; run it again")
        marginals = self.laws.marginals() if inputs is None else self.laws.checked(Inputs(inputs))
        return SampledEvent(
            sample=self.tail_sample,
            level=self._sign * self.threshold,
            rows=samples.rows,
            values=samples.points,
            weights=samples.weights,
            names=self.names,
            marginals=marginals,
            laws=self.laws,
            qualify=self._qualify,
        )
