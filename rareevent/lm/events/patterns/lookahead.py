"""The chance that an occurrence begins at each prefix, over all spellings, thinned by roulette.

Roots are gathered while completions are drawn, and searched afterwards, one token at a time. By
then each node's arrivals are known, so its roulette is set from the batch itself and needs no
pilot. The chances are fixed before the draws that use them, so any setting is unbiased.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automaton import Matches, PhraseAutomaton, State
from rareevent.lm.events.patterns.branching import Branching, advance, branch
from rareevent.lm.events.patterns.frontier import (
    Frontier,
    Rows,
    Traffic,
    Visits,
    join,
    read_in_chunks,
)

_LEAST_VISITS = 16  # of a node through which a whole phrase passes
_SCOUT_SHARE = 0.02  # of the roots' own cost
_LEAST_SCOUT_ROWS = 100
_SLIGHT_SHARE = 0.05


class Lookahead:
    """Searches from weighted roots, and hands what each step finds to ``collect``.

    ``crowd`` is the number of estimates that share the roots: the more there are, the more the
    search costs beside the roots, and the harder it is thinned. ``effort`` scales all visits.
    ``focus`` names the one phrase that each owner seeks.
    """

    def __init__(
        self,
        automaton: PhraseAutomaton,
        max_tokens: int,
        collect: Callable[[Rows, Branching], None],
        rng: np.random.Generator,
        *,
        crowd: int = 1,
        effort: float = 1.0,
        focus: Ints | None = None,
    ) -> None:
        self.spent = 0  # rows put through the model
        self._automaton, self._max_tokens = automaton, max_tokens
        self._collect, self._rng = collect, rng
        self._crowd, self._effort, self._focus = crowd, effort, focus
        self._nodes, self._roots = len(automaton.nodes), 0
        self._frontier, self._depth = Frontier(), 0  # the most waves that a search has taken
        self._gained = Traffic(automaton.columns)  # without the model, and then by the scouts

    def open(self, roots: Rows, next_tokens: NextTokens) -> None:
        """Take in prefixes whose next token may begin an occurrence."""
        branching = self._branch(roots, next_tokens)
        self._collect(roots, branching)
        self._gained.add(branching.gains)
        self._roots += len(roots)
        self._frontier.add(roots, branching.moves)
        self._frontier.compact(self._nodes, self._visits, self._rng)

    def resume(self, prefixes: Prefixes, matches: list[Matches]) -> None:
        """Take in matches that are already under way, a tuple for each owner's prefix."""
        has_room = prefixes.lengths < self._max_tokens
        owners = np.flatnonzero(has_room & np.array(list(map(bool, matches)), bool))
        states = [State(None, matches[owner]) for owner in owners]
        rows = Rows.roots(prefixes.select(owners), states, owners, np.zeros(len(owners)))
        rows = replace(rows, nodes=np.array(list(map(self._automaton.node, states)), np.int64))
        self.spent += len(rows)
        for chunk, next_tokens in read_in_chunks(rows, self._max_tokens):
            self.open(chunk, next_tokens)

    def finish(self, allowance: float = np.inf) -> None:
        """Search on from all the roots with at most ``allowance`` rows, 2 x max_tokens or more."""
        all_nodes = self._nodes * self._crowd / self._automaton.columns
        scout_rows = max(_SCOUT_SHARE * self._roots, _LEAST_SCOUT_ROWS)
        scouts = self._effort * np.clip(scout_rows / all_nodes, 1, _LEAST_VISITS)
        reliance = self._scout(max(scouts, 1.0), allowance / 4)
        # A few scouts can all fail, at the cap or under truncation, on a way that matters.
        presumed = self._automaton.is_usual | (reliance == 0)

        def visits(traffic: Traffic) -> Floats:
            believed = np.maximum(reliance, presumed * self._ceilings(traffic))
            return np.maximum(self._visits(traffic, believed), scouts / 2 * self._doubt(traffic))

        for rows, branching in self._search(visits, allowance):
            self._collect(rows, branching)

    def _visits(self, traffic: Traffic, reliance: Floats | float = 1.0) -> Floats:
        """How many rows should pass each node.

        With n visits, roulette adds at most (effective size / n) times the variance that the
        roots have anyway; the square root balances that against the cost of the roots.
        """
        sizes = traffic.effective_sizes
        balanced = np.sqrt(sizes * self._roots * np.maximum(reliance, 1.0) / self._crowd)
        needed = np.maximum(balanced, 2 * sizes + _LEAST_VISITS)
        # The scouts' shares are rough, so small ones are given the benefit of the doubt.
        return self._effort * np.sqrt(np.minimum(reliance, 1.0)) * needed

    def _ceilings(self, traffic: Traffic) -> Floats:
        """The largest share of any phrase that can pass each node: all the weight that arrives."""
        totals = np.where(self._automaton.may_confirm, self._gained.log_totals, np.inf).min(axis=1)
        return np.exp(np.minimum(traffic.log_totals - np.nan_to_num(totals, neginf=-1e9), 0.0))

    def _doubt(self, traffic: Traffic) -> Floats:
        """1 for a node that may matter, and less once all its weight is slight beside a total."""
        return np.minimum(self._ceilings(traffic) / _SLIGHT_SHARE, 1.0)

    def _scout(self, scouts: float, allowance: float) -> Floats:
        """From a few visits to each node, the sum over phrases of the share that passes it."""
        moves, gains = [], []
        for rows, branching in self._search(lambda seen: scouts * self._doubt(seen), allowance):
            self._gained.add(branching.gains)
            moves.append(branching.moves._replace(rows=rows.nodes[branching.moves.rows]))
            gains.append(branching.gains._replace(rows=rows.nodes[branching.gains.rows]))
        flows, payments, arrived = join(moves), join(gains), Traffic(self._nodes)
        arrived.add(join([self._frontier.branches, flows]))
        direct = np.zeros(self._nodes)
        np.add.at(direct, payments.rows, self._gained.shares(payments))
        shares, reliance = arrived.shares(flows), direct
        for _ in range(min(self._max_tokens, self._nodes)):
            reliance = direct + np.bincount(
                flows.rows, shares * reliance[flows.labels], self._nodes
            )
        return reliance

    def _search(self, visits: Visits, allowance: float) -> Iterator[tuple[Rows, Branching]]:
        frontier, traffic = self._frontier, self._frontier.new_traffic(self._nodes)
        for depth in range(1, self._max_tokens):
            if not frontier.size:
                return
            self._depth = max(self._depth, depth)
            # Every later wave keeps room for a row, so that no branch is dropped for certain.
            room = allowance - self.spent - (self._max_tokens - depth)
            limit = max(room / max((self._depth - depth) / 2, 2), 1.0)
            survivors = frontier.thin(frontier.branches, traffic, visits, self._rng, limit)
            arrivals = frontier.grow(survivors)
            wave, unforeseen = advance(self._automaton, arrivals)
            yield arrivals, self._focused(arrivals, Branching(join([]), unforeseen, join([])))
            frontier = Frontier()
            self.spent += len(wave)
            for rows, next_tokens in read_in_chunks(wave, self._max_tokens):
                branching = self._branch(rows, next_tokens)
                frontier.add(rows, branching.moves)
                yield rows, branching

    def _branch(self, rows: Rows, next_tokens: NextTokens) -> Branching:
        return self._focused(
            rows, branch(self._automaton, rows, next_tokens, self._max_tokens, self._rng)
        )

    def _focused(self, rows: Rows, branching: Branching) -> Branching:
        if self._focus is None:
            return branching
        sought, (moves, gains, _) = self._focus[rows.owners], branching
        useful = self._automaton.may_confirm[moves.labels, sought[moves.rows]]
        return branching._replace(
            moves=moves.select(np.flatnonzero(useful)),
            gains=gains.select(np.flatnonzero(gains.labels == sought[gains.rows])),
        )
