"""Finding that the event is a union, in which each member depends on a few of the inputs.

The worst of several subsystems is such a union. Each can then be fitted in its own few dimensions,
however awkward its shape.
"""

import math
from collections.abc import Callable
from itertools import compress

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.problem import StaticProblem
from rareevent.static.search.boundary import BISECTION_CALLS, bisect, lengths
from rareevent.static.search.probes import confirming_draws

_TRIAL_SHARE, _END = 0.1, 0.72  # of the effort
_TRIAL_GROUPS, _MOST_MISFIRES = 3, 4
_FIRST_COLUMNS, _DENSE_SHARE = 24, 0.75  # a first look, which tells when nearly all inputs matter
_BLOCK = 5  # columns that are tried together before any is tried alone
_NUDGE = 2.0  # in standard deviations
_MOST_TESTED = 120  # hits at a time
_MANY_CUT_SETS, _MANY_GROUPS = 200, 8
FITTING_CALLS = 70  # the least that a group costs once it is found


class NotGroups(Exception):
    """The event is no such union, or has more members than the calls can cover."""


class GroupSearch:
    """Spends calls up to a share of ``effort``; ``probe(n)`` gives the hits of n fresh draws."""

    def __init__(
        self,
        problem: StaticProblem,
        probe: Callable[[int], Floats],
        effort: int,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._probe, self._effort, self._rng = problem, probe, effort, rng
        self._cost = problem.dimension // 2 + 4 * BISECTION_CALLS  # about, for one group
        self._groups = np.empty((0, problem.dimension), dtype=bool)
        self._misfires = 0

    @property
    def has_many(self) -> bool:
        """Whether it found many separate groups, which no other fit is likely to cover."""
        return len(self._groups) >= _MANY_GROUPS and self._groups.sum(axis=0).max() == 1

    def list_all(self, hits: Floats, *, only_votes: bool) -> list[Ints]:
        """The columns of each group. ``only_votes`` leaves alone those with few cut sets."""
        if _TRIAL_GROUPS * self._cost > _TRIAL_SHARE * self._effort or not len(hits):
            raise NotGroups
        hits = self._rng.permutation(hits)[:_MOST_TESTED]
        hits = hits[np.argsort(lengths(hits), kind="stable")]
        for hit in hits:
            if needed := self._add_group(hit):
                break
        if not needed or (only_votes and math.comb(self._groups.sum(), needed) < _MANY_CUT_SETS):
            raise NotGroups
        self._explain(hits)
        # Fresh hits must add nothing, in numbers that meet each group a few times.
        clean = 0
        while clean < 4 * len(self._groups) + 24:
            fresh = self._probe(self._afford(confirming_draws(self._effort)))
            clean = 0 if self._explain(fresh[:_MOST_TESTED]) else clean + len(fresh)
        if len(self._groups) < 2:
            raise NotGroups
        return list(map(np.flatnonzero, self._groups))

    def _explain(self, hits: Floats) -> bool:
        """Add the groups of ``hits``; return whether there were any."""
        before, given = len(self._groups), len(hits)
        hits = self._unexplained(hits, self._groups)
        while len(hits):
            found = len(self._groups)
            if found >= _TRIAL_GROUPS > before:
                expected = found * given / max(given - len(hits) - found, 0.5)
                if self._groups.sum(axis=0).max() == 1:  # so many more at most, if none overlap
                    expected = min(expected, self._groups.size / self._groups.sum() - found)
                self._afford(int(expected * (self._cost + FITTING_CALLS) / 2))
            # One that came out of hiding may lie in a group that has had its turn.
            first, hits = self._unexplained(hits[:1], self._groups), hits[1:]
            if len(first) and self._add_group(first[0]):
                hits = self._unexplained(hits, self._groups[-1:])
        return len(self._groups) > before

    def _unexplained(self, hits: Floats, groups: Bools) -> Floats:
        """The hits that none of these groups makes alone, and those that hide behind one."""
        problem, is_own = self._problem, self._groups.sum(axis=0) == 1
        for group in groups:
            # A group that makes a hit has one of its largest coordinates.
            largest = np.argsort(-np.abs(hits), axis=1)[:, : 2 * group.sum() + 1]
            rows = np.flatnonzero(group[largest].any(axis=1))
            self._afford(3 * len(rows))
            rows = rows[problem.hits(hits[rows] * group)]
            rest = hits[rows] * ~(group & is_own)
            hidden = rest[problem.hits(rest)]
            if (group & ~is_own).any():  # the shared inputs may suffice alone
                hidden = hidden[~problem.hits(hidden * group)]
            hits = np.vstack([np.delete(hits, rows, axis=0), hidden])
        return hits

    def _add_group(self, hit: Floats) -> int:
        """Add the inputs that matter near this hit; return how many it needs, or 0 on failure."""
        problem = self._problem
        self._afford(3 * problem.dimension + 2 * BISECTION_CALLS)
        edge = bisect(problem, 0 * hit[None], hit[None])[1][0]
        needed = self._matters(edge, np.zeros(len(edge)), np.flatnonzero(edge))
        reduced = (edge * needed)[None]
        if not problem.hits(reduced)[0]:
            self._misfires += 1
            if self._misfires > _MOST_MISFIRES + len(self._groups):
                raise NotGroups
            return 0
        short = bisect(problem, 0 * reduced, reduced)[0][0]
        nudged = self._nudges(1.0 if reduced.sum() > 0 else -1.0)
        group = needed | self._matters(short, nudged, np.flatnonzero(~needed))
        if 2 * group.sum() > problem.dimension:
            raise NotGroups
        self._groups = np.vstack([self._groups[(self._groups & ~group).any(axis=1)], group])
        return int(needed.sum())

    def _matters(self, point: Floats, replacements: Floats, columns: Ints) -> Bools:
        """Which of ``columns`` change the score when they alone are replaced."""
        problem = self._problem
        score = problem.scores(point[None])

        def telling(blocks: list[Ints]) -> Ints:
            trials = np.tile(point, (len(blocks), 1))
            for trial, block in zip(trials, blocks, strict=True):
                trial[block] = replacements[block]
            same = np.isclose(problem.scores(trials), score, rtol=1e-11, atol=0)
            return np.concatenate([columns[:0], *compress(blocks, ~same)])

        first, rest = np.split(self._rng.permutation(columns), [_FIRST_COLUMNS])
        if len(self._groups):
            first, rest = first[:0], np.append(first, rest)
        found = telling(list(first[:, None]))
        if len(found) > _DENSE_SHARE * _FIRST_COLUMNS:
            raise NotGroups
        suspects = telling(np.array_split(rest, len(rest) // _BLOCK + 1))
        changed = np.zeros(len(point), dtype=bool)
        changed[np.append(found, telling(list(suspects[:, None])))] = True
        return changed

    def _nudges(self, sign: float) -> Floats:
        """A value for each coordinate, far enough that a discrete input changes too."""
        reach = np.full(self._problem.dimension, _NUDGE)
        for column, edges in self._problem.step_edges.items():
            ahead = sign * edges[np.isfinite(edges) & (sign * edges > 0)]
            reach[column] = max(ahead.min() + 0.01, _NUDGE) if len(ahead) else _NUDGE
        return sign * reach

    def _afford(self, calls: int) -> int:
        if self._problem.calls + calls + FITTING_CALLS * len(self._groups) > _END * self._effort:
            raise NotGroups
        return calls
