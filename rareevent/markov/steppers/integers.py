"""Noticing when a step writes a fraction into an array of integers, which NumPy would cut off."""

from typing import Any

import numpy as np


class FractionError(TypeError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "step wrote a fraction into an array of integers, which cuts it off. Start from an "
            "array of floats and index with int(x[i]), or round the value yourself"
        )


class _WholeNumbers(np.ndarray):
    def __setitem__(self, key: Any, value: Any) -> None:
        if type(value) not in (int, np.int64) and self.dtype.kind in "iu":
            numbers = np.asarray(value)
            if numbers.dtype.kind == "f" and (numbers % 1).any():
                raise FractionError
        super().__setitem__(key, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def guarded(state: Any) -> Any:
    """``state``; if it is an array of integers, a view that raises rather than cut a fraction."""
    is_whole = type(state) is np.ndarray and state.dtype.kind in "iu"
    return state.view(_WholeNumbers) if is_whole else state


def is_about_fractions(error: Exception) -> bool:
    """Whether we refused a fraction, or NumPy did, as it does in ``integers += 0.5``."""
    is_numpys = isinstance(error, TypeError) and "Cannot cast ufunc" in str(error)
    return isinstance(error, FractionError) or is_numpys
