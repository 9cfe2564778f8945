"""Phrases, as a trie of their characters."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.events.patterns.automata.base import (
    CHARACTERS_PER_TOKEN,
    END,
    Automaton,
    Found,
    Span,
    State,
    places_of,
    shared_spans,
)
from rareevent.lm.events.patterns.text import GAP, fold, fold_character, spoils, word_kind

_FEW_PHRASES = 32  # of a longer list, only whole phrases are sought in a prompt


class Phrases(Automaton):
    """Each phrase in a column of its own, or with ``pooled`` all in one.

    A state is the last character's kind, and the trie's nodes that its threads are at.
    """

    def __init__(
        self, phrases: tuple[str, ...], whole_words: bool, ignore_case: bool, pooled: bool
    ) -> None:
        self._whole_words, self._ignore_case = whole_words, ignore_case
        folded = [fold(phrase, ignore_case) for phrase in phrases]
        self._by_column = [list(dict.fromkeys(folded))] if pooled else [[each] for each in folded]
        self.start, self.columns = (GAP, ()), len(self._by_column)
        self.length, self.cues = (
            max(map(len, folded)) / CHARACTERS_PER_TOKEN,
            phrases[:_FEW_PHRASES],
        )
        self._are_few = len(phrases) <= _FEW_PHRASES
        self._children: list[dict[str, tuple[int, ...]]] = [{}]
        self._reaches = [(0, self.columns)]
        self._ends: dict[int, Found] = {}
        whole: dict[tuple[int, str], int] = {}
        for column, own in enumerate(self._by_column):
            for phrase in own:
                self._add(phrase, column, whole)
        self.alphabet = frozenset(fold_character(key) for node in self._children for key in node)

    def count(self, text: str, column: int = 0) -> int:
        return self._count(fold(text, self._ignore_case), column)

    def counts(self, texts: Sequence[str]) -> Floats:
        folded = (fold(text, self._ignore_case) for text in texts)
        table = [[self._count(text, column) for column in range(self.columns)] for text in folded]
        return np.array(table, np.float64).reshape(len(texts), self.columns)

    def step(self, state: State, character: str, begin: bool) -> tuple[State, Found]:
        before, threads = state
        kind, found = self.kind(character), []
        is_edge = not spoils(before, kind)
        if before != GAP and is_edge:  # these waited for their boundary
            found = [column for node in threads for column in self._ends.get(node, ())]
        if character == END:
            return (kind, ()), tuple(found)
        if begin and not spoils(kind, before):
            threads = (*threads, 0)
        key = fold_character(character, self._ignore_case)
        threads = [child for node in threads for child in self._children[node].get(key, ())]
        if kind == GAP:
            found += [column for node in threads for column in self._ends.get(node, ())]
            threads = [node for node in threads if self._children[node]]
        return (kind, tuple(threads)), tuple(found)

    def kind(self, character: str) -> int:
        return word_kind(character) if self._whole_words else GAP

    def expected(self, state: State, begin: bool) -> Iterable[str]:
        threads = (*state[1], 0) if begin else state[1]
        return {fold_character(key) for node in threads for key in self._children[node]}

    def node(self, state: State) -> Hashable:
        return state[1][0] if state[1] else None  # the oldest thread

    def reach(self, state: State) -> Span:
        lows, highs = zip(*(self._reaches[node] for node in state[1] or (0,)), strict=True)
        return min(lows), max(highs)

    def forget(self, state: State) -> State:
        return state[0], ()

    def sources(self, prompt: str) -> list[Span]:
        phrases = (phrase for own in self._by_column for phrase in own)
        found = (shared_spans(phrase, prompt, in_part=self._are_few) for phrase in phrases)
        return [span for spans in found for span in spans]

    def _count(self, text: str, column: int) -> int:
        return sum(
            not spoils(self.kind(phrase[0]), self.kind(text[max(place - 1, 0) : place]))
            and not spoils(self.kind(phrase[-1]), self.kind(text[end : end + 1]))
            for phrase in self._by_column[column]
            if phrase in text
            for place in places_of(phrase, text)
            for end in [place + len(phrase)]
        )

    def _add(self, phrase: str, column: int, whole: dict[tuple[int, str], int]) -> None:
        """``whole`` has the edges of the phrases' own characters, as opposed to their parts."""
        node = 0
        for character in phrase:
            if (node, character) not in whole:
                whole[node, character] = child = self._new_node(column)
                for spelling in dict.fromkeys([character, unicodedata.normalize("NFD", character)]):
                    self._link(node, spelling, child)
            node = whole[node, character]
            self._reaches[node] = self._reaches[node][0], column + 1
        self._ends[node] = (*self._ends.get(node, ()), column)

    def _link(self, node: int, spelling: str, target: int) -> None:
        for place, character in enumerate(spelling, 1):
            child = target if place == len(spelling) else self._new_node(None)
            key, children = fold_character(character, self._ignore_case), self._children[node]
            children[key], node = (*children.get(key, ()), child), child

    def _new_node(self, column: int | None) -> int:
        self._children.append({})
        self._reaches.append((0, self.columns) if column is None else (column, column + 1))
        return len(self._children) - 1
