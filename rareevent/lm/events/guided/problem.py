"""A user's question about a score of text, checked."""

import math
from dataclasses import dataclass, replace
from functools import partial
from timeit import timeit
from typing import Any, Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.model import Model, check_companion, check_model
from rareevent.lm.engine.network import widened
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.observables.base import (
    Batched,
    Observable,
    ObservableLike,
    TextFunction,
    as_floats,
    as_observable,
)
from rareevent.lm.observables.potentials import Potential, WithPotential
from rareevent.runtime.run import Run

_TIMED_TEXTS = 8
_SLOW_SECONDS = 2e-3  # far above any count or pattern, and far below a neural classifier


@dataclass(frozen=True, kw_only=True)
class TextProblem:
    """A score of the completions of some prompts."""

    start: Prefixes  # a row for each prompt
    observable: Observable
    max_tokens: int
    score_prefixes: bool | None  # None until it is known whether the score is cheap
    proposal: Model | None = None
    score_guess: Potential | None = None  # it stands in for the score on unfinished prefixes
    chance_guess: WithPotential | None = None  # of the event's indicator
    calls_per_token: float = math.inf  # of the score, that a budget allows

    @classmethod
    def checked(
        cls,
        model: Model,
        prompt: Prompts,
        observable: ObservableLike,
        max_tokens: int,
        proposal: Model | None,
        score_prefixes: bool | None,
    ) -> Self:
        check_model("model", model)
        start, score = model.start(prompt, max_tokens), as_observable(observable)
        if score.labels is not None:
            raise ValueError(f"the score must be one number, but {score.name} is a vector")
        if proposal is not None:
            check_companion("proposal", proposal, start, max_tokens)
        if score_prefixes and score.max_calls < math.inf:
            raise ValueError("a judge with max_calls cannot score every prefix")
        if score_prefixes is None and not isinstance(score, TextFunction):
            score_prefixes = not isinstance(score, Batched)  # it is batched because it is slow
        return cls(
            start=start,
            observable=score,
            max_tokens=int(max_tokens),
            score_prefixes=score_prefixes,
            proposal=proposal,
        )

    def settings(self, prompt: Prompts, score_prefixes: bool | None) -> dict[str, Any]:
        """As a result records them."""
        asked = {"model": self.model, "prompt": prompt, "observable": self.observable}
        method = {"proposal": self.proposal, "score_prefixes": score_prefixes}
        return asked | {"max_tokens": self.max_tokens} | method

    def timed(self, tokens: Ints, run: Run) -> Self:
        """With ``score_prefixes`` settled by the score's speed on these completions."""
        if self.score_prefixes is not None:
            return self
        calls = [partial(self.probe, row[None]) for row in tokens[:_TIMED_TEXTS]]
        fastest = min(timeit(call, number=1) for call in calls)
        return replace(self, score_prefixes=run.remember(fastest) <= _SLOW_SECONDS)

    @property
    def model(self) -> Model:
        return self.start.model

    @property
    def companions(self) -> list[Model]:
        """The other models that read a guided completion."""
        return [*dict.fromkeys(filter(None, [*self.observable.models, self.proposal]))]

    @property
    def can_probe(self) -> bool:
        """Whether a prefix can be scored, or guessed at, without running a model."""
        return self.observable.from_tokens or self.score_guess is not None

    @property
    def costly(self) -> bool:
        """Whether probing a prefix costs about as much as a completion."""
        return self.score_guess is None and self.score_prefixes is False

    @property
    def completion_work(self) -> int:
        """The most that one plain completion can cost. Its last token is never read."""
        return (1 + len(self.observable.models)) * max(self.max_tokens - 1, 1)

    def reading_work(self, start: Prefixes) -> int:
        """The tokens that all the models take to read these prompts."""
        return start.prompt_work + sum(start.under(each).prompt_work for each in self.companions)

    def completions(self, tokens: Ints) -> Completions:
        """Rows of tokens after the first prompt, which is near enough for what only steers."""
        return Completions.of(self.start.select([0]), tokens)

    def probe(self, tokens: Ints) -> Floats:
        """The score of token rows that need not be completions; NaN where it has none."""
        if not self.observable.from_tokens:
            return self.probe_unfinished(tokens)
        completions = self.completions(tokens)
        if isinstance(self.observable, Batched):
            return self.observable.where_defined(completions.texts)
        return as_floats(self.observable.values(completions))

    def probe_unfinished(self, tokens: Ints) -> Floats:
        """The same, or the user's guess at the score that they will end with."""
        if self.score_guess is None:
            return self.probe(tokens)
        prefixes = self.completions(widened(tokens[:, : self.max_tokens], self.max_tokens))
        guesses = as_floats(self.score_guess.values(prefixes, self.observable))
        return np.where(np.isfinite(guesses), guesses, np.nan)
