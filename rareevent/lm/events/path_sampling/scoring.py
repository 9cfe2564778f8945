"""Potentials of the readability bins, applied to stored paths.

A completion's potential estimate is its own indicator plus, at each draw, the potential that was
expected after the draw less the potential that followed. That term has mean zero for any
potential, so an error in the counts, or a capped growth, costs only variance.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.events.path_sampling.tree import PathTree
from rareevent.lm.observables.readability import readability_index
from rareevent.lm.observables.text_counts import Growths
from rareevent.stats.histogram import bin_index


@dataclass(frozen=True)
class Layer:
    """Draws at one position, and the growths of one kind: those that end a completion, or not."""

    position: int
    counts: Floats  # (nodes, 3), before the draw
    increments: Ints  # (growths, 3)
    surprises: Floats  # (nodes, growths): each growth's mass, less 1 for the one drawn


# Gives, for each node and cell, the sum over growths of surprise times potential.
BinPotential = Callable[[Layer], Floats]


@dataclass(frozen=True)
class Training:
    """Completions with the counts of their prefixes, by length."""

    counts: Ints  # (completions, max_tokens, 3)
    unfinished: Bools  # (completions, max_tokens): a prefix of that length, 1 or more, went on
    final_counts: Ints
    scores: Floats
    cells: Ints
    weights: Floats
    cell_count: int

    @property
    def max_tokens(self) -> int:
        return self.unfinished.shape[1]


@dataclass(frozen=True)
class PathScorer:
    tree: PathTree
    growths: Growths
    scores: Floats
    edges: Floats
    max_tokens: int

    def terminal_estimates(self) -> Floats:
        """(completions, cells), under the potential that is zero until the completion ends."""
        everything = np.ones(len(self.scores), dtype=bool)
        estimates = self._along_paths(self._final_bins, everything, ending=True)
        estimates[np.arange(len(estimates)), bin_index(self.scores, self.edges)] += 1
        return estimates

    def corrections(self, potential: BinPotential, completions: Bools) -> Floats:
        """What a potential of unfinished prefixes adds to the terminal estimates."""
        return self._along_paths(potential, completions, ending=False)

    def training(self, completions: Ints, weights: Floats) -> Training:
        tree, paths = self.tree, self.tree.paths(completions)
        paths = np.pad(paths, ((0, 0), (0, self.max_tokens - paths.shape[1])), constant_values=-1)
        leaves = tree.leaves[completions]
        return Training(
            counts=tree.counts[paths].astype(np.int64),
            unfinished=(paths >= 0) & (np.arange(self.max_tokens) > 0),
            final_counts=tree.counts[leaves] + self.growths.increments[tree.drawn[leaves]],
            scores=self.scores[completions],
            cells=bin_index(self.scores[completions], self.edges),
            weights=weights,
            cell_count=len(self.edges) + 1,
        )

    def _along_paths(self, potential: BinPotential, completions: Bools, ending: bool) -> Floats:
        """Sums from the root, a position at a time, so that a shared prefix is scored once."""
        tree = self.tree
        leaves = tree.leaves[completions]
        ends = tree.positions[leaves]
        result = np.empty((len(leaves), len(self.edges) + 1))
        places = np.zeros(len(tree.parents) + 1, dtype=np.int32)  # of a node in its layer
        sums = np.zeros((1, result.shape[1]))
        for position, nodes in tree.layers(completions):
            sums = sums[places[tree.parents[nodes]]]
            places[nodes] = np.arange(len(nodes))
            kind = (self.growths.stops | (position == self.max_tokens - 1)) == ending
            if kind.any() and len(nodes):
                surprises = tree.masses[nodes].astype(np.float64)
                surprises[np.arange(len(nodes)), tree.drawn[nodes]] -= 1
                counts, increments = tree.counts[nodes].astype(float), self.growths.increments[kind]
                sums += potential(Layer(position, counts, increments, surprises.compress(kind, 1)))
            result[ends == position] = sums[places[leaves[ends == position]]]
        return result

    def _final_bins(self, layer: Layer) -> Floats:
        after = layer.counts[:, None] + layer.increments
        cells = bin_index(readability_index(*np.moveaxis(after, 2, 0)), self.edges)
        shape = (len(after), len(self.edges) + 1)
        places = np.arange(shape[0])[:, None] * shape[1] + cells
        sums = np.bincount(places.ravel(), layer.surprises.ravel(), shape[0] * shape[1])
        return np.asarray(sums, dtype=np.float64).reshape(shape)
