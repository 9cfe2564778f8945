"""The one switch in front of every kernel in this package."""

import os

import torch


def kernels_serve(tensor: torch.Tensor) -> bool:
    """Whether the kernels take this tensor. ``RAREEVENT_CPU_KERNELS=0`` leaves all to torch."""
    fits = tensor.is_cpu and tensor.dtype == torch.float32
    return fits and os.environ.get("RAREEVENT_CPU_KERNELS") != "0"
