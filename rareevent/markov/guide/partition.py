"""Cells of the state space: bands of the user's score, by bands of a learned one, cut by trees."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.markov.guide.bands import Bands
from rareevent.markov.guide.forecast import Forecast
from rareevent.markov.transitions import Transitions

MOST_TREE_LEVELS = 8
FEWEST_TO_CUT = 6
MOST_LEAVES = 2**16
MOST_COORDINATES = 8  # that the trees may cut along


@dataclass(frozen=True)
class Partition:
    """Each pair of bands is the root of a tree, in which node ``n`` of a level has the children
    ``2n`` and ``2n + 1`` in the next."""

    score_bands: Bands
    forecast: tuple[Forecast, Bands] | None
    cuts: Floats  # (levels, nodes) infinite where a node is not cut
    coordinates: Ints  # (levels, nodes)
    leaf_cells: Ints  # (leaves,) ascending; no cell spans two trees

    @classmethod
    def of_bands(cls, score_bands: Bands, forecast: tuple[Forecast, Bands] | None = None) -> Self:
        roots = score_bands.size * (1 if forecast is None else forecast[1].size)
        no_trees = np.empty((0, 0)), np.empty((0, 0), np.int64)
        return cls(score_bands, forecast, *no_trees, np.arange(roots))

    def locate(self, states: Floats, scores: Floats) -> Ints:
        """The cell of each state."""
        cells = self.score_bands.locate(scores)
        if self.forecast is not None:
            forecast, bands = self.forecast
            bands.subdivide(cells, forecast(states, scores))
        if len(self.cuts):
            _descend(states, self.cuts, self.coordinates, self.leaf_cells, cells)
        return cells

    @property
    def cell_bands(self) -> list[Ints]:
        """The band of each cell: by the user's score and, if there is one, by the forecast."""
        first_leaves = np.unique(self.leaf_cells, return_index=True)[1]
        roots = first_leaves >> len(self.cuts)
        return [roots] if self.forecast is None else list(np.divmod(roots, self.forecast[1].size))


@cached_njit(nogil=True, no_cfunc_wrapper=True)
def _descend(
    states: Floats, cuts: Floats, coordinates: Ints, leaf_cells: Ints, nodes: Ints
) -> None:
    # A level at a time, so that the lookups of different states overlap.
    for level in range(len(cuts)):
        for row in range(len(nodes)):
            node = np.uint64(nodes[row])
            above = states[row, np.uint64(coordinates[level, node])] > cuts[level, node]
            nodes[row] = 2 * nodes[row] + above
    for row in range(len(nodes)):
        nodes[row] = leaf_cells[np.uint64(nodes[row])]


def refined(roots: Partition, sample: Transitions, cells: int, is_discrete: bool) -> Partition:
    """``roots`` cut into about ``cells`` cells, along whatever best predicts the responses.

    Where nothing predicts them, a node is cut along the coordinate that it has narrowed least.
    Where the states are few, each gets a cell, so that a seldom visited route is judged by itself.
    """
    nodes = roots.locate(sample.origins, sample.origin_scores)
    known = ~np.isnan(sample.responses)
    responses = np.zeros(sample.size)
    responses[known] = _centred(sample.responses[known], nodes[known])
    noise = float(responses[known].var()) + 1e-9 if known.any() else 1.0
    values = np.nan_to_num(sample.origins.T, nan=0.0, posinf=0.0, neginf=0.0)
    candidates = _telling_coordinates(values, responses, nodes)
    values = np.ascontiguousarray(values[candidates])
    full_spreads = values.var(axis=1) + 1e-300

    leaves = len(roots.leaf_cells)
    cuts = np.full((MOST_TREE_LEVELS, MOST_LEAVES // 2), np.inf)
    coordinates = np.zeros(cuts.shape, np.int64)
    levels = 0
    while levels < MOST_TREE_LEVELS and 2 * leaves <= MOST_LEAVES:
        counts = np.bincount(nodes, minlength=leaves)
        crowded = counts >= (FEWEST_TO_CUT if is_discrete else 1.5 * sample.size / cells)
        means, merits = np.empty((2, len(values), leaves))
        for place, row in enumerate(values):
            means[place] = np.bincount(nodes, row, leaves) / np.maximum(counts, 1)
            deviations = row - means[place][nodes]
            spreads = np.bincount(nodes, deviations**2, leaves) / np.maximum(counts, 1)
            merits[place] = _gains(deviations > 0, responses, nodes, leaves)
            merits[place] += 8 * noise * np.sqrt(spreads / full_spreads[place])
        best = merits.argmax(axis=0)
        splits = crowded & (merits.max(axis=0) >= 0)
        # Every level slows every lookup, so it has to serve a fair share of the states.
        if counts[splits].sum() <= (0 if is_discrete else 0.1 * sample.size):
            break
        cuts[levels, :leaves] = np.where(splits, means[best, np.arange(leaves)], np.inf)
        coordinates[levels, :leaves] = candidates[best]
        nodes = 2 * nodes + (values[best[nodes], np.arange(sample.size)] > cuts[levels, nodes])
        leaves, levels = 2 * leaves, levels + 1

    used = slice(levels), slice(leaves // 2)
    tree = replace(
        roots,
        cuts=cuts[used].copy(),
        coordinates=coordinates[used].copy(),
        leaf_cells=np.arange(leaves),
    )
    counts = np.bincount(tree.locate(sample.origins, sample.origin_scores), minlength=leaves)
    # An empty leaf joins its neighbour. An empty tree stays a cell, to be judged by its bands.
    occupied = counts.reshape(len(roots.leaf_cells), -1) > 0
    opens_cell = occupied & (np.cumsum(occupied, axis=1) > 1)
    opens_cell[:, 0] = True
    return replace(tree, leaf_cells=np.cumsum(opens_cell) - 1)


def _telling_coordinates(values: Floats, responses: Floats, nodes: Ints) -> Ints:
    if len(values) <= MOST_COORDINATES:
        return np.arange(len(values))
    everywhere = np.zeros_like(nodes)
    gains = [_gains(_centred(row, nodes) > 0, responses, everywhere, 1)[0] for row in values]
    return np.argsort(gains, kind="stable")[-MOST_COORDINATES:]


def _centred(values: Floats, groups: Ints) -> Floats:
    means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return values - means[groups]


def _gains(above: Bools, responses: Floats, nodes: Ints, leaves: int) -> Floats:
    """The sum of squares that each node's cut explains; -inf where one side is empty."""
    sides = 2 * nodes + above
    counts = np.bincount(sides, minlength=2 * leaves).reshape(-1, 2)
    means = np.bincount(sides, responses, 2 * leaves).reshape(-1, 2) / np.maximum(counts, 1)
    pairs = counts[:, 0] * counts[:, 1]
    gains = (means[:, 0] - means[:, 1]) ** 2 * pairs / np.maximum(counts.sum(axis=1), 1)
    return np.where(pairs > 0, gains, -np.inf)
