"""The ladder of budgets that a default climbs when it is given none."""

from rareevent.runtime.run import Run

TARGET_ERROR = 0.015
_RUNGS = (1, 3, 10, 30, 100)  # times the first
_SECONDS_ALLOWED = 60.0


def rungs(first: int) -> list[int]:
    return [first * rung for rung in _RUNGS]


def ladder(first: int, seconds_each: float, run: Run) -> list[int]:
    """The budgets that keep the model's own time within about a minute, and always the first.

    The clock decides nothing else, and the checkpoint keeps what it decided.
    """
    affordable = _SECONDS_ALLOWED / max(run.remember(seconds_each), 1e-12)
    return [rung for rung in rungs(first) if rung == first or rung <= affordable]
