"""The samples of an event, reweighted: to other input laws, and to given values of one input."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Floats, Ints
from rareevent.static.inputs.input_laws import InputLaws
from rareevent.static.marginals import Marginal
from rareevent.stats.audited_sample import AuditedSample
from rareevent.stats.estimate import Estimate
from rareevent.stats.exceedance_curve import ExceedanceCurve
from rareevent.stats.status import Status
from rareevent.stats.trust import weight_doubt
from rareevent.stats.weighted_sample import WeightedSample, replicated_mean
from rareevent.stats.weights import LogWeights

_REMEDY = "Run again with these laws, and pass this result as evaluations= to reuse its calls."
_FEWEST_SAMPLES, _AMPLE_SAMPLES = 30, 300
_OUTERMOST = 3  # samples whose weight stands for all that lies beyond them
_MOST_UNSEEN = 0.1  # of an estimate
_LARGEST_ERROR = 0.4
_BANDWIDTH = 0.3  # of an input's spread in the event
_CURVE_POINTS = 25


@dataclass(frozen=True, kw_only=True)
class FragilityCurve(ExceedanceCurve, tag="FragilityCurve"):
    """The event's probability given that the input ``name`` has each of the ``levels``."""

    name: str


@dataclass(frozen=True, kw_only=True)
class SampledEvent:
    """The inputs' ``values`` at some ``rows`` of a sample, where its score reaches a level."""

    sample: WeightedSample
    level: float
    rows: Ints
    values: Floats
    weights: Floats
    names: tuple[str, ...]
    marginals: list[Marginal | None]
    laws: InputLaws
    qualify: Callable[[Estimate, str], Estimate]  # gives a reading the run's own doubts

    def total(self, payoffs: Floats, **fields: Any) -> Estimate:
        """E[payoff; event], from a payoff for each row."""
        sample = self.sample
        if isinstance(sample, AuditedSample):
            return sample.within(self.level, self.rows, payoffs, **fields)
        chosen = np.bincount(self.rows, minlength=len(sample.scores)) > 0
        total = sample.total(chosen, payoffs[np.argsort(self.rows)], **fields)
        # A large run keeps only a random part of its hits.
        kept, hits = sample.log_weights[chosen], sample.log_weights[sample.scores >= self.level]
        log_factor = LogWeights(hits).log_total - LogWeights(kept).log_total
        return dataclasses.replace(total, log_scale=total.log_scale + log_factor)

    def mean(self, payoffs: Floats) -> Estimate:
        """E[payoff | event]."""
        sample = self.sample
        if isinstance(sample, AuditedSample):
            return sample.given(self.level, self.rows, payoffs)
        replicates = sample.replicates[self.rows]
        return replicated_mean(payoffs, self.weights, replicates, sample.replicate_count)

    def column(self, name: str) -> int:
        if name not in self.names:
            raise ValueError(f"there is no input named {name!r}, only {list(self.names)}")
        return self.names.index(name)

    def marginal(self, column: int) -> Marginal:
        if (marginal := self.marginals[column]) is None:
            raise ValueError(
                f"a result cannot hold the law of {self.names[column]!r}; pass the run's inputs "
                "again, as inputs="
            )
        return marginal

    def log_ratios(self, laws: Mapping[int, Marginal]) -> Floats:
        """Of the joint density with these marginals, to the run's own."""
        ratios = np.zeros(len(self.rows))
        with np.errstate(all="ignore"):
            for column, law in laws.items():
                values = self.values[:, column]
                ratios += law.log_density(values) - self.marginal(column).log_density(values)
            possible = ratios > -np.inf
            for joint in self.laws.dependences:
                columns = range(joint.start, joint.stop)
                if not laws.keys().isdisjoint(columns):
                    old = {column: self._in_copula(column) for column in columns}
                    for sign, each in ((1, old | dict(laws)), (-1, old)):
                        scores = [each[i].to_normal(self.values[possible, i]) for i in columns]
                        ratios[possible] += sign * joint.log_density(np.column_stack(scores))
        return np.where(np.isnan(ratios), -np.inf, ratios)

    def _in_copula(self, column: int) -> Marginal:
        joint, marginal = self.laws.dependence_of(column), self.marginal(column)
        correlation = None if joint is None else joint.correlation
        if correlation is None or marginal.is_discrete or np.linalg.eigvalsh(correlation)[0] < 1e-9:
            raise ValueError(
                f"{self.names[column]!r} is in observed rows, or in a copula with discrete or "
                "perfectly correlated inputs, which have no joint density to reweight"
            )
        return marginal

    def doubted(self, estimate: Estimate, payoffs: Floats, remedy: str) -> Estimate:
        """``estimate``, marked unreliable if it rests on a few samples."""
        terms = np.abs(self.weights * payoffs)
        doubt = Status.UNOBSERVED, f"No sample of the event lies there. {remedy}"
        if terms.any():
            logs = LogWeights(np.log(terms[terms > 0]))
            found = weight_doubt(logs, remedy, fewest=_FEWEST_SAMPLES, ample=_AMPLE_SAMPLES)
            if found is None:
                return estimate
            doubt = found
        return estimate.unreliable(*doubt)


def widened(estimate: Estimate, error: float) -> Estimate:
    """With a further standard error, given in the estimate's scale."""
    return dataclasses.replace(estimate, scaled_error=math.hypot(estimate.scaled_error, error))


def with_smoothing_error(estimate: Estimate, smoother: Estimate) -> Estimate:
    """The change under a wider kernel stands for the bias of smoothing."""
    other = smoother.scaled_value * math.exp(smoother.log_scale - estimate.log_scale)
    return widened(estimate, (other - estimate.scaled_value) / 2)


def probability_under(event: SampledEvent, laws: Mapping[str, Any]) -> Estimate:
    if not isinstance(laws, Mapping):
        raise TypeError("give the new laws as a dict, by the names of the inputs that change")
    changed = {event.column(name): Marginal(law, f"input {name!r}") for name, law in laws.items()}
    for column, law in changed.items():
        _check_within(law, event.marginal(column), event.names[column])
    log_ratios = event.log_ratios(changed)
    log_scale = float(log_ratios.max(initial=-700))
    ratios = np.exp(log_ratios - log_scale)
    total = event.total(ratios, quantity="probability")
    total = dataclasses.replace(total, log_scale=total.log_scale + log_scale)
    unseen = sum(_unseen_share(event, column, law, ratios) for column, law in changed.items())
    if not unseen < _MOST_UNSEEN:
        message = f"The new laws put too much weight where no sample lies. {_REMEDY}"
        total = total.unreliable(Status.POOR_OVERLAP, message)
    else:
        total = event.doubted(widened(total, unseen * total.scaled_value), ratios, _REMEDY)
    described = {event.names[column]: law.family for column, law in changed.items()}
    return event.qualify(total, f"probability_under({described})")


def _check_within(new: Marginal, old: Marginal, name: str) -> None:
    if new.is_discrete != old.is_discrete:
        raise ValueError(
            f"the old and new laws of {name!r} must both be continuous or both discrete; for a "
            "fixed value use fragility"
        )
    typical = new.from_normal(np.linspace(-4, 4, 401)) if new.listed is None else new.listed[0]
    with np.errstate(divide="ignore"):
        has_gap = (old.log_density(typical) == -np.inf) & (new.log_density(typical) > -np.inf)
    if new.support[0] < old.support[0] or new.support[1] > old.support[1] or has_gap.any():
        raise ValueError(
            f"the new law of {name!r} gives values that the old one never does (their ranges are "
            f"{new.support} and {old.support}), so this run cannot speak for it. {_REMEDY}"
        )


def _unseen_share(event: SampledEvent, column: int, new: Marginal, ratios: Floats) -> float:
    """The outermost samples' weight, reweighted as all values beyond them are on average."""
    values, old, unseen = event.values[:, column], event.marginal(column), 0.0
    order = np.argsort(values)
    order = order[event.weights[order] > 0]
    for rows, beyond in (
        (order[:_OUTERMOST], lambda law, x: law.log_below(x - law.is_discrete)),
        (order[: -_OUTERMOST - 1 : -1], lambda law, x: law.log_above(x)),
    ):
        edge = values[rows[0]]
        with np.errstate(all="ignore"):
            log_factor = beyond(new, edge) - beyond(old, edge)
            log_factor -= new.log_density(edge) - old.log_density(edge)
            factor = np.nan_to_num(np.exp(log_factor), nan=0.0, posinf=0.0)
        unseen += float(factor * event.weights[rows] @ ratios[rows])
    return unseen / (float(event.weights @ ratios) + 1e-300)


def fragility(event: SampledEvent, name: str, levels: ArrayLike | None) -> FragilityCurve:
    """By Bayes' rule, from the input's law in the event over its own."""
    law, values = event.marginal(column := event.column(name)), event.values[:, column]
    scores = law.typical_scores(values).clip(-38, 38)
    scores = np.where(np.isnan(scores), np.sign(values - np.median(values)) * 38, scores)
    centre = event.weights @ scores
    spread = max(math.sqrt(event.weights @ (scores - centre) ** 2), 1e-3)
    if is_default := levels is None:
        ends = np.quantile(scores, [0.003, 0.997], weights=event.weights, method="inverted_cdf")
        levels = np.unique(law.from_normal(np.linspace(ends[0], ends[1], _CURVE_POINTS)))
    chosen = np.asarray(levels, dtype=np.float64).reshape(-1)

    def given(level: float, score: float, width: float) -> tuple[Estimate, Floats]:
        if law.is_discrete:
            payoffs, log_own = 1.0 * (values == level), float(law.log_density(np.array(level)))
        else:  # a kernel of fourth order, in the input's normal score
            squares = ((scores - score) / width) ** 2
            payoffs, log_own = (3 - squares) / 2 * np.exp(-squares / 2) / width, -(score**2) / 2
        total = event.total(payoffs, quantity="probability")
        return dataclasses.replace(total, log_scale=total.log_scale - log_own), payoffs

    estimates, remedy = [], "Run again with this value as a constant input."
    for level, score in zip(chosen.tolist(), law.typical_scores(chosen).tolist(), strict=True):
        if math.isnan(score):
            raise ValueError(f"the law of {name!r} never gives the value {level:g}")
        estimate, payoffs = given(level, score, _BANDWIDTH * spread)
        if not law.is_discrete:
            estimate = with_smoothing_error(estimate, given(level, score, 0.45 * spread)[0])
        estimate = event.doubted(estimate, payoffs, remedy)
        if not estimate.scaled_error < _LARGEST_ERROR * estimate.scaled_value:
            estimate = estimate.unreliable(
                Status.TOO_FEW_SAMPLES, f"Few samples lie near. {remedy}"
            )
        estimate = _within_unit_range(estimate)
        estimates.append(event.qualify(estimate, f"fragility({name!r}, {level})"))
    shown = np.flatnonzero([each.reliable or not is_default for each in estimates])
    kept = slice(shown[0], shown[-1] + 1) if len(shown) else slice(None)
    return FragilityCurve(name=name, levels=chosen[kept], estimates=tuple(estimates[kept]))


def _within_unit_range(estimate: Estimate) -> Estimate:
    most = math.exp(min(-estimate.log_scale, 700))
    return dataclasses.replace(estimate, scaled_value=min(max(estimate.scaled_value, 0.0), most))
