"""The two particle routes to the event. Both are subset simulation, on different ladders.

*Rising levels* (Au and Beck, 2001) raises the level of the score. *Annealed inputs* keeps the
event and narrows the inputs, from a law under which it is common to their own. It ignores the
score's value, so a flat or misleading score does it no harm.

The pilot adapts levels and moves as it goes. Repeated with those frozen, a run is unbiased.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.smc.levels import next_level
from rareevent.smc.model import Selection, simulate
from rareevent.smc.subset_simulation import SubsetSimulation
from rareevent.static.normal_space.discrete import draw_between
from rareevent.static.normal_space.moves import Kernel
from rareevent.static.normal_space.normal_problem import Move, NormalProblem

CHAIN_LENGTH = 10  # also the factor by which each level is rarer than the last
_PLATEAU_PATIENCE = 2
_MOST_LEVELS = 500
_TOP = 1.2  # of the annealed ladder. Everything from 1 up stands for the inputs' own law.


@dataclass(frozen=True)
class RisingLevels:
    """A state is a point, and its height is the score there. ``scale`` widens the inputs."""

    problem: NormalProblem
    scale: float = 1.0
    bottom = -math.inf
    log_factor = 0.0  # of the event's probability over that of the top level

    @property
    def top(self) -> float:
        return self.problem.threshold

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        states = normal_points(count, self.problem.dimension, rng)
        return states, self.problem.scores(self.scale * states)

    def points(self, states: Floats, heights: Floats) -> Floats:
        return self.scale * states

    def heights(
        self, states: Floats, before: Floats, level: float, step: float, rng: np.random.Generator
    ) -> Floats:
        """The heights of proposed states."""
        return self.problem.scores(self.scale * states)

    def refresh(
        self, states: Floats, heights: Floats, level: float, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """A move that needs no call."""
        return states, heights


@dataclass(frozen=True)
class AnnealedInputs(RisingLevels):
    """A height ``t`` is uniform from ``1 / scale`` up, and its point is ``state / min(t, 1)``.

    Outside the event the height is ``-inf``. So each level is a narrower law, within the event.
    """

    @property
    def top(self) -> float:
        return 1.0

    @property
    def bottom(self) -> float:  # type: ignore[override]
        return 1 / self.scale

    @property
    def log_factor(self) -> float:  # type: ignore[override]
        return math.log((_TOP - self.bottom) / (_TOP - 1))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        states = normal_points(count, self.problem.dimension, rng)
        return states, self._within(states, rng.uniform(self.bottom, _TOP, count))

    def points(self, states: Floats, heights: Floats) -> Floats:
        return states / np.minimum(heights, 1)[:, None]

    def heights(
        self, states: Floats, before: Floats, level: float, step: float, rng: np.random.Generator
    ) -> Floats:
        return self._within(states, self._nudged(before, level, level * step**2 / 2, rng))

    def refresh(
        self, states: Floats, heights: Floats, level: float, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Keep each point, and change the law that it is taken to come from.

        Of a discrete input only the value is kept, so that its place within the step is no drag.
        """
        points, steps = self.points(states, heights), self.problem.steps
        lows, highs, signs = steps.ends(steps.cells(points))
        squares = np.square(np.delete(points, steps.columns, axis=1)).sum(axis=1)

        def log_densities(heights: Floats) -> Floats:
            t = np.minimum(heights, 1)
            masses = special.ndtr(t[:, None] * highs) - special.ndtr(t[:, None] * lows)
            smooth = (points.shape[1] - len(steps.columns)) * np.log(t) - t**2 * squares / 2
            return smooth + np.log(masses + 1e-300).sum(axis=1)

        current = log_densities(heights)
        for size in (min(level / math.sqrt(points.shape[1]), 0.2), 0.06 * level, 0.06 * level):
            trials = self._nudged(heights, level, size, rng)
            proposed = log_densities(trials)
            accepted = proposed - current > -rng.exponential(size=len(trials))
            heights, current = np.where(accepted, [trials, proposed], [heights, current])
        t = np.minimum(heights, 1)[:, None]
        states = points * t
        states[:, steps.columns] = signs * draw_between(t * lows, t * highs, rng)
        return states, heights

    def _within(self, states: Floats, heights: Floats) -> Floats:
        return np.where(self.problem.hits(self.points(states, heights)), heights, -math.inf)

    def _nudged(
        self, heights: Floats, level: float, size: float, rng: np.random.Generator
    ) -> Floats:
        """A symmetric step, reflected at the level and at the top."""
        width = _TOP - level
        return _TOP - np.abs((rng.normal(heights - level, size) % (2 * width)) - width)


@dataclass(frozen=True)
class Stage:
    """A population as it met a level."""

    level: float
    heights: Floats
    families: Floats  # for each particle, the number of its first ancestor

    @property
    def share(self) -> float:
        return float(np.mean(self.heights >= self.level))


@dataclass
class ParticleRun:
    """One run up a ladder. It adapts, unless it is given the ``schedule`` of another."""

    ladder: RisingLevels
    kernel: Kernel
    schedule: "ParticleRun | None" = None
    stages: list[Stage] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)  # as tuned within each level
    states: Floats = field(default_factory=lambda: np.empty((0, 0)))  # of the last stage

    @classmethod
    def on(cls, ladder: RisingLevels, jumps: Sequence[Move]) -> "ParticleRun":
        return cls(ladder, Kernel.untuned(ladder.problem, jumps))

    @property
    def arrived(self) -> bool:
        return self.stages[-1].level >= self.ladder.top and self.stages[-1].share > 0

    @property
    def log_probabilities(self) -> Floats:
        """Of reaching each level."""
        with np.errstate(divide="ignore"):
            return np.cumsum(np.log([stage.share for stage in self.stages]))

    @property
    def log_probability(self) -> float:
        return float(self.log_probabilities[-1]) + self.ladder.log_factor

    @property
    def log_variance(self) -> float:
        """About the variance of that log, from the spread between the chains of each level.

        Chains that end near where they began pass their luck on, which doubles it or so.
        """
        total = 0.0
        for stage in self.stages:
            shares = np.mean(stage.heights.reshape(-1, CHAIN_LENGTH) >= stage.level, axis=1)
            total += shares.var() / shares.mean() ** 2 / len(shares)
        return 2 * total

    def error(self, calls: int) -> float:
        """The relative error to expect of the same run on so many calls."""
        return math.sqrt(self.log_variance * len(self.stages) * len(self.states) / calls)

    @property
    def survivors(self) -> Floats:
        """The points of the last stage that passed its level."""
        last = self.stages[-1]
        alive = last.heights >= last.level
        return self.ladder.points(self.states[alive], last.heights[alive])

    def run(
        self,
        size: int,
        rng: np.random.Generator,
        until: Callable[["ParticleRun"], bool] = lambda run: False,
        first: tuple[Floats, Floats] | None = None,
    ) -> "ParticleRun":
        """Climb with ``size`` particles until the top, a plateau, or ``until``."""

        def draw(count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
            states, heights = first or self.ladder.draw(count, rng)
            return np.column_stack([states, np.arange(count)]), heights

        def finished() -> bool:
            return bool(self.stages) and (self.arrived or self._is_stalled() or until(self))

        model = SubsetSimulation(draw, self._meet_level, self._regrow).model(_MOST_LEVELS)
        simulate(model, size, Selection("systematic"), rng, finished=finished)
        return self

    def _is_stalled(self) -> bool:
        if self.schedule is not None:
            return len(self.stages) == len(self.schedule.stages)
        lately = self.stages[-_PLATEAU_PATIENCE:]
        return len(lately) == _PLATEAU_PATIENCE and all(stage.share == 1 for stage in lately)

    def _meet_level(self, index: int, tagged: Floats, heights: Floats) -> float:
        if self.schedule is None:
            level = max(_choose_level(heights, self.ladder.top), self.ladder.bottom)
        else:
            level = self.schedule.stages[index].level
        self.states = tagged[:, :-1]
        self.stages.append(Stage(level, heights.copy(), tagged[:, -1].copy()))
        return level

    def _regrow(
        self, level: float, tagged: Floats, heights: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """A few of the selected particles start chains, all of whose states are kept."""
        seeds = slice(rng.integers(CHAIN_LENGTH), None, CHAIN_LENGTH)
        if self.schedule is not None:
            self.kernel = self.schedule.kernels[len(self.kernels)]
        states, heights = self.walk(tagged[seeds, :-1], heights[seeds], level, rng)
        self.kernels.append(self.kernel)
        return np.column_stack([states, tagged[seeds, -1].repeat(CHAIN_LENGTH)]), heights

    def walk(
        self, states: Floats, heights: Floats, level: float, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The states of a Metropolis chain from each start, chain by chain, with their heights."""
        history = []
        for _ in range(CHAIN_LENGTH):
            proposals, kinds = self.kernel.propose(states, rng)
            if self.ladder.scale == 1:
                kinds[self.ladder.problem.propose(states, proposals, level, rng)] = -1
            reached = self.ladder.heights(proposals, heights, level, self.kernel.step, rng)
            accepted = reached >= level
            proposals[~accepted], reached[~accepted] = states[~accepted], heights[~accepted]
            states, heights = self.ladder.refresh(proposals, reached, level, rng)
            history.append((states, heights))
            if self.schedule is None:
                self.kernel = self.kernel.tuned(kinds, accepted)
        all_states, all_heights = (np.stack(each, axis=1) for each in zip(*history, strict=True))
        return all_states.reshape(all_heights.size, -1), all_heights.ravel()


def walk_in_event(
    problem: NormalProblem, hits: Floats, kernel: Kernel, rng: np.random.Generator
) -> Floats:
    """The states of a chain from each hit, chain by chain."""
    level = problem.threshold
    run = ParticleRun(RisingLevels(problem), kernel)
    return run.walk(hits, np.full(len(hits), level), level, rng)[0]


def _choose_level(heights: Floats, top: float) -> float:
    level = next_level(heights, len(heights) // CHAIN_LENGTH, top)
    above = np.mean(heights >= level)
    if above == 1:
        return level
    # Where heights are tied, few or none may lie above the tie, and it is the better level itself.
    tie = float(heights[heights < level].max())
    is_nearer = above * np.mean(heights >= tie) * CHAIN_LENGTH**2 < 1
    if not above or (is_nearer and tie > heights.min() and above < 0.05):
        return tie
    return level
