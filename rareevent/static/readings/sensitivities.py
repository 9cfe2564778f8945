"""How a probability changes with the parameters of its inputs' laws.

The derivative is the event's mean of that of the log density (Rubinstein, 1986), plus a term for
each end of the support that the parameter moves.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from rareevent.arrays import Floats
from rareevent.static.inputs.moments import from_moments
from rareevent.static.marginals import Marginal
from rareevent.static.readings.reweighting import SampledEvent, widened, with_smoothing_error
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result
from rareevent.stats.status import Status

_STEP = 1e-5
_END_SHARE = 0.3  # of the event, or of the law, from which its chance at an end is extrapolated


@dataclass(frozen=True, kw_only=True)
class Sensitivity(Result, tag="Sensitivity"):
    """``elasticity`` is the percentage change in the probability for 1% more of the parameter."""

    input: str
    parameter: str
    value: float
    derivative: Estimate
    elasticity: Estimate


@dataclass(frozen=True, kw_only=True)
class Sensitivities(Result, tag="Sensitivities"):
    """A ``Sensitivity`` for each parameter, as in ``sensitivities["load", "mean"]``."""

    rows: tuple[Sensitivity, ...]

    def __iter__(self) -> Iterator[Sensitivity]:
        return iter(self.rows)

    def __getitem__(self, key: tuple[str, str]) -> Sensitivity:
        by_key = {(row.input, row.parameter): row for row in self.rows}
        if key not in by_key:
            raise KeyError(f"{key!r} is not one of {list(by_key)}")
        return by_key[key]

    def __str__(self) -> str:
        table = [("input", "parameter", "value", "derivative", "elasticity", "95% interval")]
        for row in self.rows:
            low, high = row.elasticity.confidence_interval()
            numbers = (
                f"{row.value:.4g}",
                f"{row.derivative.value:.3g}",
                f"{row.elasticity.value:.3g}",
            )
            interval = f"{low:.3g} to {high:.3g}" if row.elasticity.reliable else "UNRELIABLE"
            table.append((row.input, row.parameter, *numbers, interval))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
        messages = (row.elasticity.message for row in self.rows if not row.elasticity.reliable)
        return "\n".join([*lines, *dict.fromkeys(messages)])


@dataclass(frozen=True)
class _Parameter:
    name: str
    value: float
    step: float
    lowered: Marginal
    raised: Marginal


def sensitivities(event: SampledEvent, own_parameters: bool) -> Sensitivities:
    rows, known = [], {}
    for column, (name, law) in enumerate(zip(event.names, event.marginals, strict=True)):
        if law is None or law.family is None:
            continue
        if id(law) not in known:
            known[id(law)] = list(_parameters(law, own_parameters))
        for parameter in known[id(law)]:
            derivative, elasticity = _readings(event, column, parameter)
            label = f"({name!r}, {parameter.name!r})"
            rows.append(
                Sensitivity(
                    input=name,
                    parameter=parameter.name,
                    value=parameter.value,
                    derivative=event.qualify(derivative, f"derivative{label}"),
                    elasticity=event.qualify(elasticity, f"elasticity{label}"),
                )
            )
    if not rows:
        raise ValueError("no input has parameters: that needs a named family, such as stats.norm()")
    return Sensitivities(rows=tuple(rows))


def _parameters(law: Marginal, own: bool) -> Iterator[_Parameter]:
    assert law.family is not None
    family, given = getattr(stats, law.family[0]), law.family[1]
    build: Callable[..., Any] = family
    steps = {name: _STEP * (abs(value) or 1.0) for name, value in given.items()}
    if law.is_discrete:
        del steps["loc"]
    elif own or not math.isfinite(spread := float(family.std(**given))):
        steps["loc"] = _STEP * given["scale"]
    else:
        shapes = {name: value for name, value in given.items() if name not in ("loc", "scale")}
        if family.name == "beta":
            shapes = dict(zip(("lower", "upper"), law.support, strict=True))
        elif len(shapes) == 1 and law.support == (given["loc"], math.inf):
            shapes = {"lower": given["loc"]}
        build = partial(from_moments, family, **shapes)
        given = {"mean": float(family.mean(**given)), "std": spread}
        steps = dict.fromkeys(given, _STEP * spread)
    for name, step in steps.items():
        try:
            laws = [Marginal(build(**given | {name: given[name] + h})) for h in (-step, step)]
        except ValueError:  # it is a whole number, or at the end of its range
            continue
        yield _Parameter(name, given[name], step, *laws)


def _readings(event: SampledEvent, column: int, parameter: _Parameter) -> tuple[Estimate, Estimate]:
    """The derivative and the elasticity."""
    try:
        ends = [
            _end_terms(event, column, parameter, share) for share in (_END_SHARE / 2, _END_SHARE)
        ]
        with np.errstate(invalid="ignore"):
            rises = event.log_ratios({column: parameter.raised})
            rises -= event.log_ratios({column: parameter.lowered})
    except ValueError as error:
        unknown = Estimate(scaled_value=0.0, scaled_error=math.inf)
        return (unknown.unreliable(Status.UNOBSERVED, f"Not available: {error}."),) * 2
    slopes = np.where(np.isfinite(rises), rises, 0.0) / (2 * parameter.step)
    payoffs = slopes + ends[0]
    derivative, rate = event.total(payoffs), event.mean(payoffs)
    if np.any(ends[1]):
        derivative = with_smoothing_error(derivative, event.total(slopes + ends[1]))
        rate = with_smoothing_error(rate, event.mean(slopes + ends[1]))
    if event.marginal(column).is_discrete:
        # A state that no sample shows may still hold a sample's worth of the event.
        rate = widened(rate, float(np.abs(slopes).max() * (event.weights @ event.weights)))
    if not derivative.reliable:
        rate = rate.unreliable(derivative.status, derivative.message)
    elasticity = dataclasses.replace(
        rate,
        scaled_value=rate.scaled_value * parameter.value,
        scaled_error=rate.scaled_error * abs(parameter.value) if rate.reliable else math.inf,
        skewness=rate.skewness * math.copysign(1, parameter.value),
    )
    return derivative, elasticity


def _end_terms(event: SampledEvent, column: int, parameter: _Parameter, share: float) -> Floats:
    """Payoffs whose total is the density at each moving end, its speed and the chance there."""
    law, values = event.marginal(column), event.values[:, column]
    payoffs = np.zeros(len(values))
    for side, log_tail in enumerate((law.log_below, law.log_above)):
        end = law.support[side]
        moved = (
            0.0
            if math.isinf(end)
            else parameter.raised.support[side] - parameter.lowered.support[side]
        )
        if abs(moved) < 1e-6 * parameter.step:
            continue
        with np.errstate(all="ignore"):
            density = float(np.exp(law.log_density(np.nextafter(end, law.support[1 - side]))))
        typical = float(np.exp(law.log_density(law.from_normal(np.zeros(1))))[0])
        if density < 1e-6 * typical:
            continue
        if density > 1e3 * typical or event.laws.dependence_of(column) is not None:
            raise ValueError(
                "the parameter moves an end of the input's range, where its density is infinite or "
                "it is in a copula"
            )
        tails = np.exp(log_tail(values))
        width = min(share, np.quantile(tails, share, weights=event.weights, method="inverted_cdf"))
        near = tails / max(width, 1e-300)
        # This kernel gives a quadratic's value at the end exactly.
        kernel = np.where(near < 1, 9 - 36 * near + 30 * near.clip(max=1) ** 2, 0.0) / max(
            width, 1e-300
        )
        payoffs += (1 if side else -1) * density * moved / (2 * parameter.step) * kernel
    return payoffs
