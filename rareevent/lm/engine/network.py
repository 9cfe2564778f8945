"""What the engine needs from anything that computes next-token logits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from rareevent.arrays import Ints
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.vocabulary import Vocabulary

PAD = -1


class Forward(NamedTuple):
    nodes: Ints  # one for each new token, padded like the tokens
    next_tokens: NextTokens  # after each row's last token
    work: int  # token positions put through the network
    memory: object = None  # what the nodes refer to, which lasts while someone holds it


@dataclass(frozen=True)
class History:
    """The nodes that each row has read: its prompt's, which rows share, and then its own."""

    prompts: Ints  # (prompts in use, width), padded on the left
    origins: Ints
    nodes: Ints  # (rows, width), padded on the right
    lengths: Ints  # of the own nodes

    @classmethod
    def after(cls, prompts: Ints, origins: Ints, nodes: Ints | None = None) -> "History":
        nodes = np.empty((len(origins), 0), np.int64) if nodes is None else nodes
        used, origins = np.unique(origins, return_inverse=True)
        return cls(right_aligned(prompts[used]), origins, nodes, (nodes != PAD).sum(axis=1))

    @classmethod
    def none(cls, rows: int) -> "History":
        return cls.after(np.empty((1, 0), np.int64), np.zeros(rows, np.int64))

    def __len__(self) -> int:
        return len(self.origins)

    def select(self, rows: Ints) -> "History":
        """Some of the rows, given in rising order."""
        if len(rows) == len(self):
            return self
        return History.after(self.prompts, self.origins[rows], self.nodes[rows])

    @cached_property
    def total_lengths(self) -> Ints:
        return (self.prompts != PAD).sum(axis=1)[self.origins] + self.lengths

    @cached_property
    def last(self) -> Ints:
        """Each row's last node; -1 if it has none."""
        last = self.prompts[self.origins, -1] if self.prompts.size else np.full(len(self), PAD)
        begun = np.flatnonzero(self.lengths)
        last[begun] = self.nodes[begun, self.lengths[begun] - 1]
        return last

    def joined(self) -> Ints:
        """All of each row's nodes, padded on the left."""
        return right_aligned(np.hstack([self.prompts[self.origins], self.nodes]))


class Network(ABC):
    """A source of logits that names each position it has read by an integer, its node.

    A node stands for whatever the network keeps about that position: a slot of keys and values,
    or a state. Forking, resampling and rewinding a batch then only rearrange integers.
    """

    vocabulary: Vocabulary
    stop_tokens: tuple[int, ...]
    context_window: int | None = None
    device = torch.device("cpu")
    # Whether reading can go on from any node, rather than only from the last of a row.
    rewinds = True

    @abstractmethod
    def forward(self, history: History, tokens: Ints) -> Forward:
        """Read each row's ``tokens``, padded on the right, after its history."""

    @abstractmethod
    def batch_size(
        self, max_tokens: int, prompt_lengths: Sequence[int] = (), share: float = 1.0
    ) -> int:
        """How many completions of these prompts to run at once, in ``share`` of the memory."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What identifies the network in a result."""

    def shipped_law(self, config: Any = True) -> dict[str, Any]:
        """The options of the law under a generation config; True is the checkpoint's own."""
        raise ValueError("only a transformers model has a generation config")

    def remarks(self, law: Any) -> dict[str, str]:
        """What the reader of a result should know about the network, and its own law."""
        return {}

    def check_distinct(self, other: "Network", same_law: bool) -> None:  # noqa: B027
        """Refuse a second model that was meant to differ from this one, but cannot."""

    def digest(self) -> str:
        """Changes with any one weight."""
        return str(self.describe())

    def check_length(self, prompt_length: int, max_tokens: int) -> None:
        total = prompt_length + max_tokens
        if self.context_window is not None and total > self.context_window:
            raise ValueError(
                f"the prompt's {prompt_length} tokens plus max_tokens={max_tokens} make {total}, "
                f"more than the model's context window of {self.context_window}; "
                "shorten the prompt or lower max_tokens"
            )

    def hold(self, nodes: Ints) -> Ints:
        """Keep these nodes valid for as long as this array lives."""
        return nodes


def padded(rows: list[Any], width: int | None = None) -> Ints:
    """Sequences of integers as one array, padded on the right."""
    if width is None:
        width = max(map(len, rows), default=0)
    result = np.full((len(rows), width), PAD, dtype=np.int64)
    for target, row in zip(result, rows, strict=True):
        target[: len(row)] = row
    return result


def widened(array: Ints, width: int) -> Ints:
    """A copy with more padding on the right."""
    result = np.empty((len(array), width), dtype=np.int64)
    result[:, : array.shape[1]], result[:, array.shape[1] :] = array, PAD
    return result


def right_aligned(array: Ints) -> Ints:
    """The same rows with all padding moved to the left, and no column of padding alone."""
    present = array != PAD
    if present.all():
        return array
    lengths = present.sum(axis=1)
    width = lengths.max()
    result = np.full((len(array), width), PAD, dtype=np.int64)
    result[np.arange(width) >= width - lengths[:, None]] = array[present]
    return result


def distinct_rows(array: Ints) -> tuple[Ints, Ints]:
    """The first row of each kind, and each row's kind. The order is kept."""
    keys = np.ascontiguousarray(array).view(f"V{array.itemsize * array.shape[1]}").ravel()
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return np.unique(firsts[kinds], return_inverse=True)
