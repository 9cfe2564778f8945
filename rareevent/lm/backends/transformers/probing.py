"""The trial by which a model is given the fastest memory that is right for it."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from rareevent.arrays import Ints
from rareevent.lm.backends.transformers.facts import context_window, rescaling_length
from rareevent.lm.backends.transformers.memory import CopiedMemory, Memory
from rareevent.lm.backends.transformers.paged import PagedMemory, attention_windows
from rareevent.lm.engine.next_tokens import NextTokens

_LONGEST_PROBED_WINDOW = 64


def memories_to_try(module: Any) -> list[Callable[[], Memory]]:
    """Fastest first."""
    windows = attention_windows(module.config)
    if windows is None:
        return [CopiedMemory]
    config = module.config.get_text_config(decoder=True)
    # In these models padding goes wrong only at lengths that no short trial reaches.
    length_matters = rescaling_length(config) or getattr(config, "attention_chunk_size", None)
    paddings = (False,) if length_matters else (True, False)
    compiled = (module.device.type, module.dtype) == ("cpu", torch.float32)
    options = product(paddings, (True, False) if compiled else (False,))
    return [*(partial(PagedMemory, windows, *option) for option in options), CopiedMemory]


def probe_rows(config: Any) -> list[Ints]:
    """Two rows of unequal length, the longer past any short attention window."""
    windows = (getattr(config, name, None) for name in ("sliding_window", "window_size"))
    short = (size for size in windows if isinstance(size, int) and size <= _LONGEST_PROBED_WINDOW)
    length = max([7, *(size + 5 for size in short)])
    length = max(
        min(length, context_window(config) or length, rescaling_length(config) or length), 4
    )
    tokens = np.random.default_rng(0).integers(config.vocab_size, size=(2, length))
    return [tokens[0], tokens[1, : max(length - 3, 4)]]


def agree(found: NextTokens, expected: NextTokens, dtype: torch.dtype) -> bool:
    """Whether two batches of distributions differ by no more than rounding."""
    logs, expected_logs = (part.logits().log_softmax(1) for part in (found, expected))
    spread = expected_logs.clamp(min=-30).std(1).max().item()
    rounding = max(2e-3, 16 * torch.finfo(dtype).eps)
    return torch.allclose(logs, expected_logs, rtol=1e-5, atol=rounding * spread + 1e-6)
