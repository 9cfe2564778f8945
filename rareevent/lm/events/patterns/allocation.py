"""How many rows a lookahead sends through each node. No choice made here can bias it."""

from functools import partial

import numpy as np
from scipy.sparse import csgraph, csr_array

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.events.patterns.automata.base import Automaton
from rareevent.lm.events.patterns.frontier import Branches, Rows, Traffic, Visits, join, log_sums

_LEAST_VISITS = 16  # of a node through which a whole column passes
_VISITS_PER_ROOT = 4.0  # times the square root of their number
_CONTINUATION_EFFORT = 0.25  # they hold a small part of a count
_LEAST_CONTINUATIONS = 3
_PILOT_SHARE = 0.02  # of the roots' own cost
_LEAST_PILOT_ROWS = 100
_SLIGHT_SHARE = 0.05
_UNPROVEN_SHARE = 0.002  # presumed of a node from which the pilot found nothing
_LEAST_DOUBT = 0.1  # of a rate at which the pilot saw a node gain
_SURE = 0.7  # the rate from which a node's gain is paid in advance


class Flows:
    """The weight that a pilot saw go between nodes and into columns, read as a Markov chain."""

    def __init__(self, from_roots: Branches, log_found: Floats) -> None:
        """``log_found`` is what each column has gained at the roots themselves."""
        self.log_found = log_found
        self._moves = [from_roots._replace(rows=0 * from_roots.rows)]
        self._gains: list[Branches] = []
        self._visits: list[tuple[Ints, Floats]] = []

    def add(self, nodes: Ints, log_weights: Floats, moves: Branches, gains: Branches) -> None:
        """What followed some rows, which were at ``nodes``."""
        self._visits.append((nodes, log_weights))
        self._moves.append(moves._replace(rows=nodes[moves.rows]))
        self._gains.append(gains._replace(rows=nodes[gains.rows]))
        latest = log_sums(gains.labels, gains.log_weights, len(self.log_found))
        self.log_found = np.logaddexp(self.log_found, latest)

    def shares(self, nodes: int, longest: int) -> tuple[Floats, Floats]:
        """For each node, the sum over columns of the share that passes it, and that it pays."""
        gains, onward = join(self._gains), self._onward(nodes)
        paid = np.exp(gains.log_weights - self.log_found[gains.labels])
        shares = direct = np.bincount(gains.rows, paid, nodes).astype(np.float64)
        for _ in range(longest):
            shares = direct + onward @ shares
        return shares, direct

    def sure_gains(self, nodes: int) -> tuple[Ints, Floats]:
        """For each node, the column that its rows mostly gain at once and at what rate; or 0."""
        gains, columns, rates = join(self._gains), np.zeros(nodes, np.int64), np.zeros(nodes)
        if len(gains.rows):
            visited, log_weights = map(np.concatenate, zip(*self._visits, strict=True))
            heaviest_last = np.argsort(gains.log_weights, kind="stable")
            columns[gains.rows[heaviest_last]] = gains.labels[heaviest_last]
            gains = gains.select(gains.labels == columns[gains.rows])
            parts = gains.log_weights - log_sums(visited, log_weights, nodes)[gains.rows]
            rates = np.bincount(gains.rows, np.exp(parts), nodes).astype(np.float64)
        return columns, np.where(rates > _SURE, rates, 0.0)

    def fewest_moves(self, nodes: int) -> Floats:
        """From each node to one that gained; 0 if no way is known."""
        paying = np.unique(join(self._gains).rows)
        if not len(paying):
            return np.zeros(nodes)
        graph = self._onward(nodes).T
        steps = csgraph.dijkstra(graph, indices=paying, unweighted=True, min_only=True)
        return np.nan_to_num(steps, posinf=0.0)

    def _onward(self, nodes: int) -> csr_array:
        """The part of each column node's arrivals that came from each row node."""
        moves = join(self._moves)
        arrived = log_sums(moves.labels, moves.log_weights, nodes)
        parts = np.exp(moves.log_weights - arrived[moves.labels])
        return csr_array((parts, (moves.rows, moves.labels)), (nodes, nodes))


class Allocation:
    """The visits for a lookahead's roots, its pilot and its search, in that order.

    ``reaches`` grows as nodes are met, by the two ends of each one's range of columns. ``crowd`` is
    the number of estimates that share the roots: the more there are, the more the search costs
    beside the roots, and the harder it is thinned.
    """

    def __init__(
        self, automaton: Automaton, reaches: list[int], max_tokens: int, crowd: int, continues: bool
    ) -> None:
        self._automaton, self._reaches = automaton, reaches
        self._max_tokens, self._crowd = max_tokens, crowd
        self._effort = _CONTINUATION_EFFORT if continues else 1.0
        self.depth = min(automaton.length, max_tokens)  # the waves that a search takes
        self._roots, self._owners, self._few = 0, 0, 1.0
        self._tokens_needed, self._sure_rates = np.zeros((2, 0))
        self._sure_columns = np.zeros(0, np.int64)

    def for_roots(self, count: int) -> Visits:
        """Generous, since more roots are to come and none can be drawn from again."""
        self._roots, self._owners = self._roots + count, max(self._owners, count)
        return partial(self._full_visits, roots=self._roots + count * self._max_tokens / 2)

    def for_pilot(self, flows: Flows) -> Visits:
        nodes = max(len(self._reaches) / 2, 3 * self.depth) * self._crowd / self._automaton.columns
        rows = max(_PILOT_SHARE * self._roots, _LEAST_PILOT_ROWS)
        self._few = max(self._effort * np.clip(rows / nodes, 1, _LEAST_VISITS), 1.0)
        return lambda traffic: self._few * _doubt(self._ceilings(traffic, flows)[0])

    def after_pilot(self, flows: Flows) -> Visits:
        nodes = len(self._reaches) // 2
        shares, paid = flows.shares(nodes, min(self._max_tokens, 2 * int(self.depth)))
        # The token that confirms an occurrence may be spared, since the text's end does too.
        self._tokens_needed = flows.fewest_moves(nodes)
        tokens = shares[1:].sum() / max(np.isfinite(flows.log_found).sum(), 1)
        self._sure_columns, self._sure_rates = flows.sure_gains(nodes)
        unsure = np.maximum(shares - paid, 0)
        unsure += paid * (np.abs(1 - self._sure_rates) + _LEAST_DOUBT) ** 2
        shares = np.where(self._sure_rates > 0, unsure, shares)

        def visits(traffic: Traffic) -> Floats:
            ceilings, is_unreached = self._ceilings(traffic, flows)
            own, is_late = np.divmod(np.arange(len(ceilings)), 2)
            known = _at(shares, own)
            # A few visits can all fail, as under truncation, on a way that matters.
            presumed = ceilings * np.where(is_unreached, 1.0, _UNPROVEN_SHARE)
            believed = np.where(known > 0, known, presumed) * (1 - is_late)
            full = self._full_visits(traffic, self._roots * np.maximum(believed, 1.0), tokens)
            # The pilot's shares are rough, so small ones are given the benefit of the doubt.
            least = self._few / 2 * _doubt(ceilings)
            return np.maximum(full * np.sqrt(np.minimum(believed, 1.0)), least)

        return visits

    def continuations(self, traffic: Traffic) -> Floats:
        """How many first occurrences to draw on. An event depends little on what follows it."""
        effort = 1 / 16 if self._automaton.is_event else 1 / 2
        alone = _LEAST_CONTINUATIONS + effort * np.sqrt(traffic.effective_sizes * self._owners)
        return 1 + alone / np.sqrt(self._crowd)

    def by_room(self, parents: Rows, moves: Branches) -> Branches:
        """Labelled by twice their node, plus one if they seem to lack the room to finish."""
        needed = _at(self._tokens_needed, moves.labels)
        is_late = parents.prefixes.lengths[moves.rows] + 1 + needed > self._max_tokens
        return moves._replace(labels=2 * moves.labels + is_late)

    def presumed_gains(self, arrivals: Branches) -> Branches:
        """What those at nodes that nearly always gain would gain at the pilot's rate."""
        sure = arrivals.select(_at(self._sure_rates, arrivals.labels // 2) > 0)
        log_weights = sure.log_weights + np.log(self._sure_rates[sure.labels // 2])
        return sure._replace(labels=self._sure_columns[sure.labels // 2], log_weights=log_weights)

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
        least = np.minimum.reduceat(np.append(flows.log_found, 0.0), self._reaches)[::2]
        least = np.repeat(least, 2)[: len(traffic.log_totals)]
        ceilings = np.exp(np.minimum(traffic.log_totals - np.nan_to_num(least, neginf=-1e9), 0.0))
        return ceilings, least == -np.inf


def _doubt(ceilings: Floats) -> Floats:
    """1 for a label that may matter, and less once all its weight is slight beside a total."""
    return np.minimum(ceilings / _SLIGHT_SHARE, 1.0)


def _at(known: Floats, nodes: Ints) -> Floats:
    """0 for the nodes that the pilot did not meet."""
    return np.append(known, 0.0)[np.minimum(nodes, len(known))]
