"""A proposal for a union of half-spaces (Owen, Maximov and Chertkov, 2019)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.smc.draws import normal_points
from rareevent.stats.weights import LogWeights

_SLACK = 0.005  # a design point lies this far past the boundary at most
_BLOCK_FLOATS = 1_000_000


@dataclass(frozen=True)
class HalfSpaces:
    """Picks a half-space by its probability, and draws from inside it.

    A weaker layer has wider half-spaces, with that power of their probabilities.
    """

    normals: Floats  # (half-spaces, dimension)
    log_masses: Floats

    @classmethod
    def beyond(cls, design_points: Floats) -> "HalfSpaces":
        radii = np.linalg.norm(design_points, axis=1)
        return cls(design_points / radii[:, None], special.log_ndtr(_SLACK - radii))

    @property
    def dimension(self) -> int:
        return self.normals.shape[1]

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        order = np.argsort(strengths)
        log_masses = self.log_masses[:, None] * strengths[order]
        offsets = -special.ndtri_exp(log_masses) - 1e-9
        counts = np.empty((len(points), len(strengths)))
        size = max(_BLOCK_FLOATS // len(offsets), 64)
        for start in range(0, len(points), size):
            depths = points[start : start + size] @ self.normals.T
            counts[start : start + size, order] = _count_beyond(depths, offsets)
        with np.errstate(divide="ignore"):
            return np.log(counts) - np.logaddexp.reduce(log_masses, axis=0)[np.argsort(order)]

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        shares = LogWeights(strength * self.log_masses).normalized
        starts = np.cumsum(shares) - shares
        chosen = np.searchsorted(starts, uniforms[:, 0], side="right") - 1
        within = np.clip((uniforms[:, 0] - starts[chosen]) / shares[chosen], 1e-12, 1 - 1e-12)
        points = normal_points(len(uniforms), self.dimension, rng)
        if self.dimension == uniforms.shape[1]:
            points[:, 1:] = special.ndtri(uniforms[:, 1:])
        # A reflection takes the first axis to the normal, and the others across it.
        signs, mirrors = self._reflections
        depths = -special.ndtri_exp(strength * self.log_masses[chosen] + np.log(within))
        points[:, 0], mirror = -signs[chosen] * depths, mirrors[chosen]
        mirror *= np.einsum("ij,ij->i", points, mirror)[:, None]
        return points - mirror

    @cached_property
    def _reflections(self) -> tuple[Floats, Floats]:
        signs, mirrors = np.where(self.normals[:, 0] < 0, -1.0, 1.0), self.normals.copy()
        mirrors[:, 0] += signs
        return signs, mirrors / np.sqrt(np.abs(mirrors[:, :1]))


@cached_njit()
def _count_beyond(depths: Floats, offsets: Floats) -> Ints:
    """For each row and layer, the half-spaces that hold it. Each row of ``offsets`` rises."""
    counts = np.zeros((len(depths), offsets.shape[1]), dtype=np.int64)
    for row in range(len(depths)):
        for plane in range(len(offsets)):
            layer = 0
            while layer < offsets.shape[1] and depths[row, plane] >= offsets[plane, layer]:
                counts[row, layer] += 1
                layer += 1
    return counts
