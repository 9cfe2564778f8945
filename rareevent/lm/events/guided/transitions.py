"""What each move did in each regime, with thin evidence topped up from the nearest regimes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.guided.regimes import Regimes
from rareevent.lm.events.guided.trace import CAPPED, STOPPED, Trace

# A token at the length cap shows its gain but not the next regime, so it counts as a last resort.
_CAPPED_WEIGHT = 1e-3
_ENOUGH_EVIDENCE = 24  # steps
_NEAR = 4.0  # a squared distance between regimes


@dataclass(frozen=True)
class Transitions:
    """Rows of outcomes in compressed form. An outcome is a next regime and a shift on the grid.

    The regime after the last real one has stopped.
    """

    starts: Ints
    successors: Ints
    shifts: Ints
    chances: Floats

    @classmethod
    def _of(cls, matrix: sparse.csr_array, grid_size: int) -> Self:
        successors, shifts = np.divmod(matrix.indices.astype(np.int64), 2 * grid_size + 1)
        return cls(matrix.indptr.astype(np.int64), successors, shifts - grid_size, matrix.data)

    @property
    def arrays(self) -> tuple[Ints, Ints, Ints, Floats]:
        return self.starts, self.successors, self.shifts, self.chances


def learn_transitions(
    trace: Trace, regimes: Regimes, labels: Ints, shifts: Floats, grid_size: int
) -> tuple[Transitions, Transitions]:
    """With a row for each regime and move, and then with the moves averaged over."""
    count, move_count, span = len(regimes), trace.masses.shape[1], 2 * grid_size + 1
    origins = labels[trace.parents]
    successors = np.where(trace.children == CAPPED, origins, labels[trace.children])
    # Lent to a distant regime, a step that stayed close to home must not carry the borrower
    # there. It is recorded as its anchor alone, beyond the real regimes.
    stayed = regimes.distances[origins, successors] < _NEAR
    relative = np.where(stayed, count + 1 + regimes.anchors[successors], successors)
    successors[trace.children == STOPPED] = relative[trace.children == STOPPED] = count
    shape = count * move_count, (count + 1 + len(regimes.table)) * span
    rows = origins * move_count + trace.moves
    weights = np.where(trace.children == CAPPED, _CAPPED_WEIGHT, 1.0)
    columns = np.clip(np.round(shifts, 3), -grid_size, grid_size - 1) + grid_size
    counts = _tally(rows, successors * span + columns, weights, shape)
    near, far = _borrowing(counts.sum(axis=1).reshape(count, move_count), regimes)
    lent = (far @ _tally(rows, relative * span + columns, weights, shape)).tocoo()
    targets, offsets = np.divmod(lent.col.astype(np.int64), span)
    anchored = targets > count
    clusters = regimes.clusters[lent.row[anchored] // move_count]
    targets[anchored] = regimes.table[targets[anchored] - count - 1, clusters]
    by_move = near @ counts + sparse.csr_array(
        (lent.data, (lent.row, targets * span + offsets)), shape
    )
    by_regime = _mean_masses(trace, labels, count) @ by_move
    return Transitions._of(by_move, grid_size), Transitions._of(by_regime, grid_size)


def _tally(
    rows: Ints, columns: Floats, weights: Floats, shape: tuple[int, int]
) -> sparse.csr_array:
    """A step that ends between two columns is shared between them."""
    whole = np.floor(columns).astype(np.int64)
    shares = np.concatenate([weights * (1 + whole - columns), weights * (columns - whole)])
    places = np.tile(rows, 2), np.concatenate([whole, whole + 1])
    counts = sparse.csr_array((shares, places), shape)
    counts.eliminate_zeros()
    return counts


def _borrowing(visits: Floats, regimes: Regimes) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Two matrices that together turn counts into chances: from near donors, and from far ones.

    A far donor, or one with another anchor, lends only a move that was never made any nearer.
    """
    count, move_count = visits.shape
    foreign = regimes.anchors[:, None] != regimes.anchors
    remoteness = regimes.distances + 1e6 * foreign - np.eye(count)
    parts = []
    for regime, donors in enumerate(np.argsort(remoteness, axis=1)):
        offered = visits[donors]
        wanted = np.where(remoteness[regime, donors, None] < _NEAR, _ENOUGH_EVIDENCE, 0.5)
        taken = np.clip(wanted - (np.cumsum(offered, axis=0) - offered), 0, offered)
        taken[0] = offered[0]
        ranks, moves = np.nonzero(taken > 1e-9)
        weights = taken[ranks, moves] / offered[ranks, moves] / taken.sum(axis=0)[moves]
        parts.append((regime * move_count + moves, donors[ranks] * move_count + moves, weights))
    rows, columns, weights = map(np.concatenate, zip(*parts, strict=True))
    is_near = regimes.distances[rows // move_count, columns // move_count] < _NEAR
    near, far = (
        sparse.csr_array((weights[kept], (rows[kept], columns[kept])), (visits.size, visits.size))
        for kept in (is_near, ~is_near)
    )
    return near, far


def _mean_masses(trace: Trace, labels: Ints, regime_count: int) -> sparse.csr_array:
    """(regimes, regimes x moves): each regime's mean mass on each of its own rows."""
    shares = 1 / np.bincount(labels, minlength=regime_count)[labels]
    nodes = np.arange(len(labels))
    means = sparse.csr_array((shares, (labels, nodes)), (regime_count, len(nodes))) @ trace.masses
    starts = np.arange(regime_count + 1) * means.shape[1]
    return sparse.csr_array((means.ravel(), np.arange(means.size), starts))
