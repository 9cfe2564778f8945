"""A key-value cache in which each token position has its own slot, shared by all that follow it."""

from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer

from rareevent.arrays import Ints
from rareevent.lm.backends.cpu.attention import SlotStates, gather
from rareevent.lm.backends.cpu.products import aligned_empty
from rareevent.lm.backends.transformers.memory import Memory, Runner
from rareevent.lm.engine.network import PAD


def attention_windows(config: Any) -> list[int | None] | None:
    """Each layer's sliding window, if the model's cache holds keys and values and nothing else."""
    layers = DynamicCache(config=config).layers
    if not layers or any(type(layer) not in _PLAIN_LAYERS for layer in layers):
        return None
    return [getattr(layer, "sliding_window", None) for layer in layers]


_PLAIN_LAYERS = DynamicLayer, DynamicSlidingWindowLayer


class PagedMemory(Memory):
    """A node is a slot. The model sees each layer exactly as its own cache would present it."""

    def __init__(self, windows: list[int | None], pads_left: bool, in_place: bool) -> None:
        super().__init__()
        self.in_place = in_place  # whether attention may read the slots without a copy
        self._windows, self._pads_left = windows, pads_left
        self._capacity = 1  # slot 0 stays zero, and stands for padding
        self._free = np.empty(0, dtype=np.int64)
        self._stores: dict[tuple[int, int], torch.Tensor] = {}  # (slots, heads, head size)

    def groups(self, history: Ints) -> Ints:
        return np.zeros(len(history), np.int64) if self._pads_left else super().groups(history)

    def read(self, run: Runner, history: Ints, tokens: Ints) -> tuple[Ints, Any, int]:
        nodes = self._allocate(tokens.size).reshape(tokens.shape)
        slots = np.hstack([history, nodes])
        present = slots != PAD
        padding = {}
        if not present.all():
            positions = present.cumsum(axis=1)[:, history.shape[1] :] - 1
            padding = {"attention_mask": present.astype(np.int64), "position_ids": positions}
        page = Page(np.maximum(slots, 0), history.shape[1])
        layers = [_PagedLayer(self, page, *layer) for layer in enumerate(self._windows)]
        output = run(tokens, cache=Cache(layers), use_cache=True, **padding)
        return nodes, output, tokens.size

    def write(self, key: tuple[int, int], page: "Page", states: torch.Tensor) -> torch.Tensor:
        """Put new ``(rows, heads, tokens, head size)`` states in their slots; return the store."""
        store = self._stores.get(key)
        if store is None or len(store) < self._capacity:
            shape = states.shape[1], states.shape[3]
            if self.in_place:  # pages that are never touched cost nothing, so grow seldom
                grown = torch.from_numpy(aligned_empty((4 * self._capacity, *shape)))
            else:
                grown = states.new_empty(self._capacity, *shape)
            grown[0] = 0
            if store is not None:
                grown[: len(store)] = store
            store = self._stores[key] = grown
        if self.in_place:  # NumPy's indexing costs a third of torch's
            store.numpy()[page.slots[:, page.past :]] = states.numpy().swapaxes(1, 2)
        else:
            store[page.on(store.device)[:, page.past :]] = states.transpose(1, 2)
        return store

    def _allocate(self, count: int) -> Ints:
        if len(self._free) < count:
            used = np.zeros(self._capacity + 1, dtype=bool)  # padding marks the spare last entry
            for nodes in self._live():
                used[nodes] = True
            used[0] = True
            wanted = int(1.5 * (used.sum() + count))
            added = np.arange(self._capacity, wanted if wanted > 1.2 * self._capacity else 0)
            self._free = np.concatenate([np.flatnonzero(~used[:-1]), added])
            self._capacity += len(added)
        slots, self._free = self._free[:count], self._free[count:]
        return slots


class Page:
    """The slots of a batch, ``(rows, positions)``, of which the first ``past`` are filled."""

    def __init__(self, slots: Ints, past: int) -> None:
        self.slots, self.past = slots, past
        self._on_device: dict[torch.device, torch.Tensor] = {}

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self._on_device:
            self._on_device[device] = torch.from_numpy(self.slots).to(device, non_blocking=True)
        return self._on_device[device]


class _PagedLayer(DynamicLayer):  # type: ignore[misc]
    def __init__(self, memory: PagedMemory, page: Page, index: int, window: int | None) -> None:
        super().__init__()
        self._memory, self._page, self._index = memory, page, index
        self._length = page.past
        self._first_visible = 0 if window is None else max(page.past - window + 1, 0)
        self.sliding_window, self.is_sliding = window, window is not None
        self.is_initialized = True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        page = self._page
        self._length = page.slots.shape[1]
        stores = [
            self._memory.write((self._index, kind), page, states)
            for kind, states in enumerate((keys, values))
        ]
        if page.past == 0:
            return keys, values
        first = self._first_visible
        if self._memory.in_place and keys.shape[2] == 1:
            slots = np.ascontiguousarray(page.slots[:, first:])
            return tuple(SlotStates(store, slots) for store in stores)
        return tuple(gather(store, page.on(store.device)[:, first:]) for store in stores)

    def get_seq_length(self) -> int:
        return self._length

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._page.past - self._first_visible + query_length, self._first_visible

    def get_max_length(self) -> int:
        return self.sliding_window or -1
