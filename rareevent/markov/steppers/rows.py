"""Taking a state out of a batch and putting it back, in plain Python and in compiled code.

In Python a batch is an array of objects, and ``like`` is the function that copies one. Compiled
code holds each state as a row of floats, and ``like`` is an example that says what to rebuild.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload
from numba.np.numpy_support import as_dtype

from rareevent.arrays import Floats

LARGEST_EXACT_INTEGER = 2**53
_TOO_LARGE = "an integer in the state passed 2**53; use a float, or split it into several integers"
_WRONG_LENGTH = "step must return a state with as many numbers as the start has"


def as_row(state: Any) -> Floats | None:
    """``state`` as a flat float array, if it is a number, or a flat tuple or an array of them."""
    try:
        values = np.asarray(state)
    except (ValueError, TypeError):  # ragged
        return None
    is_flat = values.ndim <= 1 or isinstance(state, np.ndarray)
    if values.dtype.kind not in "biuf" or values.size == 0 or not is_flat:
        return None
    return values.astype(np.float64).ravel()


def load(states: Any, index: int, like: Any) -> Any:
    """A state that may be changed. In compiled code an array reuses the memory of ``like``."""
    return like(states[index])


def store(states: Any, index: int, state: Any) -> None:
    """Keep a state. An array is copied, since it may be a buffer that the step reuses."""
    states[index] = state.copy() if isinstance(state, np.ndarray) else state


def widened(like: Any, numba_type: Any) -> Any:
    """``like`` with number types wide enough to hold a state of ``numba_type`` as well."""
    if isinstance(like, np.ndarray) and isinstance(numba_type, types.Array):
        return like.astype(np.result_type(like, as_dtype(numba_type.dtype)))
    if isinstance(like, tuple) and isinstance(numba_type, types.BaseTuple):
        if len(like) != len(numba_type):
            raise ValueError(_WRONG_LENGTH)
        return _rebuild(like, map(widened, like, numba_type))
    if np.isscalar(like) and isinstance(numba_type, types.Number | types.Boolean):
        number = np.asarray(like)
        return np.result_type(number, as_dtype(types.unliteral(numba_type))).type(number)
    raise TypeError(f"step must return a state like the start, {like!r}, but returns {numba_type}")


def rebuilt(row: Floats, like: Any) -> Any:
    """The state that a row holds, for use in Python."""
    if isinstance(like, np.ndarray):
        return row.astype(like.dtype).reshape(like.shape)
    if isinstance(like, tuple):
        return _rebuild(like, (type(each)(x).item() for each, x in zip(like, row, strict=True)))
    return type(like)(row[0]).item()


def _rebuild(like: Any, values: Any) -> Any:
    return like._make(values) if hasattr(like, "_make") else type(like)(values)


def _members(state_type: Any) -> list[Any]:
    return list(state_type) if isinstance(state_type, types.BaseTuple) else [state_type]


def _row_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The address of each number in a row of a C-contiguous array."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    width = len(_members(signature.args[2]))
    first = builder.mul(arguments[1], context.get_constant(types.intp, width))
    return [
        builder.gep(data, [builder.add(first, context.get_constant(types.intp, column))])
        for column in range(width)
    ]


# Numba's own loops over mixed tuples take a second to compile; these two take milliseconds.
@intrinsic
def _load_numbers(_: Any, rows: Any, index: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _row_pointers(context, builder, signature, arguments)
        values = [
            context.cast(builder, builder.load(pointer), types.float64, member)
            for pointer, member in zip(pointers, _members(like), strict=True)
        ]
        is_tuple = isinstance(like, types.BaseTuple)
        return context.make_tuple(builder, like, values) if is_tuple else values[0]

    return like(rows, types.intp, like), generate


@intrinsic
def _store_numbers(_: Any, rows: Any, index: Any, state: Any) -> Any:
    """Write the numbers, and say whether every integer among them was held exactly."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        exact = context.get_constant(types.boolean, True)
        for column, pointer in enumerate(_row_pointers(context, builder, signature, arguments)):
            value, member = arguments[2], _members(state)[column]
            if isinstance(state, types.BaseTuple):
                value = builder.extract_value(value, column)
            held = context.cast(builder, value, member, types.float64)
            builder.store(held, pointer)
            if isinstance(member, types.Integer):
                back = context.cast(builder, held, types.float64, member)
                exact = builder.and_(exact, builder.icmp_signed("==", back, value))
        return exact

    return types.boolean(rows, types.intp, state), generate


@intrinsic
def _borrowed(_: Any, array: Any) -> Any:
    """A view that skips reference counts, which cost more than a cheap step does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        view.parent = view.parent.type(None)
        return view._getvalue()

    return array(array), generate


@overload(load)
def _compiled_load(states, index, like):  # type: ignore[no-untyped-def]
    def load_array(states, index, like):  # type: ignore[no-untyped-def]
        state = _borrowed(like)
        for column in range(states.shape[1]):
            state.flat[column] = states[index, column]
        return state

    if isinstance(like, types.Array):
        return load_array
    return lambda states, index, like: _load_numbers(states, index, like)


@overload(store)
def _compiled_store(states, index, state):  # type: ignore[no-untyped-def]
    is_whole = isinstance(getattr(state, "dtype", None), types.Integer)

    def store_array(states, index, state):  # type: ignore[no-untyped-def]
        if state.size != states.shape[1]:
            raise ValueError(_WRONG_LENGTH)
        for column in range(states.shape[1]):
            if is_whole and abs(state.flat[column]) > LARGEST_EXACT_INTEGER:
                raise ValueError(_TOO_LARGE)
            states[index, column] = state.flat[column]

    def store_numbers(states, index, state):  # type: ignore[no-untyped-def]
        if not _store_numbers(states, index, state):
            raise ValueError(_TOO_LARGE)

    return store_array if isinstance(state, types.Array) else store_numbers
