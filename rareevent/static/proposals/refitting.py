"""The clusters of a proposal: first from what exploration found, then from weighted hits."""

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.proposals.components import Component
from rareevent.static.proposals.fitting import Cloud, fit_clusters
from rareevent.static.proposals.mixture import Mixture
from rareevent.static.search.boundary import lengths, unit_rows
from rareevent.static.search.exploration import Exploration
from rareevent.stats.weights import LogWeights

_MOST_CLUSTERS = 48
_NEGLIGIBLE_SHARE = 1e-7
_LEAST_POINTS = 8


def first_clusters(exploration: Exploration) -> Mixture[Component]:
    """A component for each design point, and clusters for the hits that those leave out."""
    atlas, climbed = exploration.atlas, exploration.climb.hits
    masses = np.exp((atlas.log_masses - atlas.log_masses.max(initial=-np.inf)) / 2)
    found = list(zip(map(Component.beyond, atlas.anchors), masses / masses.sum(), strict=True))
    if atlas.is_continuum and not atlas.has_ridge and not atlas.is_dense:
        found += _fill_gaps(atlas.points, masses / masses.sum())
    if exploration.drifted is not None:
        found.append((exploration.drifted, 2.0))
    unexplained = climbed[~atlas.explains(climbed)]
    sources = [(exploration.fitted_strays, 0.25)]
    if len(unexplained) > 0.02 * len(climbed):
        sources.append((unexplained, max(len(unexplained) / len(climbed), 0.2)))
    # Chains that are still far out have found nothing that matters.
    farthest = 60 - 2 * atlas.log_masses.max() if atlas.anchors else np.inf
    for points, share in sources:
        if len(points):
            clusters = fit_clusters(Cloud.from_chains(points), None, _MOST_CLUSTERS // 3)
            found += [
                (each, share * part) for each, part in clusters if each.mean @ each.mean < farthest
            ]
    return Mixture(*zip(*found, strict=True))


def _fill_gaps(points: Floats, shares: Floats) -> list[tuple[Component, float]]:
    """Components midway between neighbouring design points, standing in for those not found."""
    radii = lengths(points)
    rays = points / radii[:, None]
    nearest = np.argsort(-rays @ rays.T, axis=1)[:, 1:3]
    pairs = sorted({(min(i, j), max(i, j)) for i, row in enumerate(nearest.tolist()) for j in row})
    middles = unit_rows(rays[np.array(pairs)].sum(axis=1)) * radii[np.array(pairs)].mean(
        axis=1, keepdims=True
    )
    return [
        (Component.beyond(0.97 * middle[:, None]), 1.5 * np.sqrt(shares[first] * shares[second]))
        for middle, (first, second) in zip(middles, pairs, strict=True)
        if rays[first] @ rays[second] > 0.5
    ]


def refit(
    clusters: Mixture[Component], points: Floats, log_terms: Floats, rng: np.random.Generator
) -> Mixture[Component]:
    """One step of stochastic expectation-maximisation, in which components may split or die."""
    count, shares = len(clusters), clusters.shares
    twins = [component.relaxed() for component in clusters.components]
    both = Mixture(clusters.components + twins, np.append(shares, shares / 3))
    labels = both.assign(points, rng.random(len(points)))[1] % count
    weights = LogWeights(log_terms)
    observed = np.bincount(labels, weights.normalized, count)
    members = np.bincount(labels, minlength=count)
    # Shares seen through few points are noisy, so the former shares count as a few points each,
    # unless enough points show them to be far too high.
    prior = min(5 * count / weights.effective_size, 4.0) * shares
    shares = observed + prior * np.where(members < 10, 1.0, np.minimum(1, 10 * observed / shares))
    shares /= shares.sum()
    found: list[tuple[Component, float]] = []
    room = _MOST_CLUSTERS - count
    for label in np.argsort(-shares, kind="stable"):
        component, rows = clusters.components[label], np.flatnonzero(labels == label)
        starved = len(rows) < 3 and component.anchor is None and observed[label] < 0.002
        if shares[label] < _NEGLIGIBLE_SHARE or (starved and found):
            continue
        pieces = [(component, 1.0)]
        if len(rows) >= _LEAST_POINTS:
            cloud = Cloud.tempered(points[rows], log_terms[rows])
            if cloud.size >= _LEAST_POINTS or component.anchor is None:
                most = 1 + max(room, 0) if shares[label] > 1e-3 else 1
                pieces = fit_clusters(cloud, component.anchor, most)
                room -= len(pieces) - 1
        found += [(piece, shares[label] * fraction) for piece, fraction in pieces]
    return Mixture(*zip(*found, strict=True))
