"""Sorting the final sample's hits into connected modes. Nothing here can lose the estimate."""

import numpy as np
from scipy.sparse import coo_array, csgraph

from rareevent.arrays import Floats, Ints
from rareevent.static.normal_space.normal_problem import NormalProblem
from rareevent.static.pilot.stages import Pilot
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.clustering import fit_clusters
from rareevent.static.proposals.cut_sets import CutSets
from rareevent.static.proposals.gaussian import Gaussian
from rareevent.static.proposals.mixture import Layer, Mixture
from rareevent.static.search.boundary import Margin, crossings, lengths, margin_of
from rareevent.static.search.design_points import is_explained

_MOST_CLUSTERED = 2_000
_MOST_CLUSTERS = 24
_MOST_MODES = 1_000
_MINOR_SHARE = 0.03  # hits outside the known modes that weigh less are taken for their fringes


def group_hits(
    problem: NormalProblem, hits: Floats, weights: Floats, pilot: Pilot | None
) -> tuple[Ints, Floats]:
    """Each hit's mode, numbered from the largest, and the most likely point found in each."""
    margin = _harmless(margin_of(problem))
    cut_sets = _cut_sets(pilot)
    labels = np.full(len(hits), -1) if cut_sets is None else cut_sets.likeliest(hits)
    if cut_sets is not None and weights @ (labels < 0) < _MINOR_SHARE:
        points = cut_sets.corners()
        labels[labels < 0] = _deepest(hits[labels < 0], points)
        return _ranked(labels, weights, points, hits)
    known = hits[:0] if pilot is None else pilot.findings.design_points
    labels, points = _pieces(hits, weights, known)
    labels, points = _ranked(labels, weights, points, hits)
    membership = coo_array((weights + 1e-300, (labels, np.arange(len(hits))))).tocsr()
    means = membership @ hits / membership.sum(axis=1)[:, None]
    # In many dimensions a hit is mostly noise, and the boundary before the mean lies nearer.
    rough = np.flatnonzero(np.isnan(points[:, 0]))
    points[rough] = [_shortest(hits[labels == each]) for each in rough] or points[:0]
    if len(rough := rough[: problem.remaining // 50]):
        rough = rough[margin(means[rough], rough) >= 0]
        inside = margin(np.zeros((1, problem.dimension)), rough[:1]) >= 0
        found = means[rough] * 0 if inside[0] else crossings(margin, means[rough], rough)
        nearer = lengths(found) < lengths(points[rough])
        points[rough[nearer]] = found[nearer]
    modes = _connect(margin, means, problem.remaining)
    points = np.array([_shortest(points[modes == mode]) for mode in range(modes.max() + 1)])
    return _ranked(modes[labels], weights, points, hits)


def _harmless(margin: Margin) -> Margin:
    """The model owes no answer at points that are made up to describe the event."""

    def guarded(points: Floats, rows: Ints) -> Floats:
        try:
            return margin(points, rows)
        except Exception:
            return np.full(len(points), -np.inf)

    return guarded


def _cut_sets(pilot: Pilot | None) -> CutSets | None:
    candidates = (
        {} if pilot is None or pilot.audit is None else pilot.audit.choice.without_losers.candidates
    )
    layers = [part for each in candidates.values() for part in each.components[:1]]
    tilts = [each.tilt for each in layers if isinstance(each, Layer)]
    return next((tilt for tilt in tilts if isinstance(tilt, CutSets)), None)


def _pieces(hits: Floats, weights: Floats, design_points: Floats) -> tuple[Ints, Floats]:
    """A piece for each design point, and clusters of the other hits, whose points are NaN."""
    rest = ~is_explained(hits, design_points, slack=3.0)
    labels = _deepest(hits, design_points) if len(design_points) else np.zeros(len(hits), np.int64)
    if weights @ rest < _MINOR_SHARE:
        return labels, design_points
    rows = np.flatnonzero(rest)[:: 1 + rest.sum() // _MOST_CLUSTERED]
    cloud = Cloud.tempered(hits[rows], np.log(weights[rows] + 1e-300), 0.2)
    fitted = fit_clusters(cloud, _MOST_CLUSTERS)
    wide = [each.relaxed() for each in fitted.components if isinstance(each, Gaussian)]
    nearest = Mixture(wide, fitted.shares).assign(hits[rest], np.full(rest.sum(), 0.5))[1]
    labels[rest] = len(design_points) + nearest
    return labels, np.vstack([design_points, np.full((len(wide), hits.shape[1]), np.nan)])


def _deepest(hits: Floats, points: Floats) -> Ints:
    """For each hit, the point whose tangent plane it is farthest beyond."""
    radii = np.maximum(lengths(points), 1e-9)
    blocks = np.array_split(hits, 1 + len(hits) * len(points) // 4_000_000)
    return np.concatenate([np.argmax(each @ points.T / radii - radii, axis=1) for each in blocks])


def _ranked(labels: Ints, weights: Floats, points: Floats, hits: Floats) -> tuple[Ints, Floats]:
    """Groups renumbered by weight. Any beyond the most that are listed join the nearest."""
    order = np.argsort(-np.bincount(labels, weights + 1e-300, len(points)), kind="stable")
    labels = np.argsort(order)[labels]
    points = points[order[: min(labels.max() + 1, _MOST_MODES)]]
    if (beyond := labels >= len(points)).any():
        labels[beyond] = _deepest(hits[beyond], np.nan_to_num(points, nan=1e3))
    return labels, points


def _shortest(points: Floats) -> Floats:
    return points[lengths(points).argmin()]


def _connect(margin: Margin, means: Floats, calls: int) -> Ints:
    """Pieces are one mode when they nearly coincide, or the event fills the gap between."""
    count = len(means)
    if count == 1:
        return np.zeros(1, dtype=np.int64)
    squares = lengths(means) ** 2
    gaps = squares[:, None] + squares - 2 * means @ means.T + np.diag(np.full(count, np.inf))
    neighbours = np.argsort(gaps, axis=1)[:, : min(3, count - 1)]
    pairs = np.column_stack([np.repeat(np.arange(count), neighbours.shape[1]), neighbours.ravel()])
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    pairs = pairs[np.argsort(gaps[*pairs.T], kind="stable")]
    linked = gaps[*pairs.T] < 1
    tested = np.flatnonzero(~linked)[: max(calls, 0)]
    linked[tested] = margin(1.03 * means[pairs[tested]].mean(axis=1), tested) >= 0
    graph = coo_array((np.ones(linked.sum()), tuple(pairs[linked].T)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)
