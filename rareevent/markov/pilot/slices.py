"""Finding a rare outcome that lies in a thin slice of a uniform, as in a list of rates.

With the other draws held, such an outcome sits between two others, so bisection finds it.
"""

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.chain import MOST_TAPED_DRAWS
from rareevent.markov.guide.tilting import MOST_SLICES
from rareevent.markov.pilot.places import Places, Simulator
from rareevent.markov.steppers.loop import CEMETERY, HIT, Stopped
from rareevent.markov.transitions import FoundSlices, joined, signatures

_GRID = np.array([0.03, 0.21, 0.22, 0.5, 0.51, 0.78, 0.79, 0.97])
_ENDS = np.array([1e-14, 1 - 1e-14])
_FINEST = 1e-14
_MOST_DRAWS, _MOST_EDGES = 8, 40  # that are searched, in a step and in a draw
_WIDEST = 0.01
_TAIL_SHARE = 0.1  # a slice that is this much of the tail beyond it needs no tilt of its own


def find_slices(simulator: Simulator, places: Places, budget: int) -> tuple[FoundSlices, bool]:
    """The slices at as many of the places as the budget allows, first places first.

    Also says whether new slices were still turning up when it ran out.
    """
    end = simulator.work + budget
    parts = [FoundSlices.none(places.features.shape[1])]
    first, count, known, is_open = 0, budget // 2_000 + 1, 0, False
    while first < places.size and count > 0 and known <= MOST_SLICES:
        before, count = simulator.work, min(count, places.size - first)
        parts.append(_bisect(simulator, places.take(slice(first, first + count)), end))
        fresh = len(np.unique(joined(parts).slice_lows)) - known
        is_cut_short = end - simulator.work < 0.05 * budget
        is_open = fresh > 0.2 * count or (is_open and is_cut_short)
        first, known = first + count, known + fresh
        each = (simulator.work - before) / count + 1
        count = int(min(8 * count, 0.7 * (end - simulator.work) / each))
    return joined(parts), (is_open and first < places.size) or known > MOST_SLICES


def _bisect(simulator: Simulator, places: Places, end: int) -> FoundSlices:
    """A line is one draw at one place, with the other draws held."""
    chain, width = simulator.problem.chain, min(simulator.draws, MOST_TAPED_DRAWS)
    held = simulator.rng.random((places.size, width))
    line_places, line_draws = np.divmod(
        np.arange(places.size * min(width, _MOST_DRAWS)), min(width, _MOST_DRAWS)
    )

    def step(lines: Ints, uniforms: Floats) -> Stopped:
        simulator.work += len(lines)
        tape = held[line_places[lines]]
        tape[np.arange(len(lines)), line_draws[lines]] = uniforms
        parents = line_places[lines]
        return chain.advance(places.states, 1, simulator.rng, parents=parents, tape=tape).stopped

    def outcomes(lines: Ints, uniforms: Floats) -> Floats:
        if simulator.work + 2 * len(lines) > end or not len(lines):
            return np.full(len(lines), np.nan)
        stopped = step(lines, uniforms)
        numbers = np.column_stack([chain.numbers(stopped.states), stopped.scores, stopped.outcomes])
        return signatures(np.nan_to_num(numbers, posinf=0.5, neginf=-0.5))

    lines = np.arange(len(line_places))
    grid = outcomes(np.repeat(lines, len(_GRID)), np.tile(_GRID, len(lines))).reshape(
        -1, len(_GRID)
    )
    # A draw that moves the state smoothly has no slices.
    lines = np.flatnonzero((grid[:, 1:] == grid[:, :-1]).sum(axis=1) >= 2)
    ends = outcomes(np.repeat(lines, 2), np.tile(_ENDS, len(lines))).reshape(-1, 2)
    seen = np.column_stack([ends[:, 0], grid[lines], ends[:, 1]])
    points = np.broadcast_to(np.insert(_ENDS, 1, _GRID), seen.shape)
    # Each gap has its line, its two ends, and the outcomes there.
    owners = np.broadcast_to(lines[:, None], seen[:, 1:].shape)
    gaps = np.stack([owners, points[:, :-1], points[:, 1:], seen[:, :-1], seen[:, 1:]]).reshape(
        5, -1
    )
    edges = [np.empty((5, 0))]
    while (gaps := gaps[:, np.abs(gaps[3] - gaps[4]) > 0]).size:
        owners = gaps[0].astype(np.int64)
        is_narrow = gaps[2] - gaps[1] < _FINEST
        edges.append(gaps[:, is_narrow])
        gaps = gaps[:, ~is_narrow & (np.bincount(owners)[owners] <= _MOST_EDGES)]
        middles = (gaps[1] + gaps[2]) / 2
        found = outcomes(gaps[0].astype(np.int64), middles)
        gaps = np.hstack(
            [
                [gaps[0], gaps[1], middles, gaps[3], found],
                [gaps[0], middles, gaps[2], found, gaps[4]],
            ]
        )
    owners, lows, highs = np.hstack(edges)[:3]
    order = np.lexsort((lows, owners))
    owners, lows, highs = owners[order].astype(np.int64), lows[order][:-1], highs[order][1:]
    widest = np.minimum(_TAIL_SHARE * np.minimum(lows, 1 - highs), _WIDEST)
    thin = (owners[1:] == owners[:-1]) & (highs - lows < widest)
    lines, lows, highs = owners[1:][thin], lows[thin], highs[thin]
    if not len(lines):
        return FoundSlices.none(chain.dimension)
    at, reached = places.take(line_places[lines]), step(lines, (lows + highs) / 2)
    is_hit = reached.outcomes == HIT
    scores = np.select([is_hit, reached.outcomes != CEMETERY], [np.inf, -np.inf], reached.scores)
    features = chain.features(reached.states)
    return FoundSlices(at.features, at.scores, features, scores, line_draws[lines], lows, highs)
