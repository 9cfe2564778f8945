"""The budget of a run that was given none."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from rareevent.runtime.budget import TARGET_ERROR, ladder
from rareevent.runtime.run import Run
from rareevent.stats.estimate import Estimate

LEAST_BUDGET, MOST_BUDGET = 1_000, 10**13
FIRST_RUNG = 1_000_000
_FIRST_TRIAL = 150_000
_FARTHEST_FORECAST = 30  # times the budget of the trial that made it

Answer = TypeVar("Answer", bound=Estimate)


def within_budget(
    solve: Callable[[int, np.random.Generator], tuple[Answer, float]], budget: int | None, run: Run
) -> tuple[Answer, int]:
    """The answer at ``budget``, and the work of any trials that chose it.

    ``solve`` also gives the seconds that a transition took. Trials only size the last run, which
    is the one that the same seed gives with that budget.
    """
    seeds, trial_work = run.generator(), 0
    trial_budget, rungs = _FIRST_TRIAL, list[int]()
    while budget is None:
        trial, seconds_each = solve(trial_budget, run.generator())
        trial_work += int(trial.work)
        rungs = rungs or ladder(FIRST_RUNG, seconds_each, run)
        error = trial.relative_error if trial.reliable else 1.0
        needed = trial_budget * min(error / TARGET_ERROR, 1e3) ** 2
        wanted = next((rung for rung in rungs if rung >= needed), rungs[-1])
        if wanted <= _FARTHEST_FORECAST * trial_budget or 50 * trial_budget > rungs[-1]:
            budget = wanted
            run.note(budget=budget)
        trial_budget *= 10
    return solve(budget, seeds)[0], trial_work
