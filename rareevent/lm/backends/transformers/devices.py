"""What fits on a device, and which one a model takes."""

import multiprocessing
from collections.abc import Sequence
from typing import Any

import torch

from rareevent.arguments import check_choice
from rareevent.lm.backends.transformers.memory import Footprint

_CPU_BATCH_BYTES, _CPU_ROWS, _GPU_ROWS = 2**31, 256, 1024
_USABLE_SHARE = 0.8  # of a GPU's free memory; the rest is for activations and fragmentation
_BATCH_SHARE = 0.25  # of free memory, which weights in float32 must leave
_LOGIT_BYTES = 16  # the model's own, their float32 copy, and the law's


def check_device(device: str | torch.device | None) -> None:
    if device is None:
        return
    kind = str(device).split(":")[0]
    if kind == "mps":
        raise ValueError(
            "Apple's MPS is not supported, since it lacks the float64 sums that keep rare tokens "
            "drawable; use device='cpu'"
        )
    check_choice("the device's type", kind, ("cpu", "cuda"))
    if kind == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device={str(device)!r} needs a GPU that torch can see; use device='cpu'")


def free_bytes(device: torch.device) -> int:
    """On a GPU, with what torch has reserved but does not use."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def visible_gpus() -> list[torch.device]:
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def own_device(weight_bytes: int) -> torch.device:
    """The GPU, if there is one. Workers take those with room in turn, the parent's last."""
    gpus, number = visible_gpus(), getattr(multiprocessing.current_process(), "_identity", ())
    if not gpus or not number:
        return torch.device("cuda" if gpus else "cpu")
    for step in range(len(gpus)):
        if fits(weight_bytes, [gpu := gpus[(number[-1] + step) % len(gpus)]]):
            return gpu
    return gpus[number[-1] % len(gpus)]


def fits(weight_bytes: int, gpus: Sequence[torch.device]) -> bool:
    """Whether the weights leave room for a batch."""
    return weight_bytes <= (1 - _BATCH_SHARE) * sum(map(free_bytes, gpus))


def input_device(module: Any) -> torch.device:
    """Where the model computes, even if accelerate keeps its weights elsewhere."""
    embedding = module.get_input_embeddings()
    place = getattr(getattr(embedding, "_hf_hook", None), "execution_device", None)
    return next(embedding.parameters(), module).device if place is None else torch.device(place)


def fitting_rows(
    footprint: Footprint,
    vocab_size: int,
    devices: set[torch.device],
    *,
    max_tokens: int,
    prompt_lengths: Sequence[int],
    share: float,
) -> int:
    """How many completions fit in ``share`` of the memory for batches."""
    gpus = [device for device in devices if device.type not in ("cpu", "meta")]
    room = _USABLE_SHARE * len(gpus) * min(map(free_bytes, gpus)) if gpus else _CPU_BATCH_BYTES
    longest = max(prompt_lengths, default=0)
    row = footprint.fixed + footprint.own * max_tokens + footprint.any * (longest + max_tokens)
    row += _LOGIT_BYTES * vocab_size
    # The batch holds every prompt at most, and at worst one for each row.
    rows = max(
        (share * room - footprint.shared * sum(prompt_lengths)) / row,
        share * room / (row + footprint.shared * longest),
        1,
    )
    # Free memory varies a little from run to run, which should seldom change a seeded result.
    return min(2 ** (int(rows).bit_length() - 1), _GPU_ROWS) if gpus else min(int(rows), _CPU_ROWS)
