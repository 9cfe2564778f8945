"""What the engine needs from anything that computes next-token logits."""

from abc import ABC, abstractmethod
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
    def forward(self, history: Ints, tokens: Ints) -> Forward:
        """Read ``tokens`` (padded on the right) after the nodes in ``history`` (on the left)."""

    @abstractmethod
    def batch_size(self, length: int) -> int:
        """How many sequences of this length to run at once."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What identifies the network in a result."""

    def shipped_law(self, config: Any = True) -> dict[str, Any]:
        """The options of the law under a generation config; True is the checkpoint's own."""
        raise ValueError("only a transformers model has a generation config")

    def remarks(self, law: Any) -> dict[str, str]:
        """What the reader of a result should know about the network, and its own law."""
        return {}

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
    result = np.full((len(array), width), PAD, dtype=np.int64)
    result[:, : array.shape[1]] = array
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
