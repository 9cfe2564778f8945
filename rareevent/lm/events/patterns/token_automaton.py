"""What each token does at a place of a lookahead, found by walking the vocabulary's trie.

The walk runs on a table over characters, whose rows are filled as it needs them.
"""

import threading
import weakref
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Ints
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.patterns.automata.base import Automaton
from rareevent.lm.events.patterns.automata.copying import Copying, Source, find_sources
from rareevent.lm.events.patterns.places import Effect, Node, Place, TokenReader
from rareevent.lm.events.patterns.text import fold_character
from rareevent.lm.events.patterns.token_trie import (
    NOTHING,
    UNKNOWN,
    TokenTrie,
    masks_below,
    token_trie,
    walk,
)

_MOST_LISTED = 8  # tokens that act alike; of more, a lookahead draws some by their mass
_MOST_CELLS = 2**24  # of the table of characters, which is then begun anew
_ANY_TAIL = b"\xf4"  # stands for the unfinished characters that the automaton does not name
_MASK_BITS = 61  # for kinds of character, which share them if there are more
_TAIL_BIT = 1 << _MASK_BITS


class Edges(NamedTuple):
    """The tokens that matter at a place. Each table has shape (n, 2), with tokens on the left.

    A negative token ``~c`` stands for all of class ``c`` of ``classes``.
    """

    moves: Ints  # to an entry of ``nodes``
    gains: Ints  # the column of an occurrence that the token confirms
    last_gains: Ints  # likewise, if the text ends with the token
    nodes: tuple[Node, ...]
    classes: TokenClasses | None


_NO_EFFECT: Effect = None, (), ()


class TokenAutomaton(TokenReader):
    """Tabulates all tokens for each place when it is first met."""

    _table: NDArray[np.int32]  # (states of a walk, symbols)
    _exits: Ints

    def __init__(self, trie: TokenTrie, automaton: Automaton, sources: tuple[Source, ...]) -> None:
        super().__init__(trie, Copying(automaton, sources) if sources else automaton)
        self.edges = lru_cache(maxsize=2**12)(self._edges)
        self._lock = threading.Lock()
        self._classes: weakref.WeakValueDictionary[bytes, TokenClasses]
        self._classes = weakref.WeakValueDictionary()
        self._number_symbols()
        self._clear()

    def _edges(self, place: Place) -> Edges:
        with self._lock:
            effects, runs = self._tabulate(place)
            firsts, ends, kinds = runs.T
            is_wide = np.bincount(kinds, ends - firsts, len(effects)) > _MOST_LISTED
            numbers, wide = np.cumsum(is_wide) * is_wide, is_wide[kinds]
            classes = self._shared_classes(firsts[wide], ends[wide], numbers[kinds[wide]])
        members: list[list[int]] = [[~number] if number else [] for number in numbers.tolist()]
        for first, end, kind in runs[~wide].tolist():
            members[kind] += self.trie.tokens[first:end].tolist()
        nodes: dict[Node, int] = {}
        tables: tuple[list[tuple[int, int]], ...] = [], [], []
        for (node, gains, last_gains), own in zip(effects, members, strict=True):
            onward = () if node is None else (nodes.setdefault(node, len(nodes)),)
            for table, targets in zip(tables, (onward, gains, last_gains), strict=True):
                table += [(token, target) for target in targets for token in own]
        moves, found, found_last = (np.array(table, np.int64).reshape(-1, 2) for table in tables)
        return Edges(moves, found, found_last, tuple(nodes), classes)

    def _shared_classes(self, firsts: Ints, ends: Ints, numbers: Ints) -> TokenClasses | None:
        """Class 0 holds all other tokens. Many places have the same, which a device holds once."""
        key = np.concatenate([firsts, ends, numbers]).tobytes()
        if key and (classes := self._classes.get(key)) is None:
            table, lengths = np.zeros(len(self.trie.pieces), np.int16), ends - firsts
            table[self.trie.tokens[ranges(firsts, lengths)]] = np.repeat(numbers, lengths)
            classes = self._classes[key] = TokenClasses(table)
        return classes if key else None

    def _tabulate(self, place: Place) -> tuple[list[Effect], Ints]:
        """The distinct effects, and runs of the trie's tokens as rows of (first, end, effect)."""
        tokens, start = self.trie.tokens, place
        for character in place.unfinished.decode(errors="replace"):  # as most tokens leave it
            start = self._step(start, character, place.unfinished_begins)
        runs = self._walk(start._replace(unfinished_begins=(False, False)))
        keys = runs[:, 2] * len(self._tails) - runs[:, 3]
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        numbers, kinds = {_NO_EFFECT: -1}, np.empty(len(firsts), np.int64)
        order = np.argsort(firsts)  # which earlier walks do not affect
        for index, (state, tail) in zip(order, runs[firsts[order], 2:].tolist(), strict=True):
            kinds[index] = numbers.setdefault(self._walked_effect(state, tail), len(numbers) - 1)
        walked_from = self.trie.continuations if place.unfinished else 0
        runs = np.column_stack([np.maximum(runs[:, :2], walked_from), kinds[inverse]])
        stops = range(len(tokens) - len(self.trie.stop_tokens), len(tokens))
        singles = []
        for index in (*range(walked_from), *stops):
            effect = self._effect(self._feed(place, int(tokens[index]), False))
            singles.append((index, index + 1, numbers.setdefault(effect, len(numbers) - 1)))
        runs = np.vstack([runs, np.array(singles, np.int64).reshape(-1, 3)])
        return list(numbers)[1:], runs[(runs[:, 2] >= 0) & (runs[:, 0] < runs[:, 1])]

    def _walk(self, start: Place) -> Ints:
        if self._table.size > _MOST_CELLS:
            self._clear()
        first, trie = self._number(start), (self.trie.nodes, self._below, self._symbols)
        while True:
            runs, unknown = walk(*trie, self._table, self._exits, first)
            if not len(unknown):
                return runs
            for state in set(unknown.tolist()):
                self._fill_row(state)

    def _walked_effect(self, state: int, tail: int) -> Effect:
        if (state, tail) not in self._effects:
            place = self._places[state]
            if tail and place.own is not None:
                begins = place.begin, False
                place = place._replace(unfinished=self._tails[-tail], unfinished_begins=begins)
            self._effects[state, tail] = self._effect(place)
        return self._effects[state, tail]

    def _fill_row(self, state: int) -> None:
        place = self._places[state]
        expected = set(self.automaton.expected(place.own, place.begin))
        if place.rival is not None:
            expected.update(self.automaton.expected(place.rival, False))
        singled_out = {symbol for key in expected for symbol in self._named.get(key, ())}

        def after(symbol: int) -> int:
            return self._number(
                self._step(place, self._characters_of[symbol], (place.begin, False))
            )

        usual = [
            next((s for s in symbols if s not in singled_out), None) for symbols in self._kinds
        ]
        row = np.array([0 if symbol is None else after(symbol) for symbol in usual])[self._kind_of]
        for symbol in singled_out:
            row[symbol] = after(symbol)
        if place.drops_space and " " in self._characters_of:
            row[self._characters_of.index(" ")] = self._number(place._replace(drops_space=False))
        self._table[state] = row
        self._exits[state] = np.bitwise_or.reduce(self._masks[row != state], initial=_TAIL_BIT)

    def _number(self, place: Place) -> int:
        number = self._numbers.setdefault(place, len(self._places))
        if number == len(self._places):
            self._places.append(place)
            if number == len(self._table):
                self._table = np.concatenate([self._table, np.zeros_like(self._table)])
                self._exits = np.concatenate([self._exits, self._exits])
            self._exits[number] = 0 if place.own is None else UNKNOWN
        return number

    def _clear(self) -> None:
        self._numbers, self._places = {Place(None, None): NOTHING}, [Place(None, None)]
        self._effects: dict[tuple[int, int], Effect] = {}
        self._table = np.zeros((16, len(self._characters_of)), np.int32)
        self._exits = np.zeros(16, np.int64)

    def _number_symbols(self) -> None:
        """One symbol for each character that the automaton names, and for each kind of the rest."""
        alphabet = self.automaton.alphabet | {" "}
        numbers: dict[Hashable, int] = {}
        kinds: dict[Hashable, list[int]] = {}
        self._characters_of: list[str] = []
        self._named: dict[str, list[int]] = {}
        symbols = []
        for character in self.trie.characters:
            kind, key = self.automaton.kind(character), fold_character(character)
            symbol = numbers.setdefault((kind, character * (key in alphabet)), len(numbers))
            if symbol == len(self._characters_of):
                self._characters_of.append(character)
                kinds.setdefault(kind, []).append(symbol)
                self._named.setdefault(key, []).append(symbol)
            symbols.append(symbol)
        self._kinds, self._kind_of = list(kinds.values()), np.empty(len(numbers), np.int64)
        for index, members in enumerate(self._kinds):
            self._kind_of[members] = index
        self._tails = [b"", _ANY_TAIL, *sorted(self._named_tails.intersection(self.trie.tails))]
        places = {tail: index for index, tail in enumerate(self._tails)}
        self._symbols = np.array(symbols + [-places.get(tail, 1) for tail in self.trie.tails], int)
        self._masks = 1 << self._kind_of % _MASK_BITS
        masks = np.where(self._symbols < 0, _TAIL_BIT, self._masks[np.maximum(self._symbols, 0)])
        self._below = masks_below(self.trie.nodes, masks)


def token_automaton(automaton: Automaton, prefixes: Prefixes, max_tokens: int) -> TokenAutomaton:
    """The automaton for these prompts, kept between batches with the tables that it has built."""
    trie = token_trie(prefixes.model)
    prompts = tuple(dict.fromkeys(tuple(trie.texts(ids)) for ids in prefixes.prompt_ids))
    return _cached_automaton(trie, automaton, _cached_sources(automaton, prompts, max_tokens))


_cached_automaton = lru_cache(maxsize=32)(TokenAutomaton)
_cached_sources = lru_cache(maxsize=32)(find_sources)


def ranges(firsts: Ints, lengths: Ints) -> Ints:
    """``range(first, first + length)`` for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(firsts + lengths - np.cumsum(lengths), lengths)
