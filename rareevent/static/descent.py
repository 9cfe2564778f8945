"""From hits to design points, the locally most likely points of the event."""

import numpy as np
from scipy import optimize

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static import boundary
from rareevent.static.boundary import MOST_BISECTIONS, PRECISION, bisect, lengths
from rareevent.static.components import LOW_DIMENSION
from rareevent.static.question import Question

_MOST_CUTS = 8
_MOST_FELT_CUTS = 4
_SPARSE_SIZES = (1, 2, 3, 4, 6, 8)
_NOISE_PAIRS = 3
# The most that one start costs, gradients aside.
SEARCH_CALLS = 130


def find_design_points(
    question: Question, starts: Floats, limit: float, rng: np.random.Generator
) -> Floats:
    """The design points that some of ``starts`` lead to, by the cheapest means that works.

    No normal is begun that would take the count of calls past ``limit``.
    """
    search = _Descent(question, starts, limit - len(starts) * (SEARCH_CALLS - MOST_BISECTIONS))
    search.by_gradients(rng)
    rows = np.flatnonzero(~search.settled)
    points, found = _sparse_points(question, starts[rows], rng)
    found &= lengths(points) < lengths(search.best[rows]) + 0.1
    search.best[rows[found]], search.settled[rows[found]] = points[found], True
    search.limit = limit
    search.by_feelers()
    # In few dimensions any boundary point is a fair start for a component.
    return search.best[search.settled | (question.dimension <= LOW_DIMENSION // 2)]


class _Descent:
    """Cutting planes: each trial is the nearest point beyond all the tangent planes so far.

    Unlike steps along the gradient, this also settles in the corners of an intersection.
    """

    def __init__(self, question: Question, starts: Floats, limit: float) -> None:
        self.question, self.starts, self.limit = question, starts, limit
        # The last miss and hit either side of the boundary, and the nearest hit of all.
        self.outer, self.edge = bisect(question, np.zeros_like(starts), starts)
        self.best = self.edge.copy()
        self.settled = np.zeros(len(starts), dtype=bool)
        self.flat = np.zeros(len(starts), dtype=bool)
        self._cuts: list[list[Floats]] = [[] for _ in starts]  # a normal, then its offset

    def by_gradients(self, rng: np.random.Generator) -> None:
        question, rows = self.question, np.arange(len(self.starts))
        for _ in range(_MOST_CUTS):
            if question.dimension > boundary.STATIONARY_CALLS + 1:
                rows = self._affordable(rows, boundary.STATIONARY_CALLS)
                stationary, sloped = boundary.check_stationary(question, self.outer[rows], rng)
                is_best = lengths(self.edge[rows]) < lengths(self.best[rows]) + PRECISION
                self.settled[rows], self.flat[rows] = stationary & is_best, ~sloped
                rows = rows[sloped & ~stationary]
            if not len(rows := self._affordable(rows, question.dimension + 3 + MOST_BISECTIONS)):
                return
            rows = self._step(rows, boundary.gradient_normals(question, self.outer[rows]), 0.0)
            if not len(rows):
                return

    def by_feelers(self) -> None:
        question, rows = self.question, np.flatnonzero(self.flat & ~self.settled)
        cost = boundary.ANGLE_BISECTIONS * question.dimension + 2 * MOST_BISECTIONS + 2
        for _ in range(_MOST_FELT_CUTS):
            if not len(rows := self._affordable(rows, cost)):
                return
            normals = [boundary.felt_normal(question, self.outer[i], self.edge[i]) for i in rows]
            rows = self._step(rows, np.array(normals), 0.3)

    def _affordable(self, rows: Ints, cost: int) -> Ints:
        return rows[: max(int(self.limit - self.question.calls) // cost, 0)]

    def _step(self, rows: Ints, normals: Floats, tolerance: float) -> Ints:
        """Add a plane to each row and move to the boundary near its trial; the rows still open.

        A trial that foretells the boundary to within ``tolerance`` is taken as settled.
        """
        self.flat[rows] |= ~normals.any(axis=1)
        trials = np.zeros_like(normals)
        for trial, row, normal in zip(trials, rows, normals, strict=True):
            if normal.any():
                self._cuts[row].append(np.append(normal, normal @ self.edge[row]))
                trial[:] = _nearest_point(np.array(self._cuts[row]))
        usable = trials.any(axis=1)
        rows, trials, before = rows[usable], trials[usable], lengths(self.best[rows[usable]])
        inside = self._return_to_boundary(rows, trials, before)
        nearer = rows[lengths(self.edge[rows]) < before]
        self.best[nearer] = self.edge[nearer]
        # Done when a whole step gains little, and the planes promise little more.
        promised = before**2 - np.minimum(lengths(trials), lengths(self.best[rows])) ** 2
        self.settled[rows] = (promised < 0.4) | (lengths(self.edge[rows] - trials) < tolerance)
        for row in rows[inside]:  # the event bulges past its tangent, so older planes mislead
            self._cuts[row] = []
        return rows[~self.settled[rows]]

    def _return_to_boundary(self, rows: Ints, trials: Floats, reach: Floats) -> Bools:
        """Along the trial's ray if that enters the event, else towards the start; who was in."""
        farther = trials * np.maximum(reach / lengths(trials), 1.02)[:, None]
        inside, enters = self.question.hits(np.vstack([trials, farther])).reshape(2, -1, 1)
        hits = np.where(inside, trials, np.where(enters, farther, self.starts[rows]))
        self.outer[rows], self.edge[rows] = bisect(
            self.question, np.where(inside, 0.0, trials), hits
        )
        return inside[:, 0]


def _nearest_point(planes: Floats) -> Floats:
    """The shortest point beyond all the planes (Lawson and Hanson), or else zeros."""
    target = np.zeros(planes.shape[1])
    target[-1] = 1.0
    residual = planes.T @ optimize.nnls(planes.T, target, maxiter=200)[0] - target
    return -residual[:-1] / residual[-1] if residual[-1] < -1e-6 else target[:-1]


def _sparse_points(
    question: Question, starts: Floats, rng: np.random.Generator
) -> tuple[Floats, Bools]:
    """Design points of modes that rest on a few inputs, and which starts led to one.

    The largest coordinates of a start are kept, and each is shrunk in turn.
    """
    count, dimension = starts.shape
    order = np.argsort(-np.abs(starts), axis=1)
    ranks = np.argsort(order, axis=1)
    points, found = starts.copy(), np.zeros(count, dtype=bool)
    for size in _SPARSE_SIZES:
        if size < dimension and len(rows := np.flatnonzero(~found)):
            trials = np.where(ranks[rows] < size, starts[rows], 0.0)
            inside = question.hits(trials)
            points[rows[inside]], found[rows[inside]] = trials[inside], True
    for column in order.T[: _SPARSE_SIZES[-1]][::-1]:
        if len(rows := np.flatnonzero(found & (points[np.arange(count), column] != 0))):
            trials = points[rows]
            trials[np.arange(len(rows)), column[rows]] = 0
            inside = question.hits(trials)
            points[rows[inside]] = trials[inside]
            rows, trials = rows[~inside], trials[~inside]
            points[rows] = bisect(question, trials, points[rows], 0.05, most=10)[1]
    found[found] = others_are_idle(question, points[found], rng)
    return points, found


def others_are_idle(question: Question, points: Floats, rng: np.random.Generator) -> Bools:
    """Whether each hit stays one when its zero coordinates are given noise, either way."""
    noise = rng.standard_normal((_NOISE_PAIRS, *points.shape)) * (points == 0)
    trials = (points + np.vstack([noise, -noise])).reshape(-1, question.dimension)
    return question.hits(trials).reshape(2 * _NOISE_PAIRS, -1).all(axis=0)
