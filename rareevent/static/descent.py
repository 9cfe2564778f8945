"""From hits to design points, the locally most likely points of the event.

Only the score's gradient direction on the event's boundary is used, so an increasing transform of
the score changes nothing. Every step works on a batch of starts.
"""

import math

import numpy as np
from scipy import optimize

from rareevent.arrays import Bools, Floats
from rareevent.static.components import LOW_DIMENSION
from rareevent.static.question import Question

_PRECISION = 0.03  # of a boundary, in standard deviations
_DIFFERENCE_STEP = 2e-3
_TANGENTS = 3
_MOST_CUTS = 8
_SPARSE_SIZES = (1, 2, 3, 4, 6, 8)
MOST_BISECTIONS = 14
# What a start can cost beyond its gradients.
SEARCH_CALLS = (_SPARSE_SIZES[-1] + 3) * MOST_BISECTIONS


def lengths(points: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", points, points))


def bisect(
    question: Question, misses: Floats, hits: Floats, precision: float = _PRECISION
) -> tuple[Floats, Floats]:
    """A miss and a hit close together, on the segment between each given pair."""
    misses, hits = misses.copy(), hits.copy()
    halvings = np.log2(np.maximum(lengths(hits - misses) / precision, 1))
    for step in range(min(math.ceil(halvings.max(initial=0)), MOST_BISECTIONS)):
        rows = np.flatnonzero(halvings > step)
        middles = (misses[rows] + hits[rows]) / 2
        inside = question.hits(middles)
        hits[rows[inside]], misses[rows[~inside]] = middles[inside], middles[~inside]
    return misses, hits


def check_stationary(
    question: Question, points: Floats, rng: np.random.Generator
) -> tuple[Bools, Bools]:
    """Whether the gradient points along each point's own ray, and whether there is one at all.

    A few random tangents tell this, where a full gradient would take a call for each input.
    """
    count, dimension = points.shape
    radii = np.maximum(lengths(points), 1e-9)
    rays = (points / radii[:, None])[:, None]
    tangents = rng.standard_normal((count, _TANGENTS, dimension)) / math.sqrt(dimension)
    tangents -= rays * np.sum(tangents * rays, axis=2, keepdims=True)
    steps = _DIFFERENCE_STEP * np.concatenate([0 * rays, rays, tangents], axis=1)
    scores = question.scores((points[:, None] + steps).reshape(-1, dimension))
    slopes = _unit_differences(scores.reshape(count, _TANGENTS + 2))
    sideways = dimension * np.mean(slopes[:, 1:] ** 2, axis=1) * radii**2
    return (slopes[:, 0] > 0) & (sideways < 0.1 * slopes[:, 0] ** 2), slopes.any(axis=1)


def _unit_differences(scores: Floats) -> Floats:
    """Each row less its first entry, scaled to length 1; zeros if flat or not finite."""
    with np.errstate(all="ignore"):
        differences = scores[:, 1:] - scores[:, :1]
        differences /= np.abs(differences).max(axis=1, keepdims=True)
        differences /= lengths(differences)[:, None]
    return np.nan_to_num(differences, nan=0.0) * np.isfinite(differences).all(axis=1)[:, None]


def _normals(question: Question, points: Floats) -> Floats:
    """The unit gradient at each point, by forward differences."""
    count, dimension = points.shape
    scores = np.empty(count * (dimension + 1))
    for start in range(0, len(scores), question.chunk_rows):
        rows = np.arange(start, min(start + question.chunk_rows, len(scores)))
        owners, columns = np.divmod(rows, dimension + 1)
        moved = points[owners]
        moved[np.arange(len(rows)), columns - 1] += _DIFFERENCE_STEP * (columns > 0)
        scores[rows] = question.scores(moved)
    return _unit_differences(scores.reshape(count, dimension + 1))


def _nearest_point(normals: Floats, offsets: Floats) -> Floats:
    """The shortest v with ``normals @ v >= offsets`` (Lawson and Hanson), or else zeros."""
    system = np.vstack([normals.T, offsets])
    target = np.append(np.zeros(normals.shape[1]), 1.0)
    residual = system @ optimize.nnls(system, target, maxiter=200)[0] - target
    return -residual[:-1] / residual[-1] if residual[-1] < -1e-6 else np.zeros(normals.shape[1])


def descend(
    question: Question, starts: Floats, limit: float, rng: np.random.Generator
) -> tuple[Floats, Bools]:
    """The nearest hit found from each start, and whether it is a design point.

    Tangent planes to the boundary are collected, and the next trial is the nearest point beyond
    them all, which also settles in the corners of an intersection. No gradient is begun that
    would take the count of calls past ``limit``.
    """
    count, dimension = starts.shape
    outer, best = bisect(question, np.zeros_like(starts), starts)
    edge = best.copy()
    settled, active = np.zeros(count, dtype=bool), np.ones(count, dtype=bool)
    cuts: list[list[Floats]] = [[] for _ in range(count)]  # a normal, then its offset
    for _ in range(_MOST_CUTS):
        if question.calls + active.sum() * (_TANGENTS + 2) > limit:
            break
        if dimension > 2 * _TANGENTS:
            rows = np.flatnonzero(active)
            stationary, sloped = check_stationary(question, outer[rows], rng)
            settled[rows] = stationary & (lengths(edge[rows]) < lengths(best[rows]) + _PRECISION)
            active[rows] = sloped & ~stationary
        affordable = (limit - question.calls) // (dimension + 3 + MOST_BISECTIONS)
        active &= np.cumsum(active) <= affordable
        rows = np.flatnonzero(active)
        if not len(rows):
            break
        trials = np.zeros((len(rows), dimension))
        for trial, row, normal in zip(trials, rows, _normals(question, outer[rows]), strict=True):
            if normal.any():
                cuts[row].append(np.append(normal, normal @ edge[row]))
                planes = np.array(cuts[row])
                trial[:] = _nearest_point(planes[:, :-1], planes[:, -1])
        usable = trials.any(axis=1)
        active[rows] = usable
        rows, trials = rows[usable], trials[usable]
        outer[rows], edge[rows], inside = _back_to_boundary(
            question, trials, best[rows], starts[rows]
        )
        before = lengths(best[rows])
        nearer = rows[lengths(edge[rows]) < before]
        best[nearer] = edge[nearer]
        # Done when a whole step gains little, and the planes promise little more.
        settled[rows] = before**2 - np.minimum(lengths(trials), lengths(best[rows])) ** 2 < 0.4
        active[rows] = ~settled[rows]
        for row in rows[inside]:  # the event bulges past its tangent, so older planes mislead
            cuts[row] = []
        if not active.any():
            break
    return best, settled


def _back_to_boundary(
    question: Question, trials: Floats, best: Floats, starts: Floats
) -> tuple[Floats, Floats, Bools]:
    """A miss and a hit on the boundary near each trial, and whether the trial was itself a hit."""
    farther = trials * np.maximum(lengths(best) / lengths(trials), 1.02)[:, None]
    inside, ray_enters = question.hits(np.vstack([trials, farther])).reshape(2, -1, 1)
    hits = np.where(inside, trials, np.where(ray_enters, farther, starts))
    return *bisect(question, np.where(inside, 0.0, trials), hits), inside[:, 0]


def simplify(question: Question, starts: Floats, nearest: Floats) -> tuple[Floats, Bools]:
    """Design points without gradients, for events that rest on a few inputs.

    The largest coordinates of a start are kept, and each is shrunk in turn. In few dimensions,
    ``nearest`` serves where that fails. Returns the points and whether each was found.
    """
    count, dimension = starts.shape
    order = np.argsort(-np.abs(starts), axis=1)
    ranks = np.argsort(order, axis=1)
    points, found = nearest.copy(), np.zeros(count, dtype=bool)
    for size in _SPARSE_SIZES:
        rows = np.flatnonzero(~found)
        if size >= dimension or not len(rows):
            break
        trials = np.where(ranks[rows] < size, starts[rows], 0.0)
        inside = question.hits(trials)
        points[rows[inside]], found[rows[inside]] = trials[inside], True
    points[found] = bisect(question, 0 * points[found], points[found], 0.1)[1]
    found |= dimension <= LOW_DIMENSION
    for column in order.T[: _SPARSE_SIZES[-1]][::-1]:
        rows = np.flatnonzero(found & (points[np.arange(count), column] != 0))
        trials = points[rows]
        trials[np.arange(len(rows)), column[rows]] = 0
        inside = question.hits(trials)
        points[rows[inside]] = trials[inside]
        points[rows[~inside]] = bisect(question, trials[~inside], points[rows[~inside]], 0.1)[1]
    if dimension <= LOW_DIMENSION:
        points = np.where((lengths(nearest) < lengths(points))[:, None], nearest, points)
    return points, found
