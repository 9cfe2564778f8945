"""Listing the minimal cut sets of a system from hits and misses alone.

Reducing a hit to its cut set takes some sixty calls, and redundant trains have hundreds of cut
sets. But two that differ in one part show that those parts stand in for each other, so that most
others can be guessed, and confirmed in a few calls.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.cut_sets import NO_PART, CutSets
from rareevent.static.search.boundary import BISECTION_CALLS, bisect, lengths
from rareevent.static.search.probes import confirming_draws
from rareevent.static.search.sparse_modes import most_calls, sparse_points

_MOST_CUT_SETS = 5_000
_LARGEST_WAVE = 6
# A finished list needs few final draws, so a search that goes well may take most of the effort.
_TRIAL_END, _END = 0.55, 0.88
_RESERVE = 64  # calls for a final sample, whatever happens
_EDGE_SLACK = 0.2  # how far beyond its edges a reduced hit may lie
_EDGE_PRECISION = 0.002
_STAND_IN_SHARE, _STAND_IN_END = 0.2, 0.78
_STAND_IN_REACH = 2.0  # beyond the farthest edge known
_LARGE_VOTE, _VOTE_TESTS, _VOTE_TEST_SHARE = 500, 8, 0.03  # cut sets, calls, and of the effort
_NEGLIGIBLE_GUESS = 1e-7  # as a share of the known mass
# The search may end once this many reductions in a row have added only this share.
_IDLE_REDUCTIONS, _IDLE_SHARE = 36, 2e-4

Parts = frozenset[int]


class NotCorners(Exception):
    """Some of the event lies in no corner."""


class TooManyCutSets(Exception):
    """The calls cannot cover them."""


class CutSetSearch:
    """Spends calls up to a share of ``effort``; ``probe(n)`` gives the hits of n fresh draws."""

    def __init__(
        self,
        problem: StaticProblem,
        probe: Callable[[int], Floats],
        effort: int,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._probe, self._effort, self._rng = problem, probe, effort, rng
        self._limit = _TRIAL_END * effort
        self._wave = min(effort // 5_000 + 1, _LARGEST_WAVE)
        # Each part's column, and its coordinate just short of failing and just past.
        self._columns: list[int] = []
        self._sound: list[float] = []
        self._failed: list[float] = []
        self._found: list[Parts] = []
        self._tried: set[Parts] = set()
        self._holders: dict[int, list[Parts]] = defaultdict(list)
        self._completers: dict[Parts, list[int]] = defaultdict(list)
        self._stand_ins: dict[int, set[int]] = defaultdict(set)
        self._guesses: list[Parts] = []
        self._reductions = 0

    def cut_sets(self) -> CutSets:
        parts = (
            np.array(self._columns, dtype=np.int64),
            np.array(self._sound),
            np.array(self._failed),
        )
        return CutSets(self._problem.dimension, *parts, _padded(self._found))

    def list_all(self, hits: Floats) -> CutSets:
        """All the cut sets that matter, starting from those of ``hits``; or an error above."""
        self._reduce(hits[[lengths(hits).argmin()]])
        if self._is_large_vote():
            raise TooManyCutSets
        self._explain(hits, on_trial=True)
        # Fresh hits must add nothing, in numbers that meet a few times each cut set not guessed.
        clean = 0
        while clean < 3 * self._reductions + 24:
            fresh = self._probe(self._afford(confirming_draws(self._effort)))
            clean = 0 if self._explain(fresh) else clean + len(fresh)
        return self.cut_sets()

    def with_stand_ins(self) -> CutSets:
        """What was found, with every further part that can replace one in the first cut set."""
        problem = self._problem
        limit = min(problem.calls + _STAND_IN_SHARE * self._effort, _STAND_IN_END * self._effort)
        for part in sorted(self._found[0]) if self._found else ():
            if problem.calls + 2 * problem.dimension > limit:
                break
            base, columns, values = self._replacements(part, [1.0, -1.0])
            if problem.calls + BISECTION_CALLS * len(columns) > limit:
                break
            starts = np.tile(base, (len(columns), 1))
            ends = starts + values[:, None] * np.eye(problem.dimension)[columns]
            sound, failed = bisect(problem, starts, ends, _EDGE_PRECISION)
            self._columns += columns.tolist()
            self._sound += sound[np.arange(len(columns)), columns].tolist()
            self._failed += failed[np.arange(len(columns)), columns].tolist()
        return self.cut_sets()

    def _replacements(self, part: int, signs: list[float]) -> tuple[Floats, Ints, Floats]:
        """The first corner less one part, and the new columns and values that make it a hit."""
        known = self.cut_sets()
        base = known.corners([0])[0]
        base[known.columns[part]] = 0
        others = [
            np.setdiff1d(np.flatnonzero(base == 0), known.columns[known.edges * sign > 0])
            for sign in signs
        ]
        reach = np.abs(known.past_edges).max() + _STAND_IN_REACH
        columns, values = np.concatenate(others), reach * np.repeat(signs, list(map(len, others)))
        trials = np.tile(base, (len(columns), 1))
        trials[np.arange(len(columns)), columns] = values
        rows = np.flatnonzero(self._problem.hits(trials))
        return base, columns[rows], values[rows]

    def _is_large_vote(self) -> bool:
        """Whether any parts will do, if they are as many as in the first cut set."""
        problem, size = self._problem, len(self._found[0])
        if math.comb(problem.dimension, size) < _LARGE_VOTE:
            return False
        if problem.dimension > _VOTE_TEST_SHARE * self._effort:
            return False
        _, columns, values = self._replacements(0, [np.sign(self._failed[0])])
        columns = np.append(columns, np.unique(self._columns))
        if not len(values) or math.comb(len(columns), size) < _LARGE_VOTE:
            return False
        trials = np.zeros((_VOTE_TESTS, problem.dimension))
        for trial in trials:
            trial[self._rng.choice(columns, size, replace=False)] = values[0]
        return bool(problem.hits(trials).all())

    def _explain(self, hits: Floats, on_trial: bool = False) -> bool:
        """Add the cut sets of ``hits``; return whether they added mass that matters."""
        hits = hits[np.argsort(lengths(hits), kind="stable")]
        first = settled = self._log_mass()
        idle, given = 0, len(hits)
        while len(hits := self._unexplained(hits)) and idle < _IDLE_REDUCTIONS:
            explained = given - len(hits) - self._reductions * on_trial
            if explained > len(hits) / 2:
                self._limit = _END * self._effort
            elif self._reductions >= 4 * self._wave and on_trial and explained < len(hits) / 25:
                raise TooManyCutSets
            self._reduce(hits[: self._wave])
            self._try_guesses()
            hits, idle = hits[self._wave :], idle + self._wave
            if (log_mass := self._log_mass()) > settled + _IDLE_SHARE:
                settled, idle = log_mass, 0
        return settled > first

    def _log_mass(self) -> float:
        return special.logsumexp(self.cut_sets().log_masses) if self._found else -math.inf

    def _unexplained(self, hits: Floats) -> Floats:
        return hits[self.cut_sets().counts(hits) == 0] if self._found else hits

    def _afford(self, calls: int) -> int:
        if self._problem.calls + calls > self._limit or len(self._found) > _MOST_CUT_SETS:
            raise TooManyCutSets
        return calls

    def _reduce(self, hits: Floats) -> None:
        most = len(hits) * most_calls(self._problem.dimension)
        self._afford(most // 3)
        if most + _RESERVE > self._problem.simulator.remaining:
            raise TooManyCutSets
        points, found = sparse_points(self._problem, hits, self._rng)
        if not found.all():
            raise NotCorners
        self._reductions += len(hits)
        for point in points:
            columns = np.flatnonzero(point).tolist()
            self._add(frozenset(self._part(point, column) for column in columns))

    def _part(self, corner: Floats, column: int) -> int:
        """The part that has failed in this column of a corner, which may be a new one."""
        reached = corner[column]
        for part, known in enumerate(self._columns):
            beyond = (reached - self._sound[part]) * np.sign(reached)
            if known == column and 0 < beyond < _EDGE_SLACK and self._sound[part] * reached > 0:
                return part
        short = corner.copy()
        short[column] = np.sign(reached) * max(abs(reached) - _EDGE_SLACK, _EDGE_PRECISION)
        self._afford(12)
        sound, failed = bisect(self._problem, short[None], corner[None], _EDGE_PRECISION)
        self._columns.append(column)
        self._sound.append(sound[0, column])
        self._failed.append(failed[0, column])
        return len(self._columns) - 1

    def _add(self, cut_set: Parts) -> None:
        if cut_set in self._holders[min(cut_set)]:
            return
        self._found.append(cut_set)
        self._tried.add(cut_set)
        for part in sorted(cut_set):
            self._holders[part].append(cut_set)
            self._guess([cut_set], part, sorted(self._stand_ins[part]))
            rivals = self._completers[cut_set - {part}]
            # Single points of failure complete the empty set, which says nothing about them.
            for rival in rivals if len(cut_set) > 1 else ():
                if rival not in self._stand_ins[part]:
                    for old, new in ((part, rival), (rival, part)):
                        self._stand_ins[old].add(new)
                        self._guess(self._holders[old], old, [new])
            rivals.append(part)

    def _guess(self, cut_sets: list[Parts], old: int, stand_ins: list[int]) -> None:
        for cut_set in cut_sets:
            rest = cut_set - {old}
            taken = {self._columns[part] for part in rest}
            for new in stand_ins:
                if self._columns[new] not in taken and (guess := rest | {new}) not in self._tried:
                    self._tried.add(guess)
                    self._guesses.append(guess)

    def _try_guesses(self) -> None:
        """A guess holds if it is a hit, and is none with any one of its parts just sound."""
        while self._guesses:
            known = self.cut_sets()
            guessed, self._guesses = replace(known, members=_padded(self._guesses)), []
            least = self._log_mass() + math.log(_NEGLIGIBLE_GUESS)
            weighty = np.flatnonzero(guessed.log_masses > least)
            members = guessed.members[weighty]
            self._afford(len(members) + int(np.sum(members != NO_PART)))
            corners = guessed.corners(weighty)
            open_rows = np.flatnonzero(known.counts(corners) == 0)
            rows = open_rows[self._problem.hits(corners[open_rows])]
            members, corners = members[rows], corners[rows]
            owners, slots = np.nonzero(members != NO_PART)
            mended, parts = corners[owners], members[owners, slots]
            mended[np.arange(len(parts)), known.columns[parts]] = known.edges[parts]
            minimal = np.bincount(owners, self._problem.hits(mended), len(members)) == 0
            for row in members[minimal].tolist():
                self._add(frozenset(row) - {NO_PART})


def _padded(cut_sets: list[Parts]) -> Ints:
    members = np.full((len(cut_sets), max(map(len, cut_sets), default=1)), NO_PART)
    for row, cut_set in zip(members, cut_sets, strict=True):
        row[: len(cut_set)] = sorted(cut_set, reverse=True)
    return members
