"""A small Markov chain on cells, fitted to the pilot's moves and solved by dynamic programming."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from rareevent.arrays import Floats, Ints
from rareevent.markov.guide.partition import Partition
from rareevent.markov.steppers.loop import LATE, RETURN
from rareevent.markov.transitions import Transitions, joined, signatures

MOST_PERIODS, CLOCK_PERIODS = 128, 32
UNWEIGHTED_TRUST = 0.1


class Solution(NamedTuple):
    """What the model says of each (period of time, cell)."""

    visits: Floats  # expected moves that start there
    values: Floats  # the chance of a hit from there
    deviations: Floats  # the standard deviation of that chance over one move
    tilted_deviations: Floats  # what was left of it under the tilts that the moves had


class Timing(NamedTuple):
    """Equal periods of a path's life, in steps or on its clock."""

    size: int
    length: float
    clock_start: float | None = None

    def periods(self, steps: Any, times: Any) -> Any:
        elapsed = steps if self.clock_start is None else times - self.clock_start
        return np.clip(elapsed / self.length, 0, self.size - 1).astype(np.int64)


class CellModel:
    """The chances of moving between cells in one stride.

    ``batches`` pairs moves with the trust put in them. Scores from ``goal`` up count as hits.
    """

    def __init__(
        self, partition: Partition, batches: Sequence[tuple[Transitions, float]], goal: float
    ) -> None:
        self.partition = partition
        self.cells = cells = int(partition.leaf_cells[-1]) + 1
        self._located = []
        parts = []
        steps, all_steps, durations = np.zeros((3, cells))
        for moves, trust in batches:
            origin = partition.locate(moves.origins, moves.origin_scores)
            end = partition.locate(moves.ends, moves.scores)
            end[moves.outcomes >= RETURN] = cells + 1
            end[moves.scores >= goal] = cells
            weight = trust * _weights_within_cells(moves, origin, cells)
            durations += np.bincount(origin, weight * (moves.times - moves.origin_times), cells)
            all_steps += np.bincount(origin, weight * moves.steps, cells)
            weight[moves.outcomes == LATE] = 0.0  # the periods allow for the deadline
            steps += np.bincount(origin, weight * moves.steps, cells)
            parts.append((origin, end, weight, weight * moves.factors))
            self._located.append((moves, origin, end))
        origin, end, weight, tilted_weight = map(np.concatenate, zip(*parts, strict=True))
        flows = sparse.csr_array((weight, (origin, end)), shape=(cells, cells + 2))
        self.evidence = flows.sum(axis=1)  # the effective number of moves seen from each cell
        totals = np.where(self.evidence > 0, self.evidence, 1.0)
        flows.data /= np.repeat(totals, np.diff(flows.indptr))
        self._flows, self._moves = flows, flows[:, :cells]
        tilted = tilted_weight / totals[origin]
        self._tilted_flows = sparse.csr_array((tilted, (origin, end)), shape=flows.shape)
        self.hits = flows[:, [cells]].toarray().ravel()
        self.steps = np.maximum(steps / totals, 1.0)  # transitions that one move costs
        self._durations = np.maximum(durations, 0.0) / (all_steps + 1e-300) * self.steps

    def tilted_moves(self) -> tuple[Transitions, Ints, Ints]:
        """The moves that had a tilted draw, with their cells. Hits and losses end past the last."""
        parts = []
        for moves, origins, ends in self._located:
            rows = np.flatnonzero(moves.tilted_draws >= 0)
            parts.append((moves.take(rows), origins[rows], ends[rows]))
        taken, all_origins, all_ends = zip(*parts, strict=True)
        return joined(taken), np.concatenate(all_origins), np.concatenate(all_ends)

    def solve(self, start: Floats, strides: float, periods: int) -> Solution:
        """Solve over a horizon of ``strides`` moves; with one period, a random one of that mean.

        A period is one move and then a geometric number of further moves, which is exact for short
        horizons, keeps every term positive, and needs one factorisation however long the horizon.
        """
        length, identity = max(strides / periods, 1.0), sparse.eye_array(self.cells)
        staying = identity + (length - 1) * (identity - self._moves) if length > 1 else None
        return self._solve(start, periods, staying, self._moves, length, 1 / length)

    def solve_by_clock(self, start: Floats, period_time: float) -> Solution:
        """Solve in continuous time, with moves and periods that last exponential times."""
        ageing = sparse.diags_array(self._durations / period_time + 1e-9, format="csr")
        staying = ageing + sparse.eye_array(self.cells) - self._moves
        solution = self._solve(start, CLOCK_PERIODS, staying, ageing, 1.0, 0.0)
        # That counts the moves that end in each period, but a move is paid for when it begins.
        begun = solution.visits @ self._moves
        begun[0] += start
        return solution._replace(visits=begun)

    def to_come(self, rewards: Floats) -> Floats:
        """The expected sum of the (period, cell) rewards for each move from there on."""
        if self._by_clock:
            return rewards + self._at_move_ends(rewards @ self._moves.T)
        return self._at_move_ends(rewards)

    def _at_move_ends(self, rewards: Floats) -> Floats:
        sums = np.empty(rewards.shape)
        later = np.zeros(self.cells)
        for period in reversed(range(len(rewards))):
            later = self._linger(self._length * rewards[period] + self._onward @ later, "N")
            sums[period] = later
        return sums

    def _solve(
        self, start: Floats, periods: int, staying: Any, onward: Any, length: float, leaving: float
    ) -> Solution:
        """A period's values solve ``staying @ values = length * hits + onward @ next_values``.

        ``leaving`` is the chance that a move ends in the next period.
        """
        self._length, self._onward, self._factors = length, onward, None
        self._by_clock = leaving == 0
        if staying is not None:
            # Without pivoting, even the smallest entries of the solution keep their accuracy.
            self._factors = splu(
                sparse.csc_array(staying),
                permc_spec="MMD_AT_PLUS_A",
                diag_pivot_thresh=0.0,
                options={"SymmetricMode": True},
            )
        visits = np.empty((periods, self.cells))
        forward = onward.T.tocsr()
        for period in range(periods):
            visits[period] = self._linger(start, "T")
            start = forward @ visits[period]
        values = self._at_move_ends(np.broadcast_to(self.hits, visits.shape))
        later = np.vstack([values[1:], np.zeros(self.cells)])
        # The factor keeps the squares of values down to 1e-300 within range.
        after_move = 1e150 * (leaving * later + (1 - leaving) * values).T
        after_move = np.vstack([after_move, np.full(periods, 1e150), np.zeros(periods)])
        mean = self._flows @ after_move
        fading: Any = 1.0
        if self._by_clock:
            # By the clock the value fades during the move, whose time is exponential.
            now = 1e150 * values.T
            fading = now / np.maximum(2 * mean - now, now + 1e-300)
            mean = now
        deviations = (
            np.sqrt(np.maximum(fading * (flows @ after_move**2) - mean**2, 0.0)).T / 1e150
            for flows in (self._flows, self._tilted_flows)
        )
        return Solution(length * visits, values, *deviations)

    def _linger(self, vector: Floats, transpose: str) -> Floats:
        if self._factors is None:
            return vector
        return np.maximum(self._factors.solve(vector, transpose), 0.0)


def _weights_within_cells(moves: Transitions, origins: Ints, cells: int) -> Floats:
    """Weights that restore the chain's own law within each cell, and sum to their effective count.

    A cell that holds one state needs no correction.
    """

    def sums(values: Floats) -> Floats:
        return np.asarray(np.bincount(origins, values, cells), np.float64)

    kinds, examples = signatures(moves.origins), np.empty(cells)
    examples[origins] = kinds
    mixed = sums(kinds != examples[origins]) > 0
    shares = moves.counts * moves.factors
    if np.isnan(moves.densities[0]):
        # These origins were picked for their score, which skews any other coordinate.
        is_skewed = mixed & (moves.origins.shape[1] > 1)
        return shares * np.where(is_skewed, UNWEIGHTED_TRUST, 1.0)[origins]
    counts = np.maximum(sums(shares), 1)
    means = sums(shares * moves.densities) / counts + 1e-300
    # Truncation keeps a few heavy origins from standing for their whole cell (Ionides, 2008).
    ratios = np.minimum(moves.densities / means[origins], (2 + np.sqrt(counts) / 4)[origins])
    weights = shares * ratios
    weights *= (sums(weights) / np.maximum(sums(weights * ratios), 1e-300))[origins]
    return np.where(mixed[origins], weights + 1e-6 * moves.factors, shares)
