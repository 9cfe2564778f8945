"""Follows a model that copies from its prompt.

What stands in a prompt is most often written after the words that precede it there, and plain
samples seldom write those words. So each of them begins a thread, and a lookahead follows it.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from rareevent.arrays import Floats
from rareevent.lm.events.patterns.automata.base import Automaton, Found, Span, State, Wrapper
from rareevent.lm.events.patterns.text import GAP, fold_character, word_kind

MOST_SOURCES = 64

_MOST_WORDS = 3  # a copy of so many words goes on about as surely as a longer one
_PRIMING_WORDS = 2
_PRIMED_FOR = 4  # words, within which a model that strays from a copy may come back to it


class Source(NamedTuple):
    """A part of a prompt that holds an occurrence, with the text that leads up to it."""

    text: str
    start: int  # of the occurrence
    token_ends: tuple[int, ...]


class _State(NamedTuple):
    inner: State
    copies: tuple[tuple[int, int], ...]  # the place that each has reached, and its words so far
    primed: int  # for so many more words, threads begin everywhere
    in_word: bool


def find_sources(
    automaton: Automaton, prompts: Iterable[Sequence[str]], max_tokens: int
) -> tuple[Source, ...]:
    """The sources in some prompts, each given as its tokens' texts. The longest are kept."""
    sources = []
    for pieces in prompts:
        text = "".join(map(_key, "".join(pieces)))
        ends = [0, *accumulate(map(len, pieces))]
        for start, end in automaton.sources(text):
            first = max(bisect_right(ends, start) - max_tokens, 0)
            inside = tuple(at - ends[first] for at in ends[first : bisect_right(ends, end)])
            sources.append(
                (end - start, Source(text[ends[first] : end], start - ends[first], inside))
            )
    longest = sorted(dict.fromkeys(sources), key=lambda pair: -pair[0])
    return tuple(source for _, source in longest[:MOST_SOURCES])


class Copying(Wrapper):
    """Finds what the inner automaton finds, but lets an occurrence begin with its lead-in.

    A copy ignores case. One of two words, or one that reaches the occurrence, *primes* the text.
    """

    def __init__(self, inner: Automaton, sources: tuple[Source, ...]) -> None:
        super().__init__(inner)
        self.start = _State(inner.start, (), 0, False)
        self._text = "".join(source.text + "\n" for source in sources)  # no key is a newline
        self._entries: dict[str, list[int]] = {}
        self._arrivals, self._token_ends, offset = set(), set(), 0
        for source in sources:
            for place in range(offset, offset + source.start + 1):
                is_arrival = place == offset + source.start
                if self._text[place] != " " and (is_arrival or self._is_edge(place)):
                    self._entries.setdefault(self._text[place], []).append(place)
            self._arrivals.add(offset + source.start)
            self._token_ends |= {offset + end for end in source.token_ends}
            offset += len(source.text) + 1
        self.alphabet |= frozenset(self._text)
        self.length += max(len(source.token_ends) for source in sources)

    def counts(self, texts: Sequence[str]) -> Floats:
        return self.inner.counts(texts)

    def step(self, state: State, character: str, begin: bool) -> tuple[State, Found]:
        begin = begin or state.primed > 0
        inner, found = self.inner.step(state.inner, character, begin)
        key, in_word = _key(character), word_kind(character) != GAP
        words = {place: copied for place, copied in state.copies if self._text[place] == key}
        if begin and not (in_word and state.in_word):
            words = dict.fromkeys(self._entries.get(key, ()), 0) | words
        primed, copies = max(state.primed - self._ends_word(character), 0), []
        for place, copied in sorted(words.items()):
            is_whole = key != " " and self._is_edge(place + 1)
            copied = min(copied + is_whole, _MOST_WORDS)
            if copied >= _PRIMING_WORDS or place + 1 in self._arrivals:
                primed = max(primed, _PRIMED_FOR if copied >= _PRIMING_WORDS else 1)
            if self._text[place + 1] != "\n":
                copies.append((place + 1, copied))
        return _State(inner, tuple(copies), primed, in_word), found

    def kind(self, character: str) -> Hashable:
        own = word_kind(character) != GAP, character.isspace(), self._ends_word(character)
        return self.inner.kind(character), own

    def expected(self, state: State, begin: bool) -> Iterable[str]:
        begin = begin or state.primed > 0
        keys = {self._text[place] for place, _ in state.copies}
        entries = (key for key in self._entries if not (state.in_word and word_kind(key) != GAP))
        return keys.union(self.inner.expected(state.inner, begin), entries if begin else ())

    def node(self, state: State) -> Hashable:
        inner = self.inner.node(state.inner)
        if not state.copies:
            return (inner, "primed") if state.primed and inner is None else inner
        place, copied = max(state.copies, key=lambda copy: copy[1])
        is_usual = place in self._token_ends or self._is_edge(place)
        return inner, place if is_usual else "inside a word", copied

    def reach(self, state: State) -> Span:
        return (0, self.columns) if state.copies or state.primed else self.inner.reach(state.inner)

    def forget(self, state: State) -> State:
        return state._replace(inner=self.inner.forget(state.inner))

    def _is_edge(self, place: int) -> bool:
        return GAP in (word_kind(self._text[place - 1]), word_kind(self._text[place]))

    @staticmethod
    def _ends_word(character: str) -> bool:
        """A space does, and so does each letter of a script that has none."""
        return character.isspace() or (character.isalpha() and word_kind(character) == GAP)


def _key(character: str) -> str:
    return " " if character.isspace() else character and fold_character(character)
