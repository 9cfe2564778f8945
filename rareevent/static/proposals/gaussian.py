"""The Gaussians from which proposals are mixed."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special, stats

from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.static.inputs.quantile_maps import QuantileMap
from rareevent.static.marginals import Marginal

# Up to this dimension covariances are full, and every coordinate is quasi-random.
LOW_DIMENSION = 12


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The law of ``mean + scales * y``, where ``y`` is standard normal but for a few directions.

    ``y`` has standard deviations ``spreads`` along the orthonormal columns of ``basis``, most
    important first.
    """

    mean: Floats
    basis: Floats  # (dimension, directions)
    spreads: Floats
    scales: Floats | None = None

    @classmethod
    def shifted(cls, mean: Floats, scales: Floats | None = None) -> "Gaussian":
        """A component with no correlations."""
        length = math.sqrt(mean @ mean)
        basis = mean[:, None] / length if length else np.empty((len(mean), 0))
        return cls(mean, basis, np.ones(basis.shape[1]), scales)

    @property
    def dimension(self) -> int:
        return len(self.mean)

    def relaxed(self) -> "Gaussian":
        """A wider twin, which bounds the weights in this one's thin tails."""
        scales = None if self.scales is None else np.maximum(self.scales, np.sqrt(self.scales))
        dimension = len(self.mean)
        if dimension > LOW_DIMENSION:
            spreads = np.where(self.spreads > 1, 1.2 * self.spreads, 1.0)
            return Gaussian(self.mean, self.basis, spreads, scales)
        basis, spreads = self._full_basis
        widening = 1 + 0.7 / math.sqrt(dimension)
        return Gaussian(self.mean, basis, widening * np.maximum(spreads, 1), scales)

    def embedded(self, directions: Floats) -> "Gaussian":
        """This law along the orthonormal ``directions`` of a larger space, and standard across."""
        axes, spreads = self._full_basis
        shape = axes * spreads * (1.0 if self.scales is None else self.scales[:, None])
        axes, spreads, _ = np.linalg.svd(shape)
        return Gaussian(directions @ self.mean, directions @ axes[:, ::-1], spreads[::-1])

    def weakened(self, strength: float) -> "Gaussian":
        """One between the inputs' own law, at 0, and this one, at 1."""
        scales = None if self.scales is None else self.scales**strength
        spreads = np.maximum(self.spreads, 1) ** strength
        return Gaussian(strength * self.mean, self.basis, spreads, scales)

    @cached_property
    def reach(self) -> float:
        """Roughly the number of standard deviations between the inputs' own law and this one."""
        widths = np.maximum(self.spreads, 1) ** 2
        square = self.mean @ self.mean + np.sum(widths - 1 - np.log(widths))
        if self.scales is not None:
            square += np.sum(self.scales**2 - 1 - 2 * np.log(self.scales))
        return math.sqrt(square)

    def draw(self, uniforms: Floats, rng: np.random.Generator) -> Floats:
        """One point for each row of ``uniforms``, whose columns drive the important directions."""
        dimension = len(self.mean)
        if dimension <= LOW_DIMENSION:
            basis, spreads = self._full_basis
            offsets = (special.ndtri(uniforms) * spreads) @ basis.T
        else:
            offsets = self._draw_offsets(uniforms, rng)
        if self.scales is not None:
            offsets *= self.scales
        offsets += self.mean
        return offsets

    def _draw_offsets(self, uniforms: Floats, rng: np.random.Generator) -> Floats:
        dimension, directions = self.basis.shape
        offsets = normal_points(len(uniforms), dimension, rng)
        along = offsets @ self.basis
        if self.scales is not None:
            # With changed scales the weight depends on the radius, so that is spread evenly too.
            squares = np.einsum("ij,ij->i", offsets, offsets) - np.sum(along**2, axis=1)
            column = min(directions, 1)
            wanted = chi_square_map(dimension - directions)(special.ndtri(uniforms[:, [column]]))
            stretch = np.sqrt(wanted / np.maximum(squares, 1e-300)[:, None])
            offsets *= stretch
            along *= stretch
            uniforms = np.delete(uniforms[:, : directions + 1], column, axis=1)
        change = special.ndtri(uniforms[:, :directions]) * self.spreads - along
        offsets += np.dot(change, self.basis.T)
        return offsets

    @cached_property
    def _full_basis(self) -> tuple[Floats, Floats]:
        dimension, directions = self.basis.shape
        if directions == dimension:
            return self.basis, self.spreads
        completed = np.linalg.qr(np.hstack([self.basis, np.eye(dimension)]))[0]
        return completed, np.append(self.spreads, np.ones(dimension - directions))


@cache
def chi_square_map(freedom: int) -> QuantileMap:
    return QuantileMap([Marginal(stats.chi2(freedom))])
