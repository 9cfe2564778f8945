"""Simulators as their users would write them, each with an exact probability."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import simpy
from scipy import linalg, special, stats

from rareevent.randomness.standard_library import as_random

Generator = np.random.Generator


@dataclass(frozen=True)
class Simulator:
    name: str
    simulate: Callable[[Generator], Any]
    threshold: float
    probability: float


def simpy_queue(rng: Generator) -> int:
    """The most customers in an M/M/1 queue by time 50."""
    env, present, most = simpy.Environment(), 0, 0
    server = simpy.Resource(env)

    def customer() -> Any:
        nonlocal present, most
        present += 1
        most = max(most, present)
        with server.request() as turn:
            yield turn
            yield env.timeout(rng.exponential(1.0))
        present -= 1

    def arrivals() -> Any:
        while True:
            yield env.timeout(rng.exponential(2.0))
            env.process(customer())

    env.process(arrivals())
    env.run(until=50)
    return most


def jump_queue(rng: Generator, arrival: float, horizon: float) -> Iterator[int]:
    """The same queue, by the time and kind of each event. It yields its length."""
    time, length = 0.0, 0
    while True:
        rate = arrival + (length > 0)
        time += rng.exponential(1 / rate)
        if time > horizon:
            return
        length += 1 if rng.random() * rate < arrival else -1
        yield length


def longest_queue(rng: Generator, arrival: float, horizon: float) -> int:
    return max(jump_queue(rng, arrival, horizon), default=0)


def _queue_probability(arrival: float, horizon: float, level: int) -> float:
    rates = np.diag([arrival] * level, 1) + np.diag([1.0] * (level - 1) + [0.0], -1)
    return float(linalg.expm((rates - np.diag(rates.sum(axis=1))) * horizon)[0, -1])


def outbreak(rng: Generator, mean: float = 0.7) -> int:
    cases = waiting = 1
    while waiting:
        new = rng.geometric(1 / (1 + mean)) - 1
        cases, waiting = cases + new, waiting + new - 1
    return cases


def generations(rng: Generator, mean: float) -> int:
    """An outbreak with Poisson offspring, drawn a generation at a time."""
    cases = current = 1
    while current:
        current = rng.poisson(mean, size=current).sum()
        cases += current
    return cases


def _borel_tail(mean: float, size: int) -> float:
    sizes = np.arange(size, 50 * size)
    return float(np.sum(stats.poisson.pmf(sizes - 1, mean * sizes) / sizes))


def annual_loss(rng: Generator) -> float:
    return rng.lognormal(0, 2, size=rng.poisson(10)).sum()


def gamma_claims(rng: Generator, rate: float, shape: float) -> float:
    return sum(rng.gamma(shape, 1.0) for _ in range(rng.poisson(rate)))


def _gamma_claims_tail(rate: float, shape: float, level: float) -> float:
    counts = np.arange(1, 20 * rate + 50)
    return float(stats.poisson.pmf(counts, rate) @ special.gammaincc(shape * counts, level))


_NOISE = np.random.default_rng(3).standard_normal(80)
_DATA = np.rint(10 * np.exp(0.6 * (_NOISE + np.repeat([1.3, 0], 40))))


def permutation_test(rng: Generator) -> float:
    return abs(rng.permutation(_DATA)[:40].sum() - _DATA.sum() / 2)


def rank_sum(rng: Generator, treated: int, controls: int) -> int:
    """Mann and Whitney's count, with the labels shuffled."""
    labels = [1] * treated + [0] * controls
    as_random(rng).shuffle(labels)
    return sum(rank for rank, label in enumerate(labels) if label) - treated * (treated - 1) // 2


def _rank_sum_tail(treated: int, controls: int, level: int) -> float:
    ways = np.zeros((treated + 1, treated * (treated + controls)))
    ways[0, 0] = 1
    for rank in range(treated + controls):
        ways[1:, rank:] += ways[:-1, : ways.shape[1] - rank].copy()
    return float(ways[-1, level + treated * (treated - 1) // 2 :].sum() / ways[-1].sum())


def longest_streak(rng: Generator, games: int, chance: float) -> int:
    longest = streak = 0
    for won in rng.random(games) < chance:
        streak = streak + 1 if won else 0
        longest = max(longest, streak)
    return longest


def _streak_tail(games: int, chance: float, level: int) -> float:
    moves = np.diag([chance] * level, 1)
    moves[:-1, 0], moves[-1, -1] = 1 - chance, 1
    return float(np.linalg.matrix_power(moves, games)[0, -1])


def reed_frost(rng: Generator, people: int, reproduction: float) -> int:
    susceptible, infectious = people - 1, 1
    while infectious:
        infectious = rng.binomial(susceptible, 1 - math.exp(-reproduction * infectious / people))
        susceptible -= infectious
    return people - susceptible


def _reed_frost_tail(people: int, reproduction: float, level: int) -> float:
    chances, counts = np.zeros((people, people)), np.arange(people)  # susceptible, infectious
    chances[-1, 1] = 1
    for left in range(people - 1, -1, -1):
        risks = -np.expm1(-reproduction * counts[1:, None] / people)
        new = counts[: left + 1]
        chances[left - new, new] += chances[left, 1:] @ stats.binom.pmf(new, left, risks)
    return float(chances[: people - level + 1, 0].sum())


def coupons(rng: Generator, kinds: int) -> int:
    held: set[int] = set()
    random, bought = as_random(rng), 0
    while len(held) < kinds:
        held.add(random.randrange(kinds))
        bought += 1
    return bought


def _coupons_tail(kinds: int, level: int) -> float:
    terms = (
        (-1) ** k * math.comb(kinds, k) * (1 - k / kinds) ** (level - 1) for k in range(1, kinds)
    )
    return -sum(terms)


def fullest_bucket(rng: Generator, keys: int, buckets: int) -> int:
    return int(np.bincount(rng.integers(buckets, size=keys)).max())


def _bucket_tail(keys: int, buckets: int, level: int) -> float:
    """The union bound, which is exact to five digits this far out."""
    return float(buckets * stats.binom.sf(level - 1, keys, 1 / buckets))


def ruin(rng: Generator, premium: float) -> float:
    """The largest deficit, with exponential claims. It stops once the surplus is safe."""
    deficit = worst = 0.0
    while deficit > -25:
        deficit += rng.exponential() - premium * rng.exponential()
        worst = max(worst, deficit)
    return worst


def is_ruined(rng: Generator, premium: float, capital: float) -> bool:
    return ruin(rng, premium) >= capital


def _ruin_probability(premium: float, capital: float) -> float:
    decay = 1 - 1 / premium
    # By the exponential martingale: both overshoots are exponential.
    above, below = math.exp(decay * capital) * premium, math.exp(-25 * decay) / premium
    return (1 - below) / (above - below)


def repairs(rng: Generator, units: int, rate: float, common: float) -> int:
    """From one unit down, the most that are down before all are repaired."""
    down = most = 1
    while 0 < down < units:
        rates = np.array([(units - down) * rate, 1.0, common])
        down += (1, -1, units - down)[rng.choice(3, p=rates / rates.sum())]
        most = max(most, down)
    return most


def _repairs_probability(units: int, rate: float, common: float) -> float:
    ups = rate * np.arange(units - 1, 0, -1)
    matrix = np.diag(ups + 1 + common) - np.diag(ups[:-1], 1) - np.eye(units - 1, k=-1)
    return float(np.linalg.solve(matrix, common + ups * (np.arange(units - 1) == units - 2))[0])


def project(rng: Generator) -> float:
    """The longest of three routes of four tasks each."""
    return max(sum(rng.gamma(shape, 1.0) for _ in range(4)) for shape in (1.5, 2.0, 1.8))


def _project_tail(level: float) -> float:
    return float(-np.expm1(stats.gamma.logcdf(level, [6.0, 8.0, 7.2]).sum()))


def autoregression(rng: Generator, steps: int, memory: float) -> float:
    """The size of its last value, on either side."""
    value = 0.0
    for _ in range(steps):
        value = memory * value + rng.normal()
    return abs(value)


def _autoregression(steps: int, memory: float, deviations: float) -> Simulator:
    level = deviations * math.sqrt((1 - memory ** (2 * steps)) / (1 - memory**2))
    simulate = partial(autoregression, steps=steps, memory=memory)
    return Simulator("autoregression", simulate, level, 2 * float(special.ndtr(-deviations)))


def defaults(rng: Generator, loans: int, correlation: float) -> int:
    economy = stats.norm.rvs(random_state=rng)
    values = correlation**0.5 * economy + (1 - correlation) ** 0.5 * rng.normal(size=loans)
    return int(np.count_nonzero(values < -2.3))


def _defaults_tail(loans: int, correlation: float, level: int) -> float:
    economy = np.linspace(-10, 10, 4001)
    risks = special.ndtr((-2.3 - correlation**0.5 * economy) / (1 - correlation) ** 0.5)
    return float(stats.binom.sf(level - 1, loans, risks) @ stats.norm.pdf(economy) * 0.005)


def epidemic(rng: Generator, people: int, reproduction: float) -> int:
    """An SIR model, event by event. The chance of an infection falls as it spreads."""
    susceptible, infectious = people - 1, 1
    while infectious:
        pressure = reproduction * susceptible / people
        if rng.uniform(0, 1 + pressure) < pressure:
            susceptible, infectious = susceptible - 1, infectious + 1
        else:
            infectious -= 1
    return people - susceptible


def _epidemic_tail(people: int, reproduction: float, level: int) -> float:
    chances = np.eye(1, level + 1, 1)[0]  # by the number infectious, just after an infection
    for cases in range(1, level):
        recovers = 1 / (1 + reproduction * (people - cases) / people)
        for infectious in range(cases - 1, 0, -1):
            chances[infectious] += recovers * chances[infectious + 1]
        chances = np.r_[0, 0, (1 - recovers) * chances[1:-1]]
    return float(chances.sum())


def shocks(rng: Generator, days: int, disaster: float) -> int:
    """The most faults outstanding. A disaster, which nothing foretells, causes a hundred."""
    faults = most = 0
    for new, is_disaster in zip(rng.random(days) < 0.3, rng.random(days) < disaster, strict=True):
        faults = 100 if is_disaster else max(faults + (1 if new else -1), 0)
        most = max(most, faults)
    return most


def _shocks_tail(days: int, disaster: float, level: int) -> float:
    moves = np.diag([0.3] * (level - 1), 1) + np.diag([0.7] * (level - 1), -1)
    moves[0, 0] = 0.7
    return float(1 - np.linalg.matrix_power((1 - disaster) * moves, days)[0].sum())


def worst_site(rng: Generator, sites: int, weeks: int) -> int:
    """The most faults at one site, drawn week by week for all sites together."""
    return int(rng.poisson(0.5, size=(weeks, sites)).sum(axis=0).max())


def _site_tail(sites: int, weeks: int, level: int) -> float:
    return float(-np.expm1(sites * stats.poisson.logcdf(level - 1, 0.5 * weeks)))


def unlike_risks(rng: Generator, risks: int) -> float:
    """Each risk has its own size, and strikes a random number of times."""
    strikes = [rng.normal(0, 1 / (1 + risk), rng.poisson(2)) for risk in range(risks)]
    return sum(each.sum() for each in strikes)


def _unlike_risks_tail(risks: int, level: float) -> float:
    """By inverting the moment generating function along a line through its saddle point."""
    sizes = 1 / (1 + np.arange(risks))

    def exponents(points: Any) -> Any:
        return 2 * np.expm1(np.outer(points, sizes) ** 2 / 2).sum(axis=1) - points * level

    tilts = np.linspace(0.1, 3, 300)
    points = tilts[exponents(tilts).argmin()] + 1j * np.arange(0.001, 200, 0.002)
    return float((np.exp(exponents(points)) / points).real.sum() * 0.002 / math.pi)


def long_walk(rng: Generator, steps: int) -> int:
    """The greatest rise of a falling walk, at any time."""
    heights = np.append(0, np.cumsum(np.where(rng.random(steps) < 0.3, 1, -1)))
    return int((heights - np.minimum.accumulate(heights)).max())


def _posed(
    simulate: Callable[..., Any],
    tail: Callable[..., float],
    level: float,
    name: str = "",
    **given: Any,
) -> Simulator:
    exact = tail(*given.values(), level)
    return Simulator(name or simulate.__name__, partial(simulate, **given), level, exact)


def simulators() -> list[Simulator]:
    observed = abs(_DATA[:40].sum() - _DATA.sum() / 2)
    return [
        Simulator("simpy_queue", simpy_queue, 20, _queue_probability(0.5, 50, 20)),
        Simulator("outbreak", outbreak, 250, 8.75e-7),
        Simulator("permutation_test", permutation_test, observed, 2.2606e-8),
        Simulator("annual_loss", annual_loss, 10_000, 2.100e-5),
        _posed(jump_queue, _queue_probability, 18, arrival=0.4, horizon=60),
        _posed(longest_queue, _queue_probability, 15, arrival=0.3, horizon=200),
        _posed(generations, _borel_tail, 100, mean=0.6),
        _posed(gamma_claims, _gamma_claims_tail, 130, rate=20, shape=2.0),
        _posed(rank_sum, _rank_sum_tail, 790, treated=25, controls=36),
        _posed(longest_streak, _streak_tail, 28, games=200, chance=0.5),
        _posed(reed_frost, _reed_frost_tail, 75, people=200, reproduction=0.6),
        _posed(coupons, _coupons_tail, 150, kinds=10),
        _posed(fullest_bucket, _bucket_tail, 13, keys=300, buckets=256),
        _posed(ruin, _ruin_probability, 28, premium=2.0),
        Simulator(
            "is_ruined", partial(is_ruined, premium=2.5, capital=20), 1, _ruin_probability(2.5, 20)
        ),
        Simulator(
            "repairs",
            partial(repairs, units=4, rate=1e-3, common=1e-6),
            4,
            _repairs_probability(4, 1e-3, 1e-6),
        ),
        Simulator("project", project, 32, _project_tail(32)),
        _posed(epidemic, _epidemic_tail, 70, people=100, reproduction=0.7),
        _posed(shocks, _shocks_tail, 20, days=100, disaster=1e-8),
        _posed(worst_site, _site_tail, 31, sites=8, weeks=20),
        _posed(unlike_risks, _unlike_risks_tail, 13, risks=12),
        Simulator("long_walk", partial(long_walk, steps=3_000), 24, _shocks_tail(3_000, 0, 24)),
        _autoregression(80, 0.9, 5.2),
        _posed(defaults, _defaults_tail, 45, loans=100, correlation=0.2),
    ]
