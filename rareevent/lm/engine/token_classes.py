"""Partitions of the vocabulary, to which a next-token distribution compresses exactly."""

import copy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rareevent.arrays import Ints


class TokenClasses:
    """A class from 0 to ``count - 1`` for each token.

    ``table`` is ``(vocabulary,)``, or ``(tables, vocabulary)`` with ``choose`` picking one table
    for each row. Build it once: choosing is free, and a GPU receives the table once.
    """

    def __init__(self, table: ArrayLike, count: int | None = None) -> None:
        classes = np.atleast_2d(np.asarray(table))
        if classes.ndim != 2 or classes.dtype.kind not in "biu":
            raise ValueError("token classes must be integers, one for each token of the vocabulary")
        largest = int(classes.max())
        self.count = largest + 1 if count is None else count
        if classes.min() < 0 or largest >= self.count or self.count > 2**15:
            raise ValueError(f"token classes must lie in 0 to {min(self.count, 2**15) - 1}")
        narrow = np.uint8 if self.count <= 256 else np.int16
        self.tables: NDArray[Any] = np.ascontiguousarray(classes, dtype=narrow)
        self._choice: Ints | None = None
        self._on_device: dict[torch.device, torch.Tensor] = {}

    def choose(self, tables: ArrayLike) -> Self:
        """The same classes, with row ``i`` of a batch using table ``tables[i]``."""
        choice = np.ascontiguousarray(tables, dtype=np.int64)
        if choice.size and not 0 <= choice.min() <= choice.max() < len(self.tables):
            raise IndexError(f"there are {len(self.tables)} tables to choose from")
        chosen = copy.copy(self)
        chosen._choice = choice
        return chosen

    def choice(self, rows: int) -> Ints:
        """The table of each row of a batch."""
        if self._choice is None and len(self.tables) == 1:
            return np.zeros(rows, dtype=np.int64)
        if self._choice is None or len(self._choice) != rows:
            raise ValueError(f"choose one table for each of the {rows} rows")
        return self._choice

    def of(self, tokens: Ints) -> Ints:
        """The class of each row's token, or of its ``(rows, k)`` tokens."""
        return self.tables[self.choice(len(tokens)), tokens.T].T.astype(np.int64)

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self._on_device:
            self._on_device[device] = torch.from_numpy(self.tables).to(device)
        return self._on_device[device]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_on_device": {}}
