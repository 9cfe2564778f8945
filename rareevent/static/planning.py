"""How far a run climbs the ladder of budgets, given a budget, a wanted error or a time limit.

A run that picks its own budget takes the same course as one that is given that budget. So the
recorded budget repeats it on any machine.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rareevent.arguments import as_count, as_fraction, as_positive
from rareevent.runtime import budget as budgets
from rareevent.runtime.run import Run
from rareevent.static.normal_space.normal_problem import NormalProblem

FIRST_BUDGET = 30_000
MOST_BUDGET = 100_000_000
_LADDER = budgets.rungs(FIRST_BUDGET)
# The pilot's variance is itself an estimate, and the stated error has to come out under the target.
_SAFETY_FACTOR = 2.5
_TIMING_CALLS = (2, 14)
_LEAST_FINAL_DRAWS = 2_048


@dataclass
class Plan:
    """The limits on a run. With none, it aims at a small error within about a minute of calls."""

    budget: int | None = None
    relative_error: float | None = None
    time_limit: float | None = None
    _run: Run | None = None  # keeps what the clock decided
    _most: int = 0  # calls, once the timing has had its own
    _started: float = field(default_factory=lambda: time.perf_counter())

    @classmethod
    def checked(
        cls, budget: int | None, relative_error: float | None, time_limit: float | None
    ) -> "Plan":
        return cls(
            None if budget is None else as_count("budget", budget, at_most=MOST_BUDGET),
            None if relative_error is None else as_fraction("relative_error", relative_error),
            None if time_limit is None else as_positive("time_limit", time_limit),
        )

    @property
    def is_open(self) -> bool:
        return self.budget is None and self.relative_error is None and self.time_limit is None

    @property
    def ceiling(self) -> int:
        return self.budget or _LADDER[-1]

    @property
    def expected_calls(self) -> int | None:
        return self.budget if self.relative_error is None and self.time_limit is None else None

    def settings(self) -> dict[str, Any]:
        return {
            "budget": FIRST_BUDGET if self.is_open else self.ceiling,
            "relative_error": self.relative_error,
            "time_limit": self.time_limit,
        }

    def begin(self, problem: NormalProblem, run: Run) -> None:
        """Set the problem's first budget, before any other call."""
        self._run, self._most = run, self.ceiling
        problem.budget = self.ceiling
        if self.is_open:  # calls from an earlier course may have used up the first rungs
            self._grant(problem, next(x for x in _LADDER if problem.calls <= 0.8 * x))
        if self.time_limit is None:
            return
        # The first calls may also start workers or compile, so they are timed again.
        for count in _TIMING_CALLS if self._most > 10 * sum(_TIMING_CALLS) else ():
            started = time.perf_counter()
            problem.scores(np.full((count, problem.dimension), 0.1).cumsum(axis=0), built=True)
            problem.calls, self._most = problem.calls - count, self._most - count
            self._fit_time(problem, (time.perf_counter() - started) / count, problem.calls + 2)
            if problem.budget < 4 * sum(_TIMING_CALLS):
                return

    def rungs(self, problem: NormalProblem) -> Iterator[int]:
        """The budgets to which the pilot's stages are sized. Raises the problem's on the way."""
        rungs = _LADDER
        if self.relative_error is not None:
            first = max(2 / max(self.relative_error, 1e-3) ** 2, 5_000, 100 * problem.dimension)
            rungs = [int(first)] * (first < FIRST_BUDGET / 2) + rungs
        if problem.budget < rungs[0]:
            yield problem.budget
            return
        yield rungs[0]
        if self.is_open and self._run is not None:
            rungs = budgets.ladder(FIRST_BUDGET, problem.seconds_a_call, self._run)
        for former, rung in itertools.pairwise([*rungs, math.inf]):
            if self.time_limit is not None and self._run is not None:
                pace = (time.perf_counter() - self._started) / max(problem.calls, 1)
                self._fit_time(problem, pace, int(former))
            elif self.is_open and self._run is not None and problem.budget < rung < math.inf:
                self._grant(problem, int(rung))
            if rung > problem.budget:
                return
            yield int(rung)

    def _fit_time(self, problem: NormalProblem, pace: float, least: int) -> None:
        """Grant the calls that the time allows at ``pace`` seconds each, or ``least``."""
        assert self._run is not None and self.time_limit is not None
        left = self.time_limit - (time.perf_counter() - self._started)
        calls = min(max(problem.calls + 0.9 * left / max(pace, 1e-9), least), self._most)
        self._grant(problem, int(self._run.remember(calls)))

    def _grant(self, problem: NormalProblem, budget: int) -> None:
        assert self._run is not None
        problem.budget = budget
        self._run.note(budget=budget)

    def is_content(self, error_at: Callable[[int], float], calls: int, rung: int) -> bool:
        """Whether to stop the pilot, given the error that it expects of so many final calls."""
        if self.is_open:
            return error_at(calls) <= budgets.TARGET_ERROR
        # While the final sample would be the far larger part, a better proposal repays its calls.
        return self.wanted_calls(error_at, calls) <= min(4 * rung, calls)

    def wanted_calls(self, error_at: Callable[[int], float], most: int) -> float:
        """The final calls that should reach the wanted error, to within a fifth."""
        if self.relative_error is None:
            return math.inf
        calls = float(_LEAST_FINAL_DRAWS)
        while calls <= most:
            if error_at(int(calls)) * math.sqrt(_SAFETY_FACTOR) <= self.relative_error:
                return calls
            calls *= 1.2
        return math.inf
