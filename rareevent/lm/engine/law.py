"""The options that turn a network's logits into the law being measured."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from rareevent.arguments import as_count, as_number, as_positive
from rareevent.arrays import Floats
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.runtime.description import describe

if TYPE_CHECKING:
    from rareevent.lm.engine.prefixes import Prefixes


class LogitBias(Protocol):
    """A number added to each token's logit by its class, such as a watermark's."""

    @property
    def class_bias(self) -> Floats: ...

    @property
    def before_temperature(self) -> bool:
        """Whether it is added before temperature and truncation, rather than after."""

    def classes(self, prefixes: Prefixes) -> TokenClasses:
        """The classes of the token that follows each prefix."""


@dataclass(frozen=True, kw_only=True)
class Law:
    """Temperature, then top-k, then top-p. Tokens tied at a cut-off are all kept."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    ignore_stop: bool = False
    bias: LogitBias | None = None

    def __post_init__(self) -> None:
        as_positive("temperature", self.temperature)
        if self.top_k is not None:
            as_count("top_k (None keeps every token)", self.top_k)
        if self.top_p is not None and not 0 < as_number("top_p", self.top_p) <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, got {self.top_p!r}")

    @property
    def settings(self) -> dict[str, Any]:
        return vars(self) | {"bias": describe(self.bias)}

    def apply(self, raw: NextTokens, prefixes: Prefixes) -> NextTokens:
        bias = self.bias
        if bias is not None and bias.before_temperature:
            raw = raw.biased(bias.classes(prefixes), bias.class_bias)
        if self.temperature != 1 or self.top_k is not None or self.top_p is not None:
            raw = raw.transformed(self._scale_and_truncate)
        if bias is not None and not bias.before_temperature:
            raw = raw.biased(bias.classes(prefixes), bias.class_bias)
        return raw

    def _scale_and_truncate(self, logits: torch.Tensor) -> torch.Tensor:
        logits = logits / self.temperature
        if self.top_k is not None or self.top_p is not None:
            for rows in logits.split(16 if logits.is_cpu else 256):
                rows.masked_fill_(rows < self._least_kept(rows), -math.inf)
        return logits

    def _least_kept(self, logits: torch.Tensor) -> torch.Tensor:
        # NumPy's vectorised sort is some twenty times faster than torch's on a CPU.
        rising = (
            torch.from_numpy(np.sort(logits.numpy())) if logits.is_cpu else logits.sort().values
        )
        rising = rising[:, -int(self.top_k or logits.shape[1]) :]
        if self.top_p is None or self.top_p == 1:
            return rising[:, :1]
        dropped = rising.softmax(1).cumsum(1, dtype=torch.float64) <= 1 - self.top_p
        return rising.gather(1, dropped[:, :-1].sum(1, keepdim=True))
