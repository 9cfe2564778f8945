"""The pilot's first task. It alone goes back to stored states, which no checkpoint can hold."""

import math

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.chain import MOST_TAPED_DRAWS
from rareevent.markov.guide.bands import evening_shares
from rareevent.markov.guide.evidence import Evidence
from rareevent.markov.guide.scale import ScoreScale
from rareevent.markov.guide.tilting import BROAD_EXTRAS, broad_tilt
from rareevent.markov.identity import OUT_OF_RANGE, repeat_steps
from rareevent.markov.pilot.exploration import explore
from rareevent.markov.pilot.places import Places, Simulator
from rareevent.markov.pilot.slices import find_slices
from rareevent.markov.problem import HittingProblem
from rareevent.markov.transitions import Arrays, Transitions, joined

BANDS_PER_STRIDE = 0.6
SPREADING_ROUNDS = 6
MOST_REPEATED, MOST_PLAIN, MOST_PROBES = 500, 4_000, 200_000


def search(
    problem: HittingProblem, starts: Places, budget: int, tilts: bool, rng: np.random.Generator
) -> Arrays:
    """The evidence for a first guide, from up to about three quarters of the run's ``budget``."""
    simulator = Simulator(problem, max(problem.chain.draws, 1), rng)
    try:
        output = _search(simulator, starts, budget, tilts)
    except OUT_OF_RANGE as error:
        if not tilts:
            raise
        output = {"failure": np.asarray(repr(error))}
    return output | {"work": np.asarray(simulator.work)}


def _search(simulator: Simulator, starts: Places, budget: int, tilts: bool) -> Arrays:
    problem, rng = simulator.problem, simulator.rng
    width = int(np.clip(budget / 100_000, 16, 128))
    moves, places, slices = explore(simulator, starts, width, int(0.3 * budget), tilts)
    evidence = Evidence(problem, starts.features, starts.scores, starts.times, budget, tilts)
    evidence.add(moves, 1, simulator.draws)

    repeated = places.take(rng.integers(places.size, size=min(budget // 400, MOST_REPEATED)))
    simulator.work += 2 * repeated.size
    has_other_draws = repeat_steps(problem.chain, repeated.states, rng)
    is_open = False
    if tilts:
        probed = _typical_and_rare(simulator, starts, places, min(budget // 200, MOST_PLAIN))
        more, is_open = find_slices(simulator, probed, min(budget // 25, MOST_PROBES))
        evidence.slices = joined([slices, more])
    _choose_stride(simulator, evidence, places)
    flags = {"has_other_draws": has_other_draws or simulator.draws > MOST_TAPED_DRAWS}
    return evidence.arrays() | {k: np.asarray(v) for k, v in (flags | {"is_open": is_open}).items()}


def _typical_and_rare(simulator: Simulator, starts: Places, places: Places, steps: int) -> Places:
    """Distinct places, by turns from plain paths and from the way to the target."""
    rng, count = simulator.rng, max(math.isqrt(steps) // 2, 1)
    origins = starts.take(rng.integers(starts.size, size=count))
    plain = simulator.burst(origins, 1, max(steps // count, 1))
    kinds = [
        each.take(rng.permutation(each.size)).distinct()
        for each in (joined([origins, plain.ends.take(plain.going)]), places)
    ]
    turns = np.concatenate([np.arange(each.size) for each in kinds])
    return joined(kinds).take(np.argsort(turns, kind="stable")).distinct()


def _choose_stride(simulator: Simulator, evidence: Evidence, places: Places) -> None:
    """Survey at a stride that crosses most of a band.

    To branch more often is wasted, and the model would take a slow drift for a fast diffusion.
    """
    problem = simulator.problem
    longest = max(min(problem.limit / 16, evidence.budget / 10_000), 1)
    if problem.chain.deadline < math.inf:
        moves = evidence.batches[0][0]
        step_time = (moves.times - moves.origin_times).mean() + 1e-300
        longest = max(
            min(longest, (problem.chain.deadline - places.times.min()) / step_time / 16), 1
        )
    for surveys in range(3):
        last = evidence.batches[-1][0]
        crossed = evidence.bands * _pace(last.ordinary(2_000), places)
        factor = min((BANDS_PER_STRIDE / max(crossed, 1e-3)) ** 2, 32)
        stride = round(np.clip(evidence.stride * factor, 1, longest))
        if surveys and 0.5 < stride / evidence.stride < 2:
            break
        evidence.stride = stride
        places = _survey(simulator, evidence, places)
        evidence.fit("survey")


def _survey(simulator: Simulator, evidence: Evidence, places: Places) -> Places:
    """Two strides from many known places, spread over the score. Returns the places now known.

    Where states recur, it spreads outward in rounds that treat all of them alike, however seldom
    visited. A route may begin at a state that the score gives no credit.
    """
    stride, limit = evidence.stride, simulator.problem.limit
    tilt = broad_tilt(simulator.draws, evidence.slices.slices) if evidence.tilts else None
    growth = 1 + BROAD_EXTRAS * evidence.tilts
    is_discrete = places.features.shape[1] > 1 and places.distinct().size < places.size / 2
    rounds = SPREADING_ROUNDS if is_discrete else 1
    # A step that is never seen from some state would hide every route through that state.
    share = 1.2 if is_discrete and len(evidence.batches) == 1 else 0.25
    count = max(int(share * evidence.planned_work() / (rounds * stride * (growth + growth**2))), 1)
    scale, origins, parts = ScoreScale.fit(evidence.sample()), places, []
    for _ in range(rounds):
        origins = origins.take(origins.ages + stride <= limit)
        origins = origins.distinct() if is_discrete else origins
        rows = simulator.rng.choice(origins.size, count, p=evening_shares(scale(origins.scores)))
        parts.append(simulator.burst(origins.take(rows), stride, 2, tilt))
        moves, ends, going, _ = parts[-1]
        origins = joined([origins, ends.take(going)])
        places = joined([places, ends.take(going & (moves.tilted_draws < 0))])
    evidence.add(joined([part.moves for part in parts]), stride, simulator.draws)
    return places


def _pace(moves: Transitions, places: Places) -> float:
    """The share of the known places that a typical move passes: by score, and by the state."""

    def passed(known: Floats, origins: Floats, ends: Floats) -> float:
        known = np.sort(known[:: len(known) // 2_000 + 1])
        before, after = (
            known.searchsorted(values) + known.searchsorted(values, side="right")
            for values in (origins, ends)
        )
        return float(np.abs(after - before).mean()) / (2 * len(known))

    by_score = passed(places.scores, moves.origin_scores, moves.scores)
    by_state = max(map(passed, places.features.T[:32], moves.origins.T, moves.ends.T))
    return math.sqrt(by_score * max(by_score, by_state)) if by_score else by_state
