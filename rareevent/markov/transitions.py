"""The moves that a pilot has seen, from which the guide is learned."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.chain import Outcomes, Stopped

Arrays = dict[str, Any]


def work_of(output: Arrays) -> int:
    """The transitions that a task simulated."""
    return int(output["work"])


class Transitions(NamedTuple):
    """Moves of one stride each, from an origin to an end."""

    origins: Floats  # (moves, dimension)
    origin_scores: Floats
    ages: Ints  # steps from the start to the origin
    ends: Floats  # (moves, dimension)
    scores: Floats
    outcomes: Outcomes
    steps: Ints
    counts: Floats  # how many simulated moves each one stands for
    # These two are NaN where the origins were not drawn with weights.
    densities: Floats  # the chain's own density at the origin over the density sampled, to a factor
    responses: Floats  # a noisy log of the origin's value over that of its score band

    @classmethod
    def of(cls, origins: Floats, origin_scores: Floats, ages: Ints, stopped: Stopped) -> Self:
        """Moves that carry no weights."""
        unknown = np.full(len(origins), np.nan)
        return cls(origins, origin_scores, ages, *stopped, np.ones(len(origins)), unknown, unknown)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    @classmethod
    def read(cls, arrays: Arrays) -> Self:
        """The moves among a task's output."""
        return cls(*(arrays[name] for name in cls._fields))

    @property
    def size(self) -> int:
        return len(self.scores)

    def signatures(self) -> Floats:
        """A number for each origin, equal where the states are."""
        factors = np.sqrt(np.arange(self.origins.shape[1]) + 2.1)
        with np.errstate(invalid="ignore"):
            return np.einsum("ij,j->i", self.origins, factors)

    def take(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in self))

    def thinned(self, chances: Floats, rng: np.random.Generator) -> Self:
        """Each move kept with its own chance, and counted more for it."""
        rows = np.flatnonzero(rng.random(self.size) < chances)
        kept = self.take(rows)
        return kept._replace(counts=kept.counts / np.minimum(chances[rows], 1.0))
