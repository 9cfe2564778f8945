"""Settings as plain data, for provenance and for matching a checkpoint to its run."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_LONGEST_LISTED_ARRAY = 1_000


def describe(value: Any) -> Any:
    """``value`` as JSON data that is the same in every process.

    An object's own ``describe()`` method is used if it has one. A function is its name.
    """
    match value:
        case Enum():
            return value.value
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.size > _LONGEST_LISTED_ARRAY and not value.dtype.hasobject:
            return f"array {value.shape} sha256:{hashlib.sha256(value.tobytes()).hexdigest()}"
        case np.ndarray():
            return describe(value.tolist())
        case Mapping():
            return {str(key): describe(item) for key, item in value.items()}
        case list() | tuple():
            return [describe(item) for item in value]
        case set() | frozenset():
            return sorted(map(describe, value), key=str)
    return _describe_object(value)


def _describe_object(value: Any) -> Any:
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if hasattr(value, "describe"):
        return describe(value.describe())
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # a frozen scipy.stats distribution
        arguments = [describe(argument) for argument in value.args]
        arguments += [f"{name}={describe(item)}" for name, item in value.kwds.items()]
        return f"{value.dist.name}({', '.join(map(str, arguments))})"
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__} | describe(fields)
    if hasattr(value, "icdf"):  # one of the newer scipy.stats classes
        return str(value)
    if hasattr(value, "cov_object"):
        return {"type": "multivariate_normal"} | describe({"mean": value.mean, "cov": value.cov})
    return type(value).__name__


def fingerprint(settings: Mapping[str, Any]) -> str:
    """A digest of the code of the functions in ``settings``, and of the constants they read."""
    return hashlib.sha256(repr(list(_code_facts(settings, set()))).encode()).hexdigest()


def _code_facts(value: Any, seen: set[int]) -> Iterator[Any]:
    value = getattr(value, "py_func", value)  # the source of a Numba function
    parts: list[Any] = []
    match value:
        case None | bool() | int() | float() | str() | np.generic() | np.ndarray():
            yield describe(value)
        case Mapping():
            parts = list(value.values())
        case list() | tuple():
            parts = list(value)
        case CodeType():
            yield value.co_code, value.co_names
            parts = list(value.co_consts)
        case partial():
            parts = [value.func, value.args, value.keywords]
        case FunctionType() if id(value) not in seen:
            seen.add(id(value))
            parts = [value.__code__, value.__defaults__, *_constants_read(value)]
        case MethodType():
            parts = [value.__func__, *_attributes(value.__self__, seen)]
        case type() | FunctionType() | ModuleType():
            pass
        case _ if callable(value) and isinstance(value.__call__, MethodType):
            parts = [value.__call__]
        case _ if dataclasses.is_dataclass(value) or hasattr(value, "describe"):
            parts = _attributes(value, seen)
    for part in parts:
        yield from _code_facts(part, seen)


def _attributes(owner: Any, seen: set[int]) -> list[Any]:
    """An object's public attributes; private ones tend to be caches."""
    if id(owner) in seen:
        return []
    seen.add(id(owner))
    attributes = getattr(owner, "__dict__", {})
    return [item for name, item in attributes.items() if not name.startswith("_")]


def _constants_read(function: FunctionType) -> list[Any]:
    """Its closure and globals, less other modules' code and containers, which may be counters."""
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__globals__.get(name) for name in function.__code__.co_names]
    return [
        value
        for value in values
        if not isinstance(value, list | dict)
        and getattr(value, "__module__", function.__module__) == function.__module__
    ]
