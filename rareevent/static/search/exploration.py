"""Finding every part of the event that matters, by routes that fail in different ways."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.components import LOW_DIMENSION, Component
from rareevent.static.proposals.cut_sets import CutSets
from rareevent.static.search import probes
from rareevent.static.search.boundary import lengths
from rareevent.static.search.cut_sets import CutSetSearch, NotCorners, TooManyCutSets
from rareevent.static.search.descent import SEARCH_CALLS
from rareevent.static.search.design_points import Atlas
from rareevent.static.search.drifting import drift
from rareevent.static.search.first_hits import search_harder
from rareevent.static.search.gradients import gradient_normals
from rareevent.static.search.groups import GroupSearch, NotGroups
from rareevent.static.search.subset_simulation import CHAIN_LENGTH, CLIMB_SHARE, Climb, relax

# Shares of the effort, which is the budget unless that is far more than a fit can use.
_LADDER_SHARE = 0.012
_SHELL_SHARE = 0.05
_IMAGE_SHARE = 0.005
_AXIS_SHARE = 0.15
_RELAXATION_SHARE = 0.04
_SEARCH_END, _LATEST_END, _FINISHING_END = 0.62, 0.72, 0.8
_MANY_MODES = 8
_NEARLY_LISTED = 0.2  # the share of the probes that no known mode explains
_MOST_THIN_NORMALS, _NARROW_STEP = 10, 0.2
_AMPLE_EFFORT = 12_000
_MOST_ADOPTED = 100  # cut sets, from a list that could not be finished


@dataclass(frozen=True)
class Exploration:
    """What the routes found."""

    climb: Climb
    atlas: Atlas
    thin_span: Floats | None  # the directions in which the event is thin, if they are few
    unseen_share: float  # of the event, in modes that the atlas lacks
    stray_share: float  # of the probes' hits
    drifted: Component | None  # a law that often hits, found by moving all inputs together
    unlisted: CutSets | None  # the parts of a system whose cut sets were too many to list
    strays: Floats  # (states, chains, dimension): chains from probes that no design point explains

    @property
    def span(self) -> Floats | None:
        """A few directions known to matter."""
        return self.atlas.span if self.thin_span is None else self.thin_span

    @property
    def held_out(self) -> Floats:
        """When the search was cut short, every other chain is kept back to test the fit."""
        chains = self.strays[:, ::2] if self.atlas.exhausted else self.strays[:, :0]
        return chains.reshape(-1, self.strays.shape[2])

    @property
    def fitted_strays(self) -> Floats:
        chains = self.strays[:, 1::2] if self.atlas.exhausted else self.strays
        return chains.reshape(-1, self.strays.shape[2])

    @property
    def found_hits(self) -> bool:
        return bool(self.climb.arrived or self.atlas.anchors or self.strays.size or self.drifted)


def population_size(effort: int) -> int:
    return CHAIN_LENGTH * max(round(0.3 * math.sqrt(effort) * min(effort / 30_000, 1) ** 0.2), 5)


def explore(
    problem: StaticProblem, climb: Climb, effort: int, rng: np.random.Generator
) -> Exploration | CutSets | list[Ints]:
    """Climb from a plain sample, probe blindly, and descend from the hits to design points.

    If those turn out to be a system's cut sets, and all can be listed, that list is the result. So
    are the columns of each group, if the event is a union of groups that design points fit badly.
    """
    try:
        return _Explorer(problem, climb, effort, rng).explore()
    except _Listed as listed:
        return listed.members


@dataclass
class _Listed(Exception):
    """Ends exploration from whichever of its searches came upon cut sets or groups."""

    members: CutSets | list[Ints]


class _Explorer:
    def __init__(
        self, problem: StaticProblem, climb: Climb, effort: int, rng: np.random.Generator
    ) -> None:
        self.problem, self.climb, self.effort, self.rng = problem, climb, effort, rng
        self.atlas = Atlas(problem, rng)
        self.probed = self.on_axes = np.empty((0, problem.dimension))
        self.scale, self._end = 1.0, _SEARCH_END
        self._may_list = problem.is_probability
        self._may_group = problem.is_probability and problem.is_whole and self.atlas.usable
        # On a small budget a climb is weak, and design points are the better buy.
        self._climbs_first = effort >= max(_AMPLE_EFFORT, 5 * problem.dimension)
        self._may_drift = not self._climbs_first and problem.dimension > LOW_DIMENSION // 2
        self._drifted: Component | None = None
        self._lacks_groups = False
        self._unlisted: CutSets | None = None

    def explore(self) -> Exploration:
        climb, atlas = self.climb, self.atlas
        climbs_first = self._climbs_first
        if climbs_first:
            self._ascend(CLIMB_SHARE)
        self._probe()
        if climb.arrived:
            self._search(climb.points)
        self._search(self.probed)
        self._search(self.on_axes)
        if atlas.exhausted or 2 * atlas.explains(self.probed).sum() <= len(self.probed):
            self._list_groups()
            self._drift()
        self._test_atlas()
        self._finish_atlas()
        if not len(self.probed):
            self.probed = self.on_axes
        if not (climbs_first or atlas.exhausted or (atlas.is_continuum and not atlas.has_ridge)):
            self._ascend(CLIMB_SHARE * (1.4 if len(atlas.points) else 2))
            if climb.arrived:
                self._search(climb.points)
        if not (climb.arrived or len(self.probed) or len(atlas.points) or self._drifted):
            self.probed = search_harder(self.problem, climb, _SEARCH_END * self.effort, self.rng)
            self._search(self.probed)
        self._search_images()
        if atlas.anchors and 1 < self.problem.dimension <= LOW_DIMENSION // 2:
            radius, count = lengths(atlas.points).min(), int(self._allowance(_SHELL_SHARE))
            self._search(probes.shell_hits(self.problem, radius, count, self.rng))
        return self._summarise()

    def _summarise(self) -> Exploration:
        climb, atlas = self.climb, self.atlas
        if atlas.exhausted:
            exposed = atlas.exposed(self.probed[-self.effort // 80 :])
            self.probed = np.vstack([self.probed, exposed])
        lonely = not (climb.arrived or atlas.anchors)
        strays = self.probed if lonely else atlas.unvisited(self.probed)
        allowance = _RELAXATION_SHARE * self.effort * (3 if lonely else 1)
        # The strays of a continuum only lie between its design points.
        starts = strays[:0] if atlas.is_continuum or self._drifted else strays
        unseen = 0.0 if self._drifted else atlas.unseen_share(self.probed, climb.points)
        return Exploration(
            climb=climb,
            atlas=atlas,
            thin_span=self._thin_span(),
            unseen_share=max(unseen, self._lacks_groups),
            stray_share=len(strays) / max(len(self.probed) - atlas.searched, 1),
            drifted=self._drifted,
            unlisted=self._unlisted,
            strays=_relax_strays(self.problem, starts, allowance, self.rng),
        )

    def _thin_span(self) -> Floats | None:
        """The few directions across a thin event, in which its gradients all lie."""
        problem, climb = self.problem, self.climb
        count = int(min(self._allowance(0.1) / (problem.dimension + 3), _MOST_THIN_NORMALS))
        is_narrow = climb.arrived and climb.step_sizes[-1] < _NARROW_STEP
        if count < 2 or not (climb.is_cramped or (is_narrow and len(self.atlas.anchors) < 3)):
            return None
        points = self.rng.permutation(np.unique(climb.points, axis=0))[:count]
        step = 3e-4 * climb.step_sizes[-1]
        normals = gradient_normals(problem, points[:3], self.rng, step)
        if not climb.is_cramped and (normals @ normals[0]).min() > 0.5:
            return None  # steps are short in the far tail of any event
        normals = np.vstack([normals, gradient_normals(problem, points[3:], self.rng, step)])
        _, sizes, directions = np.linalg.svd(normals, full_matrices=False)
        rank = int(np.sum(sizes > 0.05 * sizes[0]))
        return directions[:rank].T if 0 < rank < len(sizes) else None

    def _allowance(self, share: float = 1.0) -> float:
        # Each further design point of a first passage does more than rounds of a few draws could.
        is_passage = not self._climbs_first and self.atlas.is_continuum and not self.atlas.has_ridge
        end = _LATEST_END if is_passage else self._end
        return max(min(share * self.effort, end * self.effort - self.problem.calls), 0)

    def _ascend(self, share: float) -> None:
        climb, allowance = self.climb, self._allowance(share)
        levels = -self.atlas.log_masses.max() / math.log(CHAIN_LENGTH) if self.atlas.anchors else 0
        # Far short of the known modes a climb finds only much likelier ones, as probes do.
        if levels * len(climb.scores) < 1.6 * allowance:
            climb.ascend(self.problem, allowance, self.rng)
        if climb.arrived and not climb.lucky:
            self.atlas.note_estimate(climb.log_probability)

    def _probe(self) -> None:
        problem, climb = self.problem, self.climb
        reach = math.sqrt(-2 * climb.log_probability) if climb.arrived else probes.FARTHEST_REACH
        allowance = max(_LADDER_SHARE * self.effort, min(130, 0.15 * self.effort))
        self.scale, self.probed = probes.find_scale(problem, reach, allowance, self.rng)
        if 2 * problem.dimension <= self._allowance(_AXIS_SHARE):
            reach = reach + 2 if climb.arrived or not len(self.probed) else 3 * self.scale + 3
            on_axes = probes.axis_hits(problem, reach)
            self.on_axes = self.atlas.add_axis_hits(on_axes, self._allowance(0.3))
        self.probed = np.vstack([self.probed, self._fresh_hits(0)])

    def _fresh_hits(self, least_draws: float) -> Floats:
        count = int(min(max(probes.PROBE_SHARE * self.effort, least_draws), self._allowance()))
        return self._probe_hits(count)

    def _search(self, hits: Floats) -> int:
        # Some calls are left for a descent even if the search for a first hit took all the others.
        reserve = 0.0 if self.atlas.anchors else 0.08 * self.effort
        reserve += min(self._end * self.effort - self.problem.calls, 0)
        hits = hits[np.argsort(lengths(hits))]
        found = self.atlas.search(hits, max(self._allowance(), reserve), self._should_pause)
        if self.atlas.has_ridge and (self._may_group or self._may_drift):
            self._list_groups()
            self._drift()
            return found + self._search(hits)
        if not (self._may_list and self.atlas.is_system):
            return found
        self._list_groups(only_votes=True)
        self._may_list = False
        known = np.vstack([self._known_hits(), hits])
        search = CutSetSearch(self.problem, self._probe_hits, self.effort, self.rng)
        try:
            raise _Listed(search.list_all(known))
        except NotCorners:
            return found + self._search(hits)
        except TooManyCutSets:
            # Design points would cost more still, so the calls are kept for fits to all the hits.
            self._unlisted = unlisted = search.with_stand_ins()
            explained = np.mean(unlisted.counts(known) > 0) if len(unlisted.members) else 0
            self.atlas.end_with(unlisted.likeliest_corners(int(explained * _MOST_ADOPTED)))
            return found

    def _should_pause(self) -> bool:
        atlas = self.atlas
        return (self._may_list and atlas.is_system) or (
            atlas.has_ridge and (self._may_group or self._may_drift)
        )

    def _list_groups(self, only_votes: bool = False) -> None:
        if self._may_group:
            self._may_group = False
            search = GroupSearch(self.problem, self._probe_hits, self.effort, self.rng)
            with suppress(NotGroups):
                raise _Listed(search.list_all(self._known_hits(), only_votes=only_votes))
            self._lacks_groups = search.has_many and not only_votes

    def _drift(self) -> None:
        may_drift, self._may_drift = self._may_drift, False
        if may_drift and not self.atlas.is_continuum:
            allowance = min(
                CLIMB_SHARE * self.effort, _LATEST_END * self.effort - self.problem.calls
            )
            self._drifted = drift(self.problem, allowance, self.rng)
            if self._drifted is not None:
                self.atlas.end_with(self.atlas.points[:0])

    def _known_hits(self) -> Floats:
        return np.vstack([self.probed, self.on_axes, self.climb.hits[:: 2 * CHAIN_LENGTH]])

    def _probe_hits(self, count: int) -> Floats:
        return probes.inflated_hits(self.problem, self.scale, count, self.rng)

    def _search_images(self) -> None:
        """Systems repeat their parts, so a hit's mirror image or rotation often lies in a mode."""
        known = np.vstack([self.atlas.points, self.climb.hits[-2:]])
        count = int(min(self._allowance(_IMAGE_SHARE), 2 * self.problem.dimension * len(known)))
        images = self.atlas.unvisited(probes.image_hits(self.problem, known, count, self.rng))
        self.probed = np.vstack([self.probed, images])
        self._search(images)

    def _finish_atlas(self) -> None:
        """A complete list of modes needs few final draws, so one that is nearly so gets more."""
        atlas = self.atlas
        if not (atlas.exhausted and atlas.usable) or atlas.is_continuum or atlas.has_ridge:
            return
        if len(atlas.unvisited(self.probed)) < _NEARLY_LISTED * len(self.probed):
            self._end, atlas.exhausted = _FINISHING_END, False
            self._search(self.probed)
            self._test_atlas()

    def _test_atlas(self) -> None:
        """Fresh probes, enough to meet each mode several times, until they add nothing."""
        atlas = self.atlas
        while atlas.searched > 1 and not (atlas.exhausted or atlas.is_dense or atlas.has_ridge):
            fresh = self._fresh_hits(16 * atlas.searched)
            exposed = atlas.exposed(fresh[: int(self._allowance())])
            fresh = np.vstack([fresh, exposed])
            self.probed = np.vstack([self.probed, fresh])
            if not self._search(fresh):
                # With no calls for another descent, finding nothing proves nothing.
                cost = 2 * (self.problem.dimension + SEARCH_CALLS)
                atlas.exhausted |= atlas.searched >= _MANY_MODES and self._allowance() < cost
                return


def _relax_strays(
    problem: StaticProblem, strays: Floats, allowance: float, rng: np.random.Generator
) -> Floats:
    steps = min(24 if problem.dimension <= LOW_DIMENSION else 80, int(allowance / 3))
    chains = min(len(strays), int(allowance // steps))
    if not chains:
        return np.empty((0, 0, problem.dimension))
    # The nearer half, where the probability is, and the rest at random, for variety.
    order = np.argsort(lengths(strays))
    rng.shuffle(order[(chains + 1) // 2 :])
    return relax(problem, strays[order[:chains]], steps, rng)
