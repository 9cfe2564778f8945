"""The pilot: search, then learn the guide over a few rehearsals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rareevent.markov.guide.evidence import PILOT_SUPPORT, Evidence
from rareevent.markov.guide.guide import Guide
from rareevent.markov.history import rehearse
from rareevent.markov.pilot.places import Places
from rareevent.markov.pilot.search import search
from rareevent.markov.problem import HittingProblem
from rareevent.markov.transitions import Arrays, Transitions, work_of
from rareevent.runtime.run import Run

MOST_REHEARSALS = 14
MOST_NUMBERS_IN_HISTORY = 30_000_000
FINAL_SUPPORT = 0.12

_BLIND = "A single step rarer than about 100/budget can go unseen, by the error bar too."


class Pilot:
    """Everything learned before the run that gives the estimate. Making one runs the search."""

    def __init__(
        self,
        problem: HittingProblem,
        starts: Places,
        budget: int,
        run: Run,
        seeds: np.random.Generator,
    ) -> None:
        self._budget, self._run, self._seeds = budget, run, seeds
        self.work = 0
        self.rehearsed = 0.0  # the estimate of the last rehearsal
        tilts = problem.chain.uses_tape
        self.evidence = Evidence(
            problem, starts.features, starts.scores, starts.times, budget, tilts
        )
        if not tilts:
            run.remark("Not tilted", f"step needs NumPy's own generator. {_BLIND}")
        output = self._gather(search, starts, budget, tilts)
        if "failure" in output:
            output = self._gather(search, starts, budget - self.work, False)
        self.evidence.restore(output)
        self.may_lack_slices = bool(output["is_open"])
        if self.evidence.tilts and output["has_other_draws"]:
            run.remark(
                "Not tilted", f"some of step's draws are out of the library's reach. {_BLIND}"
            )

    def learn(self) -> Guide:
        """Spend from a percent of the budget to, if the target is hard to find, most of it."""
        evidence = self.evidence
        # Cells on several coordinates are refined by what each rehearsal shows.
        dimension = evidence.problem.chain.dimension
        fewest, size = (1, 0.5) if dimension == 1 else (3, 0.16)
        size *= evidence.planned_work()
        largest = evidence.stride * MOST_NUMBERS_IN_HISTORY / (3 * dimension + 20)
        rehearsals = 0
        for _ in range(MOST_REHEARSALS):
            size, work_before = min(size, largest, (self._budget - self.work) / 2), self.work
            mismatch = self._rehearse(int(size))
            if self.work - work_before < size / 4 and self.work < 0.33 * self._budget:
                continue  # died out early; the next guide will know better
            rehearsals += 1
            size *= 1.5 if rehearsals < fewest else 2.0
            most = 0.33 if evidence.reached_target and rehearsals >= fewest else 0.75
            if (rehearsals >= fewest and mismatch < 1) or self.work + size > most * self._budget:
                break
        return evidence.fit("final", min(FINAL_SUPPORT * max(mismatch, 1), PILOT_SUPPORT))

    def _rehearse(self, budget: int) -> float:
        """Run a new guide. Returns how far its forecast was off, as the size of a log ratio."""
        evidence = self.evidence
        guide = evidence.fit("rehearsal")
        output = self._gather(rehearse, guide, budget, evidence.most_moves // 2)
        if "origins" in output:
            evidence.add(Transitions.read(output), evidence.stride, int(output["most_draws"]))
        self.rehearsed = float(output["estimates"][0]) if "estimates" in output else 0.0
        return abs(math.log(self.rehearsed / guide.start_value)) if self.rehearsed else math.inf

    def _gather(self, function: Callable[..., Arrays], *arguments: Any) -> Arrays:
        problem = self.evidence.problem
        task = (problem, *arguments, *self._seeds.spawn(1))
        [output] = self._run.map(function, [task], work=work_of, prefer=problem.chain.prefer)
        self.work += work_of(output)
        if "failure" in output:
            self.evidence.tilts = False
            cause = f"a draw far in a tail led to {output['failure']!s:.200}"
            self._run.remark("Not tilted", f"{cause}. {_BLIND}")
        return output
