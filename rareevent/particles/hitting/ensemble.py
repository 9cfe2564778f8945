"""Islands of weighted paths that advance together and share one hard budget.

Paths split and merge only within their island, so each island's hit weight is an unbiased
estimate, and those of different islands are uncorrelated. The budget only scales the number of
copies that a path deserves, so keeping to it biases nothing and cuts no island short.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.particles.chain import CEMETERY, HIT, Chain, Stopped
from rareevent.particles.hitting.branching import merge, split, support, tally
from rareevent.particles.hitting.guide import GROUPS, SMALLEST, Guide
from rareevent.particles.hitting.transitions import Arrays


@dataclass(frozen=True)
class Question:
    """A chain, and the limits on its paths."""

    chain: Chain
    threshold: float
    max_steps: int | None
    patience: int  # the longest paths that the budget can follow in numbers


class Sweep(NamedTuple):
    """One advance of all the paths."""

    elapsed: int  # steps at its end
    parents: Ints  # each path's place in the previous sweep
    weights: Floats
    stopped: Stopped
    cells: Ints


def simulate(
    question: Question,
    guide: Guide,
    islands: int,
    budget: int,
    rng: np.random.Generator,
    history: list[Sweep] | None = None,
) -> Arrays:
    """Run the islands to their end within ``budget`` transitions, adding sweeps to ``history``."""
    chain = question.chain
    limit = budget if question.max_steps is None else question.max_steps
    roots = _roots_per_island(chain, guide, islands, budget)
    states = chain.starts(roots * islands, rng)
    weights = np.full(len(states), 1 / roots)
    island_ends = roots * np.arange(1, islands + 1)
    parents = np.empty(0, np.int64)
    uniforms = np.empty(0)
    scratch = np.empty(GROUPS, np.int64), np.empty(GROUPS)
    hits = _Hits(islands)
    elapsed = work = steps = 0
    unfinished = unfinished_worth = 0.0
    while len(weights):
        stopped = chain.advance(states, steps, rng, question.threshold)
        work += len(weights) * steps if steps <= 1 else int(stopped.steps.sum())
        cells = guide.partition.locate(stopped.states, stopped.scores)
        period = guide.period(elapsed + steps)
        table = guide.table[period].copy()
        cell_weights = np.zeros(len(table))
        if tally(stopped.outcomes, cells, weights, cell_weights) > 0:
            hits.add(stopped, weights, island_ends, elapsed)
        elapsed += steps
        if history is not None:
            history.append(Sweep(elapsed, parents, weights.copy(), stopped, cells))
        if elapsed == question.max_steps:
            break

        worth, _, cost = (cell_weights @ table).tolist()
        growth = support(cell_weights, guide.groups[period], guide.support, scratch[1], table)
        growth *= support(cell_weights, guide.score_bins, guide.support, scratch[1], table)
        # Hold back enough for the last path of each island to end of its own accord.
        life = min(limit - elapsed, 2 * guide.path_steps if chain.can_return else limit)
        reserve = min(min(islands, len(weights)) * life, 0.3 * budget) + 0.005 * budget
        total_worth = hits.total + worth + SMALLEST
        # Stragglers get no finer resolution than the paths before them had.
        ceiling = 2 * budget * guide.start_value / total_worth
        scale = min(max(budget - work - reserve, 0.0) / (cost + SMALLEST), ceiling) / growth

        most_tosses = len(weights) + GROUPS * islands
        if len(uniforms) < most_tosses:
            uniforms = rng.random(4 * most_tosses)
        copies = np.empty(len(weights), np.int64)
        count, used = merge(
            stopped.outcomes, cells, weights, island_ends, table, guide.groups[period], scale,
            total_worth * min(guide.path_steps / budget, 0.25 / islands), uniforms,
            *scratch, copies,
        )  # fmt: skip
        uniforms = uniforms[used:]
        if count > budget - work:
            unfinished, unfinished_worth = weights[stopped.outcomes == CEMETERY].sum(), worth
            break
        old_weights = weights
        parents = np.empty(count + 3, np.int64)
        states, weights = np.empty((count, chain.dimension)), np.empty(count)
        split(stopped.states, old_weights, copies, island_ends, parents, states, weights)
        parents = parents[:count]
        # Paths far older than any that the guide knows of need little branching.
        stride = max(guide.stride, int((elapsed - 3 * guide.path_steps) / 64))
        steps = min(stride, limit - elapsed, (budget - work) // max(count, 1))
    ending = {"unfinished": unfinished / islands, "unfinished_worth": unfinished_worth / islands}
    numbers = ending | {"work": work, "elapsed": elapsed}
    return hits.arrays() | {name: np.asarray(value) for name, value in numbers.items()}


def _roots_per_island(chain: Chain, guide: Guide, islands: int, budget: int) -> int:
    """Draws of a random start cost no transition, so there are more than the paths they seed."""
    if not chain.random_start:
        return 1
    return max(int(budget / max(guide.path_steps / 4, 4) / islands), 1)


class _Hits:
    """The weight that has reached the target, by island and by time."""

    def __init__(self, islands: int) -> None:
        self.total = 0.0
        self._count = 0
        self._by_island = np.zeros((2, islands))  # weight, and weight x time
        self._times = [np.empty(0, np.int64)]
        self._time_weights = [np.empty(0)]

    def add(self, stopped: Stopped, weights: Floats, island_ends: Ints, elapsed: int) -> None:
        paths = np.flatnonzero(stopped.outcomes == HIT)
        islands = island_ends.searchsorted(paths, side="right")
        weights, steps = weights[paths], stopped.steps[paths]
        self._by_island[0] += np.bincount(islands, weights, len(island_ends))
        self._by_island[1] += np.bincount(islands, weights * (elapsed + steps), len(island_ends))
        by_step = np.bincount(steps, weights)
        seen = by_step.nonzero()[0]
        self._times.append(elapsed + seen)
        self._time_weights.append(by_step[seen])
        self._count += len(paths)
        self.total += by_step.sum()

    def arrays(self) -> Arrays:
        return {
            "estimates": self._by_island[0],
            "time_sums": self._by_island[1],
            "times": np.concatenate(self._times),
            "time_weights": np.concatenate(self._time_weights),
            "hits": np.asarray(self._count),
        }
