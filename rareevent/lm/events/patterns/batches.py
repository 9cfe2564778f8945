"""One batch's terms for the probability of a phrase, within a hard allowance of tokens."""

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.budgeting import Batch
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import decode
from rareevent.lm.engine.network import padded
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automaton import phrase_automaton
from rareevent.lm.events.patterns.contexts import ContextSplitter
from rareevent.lm.events.patterns.count import Count
from rareevent.lm.events.patterns.repeats import Climb
from rareevent.lm.events.patterns.search import LEAST_ALLOWANCE, Search
from rareevent.lm.events.patterns.text import PhraseSet

_CLONE_SHARE = 0.8  # of the plain completions' cost


def allowance(samples: int, at_least: int, max_tokens: int) -> int:
    """The most that a batch costs: each sample, and twice as much again for each occurrence."""
    return ((1 + 2 * at_least) * samples + LEAST_ALLOWANCE * at_least) * max_tokens


def first_occurrence_batch(
    count: Count, max_tokens: int, prefixes: Prefixes, rng: np.random.Generator
) -> Batch:
    prefixes, samples = prefixes.metered(), len(prefixes)
    phrase_set = PhraseSet(count.phrases, count.whole_words, first_only=True)
    search = Search(phrase_set, prefixes, max_tokens, rng)
    clone_allowance = _CLONE_SHARE * samples * max_tokens
    splitter = ContextSplitter(search, prefixes.model, count.phrases, max_tokens, clone_allowance)
    completions = decode(prefixes, max_tokens, rng, [splitter])
    hits = phrase_set.counts(completions.texts)
    terms, log_scales = search.finish(hits, allowance(samples, 1, max_tokens) - splitter.rows_read)
    examples = search.examples or [
        (completions.tokens[row], search.log_weights[row]) for row in np.flatnonzero(hits)
    ]
    return (
        _terms(terms[:, 0], log_scales[0], hits[:samples, 0] > 0, completions)
        | _examples(examples, max_tokens)
        | _costs(prefixes, splitter.rows_read + search.spent)
    )


def repeats_batch(
    count: Count, at_least: int, max_tokens: int, prefixes: Prefixes, rng: np.random.Generator
) -> Batch:
    prefixes, samples = prefixes.metered(), len(prefixes)
    automaton = phrase_automaton(prefixes.model, PhraseSet(count.phrases, count.whole_words))
    climb = Climb(automaton, at_least, max_tokens, (samples + LEAST_ALLOWANCE) * max_tokens, rng)
    plain, (texts, families, log_weights) = climb.run(prefixes)
    log_scale = log_weights.max(initial=-np.inf)
    terms = np.zeros(samples)
    np.add.at(terms, families, np.exp(log_weights - log_scale))
    examples = list(zip(texts.tokens[:, :max_tokens], log_weights, strict=True))
    return (
        _terms(terms, log_scale, count.values(plain) >= at_least, plain)
        | _examples(examples, max_tokens)
        | _costs(prefixes, climb.spent)
    )


def _terms(terms: Floats, log_scale: float, hits: Bools, completions: Completions) -> Batch:
    return {
        "terms": terms,
        "log_scales": np.full(len(terms), log_scale if terms.any() else -np.inf),
        "hits": hits,
        "lengths": completions.lengths[: len(terms)],
        "stopped": completions.stopped[: len(terms)],
    }


def _examples(examples: list[tuple[Ints, float]], max_tokens: int) -> Batch:
    return {
        "example_tokens": padded([tokens for tokens, _ in examples], max_tokens),
        "example_log_weights": np.array([log_weight for _, log_weight in examples]),
    }


def _costs(prefixes: Prefixes, rows_read: int) -> Batch:
    """Equal rows are read once, but are charged in full so that the run ends."""
    work = prefixes.meter.tokens
    return {"work": np.asarray(work), "charge": np.asarray(max(rows_read, work))}
