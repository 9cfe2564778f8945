"""The question put to a chain, and the advance of its paths on stratified or tilted draws."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.chain import Chain
from rareevent.markov.steppers.loop import States, Stopped
from rareevent.randomness.tilts import STRATIFIED_ENTRIES, Tilt, stratified, tilted

LONGEST_TAPES = 2_000_000  # numbers held at once


class Children(NamedTuple):
    """The ends of a batch of moves. Without a tilt there is one for each path, and no more."""

    stopped: Stopped
    most_draws: int
    paths: Ints | None = None
    factors: Floats | None = None
    tilted_draws: Ints | None = None
    tilted_uniforms: Floats | None = None
    further_factors: Floats | None = None

    def tilt_columns(self) -> tuple[Any, ...]:
        """The last four fields, with those of an ordinary move where there was no tilt."""
        ones = np.ones(len(self.stopped.scores))
        return (ones, np.full(len(ones), -1), ones, ones) if self.paths is None else self[3:]


@dataclass(frozen=True)
class HittingProblem:
    """A chain, and the limits on its paths."""

    chain: Chain
    threshold: float
    max_steps: int | None
    patience: int  # the longest paths that the budget can follow in numbers

    @property
    def limit(self) -> float:
        return math.inf if self.max_steps is None else self.max_steps

    def advance(
        self,
        states: States,
        parents: Ints,
        steps: int,
        draws: int | Tilt,
        rng: np.random.Generator,
        contexts: Ints | None = None,
        replicate_ends: Ints | None = None,
        **options: Any,
    ) -> Children:
        """Move on from ``states[parents]``: under a tilt, or stratifying that many draws a step."""
        contexts = np.zeros(len(parents), np.int64) if contexts is None else contexts
        ends = np.array([len(parents)]) if replicate_ends is None else replicate_ends
        options |= {"threshold": self.threshold}
        if not isinstance(draws, Tilt):
            width = steps * draws
            tape = stratified(contexts, ends, width if width <= STRATIFIED_ENTRIES else 0, rng)
            return Children(
                *self.chain.advance(states, steps, rng, parents=parents, tape=tape, **options)
            )
        size, parts = paths_at_once(draws, steps), []
        options["reuse"] = options.get("reuse", False) and size >= len(parents)
        for first in range(0, len(parents), size):
            some = contexts[first : first + size]
            tapes = tilted(draws, some, np.clip(ends - first, 0, len(some)), steps, rng)
            paths = tapes.paths + first
            advanced = self.chain.advance(
                states, steps, rng, parents=parents[paths], tape=tapes.uniforms, **options
            )
            parts.append(Children._make([*advanced, paths, *tapes[2:]]))
        if len(parts) == 1:
            return parts[0]
        stopped, most_draws, *columns = zip(*parts, strict=True)
        joined = Stopped(*map(np.concatenate, zip(*stopped, strict=True)))
        return Children(joined, max(most_draws), *map(np.concatenate, columns))


def paths_at_once(tilt: Tilt, steps: int) -> int:
    """Each such batch may get one child more than its share."""
    return max(LONGEST_TAPES // (steps * int(tilt.strata.group_draws[-1])), 1)
