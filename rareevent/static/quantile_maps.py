"""Fast maps from normal scores to many marginals at once.

A run makes hundreds of calls, and scipy's quantile functions cost about 0.1 ms a call and up to
several microseconds a value, so each shape of distribution is tabulated once.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numba import njit
from scipy import stats

from rareevent.arrays import Floats
from rareevent.static.marginals import Marginal

_TABLE_REACH = 12.0
_CELLS_PER_UNIT = 8
_NODES = (1 - np.cos(np.linspace(0, np.pi, 8))) / 2
_CHECKS = np.array([0.29, 0.5, 0.71])
_TOLERANCE = 1e-7  # of a cell's own range, so about 1e-8 standard deviations
_LONGEST_STAIRCASE = 2**16
_UNREACHED_SCORE = 30.0


class QuantileMap:
    """Maps an (n, d) array of normal scores to d marginals."""

    def __init__(self, marginals: Sequence[Marginal]) -> None:
        distinct = {id(marginal): marginal for marginal in marginals}
        forms = {key: _standard_form(marginal) for key, marginal in distinct.items()}
        shapes, *numbers = zip(*(forms[id(marginal)] for marginal in marginals), strict=True)
        self._stretches, self._locations, self._scales = np.array(numbers, dtype=np.float64)
        self._groups: list[tuple[Any, Callable[[Floats], Floats]]] = []
        columns_of: dict[Hashable, list[int]] = {}
        for column, shape in enumerate(shapes):
            columns_of.setdefault(shape, []).append(column)
        for shape, columns in columns_of.items():
            if shape != "normal":
                chosen = slice(None) if len(columns) == len(marginals) else np.array(columns)
                self._groups.append((chosen, _standard_map(shape, marginals[columns[0]])))
        self._is_affine = bool(self._locations.any() or (self._scales != 1).any())

    def step_edges(self) -> dict[int, Floats]:
        """For each discrete column, the normal scores at which its value changes."""
        every = np.arange(len(self._scales))
        return {
            int(column): standard_map.edges
            for columns, standard_map in self._groups
            if isinstance(standard_map, _Staircase)
            for column in every[columns]
        }

    def __call__(self, scores: Floats) -> Floats:
        values = scores * self._stretches
        with np.errstate(over="ignore"):
            for columns, standard_map in self._groups:
                values[:, columns] = standard_map(np.ascontiguousarray(values[:, columns]))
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


def _standard_map(shape: Hashable, example: Marginal) -> Callable[[Floats], Floats]:
    if shape == "lognormal":
        return np.exp
    if isinstance(shape, tuple):
        example = Marginal(example.distribution.dist(*shape[1:]))
    return _Staircase(example) if example.is_discrete else _Table(example)


class _Table:
    """Piecewise polynomials, each checked against scipy; the rest is left to scipy itself."""

    def __init__(self, marginal: Marginal) -> None:
        self._marginal = marginal
        starts = np.arange(-_TABLE_REACH, _TABLE_REACH, 1 / _CELLS_PER_UNIT)
        offsets = np.concatenate([_NODES, _CHECKS]) / _CELLS_PER_UNIT
        exact = marginal.from_normal(starts[:, None] + offsets)
        at_nodes, at_checks = np.hsplit(exact, [len(_NODES)])
        self._ends = np.ascontiguousarray(at_nodes[:, [0, -1]])
        low, high = self._ends[:, :1], self._ends[:, 1:]
        with np.errstate(all="ignore"):
            # Row by row, the coefficients from the highest power down.
            self._coefficients = (at_nodes - low) @ np.linalg.inv(np.vander(_NODES)).T
            fitted = low + self._coefficients @ np.vander(_CHECKS, len(_NODES)).T
            allowed = _TOLERANCE * (high - low) + 8 * np.spacing(np.abs(at_checks))
            self._usable = (np.abs(fitted - at_checks) <= allowed).all(axis=1)

    def __call__(self, scores: Floats) -> Floats:
        values = np.empty(scores.shape)
        if _look_up(scores.ravel(), self._coefficients, self._ends, self._usable, values.ravel()):
            missing = np.isnan(values)
            values[missing] = self._marginal.from_normal(scores[missing])
        return values


@njit(cache=True)
def _look_up(scores: Floats, coefficients: Floats, ends: Floats, usable: Any, out: Floats) -> bool:
    """Fill ``out``, with NaN where the table has no answer; return whether there was any."""
    incomplete = False
    for index in range(len(scores)):
        position = (scores[index] + _TABLE_REACH) * _CELLS_PER_UNIT
        if not (0 <= position < len(usable) and usable[int(position)]):
            out[index] = np.nan
            incomplete = True
            continue
        cell = int(position)
        rise = 0.0
        for power in range(8):
            rise = rise * (position - cell) + coefficients[cell, power]
        out[index] = min(ends[cell, 0] + max(rise, 0.0), ends[cell, 1])
    return incomplete


class _Staircase:
    """The values of a discrete distribution, and the normal scores at which they change."""

    def __init__(self, marginal: Marginal) -> None:
        self._marginal = marginal
        law = marginal.distribution
        if marginal.is_frozen and hasattr(law.dist, "xk"):
            self._values = law.dist.xk + (marginal.support[0] - law.dist.xk[0])
            masses = law.dist.pk
            below, above = np.cumsum(masses), np.cumsum(masses[::-1])[::-1]
            below, above = np.append(0.0, below), np.append(above, 0.0)
            tails = stats.norm.ppf(np.minimum(below, above))
            self.edges = np.where(below < above, tails, -tails)
            return
        centre = float(marginal.from_normal(np.zeros(1))[0])
        reach = 64
        while True:
            low = max(marginal.support[0], centre - reach)
            self._values = np.arange(low, min(marginal.support[1], centre + reach) + 1)
            self.edges = marginal.to_normal(np.append(low - 1, self._values))
            covered = min(-self.edges[0], self.edges[-1]) > _UNREACHED_SCORE
            if covered or 2 * reach >= _LONGEST_STAIRCASE:
                return
            reach *= 8

    def __call__(self, scores: Floats) -> Floats:
        steps = np.searchsorted(self.edges, scores) - 1
        values = self._values.take(steps, mode="clip").astype(np.float64)
        outside = (steps < 0) | (steps >= len(self._values))
        if outside.any():
            values[outside] = self._marginal.from_normal(scores[outside])
        return values
