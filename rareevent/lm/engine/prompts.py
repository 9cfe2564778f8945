"""Prompts, as users write them, turned into token ids."""

import warnings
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


def encode_prompts(vocabulary: Vocabulary, prompts: Prompts, chat: Mapping[str, Any]) -> list[Ints]:
    listed: Any = [prompts] if is_one_prompt(prompts) else prompts
    return [_encode(vocabulary, prompt, chat) for prompt in listed]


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


def _encode(vocabulary: Vocabulary, prompt: Any, chat: Mapping[str, Any]) -> Ints:
    if not is_one_prompt(prompt):
        raise TypeError("a list of prompts must not be nested")
    text: Any = ""  # that the completion continues
    if isinstance(prompt, str) or len(prompt) == 0:
        text = prompt if len(prompt) else ""
        prompt = vocabulary.encode_prompt(text)
    elif isinstance(prompt[0], Mapping):
        text = prompt[-1].get("content") if prompt[-1].get("role") == "assistant" else ""
        prompt = vocabulary.encode_chat(prompt, chat)
    ids = as_token_ids("the prompt", prompt, vocabulary)
    if isinstance(text, str) and text.endswith(" ") and _splits_a_word(vocabulary, ids[-1]):
        warnings.warn(
            f"The prompt that ends in {text[-20:]!r} ends in a space. This model's tokens begin "
            "with their space, so the next word's usual token is split and far less likely. "
            "The prompt is used as given; remove the space unless you mean it.",
            stacklevel=1,  # one place, so that Python shows it once for a prompt
        )
    return ids


def _splits_a_word(vocabulary: Vocabulary, last: int) -> bool:
    pieces = vocabulary.token_bytes
    return pieces[last].endswith(b" ") and any(x[:1] == b" " and x[1:2].isalpha() for x in pieces)
