"""Ways to keep what a transformers model has read, so that reading can go on from there."""

import copy
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from rareevent.arrays import Ints
from rareevent.lm.engine.network import PAD

# Runs the model on token ids, with further keywords, and returns its output.
Runner = Callable[..., Any]


class Memory(ABC):
    """The nodes of one network. Those that no live array names are reclaimed."""

    rewinds = True

    def __init__(self) -> None:
        self._held: weakref.WeakValueDictionary[int, Ints] = weakref.WeakValueDictionary()

    def hold(self, nodes: Ints) -> Ints:
        self._held[id(nodes)] = nodes
        return nodes

    def groups(self, history: Ints) -> Ints:
        """A label for each row; rows with one label can share a pass through the model."""
        return (history != PAD).sum(axis=1)

    @abstractmethod
    def read(self, run: Runner, history: Ints, tokens: Ints) -> tuple[Ints, Any, int]:
        """The nodes of ``tokens``, the model's output, and the positions put through it."""

    def _live(self) -> Iterator[Ints]:
        return (nodes for nodes in list(self._held.values()) if nodes.size)


class NoMemory(Memory):
    """For a model with no usable cache: a node is its token, and each step reads all again."""

    def read(self, run: Runner, history: Ints, tokens: Ints) -> tuple[Ints, Any, int]:
        sequences = np.hstack([history, tokens])
        return tokens, run(sequences, use_cache=False), sequences.size


class CopiedMemory(Memory):
    """The model's own caches, copied at each step, for recurrent and hybrid models.

    Such a cache holds no earlier state, so only the last node of a row can be continued.
    """

    rewinds = False

    def __init__(self) -> None:
        super().__init__()
        self._caches: dict[int, Any] = {}  # by the node of their first row
        self._next_node = 0

    def groups(self, history: Ints) -> Ints:
        if not history.size:
            return np.zeros(len(history), dtype=np.int64)
        return self._first_nodes(history[:, -1])

    def read(self, run: Runner, history: Ints, tokens: Ints) -> tuple[Ints, Any, int]:
        self._forget_unused()
        if history.size:
            first = int(self._first_nodes(history[:1, -1])[0])
            cache = copy.deepcopy(self._caches[first])
            cache.reorder_cache(torch.from_numpy(history[:, -1] - first))
            # Some recurrent layers go on from a cache only one token at a time.
            for offset, column in enumerate(tokens.T):
                positions = np.full((len(tokens), 1), history.shape[1] + offset)
                output = run(column[:, None], cache=cache, position_ids=positions, use_cache=True)
        else:
            output = run(tokens, use_cache=True)
        self._caches[self._next_node] = output.cache
        nodes = np.repeat(self._next_node + np.arange(len(tokens))[:, None], tokens.shape[1], 1)
        self._next_node += len(tokens)
        return nodes, output, tokens.size

    def _first_nodes(self, nodes: Ints) -> Ints:
        firsts = np.array([PAD, *self._caches])
        return firsts[np.searchsorted(firsts, nodes, side="right") - 1]

    def _forget_unused(self) -> None:
        # Nodes grow along a row, so its largest is its last.
        last_nodes = [nodes.max(axis=1) for nodes in self._live()]
        used = set(self._first_nodes(np.concatenate([[PAD], *last_nodes])).tolist())
        self._caches = {first: cache for first, cache in self._caches.items() if first in used}
