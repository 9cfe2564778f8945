"""The bias from simulating the wrong kernel, or from watching a path only on a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from rareevent.arguments import as_count, as_positive
from rareevent.markov.named.finite import as_transition
from rareevent.stats.result import Result

_MOST_GRID_STEPS = 20_000
_NODES = 10  # in each panel of the quadrature
_PANEL = 2.0  # in standard deviations of one step
_NEGLIGIBLE = 8.5  # standard deviations


def perturbation_bound(transitions: Sequence[Any], perturbed: Sequence[Any]) -> float:
    """The most that a normalizer can change when each finite transition is replaced.

    It is the sum over the steps of the largest total-variation distance between matching rows,
    and holds for any initial law and any potentials in [0, 1].
    """
    if len(transitions) != len(perturbed):
        raise ValueError("the two models must have the same number of transitions")
    pairs = zip(map(as_transition, transitions), map(as_transition, perturbed), strict=True)
    return math.fsum(abs(first - second).sum(axis=1).max() / 2 for first, second in pairs)


@dataclass(frozen=True, kw_only=True)
class GridCrossing(Result, tag="GridCrossing"):
    """The chances that a path crosses a level at any time, and that it does at a grid time."""

    continuous: float
    on_grid: float

    @property
    def bias(self) -> float:
        """The chance of a crossing that the grid misses."""
        return self.continuous - self.on_grid


def brownian_grid_crossing(level: float, steps: int, *, horizon: float = 1.0) -> GridCrossing:
    """How often standard Brownian motion reaches ``level``, seen always or at ``steps`` times.

    The first comes from the reflection principle, and the second from quadrature that is good to
    about ten digits.
    """
    steps = as_count("steps", steps, at_most=_MOST_GRID_STEPS)
    sigmas = as_positive("level", level) / math.sqrt(as_positive("horizon", horizon))
    continuous = 2 * float(special.ndtr(-sigmas))
    on_grid = _walk_crossing(sigmas * math.sqrt(steps), steps) if continuous else 0.0
    return GridCrossing(continuous=continuous, on_grid=on_grid)


def _walk_crossing(level: float, steps: int) -> float:
    """The chance that a walk with standard normal steps reaches ``level`` within ``steps``."""
    nodes, weights = special.roots_legendre(_NODES)
    nodes, weights = (nodes + 1) * _PANEL / 2, weights * _PANEL / 2
    panels = math.ceil((level + _NEGLIGIBLE * math.sqrt(steps)) / _PANEL)
    depths = _PANEL * np.arange(panels)[:, None] + nodes  # below the level
    # The paths that matter drift towards the level, so their steps are that much longer.
    reach = math.ceil((_NEGLIGIBLE + level / steps) / _PANEL)
    offsets = (_PANEL * np.arange(-reach, reach + 1)[:, None] + nodes).ravel()
    spread = _normal_density(offsets[:, None] - nodes) * weights
    padded = np.zeros((panels + 2 * reach, _NODES))
    masses = padded[reach:-reach]
    masses[:] = _normal_density(level - depths) * weights
    windows = np.lib.stride_tricks.sliding_window_view(padded.ravel(), len(offsets))[::_NODES]
    exits = special.ndtr(-depths).ravel()
    crossing = float(special.ndtr(-level))
    for _ in range(steps - 1):
        crossing += float(masses.ravel() @ exits)
        masses[:] = np.ascontiguousarray(windows) @ spread
    return crossing


def _normal_density(values: Any) -> Any:
    return np.exp(-0.5 * values**2) / math.sqrt(2 * math.pi)
