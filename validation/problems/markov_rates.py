"""Mean hitting times and stationary probabilities, with answers from linear algebra."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import njit
from scipy import special, stats

from rareevent.arrays import Floats
from rareevent.markov.chain import Chain
from rareevent.markov.rates.estimator import mean_hitting_time, stationary_probability
from validation.problems.markov import Function, autoregression, double_well, first, position
from validation.problems.markov_rare_steps import repair_rates, repairable, second_is_time
from validation.problems.markov_variants import nodes_and_weights


@dataclass(frozen=True)
class Rate:
    estimator: Function
    arguments: tuple[Any, ...]  # step, start, score and threshold
    exact: Callable[[], float]
    options: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def truth(self) -> float:
        return self.exact()

    def solve(self, **options: Any) -> Any:
        return self.estimator(*self.arguments, **self.options, **options)


def mean_time(rates: Floats, hits: Floats) -> float:
    """From the first state, by an elimination that never subtracts (Grassmann et al., 1985)."""
    rates, hits, times = rates.copy(), hits.copy(), np.ones(len(hits))
    for last in range(len(hits) - 1, 0, -1):
        shares = rates[:last, last] / (rates[last, :last].sum() + hits[last])
        rates[:last, :last] += np.outer(shares, rates[last, :last])
        hits[:last] += shares * hits[last]
        times[:last] += shares * times[last]
    return float(times[0] / hits[0])


def time_to_failure(units: int, failure: float, common: float) -> Rate:
    rates = repair_rates(units, failure, common)
    arguments = repairable(units, failure, common), (0, 0.0), first, units
    exact = functools.partial(mean_time, rates[:-1, :-1], rates[:-1, -1])
    return Rate(mean_hitting_time, arguments, exact, {"clock": second_is_time})


def unavailability(units: int, failure: float) -> Rate:
    masses = np.cumprod([1, *(failure * np.arange(units, 0, -1))])
    arguments = repairable(units, failure, 0.0), (0, 0.0), first, units
    share = masses[-1] / masses.sum()
    return Rate(stationary_probability, arguments, lambda: share, {"clock": second_is_time})


def gaussian_time(
    step: Function, mean: Function, noise: float, start: float, low: float, high: float
) -> Rate:
    def exact() -> float:
        nodes, weights = nodes_and_weights(low, high, 400)
        means = mean(np.append(start, nodes))
        moves = np.pad(stats.norm.pdf(nodes, means[:, None], noise) * weights, ((0, 0), (1, 0)))
        return mean_time(moves, stats.norm.sf(high, means, noise))

    return Rate(mean_hitting_time, (step, start, position, high), exact)


def ar1_time(memory: float, threshold: float) -> Rate:
    noise = math.sqrt(1 - memory**2)
    return gaussian_time(
        autoregression(memory, noise), lambda x: memory * x, noise, 0.0, -7, threshold
    )


def ar1_share(memory: float, threshold: float) -> Rate:
    arguments = autoregression(memory, math.sqrt(1 - memory**2)), 0.0, position, threshold
    return Rate(stationary_probability, arguments, lambda: special.ndtr(-threshold))


def well_time(inverse_temperature: float, time_step: float) -> Rate:
    step, noise = (
        double_well(inverse_temperature, time_step),
        math.sqrt(2 * time_step / inverse_temperature),
    )
    return gaussian_time(step, lambda x: x + (x - x**3) * time_step, noise, -1.0, -1.8, 0.8)


@functools.cache
def queue(up: float) -> Function:
    return njit(lambda x, rng: x + 1 if rng.random() < up else max(x - 1, 0))


def queue_time(up: float, top: int, start: int = 0) -> Rate:
    ratio = (1 - up) / up
    time = sum((ratio ** (level + 1) - 1) / (1 - 2 * up) for level in range(start, top))
    return Rate(mean_hitting_time, (queue(up), start, position, top), lambda: time)


def queue_share(up: float, top: int) -> Rate:
    return Rate(
        stationary_probability, (queue(up), 0, position, top), lambda: (up / (1 - up)) ** top
    )


def oscillator_share(first_lag: float, second_lag: float, deviations: float) -> Rate:
    """A lightly damped oscillation, whose peaks come in clusters."""
    variance = (1 - second_lag) / ((1 + second_lag) * ((1 - second_lag) ** 2 - first_lag**2))
    step = njit(lambda x, rng: (first_lag * x[0] + second_lag * x[1] + rng.standard_normal(), x[0]))
    arguments = step, (0.0, 0.0), first, deviations * math.sqrt(variance)
    return Rate(stationary_probability, arguments, lambda: special.ndtr(-deviations))


def underdamped_well(inverse_temperature: float, friction: float, time_step: float) -> Function:
    keep = math.exp(-friction * time_step)
    noise = math.sqrt((1 - keep**2) / inverse_temperature)

    def step(state: tuple[float, float], rng: np.random.Generator) -> tuple[float, float]:
        x, speed = state
        speed = keep * speed + noise * rng.standard_normal() + (x - x**3) * time_step
        return x + speed * time_step, speed

    return njit(step)


def plain_time(step: Function, start: Any, threshold: float, paths: int) -> Rate:
    """The truth is the mean of plain paths, with a relative error of about ``paths**-0.5``."""

    def exact() -> float:
        chain = Chain(step, start, first, threshold)
        return float(chain.run(paths, 2**62, np.random.default_rng(0)).steps.mean())

    return Rate(mean_hitting_time, (step, start, first, threshold), exact)


def drawn(seed: int) -> dict[str, Rate]:
    """One rate of each family, with parameters that no constant was chosen on."""
    rng = np.random.default_rng(seed)
    up, rarity = rng.uniform(0.15, 0.4), rng.uniform(7, 12, 2) * math.log(10)
    tops = (rarity / math.log((1 - up) / up)).astype(int).tolist()
    rates = {
        "failure_time": time_to_failure(
            int(rng.integers(3, 6)), 10 ** rng.uniform(-3.3, -2), 10 ** rng.uniform(-12, -7)
        ),
        "unavailability": unavailability(int(rng.integers(3, 5)), 10 ** rng.uniform(-3.3, -2)),
        "ar1_time": ar1_time(rng.uniform(0.3, 0.95), rng.uniform(5, 7)),
        "ar1_share": ar1_share(rng.uniform(0.3, 0.95), rng.uniform(5, 7)),
        "queue_time": queue_time(up, tops[0]),
        "queue_share": queue_share(up, tops[1]),
        "well_time": well_time(rng.uniform(40, 85), rng.uniform(0.04, 0.1)),
    }
    return {f"{name}_{seed}": rate for name, rate in rates.items()}


RATES = {
    "common_cause_time": time_to_failure(4, 1e-3, 1e-6),
    "failure_time": time_to_failure(4, 1e-3, 0.0),
    "unavailability": unavailability(4, 1e-3),
    "ar1_share": ar1_share(0.9, 6.0),
    "ar1_time": ar1_time(0.7, 7.0),
    "queue_time": queue_time(0.3, 30),
    "short_queue_time": queue_time(0.45, 8),
    "queue_share": queue_share(0.35, 44),
    "well_time": well_time(60, 0.05),
    "oscillator_share": oscillator_share(1.6, -0.9, 5.5),
    "underdamped_time": plain_time(underdamped_well(24, 0.5, 0.15), (-1.0, 0.0), 0.9, 20_000),
}
