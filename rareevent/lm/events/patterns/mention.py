"""The probability that a model says a phrase at all."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Bools, Floats
from rareevent.lm.engine.budgeting import Batch, joined, spend_in_batches
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.patterns.batches import allowance, first_occurrence_batch, repeats_batch
from rareevent.lm.events.patterns.count import GROUP, Count
from rareevent.lm.events.result import Example, draw_examples
from rareevent.lm.means.result import Expectation
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.control_variates import ENOUGH_HITS, cross_fit
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.trust import allow_for_unseen_terms

_MOST_REPEATS = 8
_FEWEST_SAMPLES = 4
_LARGEST_ERROR = 0.7  # reached when one or two samples hold the estimate


@dataclass(frozen=True, kw_only=True, repr=False)
class PhraseProbability(Expectation, tag="PhraseProbability"):
    """The probability of a phrase. ``variance_ratio`` takes plain sampling's as ``p (1 - p)``."""

    examples: tuple[Example, ...] = ()  # a sample of the completions that say it

    def summary(self) -> str:
        shown = (f"{example.weight:6.0%}  {example.text!r}" for example in self.examples[:5])
        return "\n".join([super().summary(), *shown])


def suits_lookahead(count: Count, at_least: float) -> bool:
    """Whether ``phrase_probability`` takes this event. Many repeats are a loop, not a phrase."""
    most = _MOST_REPEATS if len(count.phrases) <= GROUP else 1
    return 0 < at_least <= most


def phrase_probability(
    model: Model,
    prompt: Prompts,
    count: Count,
    *,
    max_tokens: int,
    budget: int,
    at_least: float = 1,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> PhraseProbability:
    """Estimate the probability that a completion holds ``at_least`` of ``count``'s phrases.

    Each prefix of each sample adds the chance that the first occurrence begins there: the
    lookahead potential of arXiv 2610.11399, section 4.2, taken over all spellings. Samples that
    drift toward the phrase's subject are cloned. For several occurrences, the texts that the
    lookahead finds are resampled and searched in turn. Each sample's term is unbiased. The error
    bar assumes that contexts too rare to be met do not hold much of the probability.
    """
    check_model("the model", model)
    max_tokens, budget = as_count("max_tokens", max_tokens), as_count("budget", budget)
    if not suits_lookahead(count, at_least):
        raise ValueError(f"lookahead cannot find {at_least} occurrences; use lm.probability")
    at_least = math.ceil(at_least)
    start = model.start(prompt, max_tokens)
    if len(start) != 1:
        raise ValueError(f"a probability is estimated for one prompt at a time, got {len(start)}")
    least = start.prompt_work + allowance(_FEWEST_SAMPLES, at_least, max_tokens)
    as_count(f"with max_tokens={max_tokens}, budget", budget, at_least=least)
    settings = {"model": model, "prompt": prompt, "observable": count, "threshold": at_least}
    task = partial(first_occurrence_batch, count, max_tokens)
    if at_least > 1:
        task = partial(repeats_batch, count, at_least, max_tokens)
    batch_cost = allowance(0, at_least, max_tokens)
    with Run(
        "lm.probability",
        settings | {"max_tokens": max_tokens, "budget": budget},
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=budget,
        unit="tokens",
    ) as run:
        batches = spend_in_batches(
            task,
            start,
            max_tokens,
            run,
            budget - start.prompt_work,
            row_cost=allowance(1, at_least, max_tokens) - batch_cost,
            batch_cost=batch_cost,
        )
        result = _summarise(joined(batches), start, count, at_least, run.generator())
    return dataclasses.replace(result, provenance=run.provenance)


def _summarise(
    batch: Batch, start: Prefixes, count: Count, at_least: int, rng: np.random.Generator
) -> PhraseProbability:
    hits = batch["hits"]
    plain = Estimate.from_hits(hits.sum(), len(hits), work_unit="tokens")
    estimate, coefficient = _estimate(batch["terms"], batch["log_scales"], hits, plain)
    ratio = math.nan
    if 0 < estimate.value < 1:
        ratio = len(hits) * estimate.relative_error**2 * estimate.value / (1 - estimate.value)
    tokens = batch["example_tokens"]
    work = int(batch["work"].sum()) + start.prompt_work
    return PhraseProbability(
        **dataclasses.replace(estimate, work=work, work_unit="tokens").estimate_fields(),
        name=f"P({count.name} >= {at_least})",
        plain=plain,
        variance_ratio=ratio,
        coefficient=coefficient,
        samples=len(hits),
        capped_share=float(1 - batch["stopped"].mean()),
        mean_length=float(batch["lengths"].mean()),
        examples=draw_examples(
            start,
            tokens,
            count.values(Completions.of(start, tokens)),
            batch["example_log_weights"],
            rng,
        ),
    )


def _estimate(
    terms: Floats, log_scales: Floats, hits: Bools, plain: Estimate
) -> tuple[Estimate, float]:
    """The mean of the terms or, where plain sampling hits often, their best mix with its hits."""
    if (~hits).sum() < min(ENOUGH_HITS, hits.sum()):
        return plain, 0.0
    log_scale = float(log_scales.max())
    if log_scale == -math.inf:
        message = "No lookahead could spell the phrase within max_tokens under this law."
        return dataclasses.replace(plain, message="" if plain.reliable else message), 0.0
    terms, coefficient = terms * np.exp(log_scales - log_scale), 1.0
    if hits.sum() >= ENOUGH_HITS:
        terms, coefficient = cross_fit(hits * math.exp(-log_scale), terms, min_hits=ENOUGH_HITS)
    estimate = Estimate.from_samples(terms, log_scale=log_scale, quantity="probability")
    if not estimate.scaled_value > 0 or estimate.value > 1:
        return plain, 0.0
    is_dominated = estimate.relative_error > _LARGEST_ERROR
    estimate = allow_for_unseen_terms(estimate, terms)
    if is_dominated:
        estimate = estimate.unreliable(
            Status.HEAVY_TAILED_WEIGHTS,
            "One or two contexts hold most of the estimate, and rarer ones may hold more; "
            "raise the budget.",
            log_bounds=(-math.inf, plain.log_confidence_interval()[1]),
        )
    return estimate, coefficient
