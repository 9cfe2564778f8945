"""The pilot: find the target, choose the stride, then learn the guide over a few rehearsals."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.ensemble import HittingProblem
from rareevent.markov.exploration import Places, explore, survey
from rareevent.markov.guide.bands import MOST_BANDS, Bands
from rareevent.markov.guide.cell_model import CellModel
from rareevent.markov.guide.guide import Guide, make_guide
from rareevent.markov.guide.leading_score import fit_foresight
from rareevent.markov.guide.partition import Partition, refined
from rareevent.markov.history import rehearse
from rareevent.markov.transitions import Arrays, Transitions, work_of
from rareevent.runtime.run import Run

BANDS_PER_STRIDE = 0.6
FEWEST_BANDS, BANDS_BESIDE_FORESIGHT = 40, 16
MOVES_PER_CELL = 150
MOST_SAMPLES_FOR_CELLS = 30_000
FEW_STATES = 1_000
FEWEST_LAGS, MOST_FORESIGHT_BANDS = 8, 96
OTHER_STRIDE_TRUST = 0.03
MOST_REHEARSALS = 14
MOST_NUMBERS_IN_HISTORY = 30_000_000
PILOT_SUPPORT, FINAL_SUPPORT = 0.6, 0.06

Purpose = Literal["survey", "rehearsal", "final"]


class Pilot:
    """Everything learned before the run that gives the estimate."""

    def __init__(self, problem: HittingProblem, starts: Places, budget: int, run: Run) -> None:
        self._problem, self._starts, self._budget, self._run = problem, starts, budget, run
        self._dimension = problem.chain.dimension
        self._batches: list[tuple[Transitions, int]] = []  # with their strides
        self._stride = 1
        self._bands = FEWEST_BANDS
        self._path_steps = 1.0
        # More moves than this improve the guide too little to repay the time of fitting it.
        self._most_moves = (
            150_000 if self._dimension == 1 else min(400_000, 10**7 // self._dimension)
        )
        self.work = 0
        self.goal = -math.inf  # the threshold, or else the best score reached
        self.rehearsed = 0.0  # the estimate of the last rehearsal

    @property
    def reached_target(self) -> bool:
        return self.goal >= self._problem.threshold

    @property
    def made_progress(self) -> bool:
        return self.reached_target or self.goal > self._starts.scores.max()

    def learn(self) -> Guide:
        """Spend from a percent of the budget to, if the target is hard to find, most of it."""
        width = int(np.clip(self._budget / 100_000, 16, 128))
        self._gather(explore, self._starts, width, int(0.4 * self._budget))
        self._choose_stride()
        # Cells on several coordinates are refined by what each rehearsal shows.
        fewest, size = (1, 0.5) if self._dimension == 1 else (3, 0.16)
        size *= self._planned_work()
        largest = self._stride * MOST_NUMBERS_IN_HISTORY / (3 * self._dimension + 15)
        rehearsals = 0
        for _ in range(MOST_REHEARSALS):
            size, work_before = min(size, largest), self.work
            mismatch = self._rehearse(int(size))
            if self.work - work_before < size / 4 and self.work < 0.33 * self._budget:
                continue  # died out early; the next guide will know better
            rehearsals += 1
            size *= 1.5 if rehearsals < fewest else 2.0
            most = 0.33 if self.reached_target and rehearsals >= fewest else 0.75
            if (rehearsals >= fewest and mismatch < 1) or self.work + size > most * self._budget:
                break
        return self._fit("final", min(FINAL_SUPPORT * max(mismatch, 1), PILOT_SUPPORT))

    def _planned_work(self) -> float:
        share = min(0.22 * (1e5 / self._budget) ** 0.25, 0.25)
        return min(share * self._budget, self._most_moves * self._stride)

    def _choose_stride(self) -> None:
        """Survey at a stride that crosses most of a band.

        To branch more often is wasted, and the model would take a slow drift for a fast diffusion.
        """
        longest = max(min((self._problem.max_steps or math.inf) / 16, self._budget / 10_000), 1)
        for surveys in range(3):
            places = Places.left_by(Transitions.join([moves for moves, _ in self._batches]))
            crossed = self._bands * _pace(self._batches[-1][0], places)
            factor = min((BANDS_PER_STRIDE / max(crossed, 1e-3)) ** 2, 32)
            stride = round(np.clip(self._stride * factor, 1, longest))
            if surveys and 0.5 < stride / self._stride < 2:
                break
            self._stride = stride
            self._gather(survey, places, stride, int(0.25 * self._planned_work()))
            self._fit("survey")

    def _rehearse(self, budget: int) -> float:
        """Run a new guide. Returns how far its forecast was off, as the size of a log ratio."""
        guide = self._fit("rehearsal")
        output = self._gather(rehearse, guide, budget, self._most_moves // 2)
        self.rehearsed = float(output["estimates"][0])
        return abs(math.log(self.rehearsed / guide.start_value)) if self.rehearsed else math.inf

    def _gather(self, search: Callable[..., Arrays], *arguments: Any) -> Arrays:
        task = (self._problem, *arguments, self._run.generator())
        [output] = self._run.map(search, [task], work=work_of, prefer=self._problem.chain.prefer)
        self.work += work_of(output)
        if "origins" in output:
            moves = Transitions.read(output)
            self._batches.append((moves, self._stride))
            self.goal = min(max(self.goal, float(moves.scores.max())), self._problem.threshold)
        return output

    def _fit(self, purpose: Purpose, support: float = PILOT_SUPPORT) -> Guide:
        batches = [
            (moves, 1.0 if stride == self._stride else OTHER_STRIDE_TRUST)
            for moves, stride in self._batches
        ]
        goal = self.goal if self.made_progress else math.inf
        partition = self._partition(batches, goal, purpose)
        guide = make_guide(
            partition,
            CellModel(partition, batches, goal),
            partition.locate(self._starts.states, self._starts.scores),
            self._stride,
            self._problem.max_steps,
            self._problem.patience,
            support,
        )
        # The value should change by less than a factor of two across a band.
        self._bands = int(np.clip(-2.5 * math.log(guide.start_value), FEWEST_BANDS, MOST_BANDS))
        self._path_steps = guide.path_steps
        return guide

    def _partition(
        self, batches: list[tuple[Transitions, float]], goal: float, purpose: Purpose
    ) -> Partition:
        count = sum(moves.size * trust for moves, trust in batches)
        every = math.ceil(count / min(MOST_SAMPLES_FOR_CELLS, 2_000_000 // self._dimension))
        sample = Transitions.join([moves.take(slice(None, None, every)) for moves, _ in batches])
        bands = int(np.clip(count / 12, 8, self._bands))
        roots = Partition.of_bands(Bands.spanning(sample.origin_scores, bands))
        if purpose == "survey":
            return roots
        # Foresight leads rehearsals to states that the score would not. But it slows the lookup,
        # and where they found few states the trees alone can tell those apart.
        lags = math.ceil(self._path_steps / self._stride)
        needless = purpose == "final" and len(np.unique(sample.signatures())) <= FEW_STATES
        if self._dimension > 1 and lags >= FEWEST_LAGS and not needless:
            foresight = fit_foresight(sample, goal, lags)
            if foresight is not None:
                foreseen = foresight(sample.origins, sample.origin_scores)
                roots = Partition.of_bands(
                    Bands.spanning(sample.origin_scores, BANDS_BESIDE_FORESIGHT),
                    (foresight, Bands.spanning(foreseen, min(bands, MOST_FORESIGHT_BANDS))),
                )
        most_cells = 64 if self._dimension == 1 else 1_000
        return refined(roots, sample, int(np.clip(count / MOVES_PER_CELL, 1, most_cells)))


def _pace(moves: Transitions, places: Places) -> float:
    """The share of the known places that a typical move passes: by score, and by the state."""

    def passed(known: Floats, origins: Floats, ends: Floats) -> float:
        known = np.sort(known[:: len(known) // 2_000 + 1])
        before, after = (
            known.searchsorted(values) + known.searchsorted(values, side="right")
            for values in (origins, ends)
        )
        return float(np.abs(after - before).mean()) / (2 * len(known))

    moves = moves.take(slice(None, None, moves.size // 2_000 + 1))
    by_score = passed(places.scores, moves.origin_scores, moves.scores)
    by_state = max(map(passed, places.states.T[:32], moves.origins.T, moves.ends.T))
    return math.sqrt(by_score * max(by_score, by_state)) if by_score else by_state
