"""The number of times that a completion says a phrase."""

import math
from collections.abc import Iterable
from typing import Any, Literal, get_args

import numpy as np

from rareevent.arguments import check_choice
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.canonical import CanonicalTracker
from rareevent.lm.events.patterns.search import Search
from rareevent.lm.events.patterns.text import PhraseSet, as_phrases, count_phrase
from rareevent.lm.observables.base import Observable, Tracker

Spellings = Literal["all", "canonical"]

GROUP = 128  # phrases that are searched together; it bounds the caches held at once


class Count(Observable):
    """The occurrences of a phrase in the completion's text; for a list, their total.

    Matching is case-sensitive, and occurrences may overlap. No letter may stand directly before
    or after one, except in scripts that are written without spaces; ``whole_words=False`` counts
    plain substrings.

    The potential is the chance that an occurrence begins at each prefix (section 4.2 of arXiv
    2610.11399), over every spelling in tokens and thinned by roulette, so a phrase needs no hit
    to be estimated. ``lookahead="canonical"`` is the published form: one spelling, unthinned.
    Both are unbiased.
    """

    counts_hits = True
    bounds = (0.0, math.inf)

    def __init__(
        self,
        phrases: str | Iterable[str],
        *,
        whole_words: bool = True,
        lookahead: Spellings = "all",
    ) -> None:
        check_choice("lookahead", lookahead, get_args(Spellings))
        self.phrases, self.whole_words = as_phrases(phrases), bool(whole_words)
        self.lookahead = lookahead

    @property
    def name(self) -> str:
        others = f" and {len(self.phrases) - 1:,} more" if len(self.phrases) > 1 else ""
        return f"Count({self.phrases[0]!r}{others})"

    @property
    def settings(self) -> dict[str, Any]:
        return vars(self) | {"phrases": list(self.phrases)}

    def __repr__(self) -> str:
        return self.name

    def __call__(self, text: str) -> int:
        return sum(count_phrase(text, phrase, self.whole_words) for phrase in self.phrases)

    def values(self, completions: Completions) -> Floats:
        return self.report(PhraseSet(self.phrases, self.whole_words).counts(completions.texts))

    def tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        kind = _SearchTracker if self.lookahead == "all" else CanonicalTracker
        return _Reported(
            self, kind(PhraseSet(self.phrases, self.whole_words), prefixes, max_tokens)
        )

    def report(self, by_phrase: Floats) -> Floats:
        """The observable, from ``(rows, phrases)`` counts."""
        return by_phrase.sum(axis=1)


class EachCount(Count):
    """The count of each phrase, as a vector."""

    def __init__(self, phrases: str | Iterable[str], **options: Any) -> None:
        super().__init__(phrases, **options)
        self.labels = self.phrases

    def report(self, by_phrase: Floats) -> Floats:
        return by_phrase


class _Reported(Tracker):
    """A tracker of each phrase's count, as a ``Count`` reports it."""

    def __init__(self, count: Count, by_phrase: Tracker) -> None:
        self._report, self._by_phrase = count.report, by_phrase

    def increment(self, step: Step, tokens: Ints) -> Floats | None:
        increments = self._by_phrase.increment(step, tokens)
        return None if increments is None else self._report(increments)

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        counts, remainders = self._by_phrase.finish(completions)
        return self._report(counts), self._report(remainders)


class _SearchTracker(Tracker):
    """Defers all lookahead to the end, so that its whole estimate is the remainder."""

    def __init__(self, phrase_set: PhraseSet, prefixes: Prefixes, max_tokens: int) -> None:
        self._phrase_set, self._prefixes, self._max_tokens = phrase_set, prefixes, max_tokens
        # In sorted order, phrases that begin alike share a group and so their first lookaheads.
        order = sorted(range(phrase_set.columns), key=phrase_set.phrases.__getitem__)
        self._groups = [order[first : first + GROUP] for first in range(0, len(order), GROUP)]
        self._searches: list[Search] = []

    def increment(self, step: Step, tokens: Ints) -> None:
        if not self._searches:
            self._searches = [self._search(group, step.rng) for group in self._groups]
        for search in self._searches:
            search.observe(step, tokens)

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        counts = self._phrase_set.counts(completions.texts)
        estimates = np.empty_like(counts)
        for group in self._groups:
            terms, log_scales = self._searches.pop(0).finish(counts[:, group])
            estimates[:, group] = terms * np.exp(log_scales)
        return counts, estimates

    def _search(self, group: list[int], rng: np.random.Generator) -> Search:
        phrases, whole_words = self._phrase_set.phrases, self._phrase_set.whole_words
        own = PhraseSet(tuple(phrases[column] for column in group), whole_words)
        return Search(own, self._prefixes, self._max_tokens, rng, crowd=len(phrases))
