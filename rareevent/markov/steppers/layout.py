"""A fixed row of numbers for a state of any kind, from which the guide learns.

Only the variance depends on it, so what cannot be read counts as zero.
"""

import zlib
from collections import deque
from collections.abc import Callable, Mapping
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rareevent.arrays import Floats

_DEEPEST, _MOST_PARTS = 4, 64
_NUMBERS = (Real, np.bool_)
_COLLECTIONS: Any = (list, tuple, deque, set, frozenset, Mapping, np.ndarray)


class _Field(NamedTuple):
    keys: tuple[Any, ...]  # the way to it from the state
    read: Callable[[Any], Any]
    width: int


class Layout:
    """Numbers count as they are, names by a code, and what varies in size by length and sum."""

    def __init__(self, examples: list[Any]) -> None:
        self._fields = _fields(examples, ()) if examples else []
        self._width = max(sum(field.width for field in self._fields), 1)
        self._is_numeric = [field[:2] for field in self._fields] == [((), _as_numbers)]

    def numbers(self, states: list[Any]) -> Floats:
        if self._is_numeric:
            try:
                return np.array(states, np.float64).reshape(len(states), self._width)
            except (ValueError, TypeError, OverflowError):
                pass
        rows, first = np.zeros((len(states), self._width)), 0
        for keys, read, width in self._fields:
            block = rows[:, first : first + width] if width > 1 else rows[:, first]
            for index, value in enumerate(states):
                try:
                    for key in keys:
                        value = _part(value, key)
                    block[index] = read(value)
                except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
                    pass
            first += width
        return rows


def _fields(examples: list[Any], keys: tuple[Any, ...]) -> list[_Field]:
    first = next((each for each in examples if each is not None), None)
    examples = [
        each for each in examples if isinstance(each, _NUMBERS) or type(each) is type(first)
    ]
    if isinstance(first, _NUMBERS):
        return [_Field(keys, _as_numbers, 1)]
    if isinstance(first, str | Enum):
        return [_Field(keys, _code, 1)]
    if callable(first) and not hasattr(first, "__array__"):
        return []
    try:
        if (
            not isinstance(first, Mapping)
            and (block := np.array(examples)).dtype.kind in "biuf"
            and block.size
        ):
            return [_Field(keys, _as_numbers, block[0].size)]
    except (ValueError, TypeError, RuntimeError):  # ragged, or a tensor on a device
        pass
    parts = [_keys(each) for each in examples]
    is_regular = all(each == parts[0] for each in parts) and 0 < len(parts[0]) <= _MOST_PARTS
    if isinstance(first, _COLLECTIONS) and not (is_regular and len(keys) < _DEEPEST):
        return [_Field(keys, _length_and_sum, 2)]
    shared = [key for key in parts[0] if all(key in each for each in parts)][:_MOST_PARTS]
    return [
        field
        for key in (shared if len(keys) < _DEEPEST else ())
        for field in _fields([_part(each, key) for each in examples], (*keys, key))
    ]


def _keys(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value)
    if isinstance(value, list | tuple | deque):
        return list(range(len(value)))
    slots = [name for name in getattr(value, "__slots__", ()) if hasattr(value, name)]
    return [*getattr(value, "__dict__", ()), *slots]


def _part(value: Any, key: Any) -> Any:
    return value[key] if isinstance(value, _COLLECTIONS) else getattr(value, key)


def _as_numbers(value: Any) -> Any:
    return value if type(value) in (float, int) else np.asarray(value).ravel().squeeze()


def _code(name: Any) -> int:
    return zlib.crc32(str(name).encode(errors="replace")) % 997


def _length_and_sum(items: Any) -> tuple[int, float]:
    try:
        return len(items), float(sum(items.values() if isinstance(items, Mapping) else items))
    except (TypeError, ValueError):
        return len(items), 0.0
