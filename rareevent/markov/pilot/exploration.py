"""An unweighted search that finds a way to the target and samples moves all along it."""

import math
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.guide.bands import grid_codes
from rareevent.markov.guide.tilting import broad_tilt
from rareevent.markov.pilot.places import Places, Simulator
from rareevent.markov.pilot.slices import find_slices
from rareevent.markov.problem import HittingProblem
from rareevent.markov.steppers.loop import HIT
from rareevent.markov.transitions import FoundSlices, Transitions, joined

MOVES_KEPT_PER_STAGE = 4_000
MOST_NUMBERS_PER_STAGE = 2_000_000
STALLS_BEFORE_TILTS = 6
EFFORT_BEFORE_SLICES = 1_000


class Explored(NamedTuple):
    moves: Transitions
    places: Places  # from which paths went on, or could have
    slices: FoundSlices


def explore(simulator: Simulator, starts: Places, width: int, budget: int, tilts: bool) -> Explored:
    """Raise the score by short bursts from the best states so far, until one hits.

    A stage that sets no record is repeated with more effort, in part from little-visited states,
    and then with tilted draws. An ascent that has run into a dead end, or out of time, starts over
    with harsher selection.
    """
    problem, rng = simulator.problem, simulator.rng
    most_effort = MOST_NUMBERS_PER_STAGE // max(problem.chain.size, problem.chain.dimension)
    seen: list[Transitions] = []
    visited = [starts.take(slice(MOVES_KEPT_PER_STAGE))]
    slices = [FoundSlices.none(problem.chain.dimension)]
    first_work, pressure, restart = simulator.work, 1, True
    # Repeated dead ends call for a better score, which rehearsals can learn, not for more effort.
    while (left := (budget if pressure < 16 else budget // 4) - simulator.work + first_work) > 0:
        if restart:
            leaders, level = starts, float(starts.scores.min())
            records = stalls = ascent_work = stall_work = 0
        length = max((4 + records // 8) // pressure, 1)
        effort = min(width * pressure * length * 1.25 ** min(stalls, 99), most_effort, left)
        tilt = None
        if tilts and stalls >= STALLS_BEFORE_TILTS and left >= 4 * effort:
            if effort >= EFFORT_BEFORE_SLICES and stalls % 3 == 0:
                slices.append(
                    find_slices(simulator, leaders.distinct().take(slice(4)), int(effort))[0]
                )
            tilt = broad_tilt(simulator.draws, slices[-1].slices)
        if stalls > 2:
            length = int([2, math.sqrt(effort) / 4 + 2, 2 * math.sqrt(effort)][stalls % 3])
        length = min(length, int(effort))
        count = int(effort) // length
        origins = leaders.take(rng.integers(leaders.size, size=count))
        if stalls > 2 and stalls % 3 and count > 1:
            novel = _little_visited(
                problem, joined([visited[0].take(slice(9)), *visited[-30:]]), count // 2, rng
            )
            origins = joined([origins.take(np.arange(count - count // 2)), novel])
        moves, ends, going, roots = simulator.burst(origins, 1, length, tilt)
        is_record = moves.scores > level
        # A long stall keeps ever fewer of its moves, so that memory stays bounded.
        room = min(10 / problem.chain.size, 1) * min(50 / (stalls + 1), 1) if stalls > 2 else 1
        chances = np.where(is_record, 1.0, room * MOVES_KEPT_PER_STAGE / moves.size)
        seen.append(moves.thinned(chances, rng))
        is_plausible = is_record | (moves.tilted_draws < 0)
        visited.append(ends.take(going & is_plausible & (rng.random(moves.size) < chances)))
        rising, is_hit = np.flatnonzero(is_record & going), moves.outcomes == HIT
        # A tilted draw may leap over states that matter, so it ends only an ascent that is over.
        if (is_hit & ((moves.tilted_draws < 0) | (len(rising) == 0))).any():
            break
        if len(rising):
            ranked = rising[np.argsort(-moves.scores[rising], kind="stable")]
            best_of_each = np.sort(np.unique(roots[ranked], return_index=True)[1])
            leaders = ends.take(ranked[best_of_each[: width // 4]])
            level = float(leaders.scores.min())
            records, stalls = records + 1, max(stalls - 3, 0)
            ascent_work, stall_work = ascent_work + stall_work + moves.size, 0
        else:
            stalls, stall_work = stalls + 1, stall_work + moves.size
        may_be_trapped = records >= 6 or _time_left(problem, leaders, starts).max() <= 0.5
        restart = may_be_trapped and stall_work > 4 * ascent_work
        pressure *= 4 if restart else 1
    return Explored(joined(seen), joined(visited), joined(slices))


def _time_left(problem: HittingProblem, places: Places, starts: Places) -> Floats:
    """As a share of what the step limit and the deadline allow."""
    first = starts.times.min()
    spent = (places.times - first) / (problem.chain.deadline - first or 1.0)
    return 1 - np.maximum(places.ages / problem.limit, spent)


def _little_visited(
    problem: HittingProblem, places: Places, count: int, rng: np.random.Generator
) -> Places:
    """Young places from the emptiest cells of a grid on the score and two random coordinates."""
    codes = grid_codes(np.unique(places.scores, return_inverse=True)[1].astype(np.float64), 16)
    for column in rng.permutation(places.features.shape[1])[:2]:
        codes = 16 * codes + grid_codes(places.features[:, column], 16)
    appeal = np.bincount(codes)[codes] ** -1.5 * (_time_left(problem, places, places) ** 4 + 1e-12)
    return places.take(rng.choice(len(codes), count, p=appeal / appeal.sum()))
