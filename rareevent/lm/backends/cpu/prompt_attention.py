"""Attention of many rows to one prompt, as matrix products whose scores stay in the cache."""

import numpy as np
import torch
from torch import Tensor

from rareevent.arrays import Ints
from rareevent.compiled import cached_njit
from rareevent.lm.backends.cpu.attention import softmax
from rareevent.lm.backends.cpu.logit_kernels import Singles
from rareevent.lm.backends.cpu.products import PANEL, multiply_panels
from rareevent.lm.backends.cpu.threads import split_rows

_QUERIES_AT_ONCE = 48


def attend_to_prompts(
    queries: Tensor,
    stores: tuple[Tensor, Tensor],
    slots: Tensor,
    origins: Ints,
    offsets: Tensor | None,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """Each row's attention over ``slots[origin]``, and the log of each query's total weight."""
    keys, values = (store.numpy() for store in stores)
    rows, heads, width, size = queries.shape
    result = np.empty((rows, heads, width, values.shape[2]), np.float32)
    log_totals = np.empty((rows, heads, width, 1), np.float32)
    added = np.empty((rows, 0), np.float32) if offsets is None else offsets.contiguous().numpy()
    # A task is a head of one row. Neighbours share a prompt and head, which are then packed once.
    order = np.argsort((origins[:, None] * heads + np.arange(heads)).ravel(), kind="stable")
    shared = (queries * scale).contiguous().numpy(), keys, values, slots.numpy(), origins, added
    split_rows(_attend, (order,), (*shared, result, log_totals), width * size * slots.shape[1] // 8)
    return torch.from_numpy(result), torch.from_numpy(log_totals)


@cached_njit(nogil=True, error_model="numpy")
def _attend(
    tasks: Ints,
    queries: Singles,
    keys: Singles,
    values: Singles,
    slots: Ints,
    origins: Ints,
    offsets: Singles,
    result: Singles,
    log_totals: Singles,
) -> None:
    _, heads, width, size = queries.shape
    length, value_size = slots.shape[1], values.shape[2]
    key_panels = np.zeros((-(-length // PANEL), size, PANEL), np.float32)
    value_panels = np.zeros((-(-value_size // PANEL), len(key_panels) * PANEL, PANEL), np.float32)
    firsts = PANEL * np.arange(max(len(key_panels), len(value_panels)))
    no_bias, most = np.zeros(PANEL * len(firsts), np.float32), max(_QUERIES_AT_ONCE // width, 1)
    asked = np.empty((most * width, size), np.float32)
    scores = np.empty((most * width, len(key_panels) * PANEL), np.float32)
    means = np.empty((most * width, len(value_panels) * PANEL), np.float32)
    kinds, first = origins[tasks // heads] * heads + tasks % heads, 0
    while first < len(tasks):
        end, head = first + 1, tasks[first] % heads
        while end < min(first + most, len(tasks)) and kinds[end] == kinds[first]:
            end += 1
        if first == 0 or kinds[first] != kinds[first - 1]:
            _pack(keys, values, slots[kinds[first] // heads], head, key_panels, value_panels)
        count = (end - first) * width
        for line in range(count):
            _copy(queries[tasks[first + line // width] // heads, head, line % width], asked[line])
        multiply_panels(key_panels, firsts, asked[:count], no_bias, scores)
        for line in range(count):
            row, weights = tasks[first + line // width] // heads, scores[line, :length]
            for position in range(offsets.shape[1]):
                weights[position] += offsets[row, position]
            log_totals[row, head, line % width, 0] = softmax(weights)
        multiply_panels(value_panels, firsts, scores[:count], no_bias, means)
        for line in range(count):
            row = tasks[first + line // width] // heads
            _copy(means[line, :value_size], result[row, head, line % width])
        first = end


@cached_njit(nogil=True)
def _pack(
    keys: Singles,
    values: Singles,
    slots: Ints,
    head: int,
    key_panels: Singles,
    value_panels: Singles,
) -> None:
    """What pads the panels stays zero, and so adds nothing."""
    for position, slot in enumerate(slots):
        key, value, column = keys[slot, head], values[slot, head], key_panels[position // PANEL]
        for index in range(len(key)):
            column[index, position % PANEL] = key[index]
        for panel in range(len(value_panels)):
            _copy(value[panel * PANEL : (panel + 1) * PANEL], value_panels[panel, position])


@cached_njit(nogil=True)
def _copy(source: Singles, target: Singles) -> None:
    """Numba's assignment to a slice is several times slower."""
    for index in range(len(source)):
        target[index] = source[index]
