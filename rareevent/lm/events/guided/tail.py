"""One tail of a score."""

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.engine.completions import Completions
from rareevent.lm.observables.base import Observable
from rareevent.lm.observables.routes import Tail as Tail


class Indicator(Observable):
    """1 where a score lies in a tail, and 0 elsewhere: what a potential of the event guesses."""

    def __init__(self, score: Observable, tail: Tail) -> None:
        self.score, self.tail, self.from_tokens = score, tail, score.from_tokens

    def values(self, completions: Completions) -> Floats:
        return self.tail(self.score.values(completions)).astype(np.float64)
