"""How the event comes about: its separate modes, and the inputs that drive it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import coo_array, csgraph

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.components import Component
from rareevent.static.proposals.cut_sets import CutSets
from rareevent.static.proposals.groups import Group
from rareevent.static.proposals.mixture import Mixture
from rareevent.static.search.boundary import BISECTION_CALLS, bisect, lengths
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result
from rareevent.stats.weighted_sample import replicated_mean


@dataclass(frozen=True, kw_only=True)
class FailureMode(Result, tag="FailureMode"):
    """One connected part of the event.

    ``point`` is the most likely point found in it, in the user's units. Likelihood is judged in
    standard normal space, where that point lies ``distance`` from the origin.
    ``normal_scores`` say how many standard deviations from its median each input is there.
    """

    share: Estimate
    point: Floats
    normal_scores: Floats
    distance: float

    @property
    def drivers(self) -> Ints:
        """The inputs' indices, from the most extreme at this point to the least."""
        return np.argsort(-np.abs(self.normal_scores), kind="stable")


@dataclass(frozen=True)
class Hits:
    """Weighted points of the event, from ``replicate_count`` independent replicates."""

    points: Floats
    weights: Floats
    replicates: Ints
    replicate_count: int

    def share(self, chosen: Bools) -> Estimate:
        count = self.replicate_count
        return replicated_mean(chosen, self.weights, self.replicates, count, quantity="probability")


def find_modes(
    problem: StaticProblem, hits: Hits, fitted: Mixture[Component], design_points: Floats
) -> tuple[tuple[FailureMode, ...], Ints]:
    """The modes, largest first, and the mode of each hit. Uses what calls are left."""
    means = np.array([component.mean for component in fitted.components])
    groups = _connect(problem, means)

    wide = Mixture([component.relaxed() for component in fitted.components], fitted.shares)

    def group_of(points: Floats) -> Ints:
        if not groups.any():
            return np.zeros(len(points), dtype=np.int64)
        return groups[wide.assign(points, np.full(len(points), 0.5))[1]]

    labels = group_of(hits.points)
    others = np.vstack([design_points, _towards_origin(problem, means[np.argsort(-fitted.shares)])])
    candidates = [
        (others, group_of(others), lengths(others)),
        (hits.points, labels, lengths(hits.points)),
    ]
    return _ranked(problem, hits, labels, partial(_nearest, candidates))


def cut_set_modes(
    problem: StaticProblem, hits: Hits, cut_sets: CutSets
) -> tuple[tuple[FailureMode, ...], Ints]:
    """As ``find_modes``, with a mode for each cut set."""
    labels = cut_sets.likeliest(hits.points)
    return _ranked(problem, hits, labels, lambda label: cut_sets.corners([label])[0])


def group_modes(
    problem: StaticProblem, hits: Hits, groups: Mixture[Group]
) -> tuple[tuple[FailureMode, ...], Ints]:
    """As ``find_modes``, with a mode for each group."""
    labels = groups.assign(hits.points, np.full(len(hits.points), 0.5))[1]

    def point_of(label: int) -> Floats:
        columns = groups.components[label].columns
        own, point = hits.points[labels == label][:, columns], np.zeros(problem.dimension)
        point[columns] = own[lengths(own).argmin()]
        return point

    return _ranked(problem, hits, labels, point_of)


def _ranked(
    problem: StaticProblem, hits: Hits, labels: Ints, point_of: Callable[[int], Floats]
) -> tuple[tuple[FailureMode, ...], Ints]:
    totals = np.bincount(labels, hits.weights)
    order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    nearest = np.array([point_of(group) for group in order])
    values, normal_scores = problem.inputs.values(nearest), problem.inputs.normal_scores(nearest)
    modes = tuple(
        FailureMode(
            share=hits.share(labels == group),
            point=values[rank],
            normal_scores=normal_scores[rank],
            distance=float(np.linalg.norm(nearest[rank])),
        )
        for rank, group in enumerate(order)
    )
    return modes, np.argsort(np.argsort(-totals, kind="stable"))[labels]


def _nearest(candidates: list[tuple[Floats, Ints, Floats]], group: int) -> Floats:
    best = []
    for points, labels, distances in candidates:
        if len(rows := np.flatnonzero(labels == group)):
            best.append(points[rows[distances[rows].argmin()]])
    return min(best, key=lambda point: point @ point)


def _connect(problem: StaticProblem, means: Floats) -> Ints:
    """Components are one mode when they nearly coincide, or the event fills the gap between."""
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
    tested = np.flatnonzero(~linked)[: problem.simulator.remaining // 2]
    linked[tested] = problem.hits(1.03 * means[pairs[tested]].mean(axis=1))
    graph = coo_array((np.ones(linked.sum()), tuple(pairs[linked].T)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def _towards_origin(problem: StaticProblem, means: Floats) -> Floats:
    """Hits nearer the origin than any sample: in many dimensions samples are mostly noise."""
    means = means[: problem.simulator.remaining // (BISECTION_CALLS + 2)]
    if not len(means):
        return means
    origin = np.zeros((1, problem.dimension))
    inside = problem.hits(np.vstack([origin, means]))
    if inside[0]:
        return origin
    means = means[inside[1:]]
    return bisect(problem, 0 * means, means, 0.005)[1]


def input_importance(normal_scores: Floats, hits: Hits) -> list[Estimate]:
    """Each input's share in the departure of the event's law from the inputs' own.

    An input's departure is ``mean^2 + |variance - 1|`` of its normal score given the event. On a
    half-space the shares are the squared direction cosines of first-order reliability analysis;
    unlike those, they also see an input that acts in both directions. Errors are by jackknife.
    """
    count = hits.replicate_count
    membership = coo_array(
        (hits.weights, (hits.replicates, np.arange(len(hits.weights)))),
        shape=(count, len(hits.weights)),
    ).tocsr()
    sums = [
        membership.sum(axis=1)[:, None],
        membership @ normal_scores,
        membership @ normal_scores**2,
    ]
    # Row 0 uses every replicate, and each later row leaves one out.
    mass, first, second = (each.sum(axis=0) - np.vstack([0 * each[:1], each]) for each in sums)
    mass = np.maximum(mass, 1e-12 * mass[0])
    means = first / mass
    changes = second / mass - means**2 - 1
    # Noise would otherwise add up over many idle inputs, and take the share of the real ones.
    change_errors = _jackknife_errors(changes)
    significant = np.abs(changes[0]) > 3.5 * change_errors
    departures = means**2 - _jackknife_errors(means) ** 2
    departures += changes * np.sign(changes[0]) * significant
    totals = departures.sum(axis=1, keepdims=True)
    shares = departures / totals if (totals > 0).all() else np.full_like(means, 1 / means.shape[1])
    left_out = change_errors * ~significant / max(totals[0, 0], 1e-12)
    errors = np.hypot(_jackknife_errors(shares), left_out)
    return [
        Estimate(
            scaled_value=min(max(share, 0.0), 1.0), scaled_error=error, degrees_of_freedom=count - 1
        )
        for share, error in zip(shares[0].tolist(), errors.tolist(), strict=True)
    ]


def _jackknife_errors(rows: Floats) -> Floats:
    return rows[1:].std(axis=0) * np.sqrt(len(rows) - 2)
