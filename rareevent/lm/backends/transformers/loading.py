"""Loading transformers models."""

import copy
import os
from typing import Any

import torch

from rareevent.arguments import check_choice
from rareevent.lm.engine.law import Law
from rareevent.lm.engine.model import Model

_DTYPES = ("float32", "float64", "float16", "bfloat16", "auto")


def load(
    model: Any,
    tokenizer: Any = None,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype = "float32",
    revision: str | None = None,
    **law: Any,
) -> Model:
    """A causal language model, from a hub name, a folder, or a loaded model and its tokenizer.

    A name or folder is loaded on the GPU if there is one. A loaded model stays where it is and is
    never changed: it is used as it stands, so later training shows, unless ``dtype`` or
    ``device`` differs from its own, in which case a converted copy is used. ``dtype="auto"``
    keeps the checkpoint's or the model's own.

    ``law`` takes the options of ``Model.with_law``. Of the checkpoint's generation settings only
    the stop tokens are used. Code that comes with a checkpoint is never run.
    """
    # transformers takes seconds to import, and table models do without it.
    from rareevent.lm.backends.transformers.network import TransformersNetwork
    from rareevent.lm.backends.transformers.source import Source, absolute

    Law(
        **{k: v for k, v in law.items() if k != "generation_config"}
    )  # bad options fail before the wait
    if isinstance(model, Model):
        return model.with_law(**law)
    dtype = _as_dtype(dtype)
    _check_device(device)
    if not isinstance(model, str | os.PathLike):
        network = TransformersNetwork(
            _converted(model, dtype, device), _tokenizer_of(model, tokenizer)
        )
    elif tokenizer is None or isinstance(tokenizer, str | os.PathLike):
        tokenizer = None if tokenizer is None else absolute(tokenizer)
        place = None if device is None else str(device)
        network = Source(absolute(model), revision, dtype, place, tokenizer).open()
    else:
        raise TypeError("with a model's name or folder, give the tokenizer's name or folder too")
    return Model(network).with_law(**law)


def _as_dtype(dtype: str | torch.dtype) -> torch.dtype | str:
    name = str(dtype).removeprefix("torch.")
    check_choice("dtype", name, _DTYPES)
    return name if name == "auto" else getattr(torch, name)


def _check_device(device: str | torch.device | None) -> None:
    if device is None:
        return
    check_choice("the device's type", str(device).split(":")[0], ("cpu", "cuda"))
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise ValueError(f"device={str(device)!r} needs a GPU that torch can see; use device='cpu'")


def _converted(module: Any, dtype: torch.dtype | str, device: str | torch.device | None) -> Any:
    generates = isinstance(module, torch.nn.Module) and hasattr(module, "generate")
    if not generates or module.config.is_encoder_decoder:
        raise TypeError(
            "the model must be a hub name, a folder or a causal language model such as "
            f"AutoModelForCausalLM gives, got {type(module).__name__}"
        )
    dtype = module.dtype if dtype == "auto" else dtype
    place = module.device if device is None else torch.empty(0, device=device).device
    if (dtype, place) == (module.dtype, module.device):
        return module
    return copy.deepcopy(module).to(device=place, dtype=dtype)


def _tokenizer_of(module: Any, tokenizer: Any) -> Any:
    from rareevent.lm.backends.transformers.source import absolute, open_tokenizer

    if tokenizer is None and not module.config.name_or_path:
        raise ValueError("a model built in memory needs its tokenizer: lm.load(model, tokenizer)")
    if tokenizer is None or isinstance(tokenizer, str | os.PathLike):
        return open_tokenizer(absolute(tokenizer or module.config.name_or_path))
    if not hasattr(tokenizer, "get_vocab") or not hasattr(tokenizer, "is_fast"):
        raise TypeError(f"expected a transformers tokenizer, got {type(tokenizer).__name__}")
    return tokenizer
