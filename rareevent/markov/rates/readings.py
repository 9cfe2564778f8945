"""From the replicates' totals to a rate at each level, and whether it has stopped changing."""

import math
from dataclasses import replace

from scipy import stats

from rareevent.arrays import Floats
from rareevent.markov.rates.steady import PARTS, Totals
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.trust import replicate_doubt

BURN_IN_PARTS = 2
_READ, _EARLY, _LATE = slice(BURN_IN_PARTS, PARTS), slice(BURN_IN_PARTS, 5), slice(5, PARTS)
_FALSE_ALARM_RATE = 1e-3
_LEAST_ERROR = 1e-4  # relative; what is left of the start may be this much
_MORE = "Raise the budget."


def read(totals: Totals, level: int, is_stationary: bool) -> Estimate:
    """The estimate for one of the levels, from the parts after the burn-in."""
    terms = _shares if is_stationary else _mean_times
    whole, early, late = (terms(totals, level, parts) for parts in (_READ, _EARLY, _LATE))
    if whole is None:
        message = f"No path reached the target after the burn-in. {_MORE}"
        value = 0.0 if is_stationary else math.inf
        nothing = Estimate(
            scaled_value=value,
            scaled_error=math.inf,
            quantity="probability" if is_stationary else "nonnegative",
        )
        return nothing.unreliable(Status.NO_HIT, message)
    values, carriers = whole
    estimate = Estimate.from_samples(
        values, quantity="probability" if is_stationary else "nonnegative"
    )
    if estimate.value == 0:  # the start has passed this level
        return estimate
    estimate = replace(
        estimate, scaled_error=max(estimate.scaled_error, _LEAST_ERROR * estimate.value)
    )
    if doubt := replicate_doubt(carriers, _MORE):
        return estimate.unreliable(*doubt)
    if (
        early is None
        or late is None
        or _differ(early[0] / estimate.value, late[0] / estimate.value)
    ):
        message = (
            "The rate was still changing late in the run, so the chain had not mixed: it has a "
            f"slow variable, or lingers in a second well. {_MORE}"
        )
        return estimate.unreliable(Status.UNCONVERGED_CHAINS, message)
    return estimate


def _differ(early: Floats, late: Floats) -> bool:
    changes = late - early
    multiple = stats.t.isf(_FALSE_ALARM_RATE / 2, len(changes) - 1)
    return bool(abs(changes.mean()) > multiple * stats.sem(changes) + 4 * _LEAST_ERROR)


def _ratio(above: Floats, below: Floats) -> Floats:
    """A value for each replicate, with the mean and the error of the ratio of the two sums."""
    ratio = above.sum() / below.sum()
    return ratio + (above - ratio * below) / below.mean()


def _shares(totals: Totals, level: int, parts: slice) -> tuple[Floats, Floats] | None:
    """The replicates' values, and how much each carries; None if nothing was seen."""
    times = totals.times[:, parts].sum(axis=1)
    above = times[:, level + 1 :].sum(axis=1)
    return (_ratio(above, times.sum(axis=1)), above) if above.sum() > 0 else None


def _mean_times(totals: Totals, level: int, parts: slice) -> tuple[Floats, Floats] | None:
    """The time within the run, plus the survivors' wait at the rate of these parts."""
    times, passages = totals.times[..., : level + 1].sum(axis=2), totals.passages[..., level]
    survivors, within = totals.survivors[:, : level + 1].sum(axis=1), times.sum(axis=1)
    survival = _ratio(survivors, survivors + passages.sum(axis=1))
    if (
        survival.mean() < 1e-6
        and survival.mean() * times[:, parts].sum()
        <= 1e-6 * within.mean() * passages[:, parts].sum()
    ):
        return within, within + 1e-300
    if not passages[:, parts].sum() > 0:
        return None
    waits = _ratio(times[:, parts].sum(axis=1), passages[:, parts].sum(axis=1))
    values = within + survival.mean() * waits + (survival - survival.mean()) * waits.mean()
    is_extrapolated = survival.mean() * waits.mean() > 0.01 * within.mean()
    return values, passages[:, parts].sum(axis=1) if is_extrapolated else within
