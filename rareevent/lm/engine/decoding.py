"""The one decode loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.network import PAD, widened
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prefixes import Meter, Prefixes


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """The unfinished rows of a batch, just before each draws its next token."""

    max_tokens: int
    rows: Ints  # their places in the whole batch
    prefixes: Prefixes
    next: NextTokens
    rng: np.random.Generator
    _companions: dict[Model, Prefixes]

    @property
    def positions(self) -> Ints:
        """Where each row's next token goes."""
        return self.prefixes.lengths

    @cached_property
    def position(self) -> int:
        """The same as one number, for hooks that need rows of one length."""
        if np.ptp(self.positions):
            raise ValueError("this hook needs unfinished prefixes of one length")
        return int(self.positions[0])

    @property
    def is_last(self) -> bool:
        return self.position == self.max_tokens - 1

    def next_under(self, model: Model) -> NextTokens:
        """The next tokens under another model, which reads the batch once for all who ask."""
        if model not in self._companions:
            self._companions[model] = self.prefixes.under(model)
        return self._companions[model].next_tokens()


class Hook:
    """Something that follows the decode loop, and may steer it. Override what you need."""

    def ancestors(self, step: Step) -> Ints | None:
        """The rows of the whole batch, finished or not, that go on; asked before the draw."""
        return None

    def select(self, ancestors: Ints) -> None:
        """Follow a resampling of the batch."""

    def draw(self, step: Step) -> Ints | None:
        """The next tokens, or None to leave the draw to a later hook or to the model."""
        return None

    def observe(self, step: Step, tokens: Ints) -> None:
        """See the tokens that were drawn."""

    def halts(self, step: Step) -> Bools | bool:
        """Which of the step's rows go no further than the token just observed."""
        return False


class Forced(Hook):
    """Makes the loop read given completions, ``(rows, width)``, instead of drawing them."""

    def __init__(self, tokens: Ints) -> None:
        self._tokens = tokens

    def draw(self, step: Step) -> Ints:
        return self._tokens[step.rows, step.positions]

    def select(self, ancestors: Ints) -> None:
        self._tokens = self._tokens[ancestors]


def decode(
    prefixes: Prefixes,
    max_tokens: int,
    rng: np.random.Generator,
    hooks: Sequence[Hook] = (),
    keep_prefixes: bool = False,
    *,
    only: Bools | bool = True,
    at_once: int | None = None,
) -> Completions:
    """Continue each prefix, of any length, until a stop token or until it has ``max_tokens``.

    Rows outside ``only`` stay as they are. With ``at_once``, that many rows are taken to their
    ends before the next begin. The result's ``work`` counts every position that the loop or a
    hook put through a model.
    """
    batch = _Batch(prefixes, max_tokens, keep_prefixes, only)
    while batch.fill(at_once):
        _take_step(batch, rng, hooks)
    return batch.completions()


def _take_step(batch: "_Batch", rng: np.random.Generator, hooks: Sequence[Hook]) -> None:
    step = batch.step(rng)
    for hook in hooks:
        if (ancestors := hook.ancestors(step)) is not None:
            batch.resample(ancestors)
            for follower in hooks:
                follower.select(ancestors)
            if not len(batch.rows):
                return
            step = batch.step(rng)
    tokens = next((drawn for hook in hooks if (drawn := hook.draw(step)) is not None), None)
    if tokens is None:
        tokens = step.next.draw(rng.random(len(step.rows)))
    for hook in hooks:
        hook.observe(step, tokens)
    halted = np.zeros(len(tokens), dtype=bool)
    for hook in hooks:
        halted |= hook.halts(step)
    batch.advance(step, tokens, halted)


class _Batch:
    """The rows of one run of the loop: waiting, live and finished, and a record of all."""

    def __init__(
        self, prefixes: Prefixes, max_tokens: int, keep_prefixes: bool, only: Bools | bool
    ) -> None:
        self._meter = Meter(outer=prefixes.meter)
        self._is_stop = prefixes.model.is_stop
        self._max_tokens, self._keep_prefixes = max_tokens, keep_prefixes
        self.origins = prefixes.origins
        self.tokens = widened(prefixes.tokens[:, :max_tokens], max_tokens)
        self.log_probabilities = np.zeros(self.tokens.shape)
        self.live, self.rows = prefixes.metered(self._meter), np.arange(len(prefixes))
        self._companions: dict[Model, Prefixes] = {}
        self._finished: list[tuple[Prefixes, Ints]] = []
        self._retire(np.logical_not(only))
        self._waiting = self.live, self.rows
        self.rows = self.rows[:0]

    def fill(self, at_once: int | None) -> bool:
        """Once no row is live, begin some that wait. False when none is left."""
        waiting, rows = self._waiting
        if len(rows) and not len(self.rows):
            taken = np.arange(len(rows)) < (at_once or len(rows))
            self.live, self.rows, self._companions = waiting.select(taken), rows[taken], {}
            self._waiting = waiting.select(~taken).bare(), rows[~taken]
        return len(self.rows) > 0

    def step(self, rng: np.random.Generator) -> Step:
        return Step(
            max_tokens=self._max_tokens,
            rows=self.rows,
            prefixes=self.live,
            next=self.live.next_tokens(),
            rng=rng,
            _companions=self._companions,
        )

    def advance(self, step: Step, tokens: Ints, halted: Bools) -> None:
        self.tokens[self.rows, step.positions] = tokens
        self.log_probabilities[self.rows, step.positions] = step.next.log_probabilities(tokens)
        self._change(lambda prefixes: prefixes.extend(tokens))
        self._retire(halted)

    def resample(self, ancestors: Ints) -> None:
        def descendants(rows: Ints) -> tuple[Ints, Ints]:
            """Which of ``rows`` each of their heirs comes from, and the heirs' new places."""
            places = np.full(len(self.tokens), PAD)
            places[rows] = np.arange(len(rows))
            heirs = np.flatnonzero(places[ancestors] != PAD)
            return places[ancestors[heirs]], heirs

        parents, self.rows = descendants(self.rows)
        self._change(lambda prefixes: prefixes.select(parents))
        parked = [(part, *descendants(rows)) for part, rows in (self._waiting, *self._finished)]
        self._waiting, *self._finished = [(part.select(kept), rows) for part, kept, rows in parked]
        self.origins, self.tokens = self.origins[ancestors], self.tokens[ancestors]
        self.log_probabilities = self.log_probabilities[ancestors]

    def completions(self) -> Completions:
        final = None
        if self._keep_prefixes:
            parts, rows = zip(*self._finished, self._waiting, strict=True)
            final = Prefixes.concatenate(parts).select(np.argsort(np.concatenate(rows)))
            final = final.metered(self._meter.outer)
        return Completions(
            model=self.live.model,
            prompt_ids=self.live.prompt_ids,
            origins=self.origins,
            tokens=self.tokens,
            token_log_probabilities=self.log_probabilities,
            work=self._meter.tokens,
            prefixes=final,
        )

    def _retire(self, halted: Bools | np.bool_) -> None:
        lengths = self.live.lengths
        stopped = (lengths > 0) & self._is_stop[self.live.last_tokens]
        stopped |= halted | (lengths >= self._max_tokens)
        if not stopped.any():
            return
        if self._keep_prefixes:
            self._finished.append((self.live.select(stopped).bare(), self.rows[stopped]))
        self.rows = self.rows[~stopped]
        self._change(lambda prefixes: prefixes.select(~stopped))

    def _change(self, change: Callable[[Prefixes], Prefixes]) -> None:
        self.live = change(self.live)
        self._companions = {model: change(rows) for model, rows in self._companions.items()}
