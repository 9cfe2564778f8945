"""Loading transformers models."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import torch

from rareevent.arguments import check_choice
from rareevent.lm.backends.transformers.devices import check_device
from rareevent.lm.backends.transformers.objects import check_causal, converted
from rareevent.lm.engine.law import Law
from rareevent.lm.engine.model import Model

_DTYPES = ("float32", "float64", "float16", "bfloat16", "auto")
_LAW = {field.name for field in dataclasses.fields(Law)}


def load(
    model: Any,
    tokenizer: Any = None,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    adapter: bool = True,
    chat: Mapping[str, Any] | None = None,
    generation_config: Any = None,
    **options: Any,
) -> Model:
    """A causal language model or adapter, from a hub name or a folder; or a loaded model.

    A name or folder is loaded on the GPU if there is one. It takes float32 on a CPU and wherever
    that leaves room for a batch, and otherwise the checkpoint's dtype, which ``dtype="auto"`` asks
    for. A loaded model is used as it stands, so later training shows. It is never changed: another
    ``dtype`` or ``device`` makes a copy.

    adapter: False reads the base of a model with PEFT adapters, as a reference needs.
    chat: options of the chat template, such as ``{"enable_thinking": False}``.
    generation_config: True follows the checkpoint's. Otherwise only its stop tokens are used.
    options: those of ``Model.with_law``. The rest go to ``from_pretrained``, such as
        ``device_map`` and ``quantization_config``. Code that comes with a checkpoint is not run
        unless ``trust_remote_code=True``.
    """
    law = {name: options.pop(name) for name in _LAW & options.keys()}
    Law(**law)  # bad options fail before the wait
    check_device(device)
    precision = _as_dtype(dtype)
    if isinstance(model, str | os.PathLike):
        place = None if device is None else str(device)
        model = _by_name(model, tokenizer, revision, precision, place, adapter, options)
    elif options:
        raise TypeError(f"{min(options)!r} is no option of a law, and this model is loaded already")
    elif not isinstance(model, Model):
        model = _as_it_stands(model, tokenizer, precision, device, adapter)
    elif not adapter:
        raise TypeError("adapter=False takes the transformers model or its name, not an lm.Model")
    return model.with_law(generation_config=generation_config, **law).with_chat(**chat or {})


def _by_name(
    name: Any,
    tokenizer: Any,
    revision: str | None,
    dtype: Any,
    device: str | None,
    adapter: bool,
    options: dict[str, Any],
) -> Model:
    # transformers takes seconds to import, and table models do without it.
    from transformers import GenerationConfig

    from rareevent.lm.backends.transformers.network import TransformersNetwork
    from rareevent.lm.backends.transformers.source import Source, absolute

    if not isinstance(tokenizer, str | os.PathLike | None):
        raise TypeError("with a model's name or folder, give the tokenizer's name or folder too")
    if ignored := options.keys() & vars(GenerationConfig()).keys():
        raise TypeError(f"no law follows {min(ignored)!r}; Model.with_law lists the options")
    if device is not None and "device_map" in options:
        raise TypeError("give device or device_map, not both")
    tokenizer = None if tokenizer is None else absolute(tokenizer)
    source = Source(absolute(name), revision, dtype, device, tokenizer, options)
    return Model(TransformersNetwork(*source.open(), adapter=adapter))


def _as_it_stands(module: Any, tokenizer: Any, dtype: Any, device: Any, adapter: bool) -> Model:
    from rareevent.lm.backends.transformers.network import TransformersNetwork
    from rareevent.lm.backends.transformers.source import absolute, open_tokenizer

    check_causal(module)
    if tokenizer is None and not module.config.name_or_path:
        raise ValueError("a model built in memory needs its tokenizer: lm.load(model, tokenizer)")
    if tokenizer is None or isinstance(tokenizer, str | os.PathLike):
        tokenizer = open_tokenizer(absolute(tokenizer or module.config.name_or_path))
    if not hasattr(tokenizer, "get_vocab") or not hasattr(tokenizer, "is_fast"):
        raise TypeError(f"expected a transformers tokenizer, got {type(tokenizer).__name__}")
    place = None if device is None else torch.empty(0, device=device).device
    module = converted(module, None if dtype == "auto" else dtype, place)
    return Model(TransformersNetwork(module, tokenizer, adapter=adapter))


def _as_dtype(dtype: str | torch.dtype | None) -> torch.dtype | str | None:
    if dtype is None:
        return None
    name = str(dtype).removeprefix("torch.")
    check_choice("dtype", name, _DTYPES)
    return name if name == "auto" else getattr(torch, name)
