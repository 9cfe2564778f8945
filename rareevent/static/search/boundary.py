"""Locating the event's boundary, and its normal there, for a batch of points.

Only directions are taken from the score, so an increasing transform of it changes nothing.
"""

import math

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.static.problem import StaticProblem

PRECISION = 0.03  # of a boundary, in standard deviations
_MOST_HALVINGS = 12
BISECTION_CALLS = 18  # the most for one segment
STATIONARY_CALLS = 5
ANGLE_BISECTIONS = 6
DIFFERENCE_STEP = 2e-3
_TANGENTS = STATIONARY_CALLS - 2
_FEELER_LENGTH = 0.6


def lengths(points: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", points, points))


def bisect(
    problem: StaticProblem,
    misses: Floats,
    hits: Floats,
    precision: float = PRECISION,
    most: int = _MOST_HALVINGS,
) -> tuple[Floats, Floats]:
    """A miss and a hit close together, on the segment between each given pair."""
    misses, hits = misses.copy(), hits.copy()
    halvings = np.minimum(np.log2(np.maximum(lengths(hits - misses) / precision, 1)), most)
    # For a few segments a batch costs more than a call does, so they are cut in four.
    bits = 2 if len(hits) <= 12 else 1
    fractions = np.linspace(0, 1, 2**bits + 1)[:, None]
    for done in range(0, math.ceil(halvings.max(initial=0)), bits):
        rows = np.flatnonzero(halvings > done)
        grid = misses[rows, None] + fractions * (hits[rows] - misses[rows])[:, None]
        inside = np.ones((len(rows), 2**bits), dtype=bool)
        inside[:, :-1] = problem.hits(grid[:, 1:-1].reshape(-1, problem.dimension)).reshape(
            len(rows), -1
        )
        first, each = inside.argmax(axis=1), np.arange(len(rows))
        misses[rows] = grid[each, first]
        hits[rows] = np.where(first[:, None] < 2**bits - 1, grid[each, first + 1], hits[rows])
    return misses, hits


def check_stationary(
    problem: StaticProblem, points: Floats, rng: np.random.Generator
) -> tuple[Bools, Bools]:
    """Whether the gradient points along each point's own ray, and whether there is one at all.

    A few random tangents tell this, where a full gradient would take a call for each input.
    """
    count, dimension = points.shape
    radii = np.maximum(lengths(points), 1e-9)
    rays = (points / radii[:, None])[:, None]
    tangents = rng.standard_normal((count, _TANGENTS, dimension)) / math.sqrt(dimension)
    tangents -= rays * np.sum(tangents * rays, axis=2, keepdims=True)
    steps = DIFFERENCE_STEP * np.concatenate([0 * rays, rays, tangents], axis=1)
    scores = problem.scores((points[:, None] + steps).reshape(-1, dimension))
    scores = scores.reshape(count, STATIONARY_CALLS)
    with np.errstate(all="ignore"):
        slopes = unit_rows(scores[:, 1:] - scores[:, :1])
    sideways = dimension * np.mean(slopes[:, 1:] ** 2, axis=1) * radii**2
    return (slopes[:, 0] > 0) & (sideways < 0.1 * slopes[:, 0] ** 2), lengths(slopes) > 0


def unit_rows(rows: Floats) -> Floats:
    """Each row scaled to length 1, however large or small; zeros if it is zero or not finite."""
    with np.errstate(all="ignore"):
        rows = rows / np.abs(rows).max(axis=1, keepdims=True)
        rows /= lengths(rows)[:, None]
    return np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0.0)


def felt_normal(problem: StaticProblem, miss: Floats, hit: Floats) -> Floats:
    """The unit normal of the boundary between two close points, from hits and misses alone.

    A feeler along each axis is turned towards the known inward direction until it meets the
    boundary. The tangent of that angle is the normal's component along the axis, up to a factor.
    """
    dimension = problem.dimension
    inward = (hit - miss) / math.sqrt((hit - miss) @ (hit - miss))
    centre = np.mean(bisect(problem, miss[None], hit[None], 2e-3), axis=0)
    angles = np.zeros(dimension)
    for rows in np.array_split(np.arange(dimension), -(-dimension // problem.chunk_rows)):
        for step in range(ANGLE_BISECTIONS):
            feelers = -np.outer(np.sin(angles[rows]), inward)
            feelers[np.arange(len(rows)), rows] += np.cos(angles[rows])
            inside = problem.hits(centre + _FEELER_LENGTH * feelers)
            angles[rows] += np.where(inside, np.pi, -np.pi) / 2 ** (step + 2)
    # An angle within the last step of zero is zero, so that idle inputs add no noise.
    normal = np.tan(angles) * (np.abs(angles) > np.pi / 2**ANGLE_BISECTIONS)
    return normal / max(math.sqrt(normal @ normal), 1e-12)
