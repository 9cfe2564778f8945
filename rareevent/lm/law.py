"""The options that turn a network's logits into the law being measured."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import torch

from rareevent.arguments import as_count, as_number, as_positive
from rareevent.arrays import Floats
from rareevent.description import describe
from rareevent.lm.next_tokens import NextTokens
from rareevent.lm.token_classes import TokenClasses

if TYPE_CHECKING:
    from rareevent.lm.prefixes import Prefixes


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
        if self.top_k is not None and self.top_k < logits.shape[1]:
            logits.masked_fill_(logits < logits.topk(int(self.top_k)).values[:, -1:], -math.inf)
        if self.top_p is not None and self.top_p < 1:
            logits.masked_fill_(logits < _nucleus_floor(logits, self.top_p), -math.inf)
        return logits


def _nucleus_floor(logits: torch.Tensor, mass: float) -> torch.Tensor:
    """The least logit in the smallest set of each row's likeliest tokens that holds ``mass``."""
    log_normalizers = logits.logsumexp(1, keepdim=True)
    floors = torch.empty_like(log_normalizers)
    open_rows = torch.arange(len(logits), device=logits.device)
    count = 128  # most rows need few tokens, and a full sort costs more than the model
    while len(open_rows):
        best = logits[open_rows].topk(min(count, logits.shape[1])).values
        short = (best.double() - log_normalizers[open_rows]).exp_().cumsum(1) < mass
        floors[open_rows] = best.gather(1, short[:, :-1].sum(1, keepdim=True))
        if count >= logits.shape[1]:
            break
        open_rows, count = open_rows[short[:, -1]], count * 8
    return floors
