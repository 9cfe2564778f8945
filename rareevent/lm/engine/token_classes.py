"""Partitions of the vocabulary, to which a next-token distribution compresses exactly."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rareevent.arrays import Ints
from rareevent.lm.engine.transfers import to_device


class TokenClasses:
    """A class from 0 to ``count - 1`` for each token.

    ``table`` is ``(vocabulary,)``, or ``(tables, vocabulary)`` with ``choose`` picking one table
    for each row. Build it once: choosing is free, and a GPU receives the table once.
    """

    _choice: Ints | None = None

    def __init__(self, table: ArrayLike, count: int | None = None) -> None:
        classes = np.atleast_2d(np.asarray(table))
        if classes.ndim != 2 or classes.dtype.kind not in "biu":
            raise ValueError("token classes must be integers, one for each token of the vocabulary")
        largest = int(classes.max())
        self.count = largest + 1 if count is None else count
        if classes.min() < 0 or largest >= self.count or self.count > 2**15:
            raise ValueError(f"token classes must lie in 0 to {min(self.count, 2**15) - 1}")
        narrow = np.uint8 if self.count <= 256 else np.int16
        self._tables: NDArray[Any] = np.ascontiguousarray(classes, dtype=narrow)
        self.shape = classes.shape
        self._on_device: dict[Any, Any] = {}

    @staticmethod
    def stack(parts: Sequence["TokenClasses"]) -> "TokenClasses":
        """The parts' single tables as one set to choose from, put together on the device."""
        return _Stack(parts)

    @property
    def tables(self) -> NDArray[Any]:
        return self._tables

    def choose(self, tables: ArrayLike) -> Self:
        """The same classes, with row ``i`` of a batch using table ``tables[i]``."""
        choice = np.ascontiguousarray(tables, dtype=np.int64)
        if choice.size and not 0 <= choice.min() <= choice.max() < self.shape[0]:
            raise IndexError(f"there are {self.shape[0]} tables to choose from")
        chosen = copy.copy(self)
        chosen._choice, chosen._on_device = choice, self._on_device  # which a copy leaves behind
        return chosen

    def choice(self, rows: int) -> Ints:
        """The table of each row of a batch."""
        if self._choice is None and self.shape[0] == 1:
            return np.zeros(rows, dtype=np.int64)
        if self._choice is None or len(self._choice) != rows:
            raise ValueError(f"choose one table for each of the {rows} rows")
        return self._choice

    def of(self, tokens: Ints) -> Ints:
        """The class of each row's token, or of its ``(rows, k)`` tokens."""
        return self.tables[self.choice(len(tokens)), tokens.T].T.astype(np.int64)

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self._on_device:
            self._on_device[device] = to_device(self.tables, device)
        return self._on_device[device]

    def blocks(self, table: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """A table's tokens in blocks of one class, padded with -1, and each block's class."""
        if (table, device) not in self._on_device:
            classes, size = self.tables[table], max(self.shape[1] // (8 * self.count), 1)
            counts = np.bincount(classes, minlength=self.count)
            spans = -(-counts // size)
            shifts = np.cumsum(spans * size - counts) - (spans * size - counts)
            members = np.full(spans.sum() * size, -1)
            places = np.arange(len(classes)) + np.repeat(shifts, counts)
            members[places] = np.argsort(classes, kind="stable")
            arrays = members.reshape(-1, size), np.repeat(np.arange(self.count), spans)
            self._on_device[table, device] = tuple(to_device(array, device) for array in arrays)
        return self._on_device[table, device]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_on_device": {}}


class _Stack(TokenClasses):
    def __init__(self, parts: Sequence[TokenClasses]) -> None:
        if len({part.shape for part in parts}) != 1 or parts[0].shape[0] != 1:
            raise ValueError("only single tables over one vocabulary can be stacked")
        self._parts, self._on_device = parts, {}
        self.count, self.shape = max(part.count for part in parts), (len(parts), parts[0].shape[1])

    @property
    def tables(self) -> NDArray[Any]:
        return self.on(torch.device("cpu")).numpy()

    def of(self, tokens: Ints) -> Ints:
        choice, classes = self.choice(len(tokens)), np.empty_like(tokens)
        for table in np.unique(choice):
            classes[choice == table] = self._parts[table].tables[0, tokens[choice == table]]
        return classes

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self._on_device:
            self._on_device[device] = torch.cat([part.on(device) for part in self._parts])
        return self._on_device[device]

    def blocks(self, table: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        return self._parts[table].blocks(0, device)
