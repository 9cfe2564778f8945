"""Inputs seen as parts of a system, each of which fails where its coordinate passes an edge."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.smc.draws import normal_points
from rareevent.static.proposals.cloud import Cloud

_GRID = 0.025
_FARTHEST = 12.0
_LEAST_GAIN = 7.0  # in log likelihood, for an edge to be more than noise
_SIGNS = np.array([1.0, -1.0, 0.0])


@dataclass(frozen=True)
class Parts:
    """A part fails in the upper tail of its column (sign 1), the lower (-1) or both (0).

    At a lower strength the edges are drawn in, to that power of each failure rate.
    """

    dimension: int
    columns: Ints
    signs: Floats
    log_rates: Floats

    @classmethod
    def fit(cls, cloud: Cloud, step_edges: dict[int, Floats]) -> "Parts":
        """An input with two values is a part. So is one whose law given the event has a jump."""
        dimension = cloud.points.shape[1]
        signs, edges, is_part = np.ones(dimension), np.zeros(dimension), np.zeros(dimension, bool)
        binary = {column: each[1] for column, each in step_edges.items() if len(each) == 3}
        others = np.setdiff1d(np.arange(dimension), list(binary))
        if len(others):
            signs[others], edges[others], is_part[others] = _find_jumps(cloud, others)
            found, idle = others[is_part[others]], others[~is_part[others]]
            if len(found) >= 3:  # the rest may be like them, and merely not seen to fail yet
                typical = found[np.argsort(edges[found])[len(found) // 2]]
                signs[idle], edges[idle], is_part[idle] = signs[typical], edges[typical], True
        for column, edge in binary.items():
            signs[column], edges[column], is_part[column] = np.copysign(1, edge), abs(edge), True
        log_rates = special.log_ndtr(-edges) + np.log(2 - np.abs(signs))
        return cls(dimension, np.flatnonzero(is_part), signs[is_part], log_rates[is_part])

    def __len__(self) -> int:
        return len(self.columns)

    def edges(self, strength: float = 1.0) -> Floats:
        return -special.ndtri_exp(strength * self.log_rates - np.log(2 - np.abs(self.signs)))

    def failed(self, points: Floats, strength: float = 1.0) -> Bools:
        return _depths(points[:, self.columns], self.signs) >= self.edges(strength)

    def draw_failing(self, failed: Bools, strength: float, rng: np.random.Generator) -> Floats:
        """Points in which these parts have failed, and the others are left to chance."""
        points = normal_points(len(failed), self.dimension, rng)
        rows, parts = np.nonzero(failed)
        edges = self.edges(strength)
        log_tails = special.log_ndtr(-edges)[parts] - rng.exponential(size=len(parts))
        depths = np.maximum(-special.ndtri_exp(log_tails), edges[parts] + 1e-12)
        signs = np.where(self.signs[parts], self.signs[parts], rng.choice([-1, 1], len(parts)))
        points[rows, self.columns[parts]] = signs * depths
        return points

    def draw_exactly(self, failed: Bools, rng: np.random.Generator) -> Floats:
        """Points in which these parts have failed and no others."""
        points = self.draw_failing(failed, 1.0, rng)
        rows, parts = np.nonzero(self.failed(points) & ~failed)
        while len(rows):
            values = points[rows, self.columns[parts]] = rng.standard_normal(len(rows))
            again = _depths(values, self.signs[parts]) >= self.edges()[parts]
            rows, parts = rows[again], parts[again]
        return points


def _depths(values: Floats, signs: Floats) -> Floats:
    return values * signs if signs.all() else np.where(signs, values * signs, np.abs(values))


def _find_jumps(cloud: Cloud, columns: Ints) -> tuple[Floats, Floats, Bools]:
    """Each column's likeliest tail and edge, and whether that fits better than a Gaussian."""
    values, count = cloud.points[:, columns], len(columns)
    reach = int(min(np.abs(values).max(), _FARTHEST) / _GRID) + 2
    cells = np.clip(np.floor(values / _GRID).astype(np.int64) + reach, 0, 2 * reach - 1)
    cells += 2 * reach * np.arange(count)
    masses = np.bincount(cells.ravel(), cloud.weights.repeat(count), 2 * reach * count)
    masses = masses.reshape(count, 2 * reach)
    above = np.cumsum(masses[:, : reach - 1 : -1], axis=1)[:, ::-1]
    below = np.cumsum(masses[:, :reach], axis=1)[:, ::-1]
    shares = np.clip(np.stack([above, below, above + below], axis=1), 1e-12, 1 - 1e-12)
    grid = _GRID * np.arange(reach)
    rates = np.minimum(special.ndtr(-grid) * (2 - np.abs(_SIGNS))[:, None], 0.5)
    gains = shares * np.log(shares / rates) + (1 - shares) * np.log((1 - shares) / (1 - rates))
    gains[:, 2, grid < 0.7] = 0
    gains = np.where(shares > rates, gains, 0).reshape(count, -1)
    best = gains.argmax(axis=1)
    gains, shares = (each.reshape(count, -1)[np.arange(count), best] for each in (gains, shares))
    means = cloud.weights @ values
    variances = np.maximum(cloud.weights @ values**2 - means**2, 1e-12)
    smooth_gains = (means**2 + variances - 1 - np.log(variances)) / 2
    edges = grid[best % reach]
    # The true edge lies a little short of the first point seen beyond it.
    edges -= np.minimum(1 / ((edges + 1) * shares * cloud.size), 0.3)
    is_jump = (gains * cloud.size > _LEAST_GAIN) & (gains > 0.9 * smooth_gains)
    signs = _SIGNS[best // reach]
    return signs, np.maximum(edges, np.where(signs, 0.0, 0.7)), is_jump
