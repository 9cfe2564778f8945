"""An automaton over a model's tokens, so that every spelling counts.

An occurrence is credited to the token in which it begins. The lookahead from a token therefore
runs the automaton twice: its *own* run lets threads begin up to and in that token, and its *rival*
only before it. It gains what the first finds and the second does not, and ends when the two agree.
Over all of a text's tokens these differences add up to the text's count.
"""

from collections import Counter
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from rareevent.lm.events.patterns.automata.base import END, Automaton, Found, Span, State
from rareevent.lm.events.patterns.token_trie import TokenTrie, split_unfinished


class Text(NamedTuple):
    """All that matters about a text so far."""

    state: State
    unfinished: bytes = b""
    drops_space: bool = False  # as some decoders do at the start


class Place(NamedTuple):
    """The state of a lookahead. It has ended if ``own`` is None."""

    own: State
    rival: State  # None if there is none
    begin: bool = False  # whether the token that begins own threads is still being read
    unfinished: bytes = b""
    unfinished_begins: tuple[bool, bool] = (False, False)  # in each run, as its first byte's token
    drops_space: bool = False
    has_won: bool = False  # the event is in its own run, and counts unless the rival finds it too
    found: Found = ()  # in the token being read


class Node(NamedTuple):
    """Places that a search treats as one."""

    label: Hashable
    reach: Span


# Where a token leads, what it confirms, and what it confirms if the text ends with it.
Effect = tuple[Node | None, Found, Found]


class TokenReader:
    """Moves texts and places over one token at a time."""

    def __init__(self, trie: TokenTrie, automaton: Automaton) -> None:
        self.trie, self.automaton = trie, automaton
        self.start = Text(automaton.start, drops_space=trie.drops_first_space)
        self.read = lru_cache(maxsize=2**16)(self._read)
        self.advance = lru_cache(maxsize=2**16)(self._advance)
        cased = (form for key in automaton.alphabet for form in (key, key.upper()))
        forms = (form.encode(errors="replace") for form in cased)
        self._named_tails = {form[:length] for form in forms for length in range(len(form))}

    def root(self, text: Text) -> Place:
        """The lookahead for the occurrences that begin in a text's next token."""
        state = self.automaton.forget(text.state)
        return Place(state, state, True, text.unfinished, (True, True), text.drops_space)

    def resumed(self, text: Text) -> Place:
        """The lookahead for those that began earlier and are still open."""
        return Place(text.state, None, False, text.unfinished, (True, False), text.drops_space)

    def _read(self, text: Text, token: int, is_last: bool) -> tuple[Text, Found]:
        """The text after a token, and the occurrences that this confirms."""
        characters, unfinished, drops_space = self._characters(text, token, is_last)
        state: State = text.state
        found: Found = ()
        for character in characters:
            state, confirmed = self.automaton.step(state, character, True)
            found += confirmed
        return Text(state, unfinished, drops_space), found

    def _advance(self, place: Place, token: int) -> Place:
        return _between_tokens(self._feed(place, token, False))

    def _characters(
        self, at: Text | Place, token: int, ends: bool
    ) -> tuple[list[str], bytes, bool]:
        stops = token in self.trie.stop_tokens
        piece = b"" if stops else self.trie.pieces[token]
        data = piece.removeprefix(b" ") if at.drops_space else piece
        text, unfinished = split_unfinished(at.unfinished + data)
        if ends or stops:
            return [*text, *unfinished.decode(errors="replace"), END], b"", False
        return list(text), unfinished, at.drops_space and not piece

    def _feed(self, place: Place, token: int, ends: bool) -> Place:
        characters, unfinished, drops_space = self._characters(place, token, ends)
        begins = place.unfinished_begins if place.unfinished else (place.begin, False)
        for character in characters:
            place, begins = self._step(place, character, begins), (place.begin, False)
        if place.own is None:
            return place
        return place._replace(
            unfinished=unfinished, unfinished_begins=begins, drops_space=drops_space
        )

    def _step(self, place: Place, character: str, begins: tuple[bool, bool]) -> Place:
        automaton, rival = self.automaton, place.rival
        lost: Found = ()
        if place.own is None:
            return place
        own, found = automaton.step(place.own, character, begins[0])
        if rival is not None:
            rival, lost = automaton.step(rival, character, begins[1])
        has_won = automaton.is_event and (place.has_won or bool(found))
        if automaton.is_event and lost:
            return Place(None, None)
        if has_won and (character == END or rival is None or automaton.node(rival) is None):
            return Place(None, None, found=(0,))
        if lost:
            found = tuple((Counter(found) - Counter(lost)).elements())
        found = () if has_won else place.found + found
        is_over = own == rival if rival is not None else automaton.node(own) is None
        if character == END or (is_over and not place.begin):
            return Place(None, None, found=found)
        return Place(own, rival, place.begin, has_won=has_won, found=found)

    def _effect(self, fed: Place) -> Effect:
        """Of a token that has been fed to a place."""
        if fed.own is None:
            return None, fed.found, fed.found
        ended = fed
        if fed.unfinished:
            for character in fed.unfinished.decode(errors="replace"):
                ended = self._step(ended, character, fed.unfinished_begins)
        last_gains = self._step(ended, END, (fed.begin, False)).found
        automaton, (own_begins, rival_begins) = self.automaton, fed.unfinished_begins
        may_part = bool(fed.unfinished) and own_begins != rival_begins
        if fed.own == fed.rival and not may_part:
            return None, fed.found, last_gains
        has_rival = fed.rival is not None and automaton.node(fed.rival) is not None
        tail = fed.unfinished if fed.unfinished in self._named_tails else b""
        label = automaton.node(fed.own), has_rival, fed.has_won, tail
        reach = (0, automaton.columns) if may_part else automaton.reach(fed.own)
        return Node(label, reach), fed.found, last_gains


def _between_tokens(place: Place) -> Place:
    begins = place.unfinished_begins if place.unfinished else (False, False)
    return place._replace(begin=False, found=(), unfinished_begins=begins)
