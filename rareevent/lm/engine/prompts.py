"""Prompts, as users write them, turned into token ids."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rareevent.arrays import Ints
from rareevent.lm.engine.vocabulary import Chat, Vocabulary

Prompt = str | Sequence[int] | NDArray[Any] | torch.Tensor | Chat
Prompts = Prompt | Sequence[Prompt]


def is_one_prompt(prompt: Prompts) -> bool:
    """Whether this is one text, list of token ids or chat, rather than a list of those."""
    if isinstance(prompt, str):
        return True
    if not isinstance(prompt, Sequence | np.ndarray | torch.Tensor) or isinstance(prompt, bytes):
        raise TypeError(
            "a prompt must be text, token ids or a list of chat messages, "
            f"got {type(prompt).__name__}"
        )
    if isinstance(prompt, torch.Tensor):
        return prompt.ndim == 1
    return len(prompt) == 0 or isinstance(prompt[0], Integral | float | Mapping)


def encode_prompts(vocabulary: Vocabulary, prompts: Prompts) -> list[Ints]:
    listed: Any = [prompts] if is_one_prompt(prompts) else prompts
    return [_encode(vocabulary, prompt) for prompt in listed]


def as_token_ids(name: str, tokens: Any, vocabulary: Vocabulary) -> Ints:
    ids = np.asarray(tokens.cpu() if isinstance(tokens, torch.Tensor) else tokens)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a flat list of integer token ids, got {tokens!r:.80}")
    outside = ids[(ids < 0) | (ids >= vocabulary.size)]
    if outside.size:
        raise ValueError(
            f"{name} holds token id {outside[0]}, but the model's ids run from 0 to "
            f"{vocabulary.size - 1:,}; use the model's own tokenizer"
        )
    return ids.astype(np.int64)


def _encode(vocabulary: Vocabulary, prompt: Any) -> Ints:
    if not is_one_prompt(prompt):
        raise TypeError("a list of prompts must not be nested")
    if isinstance(prompt, str):
        prompt = vocabulary.encode_prompt(prompt)
    elif len(prompt) == 0:
        prompt = vocabulary.encode_prompt("")
    elif isinstance(prompt[0], Mapping):
        prompt = vocabulary.encode_chat(prompt)
    return as_token_ids("the prompt", prompt, vocabulary)
