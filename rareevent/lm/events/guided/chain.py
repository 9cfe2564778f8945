"""The learned guide: a Markov chain over regimes and running scores, solved backwards.

The chain needs only single steps as data. It therefore forecasts tails far beyond any score that
was seen, and knows the chance of entering a rare regime from the model's own probabilities.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.guided.grid import Grid
from rareevent.lm.events.guided.regimes import Regimes
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.trace import STOPPED, Singles, Trace
from rareevent.lm.events.guided.transitions import Transitions, learn_transitions

_LEVEL_WEIGHT = 24.0
_SMALLEST_TAIL = 1e-250


@dataclass(frozen=True)
class Goal:
    """Reward a final score by its rarity, out to ``high`` and, if given, down to ``low``.

    At a ``sharpness`` of 1 each decade of rarity gets the same number of particles, which suits
    learning and histograms. Larger values send most of them all the way. Rarity beyond ``depth``
    earns no more. A ``strict`` goal lies just above ``high``.
    """

    high: float
    low: float | None = None
    strict: bool = False
    sharpness: float = 1.0
    depth: float = _SMALLEST_TAIL

    @property
    def ends(self) -> list[float]:
        return [self.high] if self.low is None else [self.low, self.high]

    def reward(self, grid: Grid, law: Floats) -> Floats:
        """The reward at each grid point, at most 1, where the final score has this law."""
        slack = 1e-3 if self.strict else -1e-3
        tail = self._upper_tail(law, int(np.ceil(grid.place(self.high) + slack)))
        if self.low is not None:
            aim = grid.size - 1 - int(grid.place(self.low))
            tail = np.minimum(tail, self._upper_tail(law[::-1], aim)[::-1])
        return np.maximum((tail.min() / tail) ** self.sharpness, _SMALLEST_TAIL)

    def _upper_tail(self, law: Floats, aim: int) -> Floats:
        tail = np.cumsum(law[::-1])[::-1] / law.sum() if law.any() else np.ones(len(law))
        floor = max(tail[np.clip(aim, 0, len(law) - 1)], tail[tail > 0].min(), self.depth)
        return np.maximum(tail, floor)


@dataclass(frozen=True)
class RegimeChain:
    """The reward that a prefix can expect after each move."""

    regimes: Regimes
    grid: Grid
    drift: Floats  # (max_tokens + 1,) what a prefix's length alone adds to its place
    level_weight: float  # how much its place counts in its regime
    by_move: Transitions  # a row for each regime and move
    values: Floats  # (max_tokens + 1, regimes + 1, grid); the extra regime has stopped

    @classmethod
    def fit(
        cls,
        trace: Trace,
        goal: Goal,
        running: RunningScore,
        anchor_count: int,
        rng: np.random.Generator,
    ) -> Self:
        max_tokens = running.problem.max_tokens
        grid = Grid.covering(trace, goal.ends, running.additive and running.is_plain)
        drift = np.zeros(max_tokens + 1) if running.is_plain else _drift(trace, grid, max_tokens)
        places = grid.place(trace.running) - drift[trace.positions]
        arrivals = np.where(trace.children >= 0, places[trace.children], grid.place(trace.arrivals))
        increments = arrivals - places[trace.parents]
        level_weight = 0.0 if running.additive else _LEVEL_WEIGHT / grid.size
        levels = level_weight * places
        regimes = Regimes.fit(trace, increments, levels, anchor_count, rng)
        labels = regimes.of(trace.features, trace.masses, levels, trace.anchors)
        by_move, chain = learn_transitions(trace, regimes, labels, increments, grid.size)
        # A regime is named anew at each level: this is the flat index that each state moves to.
        cells = np.arange(grid.size)
        renamed = regimes.at_levels(level_weight * cells.astype(np.float64)) * grid.size + cells
        law, roots = np.zeros(renamed.shape), trace.positions == 0
        np.add.at(law, (labels[roots], grid.nearest(places[roots])), 1 / roots.sum())
        for _ in range(max_tokens):
            moved = np.bincount(renamed.ravel(), chain.forward(law).ravel(), law.size)
            law[:] = moved.reshape(law.shape)
        values = np.tile(goal.reward(grid, law.sum(axis=0)), (max_tokens + 1, len(law), 1))
        for position in reversed(range(max_tokens)):
            values[position] = chain.backward(values[position + 1]).take(renamed)
        return cls(regimes, grid, drift, level_weight, by_move, values)

    def reward(self, scores: Floats) -> Floats:
        """The worth of finishing at these scores."""
        return self.values[-1, 0, self.grid.nearest(self.grid.place(scores))]

    def after_moves(
        self, position: int, running: Floats, features: Singles, masses: Floats, anchors: Ints
    ) -> Floats:
        """(rows, moves) expected rewards for prefixes of ``position`` tokens."""
        places = self.grid.place(running) - self.drift[position]
        regimes = self.regimes.of(features, masses, self.level_weight * places, anchors)
        return self.by_move.after(self.values[position + 1], regimes, self.grid.nearest(places))


def _drift(trace: Trace, grid: Grid, max_tokens: int) -> Floats:
    """The part of the steps that their position explains, which the chain would take for luck."""
    kept = trace.children != STOPPED
    before, moves = trace.parents[kept], trace.moves[kept]
    steps = grid.place(trace.arrivals[kept]) - grid.place(trace.running[before])
    positions = trace.positions[before]
    visits = np.maximum(np.bincount(positions, minlength=max_tokens), 1)
    by_position = np.zeros(max_tokens)
    for _ in range(3):
        by_move = np.bincount(moves, steps - by_position[positions]) / np.bincount(moves).clip(1)
        by_position = np.bincount(positions, steps - by_move[moves], max_tokens) / visits
    return np.append(-np.cumsum(by_position[::-1])[::-1], 0.0)
