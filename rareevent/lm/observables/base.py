"""What is measured on a completion, and the potential that comes with it."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from rareevent.arguments import check_callable
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Hook, Step
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.observables.routes import Event, Route
from rareevent.runtime.description import describe
from rareevent.runtime.run import Run


class Observable:
    """A number, or a vector of them, that each completion has.

    Defining ``values`` is enough. Override ``tracker`` to bring a potential.
    """

    labels: tuple[str, ...] | None = None  # of the components, if it is a vector
    counts_hits = False  # whether it is a count or an event, which plain sampling may never see
    bounds = (-math.inf, math.inf)
    from_tokens = True  # whether ``values`` needs no pass through a model
    models: tuple[Model, ...] = ()  # other models that it runs
    max_calls: float = math.inf  # the most texts that one run may have it score
    # Set where it is a sum over tokens, divided by the length to this power.
    length_power: float | None = None

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def settings(self) -> dict[str, Any]:
        """What defines it, as a result records it."""
        return {}

    def describe(self) -> dict[str, Any]:
        return {"name": self.name} | self.settings

    def values(self, completions: Completions) -> Floats:
        """The true values: ``(rows,)``, or ``(rows, labels)``."""
        raise NotImplementedError

    def checked_values(self, completions: Completions) -> Floats:
        """The values of real completions, each of which must have one."""
        values = as_floats(self.values(completions))
        if np.isnan(values).any():
            raise self._no_value(completions.texts[np.argwhere(np.isnan(values))[0, 0]])
        return values

    def tracker(self, prefixes: Prefixes, max_tokens: int) -> "Tracker":
        """The potential, ready to follow a batch that starts from ``prefixes``."""
        return self.value_tracker(prefixes, max_tokens)

    def value_tracker(self, prefixes: Prefixes, max_tokens: int) -> "Tracker":
        """A tracker that does no more than the true values need."""
        return _ValuesAlone(self)

    def prepare(
        self, start: Prefixes, max_tokens: int, samples: int, run: Run
    ) -> "tuple[Observable, int]":
        """The observable with anything that it fits now frozen, and the tokens that this took."""
        return self, 0

    def route(self, event: Event, run: Run) -> tuple[Route | None, int]:
        """Its own estimator of ``event``, or None for the general one; and the tokens spent."""
        return None, 0

    def token_classes(self, prefixes: Prefixes) -> TokenClasses | None:
        """The classes of next token that decide its change, if it knows them."""
        return None

    def _no_value(self, text: str) -> ValueError:
        return ValueError(
            f"{self.name} gave NaN for {text!r}, or masked it; it must score every completion"
        )


class Tracker(Hook):
    """A potential that follows one batch through the decode loop.

    The potential estimator of a completion is ``initial``, plus the expected increment at each
    of its prefixes, plus the remainder that the realised increments leave unexplained.
    """

    initial: float | Floats = 0.0  # the potential of the empty prefix
    running: Floats | None = None  # for a sum over tokens: each row's value so far

    def increment(self, step: Step, tokens: Ints) -> Floats | None:
        """The expected change of the potential over this step, for ``step.rows``.

        It must not depend on ``tokens``, which are given to update the tracker.
        """
        return None

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        """The true values, and what is left of them after ``initial`` and realised increments."""
        raise NotImplementedError

    def observe(self, step: Step, tokens: Ints) -> None:
        self.increment(step, tokens)


class _ValuesAlone(Tracker):
    def __init__(self, observable: Observable) -> None:
        self._observable = observable

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        values = self._observable.checked_values(completions)
        return values, values


class Batched(Observable):
    """A scorer that takes a list of texts and returns a number for each, such as a classifier."""

    def __init__(self, function: Callable[[list[str]], ArrayLike]) -> None:
        check_callable("the scorer", function)
        self.function = function

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def settings(self) -> dict[str, Any]:
        return {"function": describe(self.function)}

    def values(self, completions: Completions) -> Floats:
        return self(completions.texts)

    def __call__(self, texts: Sequence[str]) -> Floats:
        """The score of each text. Equal texts are scored once."""
        scores = self._of_any(texts, self._scores)
        if np.isnan(scores).any():
            raise self._no_value(texts[int(np.isnan(scores).argmax())])
        return scores

    def where_defined(self, texts: Sequence[str]) -> Floats:
        """The same for texts that need not be completions, so that a failure is only NaN."""
        with warnings.catch_warnings(action="ignore"):
            return self._of_any(texts, self._scores_or_nan)

    def _of_any(self, texts: Sequence[str], score: Callable[[list[str]], Floats]) -> Floats:
        places = dict(zip(dict.fromkeys(texts), itertools.count()))
        rows = np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))
        return score(list(places))[rows] if places else np.empty(0)

    def _output(self, texts: list[str]) -> Any:
        return self.function(texts)

    def _scores(self, texts: list[str]) -> Floats:
        output = self._output(texts)
        if isinstance(output, torch.Tensor):
            output = output.detach().double().cpu()
        kinds = set(map(type, output)) if isinstance(output, list | tuple) else set()
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            output = [math.nan if np.ma.is_masked(each) else each for each in output]
        scores = np.asanyarray(output)
        if scores.dtype.kind not in "biuf" or scores.shape not in {(len(texts),), (len(texts), 1)}:
            raise TypeError(
                f"{self.name} must give one number for each text, but for {len(texts)} texts "
                f"it gave {output!r:.80}"
            )
        return as_floats(scores).reshape(-1)

    def _scores_or_nan(self, texts: list[str]) -> Floats:
        try:
            return self._scores(texts)
        except Exception:
            if len(texts) == 1:
                return np.array([np.nan])
        size = max(len(texts) // 16, 1)
        pieces = [texts[first : first + size] for first in range(0, len(texts), size)]
        return np.concatenate([self._scores_or_nan(piece) for piece in pieces])


class TextFunction(Batched):
    """A function from one completion's text to a number."""

    def __init__(self, function: Callable[[str], float]) -> None:
        self.function: Callable[[Any], Any] = function

    def _output(self, texts: list[str]) -> Any:
        return [self.function(text) for text in texts]


ObservableLike = Observable | Callable[[str], float]


def as_floats(values: Any) -> Floats:
    """With NaN for what is masked."""
    return np.ma.filled(np.asanyarray(values, dtype=np.float64), np.nan)


def as_observable(observable: Any) -> Observable:
    if isinstance(observable, Observable):
        return observable
    if isinstance(observable, type) and issubclass(observable, Observable):
        raise TypeError(f"the observable must be an instance: write {observable.__name__}(...)")
    if not callable(observable):
        hint = "; to count a phrase, write lm.Count(phrase)" if isinstance(observable, str) else ""
        raise TypeError(
            "the observable must be one of lm's, such as lm.Entropy(), or a function of the "
            f"completion's text, got {type(observable).__name__}{hint}"
        )
    return TextFunction(observable)
