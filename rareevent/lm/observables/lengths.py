"""How long a completion is, and whether the cap cut it short."""

import math

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.stop_strings import ends_stop_string
from rareevent.lm.observables.base import Observable


class Length(Observable):
    """The number of tokens in the completion, its stop token or stop string included."""

    bounds = (1.0, math.inf)

    def values(self, completions: Completions) -> Floats:
        lengths = completions.lengths
        # The stop token that the law puts after a stop string is none of the model's.
        is_forced = completions.stopped & _ends_stop_string(completions, lengths - 1)
        return (lengths - is_forced).astype(np.float64)


class Capped(Observable):
    """1 if the completion reached ``max_tokens`` without stopping, and otherwise 0."""

    bounds = (0.0, 1.0)
    counts_hits = True

    def values(self, completions: Completions) -> Floats:
        ended = completions.stopped | _ends_stop_string(completions, completions.lengths)
        return np.where(ended, 0.0, 1.0)


def _ends_stop_string(completions: Completions, lengths: Ints) -> Bools:
    if not completions.model.law.stop_strings:
        return np.zeros(len(completions), dtype=bool)
    start = Prefixes.empty(completions.model, completions.prompt_ids).select(completions.origins)
    return ends_stop_string(start.extend(completions.tokens).truncate(lengths.clip(0)))
