"""Where in the range of the score the particles should end up."""

from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.events.guided.grid import Grid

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

    @property
    def ends(self) -> list[float]:
        return [self.high] if self.low is None else [self.low, self.high]

    def reward(self, grid: Grid, law: Floats) -> Floats:
        """The reward at each grid point, at most 1, where the final score has this law."""
        slack = 1e-3 if self.strict else -1e-3
        tail = self._upper_tail(law, int(np.ceil(grid.place(self.high) + slack)))
        if self.low is not None:
            aim = grid.size - 1 - int(grid.place(self.low))
            tail = np.minimum(tail, self._upper_tail(law[::-1], aim)[::-1])
        return np.maximum((tail.min() / tail) ** self.sharpness, _SMALLEST_TAIL)

    def _upper_tail(self, law: Floats, aim: int) -> Floats:
        tail = np.cumsum(law[::-1])[::-1] / law.sum() if law.any() else np.ones(len(law))
        floor = max(tail[np.clip(aim, 0, len(law) - 1)], tail[tail > 0].min(), self.depth)
        return np.maximum(tail, floor)
