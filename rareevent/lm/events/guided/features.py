"""What is known about a prefix, as numbers from which its regime is read."""

from functools import cache

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.events.guided.moves import Menu
from rareevent.lm.events.guided.trace import Singles
from rareevent.lm.events.guided.vocabulary import SMALL_VOCABULARY

_HIDDEN_WIDTH = 128
_FAST, _SLOW = 0.3, 0.08  # rates of the running averages


class FeatureMemory:
    """Running averages for each row of a batch. ``unit`` is a typical change in the score."""

    def __init__(self, rows: int, move_count: int, unit: float) -> None:
        self._unit = unit
        self._outlook = np.zeros((rows, 2 + move_count), np.float32)
        self._gains = np.zeros((rows, 3), np.float32)  # the last, and its fast and slow averages

    def features(self, rows: Ints, position: int, menu: Menu, next_tokens: NextTokens) -> Singles:
        """Take in a step. The first two columns are averages of looping and of entropy."""
        now = np.column_stack([menu.continuation, next_tokens.entropy(), menu.masses])
        self._outlook[rows] += (_FAST if position else 1.0) * (now - self._outlook[rows])
        columns = [
            self._outlook[rows],
            now[:, :2],
            np.sqrt(menu.masses),
            self._gains[rows],
            np.log1p(menu.matched),
            np.full(len(rows), 1 / (position + 1)),
        ]
        # The masses of a small vocabulary are the whole distribution already.
        if next_tokens.vocab_size > SMALL_VOCABULARY:
            columns.append(_narrow(next_tokens.hidden()))
        return np.column_stack([column.astype(np.float32, copy=False) for column in columns])

    def add_gains(self, rows: Ints, gains: Floats) -> None:
        bounded = 3 * np.arcsinh(gains[:, None] / (3 * self._unit))
        self._gains[rows] += np.array([1.0, _FAST, _SLOW]) * (bounded - self._gains[rows])

    def select(self, ancestors: Ints) -> None:
        self._outlook, self._gains = self._outlook[ancestors], self._gains[ancestors]


def _narrow(hidden: Singles) -> Singles:
    return hidden if hidden.shape[1] <= _HIDDEN_WIDTH else hidden @ _projection(hidden.shape[1])


@cache
def _projection(width: int) -> Singles:
    """A fixed random projection, the same in every process."""
    matrix = np.random.default_rng(0).standard_normal((width, _HIDDEN_WIDTH), np.float32)
    return matrix / np.float32(np.sqrt(width))
