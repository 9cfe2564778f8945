"""What is being asked of the islands."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from timeit import timeit
from typing import Any, Self

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.guided.advisers import Adviser, PotentialAdviser, ProposalAdviser
from rareevent.lm.events.guided.tail import Indicator, Tail
from rareevent.lm.observables.base import (
    Batched,
    Observable,
    ObservableLike,
    TextFunction,
    as_observable,
)
from rareevent.lm.observables.potentials import PotentialLike, as_potential
from rareevent.runtime.run import Run

_TIMED_TEXTS = 8
_SLOW_SECONDS = 2e-3  # far above any count or pattern, and far below a neural classifier


@dataclass(frozen=True, kw_only=True)
class GuidedProblem:
    """A score of the completions of one prompt."""

    start: Prefixes
    observable: Observable
    max_tokens: int
    costly: bool  # whether a score costs about as much as a completion
    advisers: tuple[Callable[[Prefixes], Adviser], ...] = ()
    settings: dict[str, Any]  # as a result records them
    passes: int = 1  # the models that read each token
    adviser_passes: int = 0  # the further ones in a guided completion

    @classmethod
    def pose(
        cls,
        model: Model,
        prompt: Prompts,
        observable: ObservableLike,
        max_tokens: int,
        proposal: Model | None,
        score_prefixes: bool | None,
    ) -> Self:
        """From a user's arguments, which are checked."""
        check_model("model", model)
        max_tokens = as_count("max_tokens", max_tokens)
        start, score = model.start(prompt, max_tokens), as_observable(observable)
        if len(start) != 1:
            raise ValueError(f"tails are estimated for one prompt at a time, got {len(start)}")
        if score.labels is not None:
            raise ValueError(f"the score must be one number, but {score.name} is a vector")
        advisers = []
        if proposal is not None:
            check_model("proposal", proposal)
            model.vocabulary.check_same(proposal.vocabulary, "proposal")
            proposal.start(prompt, max_tokens)  # checks its context window
            advisers.append(partial(ProposalAdviser, proposal))
        # Scores are batched because they are slow, as a classifier is.
        batched = isinstance(score, Batched) and not isinstance(score, TextFunction)
        costly = batched if score_prefixes is None else not score_prefixes
        return cls(
            start=start,
            observable=score,
            max_tokens=max_tokens,
            costly=costly,
            advisers=tuple(advisers),
            passes=1 + len(score.models),
            adviser_passes=int(proposal is not None),
            settings={
                "model": model,
                "prompt": prompt,
                "observable": score,
                "max_tokens": max_tokens,
                "proposal": proposal,
                "score_prefixes": score_prefixes,
            },
        )

    def with_potential(self, potential: PotentialLike, tail: Tail) -> Self:
        potential, event = as_potential(potential), Indicator(self.observable, tail)
        adviser = partial(PotentialAdviser, potential, event, self.max_tokens)
        settings = self.settings | {"potential": potential}
        return replace(self, advisers=(*self.advisers, adviser), settings=settings)

    def timed(self, tokens: Ints, run: Run) -> Self:
        """Costly after all, if a text function that was taken to be cheap is slow on these."""
        if self.settings["score_prefixes"] is not None or not isinstance(
            self.observable, TextFunction
        ):
            return self
        score, texts = self.observable, Completions.of(self.start, tokens[:_TIMED_TEXTS]).texts
        fastest = min(timeit(partial(score, [text]), number=1) for text in texts)
        return replace(self, costly=run.remember(fastest) > _SLOW_SECONDS)

    @property
    def model(self) -> Model:
        return self.start.model

    @property
    def completion_work(self) -> int:
        """The most that one plain completion can cost. Its last token is never read."""
        return self.passes * max(self.max_tokens - 1, 1)

    @property
    def batch_size(self) -> int:
        return self.model.batch_size(self.start.prompt_work + self.max_tokens)

    def probe(self, tokens: Ints) -> Floats:
        """The score of token rows that need not be completions; NaN where it has none.

        These values only steer, so a text function may fail on them.
        """
        completions = Completions.of(self.start, tokens)
        if not isinstance(self.observable, Batched):
            return np.array(self.observable.values(completions), dtype=np.float64)
        with warnings.catch_warnings(action="ignore"):
            return _score_leniently(self.observable, completions.texts)


def _score_leniently(score: Batched, texts: list[str]) -> Floats:
    try:
        return score(texts)
    except Exception:
        if len(texts) == 1:
            return np.array([np.nan])
    size = max(len(texts) // 16, 1)
    pieces = [texts[first : first + size] for first in range(0, len(texts), size)]
    return np.concatenate([_score_leniently(score, piece) for piece in pieces])
