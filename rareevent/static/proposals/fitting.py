"""Fitting Gaussians to weighted points.

In many dimensions every fitted number adds noise, and the variance of the weights grows with the
exponential of that noise. So a component differs from a shifted standard normal only where the
points show a significant difference.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.proposals.components import LOW_DIMENSION, Component
from rareevent.static.proposals.mixture import Mixture

_MOST_DIRECTIONS = LOW_DIMENSION - 1
_LEAST_VARIANCE = 1e-14
_THIN_SPREAD = 0.1
_LEAST_GAIN = 0.08  # in log likelihood for each point, for a split to be worth its time


@dataclass(frozen=True)
class Cloud:
    """Points with weights that sum to 1. ``worth`` is below 1 for points from Markov chains."""

    points: Floats
    weights: Floats
    worth: float = 1.0

    @classmethod
    def tempered(cls, points: Floats, log_weights: Floats, worth: float = 1.0) -> "Cloud":
        """Weights flattened until enough points count: a part step that noise does not swamp."""
        enough = min(0.2 * len(points), 5 * points.shape[1] + 30)
        relative = log_weights - log_weights.max()
        for power in 0.7 ** np.arange(20):
            weights = np.exp(power * relative)
            weights /= weights.sum()
            if enough * (weights @ weights) <= 1:
                break
        return cls(points, weights, worth)

    @classmethod
    def from_chains(cls, points: Floats) -> "Cloud":
        """States of short Markov chains. In many dimensions their low rank betrays their worth."""
        count, dimension = points.shape
        size = count * (0.16 if dimension <= 3 else 0.08)
        if dimension > 3 and count > 1:
            centred = points[:: count // 500 + 1] - points.mean(axis=0)
            centred /= np.maximum(centred.std(axis=0), 1e-12)
            gram = centred @ centred.T if dimension > len(centred) else centred.T @ centred
            excess = np.sum(gram**2) / max(np.trace(gram) ** 2, 1e-12) - 1 / dimension
            size = min(size, max(1 / max(excess, 1e-9), 7))
        return cls(points, np.full(count, 1 / count), size / count)

    @cached_property
    def size(self) -> float:
        """The number of independent points that these are worth."""
        return max(self.worth / float(self.weights @ self.weights), 1.0)

    def part(self, rows: Bools | Ints) -> "Cloud":
        return Cloud(self.points[rows], self.weights[rows] / self.weights[rows].sum(), self.worth)


def fit_clusters(cloud: Cloud, anchor: Floats | None, most: int) -> list[tuple[Component, float]]:
    """Up to ``most`` Gaussians with their shares, by halving the cloud while that fits better."""
    finished: list[tuple[Component, float]] = []
    waiting = [(cloud, fit_gaussian(cloud, anchor), 1.0)]
    while waiting:
        part, whole, share = waiting.pop(0)
        has_room = len(finished) + len(waiting) + 2 <= most
        if has_room and (halves := _better_halves(part, whole)):
            waiting += [(half, fitted, share * fraction) for half, fitted, fraction in halves]
        else:
            finished.append((whole, share))
    return finished


def fit_gaussian(cloud: Cloud, anchor: Floats | None) -> Component:
    if not _affords_full_covariance(cloud):
        return fit_sparingly(cloud, anchor)
    centre = cloud.weights @ cloud.points
    return Component(centre, *_principal_axes(cloud.points - centre, cloud), anchor=anchor)


def _affords_full_covariance(cloud: Cloud) -> bool:
    dimension = cloud.points.shape[1]
    return dimension <= LOW_DIMENSION and cloud.size >= 2 * dimension**2 + 3


def fit_sparingly(cloud: Cloud, anchor: Floats | None, span: Floats | None = None) -> Component:
    """A Gaussian with significant features only; ``span`` has directions known to matter."""
    size, dimension = cloud.size, cloud.points.shape[1]
    centre = cloud.weights @ cloud.points
    centred = cloud.points - centre
    if size < 6:
        if anchor is not None:
            return Component.beyond(anchor)
        return Component.shifted(centre if dimension <= 3 else denoise(centre, 1 / size))
    variances = cloud.weights @ centred**2
    known = span if anchor is None else anchor
    known = np.empty((dimension, 0)) if known is None else _orthonormal(known)
    along = known @ (centre @ known)
    noise = max(float(variances.mean()), min(0.3, float(variances.max())), _LEAST_VARIANCE) / size
    mean = along + denoise(centre - along, noise)
    lead = _orthonormal(np.column_stack([known, mean]))
    scales = _fit_scales(centred, lead, cloud)
    if scales is not None:
        centred /= scales
        lead = _orthonormal(lead * scales[:, None])
    directions = lead
    if size >= (20 if anchor is None else max(20, dimension / 2)):
        directions = np.hstack([lead, _unusual_directions(centred, lead, cloud)])
    directions = _orthonormal(directions)[
        :, : min(_MOST_DIRECTIONS, dimension - (dimension > LOW_DIMENSION))
    ]
    rotation, spreads = _principal_axes(centred @ directions, cloud)
    axes, units = directions @ rotation, 1.0 if scales is None else scales
    # Across a thin event the centre is known precisely, and denoising could step right out of it.
    thin = axes[:, spreads < _THIN_SPREAD]
    mean += units * (thin @ ((centre - mean) / units @ thin))
    return Component(mean, axes, spreads, scales, anchor)


def fit_within(cloud: Cloud, span: Floats) -> Component:
    """A Gaussian that is standard normal outside ``span``."""
    basis = _orthonormal(span)
    projected = cloud.points @ basis
    centre = cloud.weights @ projected
    rotation, spreads = _principal_axes(projected - centre, cloud)
    return Component(basis @ centre, basis @ rotation, spreads)


def fit_alike(cloud: Cloud) -> Component:
    """One mean and one scale for all coordinates, which even a handful of points can fix."""
    ones = np.ones(cloud.points.shape[1])
    mean = float(np.mean(cloud.weights @ cloud.points))
    variance = float(np.mean(cloud.weights @ (cloud.points - mean) ** 2))
    return Component.shifted(mean * ones, math.sqrt(max(variance, 1e-6)) * ones)


def _orthonormal(columns: Floats) -> Floats:
    """Gram-Schmidt, less the columns that add almost nothing."""
    basis = columns[:, :0]
    for column in columns.T:
        rest = column - basis @ (column @ basis)
        if rest @ rest > 1e-4 * (column @ column):
            basis = np.column_stack([basis, rest / math.sqrt(rest @ rest)])
    return basis


def denoise(values: Floats, noise: float) -> Floats:
    """What is significant in a vector whose entries have error variance ``noise``.

    Outliers are kept, as is a level common to the rest; what remains is shrunk by James and Stein.
    """
    limit = (math.sqrt(2 * math.log(len(values))) + 0.7) * math.sqrt(noise)
    middle = np.partition(values, len(values) // 2)[len(values) // 2] if len(values) > 8 else 0.0
    ordinary = np.abs(values - middle) <= limit
    count = int(ordinary.sum())
    if count == 0:
        return values
    rest = values[ordinary]
    level = rest.mean() if rest.mean() ** 2 * count > 9 * noise else 0.0
    chi_square = np.sum((rest - level) ** 2) / noise
    kept = 1 - count / chi_square if chi_square > count + 3 * math.sqrt(2 * count) else 0.0
    return np.where(ordinary, level + kept * (values - level), values)


def _fit_scales(centred: Floats, lead: Floats, cloud: Cloud) -> Floats | None:
    """Each coordinate's standard deviation across the leading direction; None if all are 1."""
    size = cloud.size
    squares = np.square(centred - np.dot(centred @ lead, lead.T))
    room = 1 - np.sum(lead**2, axis=1)
    free = room > 0.55
    if not free.any():
        return None
    variances = (cloud.weights @ squares)[free] / room[free] * size / (size - 1)
    # Cube roots of variances are close to normal.
    roots = np.cbrt(variances) + 2 / (9 * size)
    changes = denoise(roots - 1, 1.3 * 2 / (9 * size) * max(float(roots.mean()), 1) ** 2)
    if np.sum(changes**2) < 0.01:
        return None
    scales = np.ones(len(room))
    scales[free] = np.maximum(1 + changes, 1e-3) ** 1.5
    return scales


def _unusual_directions(centred: Floats, lead: Floats, cloud: Cloud) -> Floats:
    """Directions across the lead whose variance lies beyond what noise gives (Marchenko-Pastur)."""
    dimension = centred.shape[1]
    ratio = math.sqrt(dimension / cloud.size)
    across = (centred - np.dot(centred @ lead, lead.T)) * np.sqrt(cloud.weights)[:, None]
    if ratio < 0.7 and dimension <= 200:
        variances, vectors = np.linalg.eigh(across.T @ across + lead @ lead.T)
        narrow = variances < 0.7 * (1 - ratio) ** 2
    else:
        variances, vectors = _widest_directions(across, 8)
        narrow = np.zeros(len(variances), dtype=bool)
    edge = 1.25 * (1 + ratio) ** 2 + dimension * cloud.weights.max()
    chosen = np.flatnonzero(narrow | (variances > edge))
    strength = np.abs(np.log(np.maximum(variances[chosen], _LEAST_VARIANCE)))
    return vectors[:, chosen[np.argsort(-strength)[:_MOST_DIRECTIONS]]]


def _widest_directions(rows: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues of ``rows.T @ rows``, last, and their vectors, by iteration."""
    vectors = rows[np.argsort(np.einsum("ij,ij->i", rows, rows))[-count:]].T
    for _ in range(3):
        vectors = rows.T @ (rows @ vectors)
    vectors = np.linalg.qr(vectors)[0]
    projected = rows @ vectors
    variances, rotation = np.linalg.eigh(projected.T @ projected)
    return variances, vectors @ rotation


def _principal_axes(centred: Floats, cloud: Cloud) -> tuple[Floats, Floats]:
    """Axes and standard deviations, narrowest first, a little wide since thin tails cost more."""
    variances, axes = np.linalg.eigh((centred.T * cloud.weights) @ centred)
    if len(variances) > 2 and cloud.size < 2 * len(variances):  # the small ones are mostly noise
        variances = np.maximum(variances, min(1.0, variances.mean()))
    margin = 1.04 + math.sqrt(max(len(variances), 2) / cloud.size) / 2
    return axes, margin * np.sqrt(np.maximum(variances, _LEAST_VARIANCE))


def _better_halves(cloud: Cloud, whole: Component) -> list[tuple[Cloud, Component, float]]:
    """Two Gaussians either side of a cut across the widest direction, if they beat ``whole``."""
    dimension, size = len(whole.mean), cloud.size
    is_low = dimension <= LOW_DIMENSION
    widest = max(whole.spreads, default=1.0) * (1.0 if whole.scales is None else whole.scales.max())
    if size < 4 or (widest < 1.3 and (size < 40 or not is_low) and whole.anchor is not None):
        return []
    centred = cloud.points - cloud.weights @ cloud.points
    direction = _widest_directions(centred * np.sqrt(cloud.weights)[:, None], 2)[1][:, -1]
    side = centred @ direction > 0
    for _ in range(3):  # two-means
        share = float(cloud.weights @ side)
        if not 1e-3 < share < 1 - 1e-3:
            return []
        upper = (cloud.weights * side) @ centred / share
        lower = -upper * share / (1 - share)
        side = centred @ (upper - lower) > (upper @ upper - lower @ lower) / 2
    share = float(cloud.weights @ side)
    if not 1e-3 < share < 1 - 1e-3:
        return []
    parts = [cloud.part(side), cloud.part(~side)]
    fits = [fit_gaussian(part, None if is_low else whole.anchor) for part in parts]
    shares = [share, 1 - share]
    before = Mixture([whole], [1.0]).log_weights(cloud.points)
    gain = cloud.weights @ (before - Mixture(fits, shares).log_weights(cloud.points))
    parameters = (
        dimension * (dimension + 3) / 2 if _affords_full_covariance(parts[0]) else dimension
    )
    if gain < _LEAST_GAIN + (parameters + 1) / size:
        return []
    return list(zip(parts, fits, shares, strict=True))
