"""How many steps a chain takes to forget its start: in its bulk, and on the way to the target."""

import numpy as np
from scipy import stats

from rareevent.arrays import Bools, Floats
from rareevent.markov.chain import Chain
from rareevent.markov.guide.cell_model import CellModel
from rareevent.markov.steppers.loop import CEMETERY
from rareevent.markov.transitions import Arrays
from rareevent.stats.chain_diagnostics import effective_sample_size

RUNS, RECORDS = 16, 64
LEAST_DRAWS_EACH = 10  # effective, in the later half of every run
CORRELATION_TIMES = 3  # integrated ones, so what is left of the start is about exp(-6)
MOST_COLUMNS = 24
NEGLIGIBLE_SURVIVAL = 1e-4
SETTLED = 0.01  # the relative change in the rate that is still to come
_PERIODS, _BLOCK = 96, 12  # a block holds whole cycles of a periodic chain


def plain_runs(chain: Chain, threshold: float, budget: int, rng: np.random.Generator) -> Arrays:
    """Double the length of independent runs until their later halves agree.

    A run that hits is replaced by a copy of another. ``counters`` are the features that only grow.
    """
    stopped = chain.advance(chain.starts(RUNS, rng), 0, rng, threshold=threshold).stopped
    records, steps = [], [0]
    spacing, survival = 1, 1.0
    counters, draws = np.zeros(chain.dimension, bool), 0.0
    while RUNS * (steps[-1] + RECORDS * spacing) <= budget and draws < LEAST_DRAWS_EACH:
        for _ in range(RECORDS):
            live = np.flatnonzero(stopped.outcomes == CEMETERY)
            survival *= len(live) / RUNS
            if survival < NEGLIGIBLE_SURVIVAL:
                return _output(steps[-1] / 3, True, counters, RUNS * steps[-1])
            parents = np.where(
                stopped.outcomes == CEMETERY,
                np.arange(RUNS),
                live[rng.integers(len(live), size=RUNS)],
            )
            stopped = chain.advance(
                stopped.states, spacing, rng, parents=parents, threshold=threshold
            ).stopped
            records.append(np.column_stack([stopped.scores, chain.features(stopped.states)]))
            steps.append(steps[-1] + spacing)
        latest = np.array(records[-RECORDS:])  # (records, runs, 1 + dimension)
        counters = _counters(latest[..., 1:], survival)
        columns = np.flatnonzero(np.append(True, ~counters))
        columns = columns[:: len(columns) // MOST_COLUMNS + 1]
        draws, spacing = _fewest_draws(latest[..., columns]), 2 * spacing
    if draws < LEAST_DRAWS_EACH:
        return _output(steps[-1], False, counters, RUNS * steps[-1])
    low, high = np.quantile(latest[..., columns], [0.1, 0.9], axis=(0, 1), method="nearest")
    middles = np.sort(np.array(records)[..., columns], axis=1)[:, RUNS // 2]
    arrival = steps[((middles >= low) & (middles <= high)).argmax(axis=0).max()]
    correlation_time = max(RECORDS / draws, 1) * spacing / 2
    return _output(arrival + CORRELATION_TIMES * correlation_time, True, counters, RUNS * steps[-1])


def _output(burn_in: float, mixed: bool, counters: Bools, work: int) -> Arrays:
    output = {"burn_in": max(int(burn_in), 1), "mixed": mixed, "counters": counters, "work": work}
    return {name: np.asarray(value) for name, value in output.items()}


def _counters(features: Floats, survival: float) -> Bools:
    """The columns that moved in every run, and only one way, bar the runs' replacements."""
    with np.errstate(invalid="ignore"):
        changes = np.diff(features, axis=0)
    rises, falls = (changes > 0).sum(axis=0), (changes < 0).sum(axis=0)
    backward = np.minimum(rises.sum(axis=0), falls.sum(axis=0))
    return (rises + falls >= 3).all(axis=0) & (backward <= -RUNS * np.log(survival))


def _fewest_draws(records: Floats) -> float:
    """The effective draws of one run: of each column's ranks, and of their distance from the
    middle, which follows the energy of an oscillation."""
    fewest = float(RECORDS)
    for column in np.nan_to_num(records).T:
        ranks = stats.rankdata(column).reshape(column.shape)
        for values in (ranks, np.abs(ranks - ranks.mean())):
            if np.ptp(values) > 0:
                fewest = min(fewest, effective_sample_size(values) / RUNS)
        if fewest < LEAST_DRAWS_EACH:
            break
    return fewest


def settling_moves(model: CellModel, start: Floats, most: float) -> float:
    """The moves after which the model's rate of hits stays put, or nearly all paths have hit."""
    horizon = float(_PERIODS)
    while True:
        visits = model.solve(start, horizon, _PERIODS).visits
        alive, hits = (
            each.reshape(-1, _BLOCK).sum(axis=1)
            for each in (visits.sum(axis=1), visits @ model.hits)
        )
        rates = hits / (alive + 1e-300)
        is_open = ~(np.abs(rates - rates[-1]) < SETTLED * rates[-1])
        is_open &= alive > NEGLIGIBLE_SURVIVAL * alive[0]
        share = (np.flatnonzero(is_open).max(initial=0) + 1) / len(rates)
        if share <= 0.5 or horizon >= most:
            return min(share * horizon, most)
        horizon *= 3
