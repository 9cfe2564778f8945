"""Annealing a set of chains along a ladder of tilts, within an allowance of tokens."""

import math
from dataclasses import dataclass, field

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.path_sampling.chains import Arrays, PathProblem, run_stretch
from rareevent.runtime.run import Run
from rareevent.stats.chain_diagnostics import SHORTEST_CHAIN, diagnose_chains
from rareevent.stats.trust import FEWEST_DRAWS
from rareevent.stats.weights import LogWeights

BURN_IN = 0.1
FEWEST_MOVES = 20  # for one rung

_CHAINS_IN_A_TASK = 64
_LONGEST_STRETCH = 256  # moves between checkpoints
_FIRST_RUNG_MOVES = 200
_MOST_RUNGS = 24
_OVERLAP = math.exp(-1)  # effective share of samples one standard deviation up a normal law
_REACHED = 0.1  # the share of samples at the goal that ends a ladder
_SATURATED = 0.3  # likewise for the share tied at the highest score
# Independent draws that each chain should give at the next rung, were it to mix no slower.
_DRAWS_PER_CHAIN = 30
# A rung that fails puts its whole side in doubt, so one that risks a settled bin needs a reserve.
_RESERVE = 3
_SETTLED = 0.005  # the share of samples past an edge that puts it within reach


@dataclass
class Rung:
    """The states kept at one tilt: for each stretch of moves, the output of each task."""

    tilt: float
    stretches: list[list[Arrays]] = field(default_factory=list)
    work: int = 0

    @property
    def scores(self) -> Floats:
        """(chains, moves)"""
        return np.hstack(
            [
                np.vstack([task["scores"][task["states"][1:]].T for task in stretch])
                for stretch in self.stretches
            ]
        )


class Ladder:
    """One set of chains, and the rungs that it has passed."""

    def __init__(
        self, problem: PathProblem, chains: int, allowance: float, record_masses: bool, run: Run
    ) -> None:
        self._problem, self._record_masses, self._run = problem, record_masses, run
        self._tokens: Ints = np.empty((chains, 0), dtype=np.int64)
        self._move_cost = chains * problem.cost((problem.max_tokens - 1) / 2)
        self._restart_cost = chains * problem.cost(0)
        self.remaining = allowance
        self.rungs: list[Rung] = []
        self.work = 0

    def follow(self, tilts: Floats) -> None:
        """Run the given rungs, with equal work on each."""
        for done, tilt in enumerate(tilts.tolist()):
            self._add_rung(tilt, self.remaining / (len(tilts) - done))

    def approach(self, edges: Floats, sign: int, direct_scores: Floats) -> None:
        """Add rungs until a tenth of the samples pass the last edge, or the next would not mix.

        Each rung gets what the last one's autocorrelation calls for, and more while it has not
        converged. What is left goes to the highest.
        """
        tilt, heights = 0.0, sign * direct_scores.clip(*self._problem.limits)
        levels = np.nextafter(edges, -np.inf) if sign > 0 else -edges[::-1]
        rare = levels[levels >= np.quantile(heights, 1 - FEWEST_DRAWS / len(heights))]
        needed = min(_FIRST_RUNG_MOVES * self._move_cost, self.remaining)
        while len(self.rungs) < _MOST_RUNGS:
            step, rungs_left = _next_step(heights, levels[-1])
            tilt += sign * step
            rung = self._add_rung(tilt, max(needed, self.remaining / (rungs_left + 1)))
            while not (found := diagnose_chains(self._tilted_scores(rung))).reliable:
                if not self._extend(rung, min(rung.work, self.remaining)):
                    return
            heights = sign * self._tilted_scores(rung).ravel()
            arrived = np.mean(heights > levels[-1]) >= _REACHED
            saturated = np.mean(heights == heights.max()) >= _SATURATED
            needed = _DRAWS_PER_CHAIN * len(self._tokens) * rung.work / found.effective_size
            needed = max(needed, 2 * FEWEST_MOVES * self._move_cost)
            at_stake = len(rare) and np.mean(heights > rare[0]) >= _SETTLED
            if arrived or saturated or needed * (_RESERVE if at_stake else 1) > self.remaining:
                break
        self._extend(self.rungs[-1], self.remaining)

    def _tilted_scores(self, rung: Rung) -> Floats:
        return rung.scores.clip(*self._problem.limits)

    def _add_rung(self, tilt: float, allowance: float) -> Rung:
        rung, before = Rung(tilt), self.remaining
        self._extend(Rung(tilt), BURN_IN * allowance + self._restart_cost, record=False)
        self._extend(rung, allowance - (before - self.remaining))
        self.rungs.append(rung)
        return rung

    def _extend(self, rung: Rung, allowance: float, record: bool = True) -> bool:
        """Run stretches of moves that fit the allowance. False if it is too small for any."""
        floor, before = self.remaining - allowance, len(rung.stretches)
        while True:
            cuts = self._run.generator().integers(self._problem.max_tokens, size=_LONGEST_STRETCH)
            costs = len(self._tokens) * np.cumsum(self._problem.cost(cuts)) + self._restart_cost
            cuts = cuts[costs <= self.remaining - floor]
            if len(cuts) < (2 * SHORTEST_CHAIN if rung.stretches else 1):
                return len(rung.stretches) > before
            size = min(_CHAINS_IN_A_TASK, self._problem.start.batch_size)
            batches = np.array_split(self._tokens, -(-len(self._tokens) // size))
            keep_masses = record and self._record_masses
            tasks = [
                (self._problem, batch, rung.tilt, cuts, keep_masses, self._run.generator())
                for batch in batches
            ]
            outputs = self._run.map(run_stretch, tasks, work=lambda output: int(output["work"]))
            self._tokens = np.vstack([output["tokens"] for output in outputs])
            work = sum(int(output["work"]) for output in outputs)
            # A move is charged at least one token, so a model that stops at once still ends.
            charged = max(work, len(self._tokens) * len(cuts))
            self.work += work
            self.remaining -= charged
            rung.work += charged
            rung.stretches.append(outputs)


def _next_step(heights: Floats, goal: float) -> tuple[float, int]:
    """The largest rise in tilt that keeps enough overlap, and how many such reach the goal."""
    gap, spread = goal - float(heights.mean()), float(heights.std())
    if np.ptp(heights) == 0:
        return (2 / gap if gap > 0 else 1.0), 1
    steps = np.geomspace(0.02, 1.5, 24) / spread
    overlaps = np.array([LogWeights(step * heights).effective_size for step in steps])
    step = float(steps[max(int(np.sum(overlaps >= _OVERLAP * len(heights))) - 1, 0)])
    return step, int(np.clip(np.ceil(gap / spread - 1), 1, _MOST_RUNGS))
