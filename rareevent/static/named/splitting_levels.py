"""One run of splitting by name, on fixed or adaptive levels."""

from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats
from rareevent.smc.genealogy import Record, record_run
from rareevent.smc.levels import next_level
from rareevent.smc.loop import States
from rareevent.smc.model import Selection, draw_states, simulate
from rareevent.smc.subset_simulation import Scored, SubsetSimulation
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


def split_once(
    space: Space,
    rule: LevelRule,
    particles: int,
    selection: Selection,
    kept: int,
    keep_history: bool,
    rng: np.random.Generator,
) -> Record:
    """One run of splitting, with its particles in the user's units."""
    mutation, moved = Mutation(space, tunes=isinstance(rule, AdaptiveLevels)), []

    def draw(count: int, rng: np.random.Generator) -> Scored:
        states = draw_states("inputs", space.draw, count, rng)
        return states, mutation.scores(states)

    def mutate(level: float, before: States, scores: Floats, rng: np.random.Generator) -> Scored:
        states, scores = mutation(level, before, scores, rng)
        moved.append((states != before).reshape(len(states), -1).any(axis=1).mean())
        return states, scores

    subsets = SubsetSimulation(draw, lambda index, _, scores: rule.level(index, scores), mutate)
    population, trace, history = simulate(
        subsets.model(rule.most_levels),
        particles,
        selection,
        rng,
        keep_history=keep_history,
        finished=lambda: subsets.levels[-1:] == [rule.threshold],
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
            "levels": np.array(subsets.levels),
            "moved": np.array(moved),
            "calls": mutation.calls,
        }
    )
