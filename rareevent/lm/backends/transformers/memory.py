"""Ways to keep what a transformers model has read, so that reading can go on from there."""

import copy
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from rareevent.arrays import Ints
from rareevent.lm.engine.network import PAD, History

# Runs the model on token ids, with further keywords, and returns its output.
Runner = Callable[..., Any]


_POSITIONS_PER_PASS = 4096
_ACTIVATIONS = 32  # bytes in a pass for each byte of a position's embedding, roughly


class Footprint(NamedTuple):
    """The bytes that a batch takes."""

    fixed: float = 0  # for each row
    own: float = 0  # for each position of a completion
    shared: float = 0  # for each position of a prompt, whatever its number of rows
    any: float = 0  # for each position of each row, its prompt included


class Memory(ABC):
    """The nodes of one network. Those that no live array names are reclaimed."""

    kind: str
    rewinds = True

    def __init__(self, device: torch.device) -> None:
        self.device, self.pass_positions = device, _POSITIONS_PER_PASS
        self._held: weakref.WeakValueDictionary[int, Ints] = weakref.WeakValueDictionary()

    def hold(self, nodes: Ints) -> Ints:
        self._held[id(nodes)] = nodes
        return nodes

    def groups(self, history: History) -> Ints:
        """A label for each row; rows with one label can share a pass through the model."""
        return history.total_lengths

    @abstractmethod
    def read(self, run: Runner, history: History, tokens: Ints) -> tuple[Ints, Any, int]:
        """The nodes of ``tokens``, the model's output, and the positions put through it."""

    @abstractmethod
    def footprint(self) -> Footprint:
        """As measured on what has been read so far."""

    def retreat(self, rows: int, count: int) -> bool:
        """After a pass ran out of memory, ask for less. False if nothing is left to try."""
        self.pass_positions = rows * count // 2 if rows > 1 else _POSITIONS_PER_PASS
        return rows > 1 or self.make_room()

    def make_room(self) -> bool:
        """Move what is kept from the device to the host, if that is possible and not yet done."""
        return False

    def _live(self) -> Iterator[Ints]:
        return (nodes for nodes in list(self._held.values()) if nodes.size)


class NoMemory(Memory):
    """For a model with no usable cache: a node is its token, and each step reads all again."""

    kind = "none, so each step reads the whole text and a budget can be overrun"

    def __init__(self, embedding_bytes: int, device: torch.device) -> None:
        super().__init__(device)
        self._embedding_bytes = embedding_bytes

    def footprint(self) -> Footprint:
        return Footprint(any=_ACTIVATIONS * self._embedding_bytes)

    def read(self, run: Runner, history: History, tokens: Ints) -> tuple[Ints, Any, int]:
        sequences = np.hstack([history.joined(), tokens])
        return tokens, run(sequences, use_cache=False), sequences.size


class CopiedMemory(Memory):
    """The model's own caches, copied at each step, for recurrent and hybrid models.

    Such a cache holds no earlier state, so only the last node of a row can be continued.
    """

    kind = "the model's own, copied at each step"
    rewinds = False

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._caches: dict[int, Any] = {}  # by the node of their first row
        self._next_node = 0

    def groups(self, history: History) -> Ints:
        return self._first_nodes(history.last)

    def footprint(self) -> Footprint:
        first, cache = max(self._caches.items(), key=lambda item: item[0])
        fixed = growing = 0.0
        for layer in getattr(cache, "layers", [cache]):
            for name, value in vars(layer).items():
                for tensor in filter(torch.is_tensor, tree_leaves(value)):
                    if name in ("keys", "values") and tensor.numel():
                        growing += tensor.nbytes / tensor.shape[-2]
                    else:
                        fixed += tensor.nbytes
        copies = 3 / (
            self._next_node - first
        )  # the last cache, its copy and the rows taken from it
        return Footprint(fixed=copies * fixed, any=copies * growing)

    def read(self, run: Runner, history: History, tokens: Ints) -> tuple[Ints, Any, int]:
        self._forget_unused()
        if past := int(history.total_lengths[0]):
            first = int(self._first_nodes(history.last[:1])[0])
            cache = copy.deepcopy(self._caches[first])
            cache.reorder_cache(torch.from_numpy(history.last - first))
            # Some recurrent layers go on from a cache only one token at a time.
            for offset, column in enumerate(tokens.T):
                positions = np.full((len(tokens), 1), past + offset)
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
