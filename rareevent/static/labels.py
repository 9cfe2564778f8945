"""The names that users give: on tables and matrices, and in a score's own code."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from rareevent.arrays import Floats


def labelled_items(value: Any) -> list[tuple[str, Any]] | None:
    """The names and items of a dict or a pandas series; None if it has no labels."""
    is_series = hasattr(value, "items") and getattr(value, "ndim", 0) == 1
    if isinstance(value, Mapping) or (is_series and own_labels(value.index)):
        return [(str(name), item) for name, item in value.items()]
    return None


def own_labels(labels: Any) -> tuple[str, ...] | None:
    """An axis's labels, unless they only count from 0."""
    labels = list(labels)
    return None if labels == list(range(len(labels))) else tuple(map(str, labels))


def read_table(table: Any, what: str) -> tuple[Floats, tuple[str, ...] | None]:
    """The numbers and column names of a frame, a dict of columns or any array. Gaps are NaN."""
    keys = getattr(getattr(table, "dtype", None), "names", None) or getattr(table, "columns", None)
    keys = list(table) if isinstance(table, Mapping) else keys
    try:
        if keys is None:
            return _floats(table), None
        return np.column_stack([_floats(table[key]) for key in keys]), own_labels(keys)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must hold numbers only, in columns of one length") from error


def _floats(data: Any) -> Floats:
    return np.array(np.ma.asarray(data, dtype=np.float64).filled(np.nan))


def label_order(labels: Sequence[str], names: Sequence[str], what: str) -> list[int]:
    """Where each of ``names`` stands among ``labels``, which must be the same names."""
    if sorted(labels) != sorted(names) or len(set(labels)) < len(labels):
        raise ValueError(f"{what} are labelled {list(labels)}, but must be {list(names)}")
    places = {label: place for place, label in enumerate(labels)}
    return [places[name] for name in names]


class NamedValues(np.ndarray[Any, Any]):
    """Points whose inputs can also be read as ``x["load"]``. What is made from them is plain."""

    _columns: Mapping[str, int] = {}

    @classmethod
    def of(cls, values: Floats, columns: Mapping[str, int]) -> Self:
        named = values.view(cls)
        named._columns = columns
        return named

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return np.asarray(self)[key]
        if key not in self._columns:
            raise KeyError(f"there is no input named {key!r}, only {list(self._columns)}")
        return np.asarray(self)[..., self._columns[key]][()]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


class ReadsByName:
    """A function of the inputs that is given them by name, as arguments or as ``x["name"]``."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str]) -> None:
        self._function = function
        self._columns = {name: column for column, name in enumerate(names)}
        self._keywords = _input_keywords(function, names)

    def __call__(self, values: Floats) -> Any:
        named = NamedValues.of(values, self._columns)
        if self._keywords is None:
            return self._function(named)
        return self._function(**{name: named[name] for name in self._keywords})


def _input_keywords(function: Callable[..., Any], names: Sequence[str]) -> Sequence[str] | None:
    """The inputs that are its arguments; None if it takes them all as one array."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # written in C
        return None
    parameters = signature.parameters.values()
    ordinary = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    keywords = [each.name for each in ordinary if each.name in names]
    try:
        signature.bind(None)
        # f(load, factor=2) with both among the inputs cannot mean the whole array by "load".
        if len(keywords) < 2 or ordinary[0].name not in names:
            return None
    except TypeError:
        pass
    needed = [each.name for each in ordinary if each.default is each.empty]
    if unknown := [name for name in needed if name not in names]:
        raise TypeError(
            f"the score takes {needed}, but there is no input named {unknown[0]!r}, only "
            f"{list(names)}. It must take one array, or inputs by their names"
        )
    return names if any(each.kind is each.VAR_KEYWORD for each in parameters) else keywords
