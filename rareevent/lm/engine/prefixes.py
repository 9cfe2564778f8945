"""Batches of partial completions, which fork and rewind without copying a cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.network import PAD, Forward, History, padded, widened
from rareevent.lm.engine.next_tokens import NextTokens

if TYPE_CHECKING:
    from rareevent.lm.engine.model import Model


class Meter:
    """Token positions put through a model, prompts apart. ``outer`` counts them too."""

    def __init__(self, outer: Meter | None = None) -> None:
        # Private, since a checkpoint knows a task by the public attributes of its arguments.
        self._tokens, self.outer = 0, outer

    @property
    def tokens(self) -> int:
        return self._tokens

    def add(self, tokens: int) -> None:
        self._tokens += tokens
        if self.outer is not None:
            self.outer.add(tokens)


@dataclass
class Setup:
    """What all the batches of a run share, under every model; see ``pin``."""

    max_tokens: int = 1
    batch_size: int | None = None
    # Set where the models' heads are padded differently. Each then draws only tokens that exist.
    common_width: int | None = None


class Root:
    """The prompts of a batch. Each process reads them once, when they are first needed."""

    def __init__(self, model: Model, prompts: list[Ints], setup: Setup) -> None:
        self.model, self.prompts, self.setup = model, prompts, setup
        self.last_tokens = np.array([ids[-1] if len(ids) else 0 for ids in prompts])
        self._companions: dict[Model, Root] = {}

    @cached_property
    def reading(self) -> Forward:
        """The prompts' nodes, and the network's raw distributions after them."""
        return self.model.network.forward(History.none(len(self.prompts)), padded(self.prompts))

    def under(self, model: Model) -> Root:
        if model not in self._companions:
            self._companions[model] = Root(model, model.prompts_read(self.prompts), self.setup)
        return self._companions[model]

    def fitting_batch_size(self, models: Sequence[Model]) -> int:
        """How many completions this machine should run at once, if all the models read them."""
        max_tokens, share = self.setup.max_tokens, 1 / len(models)
        lengths = (list(map(len, model.prompts_read(self.prompts))) for model in models)
        pairs = zip(models, lengths, strict=True)
        return min(model.network.batch_size(max_tokens, each, share) for model, each in pairs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Root, (self.model, self.prompts, self.setup)


@dataclass(eq=False, repr=False)
class Prefixes:
    """An immutable batch of partial completions, which may differ in length and in prompt.

    Only ``next_tokens`` runs the model, and only on tokens that it has not read. All else
    rearranges indices, so keeping a reference to a batch is a fork of it.
    """

    root: Root
    origins: Ints  # the prompt of each row
    tokens: Ints  # (rows, width), padded on the right with -1
    lengths: Ints
    meter: Meter  # shared with every batch derived from this one
    _nodes: Ints  # the network's name for each token that it has read, padded likewise
    _next: NextTokens | None = None

    def __post_init__(self) -> None:
        self.model.network.hold(self._nodes)

    @classmethod
    def empty(cls, model: Model, prompts: list[Ints], setup: Setup | None = None) -> Prefixes:
        origins, nothing = np.arange(len(prompts)), np.empty((len(prompts), 0), dtype=np.int64)
        root = Root(model, prompts, setup or Setup())
        return cls(root, origins, nothing, 0 * origins, Meter(), nothing)

    @classmethod
    def concatenate(cls, parts: Sequence[Prefixes]) -> Prefixes:
        """The rows of batches that come from one start, on the first batch's meter."""
        if len(parts) == 1:
            return parts[0]
        if any(part.root is not parts[0].root for part in parts):
            raise ValueError("only prefixes that come from one call of start can be joined")
        width = max(part.tokens.shape[1] for part in parts)
        return cls(
            parts[0].root,
            np.concatenate([part.origins for part in parts]),
            np.concatenate([widened(part.tokens, width) for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            parts[0].meter,
            np.concatenate([widened(part._nodes, width) for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def model(self) -> Model:
        return self.root.model

    @property
    def prompt_ids(self) -> list[Ints]:
        """The tokens of each prompt; ``origins`` indexes this list."""
        return self.root.prompts

    @property
    def prompt_work(self) -> int:
        """The token positions that reading the prompts takes."""
        return sum(map(len, {ids.tobytes(): ids for ids in self.prompt_ids}.values()))

    @property
    def batch_size(self) -> int:
        """How many rows to put through the model at once."""
        return self.root.setup.batch_size or self.root.fitting_batch_size([self.model])

    @property
    def last_tokens(self) -> Ints:
        """Each row's last token; its prompt's last token if it is empty (0 with no prompt)."""
        last = self.root.last_tokens[self.origins]
        started = np.flatnonzero(self.lengths)
        last[started] = self.tokens[started, self.lengths[started] - 1]
        return last

    def restart(self, prompts: Sequence[Ints]) -> Prefixes:
        """An empty completion of each of these prompts, in the same run but with new caches."""
        return Prefixes.empty(self.model, list(prompts), self.root.setup)

    def select(self, rows: ArrayLike) -> Prefixes:
        """The given rows, which may repeat; or the rows where a mask is true."""
        index = np.asarray(rows)
        index = np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64)
        return Prefixes(
            self.root,
            self.origins[index],
            self.tokens[index],
            self.lengths[index],
            self.meter,
            self._nodes[index],
            None if self._next is None else self._next.select(index),
        )

    def repeat(self, count: int) -> Prefixes:
        """Each row ``count`` times running."""
        return self.select(np.repeat(np.arange(len(self)), count))

    def where(self, mask: Bools, other: Prefixes) -> Prefixes:
        """This batch's row where ``mask`` is true, and ``other``'s elsewhere."""
        rows = np.arange(len(self))
        return Prefixes.concatenate([self, other]).select(np.where(mask, rows, rows + len(self)))

    def extend(self, tokens: ArrayLike) -> Prefixes:
        """With one more token in each row, or ``(rows, k)`` more, padded on the right with -1."""
        added = np.asarray(tokens, dtype=np.int64)
        added = added[:, None] if added.ndim == 1 else added
        lengths = self.lengths + (added != PAD).sum(axis=1)
        longest = int(self.lengths.max(initial=0))
        grown = widened(self.tokens[:, :longest], longest + added.shape[1])
        columns = self.lengths[:, None] + np.arange(added.shape[1])
        grown[np.arange(len(self))[:, None], columns] = added
        nodes = self._nodes[:, :longest]
        return replace(self, tokens=grown, lengths=lengths, _nodes=nodes, _next=None)

    def truncate(self, length: ArrayLike) -> Prefixes:
        """Cut back to at most ``length`` tokens: one number, or one for each row."""
        lengths = np.minimum(self.lengths, np.asarray(length, dtype=np.int64))
        tokens, nodes = _cut(self.tokens, lengths), self._nodes_within(lengths)
        return replace(self, tokens=tokens, lengths=lengths, _nodes=nodes, _next=None)

    def bare(self) -> Prefixes:
        """The same batch without its next-token distributions, which are large."""
        return replace(self, _next=None)

    def metered(self, meter: Meter | None = None) -> Prefixes:
        """The same batch on another meter, by default a new one."""
        return replace(self, meter=meter or Meter())

    def under(self, model: Model) -> Prefixes:
        """The same prompts and tokens for another model to read, on the same meter."""
        root = self.root.under(model)
        return replace(self, root=root, _nodes=np.empty((len(self), 0), np.int64), _next=None)

    def next_tokens(self) -> NextTokens:
        """The distribution of each row's next token under the model's law."""
        if self._next is None:
            raw, width = self._read(), self.root.setup.common_width
            if width is not None:
                raw = raw.resized(self.model.vocabulary.token_count).resized(raw.vocab_size)
            self._next = self.model.law.apply(raw, self).resized(width or raw.vocab_size)
        return self._next

    def _read(self) -> NextTokens:
        """Put the unread tokens through the network; the last one always, for its logits."""
        prompt_nodes, after_prompts, *_ = self.root.reading
        started = self.lengths > 0
        if not started.any():
            return after_prompts.select(self.origins)
        if not started.all():
            return self._read_in_parts(started)
        network = self.model.network
        nodes = self._nodes_within(self.lengths - 1)
        columns = np.arange(self.tokens.shape[1])
        history = History.after(prompt_nodes, self.origins, nodes)
        known = history.lengths
        first = known.min()
        unread = (columns[first:] >= known[:, None]) & (columns[first:] < self.lengths[:, None])
        counts = self.lengths - known
        filled = np.arange(counts.max()) < counts[:, None]
        tokens = np.full(filled.shape, PAD, dtype=np.int64)
        tokens[filled] = self.tokens[:, first:][unread]
        forward = network.forward(history, tokens)
        nodes = widened(nodes, len(columns))
        nodes[:, first:][unread] = forward.nodes[filled]
        self._nodes = network.hold(nodes)
        self.meter.add(forward.work)
        return forward.next_tokens

    def _read_in_parts(self, started: Bools) -> NextTokens:
        parts = [self.select(started), self.select(~started)]
        order = np.argsort(np.argsort(~started, kind="stable"))
        next_tokens = NextTokens.concatenate([part._read() for part in parts])
        self._nodes = Prefixes.concatenate(parts).select(order)._nodes
        return next_tokens.select(order)

    def _nodes_within(self, lengths: Ints) -> Ints:
        """The nodes from which the network can go on, among each row's first ``lengths``."""
        if lengths.min(initial=self._nodes.shape[1]) >= self._nodes.shape[1]:
            return self._nodes
        if not self.model.rewinds:
            lengths = np.where((self._nodes != PAD).sum(axis=1) > lengths, 0, lengths)
        return _cut(self._nodes, lengths)

    def __getstate__(self) -> dict[str, Any]:
        """Nodes mean nothing in another process, which reads the tokens again."""
        return self.__dict__ | {"_nodes": np.empty((len(self), 0), np.int64), "_next": None}


def _cut(array: Ints, lengths: Ints) -> Ints:
    kept = array[:, : lengths.max(initial=0)]
    return np.where(np.arange(kept.shape[1]) < lengths[:, None], kept, PAD)
