"""Subset simulation as a Feynman-Kac model: kill what misses a level, move the rest within it."""

import math
from collections.abc import Callable

import numpy as np

from rareevent.arrays import Floats
from rareevent.smc.loop import States
from rareevent.smc.model import FeynmanKac

Scored = tuple[States, Floats]


class SubsetSimulation:
    """The model's functions, and the levels that they pass. A particle is a state and its score.

    ``draw(count, rng)`` gives the first states with their scores, ``next_level(index, states,
    scores)`` each level, and ``mutate(level, states, scores, rng)`` moves within one. Step 0 is the
    whole space, and step 1 tests the first level with no move before it.
    """

    def __init__(
        self,
        draw: Callable[[int, np.random.Generator], Scored],
        next_level: Callable[[int, States, Floats], float],
        mutate: Callable[[float, States, Floats, np.random.Generator], Scored],
    ) -> None:
        self._draw, self._next_level, self._mutate = draw, next_level, mutate
        self.levels: list[float] = []

    def model(self, most_levels: int) -> FeynmanKac:
        return FeynmanKac(self._initial, self._transition, self._log_potential, most_levels + 1)

    def _initial(self, count: int, rng: np.random.Generator) -> States:
        return _pack(*self._draw(count, rng))

    def _transition(self, step: int, previous: States, rng: np.random.Generator) -> States:
        if step == 1:
            return previous
        return _pack(*self._mutate(self.levels[-1], previous["state"], previous["score"], rng))

    def _log_potential(self, step: int, previous: States, particles: States) -> Floats:
        if step == 0:
            return np.zeros(len(particles))
        self.levels.append(self._next_level(step - 1, particles["state"], particles["score"]))
        return np.where(particles["score"] >= self.levels[-1], 0.0, -math.inf)


def _pack(states: States, scores: Floats) -> States:
    particles = np.empty(len(states), [("state", states.dtype, states.shape[1:]), ("score", float)])
    particles["state"], particles["score"] = states, scores
    return particles
