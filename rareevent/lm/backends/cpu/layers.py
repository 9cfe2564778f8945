"""Faster stand-ins for a model's layers on the CPU, in place only during our own passes."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from rareevent.compiled import cached_njit
from rareevent.lm.backends.cpu.logit_kernels import Singles, vector_exp
from rareevent.lm.backends.cpu.products import PANEL, SUITS_THIS_CPU, PackedWeight, aligned_empty
from rareevent.lm.backends.cpu.switch import kernels_serve
from rareevent.lm.backends.cpu.threads import kernels_use_all_threads, split_rows

_FEWEST_WEIGHTS = 4096
# Packing doubles the memory that the weights take.
_MOST_PACKED_BYTES = 2**32
# The C allocator hands larger blocks back to the system, which must then zero them again.
_RECYCLED_BYTES = 2**22
_GELU_LINEAR = np.float32(2 * math.sqrt(2 / math.pi))
_GELU_CUBIC = np.float32(0.044715 * _GELU_LINEAR)


class FastLayers:
    """The stand-ins for one model. Call ``refresh`` whenever its weights may have changed."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._forwards: dict[torch.nn.Module, Callable[..., torch.Tensor]] = {}

    def withdraw(self) -> None:
        """Leave the model's own layers in use from now on."""
        self._module, self._forwards = torch.nn.Identity(), {}

    def refresh(self) -> bool:
        """Whether any layer has a stand-in."""
        parts: list[Any] = [part for part in self._module.modules() if "forward" not in vars(part)]
        if not any(map(kernels_serve, self._module.parameters())):
            parts = []
        linear = [part for part in parts if _is_plain_linear(part)]
        if not _pays(sum(part.weight.nbytes for part in linear)):
            linear = []
        known = self._forwards
        self._forwards = dict.fromkeys((p for p in parts if type(p) is NewGELUActivation), _gelu)
        for part in filter(_is_rms_norm, parts):
            self._forwards[part] = partial(_rms_norm, part)
        for part in linear:
            checksum = _checksum(part.weight.detach().numpy().reshape(-1).view(np.uint32))
            current = getattr(known.get(part), "checksum", None) == checksum
            self._forwards[part] = known[part] if current else _Linear(part, checksum)
        return bool(self._forwards)

    @contextmanager
    def installed(self) -> Iterator[None]:
        try:
            for part, forward in self._forwards.items():
                vars(part)["forward"] = forward
            yield
        finally:
            for part in self._forwards:
                vars(part).pop("forward", None)


class _Linear:
    def __init__(self, layer: Any, checksum: np.uint64) -> None:
        self._layer, self.checksum = layer, checksum
        weight = layer.weight.detach()
        self._weight = PackedWeight(weight.T if type(layer) is Conv1D else weight)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        layer, packed = self._layer, self._weight
        fits = kernels_serve(inputs) and inputs.shape[-1] == packed.inputs
        if not (fits and inputs.numel() and torch.is_inference_mode_enabled()):
            return type(layer).forward(layer, inputs)
        rows = np.ascontiguousarray(inputs.numpy()).reshape(-1, packed.inputs)
        bias = layer._parameters["bias"]
        result = _buffers.take((*inputs.shape[:-1], packed.outputs))
        packed.multiply(
            rows, None if bias is None else bias.detach().numpy(), result.reshape(len(rows), -1)
        )
        return torch.from_numpy(result)


class _Buffers:
    """Arrays for results. The latest large one to be dropped is used again."""

    def __init__(self) -> None:
        self._spare: dict[str, Singles] = {}

    def take(self, shape: tuple[int, ...]) -> Singles:
        size = math.prod(shape)
        if 4 * size < _RECYCLED_BYTES:
            return np.empty(shape, np.float32)
        spare = self._spare.pop("buffer", None)
        if spare is None or not size <= len(spare) <= 2 * size:
            spare = aligned_empty((size + size // 4,))
        result = spare[:size].reshape(shape)
        weakref.finalize(result, self._spare.__setitem__, "buffer", spare)
        return result


_buffers = _Buffers()


def _gelu(inputs: torch.Tensor) -> torch.Tensor:
    """GPT-2's activation in one pass rather than eight."""
    if not (kernels_serve(inputs) and torch.is_inference_mode_enabled()):
        return torch.nn.functional.gelu(inputs, approximate="tanh")
    values = np.ascontiguousarray(inputs.numpy())
    result = np.empty_like(values)
    split_rows(_tanh_gelu, (values.reshape(-1), result.reshape(-1)), (), 4)
    return torch.from_numpy(result)


@cached_njit(nogil=True, error_model="numpy", fastmath={"contract"})
def _tanh_gelu(values: Singles, result: Singles) -> None:
    for index in range(len(values)):
        value = values[index]
        # (1 + tanh(u)) / 2 is the logistic function of 2u.
        twice = value * (_GELU_LINEAR + _GELU_CUBIC * value * value)
        tail = vector_exp(-abs(twice))
        result[index] = value * (tail if twice < 0 else np.float32(1)) / (np.float32(1) + tail)


def _is_rms_norm(part: Any) -> bool:
    """Llama's, and its many copies. The trial at load catches any that differs."""
    weight = part._parameters.get("weight")
    named = type(part).__name__.endswith("RMSNorm") and hasattr(part, "variance_epsilon")
    return named and type(weight) is torch.nn.Parameter and weight.ndim == 1


def _rms_norm(layer: Any, inputs: torch.Tensor, *others: Any, **keywords: Any) -> torch.Tensor:
    """In one pass rather than six."""
    weight = layer._parameters["weight"]
    fits = kernels_serve(inputs) and kernels_serve(weight) and inputs.shape[-1] == len(weight)
    if others or keywords or not (fits and torch.is_inference_mode_enabled()):
        return type(layer).forward(layer, inputs, *others, **keywords)
    rows = np.ascontiguousarray(inputs.numpy()).reshape(-1, len(weight))
    result, shared = np.empty_like(rows), (weight.detach().numpy(), layer.variance_epsilon)
    split_rows(_normalise, (rows, result), shared, len(weight))
    return torch.from_numpy(result.reshape(inputs.shape))


@cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _normalise(rows: Singles, result: Singles, weight: Singles, epsilon: float) -> None:
    for row in range(len(rows)):
        squares = np.float32(0)
        for index in range(len(weight)):
            squares += rows[row, index] * rows[row, index]
        factor = np.float32(1 / math.sqrt(squares / len(weight) + epsilon))
        for index in range(len(weight)):
            result[row, index] = rows[row, index] * factor * weight[index]


def _is_plain_linear(part: Any) -> bool:
    if type(part) not in (torch.nn.Linear, Conv1D):
        return False
    weight = part.weight
    return (
        type(weight) is torch.nn.Parameter
        and kernels_serve(weight)
        and "bias" in part._parameters
        and weight.numel() >= _FEWEST_WEIGHTS
        and weight.shape[type(part) is Conv1D] >= PANEL
    )


def _pays(weight_bytes: int) -> bool:
    return SUITS_THIS_CPU and kernels_use_all_threads() and weight_bytes <= _MOST_PACKED_BYTES


@cached_njit(nogil=True)
def _checksum(words: NDArray[np.uint32]) -> np.uint64:
    """Changes with any one weight, and when weights change places."""
    total = np.uint64(0)
    for index in range(len(words)):
        total += np.uint64(words[index]) * np.uint64(np.uint32(2 * index + 1))
    return total
