"""How long a completion is, and whether the cap cut it short."""

import math

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.engine.completions import Completions
from rareevent.lm.observables.base import Observable


class Length(Observable):
    """The number of tokens in the completion, its stop token included."""

    bounds = (1.0, math.inf)

    def values(self, completions: Completions) -> Floats:
        return completions.lengths.astype(np.float64)


class Capped(Observable):
    """1 if the completion reached ``max_tokens`` without stopping, and otherwise 0."""

    bounds = (0.0, 1.0)
    counts_hits = True

    def values(self, completions: Completions) -> Floats:
        return 1.0 - completions.stopped
