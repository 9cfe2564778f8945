"""Fast maps from normal scores to many marginals at once.

A run makes hundreds of calls, and scipy's quantile functions cost about 0.1 ms a call and up to
several microseconds a value, so each shape of distribution is tabulated once.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import stats

from rareevent.arrays import Bools, Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.static.marginals import Marginal

_TABLE_REACH = 12.0
_CELLS_PER_UNIT = 8
_NODES = (1 - np.cos(np.linspace(0, np.pi, 8))) / 2
_CHECKS = np.array([0.29, 0.5, 0.71])
_TOLERANCE = 1e-7  # of a cell's own range, so about 1e-8 standard deviations
_LONGEST_STAIRCASE = 2**16
_UNREACHED_SCORE = 30.0
_BLOCK_ROWS = 64  # keeps both a table and its rows in cache

Group = tuple[Marginal, list[int]]  # a shape in its standard form, and its columns


class QuantileMap:
    """Maps an (n, d) array of normal scores to d marginals."""

    def __init__(self, marginals: Sequence[Marginal]) -> None:
        distinct = {id(marginal): marginal for marginal in marginals}
        forms = {key: _standard_form(marginal) for key, marginal in distinct.items()}
        shapes, *numbers = zip(*(forms[id(marginal)] for marginal in marginals), strict=True)
        self._stretches, self._locations, self._scales = np.array(numbers, dtype=np.float64)
        self._is_affine = bool(self._locations.any() or (self._scales != 1).any())
        lognormal = np.flatnonzero([shape == "lognormal" for shape in shapes])
        self._lognormal = slice(None) if len(lognormal) == len(shapes) else lognormal
        columns_of: dict[Hashable, list[int]] = {}
        for column, shape in enumerate(shapes):
            if shape not in ("normal", "lognormal"):
                columns_of.setdefault(shape, []).append(column)
        groups = [
            (_standard(shape, marginals[columns[0]]), columns)
            for shape, columns in columns_of.items()
        ]
        self._tables = _Tables([group for group in groups if not group[0].is_discrete])
        self._staircases = _Staircases([group for group in groups if group[0].is_discrete])

    def step_edges(self) -> dict[int, Floats]:
        """For each discrete column, the normal scores at which its value changes."""
        return self._staircases.edges_by_column()

    def __call__(self, scores: Floats) -> Floats:
        values = np.multiply(scores, self._stretches, order="C")
        with np.errstate(over="ignore"):
            for lookup in (self._tables, self._staircases):
                for index in np.flatnonzero(lookup.fill(values)) if lookup.groups else ():
                    marginal, columns = lookup.groups[index]
                    rows, places = np.nonzero(np.isnan(values[:, columns]))
                    missing = rows, np.array(columns)[places]
                    values[missing] = marginal.from_normal(scores[missing])
            values[:, self._lognormal] = np.exp(values[:, self._lognormal])
            if self._is_affine:
                values *= self._scales
                values += self._locations
        return values


def _standard_form(marginal: Marginal) -> tuple[Hashable, float, float, float]:
    """The shape, stretch, location and scale in ``location + scale * shape(stretch * score)``."""
    if marginal.family is None:
        return id(marginal.distribution), 1.0, 0.0, 1.0
    name, parameters = marginal.family
    location, scale = parameters["loc"], parameters.get("scale", 1.0)
    if name == "norm":
        return "normal", 1.0, location, scale
    if name == "lognorm":
        return "lognormal", parameters["s"], location, scale
    shapes = [value for key, value in parameters.items() if key not in ("loc", "scale")]
    return (name, *shapes), 1.0, location, scale


def _standard(shape: Hashable, example: Marginal) -> Marginal:
    return Marginal(example.distribution.dist(*shape[1:])) if isinstance(shape, tuple) else example


class _Lookup:
    """Many columns served by one compiled call.

    ``fill`` replaces their scores by values, or by NaN where scipy itself must answer, and says
    for which groups that happened.
    """

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        pairs = [(column, owner) for owner, (_, own) in enumerate(groups) for column in own]
        self._columns = np.array(sorted(pairs), dtype=np.int64)  # each column, and its group


class _Tables(_Lookup):
    """Piecewise polynomials, each checked against scipy."""

    def __init__(self, groups: list[Group]) -> None:
        super().__init__(groups)
        self._cells = np.array([_tabulate(marginal) for marginal, _ in groups])

    def fill(self, values: Floats) -> Bools:
        return _interpolate(values, self._columns, self._cells)


def _tabulate(marginal: Marginal) -> Floats:
    """A row for each cell: its ends, then coefficients from the highest power down; or NaN."""
    starts = np.arange(-_TABLE_REACH, _TABLE_REACH, 1 / _CELLS_PER_UNIT)
    offsets = np.concatenate([_NODES, _CHECKS]) / _CELLS_PER_UNIT
    at_nodes, at_checks = np.hsplit(marginal.from_normal(starts[:, None] + offsets), [len(_NODES)])
    low, high = at_nodes[:, :1], at_nodes[:, -1:]
    with np.errstate(all="ignore"):
        coefficients = (at_nodes - low) @ np.linalg.inv(np.vander(_NODES)).T
        fitted = low + coefficients @ np.vander(_CHECKS, len(_NODES)).T
        allowed = _TOLERANCE * (high - low) + 8 * np.spacing(np.abs(at_checks))
        usable = (np.abs(fitted - at_checks) <= allowed).all(axis=1, keepdims=True)
    return np.where(usable, np.hstack([low, high, coefficients]), np.nan)


@cached_njit()
def _interpolate(values: Floats, columns: Ints, cells: Floats) -> Bools:
    incomplete = np.zeros(len(cells), dtype=np.bool_)
    for first in range(0, len(values), _BLOCK_ROWS):
        for index in range(len(columns)):
            column, owner = columns[index, 0], columns[index, 1]
            for row in range(first, min(first + _BLOCK_ROWS, len(values))):
                position = (values[row, column] + _TABLE_REACH) * _CELLS_PER_UNIT
                cell = int(position)
                if not 0 <= position < cells.shape[1] or np.isnan(cells[owner, cell, 0]):
                    values[row, column], incomplete[owner] = np.nan, True
                    continue
                rise = 0.0
                for power in range(2, 10):
                    rise = rise * (position - cell) + cells[owner, cell, power]
                low, high = cells[owner, cell, 0], cells[owner, cell, 1]
                values[row, column] = min(low + max(rise, 0.0), high)
    return incomplete


class _Staircases(_Lookup):
    """The values of discrete distributions, and the normal scores at which they change."""

    def __init__(self, groups: list[Group]) -> None:
        super().__init__(groups)
        stairs = [_staircase(marginal) for marginal, _ in groups]
        self._starts = np.cumsum([0, *(len(edges) for edges, _ in stairs)])
        self._edges = np.concatenate([[], *(edges for edges, _ in stairs)])
        self._levels = np.concatenate([[], *(np.append(np.nan, levels) for _, levels in stairs)])

    def edges_by_column(self) -> dict[int, Floats]:
        edges = np.split(self._edges, self._starts[1:-1])
        return {column: edges[owner] for column, owner in self._columns.tolist()}

    def fill(self, values: Floats) -> Bools:
        return _look_up_steps(values, self._columns, self._starts, self._edges, self._levels)


def _staircase(marginal: Marginal) -> tuple[Floats, Floats]:
    """Edges, and the values between them."""
    if marginal.listed is not None:
        levels, masses = marginal.listed
        below, above = np.cumsum(masses), np.cumsum(masses[::-1])[::-1]
        below, above = np.append(0.0, below), np.append(above, 0.0)
        tails = stats.norm.ppf(np.minimum(below, above))
        return np.where(below < above, tails, -tails), levels
    centre = float(marginal.from_normal(np.zeros(1))[0])
    reach = 64
    while True:
        low = max(marginal.support[0], centre - reach)
        levels = np.arange(low, min(marginal.support[1], centre + reach) + 1)
        edges = marginal.to_normal(np.append(low - 1, levels))
        if min(-edges[0], edges[-1]) > _UNREACHED_SCORE or 2 * reach >= _LONGEST_STAIRCASE:
            return edges, levels
        reach *= 8


@cached_njit()
def _look_up_steps(
    values: Floats, columns: Ints, starts: Ints, edges: Floats, levels: Floats
) -> Bools:
    """``levels`` has the value just below each edge."""
    incomplete = np.zeros(len(starts) - 1, dtype=np.bool_)
    for row in range(len(values)):
        for index in range(len(columns)):
            column, owner = columns[index, 0], columns[index, 1]
            low, high = starts[owner], starts[owner + 1]
            while low < high:
                middle = (low + high) // 2
                if edges[middle] < values[row, column]:
                    low = middle + 1
                else:
                    high = middle
            if starts[owner] < low < starts[owner + 1]:
                values[row, column] = levels[low]
            else:
                values[row, column], incomplete[owner] = np.nan, True
    return incomplete
