"""Models that the user has loaded: their wrappers, adapters and converted copies."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch


def check_causal(module: Any) -> None:
    generates = isinstance(module, torch.nn.Module) and hasattr(module, "generate")
    if not generates or module.config.is_encoder_decoder:
        raise TypeError(
            "the model must be a hub name, a folder or a causal language model such as "
            f"AutoModelForCausalLM gives, got {type(module).__name__}"
        )


def unwrapped(module: Any) -> Any:
    """The transformers model inside torch.compile's and PEFT's wrappers."""
    module = getattr(module, "_orig_mod", module)
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def converted(module: Any, dtype: torch.dtype | None, device: torch.device | None) -> Any:
    """The model itself, or a copy as ``from_pretrained`` would give it in that dtype and place."""
    dtype, device = (
        (None if dtype == module.dtype else dtype),
        (None if device == module.device else device),
    )
    if dtype is None and device is None:
        return module
    spread = any(hasattr(part, "_hf_hook") for part in module.modules())
    if spread or getattr(module, "is_quantized", False):
        raise ValueError(
            "a quantised model, or one that accelerate has dispatched, cannot be copied to another "
            "dtype or device; leave those out to use it as it stands, or load it by name"
        )
    result = copy.deepcopy(module)
    if dtype is not None:
        _cast(result, dtype)
    return result if device is None else result.to(device)


def _cast(module: Any, dtype: torch.dtype) -> None:
    """Unlike ``to``, this leaves rotary frequencies and the like their precision."""
    precise = set(getattr(module, "_keep_in_fp32_modules_strict", None) or ())
    if dtype == torch.float16:
        precise |= set(getattr(module, "_keep_in_fp32_modules", None) or ())
    saved = module.state_dict(keep_vars=True).keys()
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        lowered = name in saved and not any(part in name for part in precise)
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(
                dtype if lowered else torch.promote_types(tensor.dtype, dtype)
            )
    module.config.dtype = dtype


def adapter_layers(parts: Sequence[Any]) -> list[Any]:
    """The layers that PEFT has put into a model."""
    return [
        part
        for part in parts
        if hasattr(type(part), "disable_adapters") and hasattr(part, "_disable_adapters")
    ]


def active_adapters(layers: Sequence[Any]) -> list[str]:
    enabled = (layer for layer in layers if not layer.disable_adapters)
    return sorted({name for layer in enabled for name in layer.active_adapters})


def check_base_is_intact(module: Any, layers: Sequence[Any]) -> None:
    if not layers:
        raise ValueError("adapter=False needs a model with PEFT adapter layers, such as LoRA")
    configs = getattr(module, "peft_config", {}).values()
    trains_biases = any(getattr(config, "bias", "none") != "none" for config in configs)
    if trains_biases or any(getattr(layer, "merged", False) for layer in layers):
        raise ValueError(
            "this adapter is merged, or trains the base's biases, so the base cannot be read from "
            "it; load the base by its own name"
        )


@contextmanager
def switched(parts: Sequence[Any], flag: str, value: bool) -> Iterator[None]:
    """Set a flag for the moment. The public ways are slower, and change ``requires_grad`` too."""
    changed = [part for part in parts if getattr(part, flag) != value]
    for part in changed:
        setattr(part, flag, value)
    try:
        yield
    finally:
        for part in changed:
            setattr(part, flag, not value)
