"""Hitting problems with exact answers.

``TUNING`` holds the problems on which the estimator's constants were chosen.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import njit

Function = Callable[..., Any]


@dataclass(frozen=True)
class Problem:
    """The arguments of ``hitting_probability``, compiled, and the true probability."""

    step: Function
    start: Any
    score: Function
    threshold: float
    exact: Callable[[], float]
    returned: Function | None = None
    max_steps: int | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def probability(self) -> float:
        return self.exact()

    def solve(self, estimator: Function, **options: Any) -> Any:
        return estimator(
            self.step, self.start, self.score, self.threshold,
            returned=self.returned, max_steps=self.max_steps, **self.options, **options,
        )  # fmt: skip


@njit
def position(x: float) -> float:
    return x


@njit
def first(x: Any) -> float:
    return x[0]


@njit
def second(x: Any) -> float:
    return x[1]


@njit
def total(x: Any) -> float:
    return sum(x)


@njit
def largest(x: Any) -> float:
    return max(x)


@njit
def at_zero(x: int) -> bool:
    return x <= 0


@njit
def all_zero(x: Any) -> bool:
    return sum(x) == 0


@functools.cache
def walk(up: float) -> Function:
    return njit(lambda x, rng: x + 1 if rng.random() < up else x - 1)


def tandem(arrival: float, first_service: float, second_service: float) -> Function:
    def step(x: tuple[int, int], rng: np.random.Generator) -> tuple[int, int]:
        transfer = first_service if x[0] > 0 else 0.0
        draw = rng.random() * (arrival + transfer + (second_service if x[1] > 0 else 0.0))
        if draw < arrival:
            return x[0] + 1, x[1]
        if draw < arrival + transfer:
            return x[0] - 1, x[1] + 1
        return x[0], x[1] - 1

    return njit(step)


def autoregression(memory: float, noise: float) -> Function:
    return njit(lambda x, rng: memory * x + noise * rng.standard_normal())


def double_well(inverse_temperature: float, time_step: float) -> Function:
    noise = math.sqrt(2 * time_step / inverse_temperature)
    return njit(lambda x, rng: x + (x - x**3) * time_step + noise * rng.standard_normal())


FAILURE_RATES = (0.001, 0.0015, 0.002)


@njit
def fail_or_repair(x: tuple[int, int, int], rng: np.random.Generator) -> tuple[int, int, int]:
    """Three kinds of four components, and one repairer who takes the first kind first."""
    one = (4 - x[0]) * FAILURE_RATES[0]
    two = one + (4 - x[1]) * FAILURE_RATES[1]
    three = two + (4 - x[2]) * FAILURE_RATES[2]
    draw = rng.random() * (three + (sum(x) > 0))
    if draw < three:
        return x[0] + (draw < one), x[1] + (one <= draw < two), x[2] + (draw >= two)
    if x[0] > 0:
        return x[0] - 1, x[1], x[2]
    return (0, x[1] - 1, x[2]) if x[1] > 0 else (0, 0, x[2] - 1)


@njit
def first_failure(rng: np.random.Generator) -> tuple[int, int, int]:
    return fail_or_repair((0, 0, 0), rng)


TUNING = {
    "mm1": Problem(walk(0.3), 1, position, 33, lambda: 9.58748774626243e-13, at_zero),
    "mm1_budget": Problem(walk(0.3), 1, position, 33, lambda: 4.674886641941287e-13, at_zero, 72),
    "tandem_total": Problem(
        tandem(0.1, 0.45, 0.45), (1, 0), total, 20, lambda: 5.9511214750267136e-12, all_zero
    ),
    "tandem_second": Problem(
        tandem(1, 4, 2), (1, 1), second, 30, lambda: 1.397113849064914e-09,
        njit(lambda x: x[1] == 0)
    ),
    "ar1_passage": Problem(
        autoregression(0.9, 0.5), 0.0, position, 7.5, lambda: 2.2316887168778707e-09, None, 100
    ),
    "double_well": Problem(
        double_well(80, 0.01), -0.9, position, 0.9, lambda: 1.0099453507374824e-09,
        njit(lambda x: x <= -1.0),
    ),
    "double_well_horizon": Problem(
        double_well(40, 0.05), -1.0, position, 0.9, lambda: 4.501044864608379e-05, None, 200
    ),
    "reliability": Problem(
        fail_or_repair, first_failure, largest, 4, lambda: 3.191538076861623e-08, all_zero
    ),
}  # fmt: skip
