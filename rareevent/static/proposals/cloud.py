"""Weighted hits, to which proposals are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rareevent.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Cloud:
    """Points with weights that sum to 1. A point's ``worth`` is below 1 if it is from a chain."""

    points: Floats
    weights: Floats
    worth: Floats

    @classmethod
    def tempered(cls, points: Floats, log_weights: Floats, worth: float = 1.0) -> "Cloud":
        """Weights flattened until enough points count: a part step that noise does not swamp."""
        enough = min(0.2 * len(points), 3 * points.shape[1] + 25)
        relative = log_weights - log_weights.max()
        for power in 0.7 ** np.arange(20):
            weights = np.exp(power * relative)
            weights /= weights.sum()
            if enough * (weights @ weights) <= 1:
                break
        return cls(points, weights, np.full(len(points), worth))

    @classmethod
    def joining(cls, clouds: Sequence["Cloud"], shares: Sequence[float]) -> "Cloud":
        weights = np.concatenate([s * c.weights for c, s in zip(clouds, shares, strict=True)])
        points, worth = np.vstack([c.points for c in clouds]), np.hstack([c.worth for c in clouds])
        return cls(points, weights, worth).part(weights > 1e-4 * weights.mean())

    @cached_property
    def size(self) -> float:
        """The number of independent points that these are worth."""
        return max(1 / float(self.weights @ (self.weights / self.worth)), 1.0)

    def part(self, rows: Bools | Ints) -> "Cloud":
        weights = self.weights[rows]
        return Cloud(self.points[rows], weights / weights.sum(), self.worth[rows])


def widest_directions(rows: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues of ``rows.T @ rows``, last, and their vectors, by iteration."""
    vectors = rows[np.argsort(np.einsum("ij,ij->i", rows, rows))[-count:]].T
    for _ in range(3):
        vectors = rows.T @ (rows @ vectors)
    vectors = np.linalg.qr(vectors)[0]
    projected = rows @ vectors
    variances, rotation = np.linalg.eigh(projected.T @ projected)
    return variances, vectors @ rotation
