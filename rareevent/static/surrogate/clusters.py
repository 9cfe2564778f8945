"""A mixture of Gaussians, fitted to weighted points quickly enough to follow every round."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arrays import Floats

_SPLITS, _FEW_CLUSTERS, _MOST_CLUSTERS = 8, 12, 48
_EVEN = 0.2  # the effective share of a pool that places the clusters
_LONGEST = 1.3  # a half-space gives no direction a variance above 1
_LEAST_VARIANCE = 0.55  # above 1/2, so that the weights have a finite variance


@dataclass(frozen=True)
class Gaussian:
    """``mean + normals @ factor``, where a number stands for that multiple of the identity."""

    mean: Floats
    factor: Floats | float = 1.0

    def place(self, normals: Floats) -> Floats:
        return self.mean + np.dot(normals, self.factor)

    def log_density(self, points: Floats) -> Floats:
        """Up to the constant that all Gaussians share."""
        inverse: Any
        if isinstance(self.factor, float):
            inverse, log_volume = 1 / self.factor, len(self.mean) * math.log(self.factor)
        else:
            inverse, log_volume = np.linalg.inv(self.factor), np.linalg.slogdet(self.factor)[1]
        normals = np.dot(points - self.mean, inverse)
        return -0.5 * np.einsum("ij,ij->i", normals, normals) - log_volume


Mixture = list[tuple[Gaussian, float]]


def _capped(weights: Floats, size: float) -> Floats:
    """The largest weights cut down, until their effective number is ``size`` or half of all."""
    ordered = np.sort(weights / weights.max())
    above = np.arange(len(ordered))[::-1]
    totals, squares = (
        np.cumsum(ordered) + above * ordered,
        np.cumsum(ordered**2) + above * ordered**2,
    )
    enough = np.flatnonzero(totals**2 >= min(size, len(ordered) / 2) * squares)
    capped = np.minimum(weights / weights.max(), ordered[enough[-1]])
    return capped / capped.sum()


def fit_clusters(points: Floats, weights: Floats) -> Mixture:
    """Gaussians at k-means clusters, which are split while they are longer than one mode can be."""
    weights = weights / (weights.max() or 1.0)
    kept = weights > 1e-100
    if not kept.any():
        return []
    points, weights, dimension = points[kept], weights[kept], points.shape[1]
    evened = _capped(weights, _EVEN * len(weights))
    labels = np.zeros(len(points), dtype=np.int64)
    for _ in range(_SPLITS):
        groups = [labels == label for label in np.unique(labels)]
        centres = np.vstack([_halves(points[rows], evened[rows]) for rows in groups])
        if len(centres) == len(groups) or len(groups) > _MOST_CLUSTERS / 2:
            break
        for _ in range(4):
            labels = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
            members = (labels == np.unique(labels)[:, None]) * evened
            centres = members @ points / members.sum(axis=1, keepdims=True)
    groups = [labels == label for label in np.unique(labels)]
    # A thin or closed event needs narrow Gaussians, beside those that keep the weights tame.
    floors = (_LEAST_VARIANCE, 0.0) if len(groups) <= _FEW_CLUSTERS else (_LEAST_VARIANCE,)
    return [
        (
            _gaussian(points[rows], _capped(weights[rows], 20 + 2 * dimension), floor),
            (weights[rows].sum() / weights.sum() + evened[rows].sum()) / (2 * len(floors)),
        )
        for rows in groups
        for floor in floors
    ]


def _principal_axes(points: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, float]:
    """The mean, the rising variances and their axes, and the spread that noise gives to those."""
    weights = weights / weights.sum()
    mean = weights @ points
    variances, axes = np.linalg.eigh((points - mean).T * weights @ (points - mean))
    return mean, variances, axes, math.sqrt(points.shape[1] * (weights @ weights))


def _halves(points: Floats, weights: Floats) -> Floats:
    """The cluster's centre, or two along its longest axis."""
    mean, variances, axes, noise = _principal_axes(points, weights)
    if variances[-1] < _LONGEST * (1 + noise) ** 2 or len(points) < 20:
        return mean[None]
    return mean + np.outer([-0.8, 0.8], math.sqrt(variances[-1]) * axes[:, -1])


def _gaussian(points: Floats, weights: Floats, floor: float) -> Gaussian:
    """Variances that differ by no more than noise (Marchenko and Pastur) are made equal."""
    mean, variances, axes, noise = _principal_axes(points, weights)
    common = variances.mean()
    alike = (variances < common * (1 + noise) ** 2) & (
        variances > common * (1 - min(noise, 1)) ** 2 - 1e-9
    )
    variances = np.where(alike, variances @ alike / max(alike.sum(), 1), variances)
    variances = variances + (common + 1e-12) * noise**2 / len(mean)
    root = (
        axes
        * np.sqrt(np.maximum(variances, (1.5 * variances).clip(floor, _LEAST_VARIANCE)))
        @ axes.T
    )
    # Sobol' points are most even in their first coordinate, so that one crosses the boundary.
    turn = np.linalg.qr(np.column_stack([mean, np.eye(len(mean))]))[0]
    return Gaussian(mean, turn.T @ root)
