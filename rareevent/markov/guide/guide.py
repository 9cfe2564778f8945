"""The learned score: what each state is worth, given the time left, and the effort it deserves."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from rareevent.arrays import Floats, Ints
from rareevent.markov.guide.cell_model import CellModel, Solution
from rareevent.markov.guide.partition import Partition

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
    stride: int  # transitions between two branchings
    period_steps: float
    # (periods, cells, 3): the chance of a hit, the copies per unit of weight and of budget, and
    # the share of the budget that a unit of weight will go on to spend.
    table: Floats
    band_values: Floats  # (periods, cells) the mean value over the cell's band
    mean_efforts: Floats  # (cells,) averaged over time
    start_value: float
    path_steps: float  # the mean length of a path that hits
    # Ways to bin the cells, and for each the share of the effort that occupied bins get at least.
    # The first is by value, and paths merge within those groups before they do across them.
    bins: Ints  # (periods, ways, cells)
    supports: Floats  # (ways,)

    @property
    def cells(self) -> int:
        return len(self.mean_efforts)

    def period(self, elapsed: int) -> int:
        return min(int(elapsed / self.period_steps), len(self.table) - 1)


def make_guide(
    partition: Partition,
    model: CellModel,
    start_cells: Ints,
    stride: int,
    max_steps: int | None,
    patience: int,
    support: float,
) -> Guide:
    """Solve the model and share out the effort.

    Hits much later than ``patience`` steps are discounted. ``support`` is the share of the effort
    that keeps paths at every level, whatever the model says.
    """
    start = np.bincount(start_cells, minlength=model.cells) / len(start_cells)
    (visits, values, deviations), period_steps = _solve(model, start, stride, max_steps, patience)
    spending = visits * model.steps
    if start @ values[0] < SMALLEST:  # no way to the goal is known, so all cells are alike
        values = deviations = np.full(values.shape, 1e-6)
    bands = partition.cell_bands
    deviations = _smoothed(deviations, values, visits)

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
    efforts = (1 - AT_ANY_TIME) * learned + floor

    # The floor on effort stands for value that the model may have missed.
    at_stake = (spending * np.minimum(values, 2 * deviations)).sum()
    missed = 0.5 * at_stake * floor
    worths, band_values = (np.minimum(each + missed, 1.0) + SMALLEST for each in guarded(values))
    groups = _groups(worths, spending * efforts)
    binnings = [groups, *(each * GROUPS // (each.max() + 1) for each in bands)]
    shares = [support] + [support / len(bands)] * len(bands) + [support / 4]
    path_steps = (spending * values).sum() / (start @ values[0])
    return Guide(
        partition=partition,
        stride=stride,
        period_steps=period_steps,
        table=np.ascontiguousarray(
            np.stack([worths, efforts, model.to_come(efforts * model.steps)], axis=-1)
        ),
        band_values=band_values,
        mean_efforts=_time_means(efforts, spending),
        start_value=float(start @ worths[0]),
        path_steps=float(np.clip(path_steps, stride, patience)),
        bins=np.ascontiguousarray(
            np.stack(np.broadcast_arrays(*binnings, np.arange(model.cells)), axis=1)
        ),
        supports=np.array(shares),
    )


def _solve(
    model: CellModel, start: Floats, stride: int, max_steps: int | None, patience: int
) -> tuple[Solution, float]:
    """The solution, and the steps in each of its periods."""
    untimed = model.solve(start, patience / stride, timed=False)
    if max_steps is None or max_steps > patience:
        return untimed, math.inf
    lifetime = (untimed.visits * untimed.values).sum() * stride
    if 10 * lifetime < max_steps * (start @ untimed.values[0]):
        return untimed, math.inf  # the limit is too far off to matter
    timed = model.solve(start, math.ceil(max_steps / stride), timed=True)
    if start @ timed.values[0] > 0:
        return timed, math.ceil(max_steps / stride) * stride / len(timed.values)
    return model.solve(start, max_steps / stride, timed=False), math.inf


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
    members = sparse.csr_array((np.ones(len(bands)), (bands, np.arange(len(bands)))))
    weights = spending.T + SMALLEST
    shares = weights / (members @ weights)[bands]
    return (members @ (shares * table.T))[bands].T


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
