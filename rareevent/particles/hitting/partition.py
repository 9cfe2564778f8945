"""Cells of the state space: bands of the user's score, each cut further by a tree on the state."""

from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from rareevent.arrays import Floats, Ints
from rareevent.particles.hitting.transitions import Transitions, evening_shares

MOST_BANDS = 256
SLOTS = 4096
MOST_TREE_LEVELS = 8
MOST_COORDINATES = 8  # that the trees may cut along; the index draws on all of them
INDEX = -1  # the feature that combines the coordinates


@dataclass(frozen=True)
class Partition:
    """Score bands, each the root of a binary tree. Node ``n`` of a level has children ``2n`` and
    ``2n + 1`` in the next."""

    edges: Floats  # (bands,) the top of each band; the last is infinite
    slot_origin: float  # equal slots of the score say at which band to begin looking
    slots_per_unit: float
    slot_bands: Ints  # (SLOTS,)
    cuts: Floats  # (levels, nodes) infinite where a node is not cut
    features: Ints  # (levels, nodes)
    index_terms: Floats  # (dimension, 2) factors of each coordinate and its square, or empty
    leaf_cells: Ints  # (leaves,)

    def locate(self, states: Floats, scores: Floats) -> Ints:
        """The cell of each state."""
        cells = np.empty(len(scores), np.int64)
        _find_bands(scores, self.edges, self.slot_origin, self.slots_per_unit, self.slot_bands, cells)
        if len(self.cuts):
            index = np.zeros(len(scores) if len(self.index_terms) else 1)
            _descend(states, self.cuts, self.features, self.index_terms, self.leaf_cells, index, cells)
        return cells

    @property
    def cell_bands(self) -> Ints:
        """The score band of each cell."""
        return np.unique(self.leaf_cells, return_index=True)[1] >> len(self.cuts)


# Unsigned subscripts spare Numba's test for negative ones.
@njit(cache=True, nogil=True, no_cfunc_wrapper=True)
def _find_bands(
    scores: Floats, edges: Floats, origin: float, per_unit: float, slot_bands: Ints, bands: Ints
) -> None:
    for row in range(len(scores)):
        slot = (scores[row] - origin) * per_unit
        slot = slot if slot > 0.0 else 0.0
        band = slot_bands[np.uint32(slot if slot < SLOTS - 1.0 else SLOTS - 1.0)]
        while scores[row] > edges[np.uint64(band)]:
            band += 1
        bands[row] = band


@njit(cache=True, nogil=True, no_cfunc_wrapper=True)
def _descend(
    states: Floats,
    cuts: Floats,
    features: Ints,
    index_terms: Floats,
    leaf_cells: Ints,
    index: Floats,
    nodes: Ints,
) -> None:
    has_index = len(index_terms) > 0
    for column in range(len(index_terms)):
        linear, square = index_terms[column, 0], index_terms[column, 1]
        for row in range(len(nodes)):
            index[row] += states[row, column] * (linear + square * states[row, column])
    # A level at a time, so that the lookups of different states overlap.
    for level in range(len(cuts)):
        for row in range(len(nodes)):
            node = np.uint64(nodes[row])
            feature, cut = features[level, node], cuts[level, node]
            if has_index:
                above = states[row, np.uint64(feature * (feature > 0))] > cut
                above = (above & (feature != INDEX)) | ((index[row] > cut) & (feature == INDEX))
            else:
                above = states[row, np.uint64(feature)] > cut
            nodes[row] = 2 * nodes[row] + above
    for row in range(len(nodes)):
        nodes[row] = leaf_cells[np.uint64(nodes[row])]


def score_bands(scores: Floats, bands: int) -> Partition:
    """About ``bands`` cells by score alone, none empty; one for each value of a discrete score."""
    ordered = np.sort(scores)
    tops = np.unique(ordered)
    if len(tops) > min(2 * bands, MOST_BANDS):
        shares = np.cumsum(evening_shares(ordered))
        tops = np.unique(ordered[np.searchsorted(shares, np.arange(1, bands) / bands)])
    tops = tops[tops < ordered[-1]]
    # Halfway to the next score, so that no slot holds both a discrete score and an edge.
    halfway = tops / 2 + ordered[np.searchsorted(ordered, tops, side="right")] / 2
    edges = np.append(np.maximum(np.where(np.isfinite(halfway), halfway, tops), tops), np.inf)
    finite = edges[np.isfinite(edges)]
    low, span = (finite[0], np.ptp(finite) or 1.0) if len(finite) else (0.0, 1.0)
    slot_width = span / (SLOTS - 4)
    origin = low - 2 * slot_width
    slot_bands = np.searchsorted(edges, origin + slot_width * (np.arange(SLOTS) - 0.5))
    slot_bands[0] = 0
    no_levels = np.empty((0, 0)), np.empty((0, 0), np.int64), np.empty((0, 2))
    return Partition(edges, origin, 1 / slot_width, slot_bands, *no_levels, np.arange(len(edges)))


def refined(bands: Partition, sample: Transitions, cells: int) -> Partition:
    """``bands`` cut into about ``cells`` cells, along whatever best predicts the responses.

    Where nothing predicts them, a node is cut along the feature that it has narrowed least.
    """
    states = np.nan_to_num(sample.origins, nan=0.0, posinf=0.0, neginf=0.0)
    nodes = bands.locate(sample.origins, sample.origin_scores)
    known = ~np.isnan(sample.responses)
    responses = np.zeros(sample.size)
    responses[known] = _centred(sample.responses[known], nodes[known])
    index_terms, features, values = _candidate_features(states, responses, nodes)
    noise = float(responses[known].var()) + 1e-9 if known.any() else 1.0

    leaves = len(bands.leaf_cells)
    band_spreads = np.array([_spreads(row, nodes, leaves)[1] for row in values])
    cuts = np.full((MOST_TREE_LEVELS, leaves << MOST_TREE_LEVELS), np.inf)
    chosen = np.zeros(cuts.shape, np.int64)
    levels = 0
    while levels < MOST_TREE_LEVELS:
        counts = np.bincount(nodes, minlength=leaves)
        means, merits = np.empty((2, len(values), leaves))
        for feature, row in enumerate(values):
            means[feature], spreads = _spreads(row, nodes, leaves)
            widths = spreads / (np.repeat(band_spreads[feature], 2**levels) + 1e-300)
            gains = _gains(row > means[feature][nodes], responses, nodes, leaves)
            merits[feature] = gains + 4 * noise * widths
        best = merits.argmax(axis=0)
        splits = (merits.max(axis=0) >= 0) & (counts >= 1.5 * sample.size / cells)
        # Every level slows every lookup, so it has to serve a fair share of the states.
        if counts[splits].sum() < 0.1 * sample.size:
            break
        cuts[levels, :leaves] = np.where(splits, means[best, np.arange(leaves)], np.inf)
        chosen[levels, :leaves] = features[best] * splits
        nodes = 2 * nodes + (values[best[nodes], np.arange(sample.size)] > cuts[levels, nodes])
        leaves, levels = 2 * leaves, levels + 1

    tree = replace(
        bands,
        cuts=cuts[:levels, : leaves // 2].copy(),
        features=chosen[:levels, : leaves // 2].copy(),
        index_terms=index_terms if INDEX in chosen else index_terms[:0],
        leaf_cells=np.arange(leaves),
    )
    occupied = np.bincount(tree.locate(sample.origins, sample.origin_scores), minlength=leaves) > 0
    return replace(tree, leaf_cells=np.maximum(np.cumsum(occupied) - 1, 0))


def _candidate_features(
    states: Floats, responses: Floats, bands: Ints
) -> tuple[Floats, Ints, Floats]:
    """The index's terms, the features worth cutting along, and their (features, samples) values."""
    dimension = states.shape[1]
    if dimension <= 2 or not responses.any():
        coordinates = np.arange(min(dimension, MOST_COORDINATES))
        return np.empty((0, 2)), coordinates, states.T[coordinates]
    middle, scale = states.mean(axis=0), states.std(axis=0) + 1e-100
    standard = ((states - middle) / scale).T
    design = np.array([_centred(row, bands) for row in (*standard, *standard**2)])
    # A ridge, heavier on the squares, settles the directions that the score already fixes.
    ridge = np.diag(np.repeat([1e-3, 1e-2], dimension) * len(states))
    linear, square = np.linalg.solve(design @ design.T + ridge, design @ responses).reshape(2, -1)
    terms = np.column_stack([linear / scale - 2 * square * middle / scale**2, square / scale**2])
    coordinates = np.argsort(-(linear**2 + 2 * square**2))[:MOST_COORDINATES]
    index = states @ terms[:, 0] + states**2 @ terms[:, 1]
    return terms, np.append(coordinates, INDEX), np.vstack([states.T[coordinates], index])


def _centred(values: Floats, groups: Ints) -> Floats:
    means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return values - means[groups]


def _spreads(values: Floats, nodes: Ints, leaves: int) -> tuple[Floats, Floats]:
    """The mean and the variance of the values in each node."""
    counts = np.maximum(np.bincount(nodes, minlength=leaves), 1)
    means = np.bincount(nodes, values, leaves) / counts
    return means, np.bincount(nodes, (values - means[nodes]) ** 2, leaves) / counts


def _gains(above: np.ndarray, responses: Floats, nodes: Ints, leaves: int) -> Floats:
    """The sum of squares that each node's cut explains; -inf where one side is empty."""
    sides = 2 * nodes + above
    counts = np.bincount(sides, minlength=2 * leaves).reshape(-1, 2)
    means = np.bincount(sides, responses, 2 * leaves).reshape(-1, 2) / np.maximum(counts, 1)
    pairs = counts[:, 0] * counts[:, 1]
    gains = (means[:, 0] - means[:, 1]) ** 2 * pairs / np.maximum(counts.sum(axis=1), 1)
    return np.where(pairs > 0, gains, -np.inf)
