"""The learned score: what each state is worth, given the time left, and the effort it deserves."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from rareevent.arrays import Floats, Ints
from rareevent.markov.guide.cell_model import (
    CLOCK_PERIODS,
    MOST_PERIODS,
    CellModel,
    Solution,
    Timing,
)
from rareevent.markov.guide.partition import Partition
from rareevent.markov.guide.tilting import Tilting, TiltSearch
from rareevent.markov.problem import HittingProblem
from rareevent.randomness.tilts import Tilt

GROUPS = 32
VALUE, EFFORT, COST = 0, 1, 2
SMALLEST = 1e-300

# Effort in proportion to the deviation would be optimal if the model were right (Aristoff and
# Zuckerman, 2020). Each of these shares bounds the harm of one way in which it can be wrong.
BY_VALUE = 0.1  # the deviation within a cell went unseen
BY_BAND = 0.15  # a cell was wrongly judged worse than others of its score
AT_ANY_TIME = 0.05  # the time needed was overestimated
FLAT = 0.01  # a route was missed altogether

PRIOR_MOVES = 3.0  # the evidence that a band mean counts as
POOLING = 0.6  # how far a deviation is drawn towards those of similar cells


@dataclass(frozen=True)
class Guide:
    """Tables over (period of time, cell). They decide only the variance, never the mean."""

    partition: Partition
    timing: Timing
    stride: int  # transitions between two branchings
    # (periods, cells, 3): the chance of a hit, the copies per unit of weight and of budget, and
    # the share of the budget that a unit of weight will go on to spend.
    table: Floats
    band_values: Floats  # (periods, cells) the mean value over the cell's band
    mean_efforts: Floats  # (cells,) averaged over time
    start_value: float
    usual_value: float  # the median, over the time that the chain spends
    path_steps: float  # the mean length of a path that hits
    # Ways to bin the cells, and for each the share of the effort that occupied bins get at least.
    # The first is by value, and paths merge within those groups before they do across them.
    bins: Ints  # (layers, ways, slots)
    supports: Floats  # (ways,)
    tilt: Tilt | None  # its contexts are the cells
    draws: int  # of a step, that are stratified where there is no tilt
    slice_share: float  # of the value, that passes through thin slices of a draw

    @property
    def cells(self) -> int:
        return len(self.mean_efforts)

    def layer(self, elapsed: int, cells: Ints, times: Floats) -> tuple[Floats, Ints, Ints]:
        """The part of the table and of the bins that a sweep needs, and each path's slot in them.

        Paths keep step with each other, but each has its own clock.
        """
        if self.timing.clock_start is None:
            period = min(int(elapsed / self.timing.length), self.timing.size - 1)
            return self.table[period], self.bins[period], cells
        slots = self.timing.periods(elapsed, times) * self.cells + cells
        return self.table.reshape(-1, 3), self.bins[0], slots


def solve(
    problem: HittingProblem, model: CellModel, start: Floats, stride: int, start_time: float
) -> tuple[Solution, Timing]:
    """Solve for the deadline or the step limit. Without one, late hits are discounted."""
    max_steps, patience, untimed = problem.max_steps, problem.patience, Timing(1, math.inf)
    if start_time < problem.chain.deadline < math.inf:
        period_time = (problem.chain.deadline - start_time) / CLOCK_PERIODS
        timed = model.solve_by_clock(start, period_time)
        if timed.visits.sum() * stride < problem.limit:
            return timed, Timing(CLOCK_PERIODS, period_time, start_time)
    discounted = model.solve(start, patience / stride, 1)
    if max_steps is None or max_steps > patience:
        return discounted, untimed
    lifetime = (discounted.visits * discounted.values).sum() * stride
    if 10 * lifetime < max_steps * (start @ discounted.values[0]):
        return discounted, untimed  # the limit is too far off to matter
    strides = math.ceil(max_steps / stride)
    periods = min(strides, MOST_PERIODS)
    timed = model.solve(start, strides, periods)
    if start @ timed.values[0] > 0:
        return timed, Timing(periods, strides * stride / periods)
    return model.solve(start, max_steps / stride, 1), untimed


def make_guide(
    model: CellModel,
    solution: Solution,
    timing: Timing,
    start: Floats,
    stride: int,
    patience: int,
    support: float,
    tilt_search: TiltSearch | None = None,
) -> Guide:
    """Share out the effort. ``support`` is the share that keeps paths at every level regardless."""
    visits, values, deviations, tilted_deviations = solution
    if start @ values[0] < SMALLEST:  # no way to the goal is known, so all cells are alike
        values = deviations = tilted_deviations = np.full(values.shape, 1e-6)
    bands, spending = model.partition.cell_bands, visits * model.steps
    smoothed = _smoothed(deviations, values, visits)
    efforts, worths, band_values = _allocate(model, spending, values, smoothed)
    tilting, costs = Tilting(None, False, 0.0), model.steps
    if tilt_search is not None:
        passing = (visits * values).sum(axis=0) + SMALLEST
        spreads = (visits * deviations).sum(axis=0) / passing
        shares = passing / (start @ values[0])
        tilting = tilt_search.choose(model, timing, stride, worths, shares, spreads)
    if tilting.tilt is not None:
        costs = costs * (1 + tilting.tilt.extras)
        left = np.maximum(np.minimum(deviations, values), tilted_deviations)
        left = _smoothed(left, values, visits) if tilting.pays else smoothed
        efforts, worths, band_values = _allocate(model, visits * costs, values, left)
    layers = len(values) if timing.clock_start is None else 1
    groups = _groups(worths.reshape(layers, -1), (spending * efforts).reshape(layers, -1))
    binnings = [*(each * GROUPS // (each.max() + 1) for each in bands), np.arange(model.cells)]
    binnings = [groups, *(np.tile(each, len(values) // layers) for each in binnings)]
    path_steps = (spending * values).sum() / (start @ values[0])
    return Guide(
        partition=model.partition,
        timing=timing,
        stride=stride,
        table=np.ascontiguousarray(np.stack([worths, efforts, model.to_come(efforts * costs)], -1)),
        band_values=band_values,
        mean_efforts=_time_means(efforts, spending),
        start_value=float(start @ worths[0]),
        usual_value=float(
            np.quantile(worths, 0.5, weights=spending + SMALLEST, method="inverted_cdf")
        ),
        path_steps=float(np.clip(path_steps, stride, max(patience, stride))),
        bins=np.ascontiguousarray(np.stack(np.broadcast_arrays(*binnings), axis=1)),
        supports=np.array([support] + [support / len(bands)] * len(bands) + [support / 2]),
        tilt=tilting.tilt,
        draws=0 if tilt_search is None else tilt_search.draws,
        slice_share=tilting.slice_share,
    )


def _allocate(
    model: CellModel, spending: Floats, values: Floats, deviations: Floats
) -> tuple[Floats, Floats, Floats]:
    """The efforts, the values with room for doubt, and those of the cells' bands."""
    bands = model.partition.cell_bands

    def normalised(effort: Floats) -> Floats:
        effort = effort + SMALLEST
        return effort / max(float((spending * effort).sum()), SMALLEST)

    def guarded(table: Floats) -> tuple[Floats, Floats]:
        """The table drawn towards its band means, the more where moves are few; and those."""
        means = [_band_means(table, spending, each) for each in bands]
        trust = model.evidence / (model.evidence + PRIOR_MOVES)
        believed = trust * table + (1 - trust) * means[-1]
        return (1 - BY_BAND) * believed + BY_BAND * sum(means) / len(means), means[-1]

    learned, _ = guarded((1 - BY_VALUE) * normalised(deviations) + BY_VALUE * normalised(values))
    floor = AT_ANY_TIME * normalised(_time_means(learned, spending)) + FLAT / spending.sum()
    # The floor on effort stands for value that the model may have missed.
    at_stake = (spending * np.minimum(values, 2 * deviations)).sum()
    missed = 0.5 * at_stake * floor
    worths, band_values = (np.minimum(each + missed, 1.0) + SMALLEST for each in guarded(values))
    return (1 - AT_ANY_TIME) * learned + floor, worths, band_values


def _smoothed(deviations: Floats, values: Floats, visits: Floats) -> Floats:
    """Deviations rest on rare jumps, so cells of similar value pool their ratio to the value."""
    order = np.argsort(values, axis=1)
    window = np.ones(2 * min(values.shape[1] // 10, 25) + 1)
    pooled = [
        ndimage.convolve1d(
            np.take_along_axis(visits * table, order, axis=1), window, mode="constant"
        )
        for table in (deviations, values)
    ]
    ratios = np.empty(values.shape)
    np.put_along_axis(ratios, order, pooled[0] / (pooled[1] + SMALLEST), axis=1)
    return POOLING * values * ratios + (1 - POOLING) * deviations


def _band_means(table: Floats, spending: Floats, bands: Ints) -> Floats:
    """Each entry replaced by the mean over its band, where the chain spends its time."""
    keys = bands + (bands.max() + 1) * np.arange(len(table))[:, None]
    weights = spending + SMALLEST
    shares = weights / np.bincount(keys.ravel(), weights.ravel())[keys]
    return np.bincount(keys.ravel(), (shares * table).ravel())[keys]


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
