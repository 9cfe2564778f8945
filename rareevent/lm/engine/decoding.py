"""The one decode loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.network import PAD, widened
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prefixes import Meter, Prefixes


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """The unfinished rows of a batch, just before each draws the token at ``position``."""

    position: int
    is_last: bool
    rows: Ints  # their places in the whole batch
    prefixes: Prefixes
    next: NextTokens
    rng: np.random.Generator
    _companions: dict[Model, Prefixes]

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


class Forced(Hook):
    """Makes the loop read given completions, ``(rows, width)``, instead of drawing them."""

    def __init__(self, tokens: Ints) -> None:
        self._tokens = tokens

    def draw(self, step: Step) -> Ints:
        return self._tokens[step.rows, step.position]

    def select(self, ancestors: Ints) -> None:
        self._tokens = self._tokens[ancestors]


def decode(
    prefixes: Prefixes,
    max_tokens: int,
    rng: np.random.Generator,
    hooks: Sequence[Hook] = (),
    keep_prefixes: bool = False,
) -> Completions:
    """Continue each prefix until a stop token or until it has ``max_tokens`` tokens.

    Prefixes that have not stopped must be of one length. The result's ``work`` counts every
    position that the loop or a hook put through a model.
    """
    batch = _Batch(prefixes, max_tokens, keep_prefixes)
    for position in range(batch.first_position(), max_tokens):
        if not len(batch.rows):
            break
        _take_step(batch, position, position == max_tokens - 1, rng, hooks)
    return batch.completions()


def _take_step(
    batch: "_Batch", position: int, is_last: bool, rng: np.random.Generator, hooks: Sequence[Hook]
) -> None:
    step = batch.step(position, is_last, rng)
    for hook in hooks:
        if (ancestors := hook.ancestors(step)) is not None:
            batch.resample(ancestors)
            for follower in hooks:
                follower.select(ancestors)
            if not len(batch.rows):
                return
            step = batch.step(position, is_last, rng)
    tokens = next((drawn for hook in hooks if (drawn := hook.draw(step)) is not None), None)
    if tokens is None:
        tokens = step.next.draw(rng.random(len(step.rows)))
    for hook in hooks:
        hook.observe(step, tokens)
    batch.advance(step, tokens)


class _Batch:
    """The rows of one run of the loop: those still live, and a record of all."""

    def __init__(self, prefixes: Prefixes, max_tokens: int, keep_prefixes: bool) -> None:
        self._meter = Meter(outer=prefixes.meter)
        self._is_stop = prefixes.model.is_stop
        self._keep_prefixes = keep_prefixes
        self.origins = prefixes.origins
        self.tokens = widened(prefixes.tokens[:, :max_tokens], max_tokens)
        self.log_probabilities = np.zeros(self.tokens.shape)
        self.live, self.rows = prefixes.metered(self._meter), np.arange(len(prefixes))
        self._companions: dict[Model, Prefixes] = {}
        self._finished: list[tuple[Prefixes, Ints]] = []
        self._retire((prefixes.lengths > 0) & self._is_stop[prefixes.last_tokens])

    def first_position(self) -> int:
        lengths = np.unique(self.live.lengths)
        if len(lengths) > 1:
            raise ValueError("unfinished prefixes must be of one length to be decoded together")
        return int(lengths.max(initial=0))

    def step(self, position: int, is_last: bool, rng: np.random.Generator) -> Step:
        return Step(
            position=position,
            is_last=is_last,
            rows=self.rows,
            prefixes=self.live,
            next=self.live.next_tokens(),
            rng=rng,
            _companions=self._companions,
        )

    def advance(self, step: Step, tokens: Ints) -> None:
        self.tokens[self.rows, step.position] = tokens
        self.log_probabilities[self.rows, step.position] = step.next.log_probabilities(tokens)
        self._change(lambda prefixes: prefixes.extend(tokens))
        self._retire(self._is_stop[tokens])

    def resample(self, ancestors: Ints) -> None:
        def descendants(rows: Ints) -> tuple[Ints, Ints]:
            """Which of ``rows`` each of their heirs comes from, and the heirs' new places."""
            places = np.full(len(self.tokens), PAD)
            places[rows] = np.arange(len(rows))
            heirs = np.flatnonzero(places[ancestors] != PAD)
            return places[ancestors[heirs]], heirs

        parents, self.rows = descendants(self.rows)
        self._change(lambda prefixes: prefixes.select(parents))
        finished = [(prefixes, *descendants(rows)) for prefixes, rows in self._finished]
        self._finished = [(prefixes.select(kept), rows) for prefixes, kept, rows in finished]
        self.origins, self.tokens = self.origins[ancestors], self.tokens[ancestors]
        self.log_probabilities = self.log_probabilities[ancestors]

    def completions(self) -> Completions:
        final = None
        if self._keep_prefixes:
            parts, rows = zip(*self._finished, (self.live, self.rows), strict=True)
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

    def _retire(self, stopped: Bools) -> None:
        if not stopped.any():
            return
        if self._keep_prefixes:
            self._finished.append((self.live.select(stopped).bare(), self.rows[stopped]))
        self.rows = self.rows[~stopped]
        self._change(lambda prefixes: prefixes.select(~stopped))

    def _change(self, change: Callable[[Prefixes], Prefixes]) -> None:
        self.live = change(self.live)
        self._companions = {model: change(rows) for model, rows in self._companions.items()}
