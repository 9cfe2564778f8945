"""The chance that an occurrence begins at each prefix, over all spellings, thinned by roulette.

Roots are gathered while completions are drawn, and searched afterwards in waves of one token. A
cheap pilot from the same roots shows how much of the answer passes each node, and the search itself
visits the nodes accordingly. Chances are fixed before the draws that use them, so any choice of
them is unbiased.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.events.patterns.branching import ANY_COLUMN, Brancher, Branching
from rareevent.lm.events.patterns.flows import Flows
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

_LEAST_VISITS = 16  # of a node through which a whole column passes
_VISITS_PER_ROOT = 4.0  # times the square root of their number
_CONTINUATION_EFFORT = 0.25  # they hold a small part of a count
_LEAST_CONTINUATIONS = 3
_PILOT_SHARE = 0.02  # of the roots' own cost
_LEAST_PILOT_ROWS = 100
_SLIGHT_SHARE = 0.05
_UNPROVEN_SHARE = 0.002  # presumed of a node from which the pilot found nothing
_LEAST_DOUBT = 0.1  # of a rate at which the pilot saw a node gain
_TYPICAL_WAVE = 0.65  # of those to come, beside the present one


class Lookahead:
    """Searches from weighted roots for what they gain.

    ``crowd`` is the number of estimates that share the roots: the more there are, the more the
    search costs beside the roots, and the harder it is thinned. For continuations, ``focus``
    names the one column that each owner seeks.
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
        self._crowd, self._focus = crowd, focus
        self._effort = 1.0 if focus is None else _CONTINUATION_EFFORT
        self._brancher, self._columns = Brancher(automaton, max_tokens), automaton.automaton.columns
        self._frontier, self._roots, self._owners = Frontier(), 0, 0
        self._root_traffic: Traffic | None = None
        self._gains: list[Branches] = []
        self._tokens_needed, self._sure_rates = np.zeros((2, 0))
        self._sure_columns = np.zeros(0, np.int64)
        self._depth = min(automaton.automaton.length, max_tokens)

    def open(self, roots: Rows, next_tokens: NextTokens) -> None:
        """Take in prefixes whose next token may begin an occurrence."""
        self._roots += len(roots)
        self._owners = max(self._owners, len(roots))
        # More roots are to come, and none can be drawn from again.
        visits = partial(self._full_visits, roots=self._roots + len(roots) * self._max_tokens / 2)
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
            self._search_as_piloted(allowance)
        return join(self._gains)

    def continuations(self, traffic: Traffic) -> Floats:
        """How many of ``firsts`` to draw on. An event depends little on what follows it."""
        effort = 1 / 16 if self._automaton.automaton.is_event else 1 / 2
        alone = _LEAST_CONTINUATIONS + effort * np.sqrt(traffic.effective_sizes * self._owners)
        return 1 + alone / np.sqrt(self._crowd)

    def _search_as_piloted(self, allowance: float) -> None:
        all_nodes = max(len(self._brancher.nodes), 3 * self._depth) * self._crowd / self._columns
        pilot_rows = max(_PILOT_SHARE * self._roots, _LEAST_PILOT_ROWS)
        few = max(self._effort * np.clip(pilot_rows / all_nodes, 1, _LEAST_VISITS), 1.0)
        gains = join(self._gains)
        found = log_sums(gains.labels, gains.log_weights, self._columns)
        flows = Flows(self._frontier.gathered()[1], found)
        self._search(
            lambda seen: few * _doubt(self._ceilings(seen, flows)[0]), allowance / 4, flows
        )
        self._search(self._plan(flows, few), allowance)

    def _plan(self, flows: Flows, few: float) -> Visits:
        """The visits that suit what a pilot has shown."""
        nodes = len(self._brancher.nodes)
        shares, paid = flows.shares(nodes, min(self._max_tokens, 2 * int(self._depth)))
        # The token that confirms an occurrence may be spared, since the text's end does too.
        self._tokens_needed = flows.fewest_moves(nodes)
        tokens = shares[1:].sum() / max(np.isfinite(flows.log_found).sum(), 1)
        self._sure_columns, self._sure_rates = flows.sure_gains(nodes)
        doubts = (np.abs(1 - self._sure_rates) + _LEAST_DOUBT) ** 2
        shares = np.where(
            self._sure_rates > 0, np.maximum(shares - paid, 0) + doubts * paid, shares
        )

        def visits(traffic: Traffic) -> Floats:
            ceilings, is_unreached = self._ceilings(traffic, flows)
            own, is_late = np.divmod(np.arange(len(ceilings)), 2)
            known = _at(shares, own)
            # A few visits can all fail, as under truncation, on a way that matters.
            presumed = ceilings * np.where(is_unreached, 1.0, _UNPROVEN_SHARE)
            believed = np.where(known > 0, known, presumed) * (1 - is_late)
            full = self._full_visits(traffic, self._roots * np.maximum(believed, 1.0), tokens)
            # The pilot's shares are rough, so small ones are given the benefit of the doubt.
            return np.maximum(full * np.sqrt(np.minimum(believed, 1.0)), few / 2 * _doubt(ceilings))

        return visits

    def _full_visits(self, traffic: Traffic, roots: Floats | float, tokens: float = 0) -> Floats:
        """How many rows should pass a node through which a whole column passes.

        The square root balances the variance that roulette adds against the cost of the roots.
        Arrivals of even weight vary little otherwise, so those are hardly thinned. And the noise of
        an occurrence's ``tokens`` adds up in step, since one context affects them all.
        """
        balanced = _VISITS_PER_ROOT * np.sqrt(roots / self._crowd)
        even = 2 * np.minimum(traffic.effective_sizes, self._owners)
        least = _LEAST_VISITS + (tokens / 2) ** 2
        return self._effort * (least + np.maximum(balanced, even))

    def _ceilings(self, traffic: Traffic, flows: Flows) -> tuple[Floats, Bools]:
        """The largest share of a column that can pass each label; and if one has no gain yet."""
        reaches = np.array(self._brancher.reaches)
        least = np.minimum.reduceat(np.append(flows.log_found, 0.0), reaches)[::2]
        least = np.repeat(least, 2)[: len(traffic.log_totals)]
        ceilings = np.exp(np.minimum(traffic.log_totals - np.nan_to_num(least, neginf=-1e9), 0.0))
        return ceilings, least == -np.inf

    def _search(self, visits: Visits, allowance: float, pilot: Flows | None = None) -> None:
        """Search from the roots. A pilot records its flows, and its gains do not count."""
        frontier, depth, counts = self._frontier, 0, pilot is None
        traffic = Traffic.none(frontier.gathered()[0].prefixes)
        while frontier:
            depth += 1
            # Every later wave keeps room for a row, so that no branch is dropped for certain.
            room = allowance - self.spent - (self._max_tokens - depth)
            limit = max(room / max((self._depth - depth) * _TYPICAL_WAVE, 2), 1.0)
            parents, branches = frontier.gathered()
            branches = self._by_room(parents, branches)
            traffic, copies = traffic.admit(branches, parents.prefixes, visits)
            wave = roulette(parents, branches, copies, self._rng, limit, stay_equal=True)
            self._prepay(
                parents.owners[branches.rows], branches.labels, branches.log_weights, FIRST
            )
            self._prepay(wave.owners, wave.nodes, wave.log_weights, REFUND)
            frontier = Frontier()
            for rows, next_tokens, work in read_in_chunks(self._advanced(wave, counts)):
                self.spent += work
                branching = self._branch(rows, next_tokens)
                if pilot is not None:
                    pilot.add(rows.nodes // 2, rows.log_weights, branching.moves, branching.gains)
                frontier.add(rows, self._draw(rows, branching, traffic, visits, counts)[1])
        self._depth = depth

    def _prepay(self, owners: Ints, labels: Ints, log_weights: Floats, entry: int) -> None:
        """A control variate for nodes that nearly always gain, as before a word's boundary.

        All arrivals are paid at the pilot's rate, and the few that go on refund it.
        """
        nodes = labels // 2
        rows = np.flatnonzero(_at(self._sure_rates, nodes))
        columns = self._sure_columns[nodes[rows]]
        log_weights = log_weights[rows] + np.log(self._sure_rates[nodes[rows]])
        self._record(Branches(owners[rows], np.full(len(rows), entry), columns, log_weights))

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
            classes = self._by_room(rows, moves.select(is_class))
            traffic, copies[is_class] = traffic.admit(classes, rows.prefixes, visits)
        is_later = rows.seen[gains.rows, gains.labels]
        firsts = gains.select(~is_later & counts & (self._focus is None))
        _, chances = Traffic.none(rows.prefixes).admit(firsts, rows.prefixes, self.continuations)
        chances = np.minimum(4 * chances, 1.0)
        moves, firsts = branching.drawn([(moves, copies), (firsts, chances)], self._rng)
        if counts:
            entries = np.where(is_later, LATER, FIRST)
            self._record(gains._replace(rows=rows.owners[gains.rows], tokens=entries))
            self.firsts.add(rows, firsts)
            self.firsts = self.firsts.compacted(self.continuations, self._rng)
        return traffic, moves

    def _by_room(self, parents: Rows, moves: Branches) -> Branches:
        """Labelled by twice their node, plus one if they seem to lack the room to finish."""
        nodes = moves.labels
        needed = _at(self._tokens_needed, nodes)
        is_late = parents.prefixes.lengths[moves.rows] + 1 + needed > self._max_tokens
        return moves._replace(labels=2 * nodes + is_late)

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


def _doubt(ceilings: Floats) -> Floats:
    """1 for a label that may matter, and less once all its weight is slight beside a total."""
    return np.minimum(ceilings / _SLIGHT_SHARE, 1.0)


def _at(known: Floats, nodes: Ints) -> Floats:
    """0 for the nodes that the pilot did not meet."""
    return np.append(known, 0.0)[np.minimum(nodes, len(known))]
