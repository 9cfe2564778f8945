"""Unweighted searches that find a way to the target and sample moves all along it."""

import math
from typing import NamedTuple, Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.chain import CEMETERY, HIT
from rareevent.markov.ensemble import HittingProblem
from rareevent.markov.guide.bands import evening_shares, grid_codes
from rareevent.markov.transitions import Arrays, Transitions

MOVES_KEPT_PER_STAGE = 4_000
MOST_NUMBERS_PER_STAGE = 2_000_000


class Places(NamedTuple):
    """States from which a path may go on."""

    states: Floats
    scores: Floats
    ages: Ints

    @classmethod
    def left_by(cls, moves: Transitions) -> Self:
        return cls(moves.origins, moves.origin_scores, moves.ages)

    @classmethod
    def reached_by(cls, moves: Transitions) -> Self:
        return cls(moves.ends, moves.scores, moves.ages + moves.steps)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))

    def plus(self, other: Self) -> Self:
        return type(self)(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


def explore(
    problem: HittingProblem, starts: Places, width: int, budget: int, rng: np.random.Generator
) -> Arrays:
    """Climb the score by short bursts from the best states so far, until one hits.

    A stage that sets no record is repeated with more effort, in part from little-visited states. A
    climb that has run into a dead end, or out of time, starts over with harsher selection.
    """
    limit = problem.max_steps or math.inf
    most_effort = MOST_NUMBERS_PER_STAGE // problem.chain.dimension
    seen: list[Transitions] = []
    work, pressure, restart = 0, 1, True
    # Repeated dead ends call for a better score, which rehearsals can learn, not for more effort.
    while work < (budget if pressure < 16 else budget / 4):
        if restart:
            leaders, level = starts, float(starts.scores.min())
            climbed = stalls = climb_work = stall_work = 0
        length = max((4 + climbed // 8) // pressure, 1)
        effort = min(
            width * pressure * length * 1.25 ** min(stalls, 99), most_effort, budget - work
        )
        if stalls > 2:
            length = int([2, math.sqrt(effort) / 4 + 2, 2 * math.sqrt(effort)][stalls % 3])
        length = min(length, int(effort))
        count = int(effort) // length
        origins = leaders.take(rng.integers(len(leaders.scores), size=count))
        if stalls > 2 and stalls % 3 and count > 1:
            novel = _little_visited(seen, count // 2, limit, rng)
            origins = origins.take(np.arange(count - count // 2)).plus(novel)
        moves, bursts = _burst(problem, origins, 1, length, rng)
        work += moves.size
        records = moves.scores > level
        # A long stall keeps ever fewer of its moves, so that memory stays bounded.
        room = min(10 / problem.chain.dimension, 1) * min(50 / (stalls + 1), 1) if stalls > 2 else 1
        kept_share = room * MOVES_KEPT_PER_STAGE / moves.size
        seen.append(
            moves if kept_share >= 1 else moves.thinned(np.where(records, 1.0, kept_share), rng)
        )
        if HIT in moves.outcomes:
            break
        rising = np.flatnonzero(records & _can_go_on(moves, limit))
        if len(rising):
            ranked = rising[np.argsort(-moves.scores[rising], kind="stable")]
            best_of_each = np.sort(np.unique(bursts[ranked], return_index=True)[1])
            leaders = Places.reached_by(moves).take(ranked[best_of_each[: width // 4]])
            level = float(leaders.scores.min())
            climbed, stalls = climbed + 1, max(stalls - 3, 0)
            climb_work, stall_work = climb_work + stall_work + moves.size, 0
        else:
            stalls, stall_work = stalls + 1, stall_work + moves.size
        may_be_trapped = climbed >= 6 or leaders.ages.min() >= limit / 2
        restart = may_be_trapped and stall_work > 4 * climb_work
        pressure *= 4 if restart else 1
    return Transitions.join(seen)._asdict() | {"work": np.asarray(work)}


def survey(
    problem: HittingProblem, places: Places, stride: int, budget: int, rng: np.random.Generator
) -> Arrays:
    """Two strides from each of many known places, spread over the whole range of the score."""
    limit = problem.max_steps or math.inf
    places = places.take(places.ages + stride <= limit)
    count = max(budget // (2 * stride), 1)
    rows = rng.choice(len(places.scores), count, p=evening_shares(places.scores))
    moves, _ = _burst(problem, places.take(rows), stride, 2, rng)
    return moves._asdict() | {"work": np.asarray(moves.steps.sum())}


def _burst(
    problem: HittingProblem, places: Places, stride: int, length: int, rng: np.random.Generator
) -> tuple[Transitions, Ints]:
    """Up to ``length`` moves from each place, and the place that each move descends from."""
    limit = (problem.max_steps or math.inf) - stride + 1
    parts: list[Transitions] = []
    bursts = [np.arange(len(places.scores))]
    while len(parts) < length and len(bursts[-1]):
        stopped = problem.chain.advance(places.states, stride, rng)
        parts.append(Transitions.of(*places, stopped))
        going = _can_go_on(parts[-1], limit)
        places = Places.reached_by(parts[-1]).take(going)
        bursts.append(bursts[-1][going])
    return Transitions.join(parts), np.concatenate(bursts[:-1])


def _can_go_on(moves: Transitions, limit: float) -> np.ndarray:
    return (moves.outcomes == CEMETERY) & (moves.ages + moves.steps < limit)


def _little_visited(
    seen: list[Transitions], count: int, limit: float, rng: np.random.Generator
) -> Places:
    """Young places from the emptiest cells of a grid on the score and two random coordinates."""
    recent = [(moves.origins, moves.origin_scores, moves.ages) for moves in seen[-30:]]
    places = Places(*map(np.concatenate, zip(*recent, strict=True)))
    codes = grid_codes(places.scores, 16)
    for column in rng.permutation(places.states.shape[1])[:2]:
        codes = 16 * codes + grid_codes(places.states[:, column], 16)
    appeal = np.bincount(codes)[codes] ** -1.5 * (1 - places.ages / limit) ** 4
    return places.take(rng.choice(len(codes), count, p=appeal / appeal.sum()))
