"""The design points found so far, and the search for those still missing."""

import math

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static import boundary, descent
from rareevent.static.boundary import lengths
from rareevent.static.components import LOW_DIMENSION
from rareevent.static.question import Question

_NEGLIGIBLE_SHARE = 1e-6
_IDLE_WAVES = 3
# A design point explains hits whose weight under it is at most exp(this) times its own.
_SLACK = 1.5
_MOST_RIDGE_POINTS = LOW_DIMENSION
_MOST_CONFIRMED = 400


class Atlas:
    """Design points, each standing for the half-space beyond it.

    Gradients are spent only on hits that no known half-space explains, so the cost grows with the
    number of modes and not with the number of hits.
    """

    def __init__(self, question: Question, log_known: float, rng: np.random.Generator) -> None:
        self.points = np.empty((0, question.dimension))
        self.exhausted = False  # the calls ran out while new modes were still turning up
        self._question, self._rng = question, rng
        self._log_known = log_known  # the largest mass seen, against which a mode may be negligible
        self._visited = self.points  # also the points not worth a component
        self._ridge = self.points
        # Searches run along rays from the origin, so they need it outside the event.
        self.usable = not question.hits(np.zeros((1, question.dimension)))[0]

    @property
    def log_masses(self) -> Floats:
        return special.log_ndtr(-lengths(self.points))

    @property
    def ridge_span(self) -> Floats | None:
        """The few directions within which a ridge of design points lies, if there is one."""
        if len(self._ridge) < 3:
            return None
        _, sizes, directions = np.linalg.svd(self._ridge, full_matrices=False)
        rank = int(np.sum(sizes > 0.05 * sizes[0]))
        return (
            directions[:rank].T if rank < min(len(self._ridge), self._question.dimension) else None
        )

    @property
    def ridge_square(self) -> float:
        return float(np.mean(lengths(self._ridge) ** 2))

    def explains(self, hits: Floats) -> Bools:
        return _depths(hits, self.points) >= 1

    def unvisited(self, hits: Floats) -> Floats:
        return hits[_depths(hits, self._visited) < 1]

    def add_axis_hits(self, hits: Floats, allowance: float) -> Floats:
        """Adopt the hits that lie on a design point's ray; return the others."""
        question = self._question
        if not (self.usable and len(hits)) or question.dimension <= 2:
            return hits
        precision = 0.05 if 14 * len(hits) < allowance else 0.4
        if len(hits) * (math.log2(lengths(hits).max() / precision) + 1) > allowance:
            return hits
        limit = question.calls + allowance
        outer, edge = boundary.bisect(question, np.zeros_like(hits), hits, precision)
        adopted = np.ones(len(hits), dtype=bool)
        # With too many to check, a sample speaks for them all.
        checked = min(len(hits), int(limit - question.calls) // 12, 100)
        if checked:
            stationary, sloped = boundary.check_stationary(question, outer[:checked], self._rng)
            # An axis may cut obliquely through a flat mode, which then needs its own search.
            flat = np.flatnonzero(~sloped)
            stationary[flat] = descent.others_are_idle(question, edge[flat], self._rng)
            adopted[:checked] = stationary
            adopted[checked:] = adopted[:checked].mean() > 0.8
        self._record(edge[adopted], limit)
        return hits[~adopted]

    def search(self, hits: Floats, allowance: float) -> int:
        """Descend from the least explained of ``hits`` in waves; return how many modes were new."""
        question, known = self._question, len(self.points)
        limit = question.calls + allowance
        smallest_wave = max(24 // (question.dimension + 4), 1)
        wave, idle = smallest_wave, 0.0
        refuted = np.full(len(hits), -1)  # a design point shown not to explain the hit
        confirmed = False
        while self.usable and len(hits) and idle < _IDLE_WAVES:
            table = np.column_stack([_depth_table(hits, self._visited), np.full(len(hits), -1e9)])
            depths, nearest = table.max(axis=1), table.argmax(axis=1)
            open_rows = np.flatnonzero((depths < 1) | (nearest == refuted))
            if not len(open_rows):
                if confirmed or len(self.points) < 2:
                    break
                refuted, confirmed = self._refute(hits, nearest, limit), True
                continue
            wave = min(wave, int((limit - question.calls) / descent.SEARCH_CALLS))
            if wave < 1:
                self.exhausted = len(self.points) > 2 and idle < 1
                break
            rows = open_rows[np.argsort(depths[open_rows], kind="stable")[:wave]]
            points = descent.find_design_points(question, hits[rows], limit, self._rng)
            hits, refuted = np.delete(hits, rows, axis=0), np.delete(refuted, rows)
            novel = bool(np.any(_depths(points, self._visited) < 1))
            new = self._record(points, limit)
            # New points that earn no component still narrow the search, or outline a ridge.
            outlining = novel and len(self._ridge) < _MOST_RIDGE_POINTS and self.ridge_span is None
            idle = 0 if new else idle + (0.25 if outlining else 1 / (1 + len(self.points) // 15))
            wave = max(smallest_wave, min(2 * new, len(self.points) // 3))
        return len(self.points) - known

    def _refute(self, hits: Floats, nearest: Ints, limit: float) -> Ints:
        """A corner's half-space also holds other modes; the way from those leaves the event."""
        points = self._visited[nearest]
        rows = np.flatnonzero(np.sum((hits - points) * points, axis=1) > 0)
        rows = rows[: int(min(_MOST_CONFIRMED, max(limit - self._question.calls, 0) / 20))]
        rows = rows[~self._question.hits((hits[rows] + points[rows]) / 2)]
        refuted = np.full(len(hits), -1)
        refuted[rows] = nearest[rows]
        return refuted

    def _record(self, points: Floats, limit: float) -> int:
        """Keep those that are new, not negligible, and not on a ridge with a known one."""
        points = points[np.argsort(lengths(points), kind="stable")]
        points = points[lengths(points) > 0]
        log_masses = special.log_ndtr(-lengths(points))
        self._log_known = max(self._log_known, log_masses.max(initial=-np.inf))
        self._visited = np.vstack([self._visited, points])
        points = points[log_masses > self._log_known + math.log(_NEGLIGIBLE_SHARE)]
        points = points[_depths(points, self.points) < 1]
        covered = np.tril(_depth_table(points, points) >= 1, -1).any(axis=1)
        points = points[~covered]
        on_ridge = self._on_ridge(points, limit)
        self._ridge = np.vstack([self._ridge, points[on_ridge]])
        self.points = np.vstack([self.points, points[~on_ridge]])
        return int(np.sum(~on_ridge))

    def _on_ridge(self, points: Floats, limit: float) -> Bools:
        """Whether the boundary curves round the origin to a neighbour, as on a sphere.

        Such an event has no end of design points, and is better fitted from samples.
        """
        everyone = np.vstack([self.points, points])
        if len(everyone) < 2 or not 0 < len(points) <= limit - self._question.calls:
            return np.zeros(len(points), dtype=bool)
        radii = lengths(everyone)
        rays, known = everyone / radii[:, None], len(self.points)
        cosines = rays[known:] @ rays.T
        cosines[np.arange(len(points)), np.arange(known, len(everyone))] = -2
        neighbours = cosines.argmax(axis=1)
        between = rays[known:] + rays[neighbours]
        radius = 1.01 * np.minimum(radii[known:], radii[neighbours]) + 0.05
        between *= (radius / np.maximum(lengths(between), 1e-9))[:, None]
        return self._question.hits(between) & (radii[known:] > radii[neighbours] - 0.1)


def _depth_table(hits: Floats, design_points: Floats) -> Floats:
    """How far each hit reaches towards each half-space; 1 or more counts as inside."""
    squares = lengths(design_points) ** 2
    return hits @ design_points.T / np.maximum(squares - _SLACK, squares / 2)


def _depths(hits: Floats, design_points: Floats) -> Floats:
    return _depth_table(hits, design_points).max(axis=1, initial=-np.inf)
