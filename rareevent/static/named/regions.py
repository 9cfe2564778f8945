"""Sets that state where an event lies, so that a proposal can be checked exactly."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_number
from rareevent.arrays import Bools, Floats


class Region(ABC):
    """A closed set of rows."""

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def contains(self, values: Floats) -> Bools: ...

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(value, vars(other)[name]) for name, value in vars(self).items()
        )


@dataclass(frozen=True, eq=False, init=False)
class Box(Region):
    """The rows with ``low <= x <= high`` in every coordinate. Limits may be infinite."""

    low: Floats
    high: Floats

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        limits = (np.array(limit, dtype=np.float64, ndmin=1) for limit in (low, high))
        low, high = np.broadcast_arrays(*limits)
        if low.ndim != 1 or not (low <= high).all():
            raise ValueError(f"a box needs low <= high in each coordinate, got {low} and {high}")
        object.__setattr__(self, "low", low.copy())
        object.__setattr__(self, "high", high.copy())

    @property
    def dimension(self) -> int:
        return len(self.low)

    def contains(self, values: Floats) -> Bools:
        return np.asarray(((values >= self.low) & (values <= self.high)).all(axis=1))


class Interval(Box):
    """The numbers from ``low`` to ``high``."""

    def __init__(self, low: float = -math.inf, high: float = math.inf) -> None:
        super().__init__(as_number("low", low), as_number("high", high))


@dataclass(frozen=True, eq=False, init=False)
class HalfSpace(Region):
    """The rows with ``x @ normal >= offset``."""

    normal: Floats
    offset: float

    def __init__(self, normal: ArrayLike, offset: float) -> None:
        normal = np.array(normal, dtype=np.float64, ndmin=1)
        finite = np.isfinite(normal).all() and math.isfinite(as_number("offset", offset))
        if normal.ndim != 1 or not (finite and normal.any()):
            raise ValueError("a half-space needs a finite, nonzero normal and a finite offset")
        object.__setattr__(self, "normal", normal)
        object.__setattr__(self, "offset", float(offset))

    @property
    def dimension(self) -> int:
        return len(self.normal)

    def contains(self, values: Floats) -> Bools:
        return values @ self.normal >= self.offset


@dataclass(frozen=True, eq=False, init=False)
class FiniteSet(Region):
    """The listed rows, or numbers, of a discrete space."""

    points: Floats

    def __init__(self, points: ArrayLike) -> None:
        points = np.array(points, dtype=np.float64, ndmin=1)
        if points.ndim > 2 or not (points.size and np.isfinite(points).all()):
            raise ValueError("a finite set needs one or more finite numbers, or rows of them")
        object.__setattr__(self, "points", np.unique(points.reshape(len(points), -1), axis=0))

    @property
    def dimension(self) -> int:
        return self.points.shape[1]

    def contains(self, values: Floats) -> Bools:
        _, labels = np.unique(np.vstack([self.points, values]), axis=0, return_inverse=True)
        return np.isin(labels[len(self.points) :], labels[: len(self.points)])
