"""Batches of partial completions, which fork and rewind without copying a cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.network import PAD, Forward, padded, right_aligned, widened
from rareevent.lm.engine.next_tokens import NextTokens

if TYPE_CHECKING:
    from rareevent.lm.engine.model import Model


@dataclass
class Meter:
    """Token positions put through a model, prompts apart."""

    tokens: int = 0
    outer: Meter | None = None  # a meter that counts these tokens too

    def add(self, tokens: int) -> None:
        self.tokens += tokens
        if self.outer is not None:
            self.outer.add(tokens)


class _Root:
    """The prompts of a batch. Each process reads them once, when they are first needed."""

    def __init__(self, model: Model, prompts: list[Ints]) -> None:
        self.model, self.prompts = model, prompts
        self.last_tokens = np.array([ids[-1] if len(ids) else 0 for ids in prompts])
        self.companions: dict[Model, _Root] = {}

    @cached_property
    def reading(self) -> Forward:
        """The prompts' nodes, and the network's raw distributions after them."""
        no_history = np.empty((len(self.prompts), 0), dtype=np.int64)
        return self.model.network.forward(no_history, padded(self.prompts))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Root, (self.model, self.prompts)


@dataclass(eq=False, repr=False)
class Prefixes:
    """An immutable batch of partial completions, which may differ in length and in prompt.

    Only ``next_tokens`` runs the model, and only on tokens that it has not read. All else
    rearranges indices, so keeping a reference to a batch is a fork of it.
    """

    _root: _Root
    origins: Ints  # the prompt of each row
    tokens: Ints  # (rows, width), padded on the right with -1
    lengths: Ints
    meter: Meter  # shared with every batch derived from this one
    _nodes: Ints  # the network's name for each token that it has read, padded likewise
    _next: NextTokens | None = None

    def __post_init__(self) -> None:
        self.model.network.hold(self._nodes)

    @classmethod
    def empty(cls, model: Model, prompts: list[Ints]) -> Prefixes:
        origins, nothing = np.arange(len(prompts)), np.empty((len(prompts), 0), dtype=np.int64)
        return cls(_Root(model, prompts), origins, nothing, 0 * origins, Meter(), nothing)

    @classmethod
    def concatenate(cls, parts: Sequence[Prefixes]) -> Prefixes:
        """The rows of batches that come from one start, on the first batch's meter."""
        if len(parts) == 1:
            return parts[0]
        if any(part._root is not parts[0]._root for part in parts):
            raise ValueError("only prefixes that come from one call of start can be joined")
        width = max(part.tokens.shape[1] for part in parts)
        return cls(
            parts[0]._root,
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
        return self._root.model

    @property
    def prompt_ids(self) -> list[Ints]:
        """The tokens of each prompt; ``origins`` indexes this list."""
        return self._root.prompts

    @property
    def prompt_work(self) -> int:
        """The token positions that reading the prompts takes."""
        return sum(map(len, {ids.tobytes(): ids for ids in self.prompt_ids}.values()))

    @property
    def last_tokens(self) -> Ints:
        """Each row's last token; its prompt's last token if it is empty (0 with no prompt)."""
        last = self._root.last_tokens[self.origins]
        started = np.flatnonzero(self.lengths)
        last[started] = self.tokens[started, self.lengths[started] - 1]
        return last

    def select(self, rows: ArrayLike) -> Prefixes:
        """The given rows, which may repeat; or the rows where a mask is true."""
        index = np.asarray(rows)
        index = np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64)
        return Prefixes(
            self._root,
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
        if model not in self._root.companions:
            self._root.companions[model] = _Root(model, self.prompt_ids)
        root = self._root.companions[model]
        return replace(self, _root=root, _nodes=np.empty((len(self), 0), np.int64), _next=None)

    def next_tokens(self) -> NextTokens:
        """The distribution of each row's next token under the model's law."""
        if self._next is None:
            self._next = self.model.law.apply(self._read(), self)
        return self._next

    def _read(self) -> NextTokens:
        """Put the unread tokens through the network; the last one always, for its logits."""
        prompt_nodes, after_prompts, *_ = self._root.reading
        started = self.lengths > 0
        if not started.any():
            return after_prompts.select(self.origins)
        if not started.all():
            return self._read_in_parts(started)
        network = self.model.network
        nodes = self._nodes_within(self.lengths - 1)
        columns = np.arange(self.tokens.shape[1])
        known = (nodes != PAD).sum(axis=1)
        first = known.min()
        unread = (columns[first:] >= known[:, None]) & (columns[first:] < self.lengths[:, None])
        counts = self.lengths - known
        filled = np.arange(counts.max()) < counts[:, None]
        tokens = np.full(filled.shape, PAD, dtype=np.int64)
        tokens[filled] = self.tokens[:, first:][unread]
        history = right_aligned(np.hstack([prompt_nodes[self.origins], nodes]))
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
