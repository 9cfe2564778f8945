"""Phrases, regular expressions and passages in a completion's text."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, get_args

import numpy as np

from rareevent.arguments import as_count, check_choice
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automata.base import AtLeast, Automaton
from rareevent.lm.events.patterns.automata.edits import Edits
from rareevent.lm.events.patterns.automata.nfa import InexpressibleError
from rareevent.lm.events.patterns.automata.phrases import Phrases
from rareevent.lm.events.patterns.automata.regex import Regex
from rareevent.lm.events.patterns.canonical import CanonicalTracker
from rareevent.lm.events.patterns.probability import LookaheadEstimator
from rareevent.lm.events.patterns.search import Search
from rareevent.lm.events.patterns.text import as_phrases, fold
from rareevent.lm.observables.base import Observable, Tracker
from rareevent.lm.observables.routes import Event, Route
from rareevent.runtime.run import Run

Spellings = Literal["all", "canonical"]

GROUP = 512  # phrases that are searched together; it bounds the caches held at once
MOST_EDITS = 10
_MOST_REPEATS = 8  # more are a loop rather than a phrase
_SHOWN_CHARACTERS = 80

# Observables hold plain data, and each process builds their automata once.
_phrases = lru_cache(maxsize=32)(Phrases)
_edits = lru_cache(maxsize=32)(Edits)
_at_least = lru_cache(maxsize=32)(AtLeast)


class _Occurrences(Observable):
    """What an automaton finds, with the chance that it begins at each prefix as the potential."""

    counts_hits = True

    def automaton(self) -> Automaton | None:
        raise NotImplementedError

    def __call__(self, text: str) -> int:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.name

    def values(self, completions: Completions) -> Floats:
        return np.array(list(map(self, completions.texts)), np.float64)

    def tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        automaton = self.automaton()
        if automaton is None:
            return self.value_tracker(prefixes, max_tokens)
        if self.bounds[1] == 1:
            automaton = _at_least(automaton, 1)
        return _SearchTracker([(automaton, [0])], prefixes, max_tokens)

    def route(self, event: Event, run: Run) -> tuple[Route | None, int]:
        automaton, tail = self.automaton(), event.tail
        if automaton is None:
            run.remark("lookahead", "none, since the pattern needs more than a small automaton")
        most = min(self.bounds[1], _MOST_REPEATS)
        if automaton is None or self.labels or tail.sign < 0 or not 0 < tail.threshold <= most:
            return None, 0
        needed = math.ceil(tail.threshold)
        run.note(tail=None, threshold=needed)  # as runs of earlier releases recorded them
        return LookaheadEstimator(self, self.event, needed, event.max_tokens).route, 0

    def event(self, needed: int) -> Automaton:
        """The automaton of there being that many occurrences."""
        return _at_least(self.automaton(), needed)


class Count(_Occurrences):
    """The occurrences of a phrase in the completion's text; for a list, their total.

    Occurrences may overlap, and must not be part of a longer word or number; ``whole_words=False``
    counts plain substrings. Text that is canonically equal in Unicode counts as the same, and so
    do all kinds of space.

    The potential is the chance that an occurrence begins at each prefix (section 4.2 of arXiv
    2610.11399), over every spelling in tokens and thinned by roulette, so a phrase needs no hit
    to be estimated. ``lookahead="canonical"`` is the published form: one spelling, unthinned.
    Both are unbiased.
    """

    bounds = (0.0, math.inf)

    def __init__(
        self,
        phrases: str | Iterable[str],
        *,
        whole_words: bool = True,
        ignore_case: bool = False,
        lookahead: Spellings = "all",
    ) -> None:
        check_choice("lookahead", lookahead, get_args(Spellings))
        self.phrases, self.whole_words = as_phrases(phrases), bool(whole_words)
        self.ignore_case, self.lookahead = bool(ignore_case), lookahead

    @property
    def name(self) -> str:
        others = f" and {len(self.phrases) - 1:,} more" if len(self.phrases) > 1 else ""
        return f"Count({_shown(self.phrases[0])}{others}{', ignore_case=True' * self.ignore_case})"

    @property
    def settings(self) -> dict[str, Any]:
        settings = vars(self) | {"phrases": list(self.phrases)}
        return {name: value for name, value in settings.items() if value or name != "ignore_case"}

    def automaton(self) -> Phrases:
        return _phrases(self.phrases, self.whole_words, self.ignore_case, self.labels is None)

    def __call__(self, text: str) -> int:
        return int(self.automaton().counts([text]).sum())

    def values(self, completions: Completions) -> Floats:
        counts = self.automaton().counts(completions.texts)
        return counts if self.labels else counts[:, 0]

    def tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        if self.lookahead == "canonical":
            return CanonicalTracker(self.automaton(), self.phrases, prefixes, max_tokens)
        if self.labels is None:
            return super().tracker(prefixes, max_tokens)
        # In sorted order, phrases that begin alike share a group and so their first lookaheads.
        keys = [fold(phrase, self.ignore_case) for phrase in self.phrases]
        order, groups = sorted(range(len(keys)), key=keys.__getitem__), []
        for first in range(0, len(order), GROUP):
            columns = order[first : first + GROUP]
            own = tuple(self.phrases[column] for column in columns)
            groups.append((_phrases(own, self.whole_words, self.ignore_case, False), columns))
        return _SearchTracker(groups, prefixes, max_tokens)


class EachCount(Count):
    """The count of each phrase, as a vector."""

    def __init__(self, phrases: str | Iterable[str], **options: Any) -> None:
        super().__init__(phrases, **options)
        self.labels = self.phrases


class Pattern(_Occurrences):
    """1 if ``re.search`` finds a regular expression in the completion's text, and otherwise 0.

    It is found by lookahead, as a phrase is. A pattern that needs more than an automaton of modest
    size, such as one with a backreference, is estimated like any other yes-or-no function.
    """

    bounds = (0.0, 1.0)

    def __init__(self, regex: str | re.Pattern[str], flags: int = 0) -> None:
        if not isinstance(regex.pattern if isinstance(regex, re.Pattern) else regex, str):
            raise TypeError(f"a pattern must be text or re.compile of text, got {regex!r:.80}")
        try:
            self.regex = re.compile(regex, flags)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{regex!r:.80} is not a regular expression: {error}") from None
        self.automaton()  # refuses one that is too large

    @property
    def name(self) -> str:
        return f"Pattern({_shown(self.regex.pattern)})"

    @property
    def settings(self) -> dict[str, Any]:
        return {"regex": self.regex.pattern, "flags": self.regex.flags}

    def automaton(self) -> Automaton | None:
        return _regex(self.regex)

    def __call__(self, text: str) -> int:
        return int(self.regex.search(text) is not None)


class NearCopy(_Occurrences):
    """1 if some stretch of the completion is within ``edits`` word edits of a passage, else 0.

    An edit changes, adds or drops one word. Words are the pieces of ``str.split``, so they keep
    their punctuation. It is found by lookahead, as a phrase is.
    """

    bounds = (0.0, 1.0)

    def __init__(self, passage: str, edits: int, *, ignore_case: bool = False) -> None:
        if not isinstance(passage, str):
            raise TypeError(f"the passage must be text, got {type(passage).__name__}")
        self.passage, self.edits = as_phrases(passage)[0], as_count("edits", edits, at_least=0)
        self.ignore_case, words = bool(ignore_case), len(passage.split())
        if self.edits >= words:
            raise ValueError(f"every text is within {edits} edits of a passage of {words} words")
        if self.edits > MOST_EDITS:
            raise ValueError(f"edits must be at most {MOST_EDITS}, got {edits}")

    @property
    def name(self) -> str:
        return f"NearCopy({_shown(self.passage)}, edits={self.edits})"

    @property
    def settings(self) -> dict[str, Any]:
        return dict(vars(self))

    def automaton(self) -> Automaton:
        return _edits(self.passage, self.edits, self.ignore_case)

    def __call__(self, text: str) -> int:
        return self.automaton().count(text)


@lru_cache(maxsize=32)
def _regex(regex: re.Pattern[str]) -> Regex | None:
    try:
        return Regex(regex)
    except (InexpressibleError, RecursionError):
        return None


def _shown(text: str) -> str:
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")


class _SearchTracker(Tracker):
    """Defers all lookahead to the end, so that its whole estimate is the remainder."""

    def __init__(
        self, groups: Sequence[tuple[Automaton, list[int]]], prefixes: Prefixes, max_tokens: int
    ) -> None:
        self._groups, self._prefixes, self._max_tokens = groups, prefixes, max_tokens
        self._columns = sum(len(columns) for _, columns in groups)
        self._searches: list[Search] = []

    def increment(self, step: Step, tokens: Ints) -> None:
        self._searches = self._searches or [
            Search(automaton, self._prefixes, self._max_tokens, step.rng, self._columns)
            for automaton, _ in self._groups
        ]
        for search in self._searches:
            search.observe(step, tokens)

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        counts, estimates = np.empty((2, len(completions), self._columns))
        for automaton, columns in self._groups:
            counts[:, columns] = automaton.counts(completions.texts)
            terms, log_scales = self._searches.pop(0).finish(counts[:, columns])
            estimates[:, columns] = terms * np.exp(log_scales)
        return (counts, estimates) if self._columns > 1 else (counts[:, 0], estimates[:, 0])
