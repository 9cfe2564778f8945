"""The options that turn a network's logits into the law being measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from rareevent.arguments import as_count, as_number, as_positive
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.network import PAD, padded
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.stop_strings import ends_stop_string
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.engine.transfers import to_device
from rareevent.runtime.description import describe

if TYPE_CHECKING:
    from rareevent.lm.engine.prefixes import Prefixes

# Records list these even at their defaults, and the other options only where they are set.
_ALWAYS_RECORDED = ("temperature", "top_k", "top_p", "ignore_stop", "bias")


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
    """Applied in the order of the fields, as in transformers. Tokens tied at a cut-off are kept."""

    token_bias: Mapping[int, float] = field(default_factory=dict)
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    bias: LogitBias | None = None
    ignore_stop: bool = False
    stop_strings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        as_positive("temperature", self.temperature)
        as_positive("repetition_penalty", self.repetition_penalty)
        for name in ("presence_penalty", "frequency_penalty"):
            if not math.isfinite(as_number(name, getattr(self, name))):
                raise ValueError(f"{name} must be finite, got {getattr(self, name)!r}")
        if self.top_k is not None:
            as_count("top_k (None keeps every token)", self.top_k)
        if self.top_p is not None and not 0 < as_number("top_p", self.top_p) <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, got {self.top_p!r}")
        if self.min_p is not None and not 0 <= as_number("min_p", self.min_p) <= 1:
            raise ValueError(f"min_p must be from 0 to 1, got {self.min_p!r}")
        if not isinstance(self.token_bias, Mapping):
            raise TypeError(f"token_bias must map tokens to numbers, got {self.token_bias!r:.80}")
        if any(as_number("a token's bias", x) == math.inf for x in self.token_bias.values()):
            raise ValueError("a token's bias must be finite, or -inf to rule the token out")
        if self.bias is not None and not hasattr(self.bias, "class_bias"):
            raise TypeError("bias takes an lm.Watermark; for single tokens use token_bias")
        stops = [self.stop_strings] if isinstance(self.stop_strings, str) else self.stop_strings
        if not all(isinstance(text, str) and text for text in stops or ()):
            raise ValueError(f"stop_strings must be texts that are not empty, got {stops!r:.80}")
        object.__setattr__(self, "stop_strings", tuple(stops or ()))

    @property
    def changes(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        defaults = vars(Law())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}

    @property
    def settings(self) -> dict[str, Any]:
        return describe({name: getattr(self, name) for name in _ALWAYS_RECORDED} | self.changes)

    def __str__(self) -> str:
        shown = {"temperature": self.temperature} | self.changes
        return ", ".join(f"{name}={value!r:.200}" for name, value in shown.items())

    def apply(self, raw: NextTokens, prefixes: Prefixes) -> NextTokens:
        bias = self.bias
        if self.token_bias:
            raw = raw.transformed(self._add_token_bias)
        if self.repetition_penalty != 1 or self.presence_penalty or self.frequency_penalty:
            raw = raw.edited(partial(self._penalise, prefixes))
        if bias is not None and bias.before_temperature:
            raw = raw.biased(bias.classes(prefixes), bias.class_bias)
        if self.temperature != 1 or self.top_k or self.top_p or self.min_p:
            raw = raw.transformed(self._scale_and_truncate)
        if bias is not None and not bias.before_temperature:
            raw = raw.biased(bias.classes(prefixes), bias.class_bias)
        if self.stop_strings and (ended := ends_stop_string(prefixes)).any():
            raw = raw.edited(partial(_force, np.flatnonzero(ended), prefixes.model.stop_tokens[0]))
        return raw

    def _add_token_bias(self, logits: torch.Tensor) -> torch.Tensor:
        tokens = to_device(np.array(list(self.token_bias)), logits.device)
        added = to_device(np.array(list(self.token_bias.values()), np.float32), logits.device)
        return logits.index_add(1, tokens, added.expand(len(logits), -1))

    def _penalise(self, prefixes: Prefixes, logits: torch.Tensor) -> None:
        """The repetition penalty counts the prompt; the other two count the completion alone."""
        drawn = to_device(prefixes.tokens, logits.device)
        if (factor := self.repetition_penalty) != 1:
            used, origins = np.unique(prefixes.origins, return_inverse=True)
            prompts = padded([np.unique(prefixes.prompt_ids[origin]) for origin in used])
            prompted = to_device(prompts, logits.device)[to_device(origins, logits.device)]
            seen = torch.cat([prompted, drawn], 1)
            _change_once(logits, seen, lambda x: torch.where(x < 0, x * factor, x / factor))
        if self.presence_penalty:
            _change_once(logits, drawn, lambda x: x - self.presence_penalty)
        if self.frequency_penalty:
            logits.scatter_add_(1, drawn.clamp(min=0), (drawn != PAD) * -self.frequency_penalty)

    def _scale_and_truncate(self, logits: torch.Tensor) -> torch.Tensor:
        logits = logits / self.temperature
        for rows in logits.split(16 if logits.is_cpu else 256):
            if self.top_k or self.top_p:
                rows.masked_fill_(rows < self._least_kept(rows), -math.inf)
            if self.min_p:
                rows.masked_fill_(rows < rows.amax(1, True) + math.log(self.min_p), -math.inf)
        return logits

    def _least_kept(self, logits: torch.Tensor) -> torch.Tensor:
        kept = min(int(self.top_k or logits.shape[1]), logits.shape[1])
        if logits.is_cpu:  # NumPy's vectorised sort is some twenty times faster than torch's
            rising = torch.from_numpy(np.sort(logits.numpy()))[:, -kept:]
        else:
            rising = logits.topk(kept).values.flip(1)
        if self.top_p is None or self.top_p == 1:
            return rising[:, :1]
        dropped = rising.softmax(1).cumsum(1, dtype=torch.float64) <= 1 - self.top_p
        return rising.gather(1, dropped[:, :-1].sum(1, keepdim=True))


def _change_once(
    logits: torch.Tensor, tokens: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]
) -> None:
    """Apply ``change`` to the logit of each row's tokens, however often a token is listed."""
    if tokens.shape[1]:
        largest = tokens.amax(1, keepdim=True)
        tokens = torch.where(tokens == PAD, largest.clamp(min=0), tokens)
        values = logits.gather(1, tokens)
        logits.scatter_(1, tokens, torch.where(largest == PAD, values, change(values)))


def _force(rows: Ints, token: int, logits: torch.Tensor) -> None:
    certain = torch.arange(logits.shape[1], device=logits.device) == int(token)
    logits[to_device(rows, logits.device)] = certain.float().log()
