"""What each move did in each regime, with thin evidence topped up from the nearest regimes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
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
    def _arrays(self) -> tuple[Ints, Ints, Ints, Floats]:
        return self.starts, self.successors, self.shifts, self.chances

    def forward(self, law: Floats) -> Floats:
        """The law of (regime, grid point) a step later. Scores stick at the grid's ends."""
        size = law.shape[1]
        wide = np.zeros((len(law), 3 * size))
        wide[-1, size:-size] = law[-1]
        _step(*self._arrays, law, wide, True)
        return np.add.reduceat(wide, [0, *range(size + 1, 2 * size)], axis=1)

    def backward(self, values: Floats) -> Floats:
        """The mean of ``values`` a step later, from each (regime, grid point)."""
        means = np.zeros(values.shape)
        means[-1] = values[-1]
        _step(*self._arrays, means, np.pad(values, ((0, 0), values.shape[1:] * 2), "edge"), False)
        return means

    def after(self, values: Floats, regimes: Ints, cells: Ints) -> Floats:
        """(states, moves) the same for some states, where each regime and move has a row."""
        return _look_ahead(*self._arrays, values, regimes, cells)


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


@cached_njit(nogil=True)
def _step(
    starts: Ints,
    successors: Ints,
    shifts: Ints,
    chances: Floats,
    before: Floats,
    after: Floats,
    forward: bool,
) -> None:
    """Add to one side from the other. ``after`` has a whole grid of margin at each end."""
    size = before.shape[1]
    for regime in range(len(starts) - 1):
        for outcome in range(starts[regime], starts[regime + 1]):
            shifted, chance = after[successors[outcome], size + shifts[outcome] :], chances[outcome]
            source, target = (before[regime], shifted) if forward else (shifted, before[regime])
            for cell in range(size):
                target[cell] += chance * source[cell]


@cached_njit(nogil=True)
def _look_ahead(
    starts: Ints,
    successors: Ints,
    shifts: Ints,
    chances: Floats,
    values: Floats,
    regimes: Ints,
    cells: Ints,
) -> Floats:
    move_count, last = (len(starts) - 1) // (len(values) - 1), values.shape[1] - 1
    expected = np.zeros((len(regimes), move_count))
    for row in range(len(regimes)):
        for move in range(move_count):
            line = regimes[row] * move_count + move
            if starts[line] == starts[line + 1]:  # never made anywhere: assume it changes nothing
                expected[row, move] = values[regimes[row], cells[row]]
            for outcome in range(starts[line], starts[line + 1]):
                cell = min(max(cells[row] + shifts[outcome], 0), last)
                expected[row, move] += chances[outcome] * values[successors[outcome], cell]
    return expected
