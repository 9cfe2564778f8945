"""Matrix products with weights laid out once for the purpose.

A library product rearranges the weights on every call, which a decode step of a few dozen rows
cannot pay back. Here each output is also summed in one fixed order, so it does not depend on the
batch or on the number of threads.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rareevent.compiled import cached_njit
from rareevent.lm.backends.cpu.logit_kernels import Singles
from rareevent.lm.backends.cpu.threads import split_rows
from rareevent.lm.backends.cpu.vectors import emit_prefetch, emit_spread

_FEATURES = binding.get_host_cpu_features()
SUITS_THIS_CPU = bool(_FEATURES.get("avx2") and _FEATURES.get("fma"))
# A tile of 6 rows by 2 vectors keeps 12 sums in registers, enough to hide their latency.
_LANES = 16 if _FEATURES.get("avx512f") else 8
PANEL = 2 * _LANES
_TILE_ROWS = 6
_UNROLL = 4

_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_INDEX = ir.IntType(64)


class PackedWeight:
    """An ``(outputs, inputs)`` weight in panels of a few outputs. The last two may overlap."""

    def __init__(self, weight: torch.Tensor) -> None:
        self.outputs, self.inputs = weight.shape
        self._firsts = np.minimum(np.arange(0, self.outputs, PANEL), self.outputs - PANEL)
        self._panels = aligned_empty((len(self._firsts), self.inputs, PANEL))
        panels, whole = torch.from_numpy(self._panels), self.outputs // PANEL
        panels[:whole] = weight[: whole * PANEL].unflatten(0, (whole, PANEL)).transpose(1, 2)
        panels[-1] = weight[-PANEL:].T
        self._no_bias = np.zeros(self.outputs, np.float32)

    def multiply(self, rows: Singles, bias: Singles | None, result: Singles) -> None:
        """Set ``result`` to ``rows @ weight.T + bias``. All are contiguous."""
        shared = rows, self._no_bias if bias is None else bias, result
        split_rows(multiply_panels, (self._panels, self._firsts), shared, rows.size * PANEL // 16)


def aligned_empty(shape: tuple[int, ...]) -> Singles:
    """An array that starts on a cache line."""
    size = int(np.prod(shape))
    raw = np.empty(size + 16, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][:size].reshape(shape)


def _emit_tile(builder: Any, height: int, arguments: list[Any]) -> None:
    """Code for ``height`` rows of one panel. Strides and offsets are in floats."""
    inputs, panel, bias, outputs, upcoming = (
        builder.inttoptr(address, ir.FloatType().as_pointer()) for address in arguments[:5]
    )
    depth, width, upcoming_step = arguments[5:8]
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{_LANES}f32"
    )

    def at(base: Any, index: Any, stride: Any) -> Any:
        return builder.gep(base, [builder.mul(index, stride)])

    def vector(base: Any, half: int) -> Any:
        return builder.bitcast(builder.gep(base, [_INDEX(half * _LANES)]), _VECTOR.as_pointer())

    def add_column(column: Any) -> None:
        weights = [
            builder.load(vector(at(panel, column, _INDEX(PANEL)), h), align=4) for h in (0, 1)
        ]
        for start, pair in zip(starts, sums, strict=True):
            value = builder.load(builder.gep(start, [column]))
            spread = emit_spread(builder, value, _LANES)
            for total, weight in zip(pair, weights, strict=True):
                builder.store(
                    builder.call(multiply_add, [spread, weight, builder.load(total)]), total
                )

    starts = [at(inputs, _INDEX(row), depth) for row in range(height)]
    first = [builder.load(vector(bias, half), align=4) for half in (0, 1)]
    sums = [[cgutils.alloca_once_value(builder, value) for value in first] for _ in range(height)]
    for row in range(height):
        emit_prefetch(builder, at(outputs, _INDEX(row), width))
    groups = builder.udiv(depth, _INDEX(_UNROLL))
    with cgutils.for_range(builder, groups) as loop:
        emit_prefetch(builder, at(upcoming, loop.index, upcoming_step))
        for offset in range(_UNROLL):
            add_column(builder.add(builder.mul(loop.index, _INDEX(_UNROLL)), _INDEX(offset)))
    with cgutils.for_range(builder, depth, builder.mul(groups, _INDEX(_UNROLL))) as loop:
        add_column(loop.index)
    for row, pair in enumerate(sums):
        for half, total in enumerate(pair):
            builder.store(
                builder.load(total), vector(at(outputs, _INDEX(row), width), half), align=4
            )


@intrinsic
def _tile(_context: Any, arguments: Any, _height: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        for height in range(1, _TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", values[1], _INDEX(height))):
                _emit_tile(builder, height, cgutils.unpack_tuple(builder, values[0]))

    return types.void(arguments, types.int64), generate


@cached_njit(nogil=True)
def multiply_panels(
    panels: Singles, firsts: Any, rows: Singles, bias: Singles, result: Singles
) -> None:
    count, depth = rows.shape
    width, tiles = result.shape[1], -(-count // _TILE_ROWS)
    # Each tile fetches its share of the next panel, so that memory is read during arithmetic.
    upcoming_step = -(-_UNROLL * PANEL // tiles)
    for index in range(len(panels)):
        panel = np.int64(panels.ctypes.data) + 4 * index * depth * PANEL
        for tile in range(tiles):
            row, end = count * tile // tiles, count * (tile + 1) // tiles
            arguments = (
                np.int64(rows.ctypes.data) + 4 * row * depth,
                panel,
                np.int64(bias.ctypes.data) + 4 * firsts[index],
                np.int64(result.ctypes.data) + 4 * (row * width + firsts[index]),
                panel + 4 * (depth * PANEL + tile * depth * PANEL // tiles),
                depth,
                width,
                upcoming_step,
            )
            _tile(arguments, end - row)
