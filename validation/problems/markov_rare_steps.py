"""Chains that reach their target by rare single steps, or against a clock, with exact answers."""

import math

import numpy as np
from numba import njit

from rareevent.arrays import Floats
from validation.problems.markov import Function, Problem, at_zero, autoregression, first, position
from validation.problems.markov_variants import gaussian_chain


def repair_rates(units: int, failure: float, common: float) -> Floats:
    """Between the numbers of units down, with one repairer at rate 1 and a common cause."""
    rates = np.diag(failure * np.arange(units, 0, -1), 1) + np.diag(np.ones(units), -1)
    rates[:-1, -1] += common
    return rates


def repairable(units: int, failure: float, common: float) -> Function:
    """The state is (units down, time). The common cause lies in the middle of the list of rates."""

    def step(x: tuple[int, float], rng: np.random.Generator) -> tuple[int, float]:
        down, time = x
        one, all_of_them = (units - down) * failure, common * (down < units)
        total = one + all_of_them + (down > 0)
        time += rng.exponential(1 / total)
        draw = rng.random() * total
        if draw < one:
            return down + 1, time
        return units if draw < one + all_of_them else down - 1, time

    return njit(step)


def all_down_first(units: int, failure: float, common: float) -> Problem:
    def exact() -> float:
        rates = repair_rates(units, failure, common)[1:-1]
        return float(np.linalg.solve(np.diag(rates.sum(axis=1)) - rates[:, 1:-1], rates[:, -1])[0])

    step = repairable(units, failure, common)
    return Problem(
        step, (1, 0.0), first, units, exact, none_down, options={"clock": second_is_time}
    )


@njit
def none_down(x: tuple[int, float]) -> bool:
    return x[0] == 0


@njit
def second_is_time(x: tuple[int, float]) -> float:
    return x[1]


def jumping_walk(jump: float, low: float, top: int) -> Problem:
    """A walk that leaps to the top when its uniform lies just above ``low``."""

    def step(x: int, rng: np.random.Generator) -> int:
        draw = rng.random()
        return top if low <= draw < low + jump else x + 1 if draw < 0.3 else x - 1

    def exact() -> float:
        up = 0.3 - jump * (low < 0.3)
        moves = up * np.eye(top - 1, k=1) + (1 - up - jump) * np.eye(top - 1, k=-1)
        return float(np.linalg.solve(np.eye(top - 1) - moves, jump + up * np.eye(top - 1)[-1])[0])

    return Problem(njit(step), 1, position, top, exact, at_zero)


def passage(memory: float, threshold: float, max_steps: int) -> Problem:
    def exact() -> float:
        return gaussian_chain(lambda x: memory * x, 1.0, 0.0, -12.0, threshold, max_steps)

    return Problem(autoregression(memory, 1.0), 0.0, position, threshold, exact, None, max_steps)


Mixture = tuple[int, int, int, float]


@njit
def react(x: Mixture, rng: np.random.Generator) -> Mixture:
    """The futile cycle, by the counts of S3, S5 and S6, which fix the other three."""
    s3, s5, s6, time = x
    binding = (1 - s3) * (100 - s3 - s5 - s6), (1 - s6) * s5
    total = binding[0] + binding[1] + 1.1 * (s3 + s6)
    time += rng.exponential(1 / total)
    draw = rng.random() * total
    if draw < binding[0]:
        return 1, s5, s6, time
    if (draw := draw - binding[0]) < 1.1 * s3:
        return 0, s5 + (draw >= 1), s6, time
    if (draw := draw - 1.1 * s3) < binding[1]:
        return s3, s5 - 1, 1, time
    return s3, s5 + (draw - binding[1] < 1), 0, time


def futile_cycle(score: Function, returned: Function | None, **options: object) -> Problem:
    return Problem(react, (0, 50, 0, 0.0), score, -25, lambda: 1.738e-7, returned, options=options)


RARE_STEPS = {
    "common_cause": all_down_first(4, 1e-3, 1e-6),
    "reliable_parts": all_down_first(4, 1e-5, 0.0),
    "jumping_walk": jumping_walk(1e-6, 0.0, 20),
    "lognormal_ruin": Problem(
        njit(lambda x, rng: x + rng.lognormal(0, 1) - 2), 0.0, position, 150,
        lambda: 2.221e-5, None, 100,
    ),
    "ar1_leaps": passage(0.6, 8.5, 30),
    "futile_cycle": futile_cycle(
        njit(lambda x: -x[1]), None, clock=njit(lambda x: x[3]), deadline=100
    ),
    "futile_cycle_sentinel": futile_cycle(
        njit(lambda x: -x[1] if x[3] <= 100 else -math.inf), njit(lambda x: x[3] > 100)
    ),
}  # fmt: skip
