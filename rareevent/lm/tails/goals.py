"""Where in the range of the score the particles should end up."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.tails.trace import Trace

_GRID_SIZE = 256
_LARGEST_LATTICE = 640
_SMALLEST_TAIL = 1e-250


@dataclass(frozen=True)
class Goal:
    """Reward a final score by its rarity, out to ``high`` and, if given, down to ``low``.

    At a ``sharpness`` of 1 each decade of rarity gets the same number of particles, which suits
    learning and histograms. Larger values send most of them all the way. Rarity beyond ``depth``
    earns no more. A ``strict`` goal lies just above ``high``.
    """

    high: float
    low: float | None = None
    strict: bool = False
    sharpness: float = 1.0
    depth: float = _SMALLEST_TAIL

    def reward(self, grid: "Grid", law: Floats) -> Floats:
        """The reward at each grid point, at most 1, where the final score has this law."""
        slack = 1e-3 * grid.step
        high = self.high + slack if self.strict else self.high - slack
        tail = self._upper_tail(law, int(np.searchsorted(grid.points, high)))
        if self.low is not None:
            aim = int(np.searchsorted(-grid.points[::-1], -self.low - slack))
            tail = np.minimum(tail, self._upper_tail(law[::-1], aim)[::-1])
        return np.maximum((tail.min() / tail) ** self.sharpness, _SMALLEST_TAIL)

    def _upper_tail(self, law: Floats, aim: int) -> Floats:
        tail = np.cumsum(law[::-1])[::-1] / law.sum() if law.any() else np.ones(len(law))
        floor = max(tail[min(aim, len(law) - 1)], tail[tail > 0].min(), self.depth)
        return np.maximum(tail, floor)


@dataclass(frozen=True)
class Grid:
    """Evenly spaced running scores."""

    first: float
    step: float
    size: int

    @classmethod
    def covering(cls, trace: Trace, goal: Goal) -> Self:
        """A grid over typical scores and the goal; the scores' own lattice if they have one."""
        seen = np.concatenate([trace.running, trace.arrivals])
        least, low, high, most = np.quantile(seen, [0, 0.002, 0.998, 1])
        # A goal out of sight is approached in stages, so that the grid stays fine enough.
        sight = 3 * (most - least) or 1.0
        ends = [goal.high] if goal.low is None else [goal.low, goal.high]
        aims = np.clip(ends, least - sight, most + sight)
        if goal.low is not None:
            low = np.median(seen)
        low, high = min(low, trace.running[0], aims[0]), max(trace.running[0], aims[-1])
        margin = 0.25 * (high - low) or sight / 3
        low, high = low - margin, high + margin
        unit = _lattice_unit(seen, (high - low) / _LARGEST_LATTICE)
        if unit is None:
            step = (high - low) / (_GRID_SIZE - 1)
            return cls(aims[-1] - step * math.ceil((aims[-1] - low) / step), step, _GRID_SIZE)
        first = least + unit * (math.floor((low - least) / unit) - 1)
        return cls(first, unit, math.ceil((high - first) / unit) + 2)

    @property
    def points(self) -> Floats:
        return self.first + self.step * np.arange(self.size)

    def locate(self, scores: Floats) -> Ints:
        """The nearest grid points."""
        return np.rint(np.clip((scores - self.first) / self.step, 0, self.size - 1)).astype(
            np.int64
        )


def _lattice_unit(scores: Floats, finest: float) -> float | None:
    """The spacing of a lattice that holds all the scores, unless it is under ``finest``."""
    gaps = np.diff(np.unique(scores))
    gaps = gaps[gaps > 1e-6 * finest]
    if len(gaps) == 0 or gaps.min() < finest:
        return None
    multiples = gaps / gaps.min()
    return float(gaps.min()) if np.abs(multiples - np.rint(multiples)).max() < 1e-4 else None
