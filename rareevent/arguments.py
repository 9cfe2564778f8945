"""Checks of the arguments that many estimators share."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np


def as_number(name: str, value: Any) -> float:
    """``value`` as a float. Infinities pass; NaN does not."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}: {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, got NaN")
    return float(value)


def as_count(name: str, value: Any, *, at_least: int = 1, at_most: int | None = None) -> int:
    """``value`` as an int within its limits. Whole floats such as ``1e6`` pass."""
    if not as_number(name, value).is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    count = int(value)
    if count < at_least:
        raise ValueError(f"{name} must be at least {at_least:,}, got {count:,}")
    if at_most is not None and count > at_most:
        raise ValueError(f"{name} must be at most {at_most:,}, got {count:,}")
    return count


def as_fraction(name: str, value: Any) -> float:
    """``value`` as a float strictly between 0 and 1."""
    fraction = as_number(name, value)
    if not 0 < fraction < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}")
    return fraction


def as_positive(name: str, value: Any) -> float:
    """``value`` as a finite float above 0."""
    number = as_number(name, value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value!r}")
    return number


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, got {type(value).__name__}")
