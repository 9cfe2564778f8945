"""Chains that reach their target by rare single steps, or against a clock, with exact answers."""

import math

import numpy as np
from numba import njit
from scipy import stats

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


def heavy_ruin(shape: float, premium: float, threshold: float, max_steps: int) -> Problem:
    """Whole-numbered Pareto claims against a premium."""

    def exact() -> float:
        lowest = int(-premium * max_steps)
        beyond = (1.0 + np.arange(int(threshold + premium) - lowest + 2)) ** -shape  # P(claim >= k)
        values = np.zeros(int(threshold) - lowest)
        at_once = beyond[int(threshold + premium) - np.arange(lowest, int(threshold))]
        for _ in range(max_steps):
            padded = np.concatenate([np.zeros(int(premium)), values, np.zeros(len(beyond))])
            values = at_once + np.correlate(padded, -np.diff(beyond))[: len(values)]
        return float(values[-lowest])

    step = njit(lambda x, rng: x + math.floor(rng.pareto(shape)) - premium)
    return Problem(step, 0.0, position, threshold, exact, None, max_steps)


def competing_clocks(units: int, failure: float, common: float) -> Problem:
    """The repairable system again, with an exponential draw for each thing that can happen."""

    def step(down: int, rng: np.random.Generator) -> int:
        repair, one = rng.exponential(), rng.exponential(1 / ((units - down) * failure))
        if rng.exponential(1 / common) < min(repair, one):
            return units
        return down + 1 if one < repair else down - 1

    return Problem(
        njit(step), 1, position, units, all_down_first(units, failure, common).exact, at_zero
    )


def coins(units: int, failure: float, repair: float, needed: int) -> Problem:
    """In each step every working unit may fail, and then one may be repaired."""

    def step(down: int, rng: np.random.Generator) -> int:
        failed = 0
        for _ in range(units - down):
            failed += rng.random() < failure
        return down + failed - (rng.random() < repair)

    def exact() -> float:
        down, ends = np.arange(1, needed)[:, None], np.arange(1, units + 1)
        law = stats.binom(units - down, failure)
        moves = (1 - repair) * law.pmf(ends - down) + repair * law.pmf(ends - down + 1)
        within, hits = moves[:, : needed - 1], moves[:, needed - 1 :].sum(axis=1)
        return float(np.linalg.solve(np.eye(needed - 1) - within, hits)[0])

    return Problem(njit(step), 1, position, needed, exact, at_zero)


def drawn(seed: int) -> dict[str, Problem]:
    """One chain of each family, with parameters that no constant was chosen on."""
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def whole(low: int, high: int) -> int:
        return int(rng.integers(low, high + 1))

    memory = rng.uniform(0.2, 0.85)
    problems = {
        "repairable": all_down_first(whole(3, 7), between(1e-5, 1e-2), between(1e-11, 1e-6)),
        "competing_clocks": competing_clocks(
            whole(3, 6), between(1e-5, 1e-2), between(1e-11, 1e-6)
        ),
        "coins": coins(whole(6, 14), between(1e-5, 1e-3), rng.uniform(0.05, 0.5), whole(3, 5)),
        "jumping_walk": jumping_walk(between(1e-10, 1e-6), 0.3, whole(18, 30)),
        "pareto_ruin": heavy_ruin(rng.uniform(2.2, 3.5), 1, whole(200, 900), whole(20, 120)),
        "ar1": passage(memory, rng.uniform(6.9, 7.6) / math.sqrt(1 - memory**2), whole(15, 80)),
    }
    return {f"{name}_{seed}": problem for name, problem in problems.items()}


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
