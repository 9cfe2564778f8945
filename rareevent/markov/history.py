"""What is read from the family tree of a run: moves to learn from, and paths that hit."""

from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.ensemble import Ensemble, Sweep
from rareevent.markov.guide.guide import EFFORT, VALUE, Guide
from rareevent.markov.identity import OUT_OF_RANGE
from rareevent.markov.problem import HittingProblem
from rareevent.markov.steppers.loop import CEMETERY, HIT
from rareevent.markov.transitions import Arrays, Transitions

LOOKAHEAD = 0.85  # the share of a descendant's surprise that is credited to its parent


def rehearse(
    problem: HittingProblem,
    guide: Guide,
    budget: int,
    most_moves: int,
    rng: np.random.Generator,
) -> Arrays:
    """A run of one replicate that also returns its moves, thinned to about ``most_moves``."""
    history: list[tuple[Any, ...]] = []
    sweep_parents: list[Ints] = []

    def keep(sweep: Sweep) -> None:
        stopped = sweep.children.stopped
        elapsed = np.full(len(sweep.cells), sweep.elapsed)
        ends = sweep.features, *stopped[1:4], stopped.times, *sweep.children.tilt_columns()
        history.append((elapsed, sweep.weights.copy(), sweep.cells, *ends))
        sweep_parents.append(sweep.parents)

    try:
        output = Ensemble(problem, guide, 1, budget, rng).run(keep)
    except OUT_OF_RANGE as error:
        if guide.tilt is None:
            raise
        return {"failure": np.asarray(repr(error)), "work": np.asarray(budget)}
    if len(history) == 1:
        return output
    sizes = [len(sweep[0]) for sweep in history]
    firsts = np.cumsum([0, *sizes])
    elapsed, weights, cells, *ends = map(np.concatenate, zip(*history, strict=True))
    features, scores, outcomes, _, times, factors, tilted_draws, *_ = ends
    places = guide.timing.periods(elapsed, times) * guide.cells + cells
    values = np.where(
        outcomes == CEMETERY, guide.table[..., VALUE].ravel()[places], outcomes == HIT
    )
    if elapsed[-1] == problem.limit <= problem.patience:
        values[firsts[-2] :] = outcomes[firsts[-2] :] == HIT

    moved = slice(firsts[1], None)
    parents = np.concatenate(sweep_parents) + np.repeat(firsts[:-2], sizes[1:])
    origin_values, origin_places = values[parents], places[parents]
    surprises = np.append(np.zeros(firsts[1]), weights[moved] * (values[moved] - origin_values))
    for sweep in range(len(history) - 1, 1, -1):
        own = surprises[firsts[sweep] : firsts[sweep + 1]]
        inherited = np.bincount(sweep_parents[sweep], own, sizes[sweep - 1])
        surprises[firsts[sweep - 1] : firsts[sweep]] += LOOKAHEAD * inherited
    responses = np.log(origin_values / guide.band_values.ravel()[origin_places])
    responses += np.clip(surprises[moved] / weights[moved] / origin_values, -2.0, 5.0)

    # Dividing out how the effort varies with time leaves how it varies with place.
    timing = guide.table[..., EFFORT].ravel()[origin_places] / guide.mean_efforts[cells[parents]]
    densities = weights[moved] / factors[moved] * timing
    moves = Transitions._make([
        features[parents], scores[parents], elapsed[parents], times[parents],
        *(column[moved] for column in ends), np.ones(len(parents)), densities, responses,
    ])  # fmt: skip
    if moves.size > 1.5 * most_moves:
        gains = np.maximum(values[moved] / origin_values * (tilted_draws[moved] < 0), 1.0)
        records = moves.scores > moves.origin_scores.max()
        moves = moves.thinned(np.where(records, 1.0, gains * most_moves / moves.size), rng)
    return output | moves._asdict()


def trace(
    problem: HittingProblem, guide: Guide, budget: int, count: int, rng: np.random.Generator
) -> Arrays:
    """``count`` paths that hit, drawn by weight from one replicate: their states and lengths."""
    numbers: list[Floats] = []
    parents: list[Ints] = []
    hits: list[tuple[Ints, Floats]] = []

    def keep(sweep: Sweep) -> None:
        stopped = sweep.children.stopped
        at = np.flatnonzero(stopped.outcomes == HIT)
        numbers.append(problem.chain.numbers(stopped.states))
        parents.append(sweep.parents)
        hits.append((at, sweep.weights[at]))

    output = Ensemble(problem, guide, 1, budget, rng).run(keep)
    places, weights = map(np.concatenate, zip(*hits, strict=True))
    last_sweeps = np.repeat(np.arange(len(hits)), [len(at) for at, _ in hits])
    chosen = np.empty(0, np.int64)
    if len(weights):
        chosen = rng.choice(len(weights), count, p=weights / weights.sum())
    lengths, places = last_sweeps[chosen] + 1, places[chosen]
    firsts = np.cumsum(lengths) - lengths
    states: Floats = np.empty((lengths.sum(), problem.chain.size))
    for index in reversed(range(lengths.max(initial=0))):
        reached = lengths > index
        states[firsts[reached] + index] = numbers[index][places[reached]]
        if index:
            places[reached] = parents[index][places[reached]]
    return {"states": states, "lengths": lengths, "work": output["work"]}
