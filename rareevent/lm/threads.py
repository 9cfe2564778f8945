"""Compiled kernels spread over as many threads as torch is allowed."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import torch

# Below this many simple operations a thread costs more to wake than it saves.
_SMALLEST_SHARE = 500_000


@cache
def _helpers(_process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="rareevent")


def split_rows(
    kernel: Callable[..., None], by_row: Sequence[Any], shared: Sequence[Any], row_cost: int
) -> None:
    """``kernel(*by_row, *shared)``, with each thread given a slice of the ``by_row`` arrays."""
    rows = len(by_row[0])
    threads = max(min(torch.get_num_threads(), rows, rows * row_cost // _SMALLEST_SHARE), 1)
    edges = [rows * index // threads for index in range(threads + 1)]
    first, *others = ([array[low:high] for array in by_row] for low, high in pairwise(edges))
    running = [_helpers(os.getpid()).submit(kernel, *share, *shared) for share in others]
    kernel(*first, *shared)
    for future in running:
        future.result()
