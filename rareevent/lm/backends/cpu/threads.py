"""Compiled kernels run on torch's own threads.

Threads of our own would compete with torch's, which keep spinning after each of its operations.
"""

import ctypes
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch

# Below this many cycles of work, a thread costs more to wake than it saves.
_SMALLEST_SHARE = 200_000

_Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# OpenMP's entry to a parallel region. Builds of torch for Linux have it; others may not.
_parallel_region = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def kernels_use_all_threads() -> bool:
    return _parallel_region is not None


def split_rows(
    kernel: Callable[..., None], by_row: Sequence[Any], shared: Sequence[Any], row_cost: int
) -> None:
    """``kernel(*by_row, *shared)``, with each thread given slices of the ``by_row`` arrays."""
    rows = len(by_row[0])
    threads = min(torch.get_num_threads(), rows, rows * row_cost // _SMALLEST_SHARE)
    if threads < 2 or _parallel_region is None:
        kernel(*by_row, *shared)
        return
    edges = [rows * index // threads for index in range(threads + 1)]
    shares = iter([[array[low:high] for array in by_row] for low, high in pairwise(edges)])
    errors: list[BaseException] = []

    def work(_: Any) -> None:
        try:
            for share in shares:
                kernel(*share, *shared)
        except BaseException as error:  # it cannot cross the C call
            errors.append(error)

    _parallel_region(_Work(work), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    for share in shares:  # left over only if an interrupt struck before a thread could start
        kernel(*share, *shared)
