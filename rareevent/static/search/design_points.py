"""The design points found so far, and the search for those still missing."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.components import LOW_DIMENSION
from rareevent.static.search import boundary, descent
from rareevent.static.search.boundary import lengths
from rareevent.static.search.sparse_modes import others_are_idle
from rareevent.stats.weights import LogWeights

_NEGLIGIBLE_SHARE = 1e-6
_MOST_IDLENESS = 3  # five fruitless starts, or more where modes are many
_IDLE_SHARE = 0.06  # of the allowance
# A design point explains hits whose weight under it is at most exp(this) times its own.
_SLACK = 1.5
_FAR_DEPTH = 0.5
_MOST_RIDGE_POINTS = LOW_DIMENSION


class Atlas:
    """Design points, each standing for the half-space or corner beyond it.

    Gradients are spent only on hits that none of those explains, so the cost grows with the
    number of modes and not with the number of hits.
    """

    def __init__(self, problem: StaticProblem, rng: np.random.Generator) -> None:
        self.points = np.empty((0, problem.dimension))
        self.anchors: list[Floats] = []  # the same points, with their planes
        self.searched = 0  # how many came from random hits, and so may have unseen fellows
        self.exhausted = False  # the calls ran out while new modes were still turning up
        self._problem, self._rng = problem, rng
        self._log_known = -math.inf  # the largest mass seen, beside which a mode may be negligible
        self._log_climbed = -math.inf
        self._visited: list[Floats] = []  # also the points not worth a component
        self._ridge = self.points
        self._enumerated = 0  # the first anchors come from trying every axis
        # Searches run along rays from the origin, so they need it outside the event.
        self.usable = not problem.hits(np.zeros((1, problem.dimension)))[0]

    @property
    def log_masses(self) -> Floats:
        return _log_masses(self.anchors)

    @property
    def ridge_span(self) -> Floats | None:
        """The few directions within which a ridge of design points lies, if there is one."""
        if len(self._ridge) < 3:
            return None
        _, sizes, directions = np.linalg.svd(self._ridge, full_matrices=False)
        rank = int(np.sum(sizes > 0.05 * sizes[0]))
        is_few = rank < min(len(self._ridge), self._problem.dimension, LOW_DIMENSION)
        return directions[:rank].T if is_few else None

    @property
    def span(self) -> Floats | None:
        """Directions known to matter, if they are few."""
        if self.ridge_span is not None or not 0 < sum(each.shape[1] for each in self.anchors) <= 3:
            return self.ridge_span
        return np.hstack(self.anchors)

    @property
    def ridge_square(self) -> float:
        return float(np.mean(lengths(self._ridge) ** 2))

    @property
    def has_ridge(self) -> bool:
        return len(self._ridge) > 1

    def unseen_share(self, probed: Floats, climbed: Floats) -> float:
        """Roughly the share of the event that lies in modes not yet found.

        That is the share of the probes' hits that no known mode explains, if the search was cut
        short, or by Good and Turing the mass of the modes that one hit alone reached.
        """
        if len(self.anchors) < 2 or self.has_ridge or self.is_continuum:
            return 0.0
        table = _depth_table(np.vstack([probed, climbed]), self.anchors)
        # Inflated hits often lie in several modes at once, which hides the unknown ones.
        far = 2 * np.sum(table[: len(probed)].max(axis=1) < 1) * self.exhausted
        once = np.sum(table >= 1, axis=0) <= 1
        once[: self._enumerated] = False
        once_share = LogWeights(self.log_masses).normalized @ once * (once.sum() > 1) / 2
        return float(max(far / max(len(probed) - self.searched, 1), once_share))

    @property
    def is_system(self) -> bool:
        """Whether the design points look like cut sets: corners made of planes across one axis."""
        sizes = [
            anchor.shape[1]
            for anchor in self.anchors
            if (np.abs(anchor).max(axis=0) > 0.9999 * lengths(anchor.T)).all()
        ]
        return len(sizes) - sizes.count(1) >= 2 and 2 * len(sizes) >= len(self.anchors)

    @property
    def is_continuum(self) -> bool:
        """Whether most design points have a near neighbour, as the times of a first passage do."""
        return len(self.points) >= 4 and self._closeness() > 0.78

    @property
    def is_dense(self) -> bool:
        """Whether they lie so close that their components cover the gaps between them."""
        return len(self.points) >= 12 and self._closeness() > 0.88

    def _closeness(self) -> float:
        rays = self.points / lengths(self.points)[:, None]
        return float(np.median((rays @ rays.T - np.eye(len(rays))).max(axis=1)))

    def exposed(self, hits: Floats) -> Floats:
        """The hits that stay hits when shrunk to just short of every known mode.

        A deep hit lies beyond the planes of many similar modes, which hides the one it came from.
        """
        depths = _depths(hits, self._visited)
        shrunk = hits[depths >= 1] * (0.995 / depths[depths >= 1, None])
        return shrunk[self._problem.hits(shrunk)]

    def note_estimate(self, log_probability: float) -> None:
        """Take a rough value of the whole probability from another route."""
        self._log_climbed = log_probability
        self._log_known = max(self._log_known, log_probability)

    def explains(self, hits: Floats) -> Bools:
        return _depths(hits, self.anchors) >= 1

    def unvisited(self, hits: Floats) -> Floats:
        return hits[~self._is_visited(hits)]

    def _is_visited(self, hits: Floats) -> Bools:
        return _depths(hits, self._visited) >= 1

    def add_axis_hits(self, hits: Floats, allowance: float) -> Floats:
        """Adopt the hits that lie on a design point's ray; return the others."""
        problem = self._problem
        if not (self.usable and len(hits)) or problem.dimension <= 2:
            return hits
        limit = problem.calls + allowance
        precision = 0.05 if 14 * len(hits) < allowance else 0.4
        located = int(0.6 * allowance / (1.5 * math.log2(lengths(hits).max() / precision) + 2))
        if located < min(len(hits), 4):
            return hits
        hits = self._rng.permutation(hits)
        outer, edge = boundary.bisect(problem, 0 * hits[:located], hits[:located], precision)
        # Those that cannot be afforded are put about as far out as the nearer ones.
        rest = hits[located:] / lengths(hits[located:])[:, None]
        edge = np.vstack([edge, np.quantile(lengths(edge), 0.25) * rest])
        adopted = np.ones(len(hits), dtype=bool)
        # With too many to check, a sample speaks for them all.
        checked = min(len(outer), int(limit - problem.calls) // 12, 5 + int(allowance) // 100)
        if checked:
            stationary, sloped = boundary.check_stationary(problem, outer[:checked], self._rng)
            # An axis may cut obliquely through a flat mode, which then needs its own search.
            flat = np.flatnonzero(~sloped)
            stationary[flat] = others_are_idle(problem, edge[flat], self._rng)
            adopted[:checked] = stationary
            adopted[checked:] = adopted[:checked].mean() > 0.8
        self._record(list(edge[adopted, :, None]), limit)
        self._enumerated = len(self.anchors)
        return hits[~adopted]

    def search(self, hits: Floats, allowance: float, until: Callable[[], bool] = bool) -> int:
        """Descend from the least explained of ``hits`` in waves; return how many modes were new."""
        problem, known = self._problem, self.searched
        limit = problem.calls + allowance
        smallest_wave = int(np.clip(0.035 * allowance / (problem.dimension + 40), 1, 8))
        wave, idle, last_find, given = smallest_wave, 0.0, problem.calls, 0
        while self.usable and len(hits) and idle < _MOST_IDLENESS and not until():
            if problem.calls - last_find > max(_IDLE_SHARE * allowance, 250) * (
                1 + len(self.points) / 10
            ):
                break
            depths = _depths(hits, self._visited)
            if not len(hits := hits[depths < 1]):
                break
            given = given or len(hits)
            spent = (problem.calls - limit) / max(allowance, 1) + 1
            if spent > 0.3 and self.searched > known + 5 and spent > 1.6 * (1 - len(hits) / given):
                self.exhausted, self.usable = True, False  # at this pace it cannot finish
                break
            wave = min(wave, int((limit - problem.calls) / descent.SEARCH_CALLS))
            if wave < 1 or self._is_hopeless(allowance):
                self.exhausted |= len(self.points) > 0 and idle < 1.5
                break
            rows = np.argsort(np.maximum(depths[depths < 1], _FAR_DEPTH), kind="stable")[:wave]
            anchors = descent.find_design_points(
                problem, hits[rows], self._is_visited, limit, self._rng
            )
            hits = np.delete(hits, rows, axis=0)
            novel = len(self.unvisited(self._points_of(anchors))) > 0
            new = self._record(anchors, limit)
            self.searched += new
            last_find = problem.calls if new else last_find
            # New points that earn no component still narrow the search, or outline a ridge.
            outlining = novel and len(self._ridge) < _MOST_RIDGE_POINTS and self.ridge_span is None
            idleness = 0.2 if outlining else 0.6 / (1 + len(self.points) // 15)
            idle = 0 if new else idle + idleness * len(rows)
            wave = max(smallest_wave, min(2 * new, len(self.points) // 2))
        return self.searched - known

    def end_with(self, corners: Floats) -> None:
        """Take these corners as the last design points of a search that cannot be finished."""
        self.searched += self._record(list(map(descent.axis_planes, corners)), limit=0)
        self.usable, self.exhausted = False, True

    def _is_hopeless(self, allowance: float) -> bool:
        """Whether the modes are so small that all we can afford would add up to too little."""
        # One sloping boundary through discrete inputs has a design point at each of its stairs.
        if self._problem.is_staircase and self.searched >= 6 and self.is_continuum:
            return True
        if len(self.anchors) < 4 or len(self._ridge):
            return False
        affordable = len(self.anchors) + allowance / (
            descent.SEARCH_CALLS + self._problem.dimension
        )
        return self.log_masses.max() + math.log(3 * affordable) < self._log_climbed

    def _points_of(self, anchors: list[Floats]) -> Floats:
        points = [anchor.sum(axis=1) for anchor in anchors]
        return np.array(points).reshape(-1, self._problem.dimension)

    def _record(self, anchors: list[Floats], limit: float) -> int:
        """Keep those that are new and not negligible; return how many of them are off any ridge."""
        points = self._points_of(anchors)
        self._visited += anchors
        self._log_known = max(self._log_known, _log_masses(anchors).max(initial=-np.inf))
        rows = np.argsort(lengths(points), kind="stable")
        # The half-space bounds a mode's mass from above, however its planes were judged.
        bounds = special.log_ndtr(-lengths(points[rows]))
        rows = rows[bounds > self._log_known + math.log(_NEGLIGIBLE_SHARE)]
        rows = rows[_depths(points[rows], self.anchors) < 1]
        table = _depth_table(points[rows], [anchors[row] for row in rows])
        rows = rows[~np.tril(table >= 1, -1).any(axis=1)]
        on_ridge = self._on_ridge(points[rows], limit)
        self._ridge = np.vstack([self._ridge, points[rows[on_ridge]]])
        rows = rows[~on_ridge | (len(self._ridge) <= _MOST_RIDGE_POINTS)]
        self.points = np.vstack([self.points, points[rows]])
        self.anchors += [anchors[row] for row in rows]
        return int(np.sum(~on_ridge))

    def _on_ridge(self, points: Floats, limit: float) -> Bools:
        """Whether the boundary curves round the origin to a neighbour, as on a sphere.

        Such an event has no end of design points, and is better fitted from samples.
        """
        everyone = np.vstack([self.points, points])
        if len(everyone) < 2 or not 0 < len(points) <= limit - self._problem.calls:
            return np.zeros(len(points), dtype=bool)
        radii = lengths(everyone)
        rays, known = everyone / radii[:, None], len(self.points)
        cosines = rays[known:] @ rays.T
        cosines[np.arange(len(points)), np.arange(known, len(everyone))] = -2
        neighbours = cosines.argmax(axis=1)
        between = rays[known:] + rays[neighbours]
        radius = 1.01 * np.minimum(radii[known:], radii[neighbours]) + 0.05
        between *= (radius / np.maximum(lengths(between), 1e-9))[:, None]
        return self._problem.hits(between) & (radii[known:] > radii[neighbours] - 0.1)


def _log_masses(anchors: list[Floats]) -> Floats:
    """Roughly the probability beyond each anchor's planes: exact if they are at right angles."""
    masses = []
    for anchor in anchors:
        rates, point = lengths(anchor.T), anchor.sum(axis=1)
        masses.append(special.log_ndtr(-rates).sum() + (rates @ rates - point @ point) / 2)
    return np.array(masses)


def _depth_table(hits: Floats, anchors: list[Floats]) -> Floats:
    """How far each hit reaches towards each anchor's planes; 1 or more counts as beyond them."""
    if not anchors:
        return np.empty((len(hits), 0))
    planes = np.hstack(anchors)
    counts = np.array([anchor.shape[1] for anchor in anchors])
    offsets = np.concatenate([anchor.sum(axis=1) @ anchor for anchor in anchors])
    # A plane through the origin, or behind it, excludes too little to count.
    limits = np.maximum(offsets - _SLACK / counts.repeat(counts), offsets / 2)
    depths = np.where(limits > 0, hits @ planes / np.maximum(limits, 1e-9), np.inf)
    return np.minimum.reduceat(depths, np.cumsum(counts) - counts, axis=1)


def _depths(hits: Floats, anchors: list[Floats]) -> Floats:
    return _depth_table(hits, anchors).max(axis=1, initial=-np.inf)
