"""The base of every result, and the record of how it was made."""

import dataclasses
import html
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

import numpy as np


class Result:
    """Base of every result: a frozen dataclass of plain data.

    Fields hold numbers, strings, arrays, statuses, other results, and tuples, lists or dicts of
    those. Class and field names are part of the saved format.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kinds: ClassVar[dict[str, type["Result"]]] = {}

    def __init_subclass__(cls) -> None:
        Result.kinds[cls.__name__] = cls

    def fields(self) -> dict[str, Any]:
        """The fields by name, as they are."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def to_dict(self) -> dict[str, Any]:
        """The result as dicts, lists, numbers and strings."""
        return plain(self.fields())

    def summary(self) -> str:
        """The result as text, with any details that ``str`` leaves out."""
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


@dataclass(frozen=True, kw_only=True)
class Provenance(Result):
    """How a result was made. Passing ``rng=seed`` with the same settings repeats it."""

    estimator: str
    settings: dict[str, Any]
    seed: int
    version: str


def plain(value: Any) -> Any:
    """``value`` with results, arrays and enums turned into built-in types."""
    match value:
        case Result():
            return value.to_dict()
        case Enum():
            return value.value
        case np.ndarray() | np.generic():
            return value.tolist()
        case Mapping():
            return {plain(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    return value
