"""Numba's ``njit``, with its cache on disk wherever there is a place for one."""

from collections.abc import Callable
from typing import Any

import numba


def cached_njit(*signature: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(*signature, cache=True, **options)(function)
        except RuntimeError:  # a read-only install with no writable home
            return numba.njit(*signature, **options)(function)

    return compiled
