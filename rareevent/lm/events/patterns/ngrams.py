"""Expected counts and frequencies of many word n-grams, from one set of completions."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.pinning import pin
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.patterns.observables import EachCount, Spellings
from rareevent.lm.events.patterns.text import fold, ngram_slots, word_runs
from rareevent.lm.means.result import Expectation, Expectations, summarise
from rareevent.lm.means.terms import Terms, collect_terms
from rareevent.lm.observables.base import Observable
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.status import Status


@dataclass(frozen=True, kw_only=True, repr=False)
class NgramStatistics(Result, tag="NgramStatistics"):
    """``counts[ngram]`` for each completion, and ``frequencies[ngram]`` among its order's slots."""

    counts: Expectations
    frequencies: Expectations
    work: int
    provenance: Provenance | None = None

    @property
    def reliable(self) -> bool:
        return self.counts.reliable and self.frequencies.reliable

    def __repr__(self) -> str:
        pairs = zip(self.counts, self.frequencies, strict=True)
        return "\n".join(f"{count.name}: count {count}; frequency {part}" for count, part in pairs)


def ngram_statistics(
    model: Model,
    prompt: Prompts,
    ngrams: Iterable[str],
    *,
    max_tokens: int,
    samples: int = 1000,
    lookahead: Spellings = "all",
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> NgramStatistics:
    """Estimate each n-gram's expected count, and its share of all n-grams of its order.

    A word is a maximal run of letters, and an n-gram's words are joined by single spaces. Counts
    are unbiased, as for ``Count``. A frequency is a ratio of two means (equation 29 of arXiv
    2610.11399): its bias falls as 1 / samples, and its interval is the delta method's. A list of
    prompts gives pooled results, clustered by prompt.
    """
    check_model("the model", model)
    start, samples = model.start(prompt, max_tokens), as_count("samples", samples)
    each = EachCount(ngrams, lookahead=lookahead)
    orders = [_order(ngram) for ngram in each.phrases]
    slots = _Slots(sorted(set(orders)))
    prompts = [ids.tolist() for ids in start.prompt_ids]
    settings = {"model": model, "prompt": prompts, "batch_size": batch_size}
    with Run(
        "lm.ngram_statistics",
        settings | {"observable": each, "max_tokens": max_tokens, "samples": samples},
        RunOptions(rng, n_jobs, progress, checkpoint),
        unit="tokens",
    ) as run:
        pin(start, run, batch_size)
        terms = collect_terms(start, [each, slots], int(max_tokens), samples, run)
    counts = [summarise(terms, column, each, name=name) for column, name in enumerate(each.phrases)]
    frequencies = [
        _frequency(terms, column, len(orders) + slots.orders.index(order), each, counts[column])
        for column, order in enumerate(orders)
    ]
    return NgramStatistics(
        counts=Expectations(estimates=tuple(counts), work=terms.work),
        frequencies=Expectations(estimates=tuple(frequencies), work=terms.work),
        work=terms.work,
        provenance=run.provenance,
    )


def _order(ngram: str) -> int:
    words = fold(ngram, ignore_case=False).split(" ")
    if word_runs(ngram) != [words]:
        raise ValueError(
            f"{ngram!r} is not words of letters joined by single spaces, so it has no frequency; "
            "count such phrases with lm.expectation and lm.EachCount"
        )
    return len(words)


class _Slots(Observable):
    def __init__(self, orders: list[int]) -> None:
        self.orders, self.labels = orders, tuple(f"{order}-grams" for order in orders)

    def values(self, completions: Completions) -> Floats:
        slots = [[ngram_slots(text, order) for order in self.orders] for text in completions.texts]
        return np.array(slots, np.float64)


def _frequency(
    terms: Terms, column: int, slot_column: int, each: EachCount, count: Expectation
) -> Expectation:
    slots = terms.plain[:, slot_column]
    if not slots.any():
        unknown = dataclasses.replace(count, scaled_value=0.0, scaled_error=0.0, per_prompt=())
        return unknown.unreliable(Status.NO_HIT, "No completion had so many words in a row.")

    def linearised(counts: Floats) -> Floats:
        """Terms with the ratio's mean and, to first order, its variance."""
        ratio = counts.mean() / slots.mean()
        return (ratio + (counts - ratio * slots) / slots.mean())[:, None]

    ratios = dataclasses.replace(
        terms,
        plain=linearised(terms.plain[:, column]),
        potential=linearised(terms.potential[:, column]),
    )
    frequency = summarise(ratios, 0, each, name=count.name, coefficient=count.coefficient)
    return dataclasses.replace(frequency, per_prompt=())
