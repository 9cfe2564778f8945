"""Green lists, built once for each previous token and kept on the model's device."""

import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.engine.transfers import to_device, to_host
from rareevent.lm.events.watermarks.shuffling import packed_heads

RED, GREEN, RED_STOP, GREEN_STOP = range(4)
MOST_BYTES = 2**29  # of one watermark's lists, at a bit for each token; then they are built anew
_BUILT_AT_ONCE = 64


class Recipe(NamedTuple):
    key: int
    green: int  # tokens on a list
    shuffled: int
    logits: int
    shuffled_on: torch.device
    kept_on: torch.device


class GreenLists:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._width = recipe, -(-recipe.logits // 8)
        self._capacity = max(MOST_BYTES // self._width, 1)
        self._bits = torch.empty(0, self._width, dtype=torch.uint8, device=recipe.kept_on)
        self._slots = np.full(recipe.logits, -1)  # by previous token
        self._count, self._lock = 0, threading.RLock()

    def bits(self, previous: Ints) -> torch.Tensor:
        """A copy of the lists of some distinct tokens."""
        with self._lock:
            slots = self._find(previous)
            return self._bits[to_device(slots, self._bits.device)]

    def contain(self, previous: Ints, tokens: Ints) -> Bools:
        """For flat arrays: whether each token is on the list of the token before it."""
        with self._lock:
            if (self._slots[previous] >= 0).all() or len(np.unique(previous)) <= self._capacity:
                slots = self._find(previous)
                return _read_bits(self._bits, slots, tokens)
        result, low = np.empty(len(tokens), bool), previous < (previous.min() + previous.max()) / 2
        for half in (low, ~low):
            result[half] = self.contain(previous[half], tokens[half])
        return result

    def _find(self, previous: Ints) -> Ints:
        missing = np.unique(previous[self._slots[previous] < 0])
        if len(missing) and self._count + len(missing) > self._capacity:
            self._slots[:], self._count, missing = -1, 0, np.unique(previous)
        if len(missing):
            self._build(missing)
        return self._slots[previous]

    def _build(self, previous: Ints) -> None:
        recipe, end = self._recipe, self._count + len(previous)
        if end > len(self._bits):
            grown = self._bits.new_empty(max(end, min(4 * end, self._capacity)), self._width)
            grown[: self._count] = self._bits[: self._count]
            self._bits = grown
        for first in range(0, len(previous), _BUILT_AT_ONCE):
            tokens = previous[first : first + _BUILT_AT_ONCE]
            seeds = [recipe.key * token % (2**64 - 1) for token in tokens.tolist()]
            lists = packed_heads(
                recipe.shuffled, recipe.green, seeds, self._width, recipe.shuffled_on
            )
            self._bits[self._count : self._count + len(tokens)] = lists.to(recipe.kept_on)
            self._slots[tokens] = self._count + np.arange(len(tokens))
            self._count += len(tokens)


green_lists = lru_cache(maxsize=2)(GreenLists)  # a law's, and another detector's


class _Colours(TokenClasses):
    """Red or green, and stop token or not, under each of some lists."""

    def __init__(self, bits: torch.Tensor, logits: int, stops: Ints) -> None:
        self._bits, self._stops, self._on_device = bits, stops, {}
        self.count, self.shape = 4, (len(bits), logits)

    @property
    def tables(self) -> NDArray[Any]:
        return self.on(torch.device("cpu")).numpy()

    def of(self, tokens: Ints) -> Ints:
        green = _read_bits(self._bits, self.choice(len(tokens)), tokens.T).T
        return green + RED_STOP * np.isin(tokens, self._stops)

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self._on_device:
            bits = self._bits.to(device)
            if bits.is_cpu:
                tables = torch.from_numpy(np.unpackbits(bits.numpy(), 1, self.shape[1], "little"))
            else:
                places = torch.arange(8, dtype=torch.uint8, device=device)
                tables = (bits[..., None] >> places).bitwise_and_(1).flatten(1)[:, : self.shape[1]]
            tables[:, to_device(self._stops, device)] += RED_STOP
            self._on_device[device] = tables
        return self._on_device[device]


@lru_cache(maxsize=1)  # the law and the observable ask for the same step's classes
def colours(recipe: Recipe, stops: tuple[int, ...], previous: tuple[int, ...]) -> TokenClasses:
    distinct, rows = np.unique(np.array(previous, np.int64), return_inverse=True)
    bits = green_lists(recipe).bits(distinct)
    return _Colours(bits, recipe.logits, np.array(stops, np.int64)).choose(rows)


def _read_bits(bits: torch.Tensor, lists: Ints, tokens: Ints) -> Bools:
    places = to_device(lists * bits.shape[1] + (tokens >> 3), bits.device)
    return (to_host(bits.flatten()[places]) >> (tokens & 7) & 1).astype(bool)
