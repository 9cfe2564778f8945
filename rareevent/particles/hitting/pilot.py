"""The pilot: find the target, choose the stride, then learn the guide over a few rehearsals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rareevent.estimate import Estimate
from rareevent.particles.hitting.ensemble import Question
from rareevent.particles.hitting.exploration import Places, explore, survey
from rareevent.particles.hitting.guide import Guide, make_guide
from rareevent.particles.hitting.history import rehearse
from rareevent.particles.hitting.model import CellModel
from rareevent.particles.hitting.partition import MOST_BANDS, refined, score_bands
from rareevent.particles.hitting.transitions import Arrays, Transitions
from rareevent.run import Run

IDEAL_VOLATILITY = 0.6
MOST_SAMPLES_FOR_CELLS = 40_000
MOVES_PER_CELL = 150
OTHER_STRIDE_TRUST = 0.03
PILOT_CURIOSITY, FINAL_CURIOSITY = 0.2, 0.03


class Pilot:
    """Everything learned before the run that gives the estimate."""

    def __init__(self, question: Question, starts: Places, budget: int, run: Run) -> None:
        self._question, self._starts, self._budget, self._run = question, starts, budget, run
        self._rng = run.generator()
        self._batches: list[tuple[Transitions, int]] = []  # with their strides
        self._stride = 1
        self._bands = 48
        dimension = question.chain.dimension
        # More moves than this improve the guide too little to repay the time of fitting it.
        self._most_moves = 150_000 if dimension == 1 else min(500_000, 10_000_000 // dimension)
        self.work = 0
        self.goal = -math.inf  # the threshold, or else the best score reached
        self.rehearsal: Estimate | None = None  # the last one

    @property
    def reached_target(self) -> bool:
        return self.goal >= self._question.threshold

    def learn(self) -> Guide:
        """Spend from a few percent of the budget to, if the target is hard to find, most of it."""
        width = int(np.clip(self._budget / 100_000, 16, 128))
        self._gather(explore, self._starts, width, int(0.4 * self._budget))
        self._choose_stride()
        size = 0.14 * self._planned_work()
        for rehearsals in range(1, 12):
            self._rehearse(int(size))
            size *= 1.5 if rehearsals < 3 else 2.5
            settled = self.rehearsal is not None and self.rehearsal.relative_error < 0.3
            most = (0.3 if self.reached_target else 0.8) * self._budget
            if (rehearsals >= 3 and settled) or self.work + size > (
                most if rehearsals >= 3 else 0.8 * self._budget
            ):
                break
        return self._fit(FINAL_CURIOSITY)

    def _planned_work(self) -> float:
        share = min(0.22 * (1e5 / self._budget) ** 0.25, 0.25)
        return min(share * self._budget, self._most_moves * self._stride)

    def _choose_stride(self) -> None:
        """Lengthen the stride until a path's value changes enough in one to be worth branching."""
        question = self._question
        for _ in range(4):
            places = Places.left_by(Transitions.join([moves for moves, _ in self._batches]))
            self._gather(survey, places, self._stride, int(0.12 * self._planned_work()))
            guide = self._fit(PILOT_CURIOSITY, by_score_alone=True)
            factor = min((IDEAL_VOLATILITY / max(guide.volatility, 1e-3)) ** 2, 8.0)
            longest = min(guide.path_steps, question.max_steps or math.inf) / 16
            stride = max(round(min(self._stride * factor, longest, self._budget / 5_000)), 1)
            if 0.6 < stride / self._stride < 1.6:
                break
            self._stride = stride

    def _rehearse(self, budget: int) -> None:
        guide = self._fit(PILOT_CURIOSITY)
        islands = int(np.clip(budget / (16 * guide.path_steps), 1, 16))
        output = self._gather(rehearse, guide, islands, budget, self._most_moves // 2)
        self.rehearsal = None
        if islands >= 4 and output["estimates"].any():
            self.rehearsal = Estimate.from_samples(output["estimates"], quantity="probability")

    def _gather(self, search: Callable[..., Arrays], *arguments: Any) -> Arrays:
        task = (self._question, *arguments, self._run.generator())
        [output] = self._run.map(search, [task], work=work_of, prefer=self._question.chain.prefer)
        self.work += work_of(output)
        if "origins" in output:
            moves = Transitions.read(output)
            self._batches.append((moves, self._stride))
            self.goal = min(max(self.goal, moves.scores.max()), self._question.threshold)
        return output

    def _fit(self, curiosity: float, by_score_alone: bool = False) -> Guide:
        question = self._question
        batches = [
            (moves, 1.0 if stride == self._stride else OTHER_STRIDE_TRUST)
            for moves, stride in self._batches
        ]
        count = sum(moves.size * trust for moves, trust in batches)
        most_samples = min(MOST_SAMPLES_FOR_CELLS, 2_000_000 // question.chain.dimension)
        sample = Transitions.join(
            [moves.take(slice(None, None, math.ceil(count / most_samples))) for moves, _ in batches]
        )
        bands = int(np.clip(count / 30, 8, self._bands))
        partition = score_bands(sample.origin_scores, bands)
        if not by_score_alone:
            most_cells = 64 if question.chain.dimension == 1 else 1_000
            cells = int(np.clip(count / MOVES_PER_CELL, 1, most_cells))
            partition = refined(partition, sample, cells)
        guide = make_guide(
            partition,
            CellModel(partition, batches, self.goal),
            partition.locate(self._starts.states, self._starts.scores),
            self._stride,
            question.max_steps,
            question.patience,
            curiosity,
        )
        # The value should change by less than a factor of two across a band.
        self._bands = int(np.clip(-2.5 * math.log(guide.start_value), 32, MOST_BANDS))
        return guide


def work_of(output: Arrays) -> int:
    return int(output["work"])
