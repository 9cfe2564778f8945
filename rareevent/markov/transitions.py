"""The moves that a pilot has seen, from which the guide is learned."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.steppers.loop import Outcomes
from rareevent.randomness.tilts import Slices

Arrays = dict[str, Any]


def work_of(output: Arrays) -> int:
    """The transitions that a task simulated."""
    return int(output["work"])


def joined(parts: Sequence[Any]) -> Any:
    """Named tuples of arrays, end to end."""
    return type(parts[0])(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def signatures(rows: Floats) -> Floats:
    """A number for each row, equal where the rows are."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.einsum("ij,j->i", rows, np.sqrt(np.arange(rows.shape[1]) + 2.1))


class Transitions(NamedTuple):
    """Moves of one stride each, from an origin to an end. States appear as their features."""

    origins: Floats  # (moves, dimension)
    origin_scores: Floats
    ages: Ints  # steps from the start to the origin
    origin_times: Floats
    ends: Floats  # (moves, dimension)
    scores: Floats
    outcomes: Outcomes
    steps: Ints
    times: Floats
    factors: Floats  # the weight that undoes a tilt
    tilted_draws: Ints  # -1 for an ordinary move
    tilted_uniforms: Floats
    further_factors: Floats  # the weight that undoes the tilts of its other draws
    counts: Floats  # how many simulated moves each one stands for
    # These two are NaN where the origins were not drawn with weights.
    densities: Floats  # the chain's own density at the origin over the density sampled, to a factor
    responses: Floats  # a noisy log of the origin's value over that of its score band

    @classmethod
    def read(cls, arrays: Arrays) -> Self:
        """The moves among a task's output."""
        return cls(*(arrays[name] for name in cls._fields))

    @property
    def size(self) -> int:
        return len(self.scores)

    def take(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in self))

    def ordinary(self, most: int) -> Self:
        """Up to about ``most`` of the moves that were not tilted."""
        rows = np.flatnonzero(self.tilted_draws < 0)
        return self.take(rows[:: len(rows) // most + 1])

    def thinned(self, chances: Floats, rng: np.random.Generator) -> Self:
        """Each move kept with its own chance, and counted more for it."""
        rows = np.flatnonzero(rng.random(self.size) < chances)
        kept = self.take(rows)
        return kept._replace(counts=kept.counts / np.minimum(chances[rows], 1.0))


class FoundSlices(NamedTuple):
    """Slices of the draws, each with the state at which it was found and the one it leads to."""

    slice_features: Floats
    slice_scores: Floats
    slice_ends: Floats
    slice_end_scores: Floats  # inf for a hit, -inf for a miss
    slice_draws: Ints
    slice_lows: Floats
    slice_highs: Floats

    @classmethod
    def none(cls, dimension: int) -> Self:
        states = np.empty((0, dimension)), np.empty(0)
        return cls(*states, *states, np.empty(0, np.int64), np.empty(0), np.empty(0))

    @property
    def slices(self) -> Slices:
        return Slices(self.slice_draws, self.slice_lows, self.slice_highs)
