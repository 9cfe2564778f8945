"""Operations on short float32 vectors, for compiled kernels.

A vector is given by its address, and its size by the length of a tuple. The compiler then emits
straight vector code, where a loop this short would spend most of its time starting and ending.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FLOAT, _FLAG = ir.FloatType(), ir.IntType(32)
_REORDER = ("reassoc", "contract", "nsz")
_LINE_FLOATS = 16


@intrinsic
def dot(_context: Any, _first: Any, _second: Any, size: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first, second = (_load(builder, address, len(size)) for address in values[:2])
        signature = ir.FunctionType(_FLOAT, [_FLOAT, first.type])
        name = f"llvm.vector.reduce.fadd.v{len(size)}f32"
        total = cgutils.get_or_insert_function(builder.module, signature, name)
        products = builder.fmul(first, second, flags=_REORDER)
        return builder.call(total, [_FLOAT(0), products], fastmath=_REORDER)

    return types.float32(types.int64, types.int64, size), generate


@intrinsic
def add_multiple(_context: Any, _target: Any, _source: Any, _factor: Any, size: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        target, source = (_load(builder, address, len(size)) for address in values[:2])
        product = builder.fmul(source, emit_spread(builder, values[2], len(size)), flags=_REORDER)
        total = builder.fadd(target, product, flags=_REORDER)
        builder.store(total, builder.inttoptr(values[0], total.type.as_pointer()), align=4)

    return types.void(types.int64, types.int64, types.float32, size), generate


@intrinsic
def prefetch(_context: Any, _address: Any, size: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        start = builder.inttoptr(values[0], _FLOAT.as_pointer())
        for offset in range(0, len(size), _LINE_FLOATS):
            emit_prefetch(builder, builder.gep(start, [_FLAG(offset)]))

    return types.void(types.int64, size), generate


def emit_prefetch(builder: Any, pointer: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, _FLAG, _FLAG, _FLAG])
    fetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(fetch, [pointer, _FLAG(0), _FLAG(2), _FLAG(1)])  # data, to read, kept nearby


def emit_spread(builder: Any, value: Any, size: int) -> Any:
    """A vector with ``value`` in every lane."""
    single = builder.insert_element(ir.VectorType(_FLOAT, size)(None), value, _FLAG(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_FLAG, size)(None))


def _load(builder: Any, address: Any, size: int) -> Any:
    pointer = builder.inttoptr(address, ir.VectorType(_FLOAT, size).as_pointer())
    return builder.load(pointer, align=4)
