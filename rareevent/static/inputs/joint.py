"""The user's inputs, as a function of independent standard normal variables."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.static.inputs.copulas import GaussianCopula, as_copula
from rareevent.static.inputs.observed import ObservedRows, is_table
from rareevent.static.inputs.quantile_maps import QuantileMap
from rareevent.static.labels import ReadsByName, labelled_items, read_table
from rareevent.static.marginals import Marginal

MOST_INPUTS = 10_000


class Inputs:
    """Independent marginals and copulas, side by side.

    ``inputs`` is a list of distributions, a dict of them by name, or a single one. A copula, a
    multivariate normal or t, or a table of observations fills several columns. A *point* is a row
    of ``dimension`` independent standard normal variables; its *values* are in the user's units.
    """

    def __init__(self, inputs: Any, names: Sequence[str] | None = None) -> None:
        self.marginals: list[Marginal] = []
        self.copulas: list[tuple[slice, GaussianCopula | ObservedRows]] = []
        self._laws: list[Any] = []
        found_names: list[str] = []
        seen: dict[int, Marginal] = {}
        labelled = _labelled(inputs)  # held, so that no id is used twice
        for label, law in labelled:
            start = len(self.marginals)
            what = f"input {label or start!r}"
            if (copula := ObservedRows(law, what) if is_table(law) else as_copula(law)) is None:
                if id(law) not in seen:
                    seen[id(law)] = Marginal(law, what)
                self.marginals.append(seen[id(law)])
                is_data = hasattr(law, "__array__")
                self._laws.append(read_table(law, what)[0] if is_data else law)
                found_names.append(label or f"x{start}")
                continue
            size = len(copula.marginals)
            self.marginals += copula.marginals
            self.copulas.append((slice(start, start + size), copula))
            self._laws.append(copula if is_table(law) else law)
            found_names += copula.names or [
                f"{label}[{index}]" if label else f"x{start + index}" for index in range(size)
            ]
        count = len(self.marginals)
        if not 0 < count <= MOST_INPUTS:
            raise ValueError(f"there must be 1 to {MOST_INPUTS:,} inputs, got {count:,}")
        self.names = tuple(map(str, found_names if names is None else names))
        if len(self.names) != count or len(set(self.names)) != count:
            raise ValueError(f"the {count} inputs need {count} distinct names, got {self.names}")
        own = {name: place for place, name in enumerate(found_names) if name != f"x{place}"}
        if any(own.get(name, place) != place for place, name in enumerate(self.names)):
            raise ValueError(
                f"names={list(self.names)} puts the inputs' own names {found_names} in another "
                "order; leave it out, or reorder the inputs"
            )
        if all(marginal.is_constant for marginal in self.marginals):
            raise ValueError(
                "every input is a constant; give observations as an array, as in [data]"
            )
        self._is_named = self.names != tuple(f"x{index}" for index in range(count))
        self.dimension = count + sum(copula.extra_dimensions for _, copula in self.copulas)
        self._quantile_map = QuantileMap(self.marginals)

    @property
    def independent(self) -> bool:
        return not self.copulas

    @cached_property
    def step_edges(self) -> dict[int, Floats]:
        """For each independent discrete input, the coordinates at which its value changes."""
        joined = {i for columns, _ in self.copulas for i in range(columns.start, columns.stop)}
        edges = self._quantile_map.step_edges()
        steady = joined | {i for i in edges if self.marginals[i].is_constant}
        return {column: each for column, each in edges.items() if column not in steady}

    @cached_property
    def varying(self) -> Ints:
        """The coordinates that move some input: all but those of constants."""
        moving = np.ones(self.dimension, dtype=bool)
        moving[: len(self.marginals)] = [not marginal.is_constant for marginal in self.marginals]
        for columns, _ in self.copulas:
            moving[columns] = True
        return np.flatnonzero(moving)

    def normal_scores(self, points: Floats) -> Floats:
        """Each input's own standard normal score, dependence included."""
        if self.independent:
            return points
        extra = len(self.marginals)
        scores = points[:, :extra].copy()
        for columns, copula in self.copulas:
            shared = points[:, extra : extra + copula.extra_dimensions]
            scores[:, columns] = copula.normal_scores(np.hstack([points[:, columns], shared]))
            extra += copula.extra_dimensions
        return scores

    def values(self, points: Floats) -> Floats:
        """The points in the user's units, as a new array."""
        return self._quantile_map(self.normal_scores(points))

    def points(self, values: Floats) -> Floats:
        """Points that give these values. A row that the laws cannot give is NaN."""
        count = len(self.marginals)
        points = np.zeros((len(values), self.dimension))
        for column, marginal in enumerate(self.marginals):
            points[:, column] = marginal.typical_scores(values[:, column])
        for columns, copula in self.copulas:
            own = np.r_[columns, count : count + copula.extra_dimensions]
            points[:, own] = copula.points(values[:, columns], points[:, columns])
            count += copula.extra_dimensions
        return np.where(np.isfinite(points).all(axis=1, keepdims=True), points, np.nan)

    def bind(self, function: Callable[..., Any]) -> Callable[[Floats], Any]:
        """``function`` as one of an array of values, though it may read the inputs by name."""
        return ReadsByName(function, self.names) if self._is_named else function

    def describe(self) -> list[Any]:
        return self._laws


def _labelled(inputs: Any) -> list[tuple[str, Any]]:
    is_data = is_table(inputs) or getattr(getattr(inputs, "dtype", None), "kind", "O") != "O"
    if is_data or isinstance(inputs, str) or not isinstance(inputs, Iterable):
        return [("", inputs)]
    return labelled_items(inputs) or [("", law) for law in inputs]
