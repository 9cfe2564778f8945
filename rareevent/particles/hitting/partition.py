"""Cells of the state space: bands of the user's score, each cut further by a tree on the state."""

from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from rareevent.arrays import Floats, Ints
from rareevent.particles.hitting.transitions import Transitions, evening_shares

MOST_BANDS = 256
MOST_TREE_LEVELS = 8
MOST_COORDINATES = 8  # that the trees may cut along; the index draws on all of them
INDEX = -1  # the feature that combines the coordinates


@dataclass(frozen=True)
class Partition:
    """One complete binary tree, whose node ``n`` has the children ``2n`` and ``2n + 1``.

    Its first ``band_levels`` levels cut the score, and the rest a coordinate or the index.
    """

    band_levels: int
    tree_levels: int
    cuts: Floats  # (nodes,) infinite where a node is not cut
    features: Ints  # (nodes,)
    index_terms: Floats  # (dimension, 2) factors of each coordinate and its square, or empty
    leaf_cells: Ints  # (leaves,)

    def locate(self, states: Floats, scores: Floats) -> Ints:
        """The cell of each state."""
        cells = np.ones(len(scores), np.int64)
        index = np.zeros(len(scores) if self.tree_levels else 0)
        _descend(
            states, scores, self.band_levels, self.tree_levels, self.cuts, self.features,
            self.index_terms, self.leaf_cells, index, cells,
        )  # fmt: skip
        return cells

    @property
    def cell_bands(self) -> Ints:
        """The score band of each cell."""
        return np.unique(self.leaf_cells, return_index=True)[1] >> self.tree_levels


@njit(cache=True, nogil=True, no_cfunc_wrapper=True)
def _descend(
    states: Floats,
    scores: Floats,
    band_levels: int,
    tree_levels: int,
    cuts: Floats,
    features: Ints,
    index_terms: Floats,
    leaf_cells: Ints,
    index: Floats,
    nodes: Ints,
) -> None:
    # A level at a time, so that the lookups of different states overlap. Unsigned subscripts
    # spare Numba's test for negative ones.
    for _ in range(band_levels):
        for row in range(len(nodes)):
            nodes[row] = 2 * nodes[row] + (scores[row] > cuts[np.uint64(nodes[row])])
    for column in range(len(index_terms)):
        linear, square = index_terms[column, 0], index_terms[column, 1]
        for row in range(len(index)):
            index[row] += states[row, column] * (linear + square * states[row, column])
    for _ in range(tree_levels):
        for row in range(len(nodes)):
            node = np.uint64(nodes[row])
            feature = features[node]
            coordinate, combined = states[row, np.uint64(feature * (feature > 0))], index[row]
            value = combined if feature == INDEX else coordinate
            nodes[row] = 2 * nodes[row] + (value > cuts[node])
    for row in range(len(nodes)):
        nodes[row] = leaf_cells[np.uint64(nodes[row] - len(leaf_cells))]


def score_bands(scores: Floats, bands: int) -> Partition:
    """About ``bands`` cells by score alone, none empty; one for each value of a discrete score."""
    edges = np.unique(scores)
    if len(edges) > min(2 * bands, MOST_BANDS):
        ordered = np.sort(scores)
        shares = np.cumsum(evening_shares(ordered))
        edges = np.unique(ordered[np.searchsorted(shares, np.arange(1, bands + 1) / bands - 1e-9)])
    edges = edges[edges < scores.max()]
    levels = len(edges).bit_length()
    padded = np.append(edges, np.full(2**levels - len(edges), np.inf))
    cuts = np.full(2**levels, np.inf)
    for level in range(levels):
        half = 2 ** (levels - level - 1)
        cuts[2**level : 2 ** (level + 1)] = padded[half - 1 :: 2 * half]
    leaf_cells = np.minimum(np.arange(2**levels), len(edges))
    return Partition(levels, 0, cuts, np.zeros(len(cuts), np.int64), np.empty((0, 2)), leaf_cells)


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
    cuts, chosen = [bands.cuts], [bands.features]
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
        cuts.append(np.where(splits, means[best, np.arange(leaves)], np.inf))
        chosen.append(features[best])
        nodes = 2 * nodes + (values[best[nodes], np.arange(sample.size)] > cuts[-1][nodes])
        leaves, levels = 2 * leaves, levels + 1

    chosen_features = np.concatenate(chosen)
    tree = Partition(
        bands.band_levels,
        levels,
        np.concatenate(cuts),
        chosen_features,
        index_terms if INDEX in chosen_features else index_terms[:0],
        np.arange(leaves),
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
