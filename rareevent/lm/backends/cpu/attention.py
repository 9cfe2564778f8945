"""One step of attention on the CPU, read straight from the slots of a paged cache."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numba import njit
from torch.utils._pytree import tree_map_only

from rareevent.arrays import Ints
from rareevent.compiled import cached_njit
from rareevent.lm.backends.cpu.logit_kernels import Singles, largest, vector_exp
from rareevent.lm.backends.cpu.threads import split_rows
from rareevent.lm.backends.cpu.vectors import add_multiple, dot, prefetch

# Rows that were written together lie together, so a few are read side by side.
_ROWS_AT_ONCE = 16


def gather(store: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    """``(rows, heads, positions, head size)`` states from their ``(rows, positions)`` slots."""
    return store.index_select(0, slots.reshape(-1)).unflatten(0, slots.shape).transpose(1, 2)


class SlotStates:
    """Keys or values that stay in their slots for plain attention; all else gathers them."""

    def __init__(self, store: torch.Tensor, slots: Ints) -> None:
        self._store, self._slots = store, slots
        self.shape = torch.Size((len(slots), store.shape[1], slots.shape[1], store.shape[2]))
        self.dtype, self.device = store.dtype, store.device

    @cached_property
    def _gathered(self) -> torch.Tensor:
        return gather(self._store, torch.from_numpy(self._slots))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gathered, name)

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._gathered[index]

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.nn.functional.scaled_dot_product_attention:
            result = _attend_in_place(*args, **kwargs)
            if result is not None:
                return result
        args, kwargs = tree_map_only(cls, lambda states: states._gathered, (args, kwargs))
        return function(*args, **kwargs)


def _attend_in_place(
    query: torch.Tensor,
    key: Any,
    value: Any,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor | None:
    """torch's attention, where all of a row's queries see the same positions; otherwise None."""
    if not (isinstance(key, SlotStates) and isinstance(value, SlotStates)):
        return None
    if dropout_p or is_causal or query.ndim != 4 or key.shape[:3] != value.shape[:3]:
        return None
    rows, _, positions, size = key.shape
    if attn_mask is None:
        offsets = np.zeros((rows, positions), np.float32)
    elif attn_mask.shape[1:] == (1, 1, positions):
        mask = attn_mask.expand(rows, 1, 1, positions)[:, 0, 0]
        mask = torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask
        offsets = mask.float().contiguous().numpy()
    else:
        return None
    queries = np.ascontiguousarray(query.numpy()).reshape(rows, -1, size)
    result = np.zeros((*queries.shape[:2], value.shape[3]), np.float32)
    scale = size**-0.5 if scale is None else scale
    shared: tuple[Any, ...] = key._store.numpy(), value._store.numpy(), np.float32(scale)
    shared += (0,) * size, (0,) * value.shape[3]
    by_row = queries, key._slots, value._slots, offsets, result
    split_rows(_attend, by_row, shared, positions * queries[0].size)
    return torch.from_numpy(result.reshape(*query.shape[:3], -1))


@cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
def _attend(
    queries: Singles,
    key_slots: Ints,
    value_slots: Ints,
    offsets: Singles,
    result: Singles,
    keys: Singles,
    values: Singles,
    scale: np.float32,
    key_size: tuple[int, ...],
    value_size: tuple[int, ...],
) -> None:
    """The head sizes come as the lengths of tuples, which makes them constants to the compiler."""
    rows, heads, _ = queries.shape
    positions, group = key_slots.shape[1], heads // keys.shape[1]
    weights = np.empty((_ROWS_AT_ONCE, heads, positions), np.float32)
    owners = np.arange(heads) // group
    for first in range(0, rows, _ROWS_AT_ONCE):
        members = range(min(_ROWS_AT_ONCE, rows - first))
        for position in range(positions):
            for member in members:
                row = first + member
                slot, later = (
                    key_slots[row, position],
                    key_slots[row, min(position + 1, positions - 1)],
                )
                for head in range(heads):
                    prefetch(_address(keys, later, owners[head]), key_size)
                    key = _address(keys, slot, owners[head])
                    score = dot(_address(queries, row, head), key, key_size)
                    weights[member, head, position] = score * scale + offsets[row, position]
        for member in members:
            for head in range(heads):
                _softmax(weights[member, head])
        for position in range(positions):
            for member in members:
                row = first + member
                slot, later = (
                    value_slots[row, position],
                    value_slots[row, min(position + 1, positions - 1)],
                )
                for head in range(heads):
                    prefetch(_address(values, later, owners[head]), value_size)
                    value, weight = (
                        _address(values, slot, owners[head]),
                        weights[member, head, position],
                    )
                    add_multiple(_address(result, row, head), value, weight, value_size)


@njit(inline="always")
def _address(array: Singles, row: int, head: int) -> np.int64:
    return np.int64(array.ctypes.data) + row * array.strides[0] + head * array.strides[1]


@cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
def _softmax(scores: Singles) -> None:
    top, total = largest(scores), np.float32(0)
    for index in range(len(scores)):
        scores[index] = vector_exp(scores[index] - top)
        total += scores[index]
    for index in range(len(scores)):
        scores[index] /= total
