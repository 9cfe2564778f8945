"""The one rule that chooses among proposals: the least variance on hits that none was fitted to.

Rounds of importance sampling supply those hits, and then train the next fits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.proposals.families import Evidence, Family
from rareevent.static.proposals.gaussian import LOW_DIMENSION, Gaussian
from rareevent.static.proposals.mixture import Mixture

# The wider twins of the clusters bound the weights where sharper fits are wrong.
SAFEST = ("clusters", 1)
_SAFEST_SHARE = 0.06
_LOSING_SHARE = 0.02
_NATS_A_LAYER = 3.5
_MOST_LOWER_PARTS = 200

Name = tuple[str, int]  # a family, and a place among its candidates


@dataclass(frozen=True)
class HeldOut:
    """Weighted hits that stand for the event, and are worth ``size`` independent ones."""

    points: Floats
    weights: Floats
    log_payoffs: Floats  # relative to the mean that is sought
    size: float

    def terms(self, proposal: Mixture) -> Floats:
        """What a draw at each hit would add to an estimate, over that estimate."""
        return np.exp(np.clip(self.log_payoffs + proposal.log_weights(self.points), -60, 60))


@dataclass(frozen=True)
class Choice:
    """Candidates, with a share for each."""

    candidates: dict[Name, Mixture]
    shares: dict[Name, float]
    log_probability: float  # roughly, of the event

    def reweighted(self, held_out: HeldOut, draws: int) -> "Choice":
        """The shares that minimise the variance of so many draws.

        Where few hits count, they lean towards equal shares and the safest candidate.
        """
        ratios = 1 / np.array([held_out.terms(each) for each in self.candidates.values()])
        shares, size = np.full(len(ratios), 1 / len(ratios)), held_out.size
        for _ in range(30):
            # A hit that no draw would reach costs its own weight, however unlikely it is.
            slopes = ratios @ (held_out.weights / (shares @ ratios + 1 / draws) ** 2)
            shares *= slopes**0.7
            shares = np.maximum(shares / shares.sum(), 1e-4)
        found = dict(zip(self.candidates, (shares + 0.5 / size).tolist(), strict=True))
        if SAFEST in found:
            found[SAFEST] = max(found[SAFEST] + 2 / size, _SAFEST_SHARE, found[SAFEST[0], 0] / 4)
        total = sum(found.values())
        return replace(self, shares={name: share / total for name, share in found.items()})

    def family_share(self, family: str) -> float:
        return sum(share for name, share in self.shares.items() if name[0] == family)

    @cached_property
    def without_losers(self) -> "Choice":
        kept = [name for name in self.shares if self.family_share(name[0]) > _LOSING_SHARE]
        return replace(
            self,
            candidates={name: self.candidates[name] for name in kept},
            shares={name: self.shares[name] for name in kept},
        )

    def exploring(self) -> Mixture:
        """For a round: losers and minor components get more than their share, to improve too."""
        flattened = [
            Mixture(each.components, each.shares + each.shares**0.3 / np.sum(each.shares**0.3))
            for each in self.candidates.values()
        ]
        shares = np.array([self.shares[name] for name in self.candidates])
        return self._defended(Mixture.joining(flattened, shares + 0.4 / len(shares)))

    @cached_property
    def proposal(self) -> Mixture:
        return self._defended(self._mixed)

    def with_lower_levels(self) -> Mixture:
        """The proposal, and layers on the way to it, from which the exceedance curve is read."""
        count = int(np.clip(math.ceil(-self.log_probability / _NATS_A_LAYER), 2, 16))
        guides, mixtures = self._mixed, [self.proposal]
        rows = np.argsort(-guides.shares, kind="stable")[: _MOST_LOWER_PARTS // count]
        rows = rows[guides.shares[rows] > 0.1 * guides.shares.max()]
        for layer in range(1, count):
            parts = [guides.components[row].weakened(layer / count) for row in rows]
            mixtures.append(Mixture(parts, guides.shares[rows]))
        mixtures.append(Mixture([Gaussian.shifted(np.zeros(guides.dimension))], [1.0]))
        return Mixture.joining(mixtures, [1, *[min(0.03, 0.2 / count)] * (count - 1), 0.045])

    @cached_property
    def _mixed(self) -> Mixture:
        shares = [self.shares[name] for name in self.candidates]
        return Mixture.joining(list(self.candidates.values()), shares)

    def _defended(self, fitted: Mixture) -> Mixture:
        """With a wide Gaussian, which bounds the weights where every fit is wrong."""
        dimension = fitted.dimension
        if dimension > 2 * LOW_DIMENSION:
            return fitted
        scales = np.full(dimension, math.sqrt(1 - 2 * self.log_probability / dimension))
        wide = Mixture([Gaussian.shifted(np.zeros(dimension), scales)], [1.0])
        return Mixture.joining([fitted, wide], [1, 0.09 if dimension <= 4 else 0.045])


def choice_among(
    families: Sequence[Family], evidence: Evidence, former: Choice | None
) -> Choice | None:
    """Fresh fits, with the shares that their forerunners earned. None if no family applies."""
    candidates, shares = {}, {}
    for family in families:
        for place, candidate in enumerate(fits := family(evidence)):
            name, even = (family.__name__, place), 1 / len(fits) / len(families)
            candidates[name], shares[name] = (
                candidate,
                former.shares.get(name, even) if former else even,
            )
    total = sum(shares.values())
    shares = {name: share / total for name, share in shares.items()}
    return Choice(candidates, shares, evidence.log_probability) if candidates else None
