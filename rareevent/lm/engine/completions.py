"""Finished completions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.network import PAD
from rareevent.lm.engine.prefixes import Prefixes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Completions:
    """A batch of completions. A stop token counts in the length but is no part of the text."""

    model: Model
    prompt_ids: list[Ints]
    origins: Ints  # the prompt of each row
    tokens: Ints  # (rows, max_tokens), padded on the right with -1
    # Under the model's law, for the tokens that the decode loop drew; 0 elsewhere.
    token_log_probabilities: Floats
    work: int = 0
    prefixes: Prefixes | None = None

    @classmethod
    def of(cls, start: Prefixes, tokens: ArrayLike) -> Self:
        """Stored token ids, padded with -1, after one prompt or after each row of ``start``."""
        ids = np.asarray(tokens, dtype=np.int64)
        return cls(
            model=start.model,
            prompt_ids=start.prompt_ids,
            origins=np.broadcast_to(start.origins, len(ids)),
            tokens=ids,
            token_log_probabilities=np.zeros(ids.shape),
        )

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def lengths(self) -> Ints:
        return (self.tokens != PAD).sum(axis=1)

    @cached_property
    def stopped(self) -> Bools:
        """Whether each ended on a stop token, rather than at the cap."""
        stopped = self.lengths > 0
        stopped[stopped] = self.model.is_stop[self.tokens[stopped, self.lengths[stopped] - 1]]
        return stopped

    @cached_property
    def texts(self) -> list[str]:
        return self.model.vocabulary.texts(self.tokens, self.lengths - self.stopped)
