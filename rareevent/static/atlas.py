"""The design points found so far, and the search for those still missing."""

import math

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats
from rareevent.static import descent
from rareevent.static.components import LOW_DIMENSION
from rareevent.static.descent import lengths
from rareevent.static.question import Question

_NEGLIGIBLE_SHARE = 1e-6
_IDLE_WAVES = 3
# A design point explains hits whose weight under it is at most exp(this) times its own.
_SLACK = 2.5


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
        # Searches run along rays from the origin, so they need it outside the event.
        self.usable = not question.hits(np.zeros((1, question.dimension)))[0]

    @property
    def log_masses(self) -> Floats:
        return special.log_ndtr(-lengths(self.points))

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
        outer, edge = descent.bisect(question, np.zeros_like(hits), hits, precision)
        adopted = np.ones(len(hits), dtype=bool)
        # With too many to check, a sample speaks for them all.
        checked = min(len(hits), int(limit - question.calls) // 5, 100)
        if checked:
            stationary, sloped = descent.check_stationary(question, outer[:checked], self._rng)
            # An axis may cut obliquely through a flat mode, which then needs its own search.
            adopted[:checked] = stationary | (~sloped & (question.dimension > LOW_DIMENSION))
            adopted[checked:] = adopted[:checked].mean() > 0.9
        self._record(edge[adopted], limit)
        return hits[~adopted]

    def search(self, hits: Floats, allowance: float) -> int:
        """Descend from the least explained of ``hits`` in waves; return how many modes were new."""
        question, known = self._question, len(self.points)
        limit = question.calls + allowance
        smallest_wave = max(24 // (question.dimension + 4), 1)
        wave, idle = smallest_wave, 0
        while self.usable and len(hits := self.unvisited(hits)) and idle < _IDLE_WAVES:
            wave = min(wave, int((limit - question.calls) / descent.SEARCH_CALLS))
            if wave < 1:
                self.exhausted = len(self.points) > 2 and idle == 0
                break
            order = np.argsort(_depths(hits, self._visited), kind="stable")
            starts, hits = hits[order[:wave]], hits[order[wave:]]
            spare = len(starts) * (descent.SEARCH_CALLS - 2 * descent.MOST_BISECTIONS)
            points, found = descent.descend(question, starts, limit - spare, self._rng)
            if not found.all():
                points[~found], found[~found] = descent.simplify(
                    question, starts[~found], points[~found]
                )
            new = self._record(points[found], limit)
            idle = 0 if new else idle + 1
            wave = max(smallest_wave, min(2 * new, len(self.points) // 3))
        return len(self.points) - known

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
        points = points[~self._on_ridge(points, limit)]
        self.points = np.vstack([self.points, points])
        return len(points)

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
