"""Locating the event's boundary, and its normal there, for a batch of points.

Only signs and directions are taken from a margin, so an increasing transform changes nothing.
"""

import math
from collections.abc import Callable

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.normal_space.normal_problem import NormalProblem

# How far each point is inside the event, given the row of the batch that the point belongs to.
Margin = Callable[[Floats, Ints], Floats]

PRECISION = 0.004  # of a boundary, in standard deviations
CROSSING_CALLS = 30  # the most that locating one takes
DIFFERENCE_STEP = 2e-3
STATIONARY_CALLS = 5
_MOST_HALVINGS = 12
_FEW_RAYS = 16


def margin_of(problem: NormalProblem) -> Margin:
    def margin(points: Floats, rows: Ints) -> Floats:
        scores = problem.scores(points, built=True)
        with np.errstate(invalid="ignore"):
            return np.where(scores == problem.threshold, 0.0, scores - problem.threshold)

    return margin


def lengths(points: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", points, points))


def unit_rows(rows: Floats) -> Floats:
    """Each row scaled to length 1, however large or small; zeros if it is zero or not finite."""
    with np.errstate(all="ignore"):
        rows = rows / np.abs(rows).max(axis=1, keepdims=True)
        rows /= lengths(rows)[:, None]
    return np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0.0)


def affordable_rays(calls: int, other_calls: int = 0) -> int:
    """How many crossings the calls are sure to cover, if each takes some other calls too."""
    many = (calls - _FEW_RAYS * CROSSING_CALLS) // (_MOST_HALVINGS + other_calls)
    return max(many, calls // (CROSSING_CALLS + other_calls), 0)


def crossings(margin: Margin, hits: Floats, rows: Ints, precision: float = PRECISION) -> Floats:
    """A hit just past the boundary, between the origin and each of ``hits``."""
    halvings = math.log2(max(lengths(hits).max(initial=0) / precision, 1))
    # For a few rays a round costs more than a call does, so they are cut finer.
    bits = 3 if len(hits) <= 4 else 2 if len(hits) <= _FEW_RAYS else 1
    inner = np.arange(1, 2**bits)
    low, width = np.zeros(len(hits)), 1.0
    for _ in range(math.ceil(min(halvings, _MOST_HALVINGS) / bits)):
        width /= 2**bits
        grid = (low[:, None] + width * inner)[:, :, None] * hits[:, None]
        inside = margin(grid.reshape(-1, hits.shape[1]), rows.repeat(len(inner))) >= 0
        low += width * np.cumprod(~inside.reshape(len(hits), len(inner)), axis=1).sum(axis=1)
    return (low + width)[:, None] * hits


def normals_at(
    margin: Margin, points: Floats, rows: Ints, chunk_rows: int, step: float = DIFFERENCE_STEP
) -> Floats:
    """The unit gradient at each point, or zeros where the margin is flat or not finite."""
    count, dimension = points.shape
    values = np.empty(count * (dimension + 1))
    for start in range(0, len(values), chunk_rows):
        cells = np.arange(start, min(start + chunk_rows, len(values)))
        owners, columns = np.divmod(cells, dimension + 1)
        moved = points[owners]
        moved[np.arange(len(cells)), columns % dimension] += step * (columns < dimension)
        values[cells] = margin(moved, rows[owners])
    values = values.reshape(count, dimension + 1)
    with np.errstate(invalid="ignore"):
        return unit_rows(values[:, :-1] - values[:, -1:])


def check_slopes(
    margin: Margin,
    points: Floats,
    rows: Ints,
    rng: np.random.Generator,
    step: float = DIFFERENCE_STEP,
) -> tuple[Bools, Bools]:
    """Whether the gradient points along each point's own ray, and whether there is one at all.

    A few random tangents tell this, where a full gradient would take a call for each input. Noise
    shows in a step that is taken both ways.
    """
    count, dimension = points.shape
    radii = np.maximum(lengths(points), 1e-9)
    rays = (points / radii[:, None])[:, None]
    tangents = rng.standard_normal((count, STATIONARY_CALLS - 3, dimension)) / math.sqrt(dimension)
    tangents -= rays * np.sum(tangents * rays, axis=2, keepdims=True)
    steps = step * np.concatenate([0 * rays, rays, -rays, tangents], axis=1)
    values = margin((points[:, None] + steps).reshape(-1, dimension), rows.repeat(STATIONARY_CALLS))
    values = values.reshape(count, STATIONARY_CALLS)
    with np.errstate(all="ignore"):
        slopes = unit_rows(values[:, 1:] - values[:, :1])
    sideways = dimension * np.mean(slopes[:, 2:] ** 2, axis=1) * radii**2
    is_smooth = (lengths(slopes) > 0) & (np.abs(slopes[:, 0] + slopes[:, 1]) < 0.1)
    return sideways < 0.03 * slopes[:, 0] ** 2, is_smooth
