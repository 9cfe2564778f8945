"""Green lists, and the bias that favours them."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from rareevent.arguments import as_count, as_fraction, as_number
from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.watermarks.shuffling import permutation_head

RED, GREEN, RED_STOP, GREEN_STOP = range(4)


@dataclass(frozen=True, kw_only=True)
class Watermark:
    """The scheme of Kirchenbauer et al. (2023): ``model.with_law(bias=watermark)`` applies it.

    The previous token and ``key`` seed a list of ``green_share`` of the vocabulary, whose logits
    gain ``bias``. The defaults give the lists and the law of transformers' ``lefthash``.

    before_temperature: add the bias before temperature and truncation, as Kirchenbauer's own
        code does.
    vocabulary_size: the number of tokens that are shuffled, by default the number of logits.
        Kirchenbauer's code takes the tokenizer's size.
    device: where torch shuffles them, by default the model's device. CPU and CUDA lists differ.
    """

    green_share: float = 0.25
    bias: float = 2.0
    key: int = 15485863
    before_temperature: bool = False
    vocabulary_size: int | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        as_fraction("green_share", self.green_share)
        as_count("key", self.key, at_least=0)
        if not math.isfinite(as_number("bias", self.bias)):
            raise ValueError(
                f"bias must be finite, got {self.bias}; 100 all but forbids red tokens"
            )
        if self.vocabulary_size is not None:
            as_count("vocabulary_size", self.vocabulary_size)

    @property
    def class_bias(self) -> Floats:
        return np.array([0.0, self.bias, 0.0, self.bias])

    def classes(self, prefixes: Prefixes) -> TokenClasses:
        """For each row, whether a next token is red or green, and whether it is a stop token."""
        stops = tuple(prefixes.model.stop_tokens.tolist())
        return _classes(self._lists(prefixes.model), stops, tuple(prefixes.last_tokens.tolist()))

    def is_green(self, model: Model, previous: Ints, tokens: Ints) -> Bools:
        """Whether each token is on the green list of the token before it."""
        lists = self._lists(model)
        pairs = zip(np.ravel(previous).tolist(), np.ravel(tokens).tolist(), strict=True)
        bits = [_bits(lists, before)[token >> 3] >> (token & 7) & 1 for before, token in pairs]
        return np.array(bits, dtype=bool).reshape(np.shape(tokens))

    def _lists(self, model: Model) -> "_Lists":
        shuffled = int(self.vocabulary_size or model.vocab_size)
        if shuffled > model.vocab_size:
            raise ValueError(
                f"vocabulary_size={shuffled:,} is more than the model's {model.vocab_size:,} logits"
            )
        device = torch.device(self.device or model.device)
        green = int(shuffled * self.green_share)
        return _Lists(int(self.key), green, shuffled, model.vocab_size, device)


class _Lists(NamedTuple):
    key: int
    green: int
    shuffled: int
    logits: int
    device: torch.device


@lru_cache(maxsize=2**14)
def _bits(lists: _Lists, previous: int) -> bytes:
    """One green list, at a bit for each token."""
    seed = lists.key * previous % (2**64 - 1)
    mask = np.zeros(lists.logits, dtype=bool)
    mask[permutation_head(lists.shuffled, lists.green, seed, lists.device)] = True
    return np.packbits(mask, bitorder="little").tobytes()


@lru_cache(maxsize=1)  # the law and the observable ask for the same step's classes
def _classes(lists: _Lists, stops: tuple[int, ...], previous: tuple[int, ...]) -> TokenClasses:
    distinct, rows = np.unique(previous, return_inverse=True)
    packed = np.frombuffer(b"".join(_bits(lists, token) for token in distinct.tolist()), np.uint8)
    table = np.unpackbits(packed.reshape(len(distinct), -1), 1, lists.logits, "little")
    table[:, list(stops)] += RED_STOP
    return TokenClasses(table, 4).choose(rows)
