"""A small Markov chain on cells, fitted to the pilot's moves and solved by dynamic programming."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from rareevent.arrays import Floats, Ints
from rareevent.markov.chain import RETURN
from rareevent.markov.guide.partition import Partition
from rareevent.markov.transitions import Transitions

MOST_PERIODS = 128
UNWEIGHTED_TRUST = 0.1


class Solution(NamedTuple):
    """What the model says of each (period of time, cell)."""

    visits: Floats  # expected moves that start there
    values: Floats  # the chance of a hit from there
    deviations: Floats  # the standard deviation of that chance over one move


class CellModel:
    """The chances of moving between cells in one stride.

    ``batches`` pairs moves with the trust put in them. Scores from ``goal`` up count as hits.
    """

    def __init__(
        self, partition: Partition, batches: Sequence[tuple[Transitions, float]], goal: float
    ) -> None:
        self.cells = cells = int(partition.leaf_cells[-1]) + 1
        parts = []
        steps = np.zeros(cells)
        for moves, trust in batches:
            origin = partition.locate(moves.origins, moves.origin_scores)
            end = partition.locate(moves.ends, moves.scores)
            end[moves.outcomes == RETURN] = cells + 1
            end[moves.scores >= goal] = cells
            weight = trust * _weights_within_cells(moves, origin, cells)
            steps += np.bincount(origin, weight * moves.steps, cells)
            parts.append((origin, end, weight))
        origin, end, weight = map(np.concatenate, zip(*parts, strict=True))
        flows = sparse.csr_array((weight, (origin, end)), shape=(cells, cells + 2))
        self.evidence = flows.sum(axis=1)  # the effective number of moves seen from each cell
        totals = np.where(self.evidence > 0, self.evidence, 1.0)
        flows.data /= np.repeat(totals, np.diff(flows.indptr))
        self._moves = flows[:, :cells]
        self._hits = flows[:, [cells]].toarray().ravel()
        self.steps = np.maximum(steps / totals, 1.0)  # transitions that one move costs

    def solve(self, start: Floats, strides: float, timed: bool) -> Solution:
        """Solve over a horizon of ``strides`` moves; unless ``timed``, a random one of that mean.

        A period is one move and then a geometric number of further moves, which is exact for short
        horizons, keeps every term positive, and needs one factorisation however long the horizon.
        """
        periods = min(math.ceil(strides), MOST_PERIODS) if timed else 1
        self._length = length = max(strides / periods, 1.0)
        identity = sparse.eye_array(self.cells)
        # Without pivoting, even the smallest entries of the solution keep their relative accuracy.
        self._factors = (
            splu(
                sparse.csc_array(identity + (length - 1) * (identity - self._moves)),
                permc_spec="MMD_AT_PLUS_A",
                diag_pivot_thresh=0.0,
                options={"SymmetricMode": True},
            )
            if length > 1
            else None
        )
        visits = np.empty((periods, self.cells))
        forward = self._moves.T.tocsr()
        for period in range(periods):
            visits[period] = self._linger(start, "T")
            start = forward @ visits[period]
        values = self.to_come(np.broadcast_to(self._hits, visits.shape))
        later = np.vstack([values[1:], np.zeros(self.cells)])
        # The factor keeps the squares of values down to 1e-300 within range.
        after_move = 1e150 * (later + (length - 1) * values).T / length
        mean = self._moves @ after_move + 1e150 * self._hits[:, None]
        square = self._moves @ after_move**2 + 1e300 * self._hits[:, None]
        deviations = np.sqrt(np.maximum(square - mean**2, 0.0)).T / 1e150
        return Solution(length * visits, values, deviations)

    def to_come(self, rewards: Floats) -> Floats:
        """The expected sum of the (period, cell) rewards for each move from there on."""
        sums = np.empty(rewards.shape)
        later = np.zeros(self.cells)
        for period in reversed(range(len(rewards))):
            later = self._linger(self._length * rewards[period] + self._moves @ later, "N")
            sums[period] = later
        return sums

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

    signatures = moves.signatures()
    examples = np.empty(cells)
    examples[origins] = signatures
    mixed = sums(signatures != examples[origins]) > 0
    if np.isnan(moves.densities[0]):
        # These origins were picked for their score, which skews any other coordinate.
        return (
            moves.counts
            * np.where(mixed & (moves.origins.shape[1] > 1), UNWEIGHTED_TRUST, 1.0)[origins]
        )
    counts = np.maximum(sums(moves.counts), 1)
    means = sums(moves.counts * moves.densities) / counts
    # Truncation keeps a few heavy origins from standing for their whole cell (Ionides, 2008).
    ratios = np.minimum(moves.densities / means[origins], (2 + np.sqrt(counts) / 4)[origins])
    weights = moves.counts * ratios
    weights *= (sums(weights) / np.maximum(sums(weights * ratios), 1e-300))[origins]
    return np.where(mixed[origins], weights + 1e-6, moves.counts)
