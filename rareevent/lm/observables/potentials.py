"""Potentials that work with any observable: a user's own, and the standard ones."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.network import PAD, widened
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.observables.base import Observable, ObservableLike, Tracker, as_observable
from rareevent.lm.observables.enumeration import enumerate_values
from rareevent.runtime.description import describe


class Potential:
    """A guess at an observable's final value, from an unfinished completion.

    Define ``values``. Any guess leaves an estimate unbiased; a good one lowers its variance. At
    each step the guess is tried on the stop tokens and the ``candidates`` likeliest tokens, and
    other tokens are taken to leave it as it is. Where a few token classes determine the guess,
    override ``next_values`` instead, which is exact and far cheaper.
    """

    candidates = 16

    def values(self, prefixes: Completions, observable: Observable) -> Floats:
        """The guess for each row. The width of ``prefixes.tokens`` is the length cap."""
        raise NotImplementedError

    def next_values(
        self, step: Step, observable: Observable, max_tokens: int
    ) -> tuple[TokenClasses, Floats]:
        """Classes of the next token, and the guess after a token of each: ``(rows, classes)``."""
        prefixes, tokens = step.prefixes, self._tokens_to_try(step)
        rows, columns = np.nonzero(step.next.log_probabilities(tokens) > -np.inf)
        tried = tokens[rows, columns]
        children = prefixes.select(rows).extend(tried)
        finished = prefixes.model.is_stop[tried] | step.is_last
        current = self.values(as_completions(prefixes, max_tokens), observable)
        values = np.repeat(np.asarray(current, np.float64)[:, None], tokens.shape[1] + 1, axis=1)
        values[rows, columns + 1] = self._child_values(children, finished, observable, max_tokens)
        table = np.zeros((len(prefixes), prefixes.model.vocab_size), dtype=np.int16)
        table[rows, tried] = columns + 1
        return TokenClasses(table, values.shape[1]).choose(np.arange(len(table))), values

    def describe(self) -> Any:
        return {"name": type(self).__name__, "candidates": self.candidates}

    def _tokens_to_try(self, step: Step) -> Ints:
        stops = np.tile(step.prefixes.model.stop_tokens, (len(step.rows), 1))
        return np.hstack([stops, step.next.top(self.candidates)[0]])

    def _child_values(
        self, children: Prefixes, finished: Bools, observable: Observable, max_tokens: int
    ) -> Floats:
        values = np.empty(len(children))
        known = finished & observable.from_tokens
        if known.any():
            values[known] = observable.values(as_completions(children.select(known), max_tokens))
        if not known.all():
            unknown = as_completions(children.select(~known), max_tokens)
            values[~known] = self.values(unknown, observable)
        return values


@dataclass(eq=False)
class TextPotential(Potential):
    """A guess written as ``function(text_so_far, tokens_left)``."""

    function: Callable[[str, int], float]
    candidates: int = Potential.candidates

    def values(self, prefixes: Completions, observable: Observable) -> Floats:
        left = np.where(prefixes.stopped, 0, prefixes.tokens.shape[1] - prefixes.lengths)
        cases = list(zip(prefixes.texts, left.tolist(), strict=True))
        guesses = {case: self.function(*case) for case in dict.fromkeys(cases)}
        return np.array([guesses[case] for case in cases], dtype=np.float64)

    def describe(self) -> Any:
        return super().describe() | {"function": describe(self.function)}


class TerminalPotential(Potential):
    """Zero until the completion ends, so that only the last token is averaged."""

    def values(self, prefixes: Completions, observable: Observable) -> Floats:
        _require_tokens_alone(self, observable)
        return np.zeros(len(prefixes))

    def _tokens_to_try(self, step: Step) -> Ints:
        if step.is_last:
            return super()._tokens_to_try(step)
        return np.tile(step.prefixes.model.stop_tokens, (len(step.rows), 1))


class ObservedPrefixPotential(Potential):
    """The observable's own value on the text so far."""

    def values(self, prefixes: Completions, observable: Observable) -> Floats:
        _require_tokens_alone(self, observable)
        return observable.values(prefixes)


class OraclePotential(Potential):
    """The exact conditional mean, which leaves no variance. For models small enough to list."""

    def __init__(self) -> None:
        self._tables: dict[Any, dict[bytes, float]] = {}

    def values(self, prefixes: Completions, observable: Observable) -> Floats:
        tables = {
            origin: self._table(prefixes, origin, observable) for origin in set(prefixes.origins)
        }
        rows = zip(prefixes.origins, prefixes.tokens, prefixes.lengths, strict=True)
        return np.array([tables[origin].get(row[:end].tobytes(), 0.0) for origin, row, end in rows])

    def _tokens_to_try(self, step: Step) -> Ints:
        return np.tile(np.arange(step.next.vocab_size), (len(step.rows), 1))

    def _table(
        self, prefixes: Completions, origin: int, observable: Observable
    ) -> dict[bytes, float]:
        model, prompt = prefixes.model, prefixes.prompt_ids[origin]
        max_tokens = prefixes.tokens.shape[1]
        key = str(model.settings), prompt.tobytes(), observable, max_tokens
        if key not in self._tables:
            completions, masses, values = enumerate_values(model, prompt, observable, max_tokens)
            sums: dict[bytes, Floats] = defaultdict(lambda: np.zeros(2))
            for row, mass, value in zip(completions.tokens, masses, values, strict=True):
                for end in range(np.count_nonzero(row != PAD) + 1):
                    sums[row[:end].tobytes()] += mass * value, mass
            self._tables[key] = {prefix: total / mass for prefix, (total, mass) in sums.items()}
        return self._tables[key]


PotentialLike = Potential | Callable[[str, int], float]


def as_potential(potential: Any) -> Potential:
    if isinstance(potential, Potential):
        return potential
    if isinstance(potential, type) or not callable(potential):
        raise TypeError(
            "a potential must be an lm.Potential instance or a function of the text so far and "
            f"the number of tokens left, got {potential!r}"
        )
    return TextPotential(potential)


@dataclass(eq=False, init=False)  # so that a checkpoint notices edits to the functions in it
class WithPotential(Observable):
    """An observable with the given potential in place of its own."""

    observable: Observable
    potential: Potential

    def __init__(self, observable: ObservableLike, potential: PotentialLike) -> None:
        self.observable, self.potential = as_observable(observable), as_potential(potential)
        inner = self.observable
        if inner.labels is not None:
            raise ValueError(f"a potential guesses one number, but {inner.name} is a vector")
        self.bounds, self.from_tokens, self.models = inner.bounds, inner.from_tokens, inner.models
        self.counts_hits = inner.counts_hits and not isinstance(potential, OraclePotential)

    @property
    def name(self) -> str:
        return self.observable.name

    @property
    def settings(self) -> dict[str, Any]:
        return self.observable.settings | {"potential": self.potential}

    def values(self, completions: Completions) -> Floats:
        return self.observable.values(completions)

    def value_tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        return self.observable.value_tracker(prefixes, max_tokens)

    def tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        return _Guesses(self, prefixes, max_tokens)


class _Guesses(Tracker):
    """Starts from zero: the first increment, whose prefix has weight 1, brings in the guess."""

    def __init__(self, pair: WithPotential, prefixes: Prefixes, max_tokens: int) -> None:
        self._pair, self._max_tokens = pair, max_tokens
        self._truth = pair.value_tracker(prefixes, max_tokens)
        self._guesses = np.zeros(len(prefixes))

    def increment(self, step: Step, tokens: Ints) -> Floats:
        self._truth.observe(step, tokens)
        potential, observable = self._pair.potential, self._pair.observable
        classes, values = potential.next_values(step, observable, self._max_tokens)
        if not np.isfinite(values).all():
            raise ValueError(f"a potential must be finite, but {describe(potential)} was not")
        previous = self._guesses[step.rows]
        self._guesses[step.rows] = values[np.arange(len(tokens)), classes.of(tokens)]
        return (step.next.class_masses(classes) * (values - previous[:, None])).sum(axis=1)

    def select(self, ancestors: Ints) -> None:
        self._truth.select(ancestors)
        self._guesses = self._guesses[ancestors]

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        values = self._truth.finish(completions)[0]
        return values, values - self._guesses


def as_completions(prefixes: Prefixes, max_tokens: int) -> Completions:
    """Prefixes in the form that observables and potentials read."""
    return Completions.of(prefixes, widened(prefixes.tokens, max_tokens))


def _require_tokens_alone(potential: Potential, observable: Observable) -> None:
    if not observable.from_tokens:
        raise ValueError(
            f"{type(potential).__name__} needs an observable of the text; "
            f"{observable.name} has its own observed-prefix potential, so pass none"
        )
