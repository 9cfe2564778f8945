"""The weighted ensemble, run at an even width for long enough to become stationary."""

from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.markov.branching import support
from rareevent.markov.ensemble import Allowance, Ensemble
from rareevent.markov.guide.guide import EFFORT, SMALLEST, VALUE, Guide
from rareevent.markov.problem import HittingProblem
from rareevent.markov.steppers.loop import CEMETERY, PEAK, SPOT_SCORE, SPOT_TIME, TIME, Stopped
from rareevent.markov.transitions import Arrays

PARTS = 8  # equal parts of the run, each with its own totals
BULK = 3.0  # times the usual value


class Totals(NamedTuple):
    """Weighted sums. A path is in class ``k`` if it has passed ``k`` of the levels: at any time so
    far for a hitting time, and at present for a stationary probability."""

    times: Floats  # (replicates, PARTS, levels + 1) spent in each class
    passages: Floats  # (replicates, PARTS, levels) first ones, of each level
    survivors: Floats  # (replicates, levels + 1) in each class at the end


def run_steadily(
    problem: HittingProblem,
    guide: Guide,
    replicates: int,
    budget: int,
    levels: Floats,
    is_stationary: bool,
    rng: np.random.Generator,
) -> Arrays:
    ensemble = _Steady(problem, guide, replicates, budget, rng)
    ensemble.count(levels, is_stationary)
    return {"work": ensemble.run()["work"]} | ensemble.totals._asdict()


class _Steady(Ensemble):
    marked = True

    def count(self, levels: Floats, is_stationary: bool) -> None:
        self._levels, self._is_stationary = levels, is_stationary
        size = self.replicates, PARTS, len(levels) + 1
        self.totals = Totals(np.zeros(size), np.zeros(size)[..., 1:].copy(), np.zeros(size[::2]))
        self._classes, self._marks = np.zeros(0, np.int64), np.zeros((0, 4))
        tilt, usual = self.guide.tilt, self.guide.usual_value
        self._children = 1.0 if tilt is None else 1 + tilt.extras
        # Where hits are common, the effort falls off at half the rate at which the paths do.
        lifetime = np.inf if is_stationary else self.problem.patience * (1 - usual) / usual
        self._spending_steps = max(2 * lifetime, self.limit / PARTS)

    def _record(self, stopped: Stopped, slots: Ints, size: int) -> Floats:
        classes, has_clock = np.empty(len(slots), np.int64), self.problem.chain.has_clock
        part = self.elapsed * PARTS // self.limit
        if self._is_stationary:
            if len(self.parents):
                _add_stays(
                    self.weights, self.replicate_ends, stopped.steps, stopped.marks, has_clock,
                    self._levels, self.totals.times[:, part],
                )  # fmt: skip
        else:
            if not len(self.parents):
                self.parents, self._marks = np.arange(len(slots)), stopped.marks
                self._classes = np.zeros(len(slots), np.int64)
            _add_passages(
                self.weights, self.replicate_ends, stopped.steps, stopped.marks, has_clock,
                self._levels, self.parents, self._classes, self._marks, classes,
                self.totals.times[:, part], self.totals.passages[:, part], self.totals.survivors,
            )  # fmt: skip
            self._classes, self._marks = classes, stopped.marks
        going = self.weights * (stopped.outcomes == CEMETERY)
        return np.asarray(np.bincount(slots, going, size), np.float64)

    def _allowance(self, slot_weights: Floats, table: Floats, bins: Ints) -> Allowance:
        guide, steps_left = self.guide, self.limit - self.elapsed
        is_bulk = table[:, VALUE] < BULK * guide.usual_value
        support(slot_weights, bins, guide.supports, self._bin_scratch, table)
        # Merging heavy paths by weight alone keeps a replicate's total weight from wandering.
        table[is_bulk, VALUE] = BULK * guide.usual_value
        spendable = max(self.budget - self.work - self.replicates * steps_left, 0)
        width = spendable / min(steps_left, self._spending_steps)
        cost = float(slot_weights @ (table[:, EFFORT] * self._children))
        self._worth = 0.0
        scale = min(width / (cost + SMALLEST), 1 / SMALLEST)
        return Allowance(scale, 0.0, min(guide.stride, steps_left), spendable)


@cached_njit(nogil=True, no_cfunc_wrapper=True)
def _add_stays(
    weights: Floats,
    ends: Ints,
    steps: Ints,
    marks: Floats,
    has_clock: bool,
    levels: Floats,
    times: Floats,
) -> None:
    """One step of each move stands for all its steps. Its time goes to the state before it."""
    first = 0
    for replicate in range(len(ends)):
        for path in range(first, ends[replicate]):
            passed = 0
            for level in levels:
                passed += level <= marks[path, SPOT_SCORE]
            time = marks[path, SPOT_TIME] if has_clock else 1.0
            times[replicate, passed] += weights[path] * steps[path] * time
        first = ends[replicate]


@cached_njit(nogil=True, no_cfunc_wrapper=True)
def _add_passages(
    weights: Floats,
    ends: Ints,
    steps: Ints,
    marks: Floats,
    has_clock: bool,
    levels: Floats,
    parents: Ints,
    old_classes: Ints,
    old_marks: Floats,
    classes: Ints,
    times: Floats,
    passages: Floats,
    survivors: Floats,
) -> None:
    first = 0
    for replicate in range(len(ends)):
        survivors[replicate] = 0.0
        for path in range(first, ends[replicate]):
            parent, weight = parents[path], weights[path]
            time = marks[path, TIME] - old_marks[parent, TIME] if has_clock else steps[path]
            passed = old_classes[parent]
            times[replicate, passed] += weight * time
            while passed < len(levels) and levels[passed] <= marks[path, PEAK]:
                passages[replicate, passed] += weight
                passed += 1
                # A move ends at the last level, but passes the others about halfway through.
                if passed < len(levels) and steps[path] > 1:
                    afterwards = weight * time * (1 - 1 / steps[path]) / 2
                    times[replicate, passed - 1] -= afterwards
                    times[replicate, passed] += afterwards
            classes[path] = passed
            survivors[replicate, passed] += weight
        first = ends[replicate]
