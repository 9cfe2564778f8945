"""The base of every result."""

import dataclasses
import html
from collections.abc import Mapping
from enum import Enum
from typing import Any, ClassVar

import numpy as np


class Result:
    """Base of every result: a frozen dataclass of plain data.

    Fields hold numbers, strings, arrays, statuses, other results, and tuples, lists or dicts of
    those. A saved file knows a class by its ``tag``, so the class may move or be renamed. A new
    field needs a default, and any other change of fields an ``upgraded``.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    by_tag: ClassVar[dict[str, type["Result"]]] = {}
    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        # A user's class can never take the place of one of ours.
        cls.tag = tag or user_tag(cls.__name__)
        Result.by_tag[cls.tag] = cls

    @classmethod
    def upgraded(cls, fields: dict[str, Any], saved_format: int) -> dict[str, Any]:
        """Today's fields, from those in a file of an earlier format."""
        return fields

    def fields(self) -> dict[str, Any]:
        """The fields by name, as they are."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def to_dict(self) -> dict[str, Any]:
        """The result as dicts, lists, numbers and strings."""
        return plain(self.fields())

    def summary(self) -> str:
        """The result as text, with any details that ``str`` leaves out, and its run's remarks."""
        return printable("\n".join([self.details(), *self.remark_lines()]))

    def details(self) -> str:
        """What a kind of result has to say of itself in its summary."""
        return str(self)

    def remark_lines(self) -> list[str]:
        provenance = getattr(self, "provenance", None)
        return (
            [f"{label}: {text}" for label, text in provenance.remarks.items()] if provenance else []
        )

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


def user_tag(class_name: str) -> str:
    return f"user.{class_name}"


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


def printable(text: str) -> str:
    """``text`` with control characters spelled out, so that it steers no terminal or page."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
