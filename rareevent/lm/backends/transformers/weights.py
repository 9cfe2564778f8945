"""Telling one model's weights from another's, wherever and however they are stored."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch


def sampled_digest(module: Any) -> str:
    """Of a sample of every weight tensor: a short name, which any training step changes."""
    weights = _tensors(module, module.named_parameters())
    return _digest(weight.reshape(-1)[:: weight.numel() // 251 + 1].float() for weight in weights)


def full_digest(module: Any) -> str:
    """Changes with any one bit, and when weights change places. It is the same on any device."""
    saved = module.state_dict(keep_vars=True).keys()
    buffers = [(name, buffer) for name, buffer in module.named_buffers() if name in saved]
    tensors = _tensors(module, [*module.named_parameters(), *buffers])
    return _digest(sums for tensor in tensors if tensor.numel() for sums in _margins(tensor))


def _margins(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sums of the bits along rows and columns, as integers that wrap around."""
    data = torch.atleast_2d(tensor).flatten(0, -2).contiguous().view(torch.uint8)
    words = data.view(torch.int32) if data.shape[1] % 4 == 0 else data.int()
    return words.sum(0, dtype=torch.int32), words.sum(1, dtype=torch.int32)


def _tensors(module: Any, named: Iterable[tuple[str, Any]]) -> Iterator[torch.Tensor]:
    for name, tensor in named:
        if tensor.is_meta:  # accelerate has offloaded it
            from accelerate.utils import align_module_device

            path, _, leaf = name.rpartition(".")
            with align_module_device(owner := module.get_submodule(path), torch.device("cpu")):
                tensor = getattr(owner, leaf)
        if hasattr(tensor, "__tensor_flatten__"):  # quantised: codes and scales
            yield from _tensors(
                module, [(x, getattr(tensor, x)) for x in tensor.__tensor_flatten__()[0]]
            )
        else:
            yield tensor.detach()


def _digest(parts: Iterable[torch.Tensor]) -> str:
    listed = [part.clone() for part in parts]  # a view would keep an offloaded weight alive
    joined = torch.cat([part.to(listed[0].device) for part in listed])
    return hashlib.sha256(joined.cpu().numpy().tobytes()).hexdigest()[:16]
