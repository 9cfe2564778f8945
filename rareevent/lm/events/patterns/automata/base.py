"""The interface of an automaton, and the event that it finds enough occurrences."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.events.patterns.text import fold

CHARACTERS_PER_TOKEN = 4
END = ""  # the character after a text's last

State = Any  # hashable, and equal where two texts have the same future
Found = tuple[int, ...]  # a column for each occurrence
Span = tuple[int, int]

_LEAST_SHARED = 4  # characters of a phrase in a prompt, from which a model may copy it


class Automaton(ABC):
    """A deterministic automaton whose states are built as they are met.

    A state holds the *threads*, or partial occurrences, that are open. New ones begin only where
    ``step`` is told that they may, which lets a search credit each occurrence to one token.
    """

    start: State
    columns = 1  # the kinds of occurrence that are counted apart
    is_event = False  # whether a text has one occurrence at most
    alphabet: frozenset[str] = frozenset()  # all that ``expected`` can give
    length: float  # roughly, of an occurrence in tokens
    cues: tuple[str, ...] = ()  # words whose probability rises as an occurrence nears

    @abstractmethod
    def count(self, text: str, column: int = 0) -> int:
        """The true number of occurrences. The states only have to come close to it."""

    def counts(self, texts: Sequence[str]) -> Floats:
        """``(texts, columns)``."""
        return np.array([self.count(text) for text in texts], np.float64).reshape(-1, 1)

    @abstractmethod
    def step(self, state: State, character: str, begin: bool) -> tuple[State, Found]:
        """The state after a character or ``END``, and the occurrences that this confirms."""

    @abstractmethod
    def kind(self, character: str) -> Hashable:
        """Characters of one kind act alike in a state, apart from those that it expects."""

    @abstractmethod
    def expected(self, state: State, begin: bool) -> Iterable[str]:
        """The characters that ``step`` may single out here, as ``fold_character`` gives them."""

    @abstractmethod
    def node(self, state: State) -> Hashable:
        """A label that states share if they are about as near an occurrence; None if no thread."""

    @abstractmethod
    def sources(self, prompt: str) -> list[Span]:
        """The parts of a prompt, in lower case, that a model could copy into an occurrence."""

    def reach(self, state: State) -> Span:
        """A range of columns outside which the open threads confirm nothing."""
        return 0, self.columns

    def forget(self, state: State) -> State:
        """The state less the threads that cannot affect what later threads find."""
        return state


class Wrapper(Automaton):
    """An automaton that adds to the states of another."""

    def __init__(self, inner: Automaton) -> None:
        self.inner, self.columns, self.is_event = inner, inner.columns, inner.is_event
        self.alphabet, self.length, self.cues = inner.alphabet, inner.length, inner.cues

    def count(self, text: str, column: int = 0) -> int:
        return self.inner.count(text, column)

    def kind(self, character: str) -> Hashable:
        return self.inner.kind(character)

    def sources(self, prompt: str) -> list[Span]:
        return self.inner.sources(prompt)


class AtLeast(Wrapper):
    """One occurrence as soon as the inner automaton has found ``needed``.

    A state is the number found and the inner state. If several are needed, threads begin everywhere
    once the first has begun, so that a lookahead goes on to the others.
    """

    def __init__(self, inner: Automaton, needed: int) -> None:
        super().__init__(inner)
        self.needed, self.start, self.is_event = needed, (0, inner.start), True
        self.length *= 4 * needed - 3

    def count(self, text: str, column: int = 0) -> int:
        return int(self.inner.count(text) >= self.needed)

    def step(self, state: State, character: str, begin: bool) -> tuple[State, Found]:
        number, inner = state
        if number == self.needed:
            return state, ()
        inner, found = self.inner.step(inner, character, begin or self._goes_on(state))
        if number + len(found) >= self.needed:
            return (self.needed, None), (0,)
        return (number + len(found), inner), ()

    def expected(self, state: State, begin: bool) -> Iterable[str]:
        number, inner = state
        if number == self.needed:
            return ()
        return self.inner.expected(inner, begin or self._goes_on(state))

    def _goes_on(self, state: State) -> bool:
        number, inner = state
        return self.needed > 1 and (number > 0 or self.inner.node(inner) is not None)

    def node(self, state: State) -> Hashable:
        number, inner = state
        if number == self.needed:
            return None
        return (number, self.inner.node(inner)) if number else self.inner.node(inner)


def places_of(part: str, text: str) -> list[int]:
    """Where ``part`` begins in ``text``, overlaps included."""
    places, place = [], text.find(part)
    while place >= 0:
        places.append(place)
        place = text.find(part, place + 1)
    return places


def shared_spans(phrase: str, prompt: str, *, in_part: bool) -> list[Span]:
    """Where a prompt holds a phrase in any case; failing that, perhaps its longest part."""
    part = fold(phrase, ignore_case=True)
    if in_part and part not in prompt:
        first, _, size = SequenceMatcher(None, part, prompt, autojunk=False).find_longest_match()
        if len(part[first : first + size].strip()) >= _LEAST_SHARED:
            part = part[first : first + size].strip()
    return [(place, place + len(part)) for place in places_of(part, prompt)]
