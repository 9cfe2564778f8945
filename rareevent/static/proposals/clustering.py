"""The one clustering: halve a cloud for as long as two fits explain it better than one."""

from collections.abc import Callable

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.static.proposals.cloud import Cloud, widest_directions
from rareevent.static.proposals.fitting import affords_full_covariance, fit_gaussian
from rareevent.static.proposals.mixture import Mixture, Part

_LEAST_GAIN = 0.08  # in log likelihood for each point, for a split to be worth its time
_LEAST_SHARE = 1e-3


def fit_clusters(
    cloud: Cloud,
    most: int,
    fit: Callable[[Cloud], Part] = fit_gaussian,
    features: Callable[[Floats], Floats] = np.asarray,
) -> Mixture:
    """Up to ``most`` fits. The halves are told apart by their ``features``."""
    halved = _halve(cloud, most, fit, features)
    if len(halved) <= 2:
        return halved
    # An early cut may have gone through a mode, so each point picks its cluster again.
    labels = halved.assign(cloud.points, np.full(len(cloud.points), 0.5))[1]
    shares = np.bincount(labels, cloud.weights).astype(np.float64)
    kept = np.flatnonzero(shares)
    return Mixture([fit(cloud.part(labels == each)) for each in kept], shares[kept])


def _halve(
    cloud: Cloud, most: int, fit: Callable[[Cloud], Part], features: Callable[[Floats], Floats]
) -> Mixture:
    finished: list[tuple[Part, float]] = []
    waiting = [(cloud, fit(cloud), 1.0)]
    while waiting:
        part, whole, share = waiting.pop(0)
        has_room = len(finished) + len(waiting) + 2 <= most and part.size >= 4
        side = _two_means(features(part.points), part.weights) if has_room else None
        if side is not None:
            halves = [part.part(side), part.part(~side)]
            split = Mixture([*map(fit, halves)], np.array([side, ~side]) @ part.weights)
            before = Mixture([whole], [1.0]).log_weights(part.points)
            gain = part.weights @ (before - split.log_weights(part.points))
            dimension = part.points.shape[1]
            added = dimension * ((dimension + 3) / 2 if affords_full_covariance(halves[0]) else 1)
            if gain > _LEAST_GAIN + (added + 1) / part.size:
                waiting += zip(halves, split.components, share * split.shares, strict=True)
                continue
        finished.append((whole, share))
    return Mixture(*zip(*finished, strict=True))


def _two_means(features: Floats, weights: Floats) -> Bools | None:
    """Two groups, starting from a cut across the widest direction."""
    centred = features - weights @ features
    side = centred @ widest_directions(centred * np.sqrt(weights)[:, None], 2)[1][:, -1] > 0
    for step in range(5):
        share = float(weights @ side)
        if not _LEAST_SHARE < share < 1 - _LEAST_SHARE:
            return None
        if step < 4:
            upper = (weights * side) @ centred / share
            lower = -upper * share / (1 - share)
            side = centred @ (upper - lower) > (upper @ upper - lower @ lower) / 2
    return side
