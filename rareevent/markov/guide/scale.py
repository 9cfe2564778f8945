"""A scale for scores that depends on their order alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.steppers.loop import CEMETERY
from rareevent.markov.transitions import Transitions

MOST_MOVES, STRETCHES, ROUNDS = 6_000, 32, 3


@dataclass(frozen=True)
class ScoreScale:
    """Heights on which a typical move is about equally long everywhere."""

    scores: Floats  # distinct, ascending
    heights: Floats

    @classmethod
    def fit(cls, sample: Transitions) -> Self:
        moves = sample.ordinary(MOST_MOVES)
        scores, origins = np.unique(moves.origin_scores, return_inverse=True)
        ends = np.minimum(scores.searchsorted(moves.scores), len(scores) - 1)
        moved = (moves.outcomes == CEMETERY) & (ends != origins)
        origins, ends = origins[moved], ends[moved]
        stretches = np.arange(len(scores)) * STRETCHES // max(len(scores), 8 * STRETCHES)
        counts, gaps = np.bincount(stretches[origins], minlength=STRETCHES), np.ones(len(scores))
        for _ in range(ROUNDS if len(origins) else 0):
            heights = np.cumsum(gaps)
            lengths = np.abs(heights[ends] - heights[origins])
            sums = np.bincount(stretches[origins], lengths, STRETCHES)
            gaps /= ((sums + 3 * lengths.mean()) / (counts + 3))[stretches]
        return cls(scores, np.cumsum(gaps))

    def __call__(self, scores: Floats) -> Floats:
        return self.heights.take(self.scores.searchsorted(scores), mode="clip")
