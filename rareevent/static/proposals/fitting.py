"""Fitting Gaussians to weighted points.

In many dimensions every fitted number adds noise, and the variance of the weights grows with the
exponential of that noise. So a component differs from a shifted standard normal only where the
points show a significant difference.
"""

import math

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.proposals.cloud import Cloud, widest_directions
from rareevent.static.proposals.gaussian import LOW_DIMENSION, Gaussian

_MOST_DIRECTIONS = LOW_DIMENSION - 1
_LEAST_VARIANCE = 1e-14
_THIN_SPREAD = 0.1


def fit_gaussian(cloud: Cloud) -> Gaussian:
    if not affords_full_covariance(cloud):
        return fit_sparingly(cloud)
    centre = cloud.weights @ cloud.points
    return Gaussian(centre, *_principal_axes(cloud.points - centre, cloud))


def affords_full_covariance(cloud: Cloud) -> bool:
    dimension = cloud.points.shape[1]
    return dimension <= LOW_DIMENSION and cloud.size >= 2 * dimension**2 + 3


def fit_sparingly(cloud: Cloud) -> Gaussian:
    """A Gaussian with significant features only."""
    size, dimension = cloud.size, cloud.points.shape[1]
    centre = cloud.weights @ cloud.points
    centred = cloud.points - centre
    if size < 6:
        return Gaussian.shifted(centre if dimension <= 3 else denoise(centre, 1 / size))
    variances = cloud.weights @ centred**2
    noise = max(float(variances.mean()), min(0.3, float(variances.max())), _LEAST_VARIANCE) / size
    mean = denoise(centre, noise)
    lead = _orthonormal(mean[:, None])
    scales = _fit_scales(centred, lead, cloud)
    if scales is not None:
        centred /= scales
        lead = _orthonormal(lead * scales[:, None])
    directions = lead
    if size >= 20:
        directions = np.hstack([lead, _unusual_directions(centred, lead, cloud)])
    directions = _orthonormal(directions)[
        :, : min(_MOST_DIRECTIONS, dimension - (dimension > LOW_DIMENSION))
    ]
    if (rest := _spread_across(centred, directions, cloud)) != 1:
        centred /= rest
        scales = rest * (np.ones(dimension) if scales is None else scales)
    rotation, spreads = _principal_axes(centred @ directions, cloud)
    axes, units = directions @ rotation, 1.0 if scales is None else scales
    # Across a thin event the centre is known precisely, and denoising could step right out of it.
    thin = axes[:, spreads < _THIN_SPREAD]
    mean += units * (thin @ ((centre - mean) / units @ thin))
    return Gaussian(mean, axes, spreads, scales)


def fit_alike(cloud: Cloud) -> Gaussian:
    """One mean and one scale for all coordinates, which even a handful of points can fix."""
    ones = np.ones(cloud.points.shape[1])
    mean = float(np.mean(cloud.weights @ cloud.points))
    variance = float(np.mean(cloud.weights @ (cloud.points - mean) ** 2))
    return Gaussian.shifted(mean * ones, math.sqrt(max(variance, 1e-6)) * ones)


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


def _spread_across(centred: Floats, directions: Floats, cloud: Cloud) -> float:
    """The standard deviation in all other directions, or 1 if it is not clearly different."""
    others = centred.shape[1] - directions.shape[1]
    if others < 4 or directions.shape[1] < 2:
        return 1.0
    squares = np.square(centred).sum(axis=1) - np.square(centred @ directions).sum(axis=1)
    # Each fitted direction has taken up about one point's worth of the variance.
    variance = cloud.weights @ squares / others / max(1 - 2 * directions.shape[1] / cloud.size, 0.3)
    is_clear = 1e-12 < variance < 1 - max(4 * math.sqrt(2 / others / cloud.size), 0.15)
    return math.sqrt(variance) if is_clear else 1.0


def _unusual_directions(centred: Floats, lead: Floats, cloud: Cloud) -> Floats:
    """Directions across the lead whose variance lies beyond what noise gives (Marchenko-Pastur)."""
    dimension = centred.shape[1]
    ratio = math.sqrt(dimension / cloud.size)
    across = (centred - np.dot(centred @ lead, lead.T)) * np.sqrt(cloud.weights)[:, None]
    if ratio < 0.7 and dimension <= 200:
        variances, vectors = np.linalg.eigh(across.T @ across + lead @ lead.T)
        narrow = variances < 0.7 * (1 - ratio) ** 2
    else:
        variances, vectors = widest_directions(across, 8)
        narrow = np.zeros(len(variances), dtype=bool)
    edge = 1.25 * (1 + ratio) ** 2 + dimension * cloud.weights.max()
    chosen = np.flatnonzero(narrow | (variances > edge))
    strength = np.abs(np.log(np.maximum(variances[chosen], _LEAST_VARIANCE)))
    return vectors[:, chosen[np.argsort(-strength)[:_MOST_DIRECTIONS]]]


def _principal_axes(centred: Floats, cloud: Cloud) -> tuple[Floats, Floats]:
    """Axes and standard deviations, narrowest first, a little wide since thin tails cost more."""
    variances, axes = np.linalg.eigh((centred.T * cloud.weights) @ centred)
    if len(variances) > 2 and cloud.size < 2 * len(variances):  # the small ones are mostly noise
        variances = np.maximum(variances, min(1.0, variances.mean()))
    margin = 1.04 + math.sqrt(max(len(variances), 2) / cloud.size) / 2
    return axes, margin * np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
