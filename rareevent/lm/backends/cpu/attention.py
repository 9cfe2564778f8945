"""One step of attention on the CPU, read straight from the slots of a paged cache."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from rareevent.arrays import Ints
from rareevent.compiled import cached_njit
from rareevent.lm.backends.cpu.logit_kernels import Singles, largest, vector_exp
from rareevent.lm.backends.cpu.products import aligned_empty
from rareevent.lm.backends.cpu.threads import split_rows
from rareevent.lm.backends.cpu.vectors import add_multiple, dot, prefetch

# Rows that were written together lie together, so a few are read side by side.
_ROWS_AT_ONCE = 16


def empty_store(slots: int, heads: int, size: int) -> Tensor:
    """With slots to spare: pages that are never touched cost nothing, and growing is a copy."""
    return torch.from_numpy(aligned_empty((4 * slots, heads, size)))


def write_slots(store: Tensor, slots: Ints, states: Tensor) -> None:
    """NumPy's indexing costs a third of torch's."""
    store.numpy()[slots] = states.numpy().swapaxes(1, 2)


def attend_in_slots(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    slots: Tensor,
    offsets: Tensor | None,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """Attention over each row's slots, and the log of each query's total weight."""
    rows, size = len(queries), queries.shape[3]
    flat = np.ascontiguousarray(queries.numpy()).reshape(rows, -1, size)
    added = np.zeros(slots.shape, np.float32) if offsets is None else offsets.contiguous().numpy()
    result = np.zeros((*flat.shape[:2], values.shape[2]), np.float32)
    log_totals = np.empty(flat.shape[:2], np.float32)
    shared: tuple[Any, ...] = keys.numpy(), values.numpy(), np.float32(scale)
    shared += (0,) * size, (0,) * values.shape[2]
    by_row = flat, slots.contiguous().numpy(), added, result, log_totals
    split_rows(_attend, by_row, shared, slots.shape[1] * flat[0].size)
    shape = *queries.shape[:3], -1
    return torch.from_numpy(result.reshape(shape)), torch.from_numpy(log_totals.reshape(shape))


@cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
def _attend(
    queries: Singles,
    slots: Ints,
    offsets: Singles,
    result: Singles,
    log_totals: Singles,
    keys: Singles,
    values: Singles,
    scale: np.float32,
    key_size: tuple[int, ...],
    value_size: tuple[int, ...],
) -> None:
    """The head sizes come as the lengths of tuples, which makes them constants to the compiler."""
    rows, heads, _ = queries.shape
    positions, group = slots.shape[1], heads // keys.shape[1]
    weights = np.empty((_ROWS_AT_ONCE, heads, positions), np.float32)
    owners = np.arange(heads) // group
    for first in range(0, rows, _ROWS_AT_ONCE):
        members = range(min(_ROWS_AT_ONCE, rows - first))
        for position in range(positions):
            for member in members:
                row = first + member
                slot, later = slots[row, position], slots[row, min(position + 1, positions - 1)]
                for head in range(heads):
                    prefetch(_address(keys, later, owners[head]), key_size)
                    key = _address(keys, slot, owners[head])
                    score = dot(_address(queries, row, head), key, key_size)
                    weights[member, head, position] = score * scale + offsets[row, position]
        for member in members:
            for head in range(heads):
                log_totals[first + member, head] = softmax(weights[member, head])
        for position in range(positions):
            for member in members:
                row = first + member
                slot, later = slots[row, position], slots[row, min(position + 1, positions - 1)]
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
def softmax(scores: Singles) -> np.float32:
    """In place. Returns the log of the total."""
    top, total = largest(scores), np.float32(0)
    for index in range(len(scores)):
        scores[index] = vector_exp(scores[index] - top)
        total += scores[index]
    factor = np.float32(1) / total
    for index in range(len(scores)):
        scores[index] *= factor
    return top + np.log(total)
