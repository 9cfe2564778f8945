"""Rival fits to the event, blended by how they do on draws that none of them has seen.

Clusters follow separate modes and curved boundaries, but break a single broad event into noisy
pieces. So fits to all the hits at once compete with them.
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.proposals.components import LOW_DIMENSION, Component
from rareevent.static.proposals.mixture import Mixture, Part

_SHARP, _RELAXED, _OVERALL = "sharp", "relaxed", "overall"
_GUARD_WEIGHT = 0.8  # beside 1 for all the other fits


@dataclass(frozen=True)
class Blend:
    """Clusters, their relaxed twins and rival fits, with a share for each by name."""

    clusters: Mixture[Component]
    overall: Component | None  # one Gaussian for all hits; present if any rival is
    tilts: dict[str, Part]
    shares: dict[str, float]
    twin_ratio: float = 0.25  # the least share of the twins, over that of the clusters
    guard: Component | None = None  # a plain fit that keeps its share, where hits are too few

    @classmethod
    def starting(cls, clusters: Mixture[Component], has_gaps: bool) -> "Blend":
        # Between the design points of an unfinished search lie others, which only the twins reach.
        if has_gaps:
            return cls(clusters, None, {}, {_SHARP: 0.15, _RELAXED: 0.85}, twin_ratio=1.5)
        return cls(clusters, None, {}, {_SHARP: 0.5, _RELAXED: 0.5})

    @cached_property
    def twins(self) -> Mixture[Component]:
        return Mixture([each.relaxed() for each in self.clusters.components], self.clusters.shares)

    @property
    def rival_share(self) -> float:
        return 1 - self.shares[_SHARP] - self.shares[_RELAXED]

    def with_rivals(self, overall: Component, tilts: dict[str, Part], least: float) -> "Blend":
        """These rivals in place of the old, each with a share of ``least`` or more."""
        names = [_SHARP, _RELAXED, _OVERALL, *tilts]
        shares = {name: max(self.shares.get(name, 0.0), least) for name in names}
        return dataclasses.replace(self, overall=overall, tilts=tilts, shares=_normalized(shares))

    def reweighted(self, points: Floats, log_terms: Floats, size: float) -> "Blend":
        """The shares that minimise the second moment, as estimated from a round's fresh hits.

        ``log_terms`` holds log(payoff^2 f / q) at each, for the round's own proposal q. With a
        small effective ``size`` the shares lean towards the twins, which are safest.
        """
        log_ratios = -np.array([fit.log_weights(points) for fit in self._fits().values()])
        largest = log_ratios.max(axis=0)
        ratios = np.exp(log_ratios - largest)
        terms = np.exp(log_terms - largest - np.max(log_terms - largest))
        shares = np.full(len(ratios), 1 / len(ratios))
        for _ in range(25):
            shares *= (ratios @ (terms / (shares @ ratios) ** 2)) ** 0.7
            shares = np.maximum(shares / shares.sum(), 1e-4)
        shares += np.array([0.5, 2.0] + [0.5] * (len(shares) - 2)) / size
        found = dict(zip(self._fits(), shares.tolist(), strict=True))
        found[_RELAXED] = max(found[_RELAXED], self.twin_ratio * found[_SHARP], 0.05)
        if self.overall is not None:
            found[_OVERALL] = max(found[_OVERALL], 0.2 * sum(found[name] for name in self.tilts))
        return dataclasses.replace(self, shares=_normalized(found))

    def without_losers(self) -> "Blend":
        tilts = {name: tilt for name, tilt in self.tilts.items() if self.shares[name] > 0.04}
        overall = self.overall if tilts or self.shares.get(_OVERALL, 0) > 0.04 else None
        names = [_SHARP, _RELAXED, *([] if overall is None else [_OVERALL]), *tilts]
        shares = _normalized({name: self.shares[name] for name in names})
        return dataclasses.replace(self, overall=overall, tilts=tilts, shares=shares)

    def proposal(self, *, with_lower_levels: bool = False) -> Mixture[Part]:
        """The blend, and a wide component that bounds the weights where every fit is wrong.

        ``with_lower_levels`` adds components on the way from the inputs' own law to the event,
        from which the whole exceedance curve can be read.
        """
        groups = [(fit, self.shares[name]) for name, fit in self._fits().items()]
        if self.guard is not None:
            groups.append((Mixture([self.guard], [1.0]), _GUARD_WEIGHT))
        guides = self.clusters
        if self.overall is not None:
            shares = np.append((1 - self.rival_share) * guides.shares, self.rival_share)
            guides = Mixture([*guides.components, self.overall], shares)
        dimension = guides.dimension
        reach = float(guides.shares @ [component.reach for component in guides.components])
        if dimension <= 2 * LOW_DIMENSION:
            scales = np.full(dimension, math.sqrt(1 + reach**2 / dimension))
            wide = Component.shifted(np.zeros(dimension), scales)
            groups.append((Mixture([wide], [1.0]), 0.09 if dimension <= 4 else 0.045))
        if with_lower_levels:
            rungs = min(math.ceil(reach / 2.2), 16, max(200 // len(guides), 2))
            for rung in range(1, rungs):
                lower = [component.part_way(rung / rungs) for component in guides.components]
                groups.append((Mixture(lower, guides.shares), min(0.03 * rungs, 0.2) / (rungs - 1)))
            groups.append((Mixture([Component.shifted(np.zeros(dimension))], [1.0]), 0.045))
        return Mixture(
            [part for fit, _ in groups for part in fit.components],
            np.concatenate([share * fit.shares for fit, share in groups]),
        )

    def _fits(self) -> dict[str, Mixture[Any]]:
        fits: dict[str, Mixture[Any]] = {_SHARP: self.clusters, _RELAXED: self.twins}
        if self.overall is not None:
            fits[_OVERALL] = Mixture([self.overall, self.overall.relaxed()], [0.8, 0.2])
        return fits | {name: Mixture([tilt], [1.0]) for name, tilt in self.tilts.items()}


def _normalized(shares: dict[str, float]) -> dict[str, float]:
    total = sum(shares.values())
    return {name: share / total for name, share in shares.items()}
