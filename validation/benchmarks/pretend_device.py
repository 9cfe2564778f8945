"""A pretend accelerator: CPU numbers under CUDA's rules, with a meter on the bus.

Mixing devices is an error, and ``METER`` counts what a real GPU would make the host wait for.
Importing this registers a device for the whole process, so use a process of its own. It cannot run
mixtures of experts, and says nothing of CUDA's kernels, generators or speed.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from rareevent.lm.backends.transformers import devices

_setup_privateuseone_for_python_backend("gpu")
torch.get_device_module("gpu").get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
DEVICE = torch.device("gpu", 0)
# "syncs", "bytes", "operations", the "device seconds" that a GPU would have spent itself, and
# under each length, the transfers that had an axis of it.
METER: Any = Counter()

_dropped: list[torch.Tensor] = []  # freed on the device's clock, as a GPU's memory is
_aten: Any = torch.ops.aten
_INDEXING = {_aten.index, _aten.index_put_, _aten.index_put, _aten._index_put_impl_}
# Their result, or its shape, has to reach the host.
_WAITING = {_aten._local_scalar_dense, _aten.nonzero, _aten.masked_select, _aten.equal}
_WAITING |= {_aten._unique2, _aten.unique_dim, _aten.bincount}


class OnDevice(torch.Tensor):
    held: torch.Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, values: torch.Tensor) -> "OnDevice":
        layout: Any = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        with torch.inference_mode(False):
            tensor = cls._make_wrapper_subclass(
                cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
            )
        tensor.held = values
        return tensor

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"OnDevice({self.held})"

    def __del__(self) -> None:
        _dropped.append(self.held)

    def tolist(self) -> Any:
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _dispatch(function, args, kwargs or {})


class _Operations(TorchDispatchMode):
    """Catches the operations that have no tensor on the device yet."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and skipping is slow

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _dispatch(function, args, kwargs or {})


class _Calls(TorchFunctionMode):
    """Times whole calls that reach the device, since pretending costs far more than a launch."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, calls, started = kwargs or {}, METER["calls"], time.process_time()
        if function in (torch.tensor, torch.as_tensor) and _is_device(kwargs.get("device")):
            result = function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        else:
            result = function(*args, **kwargs)
        if METER["calls"] > calls or (args and isinstance(args[0], OnDevice)):
            _dropped.clear()
            METER["device seconds"] += time.process_time() - started
        return result


@contextmanager
def pretending(free_bytes: int = 2**36) -> Iterator[None]:
    generator = torch.Generator
    with ExitStack() as stack:
        stack.enter_context(patch.object(devices, "free_bytes", lambda _: free_bytes))
        stack.enter_context(patch.object(torch, "Generator", lambda *_, **__: generator()))
        stack.enter_context(_Operations())
        stack.enter_context(_Calls())
        yield


def move(module: Any) -> Any:
    """Put a module on the device, in place."""
    moved: dict[torch.Tensor, torch.Tensor] = {}  # tied weights stay tied
    for part in module.modules():
        for name, weight in part.named_parameters(recurse=False):
            on_device = torch.nn.Parameter(OnDevice(weight.detach()))
            setattr(part, name, moved.setdefault(weight, on_device))
        for name, buffer in part.named_buffers(recurse=False):
            setattr(part, name, OnDevice(buffer))
    return module


def _is_device(place: Any) -> bool:
    return place is not None and torch.device(place).type == DEVICE.type


def _dispatch(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors: list[torch.Tensor] = []
    _mapped(tensors.append, [args, *kwargs.values()])
    reads_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
    target = next((x for x in args if isinstance(x, torch.device)), kwargs.get("device"))
    if not (reads_device or _is_device(target)):
        return function(*args, **kwargs)
    if function.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        with _Operations():
            return function.decompose(*args, **kwargs)
    METER["calls"] += 1
    _meter(function, args, kwargs, tensors)
    owners = {id(getattr(tensor, "held", tensor)): tensor for tensor in tensors}
    args, values = _mapped(lambda x: getattr(x, "held", x), [args, list(kwargs.values())])
    kwargs = dict(zip(kwargs, values, strict=True))
    result = function(*args, **kwargs | ({} if target is None else {"device": torch.device("cpu")}))
    stays = target is None or _is_device(target)

    def placed(tensor: torch.Tensor) -> torch.Tensor:
        return owners[id(tensor)] if id(tensor) in owners else OnDevice(tensor) if stays else tensor

    return _mapped(placed, result)


def _mapped(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """With each tensor replaced. torch's own tree functions would double the time of a run."""
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _meter(function: Any, args: Any, kwargs: dict[str, Any], tensors: list[torch.Tensor]) -> None:
    kind, on_host = function.overloadpacket, [x for x in tensors if not isinstance(x, OnDevice)]
    METER["operations"] += not function.is_view
    if kind in (_aten._to_copy, _aten.copy_):
        source = tensors[-1]
        arrives = _is_device(kwargs.get("device", tensors[0].device))
        if arrives != isinstance(source, OnDevice):
            METER["bytes"] += source.nbytes
            METER.update(set(source.shape))
            METER["syncs"] += not (arrives and kwargs.get("non_blocking", args[2:] == (True,)))
    elif kind in _INDEXING and isinstance(args[0], OnDevice):
        indices = [index for index in args[1] if index is not None]
        if any(x.ndim and not any(x is index for index in indices) for x in on_host):
            raise RuntimeError(f"two devices in {function}")
        METER["bytes"] += sum(x.nbytes for x in on_host if x.ndim)
        METER["syncs"] += sum(x.dtype == torch.bool or not isinstance(x, OnDevice) for x in indices)
    elif any(x.ndim for x in on_host) and not function.name().endswith("_like"):
        raise RuntimeError(f"two devices in {function}")
    METER["syncs"] += kind in _WAITING
