"""The families of proposals. Each gives candidates, or none where it does not apply."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.findings import RESTING, Findings
from rareevent.static.normal_space.normal_problem import NormalProblem
from rareevent.static.proposals.categories import Categories
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.clustering import fit_clusters
from rareevent.static.proposals.cut_sets import CutSets
from rareevent.static.proposals.fitting import fit_alike, fit_sparingly
from rareevent.static.proposals.gaussian import LOW_DIMENSION, Gaussian
from rareevent.static.proposals.half_spaces import HalfSpaces
from rareevent.static.proposals.mixture import Layer, Mixture, Tilt
from rareevent.static.proposals.parts import Parts
from rareevent.static.proposals.sequential import MOST_PARTS, Sequential
from rareevent.static.proposals.tilts import CoordinateTilt, RadialTilt

_MOST_CENTRES = 200
_LOOSENINGS = np.array([0.0, 0.5, 1.5, 3.5])  # in the log of the probability that a layer holds


@dataclass(frozen=True)
class Evidence:
    """What a family is fitted to. ``cloud`` is None until there are hits of known weight."""

    problem: NormalProblem
    findings: Findings
    cloud: Cloud | None
    log_probability: float

    @cached_property
    def parts(self) -> Parts | None:
        parts = self.cloud and Parts.fit(self.cloud, self.problem.step_edges)
        return parts if parts and len(parts) > 1 else None

    @property
    def most_clusters(self) -> int:
        return int(np.clip(self.cloud.size / 12, 12, 48)) if self.cloud else 0


Family = Callable[[Evidence], list[Mixture]]


def clusters(evidence: Evidence) -> list[Mixture]:
    """Gaussians that follow separate modes and curved boundaries, and their wider twins."""
    if evidence.cloud is None:
        return []
    return _with_twins(fit_clusters(evidence.cloud, evidence.most_clusters))


def one_gaussian(evidence: Evidence) -> list[Mixture]:
    """For a single broad event, which clusters would break into noisy pieces."""
    if evidence.cloud is None:
        return []
    gaussian = fit_sparingly(evidence.cloud)
    fits = [Mixture([gaussian, gaussian.relaxed()], [0.8, 0.2])]
    return fits + [Mixture([fit_alike(evidence.cloud)], [1.0])] * (evidence.problem.dimension > 4)


def subspace(evidence: Evidence) -> list[Mixture]:
    """Where all gradients lie in a few directions: clusters there, and a wide Gaussian."""
    normals, cloud = evidence.findings.normals[:_MOST_CENTRES], evidence.cloud
    if cloud is None or not len(normals):
        return []
    _, sizes, directions = np.linalg.svd(normals, full_matrices=False)
    basis = directions[sizes > 0.02 * sizes[0]].T
    if not (rank := basis.shape[1]) < min(LOW_DIMENSION, len(basis) - 1):
        return []
    within = Cloud(cloud.points @ basis, cloud.weights, np.minimum(3 * cloud.worth, 1))
    fitted = fit_clusters(within, evidence.most_clusters)
    spread = math.sqrt(np.mean(within.weights @ within.points**2))
    wide = Mixture([Gaussian(np.zeros(rank), np.eye(rank), np.full(rank, spread))], [1.0])
    return [
        Mixture([part.embedded(basis) for part in each.components], each.shares)  # type: ignore[union-attr]
        for each in (*_with_twins(fitted), wide)
    ]


def groups(evidence: Evidence) -> list[Mixture]:
    """Where gradients rest on a few inputs each: one shift and scale for all groups of a size."""
    normals, cloud = np.abs(evidence.findings.normals), evidence.cloud
    members = np.unique(normals > RESTING, axis=0)
    members = members[(members.sum(axis=1) > 1) & (members.mean(axis=1) <= 0.5)][:_MOST_CENTRES]
    if cloud is None or len(members) < 2:
        return []
    sizes, squares = members.sum(axis=1), cloud.points**2 @ members.T
    labels, rows = np.argmax((squares - sizes) / np.sqrt(sizes), axis=1), np.arange(len(squares))
    moments = np.array([cloud.points @ members.T, squares])[:, rows, labels] / sizes[labels]
    parts = []
    for own, size in zip(members, sizes, strict=True):
        weights = cloud.weights * np.where(sizes[labels] == size, 1, 1e-9)
        mean, square = moments @ weights / weights.sum()
        spread = math.sqrt(max(square - mean**2, 0.7))
        parts.append(Gaussian.shifted(mean * own, np.where(own, spread, 1.0)))
    seen = np.bincount(labels, cloud.weights, len(parts)).astype(np.float64)
    return [Mixture(parts, seen + 1.5 / len(parts))]


def centres(evidence: Evidence) -> list[Mixture]:
    """The inputs' law moved to each design point and corner, or failing those to each lead."""
    findings = evidence.findings
    points = np.vstack([findings.design_points, findings.corners])
    if not len(points) and evidence.cloud is None:
        points = findings.leads
    squares = np.square(points).sum(axis=1)
    rows = np.argsort(squares, kind="stable")[:_MOST_CENTRES]
    if not len(rows):
        return []
    # A corner may lie well short of the best point of its mode, so the far ones are favoured.
    shares = np.exp((squares[rows[0]] - squares[rows]) / 6) + 1e-4
    return [Mixture([*map(Gaussian.shifted, points[rows])], shares)]


def half_spaces(evidence: Evidence) -> list[Mixture]:
    points = evidence.findings.design_points
    return _loosened(HalfSpaces.beyond(points), evidence) if len(points) else []


def cut_sets(evidence: Evidence) -> list[Mixture]:
    if evidence.cloud is None or evidence.parts is None:
        return []
    findings = evidence.findings
    hits = [evidence.cloud.points, findings.corners, findings.design_points]
    fitted = CutSets.fit(evidence.parts, np.vstack(hits), evidence.log_probability)
    return [] if fitted is None else _loosened(fitted, evidence)[::2]


def sequential(evidence: Evidence) -> list[Mixture]:
    if evidence.cloud is None or evidence.parts is None or len(evidence.parts) > MOST_PARTS:
        return []
    return _layers(Sequential.fit(evidence.parts, evidence.cloud), [1.0, 0.8])


def coordinates(evidence: Evidence) -> list[Mixture]:
    return [] if evidence.cloud is None else _layers(CoordinateTilt.fit(evidence.cloud), [1.0])


def categories(evidence: Evidence) -> list[Mixture]:
    """Clusters in which discrete inputs have tables of their own, in no particular order."""
    if evidence.cloud is None or not len((steps := evidence.problem.steps).columns):
        return []

    def fit(cloud: Cloud) -> Layer:
        return Layer(Categories.fit(cloud, steps))

    fitted = fit_clusters(evidence.cloud, 2 * evidence.most_clusters, fit, steps.features)
    return [fitted, Mixture([each.weakened(0.8) for each in fitted.components], fitted.shares)]


def radius(evidence: Evidence) -> list[Mixture]:
    return [] if evidence.cloud is None else _layers(RadialTilt.fit(evidence.cloud), [1.0])


FAMILIES: tuple[Family, ...] = (
    clusters,
    one_gaussian,
    subspace,
    groups,
    centres,
    half_spaces,
    cut_sets,
    sequential,
    coordinates,
    categories,
    radius,
)


def _with_twins(sharp: Mixture) -> list[Mixture]:
    twins = [each.relaxed() for each in sharp.components if isinstance(each, Gaussian)]
    return [sharp, Mixture(twins, sharp.shares)]


def _layers(tilt: Tilt, strengths: Floats | list[float]) -> list[Mixture]:
    return [Mixture([Layer(tilt, float(strength))], [1.0]) for strength in strengths]


def _loosened(tilt: Tilt, evidence: Evidence) -> list[Mixture]:
    return _layers(tilt, 1 - _LOOSENINGS / max(-evidence.log_probability, 5.0))
