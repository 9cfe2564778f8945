"""Results of ``expectation``, and how terms become them."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.means.terms import Terms
from rareevent.lm.observables.base import Observable
from rareevent.stats import means
from rareevent.stats.control_variates import ENOUGH_HITS
from rareevent.stats.estimate import Estimate
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.status import Status
from rareevent.stats.weights import LogWeights

_DISTANT_PROPOSAL = (
    "The proposal seldom draws completions that matter under the model; use a closer proposal, "
    "or none."
)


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

    def details(self) -> str:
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
    min_hits = ENOUGH_HITS if observable.counts_hits or observable.from_tokens else 0
    fits = [
        means.controlled_terms(part.plain, part.potential.T, coefficient, min_hits)
        for part in parts
    ]
    results = [
        _expectation(part, *fit, observable, name) for part, fit in zip(parts, fits, strict=True)
    ]
    result = results[0]
    if len(results) > 1:
        result = _pooled(terms, results, [values for values, _ in fits], observable)
    return dataclasses.replace(result, work=terms.work, provenance=provenance)


def _expectation(
    terms: Terms, values: Floats, coefficient: float, observable: Observable, name: str
) -> Expectation:
    weights = LogWeights(terms.log_weights)
    shares = np.full(len(values), 1 / len(values)) if weights.all_zero else weights.normalized
    return Expectation(
        **_mean(values, terms, observable).estimate_fields(),
        name=name,
        plain=_mean(terms.plain, terms, observable),
        variance_ratio=means.variance_ratio([values], [terms.plain]),
        coefficient=coefficient,
        samples=len(values),
        capped_share=float(np.clip(shares @ ~terms.stopped, 0, 1)),
        mean_length=float(shares @ terms.lengths),
    )


def _mean(values: Floats, terms: Terms, observable: Observable) -> Estimate:
    quantity = "real"
    if observable.counts_hits and observable.bounds[0] >= 0:
        quantity = "probability" if observable.bounds[1] <= 1 else "nonnegative"
    estimate = means.mean_of_terms(
        values,
        terms.plain if observable.from_tokens else None,
        are_counts=observable.counts_hits,
        least_error=0.0 if observable.from_tokens else _unseen_departures(terms),
        quantity=quantity,
        work_unit="tokens",
    )
    if estimate.status is Status.INFINITE:
        return dataclasses.replace(estimate, message=_infinite(observable))
    if not estimate.reliable or not terms.log_weights.any():
        return estimate
    weights = np.exp(terms.log_weights)
    return means.checked_for_weights(estimate, values, terms.plain, weights, _DISTANT_PROPOSAL)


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
        variance_ratio=means.variance_ratio(values, plain),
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
    within = means.weighted_sum(each, 1 / len(each))
    if not (within.scaled_error and all(part.reliable for part in each)):
        # Some prompt has no error bar of its own; this one errs on the wide side.
        within = dataclasses.replace(unclustered, scaled_value=within.value)
    return means.clustered_mean(each, within), within


def _infinite(observable: Observable) -> str:
    if observable.models:
        return "The reference gives zero probability to a token that the model can draw."
    return f"{observable.name} is infinite on a completion that the model can draw."
