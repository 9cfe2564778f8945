"""Texts as the automaton reads them, token by token."""

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.network import PAD
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automaton import Matches, PhraseAutomaton, State
from rareevent.lm.events.patterns.frontier import Rows

NEVER = np.iinfo(np.int64).max


class Reader:
    """The occurrences in a batch of growing texts.

    A phrase is *mentioned* once it has occurred if the text ended there; a later letter may
    still spoil that occurrence.
    """

    def __init__(self, automaton: PhraseAutomaton, rows: int, is_stop: Bools) -> None:
        self._automaton, self._is_stop = automaton, is_stop
        self._states = [State()] * rows
        self._confirmed = np.zeros((rows, automaton.columns))
        self.first_mentions = np.full((rows, automaton.columns), NEVER)  # token positions

    @classmethod
    def of(cls, automaton: PhraseAutomaton, prefixes: Prefixes) -> "Reader":
        """A reader that has read these prefixes."""
        reader = cls(automaton, len(prefixes), prefixes.model.is_stop)
        rows, positions = np.nonzero(prefixes.tokens != PAD)
        reader.read(rows, positions, prefixes.tokens[rows, positions])
        return reader

    def read(self, rows: Ints, positions: Ints, tokens: Ints) -> None:
        automaton, visible = self._automaton, ~self._is_stop[tokens]
        for row, position, token in np.column_stack([rows, positions, tokens])[visible].tolist():
            self._states[row], found = automaton.read(self._states[row], token)
            for column in self._columns(found):
                self._confirmed[row, column] += 1
            for column in self._columns(found + automaton.waiting(self._states[row].rivals)):
                self.first_mentions[row, column] = min(self.first_mentions[row, column], position)

    def counts(self) -> Floats:
        """``(rows, columns)``, if every text ended here."""
        counts = self._confirmed.copy()
        for row, state in enumerate(self._states):
            for column in self._columns(self._automaton.waiting(state.rivals)):
                counts[row, column] += 1
        return np.minimum(counts, 1) if self._automaton.first_only else counts

    def open_matches(self) -> list[Matches]:
        return [state.rivals for state in self._states]

    def roots(
        self, prefixes: Prefixes, rows: Ints, log_weights: Floats, *, with_overlaps: bool
    ) -> Rows:
        """The rows as roots of a search. One that has had its first occurrence has no weight."""
        if self._automaton.first_only:
            log_weights = np.where(self._confirmed[rows, 0] > 0, -np.inf, log_weights)
        states = [
            self._automaton.root(self._states[row], with_overlaps=with_overlaps)
            for row in rows.tolist()
        ]
        return Rows.roots(prefixes, states, rows, log_weights)

    def select(self, rows: Ints) -> None:
        self._states = [self._states[row] for row in rows.tolist()]
        self._confirmed, self.first_mentions = self._confirmed[rows], self.first_mentions[rows]

    def _columns(self, phrases: tuple[int, ...]) -> tuple[int, ...]:
        return (0,) * len(phrases) if self._automaton.first_only else phrases
