"""All that ``solve`` knows of a problem: a score of independent standard normal variables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.normal_space.discrete import DiscreteSteps

# Gives a proposal for each row, and is reversible for the standard normal law.
Move = Callable[[Floats, np.random.Generator], Floats]

CHUNK_FLOATS = 2_000_000


@dataclass(frozen=True)
class Outcomes:
    """What the model said about some points."""

    scores: Floats
    payoffs: Floats  # what is averaged: 1 in the event and 0 outside, unless it is an expectation
    failed: Bools


class NormalProblem(ABC):
    """Scores points, and counts the calls. A *hit* is a point with ``score >= threshold``.

    A subclass gives ``_scores``. It may add ``moves`` for the particles, ``families`` of proposals
    (see ``proposals.families``), the ``step_edges`` at which each discrete coordinate changes its
    value, and ``member_margins`` if the event ``is_union``.
    """

    moves: Sequence[Move] = ()
    families: Sequence[Any] = ()
    is_union = False
    is_probability = True
    seeks_threshold = False  # a mean with no event: the score is the size of the payoff

    def __init__(self, dimension: int, threshold: float, budget: int) -> None:
        self.dimension, self.threshold, self.budget = dimension, threshold, budget
        self.calls = 0
        self.step_edges: dict[int, Floats] = {}
        self.known_hits: Floats = np.empty((0, dimension))  # paid for before; for the pilot only

    @abstractmethod
    def _scores(self, points: Floats, built: bool) -> Floats: ...

    @property
    def remaining(self) -> int:
        return self.budget - self.calls

    @property
    def seconds_a_call(self) -> float:
        """The model's own pace so far. Unless it is known, a default budget is never raised."""
        return math.inf

    @cached_property
    def steps(self) -> DiscreteSteps:
        return DiscreteSteps.of(self.step_edges)

    @property
    def chunk_rows(self) -> int:
        """The most points to hold at once."""
        return max(CHUNK_FLOATS // self.dimension, 256)

    def scores(self, points: Floats, *, built: bool = False) -> Floats:
        """Scores to steer by. ``built`` points were not drawn, so the model may fail on them."""
        self.calls += len(points)
        size = self.chunk_rows
        parts = [self._scores(points[i : i + size], built) for i in range(0, len(points), size)]
        return np.concatenate([np.empty(0), *parts])

    def hits(self, points: Floats, *, built: bool = False) -> Bools:
        return self.scores(points, built=built) >= self.threshold

    def calibrate(self, plain_points: Floats) -> Floats:
        """The scores of a plain sample, from which a problem may take the units to steer by."""
        return self.scores(plain_points)

    def evaluate(self, points: Floats) -> Outcomes:
        """For the draws of a proposal."""
        scores = self.scores(points)
        payoffs = (scores >= self.threshold).astype(np.float64)
        return Outcomes(scores, payoffs, np.zeros(len(scores), dtype=bool))

    def propose(
        self, points: Floats, proposals: Floats, level: float, rng: np.random.Generator
    ) -> Bools:
        """Overwrite some proposals by moves that are reversible above ``level``; say which."""
        return np.zeros(len(points), dtype=bool)

    def member_margins(self, points: Floats, members: Ints | None = None) -> Floats:
        """A column for each member of a union, which occurs where that is 0 or more.

        With ``members``, only that one for each point.
        """
        raise NotImplementedError

    def check_failures(self, log_weights: Floats, paying: Bools, failed: Bools) -> None:  # noqa: B027
        """Raise an error if failed runs, passed over so far, carry weight in this final sample."""


class FunctionProblem(NormalProblem):
    """``P(score(U) >= threshold)`` for a function of (n, dimension) normal points."""

    def __init__(
        self, score: Callable[[Floats], Floats], dimension: int, threshold: float, budget: int
    ) -> None:
        super().__init__(dimension, threshold, budget)
        self._score = score

    def _scores(self, points: Floats, built: bool) -> Floats:
        return self._score(points)
