"""What a pilot shows: how much of each column's total passes each node, and how soon."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.patterns.frontier import Branches, join, log_sums

_SURE = 0.7


class Flows:
    """The weight that went from node to node, and from nodes to columns, read as a Markov chain."""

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
