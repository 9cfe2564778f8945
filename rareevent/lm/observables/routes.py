"""How an observable offers ``lm.probability`` an estimator that suits it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.runtime.run import Run
from rareevent.stats.estimate import Estimate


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


@dataclass(frozen=True, kw_only=True)
class Event:
    """The observable lies in ``tail``, in a completion of one of the prompts."""

    start: Prefixes  # a row for each prompt; of a long list, for some
    tail: Tail
    max_tokens: int
    budget: int  # tokens for all the prompts, less those of reading them


@dataclass(frozen=True)
class Route:
    """An estimator of an event's probability, with all that it shares between prompts frozen.

    ``estimate(start, budget, run)`` takes a start of one prompt. It is unbiased, and each call
    draws afresh, so that a set of prompts can call it several times for each. Neither ``budget``
    nor the result's ``work`` counts the prompt's own tokens. The result may have ``examples``.
    """

    estimate: Callable[[Prefixes, int, Run], Estimate]
    least_budget: int
