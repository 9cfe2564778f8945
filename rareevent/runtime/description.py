"""Settings as plain data, for the record of how a result was made."""

import dataclasses
import hashlib
from collections.abc import Mapping
from enum import Enum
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
