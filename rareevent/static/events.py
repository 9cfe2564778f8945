"""Events built from bounds on functions, by union and intersection."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rareevent.arguments import as_number, check_callable
from rareevent.arrays import Floats, Ints
from rareevent.static.calls.evaluator import Evaluator, Function, as_floats


@dataclass(frozen=True)
class Maximum:
    """A score: the largest column of ``responses(x)``, which has shape (n, m).

    The columns are a model's responses at each time step, slip surface, cell or code word, up to
    10,000 of them. ``probability`` finds where each one reaches the threshold, and so samples every
    mode at once. With ``vectorized=False`` the function takes one point, and returns shape (m,).
    """

    responses: Function

    def __post_init__(self) -> None:
        check_callable("responses", self.responses)

    def __call__(self, values: Floats) -> Floats:
        responses = as_floats(self.responses(values))
        return responses.max(axis=-1) if responses.ndim == np.ndim(values) else responses


@dataclass(frozen=True)
class _Bound:
    """``sign * (function(x) - limit) >= 0``."""

    function: Function
    limit: float
    sign: float


@dataclass(frozen=True, init=False)
class Event:
    """The event ``at_least <= function(x) <= at_most``; either bound may be left out.

    Combine events with ``|`` (union, a series system) and ``&`` (intersection, a parallel one),
    and pass the result to ``probability`` as its score, with no threshold. The score is then the
    margin by which the event occurs, which is also what calling the event returns. A function
    that appears several times is called once for each point.
    """

    parts: tuple["Event | _Bound", ...]
    needs_all: bool

    def __init__(
        self, function: Function, *, at_least: float | None = None, at_most: float | None = None
    ) -> None:
        check_callable("function", function)
        limits = {1.0: ("at_least", at_least), -1.0: ("at_most", at_most)}
        bounds = [
            _Bound(function, as_number(name, limit), sign)
            for sign, (name, limit) in limits.items()
            if limit is not None and limit != -sign * math.inf
        ]
        if not bounds or not all(math.isfinite(bound.limit) for bound in bounds):
            raise ValueError("an event needs a finite at_least, a finite at_most, or both")
        if bounds[0].limit > bounds[-1].limit:
            raise ValueError(f"at_least ({at_least}) is above at_most ({at_most})")
        self.__dict__.update(parts=tuple(bounds), needs_all=True)

    def __or__(self, other: "Event") -> "Event":
        return self._join(other, needs_all=False)

    def __and__(self, other: "Event") -> "Event":
        return self._join(other, needs_all=True)

    def __bool__(self) -> bool:
        raise TypeError("combine events with | and &, not with 'or' and 'and'")

    def __call__(self, values: Floats) -> Floats:
        return self.margins(Evaluator(self.functions)(np.asarray(values, dtype=np.float64)))

    @property
    def functions(self) -> list[Function]:
        return list({id(bound.function): bound.function for bound in self._bounds()}.values())

    @property
    def is_union(self) -> bool:
        return not self.needs_all

    def margins(self, outputs: Floats, units: Floats | None = None) -> Floats:
        """The margin, from one column for each of ``functions``, each measured in ``units``."""
        return self._reduce(self.member_margins(outputs, units))

    def member_margins(self, outputs: Floats, units: Floats | None = None) -> Floats:
        """The same for each of the events that this one joins: (n, parts)."""
        columns, signs, limits = self.bounds
        margins = signs * outputs[:, columns] - limits
        return self._fold(iter((margins if units is None else margins / units[columns]).T))

    def combine(self, margins: Floats) -> Floats:
        """The margin, from that of each of ``bounds``."""
        return self._reduce(self._fold(iter(margins.T)))

    @cached_property
    def bounds(self) -> tuple[Ints, Floats, Floats]:
        """Each bound holds where ``sign * outputs[column] >= limit``."""
        places = {id(function): column for column, function in enumerate(self.functions)}
        rows = [(places[id(x.function)], x.sign, x.sign * x.limit) for x in self._bounds()]
        columns, signs, limits = map(np.array, zip(*rows, strict=True))
        return columns, signs, limits

    def _fold(self, margins: Iterator[Floats]) -> Floats:
        return np.transpose(
            [
                x._reduce(x._fold(margins)) if isinstance(x, Event) else next(margins)
                for x in self.parts
            ]
        )

    def _reduce(self, margins: Floats) -> Floats:
        return margins.min(axis=1) if self.needs_all else margins.max(axis=1)

    def _bounds(self) -> Iterator[_Bound]:
        for part in self.parts:
            yield from part._bounds() if isinstance(part, Event) else [part]

    def _join(self, other: Any, needs_all: bool) -> "Event":
        if not isinstance(other, Event):
            raise TypeError(
                f"an event combines only with another Event, got {type(other).__name__}"
            )
        # Flattened, so that a system of thousands of members does not nest as deep.
        parts = [
            part
            for event in (self, other)
            for part in (event.parts if event.needs_all == needs_all else [event])
        ]
        joined = object.__new__(Event)
        joined.__dict__.update(parts=tuple(parts), needs_all=needs_all)
        return joined


def typical_spreads(outputs: Floats) -> Floats:
    """A unit for each column, so that a member in pascals does not drown one in metres."""
    spreads = np.ones(outputs.shape[1])
    for column, values in enumerate(outputs.T):
        if len(finite := values[np.isfinite(values)]):
            low, high = np.quantile(finite, [0.1, 0.9])
            spreads[column] = (high - low) or np.ptp(finite) or 1.0
    return spreads
