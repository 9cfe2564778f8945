"""Proposals for Markov chains that are reversible for the standard normal law, and their tuning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.smc.draws import standard_normals
from rareevent.smc.levels import crank_nicolson
from rareevent.static.normal_space.normal_problem import Move, NormalProblem

_AIMED_ACCEPTANCE = 0.35
_STEP, _REDRAW, _JUMP = range(3)  # the kinds of proposal; each further jump counts on from the last


def swap(points: Floats, rng: np.random.Generator) -> Floats:
    """Exchange one of the most extreme coordinates with another: a failure moves on.

    The other is as often near as far, since like parts tend to be listed together.
    """
    count, dimension = points.shape
    rows, ranks = np.arange(count), min(dimension, 16)
    signs = np.where(rng.random((count, 1)) < 0.65, -1, 1)
    order = np.argsort(signs * points, axis=1)[:, :ranks]
    extreme = order[rows, (ranks ** rng.random(count)).astype(np.int64) - 1]
    distances = ((dimension + 1) ** rng.random(count)).astype(np.int64)
    other = (extreme + np.where(rng.random(count) < 0.5, distances, -distances)) % dimension
    swapped = points.copy()
    swapped[rows, extreme], swapped[rows, other] = points[rows, other], points[rows, extreme]
    return swapped


def roll(points: Floats, rng: np.random.Generator) -> Floats:
    """Shift the coordinates round, as in time, or from one subsystem to the next."""
    count, dimension = points.shape
    columns = (np.arange(dimension) + rng.integers(dimension, size=(count, 1))) % dimension
    return np.take_along_axis(points, columns, axis=1)


def shuffle(points: Floats, rng: np.random.Generator) -> Floats:
    return rng.permuted(points, axis=1)


def mirror(points: Floats, rng: np.random.Generator) -> Floats:
    return -points


def turn(values: int, points: Floats, rng: np.random.Generator) -> Floats:
    """Move every input round its range by the same number of steps, as for labels or phases."""
    shifts = rng.integers(1, values, size=(len(points), 1)) / values
    return special.ndtri(np.clip((special.ndtr(points) + shifts) % 1, 1e-300, 1 - 1e-16))


def symmetries(problem: NormalProblem) -> tuple[Move, ...]:
    """Jumps that keep the inputs' law, and often keep an event that repeats its parts."""
    values = problem.steps.edges.shape[1] - 1
    return (
        swap,
        swap,
        swap,
        swap,
        roll,
        shuffle,
        mirror,
        partial(turn, values if values > 2 else 12),
    )


@dataclass(frozen=True)
class Kernel:
    """A mixture of local moves, and of ``jumps`` that may cross to another mode.

    A local move is a Crank-Nicolson step, or redraws a share of the coordinates. A jump is tried
    the more the oftener it is accepted, and one that always is comes with a local move for free.
    """

    jumps: Sequence[Move]
    acceptances: Floats  # of each kind on its own, lately
    jump_share: float  # the most that all jumps may take
    step: float = 0.6
    redrawn: float = 0.3

    @classmethod
    def untuned(cls, problem: NormalProblem, jumps: Sequence[Move]) -> Self:
        """A local move seldom changes a discrete input, so those need more jumps."""
        acceptances = np.array([_AIMED_ACCEPTANCE] * _JUMP + [0.1] * len(jumps))
        return cls(jumps, acceptances, 0.5 + 0.45 * len(problem.step_edges) / problem.dimension)

    def propose(self, points: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """New points, and the kind of move that alone made each; -1 for two together."""
        count, dimension = points.shape
        useful = np.clip(4 * self.acceptances, 0.1, 1)
        chances = useful[_JUMP:] * self.jump_share / max(len(self.jumps), 1)
        jump, local, together = rng.random((3, count))
        jumps = np.searchsorted(np.cumsum(chances), jump)
        kinds = np.where(local < 0.35 * useful[_REDRAW], _REDRAW, _STEP)
        proposals = points.copy()
        for index, move in enumerate(self.jumps):
            if len(rows := np.flatnonzero(jumps == index)):
                proposals[rows] = move(points[rows], rng)
        alone = together > np.append(0.9 * self.acceptances[_JUMP:], 1.0)[jumps]
        rows = np.flatnonzero((kinds == _STEP) & ~alone)
        steps = np.minimum(self.step * 2 ** rng.uniform(-1, 1, (len(rows), 1)), 1)
        proposals[rows] = crank_nicolson(proposals[rows], steps, rng)
        rows = np.flatnonzero((kinds == _REDRAW) & ~alone)
        chosen = rng.random((len(rows), dimension)) < self.redrawn
        chosen[np.arange(len(rows)), rng.integers(dimension, size=len(rows))] = True
        places, columns = np.nonzero(chosen)
        proposals[rows[places], columns] = standard_normals(len(columns), rng)
        return proposals, np.where(jumps == len(self.jumps), kinds, alone * (_JUMP + jumps + 1) - 1)

    def tuned(self, kinds: Ints, accepted: Bools) -> Self:
        size = len(self.acceptances) + 1
        tried, taken = (np.bincount(kinds + 1, each, size)[1:] for each in (None, accepted))
        surplus = (taken - _AIMED_ACCEPTANCE * tried) / (tried + 3)
        return replace(
            self,
            acceptances=(15 * self.acceptances + taken) / (15 + tried),
            step=min(max(self.step * math.exp(1.5 * surplus[_STEP]), 1e-14), 1.0),
            redrawn=min(max(self.redrawn * math.exp(1.5 * surplus[_REDRAW]), 1e-4), 1.0),
        )
