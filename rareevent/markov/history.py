"""What is read from the family tree of a run: moves to learn from, and paths that hit."""

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.chain import CEMETERY, HIT
from rareevent.markov.ensemble import HittingProblem, Sweep, simulate
from rareevent.markov.guide.guide import EFFORT, VALUE, Guide
from rareevent.markov.transitions import Arrays, Transitions

LOOKAHEAD = 0.85  # the share of a descendant's surprise that is credited to its parent


def rehearse(
    problem: HittingProblem,
    guide: Guide,
    budget: int,
    most_moves: int,
    rng: np.random.Generator,
) -> Arrays:
    """A run of one island that also returns its moves, thinned to about ``most_moves``."""
    history: list[Sweep] = []
    output = simulate(problem, guide, 1, budget, rng, history)
    if len(history) == 1:
        return output
    sizes = [len(sweep.weights) for sweep in history]
    firsts = np.cumsum([0, *sizes])
    sweeps = np.repeat(np.arange(len(history)), sizes)
    states, scores, outcomes, steps = map(
        np.concatenate, zip(*(sweep.stopped for sweep in history), strict=True)
    )
    weights = np.concatenate([sweep.weights for sweep in history])
    cells = np.concatenate([sweep.cells for sweep in history])
    elapsed = np.array([sweep.elapsed for sweep in history])
    places = np.array([guide.period(time) for time in elapsed])[sweeps] * guide.cells
    places += cells
    values = np.where(
        outcomes == CEMETERY, guide.table[..., VALUE].ravel()[places], outcomes == HIT
    )
    if elapsed[-1] == problem.max_steps:
        values[firsts[-2] :] = outcomes[firsts[-2] :] == HIT

    moved = slice(firsts[1], None)
    parents = np.concatenate([sweep.parents for sweep in history]) + firsts[sweeps[moved] - 1]
    origin_values, origin_places = values[parents], places[parents]
    surprises = np.append(np.zeros(firsts[1]), weights[moved] * (values[moved] - origin_values))
    for sweep in range(len(history) - 1, 1, -1):
        own = surprises[firsts[sweep] : firsts[sweep + 1]]
        inherited = np.bincount(history[sweep].parents, own, sizes[sweep - 1])
        surprises[firsts[sweep - 1] : firsts[sweep]] += LOOKAHEAD * inherited
    responses = np.log(origin_values / guide.band_values.ravel()[origin_places])
    responses += np.clip(surprises[moved] / weights[moved] / origin_values, -2.0, 5.0)

    # Dividing out how the effort varies with time leaves how it varies with place.
    timing = guide.table[..., EFFORT].ravel()[origin_places] / guide.mean_efforts[cells[parents]]
    densities = weights[moved] * timing
    moves = Transitions(
        states[parents], scores[parents], elapsed[sweeps[parents]], states[moved], scores[moved],
        outcomes[moved], steps[moved], np.ones(len(parents)), densities, responses,
    )  # fmt: skip
    if moves.size > 1.5 * most_moves:
        gains = np.maximum(values[moved] / origin_values, 1.0)
        records = moves.scores > moves.origin_scores.max()
        moves = moves.thinned(np.where(records, 1.0, gains * most_moves / moves.size), rng)
    return output | moves._asdict()


def trace(
    problem: HittingProblem, guide: Guide, budget: int, count: int, rng: np.random.Generator
) -> Arrays:
    """``count`` paths that hit, drawn by weight from one island: their states and lengths."""
    history: list[Sweep] = []
    output = simulate(problem, guide, 1, budget, rng, history)
    hit = [np.flatnonzero(sweep.stopped.outcomes == HIT) for sweep in history]
    weights = np.concatenate([sweep.weights[at] for sweep, at in zip(history, hit, strict=True)])
    last_sweeps = np.repeat(np.arange(len(history)), [len(at) for at in hit])
    places = np.concatenate(hit)
    chosen = np.empty(0, np.int64)
    if len(weights):
        chosen = rng.choice(len(weights), count, p=weights / weights.sum())
    lengths, places = last_sweeps[chosen] + 1, places[chosen]
    firsts = np.cumsum(lengths) - lengths
    states: Floats = np.empty((lengths.sum(), problem.chain.dimension))
    for index in reversed(range(lengths.max(initial=0))):
        reached = lengths > index
        states[firsts[reached] + index] = history[index].stopped.states[places[reached]]
        if index:
            places[reached] = history[index].parents[places[reached]]
    return {"states": states, "lengths": lengths, "work": output["work"]}
