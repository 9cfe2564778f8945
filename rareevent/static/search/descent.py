"""From hits to design points, the locally most likely points of the event."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.components import LOW_DIMENSION
from rareevent.static.search import boundary
from rareevent.static.search.boundary import BISECTION_CALLS, PRECISION, bisect, lengths
from rareevent.static.search.gradients import gradient_normals
from rareevent.static.search.sparse_modes import sparse_points

_MOST_CUTS = 8
_MOST_FELT_CUTS = 4
# About the most that one start costs, gradients aside.
SEARCH_CALLS = 130


def find_design_points(
    problem: StaticProblem,
    starts: Floats,
    is_known: Callable[[Floats], Bools],
    limit: float,
    rng: np.random.Generator,
) -> list[Floats]:
    """The design points that some of ``starts`` lead to, as anchors (see ``Component``).

    The cheapest means that works is used. No normal is begun that would take the
    count of calls past ``limit``.
    """
    search = _Descent(problem, starts, is_known, limit - len(starts) * (SEARCH_CALLS // 2))
    search.by_gradients(rng)
    rows = np.flatnonzero(~search.settled & ~search.abandoned)
    points, found = sparse_points(problem, starts[rows], rng)
    found &= lengths(points) < lengths(search.best[rows]) + 0.1
    corners = [axis_planes(point) for point in points[found]]
    remaining = ~search.abandoned
    remaining[rows[found]] = search.flat[rows[found]] = False
    search.limit = limit
    if not problem.is_staircase:  # which has no normal
        search.by_feelers()
    # In few dimensions any boundary point is a fair start for a component.
    remaining &= search.settled | (problem.dimension <= LOW_DIMENSION // 2)
    return corners + [search.anchor(row) for row in np.flatnonzero(remaining).tolist()]


def axis_planes(point: Floats) -> Floats:
    columns = np.flatnonzero(point)
    planes = np.zeros((len(point), len(columns)))
    planes[columns, np.arange(len(columns))] = point[columns]
    return planes


class _Descent:
    """Cutting planes: each trial is the nearest point beyond all the tangent planes so far.

    Unlike steps along the gradient, this also settles in the corners of an intersection.
    """

    def __init__(
        self,
        problem: StaticProblem,
        starts: Floats,
        is_known: Callable[[Floats], Bools],
        limit: float,
    ) -> None:
        self._is_known = is_known
        self.problem, self.starts, self.limit = problem, starts, limit
        # The last miss and hit either side of the boundary, and the nearest hit of all.
        self.outer, self.edge = bisect(problem, np.zeros_like(starts), starts)
        self.best = self.edge.copy()
        self.settled = np.zeros(len(starts), dtype=bool)
        self.abandoned = np.zeros(len(starts), dtype=bool)  # on the way to a known design point
        self.flat = np.zeros(len(starts), dtype=bool)
        self._cuts: list[list[Floats]] = [[] for _ in starts]  # a normal, then its offset

    def by_gradients(self, rng: np.random.Generator) -> None:
        problem, rows = self.problem, np.arange(len(self.starts))
        for _ in range(_MOST_CUTS):
            if problem.dimension > boundary.STATIONARY_CALLS + 1:
                rows = self._affordable(rows, boundary.STATIONARY_CALLS)
                stationary, sloped = boundary.check_stationary(problem, self.outer[rows], rng)
                is_best = lengths(self.edge[rows]) < lengths(self.best[rows]) + PRECISION
                self.settled[rows], self.flat[rows] = stationary & is_best, ~sloped
                rows = rows[sloped & ~stationary]
            if not len(rows := self._affordable(rows, problem.dimension + 3 + BISECTION_CALLS)):
                return
            rows = self._step(rows, gradient_normals(problem, self.outer[rows], rng), 2 * PRECISION)
            if not len(rows):
                return

    def by_feelers(self) -> None:
        problem, rows = self.problem, np.flatnonzero(self.flat & ~self.settled & ~self.abandoned)
        cost = boundary.ANGLE_BISECTIONS * problem.dimension + 2 * BISECTION_CALLS + 2
        for _ in range(_MOST_FELT_CUTS):
            if not len(rows := self._affordable(rows, cost)):
                return
            normals = [boundary.felt_normal(problem, self.outer[i], self.edge[i]) for i in rows]
            rows = self._step(rows, np.array(normals), 0.3)

    def anchor(self, row: int) -> Floats:
        """The planes of a corner, or else the one plane across the best point."""
        if self.settled[row] and len(self._cuts[row]) > 1:
            planes = _binding_planes(np.array(self._cuts[row]))
            rates = lengths(planes.T)
            cosines = np.triu(planes.T @ planes / np.outer(rates, rates), 1)
            near = lengths(self.best[[row]] - planes.sum(axis=1))[0] < 0.5
            if len(rates) > 1 and near and cosines.max() < 0.7:
                return planes
        return self.best[row][:, None]

    def _affordable(self, rows: Ints, cost: int) -> Ints:
        return rows[: max(int(self.limit - self.problem.calls) // cost, 0)]

    def _step(self, rows: Ints, normals: Floats, tolerance: float) -> Ints:
        """Add a plane to each row and move to the boundary near its trial; the rows still open.

        A trial that foretells the boundary to within ``tolerance`` is taken as settled.
        """
        self.flat[rows] |= ~normals.any(axis=1)
        trials = np.zeros_like(normals)
        for trial, row, normal in zip(trials, rows, normals, strict=True):
            if normal.any():
                self._cuts[row].append(np.append(normal, normal @ self.edge[row]))
                trial[:] = _binding_planes(np.array(self._cuts[row])).sum(axis=1)
        usable = trials.any(axis=1)
        rows, trials, before = rows[usable], trials[usable], lengths(self.best[rows[usable]])
        inside = self._return_to_boundary(rows, trials, before)
        nearer = rows[lengths(self.edge[rows]) < before]
        self.best[nearer] = self.edge[nearer]
        # Done when a whole step gains little, and the planes promise little more.
        promised = before**2 - np.minimum(lengths(trials), lengths(self.best[rows])) ** 2
        self.settled[rows] = (promised < 0.4) | (lengths(self.edge[rows] - trials) < tolerance)
        self.abandoned[rows] = self._is_known(self.edge[rows])
        is_open = ~(self.settled | self.abandoned)[rows]
        # Where the event bulges past its tangent, the planes so far would mislead.
        for row in rows[inside & is_open]:
            self._cuts[row] = []
        return rows[is_open]

    def _return_to_boundary(self, rows: Ints, trials: Floats, reach: Floats) -> Bools:
        """Along the trial's ray if that enters the event, else towards the start; who was in."""
        farther = trials * np.maximum(reach / lengths(trials), 1.02)[:, None]
        inside, enters = self.problem.hits(np.vstack([trials, farther])).reshape(2, -1, 1)
        hits = np.where(inside, trials, np.where(enters, farther, self.starts[rows]))
        self.outer[rows], self.edge[rows] = bisect(
            self.problem, np.where(inside, 0.0, trials), hits
        )
        return inside[:, 0]


def _binding_planes(planes: Floats) -> Floats:
    """The shortest point beyond all the planes (Lawson and Hanson), as an anchor; empty if none."""
    target = np.zeros(planes.shape[1])
    target[-1] = 1.0
    solution = optimize.nnls(planes.T, target, maxiter=200)[0]
    slack = 1 - planes[:, -1] @ solution
    binding = (solution > 1e-3 * slack) & (slack > 1e-6)
    return planes[binding, :-1].T * solution[binding] / slack
