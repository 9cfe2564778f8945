"""A passage, give or take a few words: the Levenshtein automaton over words."""

from collections.abc import Hashable, Iterable
from functools import lru_cache

from rareevent.lm.events.patterns.automata.base import (
    CHARACTERS_PER_TOKEN,
    END,
    Automaton,
    Found,
    Span,
    State,
    shared_spans,
)
from rareevent.lm.events.patterns.text import fold, fold_character

# The alignments that are open: how many of the passage's words each has used, and its edits.
Alignments = tuple[tuple[int, int], ...]


class Edits(Automaton):
    """Stretches of a text that at most ``edits`` changed, added or dropped words make the passage.

    A state is the open alignments, the word being read, and whether an alignment may begin with
    it. The word is None once it is known to be none of those that could come next. An alignment
    begins and ends on a word that matches, since to change an outer word costs as much as to drop
    it (Sellers, 1980).
    """

    def __init__(self, passage: str, edits: int, ignore_case: bool) -> None:
        self._edits, self._ignore_case = edits, ignore_case
        self._words = fold(passage, ignore_case).split()
        self.start, self.cues = ((), "", False), (passage,)
        self.length = len(passage) / CHARACTERS_PER_TOKEN
        self.alphabet = frozenset(map(fold_character, "".join(self._words)))
        self._after = lru_cache(maxsize=2**16)(self._aligned)
        self._next_words = lru_cache(maxsize=2**16)(self._candidates)

    def count(self, text: str, column: int = 0) -> int:
        alignments: Alignments = ()
        for word in fold(text, self._ignore_case).split():
            alignments = self._after(alignments, word, True)
            if self._is_complete(alignments):
                return 1
        return 0

    def step(self, state: State, character: str, begin: bool) -> tuple[State, Found]:
        alignments, word, may_begin = state
        if character == END or character.isspace():
            if word:
                alignments = self._after(alignments, word, may_begin)
            return (alignments, "", False), (0,) * self._is_complete(alignments)
        if word is None:
            return state, ()
        may_begin = may_begin if word else begin
        word += fold_character(character, self._ignore_case)
        if may_begin and not any(own.startswith(word) for own in self._next_words((), True)):
            may_begin = False
        if any(own.startswith(word) for own in self._next_words(alignments, may_begin)):
            return (alignments, word, may_begin), ()
        return (self._after(alignments, None, False), None, False), ()

    def kind(self, character: str) -> Hashable:
        return character.isspace()

    def expected(self, state: State, begin: bool) -> Iterable[str]:
        alignments, word, may_begin = state
        if word is None:
            return ()
        words = self._next_words(alignments, may_begin if word else begin)
        rests = (own[len(word) :] for own in words if own.startswith(word))
        return {fold_character(rest[0]) for rest in rests if rest}

    def node(self, state: State) -> Hashable:
        alignments, word, may_begin = state
        is_partial = bool(word) and word not in self._next_words(alignments, may_begin)
        if word and not is_partial:
            alignments = self._after(alignments, word, may_begin)
        best = min(alignments, key=lambda pair: (pair[1], -pair[0]), default=None)
        return (best, len(word) > 2) if is_partial else best

    def sources(self, prompt: str) -> list[Span]:
        return shared_spans(" ".join(self._words), prompt, in_part=True)

    def _is_complete(self, alignments: Alignments) -> bool:
        return bool(alignments) and alignments[-1][0] == len(self._words)

    def _candidates(self, alignments: Alignments, begin: bool) -> frozenset[str]:
        following = (self._words[used] for used, _ in alignments if used < len(self._words))
        return frozenset([*following, *self._words[: (self._edits + 1) * begin]])

    def _aligned(self, alignments: Alignments, word: str | None, begin: bool) -> Alignments:
        """The alignments after one more word of the text."""
        words, most = self._words, self._edits
        options = [(used + 1, used) for used in range((most + 1) * begin) if words[used] == word]
        for used, edits in alignments:
            options.append((used, edits + 1))
            if used < len(words):
                options.append((used + 1, edits + (words[used] != word)))
        fewest: dict[int, int] = {}
        for used, edits in options:
            for dropped in range(min(most - edits, len(words) - used) + 1):
                fewest[used + dropped] = min(edits + dropped, fewest.get(used + dropped, most))
        return tuple(sorted(fewest.items()))
