"""An event that is a union of cut sets, and a proposal that draws from it almost exactly.

A *cut set* is a corner of the event in which some parts have all failed. Hits show them, since a
likely hit has hardly a failure to spare. The sampler is that of Karp and Luby (1983).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.static.proposals.parts import Parts
from rareevent.stats.weights import LogWeights

NO_PART = -1
_MOST_CUT_SETS = 5_000
_NEGLIGIBLE = 14.0  # in the log of a cut set's probability, below the event's


@dataclass(frozen=True)
class CutSets:
    """Picks a cut set by its probability, and draws from inside it."""

    parts: Parts
    members: Ints  # (cut sets, largest size), likeliest first, each row padded with NO_PART

    @classmethod
    def fit(cls, parts: Parts, hits: Floats, log_probability: float) -> "CutSets | None":
        """The minimal patterns of failure among ``hits``, but for any likelier than the event."""
        failed = parts.failed(hits)
        keys = np.packbits(failed, axis=1)
        keys = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}")
        failed = failed[np.unique(keys, return_index=True)[1]]
        log_masses = failed @ parts.log_rates
        order = np.argsort(-log_masses, kind="stable")
        gaps = log_probability - log_masses[order]
        failed = failed[order[(gaps > -1.5) & (gaps < _NEGLIGIBLE) & (log_masses[order] < 0)]]
        failed = failed[: 2 * _MOST_CUT_SETS]
        if not len(failed):
            return None
        members = np.sort(np.where(failed, np.arange(failed.shape[1]), NO_PART), axis=1)[:, ::-1]
        members = members[:, : failed.sum(axis=1).max()]
        return cls(parts, members[cls(parts, members)._counts(failed) == 1][:_MOST_CUT_SETS])

    @property
    def dimension(self) -> int:
        return self.parts.dimension

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        counts = [self._counts(self.parts.failed(points, each)) for each in strengths]
        totals = np.logaddexp.reduce(self._log_masses[:, None] * strengths, axis=0)
        with np.errstate(divide="ignore"):
            return np.log(counts).T - totals

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        ends = np.cumsum(LogWeights(strength * self._log_masses).normalized)[:-1]
        members = self.members[np.searchsorted(ends, uniforms[:, 0], side="right")]
        failed = np.zeros((len(members), len(self.parts) + 1), dtype=bool)
        np.put_along_axis(failed, members, True, axis=1)
        return self.parts.draw_failing(failed[:, :-1], strength, rng)

    def likeliest(self, points: Floats) -> Ints:
        """For each point, the likeliest cut set that holds it, or -1."""
        return _first_complete(self.parts.failed(points), self.members)

    def corners(self) -> Floats:
        """The most likely point of each cut set."""
        points = np.zeros((len(self.members), self.dimension))
        rows, slots = np.nonzero(self.members != NO_PART)
        parts = self.members[rows, slots]
        signs = np.where(self.parts.signs < 0, -1.0, 1.0)
        points[rows, self.parts.columns[parts]] = (signs * (self.parts.edges() + 1e-6))[parts]
        return points

    @cached_property
    def _log_masses(self) -> Floats:
        return np.append(self.parts.log_rates, 0)[self.members].sum(axis=1)

    @cached_property
    def _by_leader(self) -> tuple[Ints, Ints]:
        ordered = self.members[np.argsort(self.members[:, 0], kind="stable")]
        return ordered, np.searchsorted(ordered[:, 0], np.arange(len(self.parts) + 1))

    def _counts(self, failed: Bools) -> Ints:
        """How many of the cut sets hold each pattern."""
        return _count_complete(np.ascontiguousarray(failed), *self._by_leader)


@cached_njit()
def _count_complete(failed: Bools, members: Ints, starts: Ints) -> Ints:
    """``starts`` bounds the rows of ``members`` that each part leads."""
    counts = np.zeros(len(failed), dtype=np.int64)
    for row in range(len(failed)):
        for leader in range(failed.shape[1]):
            if not failed[row, leader]:
                continue
            for index in range(starts[leader], starts[leader + 1]):
                slot = 1
                while slot < members.shape[1] and members[index, slot] != NO_PART:
                    if not failed[row, members[index, slot]]:
                        break
                    slot += 1
                else:
                    counts[row] += 1
    return counts


@cached_njit()
def _first_complete(failed: Bools, members: Ints) -> Ints:
    labels = np.full(len(failed), -1)
    for row in range(len(failed)):
        for index in range(len(members)):
            for part in members[index]:
                if part != NO_PART and not failed[row, part]:
                    break
            else:
                labels[row] = index
                break
    return labels
