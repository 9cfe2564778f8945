"""An event that is a union of cut sets, and a proposal that draws from it almost exactly.

A *part* fails when one coordinate passes an edge, and a *cut set* is a corner of the event in which
some parts have all failed. The sampler is that of Karp and Luby (1983).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.smc.draws import normal_points
from rareevent.static.proposals.components import Component
from rareevent.static.proposals.mixture import Mixture, Part
from rareevent.stats.weights import LogWeights

NO_PART = -1
# Shares for the edges drawn in to these fractions. The looser ones cover a misplaced edge, and
# give the exceedance curve.
_LOOSENINGS = {1.0: 0.6, 0.9: 0.12, 0.7: 0.12, 0.4: 0.1}
_PLAIN_SHARE = 0.06


@dataclass(frozen=True)
class CutSets:
    """Part ``i`` fails where coordinate ``columns[i]``, divided by ``edges[i]``, is 1 or more.

    ``edges`` lie just short of the true ones, and ``past_edges`` just beyond.
    """

    dimension: int
    columns: Ints
    edges: Floats
    past_edges: Floats
    members: Ints  # (cut sets, largest size), each row falling and padded with NO_PART

    @cached_property
    def log_masses(self) -> Floats:
        return np.append(special.log_ndtr(-np.abs(self.edges)), 0)[self.members].sum(axis=1)

    def counts(self, points: Floats) -> Ints:
        """How many of the cut sets hold each point."""
        ordered = self.members[np.argsort(self.members[:, 0], kind="stable")]
        starts = np.searchsorted(ordered[:, 0], np.arange(len(self.edges) + 1))
        return _count_complete(points[:, self.columns] / self.edges >= 1, ordered, starts)

    def likeliest(self, points: Floats) -> Ints:
        """For each point, the likeliest cut set that holds it, or else the one most nearly so."""
        order = np.argsort(-self.log_masses, kind="stable")
        return order[_first_deepest(points[:, self.columns] / self.edges, self.members[order])]

    def corners(self, chosen: Ints | list[int]) -> Floats:
        """The most likely point of each chosen cut set."""
        members, points = self.members[chosen], np.zeros((len(chosen), self.dimension))
        rows, slots = np.nonzero(members != NO_PART)
        points[rows, self.columns[members[rows, slots]]] = self.past_edges[members[rows, slots]]
        return points

    def likeliest_corners(self, most: int) -> Floats:
        return self.corners(np.argsort(-self.log_masses, kind="stable")[:most])

    def log_ratio(self, points: Floats) -> Floats:
        """log(q / f), where q picks a cut set by its probability and draws from inside it."""
        with np.errstate(divide="ignore"):
            return np.log(self.counts(points)) - special.logsumexp(self.log_masses)

    def draw(self, uniforms: Floats, rng: np.random.Generator) -> Floats:
        ends = np.cumsum(LogWeights(self.log_masses).normalized)[:-1]
        members = self.members[np.searchsorted(ends, uniforms[:, 0], side="right")]
        rows, slots = np.nonzero(members != NO_PART)
        parts = members[rows, slots]
        log_tails = special.log_ndtr(-np.abs(self.edges))[parts] - rng.exponential(size=len(parts))
        depths = np.maximum(-special.ndtri_exp(log_tails), np.abs(self.edges[parts]))
        points = normal_points(len(uniforms), self.dimension, rng)
        points[rows, self.columns[parts]] = np.sign(self.edges[parts]) * depths
        return points

    def proposal(self) -> Mixture[Part]:
        loosened = [replace(self, edges=fraction * self.edges) for fraction in _LOOSENINGS]
        plain = Component.shifted(np.zeros(self.dimension))
        return Mixture([*loosened, plain], [*_LOOSENINGS.values(), _PLAIN_SHARE])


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
def _first_deepest(depths: Floats, members: Ints) -> Ints:
    labels = np.zeros(len(depths), dtype=np.int64)
    for row in range(len(depths)):
        best = -np.inf
        for index in range(len(members)):
            depth = 1.0
            for part in members[index]:
                if part == NO_PART or depth <= best:
                    break
                depth = min(depth, depths[row, part])
            if depth > best:
                best, labels[row] = depth, index
            if best == 1:
                break
    return labels
