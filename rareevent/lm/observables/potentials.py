"""Potentials that work with any observable: a user's own, and the standard ones."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from rareevent.arguments import check_choice
from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.network import PAD, widened
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.observables.base import (
    Observable,
    ObservableLike,
    Tracker,
    as_floats,
    as_observable,
)
from rareevent.lm.observables.enumeration import enumerate_values
from rareevent.runtime.description import describe

Guessed = Literal["score", "chance"]


@dataclass(frozen=True)
class NextGuesses:
    """A potential after each kind of next token. The kinds are classes, or listed tokens."""

    masses: Floats  # (rows, kinds)
    values: Floats  # (rows, kinds)
    classes: TokenClasses | None = None
    listed: Ints | None = None  # (rows, kinds - 1); the last kind is every other token

    def kinds(self, tokens: Ints) -> Ints:
        if self.classes is not None:
            return self.classes.of(tokens)
        assert self.listed is not None
        return (np.column_stack([self.listed, tokens]) == tokens[:, None]).argmax(axis=1)

    def after(self, tokens: Ints) -> Floats:
        return self.values[np.arange(len(tokens)), self.kinds(tokens)]

    def select(self, rows: Ints) -> "NextGuesses":
        classes = self.classes and self.classes.choose(self.classes.choice(len(self.masses))[rows])
        listed = None if self.listed is None else self.listed[rows]
        return NextGuesses(self.masses[rows], self.values[rows], classes, listed)


class Potential:
    """A guess, from an unfinished completion, at its final score or at an event's chance.

    Define ``values``, and set ``guesses`` to ``"score"`` or ``"chance"``. Left as None, it is taken
    for the one that its values lie nearer to. Any guess leaves an estimate unbiased; a good one
    lowers its variance. At each step the guess is tried on the stop tokens and the ``candidates``
    likeliest tokens, and other tokens are taken to leave it as it is. Where a few token classes
    determine the guess, define ``next_values`` too, which is exact and far cheaper.
    """

    guesses: Guessed | None = None
    candidates = 16

    def values(self, prefixes: Completions, observable: Observable) -> Floats:
        """The guess for each row. The width of ``prefixes.tokens`` is the length cap."""
        raise NotImplementedError

    def next_values(
        self, step: Step, observable: Observable, max_tokens: int
    ) -> tuple[TokenClasses, Floats] | None:
        """Classes of the next token, and the guess after a token of each: ``(rows, classes)``."""
        return None

    def look_ahead(self, step: Step, observable: Observable) -> NextGuesses:
        if (by_class := self.next_values(step, observable, step.max_tokens)) is not None:
            masses = step.next.class_masses(by_class[0])
            return NextGuesses(masses, as_floats(by_class[1]), classes=by_class[0])
        prefixes, listed = step.prefixes, np.sort(self._tokens_to_try(step), axis=1)
        masses = np.exp(step.next.log_probabilities(listed))
        masses[:, 1:] *= listed[:, 1:] != listed[:, :-1]
        rows, columns = np.nonzero(masses)
        children = prefixes.select(rows).extend(listed[rows, columns])
        finished = prefixes.model.is_stop[listed[rows, columns]] | step.is_last
        current = as_floats(self.values(as_completions(prefixes, step.max_tokens), observable))
        values = np.repeat(current[:, None], listed.shape[1] + 1, axis=1)
        values[rows, columns] = self._child_values(children, finished, observable, step.max_tokens)
        others = np.maximum(1 - masses.sum(axis=1), 0)
        others *= np.count_nonzero(masses, axis=1) < step.next.vocab_size  # else it is rounding
        return NextGuesses(np.column_stack([masses, others]), values, listed=listed)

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
            ended = as_completions(children.select(known), max_tokens)
            values[known] = observable.checked_values(ended)
        if not known.all():
            unknown = as_completions(children.select(~known), max_tokens)
            values[~known] = as_floats(self.values(unknown, observable))
        return values


@dataclass(eq=False)
class TextPotential(Potential):
    """A guess written as ``function(text_so_far, tokens_left)``."""

    function: Callable[[str, int], float]
    candidates: int = Potential.candidates
    guesses: Guessed | None = None

    def __post_init__(self) -> None:
        if self.guesses is not None:
            check_choice("guesses", self.guesses, get_args(Guessed))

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
        return observable.checked_values(prefixes)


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


class WithPotential(Observable):
    """An observable with the given potential in place of its own."""

    def __init__(self, observable: ObservableLike, potential: PotentialLike) -> None:
        self.observable, self.potential = as_observable(observable), as_potential(potential)
        inner = self.observable
        if inner.labels is not None:
            raise ValueError(f"a potential guesses one number, but {inner.name} is a vector")
        self.bounds, self.from_tokens, self.models = inner.bounds, inner.from_tokens, inner.models
        self.max_calls = inner.max_calls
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
        self._pair = pair
        self._truth = pair.value_tracker(prefixes, max_tokens)
        self._guesses = np.zeros(len(prefixes))

    def increment(self, step: Step, tokens: Ints) -> Floats:
        self._truth.observe(step, tokens)
        potential, observable = self._pair.potential, self._pair.observable
        ahead = potential.look_ahead(step, observable)
        if not np.isfinite(ahead.values).all():
            raise ValueError(f"a potential must be finite, but {describe(potential)} was not")
        previous = self._guesses[step.rows]
        self._guesses[step.rows] = ahead.after(tokens)
        return (ahead.masses * (ahead.values - previous[:, None])).sum(axis=1)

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
