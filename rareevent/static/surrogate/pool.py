"""Many cheap weighted points, in and around the surrogate's event."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from rareevent.arrays import Floats, Ints
from rareevent.static.surrogate.model import Prediction, Surrogate

REPLICATES = 16
_SPLITS, _FEW_CLUSTERS, _MOST_CLUSTERS = 8, 12, 48
_EVEN = 0.2  # the effective share of a pool that places the clusters
_LONGEST = 1.3  # a half-space gives no direction a variance above 1
_ROUND_SIZE, _STARTS, _MOST_SEEDS = 2_000, 10, 100
_GRADIENT_STEP = 0.02
_LEAST_VARIANCE = 0.55  # above 1/2, so that the weights have a finite variance
_ELITE = 0.1
_FEWEST_HITS = 0.03
_AMPLE_SIZE = 0.05  # the effective share of a pool at which its proposal needs no more rounds


@dataclass(frozen=True)
class Gaussian:
    """``mean + normals @ factor``, where a number stands for that multiple of the identity."""

    mean: Floats
    factor: Floats | float = 1.0

    def place(self, normals: Floats) -> Floats:
        return self.mean + np.dot(normals, self.factor)

    def log_density(self, points: Floats) -> Floats:
        """Up to the constant that all Gaussians share."""
        if isinstance(self.factor, float):
            inverse, log_volume = 1 / self.factor, len(self.mean) * math.log(self.factor)
        else:
            inverse, log_volume = np.linalg.inv(self.factor), np.linalg.slogdet(self.factor)[1]
        normals = np.dot(points - self.mean, inverse)
        return -0.5 * np.einsum("ij,ij->i", normals, normals) - log_volume


Mixture = list[tuple[Gaussian, float]]


@dataclass(frozen=True)
class Pool:
    """Weighted points. Over any set, the weights add up to its probability."""

    points: Floats
    weights: Floats
    replicates: Ints
    prediction: Prediction

    @cached_property
    def probability(self) -> float:
        return float(self.weights[self.prediction.clearance >= 0].sum())

    @cached_property
    def nearness(self) -> Floats:
        """1 in the event. Outside, its probability over that of all points with more clearance."""
        clearance = self.prediction.clearance
        order = np.argsort(-clearance, kind="stable")
        totals = np.cumsum(self.weights[order]) + 1e-300
        # Where the surrogate sees little or nothing of the event, its likeliest points stand in.
        hits = int((clearance >= 0).sum())
        inner = hits if hits >= _FEWEST_HITS * len(order) else int(_ELITE * len(order))
        nearness = np.empty(len(order))
        nearness[order] = np.minimum(totals[inner - 1], totals) / totals
        return nearness

    @property
    def target(self) -> Floats:
        """Weights for the law that the proposal should follow: the event and its fringe."""
        return self.weights * self.nearness**3

    def doubt(self, spread: float, reach: float = 1.0) -> Floats:
        """The chance of a wrong label, were errors ``spread`` standard deviations in size.

        The rare event cannot fill the bulk of the space, however little is known there: it is
        taken to end at about ``reach`` times the probability that the surrogate gives it.
        """
        chances = special.ndtr(-np.abs(self.prediction.clearance) / spread)
        return np.minimum(chances, (reach * self.nearness) ** 3 / 2)


def track_event(
    surrogate: Surrogate, fitted: Mixture, hits: Floats, effort: int, rng: np.random.Generator
) -> tuple[Mixture, Pool]:
    """Move ``fitted`` to the event by rounds of importance sampling, and add any mode it lacks."""
    dimension = hits.shape[1]
    size, count = effort * max(_ROUND_SIZE, 60 * dimension), effort**2 * _STARTS
    wide = 2.5 * rng.standard_normal((8 * count, dimension))
    starts = wide[np.argsort(-surrogate.predict(wide).clearance)[:count]]
    starts = np.vstack([starts, rng.permutation(hits)[:count]])
    seeds = _at_distinct(nearest_boundary_points(surrogate, starts))
    for _ in range(3 if fitted else 6):
        mixture = with_defences(fitted + seeds, dimension)
        counts = rng.multinomial(size, _shares(mixture))
        blocks = [rng.standard_normal((count, dimension)) for count in counts]
        pool = _weigh(surrogate, mixture, blocks, np.zeros(size, dtype=np.int64))
        target = pool.target / (pool.target.max() or 1.0)
        fitted = _fit(pool.points, target)
        if pool.probability and target.sum() ** 2 > _AMPLE_SIZE * size * (target @ target):
            break
    return fitted, pool


def nearest_boundary_points(surrogate: Surrogate, starts: Floats, steps: int = 5) -> Floats:
    """Where the iteration of Hasofer and Lind leads from each start, or else NaN."""
    count, dimension = starts.shape
    points, best = starts, np.full_like(starts, np.nan)
    offsets = _GRADIENT_STEP * np.eye(dimension + 1, dimension, -1)
    for step in range(steps):
        prediction = surrogate.predict((points[:, None] + offsets).reshape(-1, dimension))
        margins = (prediction.clearance * prediction.spreads).reshape(count, -1)
        gradients = (margins[:, 1:] - margins[:, :1]) / _GRADIENT_STEP
        slopes = np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-300
        normals, gaps = gradients / slopes, (margins[:, :1] / slopes).clip(-3, 10)
        best = np.where(np.abs(gaps) < 0.5, points - gaps * normals, best)
        goals = ((points * normals).sum(axis=1, keepdims=True) - gaps) * normals
        # Full steps would jump from side to side of a sharp ridge.
        along = goals - (points - gaps * normals)
        points = points - gaps * normals + along * (1.0 if step < 2 else 0.5)
    return best


def _at_distinct(points: Floats) -> Mixture:
    """Unit Gaussians at the points that differ, each by the probability of its half-space."""
    points = points[~np.isnan(points[:, 0])]
    points = points[np.argsort((points**2).sum(axis=1))]
    kept: list[Floats] = []
    while len(points) and len(kept) < _MOST_SEEDS:
        kept.append(points[0])
        points = points[np.linalg.norm(points - points[0], axis=1) > 1]
    if not kept:
        return []
    shares = special.softmax(0.7 * special.log_ndtr(-np.linalg.norm(kept, axis=1)))
    return [
        (Gaussian(x), 0.4 * share) for x, share in zip(kept, shares, strict=True) if share > 1e-3
    ]


def even_pool(surrogate: Surrogate, fitted: Mixture, size: int, rng: np.random.Generator) -> Pool:
    """Replicates of randomly shifted Sobol' points, which also cover the way to the event."""
    dimension = len(fitted[0][0].mean)
    on_the_way = [
        (Gaussian(step * part.mean), 0.06 * share) for part, share in fitted for step in (0.35, 0.7)
    ]
    mixture = with_defences(fitted, dimension) + on_the_way
    counts = np.ceil(size / REPLICATES * _shares(mixture)).astype(np.int64)
    sobol = qmc.Sobol(dimension, rng=rng).random_base2(int(counts.max()).bit_length())
    blocks = []
    for count in counts:
        uniforms = (sobol[:count] + rng.random((REPLICATES, 1, dimension))) % 1
        blocks.append(special.ndtri(uniforms.clip(1e-16)).reshape(-1, dimension))
    replicates = np.concatenate([np.arange(REPLICATES).repeat(count) for count in counts])
    return _weigh(surrogate, mixture, blocks, replicates)


def with_defences(fitted: Mixture, dimension: int) -> Mixture:
    """``fitted``, beside the inputs' own law and wider ones."""
    wide = [(Gaussian(np.zeros(dimension), scale), 0.05) for scale in (1.0, 1.7, 3.0)]
    return fitted + wide


def _shares(mixture: Mixture) -> Floats:
    shares = np.array([share for _, share in mixture])
    return shares / shares.sum()


def _log_weights(mixture: Mixture, shares: Floats, points: Floats) -> Floats:
    own = Gaussian(np.zeros(points.shape[1])).log_density(points)
    logs = np.array([part.log_density(points) for part, _ in mixture])
    largest = logs.max(axis=0)
    return own - largest - np.log(shares @ np.exp((logs - largest).clip(-300)))


def _weigh(surrogate: Surrogate, mixture: Mixture, normals: list[Floats], replicates: Ints) -> Pool:
    pairs = zip(mixture, normals, strict=True)
    points = np.vstack([part.place(block) for (part, _), block in pairs])
    counts = np.array([len(block) for block in normals], dtype=np.float64)
    weights = np.exp(_log_weights(mixture, counts, points))
    return Pool(points, weights, replicates, surrogate.predict(points))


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


def _fit(points: Floats, weights: Floats) -> Mixture:
    """Gaussians at k-means clusters, which are split while they are longer than one mode can be."""
    kept = weights > 1e-100 * weights.max()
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
