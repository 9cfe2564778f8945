"""Splitting as a Feynman-Kac model: kill what misses the level, then move the rest within it."""

import math
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats
from rareevent.smc.genealogy import Record, record_run
from rareevent.smc.levels import next_level
from rareevent.smc.loop import States
from rareevent.smc.model import FeynmanKac, Selection, draw_states, simulate
from rareevent.static.named.splitting_moves import Mutation, Space


@dataclass(frozen=True)
class FixedLevels:
    levels: Floats

    @property
    def threshold(self) -> float:
        return float(self.levels[-1])

    @property
    def most_levels(self) -> int:
        return len(self.levels)

    def level(self, index: int, scores: Floats) -> float:
        return float(self.levels[index])


@dataclass(frozen=True)
class AdaptiveLevels:
    threshold: float
    survivors: int
    most_levels: int

    def level(self, index: int, scores: Floats) -> float:
        # The last level allowed is the event itself, so the estimate is never that of another.
        if index + 1 == self.most_levels:
            return self.threshold
        return next_level(scores, self.survivors, self.threshold)


LevelRule = FixedLevels | AdaptiveLevels


class _Ladder:
    """The model's functions, and what they note on the way. A particle is a state and its score.

    Step 0 is the whole space, and step 1 tests the first level with no move before it.
    """

    def __init__(self, space: Space, rule: LevelRule) -> None:
        self._space, self._rule = space, rule
        self.levels: list[float] = []
        self.moved: list[float] = []
        self.mutation = Mutation(space, tunes=isinstance(rule, AdaptiveLevels))

    def initial(self, count: int, rng: np.random.Generator) -> States:
        states = draw_states("inputs", self._space.draw, count, rng)
        return _pack(states, self.mutation.scores(states))

    def transition(self, step: int, previous: States, rng: np.random.Generator) -> States:
        if step == 1:
            return previous
        before = previous["state"]
        states, scores = self.mutation(self.levels[-1], before, previous["score"], rng)
        self.moved.append(float((states != before).reshape(len(states), -1).any(axis=1).mean()))
        return _pack(states, scores)

    def log_potential(self, step: int, previous: States, particles: States) -> Floats:
        if step == 0:
            return np.zeros(len(particles))
        self.levels.append(self._rule.level(step - 1, particles["score"]))
        return np.where(particles["score"] >= self.levels[-1], 0.0, -math.inf)

    def finished(self) -> bool:
        return self.levels[-1:] == [self._rule.threshold]


def _pack(states: States, scores: Floats) -> States:
    particles = np.empty(len(states), [("state", states.dtype, states.shape[1:]), ("score", float)])
    particles["state"], particles["score"] = states, scores
    return particles


def climb(
    space: Space,
    rule: LevelRule,
    particles: int,
    selection: Selection,
    kept: int,
    keep_history: bool,
    rng: np.random.Generator,
) -> Record:
    """One run of splitting, with its particles in the user's units."""
    ladder = _Ladder(space, rule)
    model = FeynmanKac(
        ladder.initial, ladder.transition, ladder.log_potential, rule.most_levels + 1
    )
    population, trace, history = simulate(
        model, particles, selection, rng, keep_history=keep_history, finished=ladder.finished
    )
    record = record_run(population, trace, selection, kept, rng)
    if history:
        stages = history["state_history"]["state"]
        history["state_history"] = np.stack([space.to_values(stage.copy()) for stage in stages])
    final = record["states"]
    return (
        record
        | history
        | {
            "states": space.to_values(final["state"].copy()),
            "scores": final["score"].copy(),
            "levels": np.array(ladder.levels),
            "moved": np.array(ladder.moved),
            "calls": ladder.mutation.calls,
        }
    )
