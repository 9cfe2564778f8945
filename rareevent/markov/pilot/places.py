"""States from which the search may go on, and short unweighted bursts of moves from them."""

from typing import Any, NamedTuple, Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.chain import Chain
from rareevent.markov.problem import HittingProblem
from rareevent.markov.steppers.loop import CEMETERY, States, Stopped
from rareevent.markov.transitions import Transitions, joined, signatures
from rareevent.randomness.tilts import Tilt


class Places(NamedTuple):
    states: States
    features: Floats
    scores: Floats
    ages: Ints
    times: Floats

    @classmethod
    def of(cls, chain: Chain, stopped: Stopped, earlier_steps: Any = 0) -> Self:
        features, ages = chain.features(stopped.states), earlier_steps + stopped.steps
        return cls(stopped.states, features, stopped.scores, ages, stopped.times)

    @property
    def size(self) -> int:
        return len(self.scores)

    def take(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in self))

    def distinct(self) -> Self:
        """The first of each kind of state."""
        return self.take(np.sort(np.unique(signatures(self.features), return_index=True)[1]))


class Burst(NamedTuple):
    moves: Transitions
    ends: Places  # of each move
    going: np.ndarray  # whether a path may go on from there
    roots: Ints  # the place that each move descends from


class Simulator:
    """Runs bursts for one task, and counts their work, also of one that fails."""

    def __init__(self, problem: HittingProblem, draws: int, rng: np.random.Generator) -> None:
        self.problem, self.draws, self.rng = problem, draws, rng
        self.work = 0

    def burst(self, places: Places, stride: int, length: int, tilt: Tilt | None = None) -> Burst:
        """Up to ``length`` moves from each place. A tilt has one context, and its children go on
        only from a first move that raised the score."""
        problem, roots = self.problem, np.arange(places.size)
        parts: list[Burst] = []
        while len(parts) < length and places.size:
            most = stride * (
                places.size if tilt is None else int(places.size * (1 + tilt.extras[0])) + 1
            )
            self.work += most
            children = problem.advance(
                places.states, np.arange(places.size), stride, tilt or 0, self.rng
            )
            stopped, self.draws = children.stopped, max(self.draws, children.most_draws)
            self.work += int(stopped.steps.sum()) - most
            if children.paths is not None:
                places, roots = places.take(children.paths), roots[children.paths]
            ends, unknown = (
                Places.of(problem.chain, stopped, places.ages),
                np.full(places.size, np.nan),
            )
            moves = Transitions._make([
                *places[1:], ends.features, *stopped[1:4], ends.times, *children.tilt_columns(),
                np.ones(places.size), unknown, unknown,
            ])  # fmt: skip
            going = (stopped.outcomes == CEMETERY) & (ends.ages + stride <= problem.limit)
            parts.append(Burst(moves, ends, going, roots))
            if tilt is not None:
                rose = (moves.scores > moves.origin_scores) & (len(parts) == 1)
                going = going & ((moves.tilted_draws < 0) | rose)
            places, roots = ends.take(going), roots[going]
        all_moves, all_ends, all_going, all_roots = zip(*parts, strict=True)
        return Burst(
            joined(all_moves), joined(all_ends), *map(np.concatenate, (all_going, all_roots))
        )
