"""Regular expressions, made deterministic as their states are met."""

import re
import string
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, lru_cache

from rareevent.lm.events.patterns.automata.base import END, Automaton, Found, Span, State
from rareevent.lm.events.patterns.automata.nfa import FINAL, InexpressibleError, Nfa
from rareevent.lm.events.patterns.text import fold_character

SPARE_STATES = 2_000  # that an automaton may have beyond four for each node

_MOST_THREAD_STEPS = 3_000_000  # in counting them
_COMMON_LETTERS = "etaoin"
_LEAST_CUE = 3


class Regex(Automaton):
    """The places at which a match ends.

    A state is a character that stands for the last one, and the nodes that its threads are at;
    ``~node`` is a thread that holds only if the text ends now. A pattern that opens with any
    letter, as ``\\w+@`` does, begins nearly everywhere. Such a *background* thread always runs,
    and an occurrence begins where it goes further.
    """

    def __init__(self, regex: re.Pattern[str]) -> None:
        self._regex, self._nfa = regex, Nfa(regex)
        nodes = self._nfa.nodes
        reads = dict.fromkeys(node.reads for node in nodes if node.reads)
        self._classes = [each for each in reads if isinstance(each, re.Pattern)]
        self._classes += self._nfa.neighbours
        self.alphabet = frozenset(fold_character(each) for each in reads if isinstance(each, str))
        self.start, self.length = (
            ("", frozenset()),
            self._nfa.least_width / 2,
        )  # classes make short tokens
        runs = [word for run in reversed(self._nfa.words) if (word := run[::-1].strip())]
        self.cues = tuple(dict.fromkeys(run for run in runs if len(run) >= _LEAST_CUE))
        if all(
            isinstance(nodes[reader].reads, str) for reader in self._readers_from(self._nfa.start)
        ):
            self.cues = self.cues or tuple(runs[:1])  # such as a currency sign
        self._stand_ins: dict[Hashable, str] = {}
        self._stand_in, self._readers = cache(self._first_alike), cache(self._readers_from)
        self._is_final, self._literals = cache(self._ends_freely), cache(self._literals_from)
        self._moves = lru_cache(maxsize=2**18)(self._moves_from)
        opening = (nodes[reader] for reader in self._readers(self._nfa.start))
        self._background = frozenset(
            node.targets[0]
            for node in opening
            if all(_reads(node.reads, letter) for letter in _COMMON_LETTERS)
            and not self._is_final(node.targets[0])
        )
        self._check_size()

    def count(self, text: str, column: int = 0) -> int:
        return int(self._regex.search(text) is not None)

    def step(self, state: State, character: str, begin: bool) -> tuple[State, Found]:
        before, threads = state
        after = set(self._gated(self._nfa.start, before, character, begin))
        for thread in threads:
            may_go_on = begin or thread not in self._background
            after.update(self._gated(thread, before, character, may_go_on))
        found = (0,) * (FINAL in after)
        earliest = {self._nfa.repeats.get(thread, thread): thread for thread in sorted(after)}
        return (self._stand_in(character), frozenset(earliest.values()) - {FINAL}), found

    def kind(self, character: str) -> Hashable:
        return tuple(bool(each.match(character)) for each in self._classes)

    def expected(self, state: State, begin: bool) -> Iterable[str]:
        threads = (thread for thread in (self._nfa.start, *state[1]) if thread >= 0)
        return frozenset().union(*map(self._literals, threads))

    def node(self, state: State) -> Hashable:
        return min(state[1] - self._background, default=None)

    def sources(self, prompt: str) -> list[Span]:
        """The longest match from each start, in either case and whatever stands around it."""
        ends: dict[int, int] = {}
        starts: dict[int, int] = {}  # of each thread
        for place, character in enumerate(prompt):
            arrived: dict[int, int] = {}
            for thread, start in [*starts.items(), (self._nfa.start, place)]:
                for node in map(self._nfa.nodes.__getitem__, self._readers(thread)):
                    if _reads(node.reads, character) or _reads(node.reads, character.upper()):
                        arrived.setdefault(node.targets[0], start)
            starts = arrived
            ends |= {start: place + 1 for node, start in starts.items() if self._may_end(node)}
        return list(ends.items())

    def _gated(self, thread: int, before: str, character: str, is_free: bool) -> frozenset[int]:
        moves = self._moves(thread, before, character)
        return moves if is_free else moves & self._background

    def _moves_from(self, thread: int, before: str, character: str) -> frozenset[int]:
        if thread < 0 and character != END:
            return frozenset()
        moves, stack = set(), [(max(thread, ~thread), False)]
        seen = set(stack)
        while stack:
            index, must_end = stack.pop()
            node = self._nfa.nodes[index]
            if index == FINAL:
                moves.add(~FINAL if must_end else FINAL)
            elif node.reads:
                if _reads(node.reads, character):
                    target = node.targets[0]
                    moves.add(~target if must_end else FINAL if self._is_final(target) else target)
            elif node.tests is None or node.tests.match(before + character, len(before)):
                must_end |= node.is_dollar and character != END
                onward = {(target, must_end) for target in node.targets} - seen
                seen |= onward
                stack += onward
        return frozenset(moves)

    def _closure(self, first: int, *, past_tests: bool) -> Iterator[int]:
        """The nodes that are reached without reading."""
        stack, seen = [first], {first}
        while stack:
            yield (index := stack.pop())
            node = self._nfa.nodes[index]
            if not node.reads and (past_tests or node.tests is None):
                stack += (onward := set(node.targets) - seen)
                seen |= onward

    def _readers_from(self, thread: int) -> list[int]:
        reached = self._closure(thread, past_tests=True)
        return [index for index in reached if self._nfa.nodes[index].reads]

    def _literals_from(self, thread: int) -> frozenset[str]:
        reads = (self._nfa.nodes[index].reads for index in self._readers(thread))
        return frozenset(fold_character(each) for each in reads if isinstance(each, str))

    def _ends_freely(self, thread: int) -> bool:
        return FINAL in self._closure(thread, past_tests=False)

    def _may_end(self, thread: int) -> bool:
        return FINAL in self._closure(thread, past_tests=True)

    def _first_alike(self, character: str) -> str:
        likeness = tuple(bool(each.match(character)) for each in self._nfa.neighbours)
        return self._stand_ins.setdefault(likeness, character) if character else ""

    def _check_size(self) -> None:
        """Some patterns, such as ``a.{20}b``, have exponentially many states."""
        kinds = {self.kind(character): character for character in string.printable + "é東"}
        limit = SPARE_STATES + 4 * len(self._nfa.nodes)
        seen, stack, work = {self.start}, [self.start], 0
        while stack:
            state = stack.pop()
            letters = {form for key in self.expected(state, True) for form in (key, key.upper()[0])}
            onward = {self.step(state, each, True) for each in letters.union(kinds.values())}
            stack += (new := {after for after, found in onward if not found} - seen)
            seen |= new
            work += len(state[1]) * (len(letters) + len(kinds))
            if len(seen) > limit or work > _MOST_THREAD_STEPS:
                raise InexpressibleError("it has too many states")


def _reads(reads: str | re.Pattern[str] | None, character: str) -> bool:
    return bool(reads.match(character)) if isinstance(reads, re.Pattern) else reads == character
