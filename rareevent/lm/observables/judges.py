"""A scorer so slow or dear that its calls are counted."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.lm.observables.base import Batched

_FEWEST_CALLS = 10


class Judge(Batched):
    """A scorer of lists of texts, such as a judge model, that is never asked twice about one.

    Each run asks it about at most ``max_calls`` texts, and says how many in its summary.
    ``calls`` counts them over all runs, and ``verdicts`` holds the answers by text. A run with a
    judge stays in one process, whatever its ``n_jobs``, so that nothing is asked behind its back.
    """

    def __init__(
        self, function: Callable[[list[str]], ArrayLike], max_calls: int | None = None
    ) -> None:
        super().__init__(function)
        if max_calls is not None:
            self.max_calls = as_count("max_calls", max_calls, at_least=_FEWEST_CALLS)
        self.calls = 0
        self.verdicts: dict[str, float] = {}
        self.last_call = math.inf  # that the present run may make

    def _scores(self, texts: list[str]) -> Floats:
        if new := [text for text in texts if text not in self.verdicts]:
            if self.calls + len(new) > self.last_call:
                raise ValueError(
                    f"this run needs more than the {self.max_calls:,} calls that {self.name} "
                    "allows; raise max_calls. The judge keeps the verdicts that it has given"
                )
            self.calls += len(new)
            self.verdicts.update(zip(new, super()._scores(new).tolist(), strict=True))
        return np.array([self.verdicts[text] for text in texts])

    def _scores_or_nan(self, texts: list[str]) -> Floats:
        try:
            return self._scores(texts)
        except Exception:  # finding the text at fault would ask about the others again
            return np.array([self.verdicts.get(text, np.nan) for text in texts])
