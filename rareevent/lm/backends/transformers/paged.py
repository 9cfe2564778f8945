"""A key-value cache in which each token position has its own slot, shared by all that follow it."""

from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import Cache, DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

from rareevent.arrays import Ints
from rareevent.lm.backends.cpu.attention import empty_store, write_slots
from rareevent.lm.backends.cpu.switch import kernels_serve
from rareevent.lm.backends.transformers.attention import SlotStates, gather
from rareevent.lm.backends.transformers.memory import Footprint, Memory, Runner
from rareevent.lm.backends.transformers.page import Page
from rareevent.lm.engine.network import History

_GROWTH = 1.5


def plain_layers(config: Any) -> list[Any] | None:
    """The empty layers of the model's cache, if it holds keys and values and nothing else.

    A dummy stands for a layer that reads another's keys, or none.
    """
    layers = DynamicCache(config=config).layers
    kinds = set(map(type, layers)) - {DummyLayer}
    return layers if kinds and kinds <= {DynamicLayer, DynamicSlidingWindowLayer} else None


class PagedMemory(Memory):
    """A node is a slot. The model sees each layer exactly as its own cache would present it."""

    kind = "paged"
    fewest_shared = 2048  # prompt positions that sharing must save to repay its extra steps

    def __init__(
        self, layers: list[Any], pads_left: bool, in_place: bool, device: torch.device
    ) -> None:
        super().__init__(device)
        self.in_place = in_place  # whether attention may read the slots without a copy
        self._layers, self._pads_left = layers, pads_left
        self._capacity = 1  # slot 0 stays zero, and stands for padding
        self._free = np.empty(0, dtype=np.int64)
        self._stores: dict[tuple[int, int], torch.Tensor] = {}  # (slots, heads, head size)
        self._page: Page | None = None
        self._on_host = False

    def groups(self, history: History) -> Ints:
        return np.zeros(len(history), np.int64) if self._pads_left else super().groups(history)

    def read(self, run: Runner, history: History, tokens: Ints) -> tuple[Ints, Any, int]:
        nodes = self._allocate(tokens.size).reshape(tokens.shape)
        shares = self.in_place and tokens.shape[1] == 1 and self._pays_to_share(history)
        page = self._page = Page(history, nodes, shares, self.device, self._page)
        layers = [
            own if type(own) is DummyLayer else _PagedLayer(self, page, index, own)
            for index, own in enumerate(self._layers)
        ]
        output = run(tokens, cache=Cache(layers), use_cache=True, **page.padding())
        page.built.clear()
        return nodes, output, tokens.size

    def footprint(self) -> Footprint:
        sizes = [store[0].nbytes for store in self._stores.values()]
        # A layer whose attention is not torch's own gathers whole rows, and works on a copy.
        return Footprint(own=_GROWTH * sum(sizes), shared=_GROWTH * sum(sizes), any=4 * max(sizes))

    def make_room(self) -> bool:
        had_any = any(not store.is_cpu for store in self._stores.values())
        self._stores = {key: store.cpu() for key, store in self._stores.items()}
        self._on_host = True
        return had_any

    def write(self, key: tuple[int, int], page: Page, states: torch.Tensor) -> torch.Tensor:
        """Put new ``(rows, heads, tokens, head size)`` states in their slots; return the store."""
        store = self._stores.get(key)
        if store is None or len(store) < self._capacity:
            shape = self._capacity, states.shape[1], states.shape[3]
            place = "cpu" if self._on_host else states.device
            fast = kernels_serve(states)
            grown = empty_store(*shape) if fast else states.new_empty(shape, device=place)
            grown[0].zero_()
            if store is not None:
                grown[: len(store)] = store
            store = self._stores[key] = grown
        if kernels_serve(states):
            write_slots(store, page.nodes, states)
        else:
            slots = page.own(store.device)[:, -states.shape[2] :]
            store[slots] = states.transpose(1, 2).to(store.device)
        return store

    def _pays_to_share(self, history: History) -> bool:
        prompts, length = history.prompts.shape
        even = np.bincount(history.origins).max() * prompts <= 2 * len(history)
        return length > 0 and even and (len(history) - prompts) * length >= self.fewest_shared

    def _allocate(self, count: int) -> Ints:
        if len(self._free) < count:
            used = np.zeros(self._capacity + 1, dtype=bool)  # padding marks the spare last entry
            for nodes in self._live():
                used[nodes] = True
            used[0] = True
            wanted = int(_GROWTH * (used.sum() + count))
            added = np.arange(self._capacity, wanted if wanted > 1.2 * self._capacity else 0)
            self._free = np.concatenate([np.flatnonzero(~used[:-1]), added])
            self._capacity += len(added)
        slots, self._free = self._free[:count], self._free[count:]
        return slots


class _PagedLayer(DynamicLayer):  # type: ignore[misc]
    def __init__(self, memory: PagedMemory, page: Page, index: int, own: Any) -> None:
        super().__init__()
        window = getattr(own, "sliding_window", None)
        self._memory, self._page, self._index = memory, page, index
        self._length = page.past
        self._first_visible = 0 if window is None else max(page.past - window + 1, 0)
        self.sliding_window, self.is_sliding = window, window is not None
        self.is_initialized = True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        page, first = self._page, self._first_visible
        self._length = page.width
        stores = [
            self._memory.write((self._index, kind), page, states)
            for kind, states in enumerate((keys, values))
        ]
        if page.past == 0:
            return keys, values
        place = stores[0].device
        if self._memory.in_place and keys.shape[2] == 1 and place == keys.device:
            return tuple(SlotStates(store, page, first) for store in stores)
        slots = page.slots(place)[:, first:]
        return tuple(gather(store, slots).to(keys.device) for store in stores)

    def get_seq_length(self) -> int:
        return self._length

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._page.past - self._first_visible + query_length, self._first_visible

    def get_max_length(self) -> int:
        return self.sliding_window or -1
