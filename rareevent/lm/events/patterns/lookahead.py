"""The chance that an occurrence begins at each prefix, over all spellings, thinned by roulette.

Roots are gathered while completions are drawn, and searched afterwards in waves of one token. A
cheap pilot from the same roots shows how much of the answer passes each node, and the search itself
visits the nodes accordingly. Chances are fixed before the draws that use them, so any choice of
them is unbiased.
"""

from dataclasses import replace

import numpy as np

from rareevent.arrays import Ints
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.events.patterns.allocation import Allocation, Flows
from rareevent.lm.events.patterns.branching import ANY_COLUMN, Brancher, Branching
from rareevent.lm.events.patterns.frontier import (
    Branches,
    Frontier,
    Rows,
    Traffic,
    Visits,
    join,
    log_sums,
    read_in_chunks,
    roulette,
)
from rareevent.lm.events.patterns.token_automaton import TokenAutomaton

# A gain is its text's first in its column, or a later one, or is to be taken away.
_ENTRIES = FIRST, LATER, REFUND = range(3)

_TYPICAL_WAVE = 0.65  # of those to come, beside the present one


class Lookahead:
    """Searches from weighted roots for what they gain.

    ``crowd`` is the number of estimates that share the roots. For continuations, ``focus`` names
    the one column that each owner seeks.
    """

    def __init__(
        self,
        automaton: TokenAutomaton,
        max_tokens: int,
        rng: np.random.Generator,
        crowd: int,
        *,
        focus: Ints | None = None,
    ) -> None:
        self.spent = 0  # rows put through the model
        self.firsts = Frontier()  # the gains that are their text's first in their column
        self._automaton, self._max_tokens, self._rng = automaton, max_tokens, rng
        self._focus, self._columns = focus, automaton.automaton.columns
        self._brancher, self._frontier = Brancher(automaton, max_tokens), Frontier()
        self.allocation = Allocation(
            automaton.automaton, self._brancher.reaches, max_tokens, crowd, focus is not None
        )
        self._root_traffic: Traffic | None = None
        self._gains: list[Branches] = []

    def open(self, roots: Rows, next_tokens: NextTokens) -> None:
        """Take in prefixes whose next token may begin an occurrence."""
        visits = self.allocation.for_roots(len(roots))
        traffic = self._root_traffic or Traffic.none(roots.prefixes)
        branching = self._branch(roots, next_tokens)
        self._root_traffic, moves = self._draw(roots, branching, traffic, visits, True)
        self._frontier.add(roots, moves)
        self._frontier = self._frontier.compacted(visits, self._rng)

    def finish(self, allowance: float = np.inf) -> Branches:
        """Search on with at most ``allowance`` rows, which is 2 x max_tokens or more.

        Returns the gains, with owners as rows and kinds of entry as tokens.
        """
        if self._frontier:
            gains = join(self._gains)
            found = log_sums(gains.labels, gains.log_weights, self._columns)
            flows = Flows(self._frontier.gathered()[1], found)
            self._search(self.allocation.for_pilot(flows), allowance / 4, flows)
            self._search(self.allocation.after_pilot(flows), allowance)
        return join(self._gains)

    def _search(self, visits: Visits, allowance: float, pilot: Flows | None = None) -> None:
        """Search from the roots. A pilot records its flows, and its gains do not count."""
        frontier, depth, counts = self._frontier, 0, pilot is None
        traffic = Traffic.none(frontier.gathered()[0].prefixes)
        while frontier:
            depth += 1
            # Every later wave keeps room for a row, so that no branch is dropped for certain.
            room = allowance - self.spent - (self._max_tokens - depth)
            limit = max(room / max((self.allocation.depth - depth) * _TYPICAL_WAVE, 2), 1.0)
            parents, branches = frontier.gathered()
            branches = self.allocation.by_room(parents, branches)
            traffic, copies = traffic.admit(branches, parents.prefixes, visits)
            wave = roulette(parents, branches, copies, self._rng, limit, stay_equal=True)
            self._prepay(branches._replace(rows=parents.owners[branches.rows]), FIRST)
            self._prepay(Branches(wave.owners, wave.nodes, wave.nodes, wave.log_weights), REFUND)
            frontier = Frontier()
            for rows, next_tokens, work in read_in_chunks(self._advanced(wave, counts)):
                self.spent += work
                branching = self._branch(rows, next_tokens)
                if pilot is not None:
                    pilot.add(rows.nodes // 2, rows.log_weights, branching.moves, branching.gains)
                frontier.add(rows, self._draw(rows, branching, traffic, visits, counts)[1])
        self.allocation.depth = depth

    def _prepay(self, arrivals: Branches, entry: int) -> None:
        """A control variate for nodes that nearly always gain, as before a word's boundary.

        All arrivals are paid at the pilot's rate, and the few that go on refund it.
        """
        gains = self.allocation.presumed_gains(arrivals)
        self._record(gains._replace(tokens=np.full(len(gains.rows), entry)))

    def _record(self, gains: Branches) -> None:
        """Add up gains whose rows are owners, and whose tokens are kinds of entry."""
        shape = len(_ENTRIES), self._columns, gains.rows.max(initial=0) + 1
        keys = np.ravel_multi_index((gains.tokens, gains.labels, gains.rows), shape)
        keys, places = np.unique(keys, return_inverse=True)
        entries, columns, owners = np.unravel_index(keys, shape)
        log_weights = log_sums(places, gains.log_weights, len(keys))
        self._gains.append(Branches(owners, entries, columns, log_weights))

    def _branch(self, rows: Rows, next_tokens: NextTokens) -> Branching:
        focus = np.full(len(rows), ANY_COLUMN) if self._focus is None else self._focus[rows.owners]
        return self._brancher.branch(rows, next_tokens, focus)

    def _draw(
        self, rows: Rows, branching: Branching, traffic: Traffic, visits: Visits, counts: bool
    ) -> tuple[Traffic, Branches]:
        """Record the gains, and give tokens to the moves while their distributions are at hand."""
        moves, gains = branching.moves, branching.gains
        moves = moves.select(rows.prefixes.lengths[moves.rows] + 1 < self._max_tokens)
        copies = np.zeros(len(moves.rows))
        if (is_class := moves.tokens < 0).any():
            classes = self.allocation.by_room(rows, moves.select(is_class))
            traffic, copies[is_class] = traffic.admit(classes, rows.prefixes, visits)
        is_later = rows.seen[gains.rows, gains.labels]
        firsts = gains.select(~is_later & counts & (self._focus is None))
        _, chances = Traffic.none(rows.prefixes).admit(
            firsts, rows.prefixes, self.allocation.continuations
        )
        chances = np.minimum(4 * chances, 1.0)
        moves, firsts = branching.drawn([(moves, copies), (firsts, chances)], self._rng)
        if counts:
            entries = np.where(is_later, LATER, FIRST)
            self._record(gains._replace(rows=rows.owners[gains.rows], tokens=entries))
            self.firsts.add(rows, firsts)
            self.firsts = self.firsts.compacted(self.allocation.continuations, self._rng)
        return traffic, moves

    def _advanced(self, rows: Rows, counts: bool) -> Rows:
        """Move each row's states over its last token."""
        automaton, tokens = self._automaton, rows.prefixes.last_tokens.tolist()
        rows = replace(rows, places=list(map(automaton.advance, rows.places, tokens)))
        if counts and self._focus is None and not automaton.automaton.is_event:
            for row, token in enumerate(tokens):
                rows.texts[row], found = automaton.read(rows.texts[row], token, False)
                if found:
                    rows.seen[row, found] = True
        return rows
