"""Results of ``expectation``, and how terms become them."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.lm.means.terms import Terms
from rareevent.lm.observables.base import Observable
from rareevent.stats.control_variates import ENOUGH_HITS, assign_folds, cross_fit, fit_coefficient
from rareevent.stats.estimate import Estimate
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.selection import Candidate, Fitted, select_by_cross_fitting
from rareevent.stats.status import Status
from rareevent.stats.trust import allow_for_unseen_terms, weight_doubt
from rareevent.stats.weights import LogWeights

# Probabilities are computed in float32, so even a sum with no variance has this relative error.
_ROUNDING = 5e-7
_SELECTION_FOLDS = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class Expectation(Estimate, tag="Expectation"):
    """The mean of an observable, beside plain Monte Carlo on the same completions."""

    name: str
    plain: Estimate
    variance_ratio: float  # of this estimate to plain Monte Carlo; NaN if that saw no variance
    coefficient: float  # of the potential: 0 is plain Monte Carlo, 1 the potential estimator
    samples: int
    capped_share: float  # of completions that reached max_tokens without stopping
    mean_length: float  # in tokens, the stop included
    # With many prompts the interval above treats them as a sample of prompts. ``these_prompts``
    # is the same mean with the narrower interval that holds for exactly this list.
    per_prompt: tuple["Expectation", ...] = ()
    these_prompts: Estimate | None = None

    def summary(self) -> str:
        lines = [f"{self.name}: {self}", f"  plain Monte Carlo: {self.plain}"]
        if not math.isnan(self.variance_ratio):
            ratio, coefficient = self.variance_ratio, self.coefficient
            lines.append(f"  variance ratio {ratio:.3g}, coefficient {coefficient:.3g}")
        if self.these_prompts is not None:
            lines.append(f"  for these {len(self.per_prompt):,} prompts: {self.these_prompts}")
        lengths = f"mean length {self.mean_length:.3g}, {self.capped_share:.0%} reached the cap"
        return "\n".join([*lines, f"  {self.samples:,} completions, {lengths}"])


@dataclass(frozen=True, kw_only=True, repr=False)
class Expectations(Result, tag="Expectations"):
    """Several expectations from the same completions. Index by position or by name."""

    estimates: tuple[Expectation, ...]
    work: int
    provenance: Provenance | None = None

    @property
    def reliable(self) -> bool:
        return all(estimate.reliable for estimate in self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __iter__(self) -> Iterator[Expectation]:
        return iter(self.estimates)

    def __getitem__(self, key: int | str) -> Expectation:
        if not isinstance(key, str):
            return self.estimates[key]
        named = [estimate for estimate in self if estimate.name == key]
        if len(named) != 1:
            raise KeyError(f"{len(named)} of the estimates are named {key!r}; index by position")
        return named[0]

    def __repr__(self) -> str:
        return "\n".join(f"{estimate.name}: {estimate}" for estimate in self)


def summarise(
    terms: Terms,
    column: int | Sequence[int],
    observable: Observable,
    *,
    name: str | None = None,
    coefficient: float | None = None,
    provenance: Provenance | None = None,
) -> Expectation:
    """The estimate from one column; given several for one observable, each fold picks its own."""
    columns = np.atleast_1d(column)
    terms = dataclasses.replace(
        terms, plain=terms.plain[:, columns[0]], potential=terms.potential[:, columns]
    )
    name = name or observable.name
    edges = np.flatnonzero(np.diff(terms.origins, prepend=-1, append=-1))
    parts = [terms.select(slice(*ends), 0) for ends in pairwise(edges)]
    fits = [_fit(part, observable, coefficient) for part in parts]
    results = [
        _expectation(part, *fit, observable, name) for part, fit in zip(parts, fits, strict=True)
    ]
    result = results[0]
    if len(results) > 1:
        result = _pooled(terms, results, [values for values, _ in fits], observable)
    return dataclasses.replace(result, work=terms.work, provenance=provenance)


def _fit(terms: Terms, observable: Observable, coefficient: float | None) -> tuple[Floats, float]:
    """Each completion's estimate, and the coefficient that was used."""
    plain, potentials = terms.plain, terms.potential.T
    min_hits = ENOUGH_HITS if observable.counts_hits or observable.from_tokens else 0
    if len(potentials) == 1 or len(plain) < _SELECTION_FOLDS:
        if coefficient is None:
            return cross_fit(plain, potentials[0], min_hits=min_hits)
        return _mixed(plain, potentials[0], coefficient), coefficient

    def weight(potential: Floats, rows: Bools) -> float:
        fitted = fit_coefficient(plain[rows], potential[rows], min_hits)
        return fitted if coefficient is None else coefficient

    def candidate(potential: Floats) -> Candidate:
        def fit(training: Bools) -> Fitted:
            return _mixed(plain, potential, weight(potential, training)).__getitem__

        return fit

    folds = assign_folds(len(plain), _SELECTION_FOLDS)
    candidates = {str(index): candidate(potential) for index, potential in enumerate(potentials)}
    selection = select_by_cross_fitting(candidates, folds)
    used = [weight(potentials[int(name)], folds != i) for i, name in enumerate(selection.chosen)]
    return selection.values, float(np.mean(used))


def _mixed(plain: Floats, potential: Floats, coefficient: float) -> Floats:
    if coefficient == 0:
        return plain
    if coefficient == 1 or np.isinf(potential).any():
        return potential
    return plain + coefficient * (potential - plain)


def _expectation(
    terms: Terms, values: Floats, coefficient: float, observable: Observable, name: str
) -> Expectation:
    estimate, plain = _mean(values, terms, observable), _mean(terms.plain, terms, observable)
    weights = LogWeights(terms.log_weights)
    shares = np.full(len(values), 1 / len(values)) if weights.all_zero else weights.normalized
    return Expectation(
        **estimate.estimate_fields(),
        name=name,
        plain=plain,
        variance_ratio=_variance_ratio([values], [terms.plain]),
        coefficient=coefficient,
        samples=len(values),
        capped_share=float(np.clip(shares @ ~terms.stopped, 0, 1)),
        mean_length=float(shares @ terms.lengths),
    )


def _mean(values: Floats, terms: Terms, observable: Observable) -> Estimate:
    """The mean of independent terms, with the doubt that terms which all agree still leave."""
    count, fields = len(values), _fields(observable)
    if not np.isfinite(values).all():
        return Estimate.from_samples(values, message=_infinite(observable), **fields)
    unaided = observable.from_tokens and np.array_equal(values, terms.plain)
    hits = int(np.count_nonzero(values))
    is_event = unaided and hits == np.count_nonzero(values == 1) and not terms.log_weights.any()
    if is_event and count > 1 and (hits or observable.bounds == (0, 1)):
        return Estimate.from_hits(hits, count, work_unit="tokens")
    estimate = Estimate.from_samples(values, **fields)
    if observable.from_tokens and not hits:
        return estimate.unreliable(
            Status.NO_HIT,
            f"All {count:,} completions gave 0, which shows only that a share below about "
            f"{min(3 / count, 1):.2g} give anything else; use more samples, or lm.probability.",
        )
    agree = estimate.relative_error < _ROUNDING
    seldom = observable.from_tokens and np.count_nonzero(terms.plain) < ENOUGH_HITS and not agree
    if not unaided and (observable.counts_hits or seldom):
        estimate = allow_for_unseen_terms(estimate, values)
    # Where all the terms agree and no potential vouches for them, an unseen one may differ.
    floor = max(1 / count if unaided and agree else 0.0, _ROUNDING) * abs(estimate.value)
    if not observable.from_tokens and hits:
        floor = max(floor, _unseen_departures(terms))
    if estimate.scaled_error < floor:
        estimate = dataclasses.replace(estimate, scaled_error=floor, skewness=0.0)
    return _checked_weights(estimate, values, terms) if terms.log_weights.any() else estimate


def _unseen_departures(terms: Terms) -> float:
    """The error of a sum over tokens when nearly all completions are one and the same.

    Its variance then lies in departures that were seldom or never drawn, each of which may add
    about 1 for every later token.
    """
    _, firsts, counts = np.unique(terms.identities, return_index=True, return_counts=True)
    if counts.sum() - counts.max() >= min(ENOUGH_HITS, counts.sum() / 4):
        return 0.0
    unseen = 1 - np.exp(terms.log_probabilities[firsts]).sum()
    return float(np.clip(unseen, 0, 1 / counts.sum()) * (terms.max_tokens - 1))


def _checked_weights(estimate: Estimate, values: Floats, terms: Terms) -> Estimate:
    with np.errstate(divide="ignore"):
        sizes = LogWeights(np.log(np.abs(values)))
    heavy = not sizes.all_zero and weight_doubt(
        sizes, "", fewest=0, ample=min(len(values) / 10, 1000)
    )
    # Weights average 1. Only an event may ignore the completions that the proposal seldom draws.
    weights = np.exp(terms.log_weights)
    is_event = np.all((terms.plain == 0) | (terms.plain == weights))
    short = Estimate.from_samples(weights).confidence_interval(0.9999)[1] < 0.99
    if heavy or (short and not is_event and estimate.relative_error > 2 * _ROUNDING):
        return estimate.unreliable(
            Status.HEAVY_TAILED_WEIGHTS,
            "The proposal seldom draws completions that matter under the model; use a closer "
            "proposal, or none.",
        )
    return estimate


def _pooled(
    terms: Terms, results: list[Expectation], values: list[Floats], observable: Observable
) -> Expectation:
    """The mean over prompts, each counting equally."""
    sizes = np.array([result.samples for result in results])
    plain = np.split(terms.plain, np.cumsum(sizes)[:-1])
    across, within = _across_prompts(results, values, terms, observable)

    def average(field: str) -> float:
        return float(np.mean([getattr(result, field) for result in results]))

    return Expectation(
        **across.estimate_fields(),
        name=results[0].name,
        plain=_across_prompts([part.plain for part in results], plain, terms, observable)[0],
        variance_ratio=_variance_ratio(values, plain),
        coefficient=average("coefficient"),
        samples=int(sizes.sum()),
        capped_share=average("capped_share"),
        mean_length=average("mean_length"),
        per_prompt=tuple(results),
        these_prompts=within,
    )


def _across_prompts(
    each: Sequence[Estimate], values: list[Floats], terms: Terms, observable: Observable
) -> tuple[Estimate, Estimate]:
    """The mean of the prompts' means: clustered by prompt, and for these prompts alone."""
    unclustered = _mean(np.concatenate(values), terms, observable)
    if not unclustered.reliable or math.isinf(unclustered.value):
        return unclustered, unclustered
    across = Estimate.from_samples([part.value for part in each], **_fields(observable))
    errors = np.array([part.standard_error for part in each]) / len(each)
    if errors.any() and all(part.reliable for part in each):
        shares = errors / math.hypot(*errors)
        within = dataclasses.replace(
            across,
            scaled_error=math.hypot(*errors),
            skewness=float(shares**3 @ [part.skewness for part in each]),
            degrees_of_freedom=float(1 / (shares**4 @ [1 / (len(part) - 1) for part in values])),
        )
    else:  # some prompt has no error bar of its own; this one errs on the wide side
        within = dataclasses.replace(unclustered, scaled_value=across.value)
    # Prompts may agree by chance more closely than sampling allows.
    error = max(across.scaled_error, within.scaled_error)
    return dataclasses.replace(across, scaled_error=error), within


def _variance_ratio(values: list[Floats], plain: list[Floats]) -> float:
    """Of the variances within prompts."""
    if not all(np.isfinite(part).all() for part in (*values, *plain)):
        return math.nan
    scale = max(np.ptp(part) for part in plain)
    if scale == 0:
        return math.nan
    variances = [sum((part / scale).var() for part in parts) for parts in (values, plain)]
    return float(variances[0] / variances[1])


def _fields(observable: Observable) -> dict[str, Any]:
    quantity = "real"
    if observable.counts_hits and observable.bounds[0] >= 0:
        quantity = "probability" if observable.bounds[1] <= 1 else "nonnegative"
    return {"quantity": quantity, "work_unit": "tokens"}


def _infinite(observable: Observable) -> str:
    if observable.models:
        return "The reference gives zero probability to a token that the model can draw."
    return f"{observable.name} is infinite on a completion that the model can draw."
