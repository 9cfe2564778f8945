"""Moves that leave the inputs' law invariant. Splitting keeps those that stay in the level."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rareevent.arguments import as_count, as_number, as_positive
from rareevent.arrays import Floats
from rareevent.smc.levels import crank_nicolson
from rareevent.smc.loop import States

LogDensity = Callable[[States], Floats]
Proposal = Callable[[States, np.random.Generator], tuple[States, Floats]]

_SMALLEST_SHARE = 0.1  # of the largest step
_AIMED_ACCEPTANCE = 0.35


@dataclass(frozen=True, kw_only=True)
class Move(ABC):
    """A Metropolis-Hastings proposal, tried ``sweeps`` times at each level."""

    sweeps: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "sweeps", as_count("sweeps", self.sweeps))

    @abstractmethod
    def propose(self, states: States, rng: np.random.Generator) -> tuple[States, Floats]:
        """New states, and for each the log of its acceptance ratio under the inputs' law."""

    def tuned(self, acceptance: float) -> Self:
        """The move for the next sweep. Only adaptive splitting asks, since tuning adds bias."""
        return self


@dataclass(frozen=True, kw_only=True)
class CrankNicolson(Move):
    """The preconditioned Crank-Nicolson move (Cotter et al., 2013), in standard normal space.

    It serves any ``scipy.stats`` inputs, and does not slow down as their number grows. Without a
    ``step_size``, each proposal draws its own from the decade below ``largest_step``, which suits
    wide and narrow levels alike. Adaptive splitting tunes that limit as it goes.
    """

    step_size: float | None = None
    largest_step: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("step_size", "largest_step"):
            if (size := getattr(self, name)) is not None and not 0 < as_number(name, size) <= 1:
                raise ValueError(f"{name} must be above 0 and at most 1, got {size}")

    def propose(self, states: States, rng: np.random.Generator) -> tuple[States, Floats]:
        count = len(states)
        step_size = self.step_size or self.largest_step * _SMALLEST_SHARE ** rng.random((count, 1))
        return crank_nicolson(states, step_size, rng), np.zeros(count)

    def tuned(self, acceptance: float) -> Self:
        step = self.largest_step * math.exp(2 * (acceptance - _AIMED_ACCEPTANCE))
        return replace(self, largest_step=min(max(step, 1e-300), 1.0))


@dataclass(frozen=True, kw_only=True)
class Metropolis(Move):
    """A Metropolis-Hastings move in the user's units.

    ``log_density`` is that of the inputs, up to a constant; it is needed only when they are given
    as a sampler. The default proposal is a Gaussian step of ``step_size``. Another is a function
    ``proposal(states, rng)`` that returns new states and log q(old | new) - log q(new | old).
    """

    step_size: float = 1.0
    log_density: LogDensity | None = None
    proposal: Proposal | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        as_positive("step_size", self.step_size)

    def propose(self, states: States, rng: np.random.Generator) -> tuple[States, Floats]:
        if self.log_density is None:
            raise ValueError("Metropolis needs the inputs' log_density")
        if self.proposal is None:
            proposed = states + self.step_size * rng.standard_normal(states.shape)
            log_hastings = np.zeros(len(states))
        else:
            proposed, log_hastings = self.proposal(states.copy(), rng)
        change = np.reshape(self.log_density(proposed) - self.log_density(states), len(states))
        return proposed, change + log_hastings
