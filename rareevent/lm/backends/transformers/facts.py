"""What a checkpoint's configuration says about its limits and special tokens."""

from typing import Any

import numpy as np


def context_window(config: Any) -> int | None:
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)


def rescaling_length(config: Any) -> int | None:
    """The length past which the model encodes every position differently, if there is one."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


def stop_tokens(module: Any, tokenizer: Any, vocab_size: int) -> tuple[int, ...]:
    """Those at which ``generate`` would stop; failing any, the tokenizer's own."""
    for owner in (getattr(module, "generation_config", None), module.config, tokenizer):
        stops = getattr(owner, "eos_token_id", None)
        listed = [] if stops is None else np.atleast_1d(stops).tolist()
        if possible := [token for token in listed if 0 <= token < vocab_size]:
            return tuple(dict.fromkeys(possible))
    return ()


def start_token(config: Any, tokenizer: Any, stops: tuple[int, ...], vocab_size: int) -> int | None:
    """What an empty prompt starts from. Without a start token, texts follow a stop token."""
    candidates = tokenizer.bos_token_id, getattr(config, "bos_token_id", None), *stops
    return next((token for token in candidates if token is not None and token < vocab_size), None)
