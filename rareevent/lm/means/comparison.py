"""The potential estimators beside the usual alternatives, on the same completions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.prompts import Prompt, is_one_prompt
from rareevent.lm.means.result import summarise
from rareevent.lm.means.terms import Terms, collect_terms
from rareevent.lm.observables.base import Observable, ObservableLike, as_observable
from rareevent.lm.observables.losses import KL
from rareevent.lm.observables.runs import check_calls, text_run
from rareevent.runtime.run import PathLike, RunOptions, Seed
from rareevent.stats.control_variates import cross_fit
from rareevent.stats.estimate import Estimate
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.status import Status


@dataclass(frozen=True, kw_only=True, repr=False)
class EstimatorComparison(Result, tag="EstimatorComparison"):
    """Estimates of one mean, by the name of the estimator."""

    name: str
    estimates: dict[str, Estimate]
    work: int
    provenance: Provenance | None = None

    def variance_ratio(self, estimator: str) -> float:
        """Its variance over that of plain Monte Carlo."""
        plain = self.estimates["monte_carlo"].standard_error
        return (self.estimates[estimator].standard_error / plain) ** 2 if plain else float("nan")

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {estimate}" for name, estimate in self.estimates.items())


def compare_estimators(
    model: Model,
    prompt: Prompt,
    observables: Sequence[ObservableLike],
    *,
    max_tokens: int,
    samples: int = 1000,
    group_size: int = 10,
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> list[EstimatorComparison]:
    """For each observable, the estimators of section C.2.4 of "Estimating Great Expectations under
    Autoregressive Language Models with Potentials" (arXiv 2610.11399).

    They are ``monte_carlo``, ``potential``, ``control_variate`` and ``horvitz_thompson``, and for
    KL also ``schulman`` and ``schulman_fitted``. Horvitz-Thompson is applied to groups of
    ``group_size`` completions, whose spread gives its error bar. All are unbiased, Schulman's only
    if the model can draw all that the reference can.
    """
    check_model("the model", model)
    if not is_one_prompt(prompt) or not isinstance(observables, list | tuple):
        raise TypeError("compare_estimators takes one prompt and a list of observables")
    start, listed = model.start(prompt, max_tokens), [as_observable(o) for o in observables]
    if not listed or any(observable.labels is not None for observable in listed):
        raise ValueError("compare_estimators needs observables that each give one number")
    group_size = as_count("group_size", group_size)
    samples = as_count("samples", samples, at_least=2 * group_size)
    settings = {"model": model, "prompt": start.prompt_ids, "observable": listed}
    settings |= {"max_tokens": max_tokens, "samples": samples, "group_size": group_size}
    settings |= {"batch_size": batch_size}
    check_calls(listed, samples)
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with text_run("lm.compare_estimators", settings, options, start) as run:
        prepared = [item.prepare(start, int(max_tokens), samples, run) for item in listed]
        terms = collect_terms(start, [item for item, _ in prepared], int(max_tokens), samples, run)
    return [
        EstimatorComparison(
            name=observable.name,
            estimates=_estimates(terms, column, observable, group_size),
            work=terms.work + sum(work for _, work in prepared),
            provenance=run.provenance,
        )
        for column, observable in enumerate(listed)
    ]


def horvitz_thompson(values: Floats, log_probabilities: Floats, identities: Ints) -> float:
    """The sum over distinct samples of value times probability, over the chance of being drawn."""
    count, distinct = len(values), np.unique(identities, return_index=True)[1]
    # Below the floor the ratio is 1 / count to every digit, and the probability might underflow.
    probabilities = np.clip(np.exp(log_probabilities[distinct]), 1e-200, 1 - 1e-16)
    return float(values[distinct] @ (probabilities / -np.expm1(count * np.log1p(-probabilities))))


def _estimates(
    terms: Terms, column: int, observable: Observable, group_size: int
) -> dict[str, Estimate]:
    values = terms.plain[:, column]
    groups = np.arange(len(values) // group_size * group_size).reshape(-1, group_size)
    coefficients = {"monte_carlo": 0.0, "potential": 1.0, "control_variate": None}
    estimates: dict[str, Estimate] = {
        name: summarise(terms, column, observable, coefficient=coefficient)
        for name, coefficient in coefficients.items()
    }
    sums = [
        horvitz_thompson(values[g], terms.log_probabilities[g], terms.identities[g]) for g in groups
    ]
    estimates["horvitz_thompson"] = Estimate.from_samples(sums)
    if not (plain := estimates["monte_carlo"]).reliable:
        estimates["horvitz_thompson"] = Estimate.from_samples(sums).unreliable(
            plain.status, plain.message
        )
    return estimates | (_schulman(values) if isinstance(observable, KL) else {})


def _schulman(log_ratios: Floats) -> dict[str, Estimate]:
    """The log ratio plus a multiple of ``q / p - 1``, whose mean is zero."""
    control = np.expm1(-log_ratios)
    terms = {"schulman": log_ratios + control}
    terms["schulman_fitted"] = cross_fit(log_ratios, terms["schulman"])[0]
    estimates = {name: Estimate.from_samples(values) for name, values in terms.items()}
    if Estimate.from_samples(control).confidence_interval(0.999)[1] >= 0:
        return estimates
    message = "The samples missed the completions that the reference favours; use the potential."
    return {
        name: estimate.unreliable(Status.HEAVY_TAILED_WEIGHTS, message)
        for name, estimate in estimates.items()
    }
