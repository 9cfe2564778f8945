"""The chance that an occurrence begins at each prefix, over all spellings, thinned by roulette.

Roots are gathered while completions are drawn, and searched afterwards in waves of one token. A
cheap pilot from the same roots shows how much of the answer passes each node, and the search itself
visits the nodes accordingly. Chances are fixed before the draws that use them, so any choice of
them is unbiased.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csgraph, csr_array

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.next_tokens import NextTokens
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

_LEAST_VISITS = 16  # of a node through which a whole column passes
_VISITS_PER_ROOT = 4.0  # times the square root of their number
_VISITS_PER_TOKEN = 4.0  # of an occurrence, since each adds its own noise
_CONTINUATION_EFFORT = 0.25  # they hold a small part of a count
_LEAST_CONTINUATIONS = 3
_PILOT_SHARE = 0.02  # of the roots' own cost
_LEAST_PILOT_ROWS = 100
_SLIGHT_SHARE = 0.05
_UNPROVEN_SHARE = 0.01  # presumed of a node from which the pilot found nothing
_CHARACTERS_PER_TOKEN = 3


class Lookahead:
    """Searches from weighted roots for what they gain.

    ``crowd`` is the number of estimates that share the roots: the more there are, the more the
    search costs beside the roots, and the harder it is thinned. For continuations, ``focus``
    names the one column that each owner seeks.

    A node's number is doubled in labels, and one is added for a row that lacks the room to finish.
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
        self._found = np.full(self._columns, -np.inf)  # at the roots and by the pilot
        self._gains: list[Branches] = []  # their rows are owners, and their tokens 1 if not first
        self._tokens_needed = np.zeros(0)
        self._depth = min(automaton.automaton.length / _CHARACTERS_PER_TOKEN, max_tokens)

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

        Returns the gains of each owner. Their tokens are 0 for a text's first, and 1 for others.
        """
        if self._frontier:
            self._search_as_piloted(allowance)
        return join(self._gains)

    def continuations(self, traffic: Traffic) -> Floats:
        """How many of ``firsts`` to draw on. An event depends little on what follows it."""
        effort = 1 / 16 if self._automaton.automaton.is_event else 1 / 4
        balanced = np.sqrt(traffic.effective_sizes * self._owners / self._crowd)
        return _LEAST_CONTINUATIONS + effort * balanced

    def _search_as_piloted(self, allowance: float) -> None:
        all_nodes = max(len(self._brancher.nodes), 3 * self._depth) * self._crowd / self._columns
        pilot_rows = max(_PILOT_SHARE * self._roots, _LEAST_PILOT_ROWS)
        few = max(self._effort * np.clip(pilot_rows / all_nodes, 1, _LEAST_VISITS), 1.0)
        gains = join(self._gains)
        self._found = log_sums(gains.labels, gains.log_weights, self._columns)
        shares = self._pilot(few, allowance / 4)
        tokens = shares[1:].sum() / max(np.isfinite(self._found).sum(), 1)

        def visits(traffic: Traffic) -> Floats:
            ceilings, is_unreached = self._ceilings(traffic)
            full = self._full_visits(traffic, self._roots, tokens)
            known = np.zeros(len(full) + 2 * len(shares))
            known[: 2 * len(shares) : 2] = shares
            known, is_late = known[: len(full)], np.arange(len(full)) % 2 == 1
            # A few visits can all fail, as under truncation, on a way that matters.
            presumed = ceilings * np.where(is_unreached, 1.0, _UNPROVEN_SHARE) * ~is_late
            believed = np.where(known > 0, known, presumed)
            # The pilot's shares are rough, so small ones are given the benefit of the doubt.
            return np.maximum(full * np.sqrt(believed), few / 2 * _doubt(ceilings))

        for _ in self._waves(visits, allowance, counts=True):
            pass

    def _full_visits(self, traffic: Traffic, roots: float, tokens: float = 0) -> Floats:
        """How many rows should pass a node through which a whole column passes.

        The square root balances the variance that roulette adds against the cost of the roots.
        Arrivals of even weight vary little otherwise, so those are hardly thinned.
        """
        balanced = _VISITS_PER_ROOT * np.sqrt(roots / self._crowd)
        even = 2 * np.minimum(traffic.effective_sizes, self._owners)
        least = _LEAST_VISITS + _VISITS_PER_TOKEN * tokens
        return self._effort * (least + np.maximum(balanced, even))

    def _ceilings(self, traffic: Traffic) -> tuple[Floats, Bools]:
        """The largest share of a column that can pass each label; and if one has no gain yet."""
        log_totals = traffic.log_totals
        reaches = np.array([node.reach for node in self._brancher.nodes])
        least = np.minimum.reduceat(np.append(self._found, 0.0), reaches.ravel())[::2]
        least = np.repeat(least, 2)[: len(log_totals)]
        ceilings = np.exp(np.minimum(log_totals - np.nan_to_num(least, neginf=-1e9), 0.0))
        return ceilings, least == -np.inf

    def _pilot(self, few: float, allowance: float) -> Floats:
        """From a few visits to each node, the sum over columns of the share that passes it."""
        moves, gains = [self._frontier.gathered()[1]], []
        moves[0] = moves[0]._replace(rows=0 * moves[0].rows)
        waves = self._waves(lambda seen: few * _doubt(self._ceilings(seen)[0]), allowance, False)
        depth = 1
        for depth, rows, branching in waves:  # noqa: B007
            for parts, found in (moves, branching.moves), (gains, branching.gains):
                parts.append(found._replace(rows=rows.nodes[found.rows] // 2))
            latest = log_sums(gains[-1].labels, gains[-1].log_weights, self._columns)
            self._found = np.logaddexp(self._found, latest)
        self._depth = depth
        flows, payments, size = join(moves), join(gains), len(self._brancher.nodes)
        targets = flows.labels // 2
        paid = np.exp(payments.log_weights - self._found[payments.labels])
        parts = np.exp(flows.log_weights - log_sums(targets, flows.log_weights, size)[targets])
        onward = csr_array((parts, (flows.rows, targets)), (size, size))
        shares = direct = np.bincount(payments.rows, paid, size).astype(np.float64)
        for _ in range(min(self._max_tokens, 2 * depth)):
            shares = direct + onward @ shares
        if len(payments.rows):
            steps = csgraph.dijkstra(
                onward.T, indices=np.unique(payments.rows), unweighted=True, min_only=True
            )
            # The token that confirms an occurrence may be spared, since the text's end does too.
            self._tokens_needed = np.where(np.isfinite(steps), steps, 0)
        return shares

    def _waves(
        self, visits: Visits, allowance: float, counts: bool
    ) -> Iterator[tuple[int, Rows, Branching]]:
        """Search from the roots; a pilot's gains do not count."""
        frontier = self._frontier
        traffic = Traffic.none(frontier.gathered()[0].prefixes)
        for depth in range(1, self._max_tokens):
            if not frontier:
                return
            # Every later wave keeps room for a row, so that no branch is dropped for certain.
            room = allowance - self.spent - (self._max_tokens - depth)
            limit = max(room / max((self._depth - depth) / 2, 2), 1.0)
            parents, branches = frontier.gathered()
            branches = self._by_room(parents, branches)
            traffic, copies = traffic.admit(branches, parents.prefixes, visits)
            wave = self._advanced(roulette(parents, branches, copies, self._rng, limit), counts)
            frontier = Frontier()
            self.spent += len(wave)
            for rows, next_tokens in read_in_chunks(wave):
                branching = self._branch(rows, next_tokens)
                yield depth, rows, branching
                frontier.add(rows, self._draw(rows, branching, traffic, visits, counts)[1])

    def _branch(self, rows: Rows, next_tokens: NextTokens) -> Branching:
        focus = np.full(len(rows), ANY_COLUMN) if self._focus is None else self._focus[rows.owners]
        branching = self._brancher.branch(rows, next_tokens, focus)
        return branching._replace(moves=branching.moves._replace(labels=2 * branching.moves.labels))

    def _draw(
        self, rows: Rows, branching: Branching, traffic: Traffic, visits: Visits, counts: bool
    ) -> tuple[Traffic, Branches]:
        """Record the gains, and give tokens to the moves while their distributions are at hand."""
        moves, gains = branching.moves, branching.gains
        moves = moves.select(rows.prefixes.lengths[moves.rows] + 1 < self._max_tokens)
        moves, copies = self._by_room(rows, moves), np.zeros(len(moves.rows))
        if (is_class := moves.tokens < 0).any():
            traffic, copies[is_class] = traffic.admit(moves.select(is_class), rows.prefixes, visits)
        is_later = rows.seen[gains.rows, gains.labels]
        firsts = gains.select(~is_later & counts & (self._focus is None))
        _, chances = Traffic.none(rows.prefixes).admit(firsts, rows.prefixes, self.continuations)
        chances = np.minimum(4 * chances, 1.0)
        moves, firsts = branching.drawn([(moves, copies), (firsts, chances)], self._rng)
        if counts:
            self._gains.append(_summed(gains, rows.owners, is_later, self._columns))
            self.firsts.add(rows, firsts)
            self.firsts = self.firsts.compacted(self.continuations, self._rng)
        return traffic, moves

    def _by_room(self, parents: Rows, moves: Branches) -> Branches:
        nodes = moves.labels // 2
        needed = np.append(self._tokens_needed, 0)[np.minimum(nodes, len(self._tokens_needed))]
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


def _summed(gains: Branches, owners: Ints, is_later: Bools, columns: int) -> Branches:
    keys = (owners[gains.rows] * columns + gains.labels) * 2 + is_later
    keys, places = np.unique(keys, return_inverse=True)
    log_weights = log_sums(places, gains.log_weights, len(keys))
    return Branches(keys // 2 // columns, keys % 2, keys // 2 % columns, log_weights)
