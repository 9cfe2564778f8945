"""Replicates of weighted paths that advance together and share one hard budget.

Paths split and merge only within their replicate, so each replicate's hit weight is an unbiased
estimate, and those of different replicates are uncorrelated. The budget only scales the number of
copies that a path deserves, so keeping to it biases nothing and cuts no replicate short.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.branching import merge, split, support, tally
from rareevent.markov.guide.guide import GROUPS, SMALLEST, Guide
from rareevent.markov.hits import Hits
from rareevent.markov.problem import Children, HittingProblem, paths_at_once
from rareevent.markov.steppers.loop import Stopped
from rareevent.markov.transitions import Arrays
from rareevent.randomness.tilts import Tilt


class Sweep(NamedTuple):
    """One advance of all the paths."""

    elapsed: int  # steps at its end
    parents: Ints  # each path's place in the previous sweep
    weights: Floats
    children: Children
    features: Floats
    cells: Ints


class Allowance(NamedTuple):
    scale: float  # copies for each unit of weight times effort
    least_worth: float  # below which a replicate's last path plays roulette
    stride: int
    spendable: float  # transitions, beyond those of one path for each replicate


class Ensemble:
    """Runs the replicates to their end within ``budget`` transitions."""

    marked = False  # whether the moves' marks are needed

    def __init__(
        self,
        problem: HittingProblem,
        guide: Guide,
        replicates: int,
        budget: int,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.guide, self.budget, self.rng = problem, guide, budget, rng
        self.limit = problem.max_steps or budget + 1
        self.replicates, roots = replicates, self._roots(budget / replicates)
        self.weights = np.full(roots * replicates, 1 / roots)
        self.replicate_ends = roots * np.arange(1, replicates + 1)
        self.parents = np.empty(0, np.int64)
        self.hits = Hits(replicates)
        self.elapsed = self.work = self.most_draws = 0
        self.unfinished = self.unfinished_worth = self.untilted_worth = 0.0
        self._uniforms = np.empty(0)
        self._group_scratch = np.zeros(GROUPS, np.int64), np.zeros((GROUPS, 2))
        self._bin_scratch = np.empty(max(GROUPS, guide.cells))

    def run(self, watch: Callable[[Sweep], None] | None = None) -> Arrays:
        """``watch`` sees each sweep before its states and weights change."""
        problem, guide, chain = self.problem, self.guide, self.problem.chain
        starts = chain.starts(len(self.weights), self.rng)
        children = problem.advance(
            starts, np.arange(len(starts)), 0, 0, self.rng, marked=self.marked
        )
        steps = 0
        while True:
            stopped = children.stopped
            self.work += len(self.weights) * steps if steps <= 1 else int(stopped.steps.sum())
            self.most_draws = max(self.most_draws, children.most_draws)
            features = chain.features(stopped.states)
            cells = guide.partition.locate(features, stopped.scores)
            table, bins, slots = guide.layer(
                self.elapsed + steps, cells, stopped.marks.T[:1].ravel()
            )
            slot_weights = self._record(stopped, slots, len(table))
            self.elapsed += steps
            if watch is not None:
                watch(Sweep(self.elapsed, self.parents, self.weights, children, features, cells))
            if self.elapsed >= self.limit:
                break
            steps, tilt = self._branch(stopped, cells, slots, slot_weights, table.copy(), bins)
            if steps == 0:
                break
            children = problem.advance(
                stopped.states, self.parents, steps, tilt or guide.draws, self.rng,
                cells.take(self.parents), self.replicate_ends, marked=self.marked, reuse=True,
            )  # fmt: skip
            if children.paths is not None:
                self.weights = self.weights.take(children.paths) * children.factors
                self.parents = self.parents.take(children.paths)
                self.replicate_ends = children.paths.searchsorted(self.replicate_ends)
        return self.hits.arrays() | {
            "unfinished": np.asarray(self.unfinished / self.replicates),
            "unfinished_worth": np.asarray(self.unfinished_worth / self.replicates),
            "untilted_worth": np.asarray(self.untilted_worth / self.replicates),
            "work": np.asarray(self.work),
            "most_draws": np.asarray(self.most_draws),
        }

    def _roots(self, budget: float) -> int:
        """Draws of a random start cost no transition, so they outnumber the paths they seed."""
        chain = self.problem.chain
        steps_per_draw = max(self.guide.path_steps / 4, 200 if chain.slow_start else 4)
        return int(budget / steps_per_draw) + 1 if chain.random_start else 1

    def _record(self, stopped: Stopped, slots: Ints, size: int) -> Floats:
        """Count the hits. Returns the weight that goes on from each slot."""
        slot_weights, hit_paths = np.zeros(size), np.empty(len(slots), np.int64)
        if hit := tally(stopped.outcomes, slots, self.weights, slot_weights, hit_paths):
            paths, has_clock = hit_paths[:hit], self.problem.chain.has_clock
            times = stopped.times[paths] if has_clock else self.elapsed + stopped.steps[paths]
            self.hits.add(
                self.replicate_ends.searchsorted(paths, "right"), times, self.weights[paths]
            )
        return slot_weights

    def _allowance(self, slot_weights: Floats, table: Floats, bins: Ints) -> Allowance:
        """How finely to split. It raises the efforts in ``table`` that need support."""
        guide = self.guide
        worth, _, cost = (slot_weights @ table).tolist()
        self._worth, total_worth = worth, self.hits.total + worth + SMALLEST
        spendable = max(self.budget - self.work - self._reserve(), 0.0)
        # Stragglers get no finer resolution than the paths before them had.
        ceiling = 2 * self.budget * guide.start_value / total_worth
        # The last paths must still afford their tilts, or their rare steps would go unseen.
        for_tilts = 0 if guide.tilt is None else min(4 * self._reserve(), 0.08 * self.budget)
        scale = min(
            max(spendable - for_tilts, spendable / 4) / (cost + SMALLEST), ceiling, 1 / SMALLEST
        )
        scale /= support(slot_weights, bins, guide.supports, self._bin_scratch, table)
        least_worth = total_worth * min(guide.path_steps / self.budget, 0.25 / self.replicates)
        # Paths far older than any that the guide knows of need little branching.
        stride = max(guide.stride, int((self.elapsed - 3 * guide.path_steps) / 64))
        return Allowance(scale, least_worth, min(stride, self.limit - self.elapsed), spendable)

    def _branch(
        self,
        stopped: Stopped,
        cells: Ints,
        slots: Ints,
        slot_weights: Floats,
        table: Floats,
        bins: Ints,
    ) -> tuple[int, Tilt | None]:
        """Split and merge the paths that go on. Returns the steps that they take next, if any."""
        scale, least_worth, stride, spendable = self._allowance(slot_weights, table, bins)
        copies, tilt, left = (
            np.empty(len(slots), np.int64),
            self.guide.tilt,
            self.budget - self.work,
        )
        scratch = (*self._group_scratch, np.empty(len(slots)))
        for shrinkage in (1.0, 0.9, 0.7, 0.3, 0.0):  # until rounding leaves the reserve whole
            count, used = merge(
                stopped.outcomes, slots, self.weights, self.replicate_ends, table, bins[0],
                shrinkage * scale, least_worth, self._fresh_uniforms(len(slots) + 1), *scratch,
                copies,
            )  # fmt: skip
            self._uniforms, children = self._uniforms[used:], count
            if tilt is not None:
                children += (
                    int(copies @ tilt.extras.take(cells)) + 2 + count // paths_at_once(tilt, stride)
                )
            if (children - self.replicates) * stride <= spendable:
                break
        else:
            tilt, children = None, count
        if children > left:
            tilt, children = None, count
        if tilt is not self.guide.tilt:
            self.untilted_worth = max(self.untilted_worth, self._worth)
        if count > left:
            self.unfinished, self.unfinished_worth = float(slot_weights.sum()), self._worth
        if not 0 < count <= left:
            return 0, None
        weights, parents = self.weights, np.empty(count + 3, np.int64)
        self.weights = np.empty(count)
        split(weights, copies, self.replicate_ends, parents, self.weights)
        self.parents = parents[:count]
        return min(stride, left // children), tilt

    def _reserve(self) -> float:
        """Enough transitions for the last path of each replicate to end of its own accord."""
        paths = min(self.replicates, len(self.weights))
        to_the_limit = paths * (self.problem.limit - self.elapsed)
        if to_the_limit <= (0.1 if self.problem.chain.can_end else 1.0) * self.budget:
            return to_the_limit
        return min(paths * 2 * self.guide.path_steps, 0.3 * self.budget) + 0.005 * self.budget

    def _fresh_uniforms(self, count: int) -> Floats:
        if len(self._uniforms) < count:
            self._uniforms = self.rng.random(3 * count + 1000)
        return self._uniforms


def simulate(
    problem: HittingProblem, guide: Guide, replicates: int, budget: int, rng: np.random.Generator
) -> Arrays:
    return Ensemble(problem, guide, replicates, budget, rng).run()
