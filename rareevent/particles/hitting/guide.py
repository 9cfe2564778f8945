"""The learned score: what each state is worth, given the time left, and the effort it deserves."""

import math
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.particles.hitting.model import CellModel, Solution
from rareevent.particles.hitting.partition import Partition

GROUPS = 32
VALUE, EFFORT, COST = 0, 1, 2
SMALLEST = 1e-300

# Shares of the budget. The first alone would be optimal if the model were right (Aristoff and
# Zuckerman, 2020); each of the others bounds the harm of one way in which it can be wrong.
BY_DEVIATION = 0.65
BY_VALUE = 0.15  # the deviation within a cell went unseen
BY_BAND = 0.15  # a cell was wrongly judged worse than others of its score
AT_ANY_TIME = 0.05  # the time needed was overestimated


@dataclass(frozen=True)
class Guide:
    """Tables over (period of time, cell). They decide only the variance, never the mean."""

    partition: Partition
    stride: int  # transitions between two branchings
    period_steps: float
    # (periods, cells, 3): the chance of a hit, the copies per unit of weight and of budget, and
    # the share of the budget that a unit of weight will go on to spend.
    table: Floats
    groups: Ints  # (periods, cells) ranks by value; paths merge within a group first
    band_values: Floats  # (periods, cells) the mean value over the cell's score band
    mean_efforts: Floats  # (cells,) averaged over time
    start_value: float
    path_steps: float  # the mean length of a path that hits
    score_bins: Ints  # (cells,) the score bands, joined into at most GROUPS bins
    support: float  # the share of the effort that is spread evenly over occupied bins at least

    def period(self, elapsed: int) -> int:
        return min(int(elapsed / self.period_steps), len(self.table) - 1)


def make_guide(
    partition: Partition,
    model: CellModel,
    start_cells: Ints,
    stride: int,
    max_steps: int | None,
    patience: int,
    curiosity: float,
    support: float,
) -> Guide:
    """Solve the model and share out the effort.

    Hits much later than ``patience`` steps are discounted. The share ``curiosity`` of the effort
    is spread evenly over the cells, to find routes that the model does not know.
    """
    start = np.bincount(start_cells, minlength=model.cells) / len(start_cells)
    (visits, values, deviations), period_steps = _solve(model, start, stride, max_steps, patience)
    spending = visits * model.steps
    bands = partition.cell_bands

    def normalised(effort: Floats) -> Floats:
        effort = effort + SMALLEST
        return effort / max(float((spending * effort).sum()), SMALLEST)

    band_values = _band_means(values, spending, bands)
    learned = BY_DEVIATION * normalised(deviations) + BY_VALUE * normalised(values)
    learned = normalised(learned + BY_BAND * _band_means(learned, spending, bands))
    any_time = normalised(_time_means(learned, spending))
    totals = spending.sum(axis=0)
    even = normalised(1 / np.maximum(totals, max(totals[totals > 0].min(), SMALLEST)))
    floor = AT_ANY_TIME * any_time + curiosity * even
    efforts = (1 - AT_ANY_TIME - curiosity) * learned + floor

    # The floor on effort stands for value that the model may have missed.
    missed = 0.5 * floor * float((spending * np.minimum(values, 2 * deviations)).sum())
    band_values = np.minimum(band_values + missed, 1.0) + SMALLEST
    guarded = np.minimum((1 - BY_BAND) * values + BY_BAND * band_values + missed, 1.0) + SMALLEST
    probability = float(start @ values[0])
    path_steps = (spending * values).sum() / probability if probability > 0 else spending.sum()
    return Guide(
        partition=partition,
        stride=stride,
        period_steps=period_steps,
        table=np.stack([guarded, efforts, model.to_come(efforts * model.steps)], axis=-1),
        groups=_groups(guarded, spending * efforts),
        band_values=band_values,
        mean_efforts=_time_means(efforts, spending),
        start_value=float(start @ guarded[0]),
        path_steps=float(np.clip(path_steps, stride, patience)),
        score_bins=bands * GROUPS // (bands[-1] + 1),
        support=support,
    )


def _solve(
    model: CellModel, start: Floats, stride: int, max_steps: int | None, patience: int
) -> tuple[Solution, float]:
    """The solution, and the steps in each of its periods."""
    untimed = model.solve(start, min(max_steps or math.inf, patience) / stride, timed=False)
    if max_steps is None or max_steps > 2 * patience:
        return untimed, math.inf
    lifetime = (untimed.visits * untimed.values).sum() * stride
    if 10 * lifetime < max_steps * (start @ untimed.values[0]):
        return untimed, math.inf  # the limit is too far off to matter
    timed = model.solve(start, math.ceil(max_steps / stride), timed=True)
    if start @ timed.values[0] > 0:
        return timed, math.ceil(max_steps / stride) * stride / len(timed.values)
    return model.solve(start, max_steps / stride, timed=False), math.inf


def _band_means(table: Floats, spending: Floats, bands: Ints) -> Floats:
    """Each entry replaced by the mean over its band, where the chain spends its time."""
    _, firsts, inverse = np.unique(bands, return_index=True, return_inverse=True)
    weights = spending + SMALLEST
    shares = weights / np.add.reduceat(weights, firsts, axis=1)[:, inverse]
    return np.add.reduceat(shares * table, firsts, axis=1)[:, inverse]


def _time_means(table: Floats, spending: Floats) -> Floats:
    weights = spending + SMALLEST
    return (weights / weights.sum(axis=0) * table).sum(axis=0)


def _groups(values: Floats, costs: Floats) -> Ints:
    """Ranks by value that cut each period's cost into equal parts."""
    order = np.argsort(values, axis=1)
    shares = np.take_along_axis(costs, order, axis=1)
    shares = shares / (shares.sum(axis=1, keepdims=True) + SMALLEST) + 0.25 / values.shape[1]
    ranks = (np.cumsum(shares, axis=1) - shares / 2) * (GROUPS / 1.25)
    groups = np.empty(values.shape, np.int64)
    np.put_along_axis(groups, order, np.minimum(ranks.astype(np.int64), GROUPS - 1), axis=1)
    return groups
