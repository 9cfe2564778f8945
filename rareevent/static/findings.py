"""What the searches have found: evidence about the event, and no decisions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.normal_space.particles import CHAIN_LENGTH, ParticleRun

RESTING = 1e-6  # a gradient rests on the inputs where it is larger than this
_KEPT_CHAINS = 5
_LEAST_TRUST = 0.25


@dataclass(frozen=True)
class Chains:
    """Related points, roughly from the inputs' law given a part of the event of this weight."""

    points: Floats
    log_probability: float = math.inf
    is_current: bool = True  # no later chains have gone on from these

    @property
    def ends(self) -> Floats:
        return self.points[CHAIN_LENGTH - 1 :: CHAIN_LENGTH]

    @cached_property
    def worth(self) -> float:
        """In independent hits. In many dimensions a low rank betrays slow mixing."""
        count, dimension = self.points.shape
        if dimension <= 3 or count < 2:
            return 0.16 * count
        centred = self.points[:: count // 200 + 1] - self.points.mean(axis=0)
        centred /= np.maximum(centred.std(axis=0), 1e-12)
        gram = centred @ centred.T if dimension > len(centred) else centred.T @ centred
        excess = np.sum(gram**2) / max(np.trace(gram) ** 2, 1e-12) - 1 / dimension
        return max(min(0.07 * count, 1 / max(excess, 1e-9)), 0.025 * count)

    def trust(self, log_probability: float) -> float:
        """The share of an event of this probability that the chains may stand for.

        Slow chains put their part far too low, so it counts until a round has weighed it.
        """
        return max(math.exp(min(self.log_probability + 0.5 - log_probability, 0.0)), _LEAST_TRUST)


@dataclass(frozen=True)
class Findings:
    """All points are rows in standard normal space, and all but the normals are hits."""

    leads: Floats  # from any law, so they show where the event is but not what it weighs
    design_points: Floats  # each has about a half-space of the event beyond it
    corners: Floats  # hits with as few coordinates off their medians as could be found
    normals: Floats  # unit gradients at some hits
    chains: tuple[Chains, ...] = ()
    runs: tuple[ParticleRun, ...] = ()  # of the routes that reached the event
    inflation: float = 1.0  # a standard deviation of the inputs under which the event is common

    @classmethod
    def nothing(cls, dimension: int) -> Self:
        none = np.empty((0, dimension))
        return cls(leads=none, design_points=none, corners=none, normals=none)

    def adding(self, **points: Floats) -> Self:
        """With these rows put before the ones known."""
        joined: dict[str, Any] = {
            name: np.vstack([rows, getattr(self, name)]) for name, rows in points.items()
        }
        return replace(self, **joined)

    def continued_by(self, states: Floats) -> Self:
        former = [replace(each, is_current=False) for each in self.chains[:_KEPT_CHAINS]]
        return replace(self, chains=(Chains(states), *former))

    @property
    def samples(self) -> Floats:
        return np.vstack([self.leads[:0], *(each.points for each in self.chains)])

    @property
    def has_hits(self) -> bool:
        return bool(len(self.leads) or len(self.design_points) or self.chains)

    @property
    def log_probability(self) -> float:
        """A rough figure, or ``-inf``."""
        nearest = np.square(self.design_points).sum(axis=1).min(initial=math.inf)
        return max((run.log_probability for run in self.runs), default=-nearest / 2 - 3)

    @property
    def reach(self) -> float:
        """A distance from the origin beyond which no half-space matters."""
        return min(math.sqrt(-2 * self.log_probability) + 1.5, 48.0)
