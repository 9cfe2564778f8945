"""How many calls each stage may have, given a budget, a wanted error or a time limit."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from rareevent.arguments import as_count, as_fraction, as_positive
from rareevent.runtime.run import Run

DEFAULT_BUDGET = 30_000
_DEFAULT_CEILING = 3_000_000  # when an error or a time is asked for instead
MOST_BUDGET = 100_000_000
LEAST_EFFORT = 500
_MOST_EFFORT = 200_000
_EFFORT_FLOATS = 50_000_000
# The pilot's variance is itself an estimate, and the stated error has to come out under the target.
_SAFETY_FACTOR = 1.9
_LEAST_FINAL_DRAWS = 1_024


@dataclass
class Plan:
    """The limits on a run. *Effort* is the budget by which exploring and fitting are sized."""

    budget: int
    relative_error: float | None
    time_limit: float | None
    _started: float = field(default_factory=lambda: time.perf_counter())

    @classmethod
    def checked(
        cls, budget: int | None, relative_error: float | None, time_limit: float | None
    ) -> "Plan":
        if budget is None:
            has_target = relative_error is not None or time_limit is not None
            budget = _DEFAULT_CEILING if has_target else DEFAULT_BUDGET
        return cls(
            as_count("budget", budget, at_most=MOST_BUDGET),
            None if relative_error is None else as_fraction("relative_error", relative_error),
            None if time_limit is None else as_positive("time_limit", time_limit),
        )

    def settings(self) -> dict[str, Any]:
        return {
            "budget": self.budget,
            "relative_error": self.relative_error,
            "time_limit": self.time_limit,
        }

    @property
    def expected_calls(self) -> int | None:
        return self.budget if self.relative_error is None and self.time_limit is None else None

    def first_effort(self, dimension: int) -> int:
        most = min(_MOST_EFFORT, max(_EFFORT_FLOATS // dimension, DEFAULT_BUDGET))
        if self.relative_error is None:
            return most
        return int(
            min(max(2 / self.relative_error**2, 5_000, min(100 * dimension, DEFAULT_BUDGET)), most)
        )

    def most_effort(self, dimension: int) -> int:
        return max(4 * _EFFORT_FLOATS // max(dimension, 200), DEFAULT_BUDGET)

    def affordable(self, run: Run, calls: int) -> int:
        """The calls still allowed after ``calls``, by the budget and by the pace so far."""
        if self.time_limit is None:
            return self.budget - calls
        elapsed = run.remember(time.perf_counter() - self._started)
        by_time = 0.9 * (self.time_limit - elapsed) * calls / elapsed
        return int(min(max(by_time, 0), self.budget - calls))

    def wanted_draws(self, relative_variance: float) -> float:
        """The draws that should reach the wanted error, given the variance of one."""
        if self.relative_error is None:
            return math.inf
        return max(_SAFETY_FACTOR * relative_variance / self.relative_error**2, _LEAST_FINAL_DRAWS)
