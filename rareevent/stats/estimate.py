"""A number with its error bar."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_fraction, as_number
from rareevent.stats.intervals import binomial_limits, error_multiples, pooled_freedom
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result, plain
from rareevent.stats.status import Status

Quantity = Literal["probability", "nonnegative", "real"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Estimate(Result, tag="Estimate"):
    """An estimate with its error bar.

    With ``reliable`` true, the 95% interval covers the truth about 95% of the time. Otherwise
    ``status`` names the cause, ``message`` says what to try, and the interval is only a bound.

    The value and its error are held in units of ``exp(log_scale)``, so that probabilities too
    small for a float keep their ``log_value``, ``relative_error`` and log interval.
    """

    scaled_value: float
    scaled_error: float
    log_scale: float = 0.0
    quantity: Quantity = "real"
    degrees_of_freedom: float = math.inf
    skewness: float = 0.0  # of the estimate, not of one sample
    hits_and_trials: tuple[int, int] | None = None  # set where the interval is binomial
    log_bounds: tuple[float, float] | None = None  # a range that every interval includes
    work: float = 0
    work_unit: str = "calls"
    status: Status = Status.SUCCESS
    reliable: bool = True
    message: str = ""
    provenance: Provenance | None = None

    @classmethod
    def from_samples(cls, samples: ArrayLike, **fields: Any) -> Self:
        """The mean of independent samples or replicates, with a skew-aware t interval.

        Identical samples give zero error: the caller decides whether that can be believed.
        """
        values = np.asarray(samples, dtype=np.float64)
        count = len(values)
        mean = float(values.mean())
        if math.isnan(mean):
            raise ValueError("the samples hold NaN, or infinities of both signs")
        if math.isinf(mean):
            fields = {"status": Status.INFINITE, "message": "A sample was infinite."} | fields
            return cls(scaled_value=mean, scaled_error=0.0, **fields)
        if count < 2:
            return cls(scaled_value=mean, scaled_error=math.inf, **fields).unreliable(
                Status.TOO_FEW_SAMPLES, "One sample gives no error bar; use more."
            )
        # Powers of raw deviations would underflow for values such as 1e-200.
        spread = float(np.ptp(values))
        if spread == 0:
            return cls(scaled_value=float(values[0]), scaled_error=0.0, **fields)
        deviations = (values - mean) / spread
        squares = deviations**2
        total = float(squares.sum())
        return cls(
            scaled_value=mean,
            scaled_error=spread * math.sqrt(total / (count * (count - 1))),
            degrees_of_freedom=count - 1,
            skewness=float(squares @ deviations) / total**1.5,
            **fields,
        )

    @classmethod
    def from_log_samples(cls, log_samples: ArrayLike, **fields: Any) -> Self:
        """The mean of ``exp(log_samples)``; ``-inf`` is a zero. A probability by default."""
        logs = np.asarray(log_samples, dtype=np.float64)
        fields = {"quantity": "probability"} | fields
        largest = float(logs.max())
        if largest == -math.inf:
            return cls(scaled_value=0.0, scaled_error=math.inf, **fields).unreliable(
                Status.NO_HIT, "No sample reached the event; raise the budget."
            )
        log_scale = largest if math.isfinite(largest) else 0.0
        return cls.from_samples(np.exp(logs - log_scale), log_scale=log_scale, **fields)

    @classmethod
    def from_hits(cls, hits: int, trials: int, **fields: Any) -> Self:
        """The share of independent trials that hit, with an exact binomial interval.

        With ``log_scale``, the share is multiplied by that known factor.
        """
        hits, trials = int(hits), int(trials)
        # Trials that all agree still leave doubt, so the error is never zero.
        share = min(max(hits, 0.5), trials - 0.5) / trials
        estimate = cls(
            scaled_value=hits / trials,
            scaled_error=math.sqrt(share * (1 - share) / trials),
            quantity="probability",
            hits_and_trials=(hits, trials),
            **fields,
        )
        if hits:
            return estimate
        message = "No sample reached the event, so only the upper bound holds; raise the budget."
        return dataclasses.replace(estimate, reliable=False, status=Status.NO_HIT, message=message)

    def unreliable(
        self, status: Status, message: str, *, log_bounds: tuple[float, float] | None = None
    ) -> Self:
        """A copy marked unreliable, with its interval widened to what is still known.

        ``log_bounds`` are limits that hold whatever went wrong, such as plain sampling's. Without
        them the interval is the quantity's whole range.
        """
        if log_bounds is None and self.quantity != "real":
            log_bounds = (-math.inf, math.inf)
        has_error = self.scaled_error > 0 and log_bounds is not None
        return dataclasses.replace(
            self,
            scaled_error=self.scaled_error if has_error else math.inf,
            log_bounds=log_bounds,
            reliable=False,
            status=status,
            message=message,
        )

    def estimate_fields(self) -> dict[str, Any]:
        """The fields of a bare ``Estimate``, from which to build a richer one."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Estimate)}

    @property
    def value(self) -> float:
        """The estimate. It is 0 below about 1e-308, where ``log_value`` still holds."""
        return self._unscale(self.scaled_value)

    @property
    def log_value(self) -> float:
        """The natural log of the estimate; NaN if it is negative."""
        return _log(self.scaled_value) + self.log_scale

    @property
    def standard_error(self) -> float:
        return self._unscale(self.scaled_error)

    @property
    def relative_error(self) -> float:
        """The standard error over the size of the estimate."""
        if self.scaled_value == 0 or math.isinf(self.scaled_error):
            return math.inf if self.scaled_error else 0.0
        return self.scaled_error / abs(self.scaled_value)

    def confidence_interval(self, level: float = 0.95) -> tuple[float, float]:
        """Limits that hold the truth with probability ``level``."""
        low, high = map(self._unscale, self._scaled_interval(level))
        if self.log_bounds is not None:
            low, high = min(low, _exp(self.log_bounds[0])), max(high, _exp(self.log_bounds[1]))
        if self.quantity == "probability":
            return min(low, 1.0), min(high, 1.0)
        return low, high

    def log_confidence_interval(self, level: float = 0.95) -> tuple[float, float]:
        """The natural logs of those limits; ``-inf`` for a limit at or below zero."""
        low, high = (_log(max(end, 0.0)) + self.log_scale for end in self._scaled_interval(level))
        if self.log_bounds is not None:
            low, high = min(low, self.log_bounds[0]), max(high, self.log_bounds[1])
        if self.quantity == "probability":
            return min(low, 0.0), min(high, 0.0)
        return low, high

    def readings(self) -> dict[str, Any]:
        """The value, its errors and its 95% interval, by name."""
        readings = {
            "value": self.value,
            "log_value": self.log_value,
            "standard_error": self.standard_error,
            "relative_error": self.relative_error,
            "confidence_interval": self.confidence_interval(),
            "log_confidence_interval": self.log_confidence_interval(),
        }
        if self.scaled_value < 0:
            del readings["log_value"], readings["log_confidence_interval"]
        return readings

    def to_dict(self) -> dict[str, Any]:
        """The readings and all fields as dicts, lists, numbers and strings."""
        return plain(self.readings()) | super().to_dict()

    def value_text(self) -> str:
        """The value to the digits that its error warrants, however small it is."""
        return self._text(self.value, self.log_value)

    def error_text(self) -> str:
        """The standard error, in percent for a positive quantity; empty if it means nothing."""
        if not self.reliable or math.isinf(self.relative_error):
            return ""
        if self.quantity == "real":
            return f"{self.standard_error:.2g}"
        return f"{float(f'{100 * self.relative_error:.2g}'):g}%"

    def interval_text(self) -> str:
        """The 95% interval, to the same digits as the value."""
        ends = zip(self.confidence_interval(), self.log_confidence_interval(), strict=True)
        return " to ".join(self._text(*end) for end in ends)

    def __mul__(self, other: "Estimate | float") -> "Estimate":
        """The product with a number or an independent estimate, with its interval."""
        return _power_product(self, _as_estimate(other), 1)

    __rmul__ = __mul__

    def __truediv__(self, other: "Estimate | float") -> "Estimate":
        """The ratio to a number or an independent estimate, with its interval."""
        return _power_product(self, _as_estimate(other), -1)

    def __rtruediv__(self, other: float) -> "Estimate":
        return _power_product(_as_estimate(other), self, -1)

    def __str__(self) -> str:
        notes = [f"95% interval {self.interval_text()}"]
        if self.work:
            notes.append(f"{self.work:,.0f} {self.work_unit}")
        number = " +- ".join(filter(None, [self.value_text(), self.error_text()]))
        line = f"{number} ({', '.join(notes)})"
        if self.status is Status.SUCCESS:
            return line
        return f"{line} {'' if self.reliable else 'UNRELIABLE, '}{self.status}: {self.message}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def _scaled_interval(self, level: float) -> tuple[float, float]:
        level = as_fraction("level", level)
        if self.hits_and_trials is not None:
            return binomial_limits(level, *self.hits_and_trials)
        value, error = self.scaled_value, self.scaled_error
        if math.isinf(error) and self.log_bounds is not None:
            return value, value  # the bounds alone make the interval
        below, above = error_multiples(level, self.degrees_of_freedom, self.skewness)
        low, high = value - below * error, value + above * error
        if self.quantity == "real":
            return low, high
        if value <= error:
            return 0.0, max(high, above * error)
        # Errors of a positive estimate act as factors.
        factor = _exp(min(below, above) * error / value)
        return value * math.exp(-below * error / value), max(high, value * factor)

    def _unscale(self, scaled: float) -> float:
        if self.log_scale == 0 or scaled == 0 or math.isinf(scaled):
            return scaled
        return math.copysign(_exp(math.log(abs(scaled)) + self.log_scale), scaled)

    def _text(self, number: float, log_number: float) -> str:
        resolution = min(max(self.relative_error, 1e-7), 0.01) if self.scaled_error else 1e-4
        digits = 1 + math.ceil(-math.log10(resolution))
        if not 700 < abs(log_number) < math.inf:
            return f"{number:.{digits}g}"
        exponent, fraction = divmod(log_number / math.log(10), 1)
        return f"{10**fraction:.{digits}g}e{exponent:+.0f}"


def _as_estimate(value: Estimate | float) -> Estimate:
    if isinstance(value, Estimate):
        return value
    number = as_number("the other factor", value)
    quantity: Quantity = "real" if number <= 0 else "nonnegative"
    return Estimate(scaled_value=number, scaled_error=0.0, quantity=quantity)


def _power_product(first: Estimate, second: Estimate, power: int) -> Estimate:
    """``first * second**power``, by the delta method."""
    parts = first, second
    if power < 0 and second.scaled_value == 0:
        if second.scaled_error == 0:
            raise ZeroDivisionError("an estimate cannot be divided by zero")
        factor, errors = math.inf, [math.inf, math.inf]
    else:
        factor = second.scaled_value**power
        slope = factor / second.scaled_value if power < 0 else 1.0
        errors = [first.scaled_error * factor, first.scaled_value * slope * second.scaled_error]
        errors = [math.inf if math.isnan(each) else abs(each) for each in errors]
    # Runs on one seed may err together, so their errors add in full.
    seeds = [part.provenance.seed for part in parts if part.provenance]
    related = first is second or (len(seeds) == 2 and seeds[0] == seeds[1])
    error = sum(errors) if related else math.hypot(*errors)
    quantities = {first.quantity, second.quantity}
    is_probability = quantities == {"probability"} and power > 0
    result = Estimate(
        scaled_value=first.scaled_value * factor if first.scaled_value else 0.0,
        scaled_error=error,
        log_scale=first.log_scale + power * second.log_scale,
        quantity="real"
        if "real" in quantities
        else "probability"
        if is_probability
        else "nonnegative",
        degrees_of_freedom=pooled_freedom(errors, [part.degrees_of_freedom for part in parts]),
        work=first.work + (second.work if first.work_unit == second.work_unit else 0),
        work_unit=first.work_unit,
    )
    doubt = next(((part.status, part.message) for part in parts if not part.reliable), None)
    if result.quantity == "real":
        low, high = second.confidence_interval()
        if power < 0 and low <= 0 <= high:
            doubt = doubt or (Status.TOO_FEW_SAMPLES, "The divisor may be zero; raise its budget.")
        return result if doubt is None else result.unreliable(*doubt)
    ends = np.array([first.log_confidence_interval(), second.log_confidence_interval()[::power]])
    ends[1] *= power
    if doubt is not None:
        return result.unreliable(*doubt, log_bounds=(ends[:, 0].sum(), ends[:, 1].sum()))
    if result.scaled_value == 0:
        return result
    # Lopsided intervals combine side by side (Zou and Donner, 2008), where that is much wider.
    below, above = np.hypot(*(ends - [[first.log_value], [power * second.log_value]]))
    low, high = result.log_confidence_interval()
    if below > 1.1 * (result.log_value - low) or above > 1.1 * (high - result.log_value):
        bounds = float(result.log_value - below), float(result.log_value + above)
        return dataclasses.replace(result, log_bounds=bounds)
    return result


def _log(number: float) -> float:
    if number > 0:
        return math.log(number)
    return -math.inf if number == 0 else math.nan


def _exp(log_number: float) -> float:
    return math.exp(log_number) if log_number < 709 else math.inf
