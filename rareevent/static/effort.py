"""The calls that one stage of the pilot may spend."""

from dataclasses import dataclass

import numpy as np

from rareevent.static.normal_space.moves import symmetries
from rareevent.static.normal_space.normal_problem import Move, NormalProblem
from rareevent.static.tuning import Tuning


@dataclass(frozen=True)
class Effort:
    """Mechanisms are sized by ``calls``, and none takes the problem's count past ``limit``."""

    problem: NormalProblem
    calls: int
    limit: int
    tuning: Tuning
    rng: np.random.Generator

    def take(self, share: float = 1.0) -> int:
        """That share of the effort, or what is left."""
        return int(max(min(share * self.calls, self.limit - self.problem.calls), 0))

    @property
    def jumps(self) -> tuple[Move, ...]:
        is_useful = self.tuning.symmetries and self.problem.dimension > 1
        return (*(symmetries(self.problem) if is_useful else ()), *self.problem.moves)
