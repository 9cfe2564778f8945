"""Knowing laws, functions and tasks by what they do, in a way that survives rounding."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from rareevent.stats.provenance import Signature, agree

Fact = str | float

_LEVELS = np.array([0.001, 0.05, 0.25, 0.5, 0.75, 0.95, 0.999])


def function_signature(probe: Callable[[], ArrayLike]) -> Signature | None:
    """What ``probe`` gives, unless it fails or gives something else a second time."""
    try:
        first, second = (np.ravel(np.asarray(probe(), dtype=np.float64)) for _ in range(2))
    except Exception:  # its arguments are made up, so the function owes them no answer
        return None
    same = first.shape == second.shape and agree(first, second).all()
    return ("", first.tolist()) if same else None


def law_signature(setting: Any) -> Signature | None:
    """The parameters or quantiles of the laws in a setting, if it holds laws and no function."""
    known: dict[int, list[Fact] | None] = {}
    laws = []  # also keeps them alive, so that no id is used twice

    def facts(value: Any) -> Iterator[Fact]:
        if id(value) not in known and (found := _law_facts(value)) is not None:
            known[id(value)] = found
            laws.append(value)
        if id(value) in known:
            yield from known[id(value)] or ()
        elif hasattr(value, "describe"):
            yield from facts(value.describe())
        elif callable(value):
            raise _HoldsFunctionError
        else:
            yield from _data_facts(value, facts)

    try:
        signature = _signature(facts(setting))
    except _HoldsFunctionError:
        return None
    return signature if laws else None


def task_signatures(function: Callable[..., Any], tasks: Iterable[Any]) -> list[Signature]:
    """The sizes, arrays and generators that decide each task's output.

    The user's own objects are left out: the checkpoint's header and a repeated task cover them.
    """
    known: dict[int, tuple[Any, list[Fact]]] = {}

    def facts(value: Any) -> Iterator[Fact]:
        if isinstance(value, partial):
            yield from facts((value.func, value.args, value.keywords))
        elif isinstance(value, MethodType):
            yield from facts(value.__self__)
        elif isinstance(value, np.random.Generator):
            yield str(value.bit_generator.state)
        elif isinstance(value, FunctionType) or hasattr(value, "describe"):
            return
        elif type(value).__module__.startswith("rareevent.") and hasattr(value, "__dict__"):
            if id(value) not in known:
                known[id(value)] = value, []  # ends a circle of references
                text, numbers = _signature(facts(_lasting_attributes(value)))
                known[id(value)] = value, [text, *numbers]
            yield from known[id(value)][1]
        else:
            yield from _data_facts(value, facts)

    return [_signature(facts((function, task))) for task in tasks]


class _HoldsFunctionError(Exception):
    pass


def _law_facts(law: Any) -> list[Fact] | None:
    if hasattr(law, "cov_object"):
        return [*_array_facts(law.mean), *_array_facts(law.cov)]
    if hasattr(law, "dist") and hasattr(law, "kwds"):  # a frozen scipy.stats distribution
        family: Any = law.dist
        if type(getattr(stats, family.name, None)) is not type(law.dist):
            return _quantile_facts(law, law.ppf, law.sf)
        names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = {"loc": 0, "scale": 1} | dict(zip(names, law.args, strict=False)) | law.kwds
        return [family.name, *(f"{x:.10g}" for name in names for x in np.ravel(given[name]))]
    if hasattr(law, "ppf"):
        return _quantile_facts(law, law.ppf, law.sf)
    if hasattr(law, "icdf"):
        return _quantile_facts(law, law.icdf, law.ccdf)
    if hasattr(law, "log_density") and not type(law).__module__.startswith("rareevent."):
        values = law.sample(8, np.random.default_rng(0))
        return [*_array_facts(values), *_array_facts(law.log_density(values))]
    return None


def _quantile_facts(
    law: Any, quantile: Callable[..., Any], above: Callable[..., Any]
) -> list[Fact]:
    # The quantiles of a discrete law hide its small masses, which the tail beyond each shows.
    with np.errstate(all="ignore"):
        levels = np.append(law.support(), quantile(_LEVELS))
        return np.append(levels, np.log(above(levels[2:]))).tolist()


def _data_facts(value: Any, facts: Callable[[Any], Iterator[Fact]]) -> Iterator[Fact]:
    match value:
        case None | str() | Enum():
            yield str(value)
        case int() | float() | np.number() | np.bool_():
            is_whole = math.isfinite(value) and value == int(value)
            yield str(int(value)) if is_whole else float(value)
        case np.ndarray() if not value.dtype.hasobject:
            yield from _array_facts(value)
        case Mapping():
            yield from facts(list(value.items()))
        case list() | tuple():
            yield f"{len(value)} items"
            for item in value:
                yield from facts(item)
        case _ if dataclasses.is_dataclass(value) and type(value).__module__.startswith(
            "rareevent"
        ):
            yield from facts(_lasting_attributes(value))


def _array_facts(values: ArrayLike) -> Iterator[Fact]:
    array = np.asarray(values)
    yield str(array.shape)
    if array.dtype.kind != "f":
        yield hashlib.sha256(array.tobytes()).hexdigest()
        return
    # Sums of like signs lose no digits, and uneven weights notice a change of order.
    finite = np.nan_to_num(array.ravel().astype(np.float64), nan=0, posinf=0, neginf=0)
    with np.errstate(over="ignore"):
        weighted = finite * (1 + np.arange(finite.size) * 0.618 % 1)
        yield from (float(np.abs(weighted).sum()), float(np.maximum(weighted, 0).sum()))


def _lasting_attributes(owner: Any) -> list[Any]:
    """Its public attributes. Private and cached ones fill up as tasks run, and not on a resume."""
    return [
        item
        for name, item in vars(owner).items()
        if name[0] != "_" and not isinstance(getattr(type(owner), name, None), cached_property)
    ]


def _signature(facts: Iterable[Fact]) -> Signature:
    texts, numbers = [], []
    for fact in facts:
        texts.append(fact if isinstance(fact, str) else "")
        if not isinstance(fact, str):
            numbers.append(fact)
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:32], numbers
