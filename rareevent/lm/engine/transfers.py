"""Arrays on their way to and from a model's device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """A copy that makes no wait for the device. Indices cross at half their size."""
    if device.type != "cpu" and array.dtype == np.int64 and array.max(initial=0) < 2**31:
        return torch.from_numpy(array.astype(np.int32)).to(device, non_blocking=True).long()
    return torch.from_numpy(np.array(array)).to(device, non_blocking=True)


def to_host(tensor: torch.Tensor) -> NDArray[Any]:
    """Waits for the device, so gather all that is needed first."""
    return tensor.cpu().numpy()


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's GPU allocator has an exception of its own."""
    named = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return named or isinstance(error, torch.OutOfMemoryError | MemoryError)
