"""The probability that a model says a phrase at all."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Bools, Floats
from rareevent.control_variates import ENOUGH_HITS, cross_fit
from rareevent.estimate import Estimate
from rareevent.lm.budgeting import Batch, joined, spend_in_batches
from rareevent.lm.completions import Completions
from rareevent.lm.decoding import decode
from rareevent.lm.model import Model, check_model
from rareevent.lm.network import padded
from rareevent.lm.phrases.contexts import ContextSplitter
from rareevent.lm.phrases.count import Count
from rareevent.lm.phrases.search import LEAST_ALLOWANCE, Search
from rareevent.lm.phrases.text import PhraseSet
from rareevent.lm.prefixes import Prefixes
from rareevent.lm.prompts import Prompts
from rareevent.lm.summaries import Expectation
from rareevent.lm.tails.results import Example, draw_examples
from rareevent.run import PathLike, Run, Seed
from rareevent.status import Status

_COST_OF_A_SAMPLE = 3  # at most, in plain completions: itself, its clones and its lookahead
_CLONE_SHARE = 0.8  # of the plain completions' cost
_FEWEST_SAMPLES = 4
_FEWEST_EFFECTIVE_SAMPLES = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class PhraseProbability(Expectation):
    """The probability of a phrase. ``variance_ratio`` takes plain sampling's as ``p (1 - p)``."""

    examples: tuple[Example, ...] = ()  # a sample of the completions that say it

    def summary(self) -> str:
        shown = (f"{example.weight:6.0%}  {example.text!r}" for example in self.examples[:5])
        return "\n".join([super().summary(), *shown])


def phrase_probability(
    model: Model,
    prompt: Prompts,
    count: Count,
    *,
    max_tokens: int,
    budget: int,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> PhraseProbability:
    """Estimate the probability that a completion holds one of ``count``'s phrases.

    Each prefix of each sample adds the chance that the first occurrence begins there: the
    lookahead potential of arXiv 2610.11399, section 4.2, taken over all spellings. Samples that
    drift toward the phrase's subject are cloned. Each sample's term is unbiased. The error bar
    assumes that contexts too rare to be met do not hold much of the probability.
    """
    check_model("the model", model)
    max_tokens, budget = as_count("max_tokens", max_tokens), as_count("budget", budget)
    start = model.start(prompt, max_tokens)
    if len(start) != 1:
        raise ValueError(f"a probability is estimated for one prompt at a time, got {len(start)}")
    least = start.prompt_work + _allowance(_FEWEST_SAMPLES, max_tokens)
    as_count(f"with max_tokens={max_tokens}, budget", budget, at_least=least)
    settings = {"model": model, "prompt": prompt, "observable": count, "threshold": 1.0}
    with Run(
        "lm.probability",
        settings | {"max_tokens": max_tokens, "budget": budget},
        rng=rng,
        n_jobs=n_jobs,
        progress=progress,
        checkpoint=checkpoint,
        total=budget,
        unit="tokens",
    ) as run:
        batches = spend_in_batches(
            partial(_search_batch, count, max_tokens),
            start,
            max_tokens,
            run,
            budget - start.prompt_work,
            row_cost=_COST_OF_A_SAMPLE * max_tokens,
            batch_cost=_allowance(0, max_tokens),
        )
        result = _summarise(joined(batches), start, count, run.generator())
    return dataclasses.replace(result, provenance=run.provenance)


def _allowance(samples: int, max_tokens: int) -> int:
    return (_COST_OF_A_SAMPLE * samples + LEAST_ALLOWANCE) * max_tokens


def _search_batch(
    count: Count, max_tokens: int, prefixes: Prefixes, rng: np.random.Generator
) -> Batch:
    prefixes, samples = prefixes.metered(), len(prefixes)
    phrase_set = PhraseSet(count.phrases, count.whole_words, first_only=True)
    search = Search(phrase_set, prefixes, max_tokens, rng)
    clone_allowance = _CLONE_SHARE * samples * max_tokens
    splitter = ContextSplitter(search, prefixes.model, count.phrases, max_tokens, clone_allowance)
    completions = decode(prefixes, max_tokens, rng, [splitter])
    # Equal rows are read once, but are charged in full so that the run ends.
    drawn = splitter.rows_read
    hits = phrase_set.counts(completions.texts)
    terms, log_scales = search.finish(hits, _allowance(samples, max_tokens) - drawn)
    rows = np.flatnonzero(hits)
    examples = search.examples or list(
        zip(completions.tokens[rows], search.log_weights[rows], strict=True)
    )
    return {
        "terms": terms[:, 0],
        "log_scales": np.repeat(log_scales if terms.any() else -np.inf, samples),
        "hits": hits[:samples, 0] > 0,
        "lengths": completions.lengths[:samples],
        "stopped": completions.stopped[:samples],
        "example_tokens": padded([np.asarray(tokens) for tokens, _ in examples], max_tokens),
        "example_log_weights": np.array([log_weight for _, log_weight in examples]),
        "work": np.asarray(prefixes.meter.tokens),
        "charge": np.asarray(max(drawn + search.spent, prefixes.meter.tokens)),
    }


def _summarise(
    batch: Batch, start: Prefixes, count: Count, rng: np.random.Generator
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
        **estimate.estimate_fields() | {"work": work, "work_unit": "tokens"},
        name=f"P({count.name} >= 1)",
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
    # Terms that all agree leave room for one unseen sample that does not.
    error = math.hypot(estimate.scaled_error, estimate.scaled_value / len(terms))
    estimate = dataclasses.replace(estimate, scaled_error=error)
    if estimate.relative_error**-2 < _FEWEST_EFFECTIVE_SAMPLES:
        estimate = estimate.unreliable(
            Status.HEAVY_TAILED_WEIGHTS,
            "A few contexts hold most of the estimate, and rarer ones may hold more; "
            "raise the budget.",
            log_bounds=(-math.inf, plain.log_confidence_interval()[1]),
        )
    return estimate, coefficient
