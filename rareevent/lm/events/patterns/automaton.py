"""Follows occurrences of phrases through tokens, byte by byte, so that every spelling counts.

A *match* is the bytes read since a possible occurrence began: a prefix of a phrase, or a whole
phrase that waits for the character after it, with any bytes of that character read so far.
"""

import codecs
import math
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.model import Model
from rareevent.lm.events.patterns.text import (
    PhraseSet,
    boundaries_needed,
    joins_words,
    overlaps_itself,
)
from rareevent.lm.events.patterns.token_index import (
    GAP,
    UNDECIDED,
    TokenIndex,
    opening_kind,
    token_index,
    with_prefix,
)

# What a text ends with: one of these, or the bytes of an unfinished character.
_NOTHING, _LETTER, _GAP = b"", b"a", b" "
_UNFINISHED_BYTES = 3  # the most that a UTF-8 character can have before its last
_remembered = lru_cache(maxsize=2**15)  # steps recur, above all with a small vocabulary

Matches = tuple[bytes, ...]
Found = tuple[int, ...]


class State(NamedTuple):
    """What is known about the occurrences that begin in one token of a text."""

    before: bytes | None = _NOTHING  # the text's end; None once that token has been read
    matches: Matches = ()  # begun in that token
    rivals: Matches = ()  # begun earlier
    won: bool = False  # one has occurred, and is the first unless a rival succeeds
    shadowed: Found = ()  # the phrases that a rival has spelled out


class Edges(NamedTuple):
    """The tokens that matter in a state. Each table has shape (n, 2), with tokens on the left."""

    moves: Ints  # the node that the token leads to
    gains: Ints  # a phrase that the token confirms
    closings: Ints  # a phrase that has occurred if the text ends with the token
    special: Ints  # (m,) the tokens whose kind does not say what they do


class PhraseAutomaton:
    """The tokens that begin, continue and confirm occurrences of some phrases.

    With ``first_only`` all phrases are reported as phrase 0, and only from the token in which
    the text's first occurrence begins. Otherwise a search may leave out the overlaps: occurrences
    that begin inside an earlier token's mention of the same phrase. A *node* numbers a prefix of
    a phrase.
    """

    def __init__(self, index: TokenIndex, phrase_set: PhraseSet) -> None:
        self.index, self.phrase_set = index, phrase_set
        self.first_only, self.columns = phrase_set.first_only, phrase_set.columns
        phrases, whole_words = phrase_set.phrases, phrase_set.whole_words
        self._numbers = {phrase.encode(): number for number, phrase in enumerate(phrases)}
        self._ordered = sorted(self._numbers)
        self._boundaries = [boundaries_needed(phrase, whole_words) for phrase in phrases]
        self._unfinished = {
            phrase[:length] for phrase in self._ordered for length in range(len(phrase))
        }
        self.overlapping = np.array([overlaps_itself(phrase, whole_words) for phrase in phrases])
        self._possible_rivals = {
            phrase[:length]
            for phrase, number in self._numbers.items()
            for length in range(len(phrase) * self.overlapping[number])
        }
        prefixes = sorted(self._unfinished.union(self._ordered))
        self.nodes = {prefix: node for node, prefix in enumerate(prefixes)}
        # Phrases with the same first character agree on the boundary before them.
        self._free_starts = tuple(
            {
                phrase[0].encode()
                for phrase in phrases
                if not boundaries_needed(phrase, whole_words)[0]
            }
        )
        self._beginners = {
            *(token for prefix in prefixes[1:] for token in index.ending_with(prefix)),
            *(token for phrase in self._ordered for token in index.containing(phrase)),
        }
        self.edges = lru_cache(maxsize=4096)(self._edges)

    @cached_property
    def may_confirm(self) -> Bools:
        """``(nodes, columns)``: false only where no state at the node can confirm the phrase."""
        table = np.full((len(self.nodes), self.columns), self.first_only)
        if self.first_only:
            return table
        wide = [number for phrase, number in self._numbers.items() if phrase[0] >= 0x80]
        for prefix, node in self.nodes.items():
            # A state's other matches are tails of its longest, or lie in bytes that it waits on.
            for tail in (prefix[offset:] for offset in range(len(prefix))):
                table[node, [self._numbers[p] for p in with_prefix(self._ordered, tail)]] = True
                table[node, list(self.waiting((tail,)))] = True
            table[node, wide] |= bool(self.waiting((prefix,)))
        return table

    @cached_property
    def is_usual(self) -> Bools:
        """For each node, whether the tokenizer's own spelling of a phrase passes it."""
        usual = np.zeros(len(self.nodes), dtype=bool)
        for phrase in self.phrase_set.phrases:
            prefix = phrase.encode()
            for token in reversed(self.index.usual_spelling(phrase)):
                usual[self.nodes[prefix]] = True
                prefix = prefix[: -len(self.index.pieces[token])]
        return usual

    @cached_property
    def tokens_needed(self) -> Floats:
        """For each node, a lower bound on the tokens that can complete a phrase from it."""
        own = {b"": math.inf}
        for phrase in self._ordered:
            for length, fewest in enumerate(self.index.fewest_tokens(phrase)[1:], 1):
                own[phrase[:length]] = min(fewest, own.get(phrase[:length], fewest))
        needed = np.zeros(len(self.nodes))
        for prefix, node in self.nodes.items():
            tails = tuple(prefix[offset:] for offset in range(len(prefix)))
            if tails and not self.waiting(tails):
                needed[node] = min(own.get(tail, math.inf) for tail in tails)
        return needed

    @_remembered
    def read(self, text: State, token: int) -> tuple[State, Found]:
        """A whole text after one more token, and the occurrences that this confirms.

        The text's open matches are its ``rivals``: they began before any later token.
        """
        assert text.before is not None
        matches, found = self._step(text.before, text.rivals, token)
        before, piece = self._piece(text.before, token)
        return State(_ending(before, piece), rivals=matches), found

    def root(self, text: State, *, with_overlaps: bool) -> State:
        """The state from which to seek the occurrences that begin in a text's next token."""
        if self.first_only:
            return text
        rivals = tuple(match for match in text.rivals if match in self._possible_rivals)
        return State(text.before, rivals=() if with_overlaps else rivals)

    @_remembered
    def advance(self, state: State, token: int) -> tuple[State | None, Found]:
        """The state after ``token``, None if nothing is left open, and what was confirmed."""
        matches, found = self._step(state.before, state.matches, token)
        rivals, beaten = self._step(None, state.rivals, token)
        if not self.first_only:
            spelled = (
                phrase for phrase in beaten + self.waiting(rivals) if self.overlapping[phrase]
            )
            shadowed = tuple(sorted({*state.shadowed, *spelled}))
            after = State(None, matches, rivals, shadowed=shadowed) if matches else None
            return after, tuple(phrase for phrase in found if phrase not in shadowed)
        if beaten:
            return None, ()
        if found or state.won:
            return (State(None, (), rivals, won=True), ()) if rivals else (None, (0,))
        return (State(None, matches, rivals) if matches else None), ()

    def settle(self, state: State, kind: int = GAP) -> Found:
        """What is confirmed by a token of that kind that is not special, or by the text's end."""
        found = self.waiting(state.matches, kind)
        if not self.first_only:
            return tuple(phrase for phrase in found if phrase not in state.shadowed)
        return (0,) if (found or state.won) and not self.waiting(state.rivals, kind) else ()

    @_remembered
    def waiting(self, matches: Matches, kind: int = GAP) -> Found:
        """The whole phrases in ``matches`` that a following token of that kind confirms."""
        # An unfinished character that is never finished decodes to a mark that is no letter.
        return tuple(
            phrase
            for match in matches
            for length in range(max(len(match) - _UNFINISHED_BYTES, 1), len(match) + (kind == GAP))
            if (phrase := self._numbers.get(match[:length])) is not None
            and self._kind_after(phrase, match[length:]) == UNDECIDED
        )

    def _kind_after(self, phrase: int, rest: bytes) -> int:
        return opening_kind(rest) if self._boundaries[phrase][1] else GAP

    def _piece(self, before: bytes, token: int) -> tuple[bytes, bytes]:
        """A token's bytes at this place, since some decoders drop a text's first space."""
        if before == _NOTHING and self.index.pieces[token]:
            return _GAP, self.index.opening_pieces[token]
        return before, self.index.pieces[token]

    def _step(self, before: bytes | None, matches: Matches, token: int) -> tuple[Matches, Found]:
        pairs = [(match, self.index.pieces[token]) for match in matches]
        if before is not None and token in self._beginners:
            before, piece = self._piece(before, token)
            pairs += [
                (b"", piece[offset:])
                for offset in range(len(piece))
                if piece[offset : offset + 1] in self.nodes
                and self._may_begin(_ending(before, piece[:offset]), piece[offset:])
            ]
        alive, found = [], []
        for match, added in pairs:
            is_open, confirmed = self._extend(match, added)
            found += confirmed
            if is_open:
                alive.append(match + added)
        return tuple(alive), tuple(found)

    def _may_begin(self, before: bytes, data: bytes) -> bool:
        return before != _LETTER or any(
            data.startswith(start) or start.startswith(data) for start in self._free_starts
        )

    def _extend(self, match: bytes, added: bytes) -> tuple[bool, list[int]]:
        """Whether the longer match is still open, and the phrases that it newly confirms."""
        data = match + added
        is_open, confirmed = data in self._unfinished, []
        for length in range(max(len(match) - _UNFINISHED_BYTES, 1), len(data) + 1):
            if data[:length] not in self.nodes:
                break
            phrase = self._numbers.get(data[:length])
            if phrase is None:
                continue
            if length <= len(match) and self._kind_after(phrase, match[length:]) != UNDECIDED:
                continue  # settled by an earlier token
            kind = self._kind_after(phrase, data[length:])
            is_open |= kind == UNDECIDED
            if kind == GAP:
                confirmed.append(phrase)
        return is_open, confirmed

    def _edges(self, state: State) -> Edges:
        special = self._continuing(state.matches + state.rivals)
        if state.before is None:
            return self._tabulate(state, special)
        ends_cleanly = state.before in (_NOTHING, _LETTER, _GAP)
        if (ends_cleanly and not state.rivals) or self.waiting(state.rivals):
            return self._tabulate(state, self._beginners)
        # Few tokens behave otherwise than after a plain ending, whose table may be large.
        usual = self.edges(State(state.before if ends_cleanly else _GAP))
        changed = self._beginners & (
            special if ends_cleanly else special | self.index.mid_character
        )
        if not changed:
            return usual
        own = self._tabulate(state, changed)
        tables = (
            np.concatenate([old[~np.isin(old[:, 0], own.special)], new])
            for old, new in zip(usual[:3], own[:3], strict=True)
        )
        return Edges._make([*tables, usual.special])

    def _continuing(self, matches: Matches) -> set[int]:
        tokens: set[int] = set()
        for match in matches:
            for phrase in with_prefix(self._ordered, match):
                if phrase != match:
                    ends_word = self._boundaries[self._numbers[phrase]][1]
                    tokens |= self.index.continuing(phrase[len(match) :], ends_word)
            if _ending(_GAP, match) not in (_LETTER, _GAP):
                tokens |= self.index.mid_character
        return tokens

    def _tabulate(self, state: State, tokens: Iterable[int]) -> Edges:
        special = sorted(tokens)
        moves, gains, closings = [], [], []
        for token in special:
            after, found = self.advance(state, token)
            gains += [(token, phrase) for phrase in found]
            if after is not None:
                moves.append((token, self.node(after)))
                found += self.settle(after)
            closings += [(token, phrase) for phrase in found]
        tables = (np.array(pairs, np.int64).reshape(-1, 2) for pairs in (moves, gains, closings))
        return Edges._make([*tables, np.array(special, np.int64)])

    def node(self, state: State) -> int:
        longest = max(state.matches, key=len, default=b"")
        while longest not in self.nodes:
            longest = longest[:-1]
        return self.nodes[longest]


def phrase_automaton(model: Model, phrase_set: PhraseSet) -> PhraseAutomaton:
    """The automaton, kept between batches with the tables that it has built."""
    return _cached_automaton(token_index(model), phrase_set)


_cached_automaton = lru_cache(maxsize=128)(PhraseAutomaton)


def _ending(before: bytes, added: bytes) -> bytes:
    """What a text that ended with ``before`` ends with after ``added``."""
    if not added:
        return before
    data = before + added
    text, consumed = codecs.utf_8_decode(data, "replace", False)
    return data[consumed:] or (_LETTER if joins_words(text[-1]) else _GAP)
