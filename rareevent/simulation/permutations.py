"""A proposal for permutations whose first part is a sample, as in a two-sample test.

It draws the subset by conditional Poisson sampling (Hájek, 1964), and leaves the order within
the subset and within the rest uniform. A tilt of the sorting keys would disturb those too.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.simulation.layout import Layout
from rareevent.smc.draws import normal_points
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.families import Evidence
from rareevent.static.proposals.mixture import Layer, Mixture

_MOST_ITEMS = 1_000
_MOST_HITS = 2_000
_WEAKER = 0.7
_LEAST_SIZE = 30  # a fit to few hits is kept sharp, so that its round has hits to correct it
_OTHER_SIDE = 0.1


@dataclass(frozen=True, eq=False)
class SubsetTilt:
    """The chance of a subset of ``size`` items is proportional to the product of their odds.

    The subset is the items that come first. With ``inverse`` it is the places to which the first
    items go, as when group labels are shuffled in place of the data.
    """

    dimension: int
    columns: slice
    inverse: bool
    size: int
    log_odds: Floats

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        count, powers = len(self.log_odds), np.sqrt(strengths)
        chosen = _ranks(points[:, self.columns], self.inverse) < self.size
        log_subsets = math.log(math.comb(count, self.size))
        log_totals = [_log_totals(power * self.log_odds, self.size)[0, -1] for power in powers]
        return np.outer(chosen @ self.log_odds, powers) + log_subsets - log_totals

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        points = normal_points(len(uniforms), self.dimension, rng)
        chosen = _draw_subsets(math.sqrt(strength) * self.log_odds, self.size, len(points), rng)
        order = np.argsort(rng.random(chosen.shape) - chosen, axis=1)
        ranks = order if self.inverse else np.argsort(order, axis=1)
        keys = np.sort(points[:, self.columns], axis=1)
        points[:, self.columns] = np.take_along_axis(keys, ranks, axis=1)
        return points


class SubsetFamily:
    """A family of proposals for the static default, for the first permutation of each stream."""

    __name__ = "subsets"

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def __call__(self, evidence: Evidence) -> list[Mixture]:
        sizes = {p: size for p, size in self._layout.permutations.items() if size <= _MOST_ITEMS}
        if evidence.cloud is None or not sizes:
            return []
        cloud = evidence.cloud.part(np.argsort(-evidence.cloud.weights)[:_MOST_HITS])
        fits = [
            _fit(cloud, slice(start, start + sizes[place]), inverse)
            for place in sorted(sizes, key=lambda each: -sizes[each])[:3]
            for start in [int(self._layout.edges[place])]
            for inverse in (False, True)
        ]
        _, tilts, shares = max(fits, key=lambda each: each[0])
        # The pilot may have lost one side of a two-sided test, or seen too little of it.
        tilts += [replace(each, log_odds=-each.log_odds) for each in tilts]
        shares = np.append(shares, _OTHER_SIDE * shares)
        return [Mixture([Layer(t, strength) for t in tilts], shares) for strength in (1.0, _WEAKER)]


def _fit(cloud: Cloud, columns: slice, inverse: bool) -> tuple[float, list[SubsetTilt], Floats]:
    """The log likelihood of the best tilts, with their shares: one, or one for each side."""
    ranks, dimension = _ranks(cloud.points[:, columns], inverse), cloud.points.shape[1]
    centred = ranks - (ranks.shape[1] - 1) / 2
    direction = centred[cloud.weights.argmax()]
    for _ in range(5):
        direction = (cloud.weights * np.sign(centred @ direction)) @ centred
    sides = centred @ direction > 0
    fits = []
    for parts in ([sides | True], [side for side in (sides, ~sides) if side.any()]):
        shares = np.array([cloud.weights[rows].sum() for rows in parts])
        tilts = [
            SubsetTilt(dimension, columns, inverse, *_fit_odds(ranks[rows], cloud.part(rows)))
            for rows in parts
        ]
        terms = np.hstack([each.log_ratios(cloud.points, np.ones(1)) for each in tilts])
        merit = cloud.weights @ special.logsumexp(terms, axis=1, b=shares)
        fits.append((merit - len(parts) * ranks.shape[1] / cloud.size, tilts, shares + 0.05))
    return max(fits, key=lambda each: each[0])


def _fit_odds(ranks: Ints, cloud: Cloud) -> tuple[int, Floats]:
    """The size of subset that is furthest from uniform, and the odds of being in it."""
    count = ranks.shape[1]
    cells = (ranks * count + np.arange(count)).ravel()
    masses = np.bincount(cells, cloud.weights.repeat(count), count**2).reshape(count, count)
    plain = np.arange(1, count)[:, None] / count
    size = max(cloud.size, _LEAST_SIZE)
    chances = (size * np.cumsum(masses, axis=0)[:-1] + 2 * plain) / (size + 2)
    gains = special.rel_entr(chances, plain) + special.rel_entr(1 - chances, 1 - plain)
    best = int(gains.sum(axis=1).argmax())
    return best + 1, special.logit(chances[best]) * (count - 1) / count


def _ranks(keys: Floats, inverse: bool) -> Ints:
    order = np.argsort(keys, axis=1)
    return order if inverse else np.argsort(order, axis=1)


def _log_totals(log_odds: Floats, size: int) -> Floats:
    """At [i, k], the sum over the subsets of k items from i on of the product of their odds."""
    totals = np.full((len(log_odds) + 1, size + 1), -np.inf)
    totals[:, 0] = 0
    for item in range(len(log_odds) - 1, -1, -1):
        totals[item, 1:] = np.logaddexp(
            totals[item + 1, 1:], log_odds[item] + totals[item + 1, :-1]
        )
    return totals


def _draw_subsets(log_odds: Floats, size: int, count: int, rng: np.random.Generator) -> Bools:
    totals, wanted = _log_totals(log_odds, size), np.full(count, size)
    chosen = np.empty((count, len(log_odds)), bool)
    for item in range(len(log_odds)):
        log_skipped = totals[item + 1, wanted] - totals[item, wanted]
        chosen[:, item] = -rng.exponential(size=count) > log_skipped
        wanted -= chosen[:, item]
    return chosen
