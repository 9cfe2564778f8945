"""Subset simulation: a population that climbs through ever higher levels of the score."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.smc.levels import crank_nicolson, next_level
from rareevent.static.problem import StaticProblem

CHAIN_LENGTH = 10  # also the factor by which each level is rarer than the last
CLIMB_SHARE = 0.22  # of the effort
_PLATEAU_PATIENCE = 2
_LUCKY_SURVIVORS = 2
_THIN_STEP = 0.06
_DISAGREEMENT = 4.0  # in standard errors
# How much correlation within and between levels multiplies the variance of independent draws.
_VARIANCE_INFLATION = 6.0


@dataclass
class Climb:
    """A population distributed, roughly, as the inputs given the last of ``levels``."""

    points: Floats
    scores: Floats
    scale: float = 1.0  # the standard deviation of the normal law being conditioned
    levels: list[float] = field(default_factory=list)
    step_sizes: list[float] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)  # of reaching each level
    log_variance: float = 0.0  # a rough variance for the last of those
    chain_variance: float = 0.0  # the same from the spread of its chains, times their states
    arrived: bool = False
    stalled: bool = False
    lucky: bool = False  # a level was passed by so few that its probability may be far lower

    @property
    def log_probability(self) -> float:
        return self.log_probabilities[-1] if self.levels else 0.0

    @property
    def tolerance(self) -> float:
        """How far another estimate's log may lie from this one's by chance."""
        return _DISAGREEMENT * math.sqrt(self.log_variance)

    @property
    def call_variance(self) -> float:
        """The relative variance of splitting at these levels, times the calls that it takes."""
        return self.chain_variance * len(self.levels)

    @property
    def hits(self) -> Floats:
        return self.points if self.arrived else self.points[:0]

    @property
    def is_cramped(self) -> bool:
        """Whether the event is so thin that the chains hardly move along it."""
        return self.arrived and self.step_sizes[-1] < _THIN_STEP

    def ascend(
        self,
        problem: StaticProblem,
        allowance: float,
        rng: np.random.Generator,
        until: Callable[["Climb"], bool] | None = None,
    ) -> None:
        """Climb until the threshold, a plateau, or the end of ``allowance`` calls."""
        size, limit = len(self.scores), problem.calls + allowance
        flat_rounds = 0
        while not (self.arrived or self.stalled) and problem.calls + size <= limit:
            level = _choose_level(self.scores, problem.threshold)
            survivors = np.flatnonzero(self.scores >= level)
            self.arrived = level >= problem.threshold
            flat_rounds = flat_rounds + 1 if len(survivors) == size else 0
            self.stalled = flat_rounds > _PLATEAU_PATIENCE and not self.arrived
            if self.stalled:
                return
            self.log_probabilities.append(self.log_probability + math.log(len(survivors) / size))
            self.log_variance += _VARIANCE_INFLATION * (1 / len(survivors) - 1 / size)
            by_chain = (self.scores >= level).reshape(CHAIN_LENGTH, -1).mean(axis=0)
            self.chain_variance += CHAIN_LENGTH * by_chain.var() / by_chain.mean() ** 2
            self.lucky |= len(survivors) <= _LUCKY_SURVIVORS
            self.levels.append(level)
            seeds = np.resize(rng.permutation(survivors), size // CHAIN_LENGTH)
            self._regrow(problem, self.points[seeds], self.scores[seeds], rng)
            if until is not None and until(self):
                return

    def _regrow(
        self, problem: StaticProblem, points: Floats, scores: Floats, rng: np.random.Generator
    ) -> None:
        step_size = self.step_sizes[-1] if self.step_sizes else 0.6
        history = []
        for _ in range(CHAIN_LENGTH):
            points, scores, moved = move(
                problem, points, scores, self.levels[-1], step_size, rng, self.scale
            )
            # A thin event narrows tenfold at each level, and the steps have to keep up.
            gain = 0.8 if step_size > _THIN_STEP else 2.0
            step_size = min(step_size * math.exp(gain * (moved.mean() - 0.35)), 1.0)
            history.append((points, scores))
        self.step_sizes.append(step_size)
        self.points, self.scores = map(np.concatenate, zip(*history, strict=True))


def _choose_level(scores: Floats, threshold: float) -> float:
    level = next_level(scores, len(scores) // CHAIN_LENGTH, threshold)
    above = np.mean(scores >= level)
    if above == 1:
        return level
    # Where scores are tied, few or none may lie above the tie, and it is the better level itself.
    tie = float(scores[scores < level].max())
    is_nearer = above * np.mean(scores >= tie) * CHAIN_LENGTH**2 < 1
    return tie if not above or (is_nearer and tie > scores.min() and above < 0.05) else level


def move(
    problem: StaticProblem,
    points: Floats,
    scores: Floats,
    level: float,
    step_size: float | Floats,
    rng: np.random.Generator,
    scale: float = 1.0,
) -> tuple[Floats, Floats, Bools]:
    """One Metropolis step that keeps the normal law above ``level``; also says who moved.

    Most proposals are Crank-Nicolson steps. Some redraw a few coordinates outright, which mixes
    well when the event rests on few inputs or on discrete ones, and some shuffle or rotate the
    coordinates, which crosses between the modes of interchangeable inputs or of a time series.
    """
    count, dimension = points.shape
    steps = np.empty((count, 1))
    steps[:, 0] = step_size
    # A thin event is seldom equally thin everywhere.
    steps *= 10 ** np.where(steps < _THIN_STEP, rng.uniform(-0.7, 0.7, steps.shape), 0)
    proposals = crank_nicolson(points / scale, steps, rng) * scale
    if dimension > 3:
        kinds = rng.random(count)
        proposals[kinds > 0.95] = rng.permuted(points[kinds > 0.95], axis=1)
        rows = np.flatnonzero((kinds > 0.9) & (kinds <= 0.95))
        rolled = (np.arange(dimension) + rng.integers(1, dimension, (len(rows), 1))) % dimension
        proposals[rows] = points[rows[:, None], rolled]
        rows = np.flatnonzero(kinds < (0.45 if problem.is_staircase else 0.22))
        redrawn = rng.random((len(rows), dimension)) < np.maximum(steps[rows] ** 2, 2 / dimension)
        proposals[rows] = np.where(redrawn, rng.normal(0, scale, redrawn.shape), points[rows])
    proposed_scores = problem.scores(proposals)
    moved = proposed_scores >= level
    return (
        np.where(moved[:, None], proposals, points),
        np.where(moved, proposed_scores, scores),
        moved,
    )


def relax(problem: StaticProblem, hits: Floats, steps: int, rng: np.random.Generator) -> Floats:
    """Walk far-out hits towards the event's likely part: the later states, (states, chains, d)."""
    step_sizes, scores = np.full(len(hits), 0.4), np.full(len(hits), problem.threshold)
    history = []
    for _ in range(steps):
        hits, scores, moved = move(problem, hits, scores, problem.threshold, step_sizes, rng)
        step_sizes = np.minimum(step_sizes * np.exp(0.4 * (moved - 0.3)), 0.9)
        history.append(hits)
    return np.array(history[: -steps // 2 : -2])
