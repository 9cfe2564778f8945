"""One tail of a score."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.lm.engine.completions import Completions
from rareevent.lm.observables.base import Observable


@dataclass(frozen=True)
class Tail:
    """The scores for which ``sign * score`` reaches, or strictly passes, ``sign * threshold``."""

    threshold: float
    sign: float
    strict: bool = False

    def __call__(self, scores: Floats) -> Bools:
        beyond = np.greater if self.strict else np.greater_equal
        return beyond(self.sign * scores, self.sign * self.threshold)

    def opposite(self) -> Self:
        return type(self)(self.threshold, -self.sign, not self.strict)


class Indicator(Observable):
    """1 where a score lies in a tail, and 0 elsewhere: what a potential of the event guesses."""

    def __init__(self, score: Observable, tail: Tail) -> None:
        self.score, self.tail, self.from_tokens = score, tail, score.from_tokens

    def values(self, completions: Completions) -> Floats:
        return self.tail(self.score.values(completions)).astype(np.float64)
