"""The probability that a model writes a phrase, a pattern or a passage at all.

Each prefix of each sample adds the chance that the first occurrence begins there: the lookahead
potential of arXiv 2610.11399, section 4.2, taken over all spellings. Each sample's term is
unbiased. The error bar assumes that contexts too rare to be met hold little of the probability.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.lm.engine.budgeting import Batch, joined, spend_in_batches
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import decode
from rareevent.lm.engine.network import padded
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automata.base import Automaton
from rareevent.lm.events.patterns.contexts import ContextSplitter
from rareevent.lm.events.patterns.search import LEAST_ALLOWANCE, Search
from rareevent.lm.events.result import Example, draw_examples
from rareevent.lm.means.result import Expectation
from rareevent.lm.observables.base import Observable
from rareevent.lm.observables.routes import Route
from rareevent.runtime.run import Run
from rareevent.stats.control_variates import ENOUGH_HITS, cross_fit
from rareevent.stats.estimate import Estimate
from rareevent.stats.trust import allow_for_unseen_terms, replicate_doubt

_FEWEST_SAMPLES = 4
_WORTH_A_PILOT = 48  # samples; a smaller batch is not made from what others left
_SHORT = 12  # tokens; a longer occurrence takes more of the budget from the samples
_CLONE_SHARE = 0.8  # of the plain completions' cost


@dataclass(frozen=True, kw_only=True, repr=False)
class PhraseProbability(Expectation, tag="PhraseProbability"):
    """The probability of a phrase. ``variance_ratio`` takes plain sampling's as ``p (1 - p)``."""

    examples: tuple[Example, ...] = ()  # a sample of the completions that say it

    def details(self) -> str:
        shown = (f"{example.weight:6.0%}  {example.text!r}" for example in self.examples[:5])
        return "\n".join([super().details(), *shown])


@dataclass(frozen=True)
class LookaheadEstimator:
    """Of the event that ``observable`` is ``needed`` or more, whose automaton ``event`` builds."""

    observable: Observable
    event: Callable[[int], Automaton]
    needed: int
    max_tokens: int

    @property
    def route(self) -> Route:
        return Route(self.estimate, self._allowance(_FEWEST_SAMPLES))

    def estimate(self, start: Prefixes, budget: int, run: Run) -> PhraseProbability:
        fixed = self._allowance(0)
        costs = {
            "row_cost": self._allowance(1) - fixed,
            "batch_cost": fixed,
            "fewest": _WORTH_A_PILOT,
        }
        batch = joined(spend_in_batches(self._batch, start, self.max_tokens, run, budget, **costs))
        hits, tokens = batch["hits"], batch["example_tokens"]
        plain = Estimate.from_hits(hits.sum(), len(hits), work_unit="tokens")
        estimate, coefficient = _estimate(batch["terms"], batch["log_scales"], hits, plain)
        ratio = math.nan
        if 0 < estimate.value < 1:
            ratio = len(hits) * estimate.relative_error**2 * estimate.value / (1 - estimate.value)
        estimate = dataclasses.replace(estimate, work=int(batch["work"].sum()), work_unit="tokens")
        scores = self.observable.values(Completions.of(start, tokens))
        log_weights = batch["example_log_weights"]
        return PhraseProbability(
            **estimate.estimate_fields(),
            name=f"P({self.observable.name} >= {self.needed})",
            plain=plain,
            variance_ratio=ratio,
            coefficient=coefficient,
            samples=len(hits),
            capped_share=float(1 - batch["stopped"].mean()),
            mean_length=float(batch["lengths"].mean()),
            examples=draw_examples(start, tokens, scores, log_weights, run.generator()),
        )

    def _allowance(self, samples: int) -> int:
        """The most that a batch costs: each sample, and a multiple of that for its lookahead."""
        tokens = min(self.event(1).length, self.max_tokens)
        multiple = 2 * self.needed + 6 * max(tokens - _SHORT, 0) / self.max_tokens
        return (math.ceil(1 + multiple) * samples + LEAST_ALLOWANCE) * self.max_tokens

    def _batch(self, prefixes: Prefixes, rng: np.random.Generator) -> Batch:
        prefixes, samples, max_tokens = prefixes.metered(), len(prefixes), self.max_tokens
        automaton = self.event(self.needed)
        search = Search(automaton, prefixes, max_tokens, rng)
        clones = _CLONE_SHARE * samples * max_tokens
        splitter = ContextSplitter(search, prefixes.model, automaton.cues, clones)
        completions = decode(prefixes, max_tokens, rng, [splitter, search])
        hits = automaton.counts(completions.texts)
        terms, log_scales = search.finish(hits, self._allowance(samples) - completions.work)
        examples = search.examples or [
            (completions.tokens[row], search.log_weights[row]) for row in np.flatnonzero(hits)
        ]
        return {
            "terms": terms[:, 0],
            "log_scales": np.full(samples, log_scales[0] if terms.any() else -np.inf),
            "hits": hits[:samples, 0] > 0,
            "lengths": completions.lengths[:samples],
            "stopped": completions.stopped[:samples],
            "example_tokens": padded([tokens for tokens, _ in examples], max_tokens),
            "example_log_weights": np.array([log_weight for _, log_weight in examples]),
            "work": np.asarray(prefixes.meter.tokens),
            # Equal samples are read once, but are charged in full so that the run ends.
            "charge": np.asarray(max(splitter.rows_read, prefixes.meter.tokens)),
        }


def _estimate(
    terms: Floats, log_scales: Floats, hits: Bools, plain: Estimate
) -> tuple[Estimate, float]:
    """The mean of the terms or, where plain sampling hits often, their best mix with its hits."""
    if (~hits).sum() < min(ENOUGH_HITS, hits.sum()):
        return plain, 0.0
    log_scale = float(log_scales.max())
    if log_scale == -math.inf:
        message = "No lookahead could spell an occurrence within max_tokens under this law."
        return dataclasses.replace(plain, message="" if plain.reliable else message), 0.0
    terms, coefficient = terms * np.exp(log_scales - log_scale), 1.0
    if hits.sum() >= ENOUGH_HITS:
        terms, coefficient = cross_fit(hits * math.exp(-log_scale), terms, min_hits=ENOUGH_HITS)
    estimate = Estimate.from_samples(terms, log_scale=log_scale, quantity="probability")
    if not estimate.scaled_value > 0 or estimate.value > 1:
        return plain, 0.0
    estimate = allow_for_unseen_terms(estimate, terms)
    if doubt := replicate_doubt(terms, "Rarer contexts may hold more; raise the budget."):
        bounds = -math.inf, plain.log_confidence_interval()[1]
        estimate = estimate.unreliable(*doubt, log_bounds=bounds)
    return estimate, coefficient
