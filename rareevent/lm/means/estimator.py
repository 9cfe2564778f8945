"""The mean of an observable over a model's completions."""

import functools
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from rareevent.arguments import as_count, as_number, check_choice
from rareevent.arrays import Ints
from rareevent.lm.engine.model import Model, check_companion, check_model
from rareevent.lm.engine.network import padded
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts, as_token_ids, is_one_prompt
from rareevent.lm.means.result import Expectation, Expectations, summarise
from rareevent.lm.means.terms import Weighting, collect_terms
from rareevent.lm.observables.base import Observable, ObservableLike, as_observable
from rareevent.lm.observables.potentials import PotentialLike, WithPotential
from rareevent.lm.observables.runs import check_calls, text_run
from rareevent.runtime.run import PathLike, RunOptions, Seed


@overload
def expectation(
    model: Model, prompt: Prompts, observable: ObservableLike, *, max_tokens: int, **options: Any
) -> Expectation: ...
@overload
def expectation(
    model: Model,
    prompt: Prompts,
    observable: Sequence[ObservableLike],
    *,
    max_tokens: int,
    **options: Any,
) -> Expectations: ...
def expectation(  # type: ignore[misc]
    model: Model,
    prompt: Prompts,
    observable: ObservableLike | Sequence[ObservableLike],
    *,
    max_tokens: int,
    samples: int = 1000,
    rng: Seed = None,
    potential: PotentialLike | Sequence[PotentialLike] | None = None,
    coefficient: float | None = None,
    proposal: Model | None = None,
    weighting: Weighting = "prefix",
    completions: Any = None,
    batch_size: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Expectation | Expectations:
    """Estimate the mean of ``observable`` over completions of ``prompt``.

    This is the control-variate estimator of "Estimating Great Expectations under Autoregressive
    Language Models with Potentials" (arXiv 2610.11399), with a cross-fitted coefficient. It is
    unbiased. Its error bar assumes that completions too rare to be sampled do not hold much of
    the mean; for rare events use ``probability``.

    prompt: text, token ids or chat messages; or a list of prompts, each of which gets ``samples``
        completions. The result is then their mean, with ``per_prompt`` results.
    observable: ``Entropy()``, ``KL(reference)``, ``Count(phrase)``, another ``Observable`` or a
        function of the text. A list of them shares the completions and gives ``Expectations``.
    potential: replaces the observable's own. From a list, nested cross-fitting picks the best.
    coefficient: fixes the weight of the potential: 0 is plain Monte Carlo, 1 the potential alone.
    proposal: a model to draw from instead. ``weighting="prefix"`` weights each increment by the
        likelihood ratio of its own prefix, and ``"sequence"`` all by that of the completion.
    completions: token ids drawn elsewhere from this law (or the proposal), used instead of
        sampling: a list for each prompt. Whatever follows a stop token is ignored.
    """
    check_model("the model", model)
    start = model.start(prompt, max_tokens)
    max_tokens, counts = int(max_tokens), as_count("samples", samples)
    check_choice("weighting", weighting, ("prefix", "sequence"))
    coefficient = None if coefficient is None else as_number("coefficient", coefficient)
    if proposal is not None:
        check_companion("proposal", proposal, start, max_tokens)
    observables = _observables(observable, potential)
    given: Any = {"samples": counts}
    if completions is not None:
        given = _given([completions] if is_one_prompt(prompt) else completions, start, max_tokens)
    settings = given | {
        "model": model,
        "prompt": [ids.tolist() for ids in start.prompt_ids],
        "observable": observables,
        "max_tokens": max_tokens,
        "coefficient": coefficient,
        "proposal": proposal,
        "weighting": weighting,
        "batch_size": batch_size,
    }
    total = int(np.broadcast_to(given["samples"], len(start)).sum())
    work = total * (max_tokens - 1) * (1 + len(_other_models(observables, proposal)))
    check_calls(observables, total)
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with text_run("lm.expectation", settings, options, start, work) as run:
        prepared = [item.prepare(start, max_tokens, total, run) for item in observables]
        observables = [item for item, _ in prepared]
        drawing = {"run": run, "proposal": proposal, "weighting": weighting} | given
        terms = collect_terms(start, observables, max_tokens, **drawing)
    terms = terms.select(slice(None), terms.work + sum(work for _, work in prepared))
    result = functools.partial(summarise, terms, coefficient=coefficient, provenance=run.provenance)
    if not isinstance(observable, list | tuple) and observables[0].labels is None:
        return result(range(len(observables)), observables[0])
    named = [(item, label) for item in observables for label in item.labels or (item.name,)]
    estimates = [result(column, item, name=label) for column, (item, label) in enumerate(named)]
    return Expectations(estimates=tuple(estimates), work=terms.work, provenance=run.provenance)


def _other_models(observables: list[Observable], proposal: Model | None) -> set[Model]:
    models = {model for observable in observables for model in observable.models}
    return models if proposal is None else models | {proposal}


def _observables(observable: Any, potential: Any) -> list[Observable]:
    """One for each observable; or, with potentials, one for each of those."""
    several = isinstance(observable, list | tuple)
    if several and potential is not None:
        raise ValueError(
            "with several observables, give each its potential: lm.WithPotential(observable, ...)"
        )
    if potential is None:
        result = [as_observable(item) for item in (observable if several else [observable])]
    else:
        potentials = potential if isinstance(potential, list | tuple) else [potential]
        result = [WithPotential(observable, item) for item in potentials]
    if not result:
        raise ValueError("the list of observables or potentials is empty")
    return result


def _given(completions: Any, start: Prefixes, max_tokens: int) -> dict[str, Ints]:
    """Completions from elsewhere as one padded array, and how many each prompt has."""
    counts = np.array([len(group) for group in completions])
    if len(counts) != len(start) or not counts.all():
        raise ValueError(f"completions must hold some for each of the {len(start)} prompts")
    is_stop, rows = start.model.is_stop, []
    for row in (row for group in completions for row in group):
        ids = as_token_ids("a completion", row[:max_tokens], start.model.vocabulary)
        stops = np.flatnonzero(is_stop[ids])
        if not stops.size and len(ids) < max_tokens:
            raise ValueError(
                f"a completion ends after {len(ids)} tokens with no stop token; keep the stop "
                f"token that ended it, or pass the max_tokens it was drawn with, not {max_tokens}"
            )
        rows.append(ids[: stops[0] + 1] if stops.size else ids)
    return {"samples": counts, "tokens": padded(rows, max_tokens)}
