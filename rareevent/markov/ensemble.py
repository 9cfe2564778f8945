"""Islands of weighted paths that advance together and share one hard budget.

Paths split and merge only within their island, so each island's hit weight is an unbiased
estimate, and those of different islands are uncorrelated. The budget only scales the number of
copies that a path deserves, so keeping to it biases nothing and cuts no island short.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.branching import merge, split, support, tally
from rareevent.markov.chain import Chain, Stopped
from rareevent.markov.guide.guide import GROUPS, SMALLEST, Guide
from rareevent.markov.hits import Hits
from rareevent.markov.transitions import Arrays


@dataclass(frozen=True)
class HittingProblem:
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
    problem: HittingProblem,
    guide: Guide,
    islands: int,
    budget: int,
    rng: np.random.Generator,
    history: list[Sweep] | None = None,
) -> Arrays:
    """Run the islands to their end within ``budget`` transitions, adding sweeps to ``history``."""
    return _Ensemble(problem, guide, islands, budget, rng).run(history)


class _Ensemble:
    def __init__(
        self,
        problem: HittingProblem,
        guide: Guide,
        islands: int,
        budget: int,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.guide, self.budget, self.rng = problem, guide, budget, rng
        self.limit = problem.max_steps or budget + 1
        # Draws of a random start cost no transition, so there are more than the paths they seed.
        steps_per_draw = max(guide.path_steps / 4, 200 if problem.chain.slow_start else 4)
        draws = int(budget / steps_per_draw / islands) + 1
        roots = draws if problem.chain.random_start else 1
        self.states = problem.chain.starts(roots * islands, rng)
        self.weights = np.full(roots * islands, 1 / roots)
        self.island_ends = roots * np.arange(1, islands + 1)
        self.parents = np.empty(0, np.int64)
        self.hits = Hits(islands)
        self.elapsed = self.work = 0
        self.unfinished = self.unfinished_worth = 0.0
        self._uniforms = np.empty(0)
        self._group_scratch = np.zeros(GROUPS, np.int64), np.zeros((GROUPS, 2))
        self._bin_scratch = np.empty(max(GROUPS, guide.cells))

    def run(self, history: list[Sweep] | None) -> Arrays:
        problem, steps = self.problem, 0
        while True:
            stopped = problem.chain.advance(self.states, steps, self.rng, problem.threshold)
            self.work += len(self.weights) * steps if steps <= 1 else int(stopped.steps.sum())
            cells = self.guide.partition.locate(stopped.states, stopped.scores)
            cell_weights = np.zeros(self.guide.cells)
            hit_paths = np.empty(len(cells), np.int64)
            if hit := tally(stopped.outcomes, cells, self.weights, cell_weights, hit_paths):
                paths = hit_paths[:hit]
                times = self.elapsed + stopped.steps[paths]
                self.hits.add(
                    self.island_ends.searchsorted(paths, "right"), times, self.weights[paths]
                )
            self.elapsed += steps
            if history is not None:
                history.append(
                    Sweep(self.elapsed, self.parents, self.weights.copy(), stopped, cells)
                )
            steps = self._branch(stopped, cells, cell_weights) if self.elapsed < self.limit else 0
            if steps == 0:
                break
        islands = len(self.island_ends)
        return self.hits.arrays() | {
            "unfinished": np.asarray(self.unfinished / islands),
            "unfinished_worth": np.asarray(self.unfinished_worth / islands),
            "work": np.asarray(self.work),
            "elapsed": np.asarray(self.elapsed),
        }

    def _branch(self, stopped: Stopped, cells: Ints, cell_weights: Floats) -> int:
        """Split and merge the paths that go on. Returns how many steps they take next, if any."""
        guide, islands, left = self.guide, len(self.island_ends), self.budget - self.work
        period = guide.period(self.elapsed)
        table = guide.table[period].copy()
        worth, _, cost = (cell_weights @ table).tolist()
        total_worth = self.hits.total + worth + SMALLEST
        spendable = max(left - self._reserve(), 0.0)
        # Stragglers get no finer resolution than the paths before them had.
        ceiling = 2 * self.budget * guide.start_value / total_worth
        scale = min(spendable / (cost + SMALLEST), ceiling, 1 / SMALLEST)
        scale /= support(cell_weights, guide.bins[period], guide.supports, self._bin_scratch, table)
        least_worth = total_worth * min(guide.path_steps / self.budget, 0.25 / islands)
        # Paths far older than any that the guide knows of need little branching.
        stride = max(guide.stride, int((self.elapsed - 3 * guide.path_steps) / 64))
        stride = min(stride, self.limit - self.elapsed)

        copies = np.empty(len(cells), np.int64)
        groups, scratch = guide.bins[period, 0], (*self._group_scratch, np.empty(len(cells)))
        for shrinkage in (1.0, 0.9, 0.7, 0.3, 0.0):  # until rounding leaves the reserve whole
            count, used = merge(
                stopped.outcomes, cells, self.weights, self.island_ends, table, groups,
                shrinkage * scale, least_worth, self._fresh_uniforms(len(cells) + 1), *scratch,
                copies,
            )  # fmt: skip
            self._uniforms = self._uniforms[used:]
            if (count - islands) * stride <= spendable:
                break
        if count > left:
            self.unfinished, self.unfinished_worth = float(cell_weights.sum()), worth
        if not 0 < count <= left:
            return 0
        weights, parents = self.weights, np.empty(count + 3, np.int64)
        self.states, self.weights = np.empty((count, stopped.states.shape[1])), np.empty(count)
        split(stopped.states, weights, copies, self.island_ends, parents, self.states, self.weights)
        self.parents = parents[:count]
        return min(stride, left // count)

    def _reserve(self) -> float:
        """Enough transitions for the last path of each island to end of its own accord."""
        islands = min(len(self.island_ends), len(self.weights))
        to_the_limit = islands * ((self.problem.max_steps or math.inf) - self.elapsed)
        if to_the_limit <= (0.1 if self.problem.chain.can_return else 1.0) * self.budget:
            return to_the_limit
        return min(islands * 2 * self.guide.path_steps, 0.3 * self.budget) + 0.005 * self.budget

    def _fresh_uniforms(self, count: int) -> Floats:
        if len(self._uniforms) < count:
            self._uniforms = self.rng.random(3 * count + 1000)
        return self._uniforms
