"""The user's inputs, as a function of independent standard normal variables."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.copulas import GaussianCopula, as_copula
from rareevent.static.marginals import Marginal
from rareevent.static.quantile_maps import QuantileMap

MOST_INPUTS = 10_000


class Inputs:
    """Independent marginals and copulas, side by side.

    ``inputs`` is a list of distributions, a dict of them by name, or a single one. A copula or
    a multivariate normal or t fills several columns. A *point* is a row of ``dimension``
    independent standard normal variables; its *values* are in the user's units.
    """

    def __init__(self, inputs: Any, names: Sequence[str] | None = None) -> None:
        self.marginals: list[Marginal] = []
        self._copulas: list[tuple[slice, GaussianCopula]] = []
        self._laws = _labelled(inputs)
        found_names: list[str] = []
        seen: dict[int, Marginal] = {}
        for label, law in self._laws:
            start = len(self.marginals)
            if (copula := as_copula(law)) is None:
                if id(law) not in seen:
                    seen[id(law)] = Marginal(law, f"input {label or start!r}")
                self.marginals.append(seen[id(law)])
                found_names.append(label or f"x{start}")
                continue
            size = len(copula.marginals)
            self.marginals += copula.marginals
            self._copulas.append((slice(start, start + size), copula))
            found_names += copula.names or [
                f"{label}[{index}]" if label else f"x{start + index}" for index in range(size)
            ]
        count = len(self.marginals)
        if not 0 < count <= MOST_INPUTS:
            raise ValueError(f"there must be 1 to {MOST_INPUTS:,} inputs, got {count:,}")
        self.names = tuple(map(str, found_names if names is None else names))
        if len(self.names) != count or len(set(self.names)) != count:
            raise ValueError(f"the {count} inputs need {count} distinct names, got {self.names}")
        self.dimension = count + sum(copula.extra_dimensions for _, copula in self._copulas)
        self._quantile_map = QuantileMap(self.marginals)

    @property
    def independent(self) -> bool:
        return not self._copulas

    @cached_property
    def step_edges(self) -> dict[int, Floats]:
        """For each independent discrete input, the coordinates at which its value changes."""
        joined = {i for columns, _ in self._copulas for i in range(columns.start, columns.stop)}
        edges = self._quantile_map.step_edges()
        return {column: each for column, each in edges.items() if column not in joined}

    def normal_scores(self, points: Floats) -> Floats:
        """Each input's own standard normal score, dependence included."""
        if self.independent:
            return points
        extra = len(self.marginals)
        scores = points[:, :extra].copy()
        for columns, copula in self._copulas:
            shared = points[:, extra : extra + copula.extra_dimensions]
            scores[:, columns] = copula.normal_scores(np.hstack([points[:, columns], shared]))
            extra += copula.extra_dimensions
        return scores

    def values(self, points: Floats) -> Floats:
        """The points in the user's units, as a new array."""
        return self._quantile_map(self.normal_scores(points))

    def describe(self) -> list[Any]:
        return [law for _, law in self._laws]


def _labelled(inputs: Any) -> list[tuple[str, Any]]:
    if isinstance(inputs, Mapping):
        return [(str(name), law) for name, law in inputs.items()]
    if isinstance(inputs, Iterable) and not isinstance(inputs, str):
        return [("", law) for law in inputs]
    return [("", inputs)]
