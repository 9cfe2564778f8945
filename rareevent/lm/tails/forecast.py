"""The learned guide: a Markov chain over regimes and running scores, solved backwards.

The chain needs only single steps as data. It therefore forecasts tails far beyond any score that
was seen, and knows the chance of entering a rare regime from the model's own probabilities.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from scipy import sparse

from rareevent.arrays import Floats, Ints
from rareevent.lm.tails.goals import Goal, Grid
from rareevent.lm.tails.regimes import Regimes
from rareevent.lm.tails.trace import CAPPED, STOPPED, Trace

# A token at the length cap shows its gain but not the next regime, so it counts as a last resort.
_CAPPED_WEIGHT = 1e-3


@dataclass(frozen=True)
class Transitions:
    """Rows of outcomes in compressed form. An outcome is a next regime and a shift on the grid."""

    starts: Ints
    successors: Ints
    shifts: Ints
    chances: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array, grid_size: int) -> Self:
        successors, shifts = np.divmod(matrix.indices.astype(np.int64), 2 * grid_size + 1)
        return cls(matrix.indptr.astype(np.int64), successors, shifts - grid_size, matrix.data)

    @property
    def arrays(self) -> tuple[Ints, Ints, Ints, Floats]:
        return self.starts, self.successors, self.shifts, self.chances


@dataclass(frozen=True)
class Forecast:
    """The reward that a prefix can expect after each move."""

    regimes: Regimes
    grid: Grid
    by_move: Transitions  # a row for each regime and move
    values: Floats  # (max_tokens + 1, regimes + 1, grid); the extra regime has stopped

    @classmethod
    def fit(
        cls,
        trace: Trace,
        goal: Goal,
        max_tokens: int,
        anchor_count: int,
        least_evidence: float,
        rng: np.random.Generator,
    ) -> Self:
        """A regime that made a move under ``least_evidence`` times borrows from its neighbours."""
        grid = Grid.covering(trace, goal)
        increments = trace.increments(grid.points[0], grid.points[-1])
        regimes = Regimes.fit(trace, increments, anchor_count, rng)
        labels = regimes.of(trace.features, trace.masses, trace.anchors)
        counts = _count_outcomes(trace, labels, len(regimes), increments / grid.step, grid.size)
        by_move = _borrowing(counts, regimes.places, least_evidence) @ counts
        chain = Transitions.of(_mean_masses(trace, labels, len(regimes)) @ by_move, grid.size)
        law = np.zeros((len(regimes) + 1, grid.size))
        law[labels[0], grid.locate(trace.running[:1])[0]] = 1.0
        reward = goal.reward(grid, _advance(*chain.arrays, law, max_tokens).sum(axis=0))
        values = _solve_backwards(*chain.arrays, reward, max_tokens)
        return cls(regimes, grid, Transitions.of(by_move, grid.size), values)

    def reward(self, scores: Floats) -> Floats:
        """The worth of finishing at these scores."""
        return self.values[-1, 0, self.grid.locate(scores)]

    def after_moves(self, position: int, regimes: Ints, running: Floats) -> Floats:
        """(rows, moves) expected rewards for prefixes of ``position`` tokens."""
        cells = self.grid.locate(running)
        return _look_ahead(*self.by_move.arrays, self.values[position + 1], regimes, cells)


def _count_outcomes(
    trace: Trace, labels: Ints, regime_count: int, shifts: Floats, grid_size: int
) -> sparse.csr_array:
    """(regimes x moves, outcomes). A shift between two grid points is shared between them."""
    move_count, span = trace.masses.shape[1], 2 * grid_size + 1
    origins = labels[trace.parents]
    capped = trace.children == CAPPED
    successors = np.where(capped, origins, labels[np.maximum(trace.children, 0)])
    successors[trace.children == STOPPED] = regime_count
    shifts = np.clip(np.round(shifts, 3), -grid_size, grid_size - 1)
    whole = np.floor(shifts).astype(np.int64)
    weights = np.where(capped, _CAPPED_WEIGHT, 1.0)
    rows, columns = origins * move_count + trace.moves, successors * span + whole + grid_size
    shares = np.concatenate([weights * (1 + whole - shifts), weights * (shifts - whole)])
    counts = sparse.csr_array(
        (shares, (np.tile(rows, 2), np.concatenate([columns, columns + 1]))),
        shape=(regime_count * move_count, (regime_count + 1) * span),
    )
    counts.eliminate_zeros()
    return counts


def _borrowing(counts: sparse.csr_array, places: Floats, least: float) -> sparse.csr_array:
    """The matrix that turns counts into chances, topping up thin rows from the nearest regimes."""
    regime_count = len(places)
    visits = counts.sum(axis=1).reshape(regime_count, -1)
    move_count = visits.shape[1]
    distances = ((places[:, None] - places) ** 2).sum(axis=2) - np.eye(regime_count)
    rows, columns, weights = [], [], []
    for regime, nearest in enumerate(np.argsort(distances, axis=1)):
        offered = visits[nearest]
        taken = np.clip(least - (np.cumsum(offered, axis=0) - offered), 0, offered)
        taken[0] = offered[0]
        ranks, moves = np.nonzero(taken > 1e-9)
        rows.append(regime * move_count + moves)
        columns.append(nearest[ranks] * move_count + moves)
        weights.append(taken[ranks, moves] / offered[ranks, moves] / taken.sum(axis=0)[moves])
    indices = np.concatenate(rows), np.concatenate(columns)
    return sparse.csr_array((np.concatenate(weights), indices), shape=(visits.size, visits.size))


def _mean_masses(trace: Trace, labels: Ints, regime_count: int) -> sparse.csr_array:
    """(regimes, regimes x moves): each regime's mean mass on each of its own rows."""
    shares = 1 / np.bincount(labels, minlength=regime_count)[labels]
    nodes = np.arange(len(labels))
    means = sparse.csr_array((shares, (labels, nodes)), (regime_count, len(nodes))) @ trace.masses
    starts = np.arange(regime_count + 1) * means.shape[1]
    return sparse.csr_array((means.ravel(), np.arange(means.size), starts))


@njit(cache=True, nogil=True)
def _advance(
    starts: Ints, successors: Ints, shifts: Ints, chances: Floats, law: Floats, steps: int
) -> Floats:
    """The law of (regime, grid point) after ``steps``. Scores stick at the grid's ends."""
    stopped, size = law.shape[0] - 1, law.shape[1]
    for _ in range(steps):
        padded = np.zeros((stopped + 1, 3 * size))
        for regime in range(stopped):
            source = law[regime]
            for outcome in range(starts[regime], starts[regime + 1]):
                target = padded[successors[outcome], size + shifts[outcome] :]
                chance = chances[outcome]
                for cell in range(size):
                    target[cell] += chance * source[cell]
        for regime in range(stopped + 1):
            for cell in range(size):
                law[regime, cell] *= regime == stopped
            for cell in range(3 * size):
                law[regime, min(max(cell - size, 0), size - 1)] += padded[regime, cell]
    return law


@njit(cache=True, nogil=True)
def _solve_backwards(
    starts: Ints, successors: Ints, shifts: Ints, chances: Floats, reward: Floats, steps: int
) -> Floats:
    stopped, size = len(starts) - 1, len(reward)
    values = np.zeros((steps + 1, stopped + 1, size))
    padded = np.empty((stopped + 1, 3 * size))
    for position in range(steps, -1, -1):
        for regime in range(stopped + 1):
            target = values[position, regime]
            if position == steps or regime == stopped:
                for cell in range(size):
                    target[cell] = reward[cell]
                continue
            for outcome in range(starts[regime], starts[regime + 1]):
                source = padded[successors[outcome], size + shifts[outcome] :]
                chance = chances[outcome]
                for cell in range(size):
                    target[cell] += chance * source[cell]
        for regime in range(stopped + 1):
            for cell in range(3 * size):
                padded[regime, cell] = values[position, regime, min(max(cell - size, 0), size - 1)]
    return values


@njit(cache=True, nogil=True)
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
