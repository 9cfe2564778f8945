"""Hitting problems kept apart from the tuning set, with answers from linear algebra or quadrature.

No constant was chosen on these, with two exceptions. ``tandem_until_empty`` was used to check when
the guide can do without a forecast, and ``repairable`` to size the survey of a discrete chain.
"""

import math

import numpy as np
from numba import njit
from scipy import sparse, stats

from rareevent.arrays import Floats
from rareevent.markov.named.finite import stopped_kernel
from validation.problems.markov import (
    Function,
    Problem,
    all_zero,
    autoregression,
    double_well,
    first,
    largest,
    position,
    total,
)

State = tuple[int, int, int]


def jump_problem(
    jumps: tuple[State, ...],
    rates: Function,
    start: State,
    score: Function,
    threshold: int,
    returned: Function | None,
    max_steps: int | None = None,
) -> Problem:
    """The jump chain that takes each of ``jumps`` in proportion to ``rates(state)``."""
    compiled_rates = njit(rates)

    def step(x: State, rng: np.random.Generator) -> State:
        now = compiled_rates(x)
        draw, chosen = rng.random() * sum(now), 0
        while draw >= now[chosen] and chosen < len(jumps) - 1:
            draw, chosen = draw - now[chosen], chosen + 1
        jump = jumps[chosen]
        return x[0] + jump[0], x[1] + jump[1], x[2] + jump[2]

    def exact() -> float:
        places, states, entries = {start: 0}, [start], []
        target: list[int] = []
        lost: list[int] = []
        for place, origin in enumerate(states):  # grows until it holds all that can be reached
            if score(origin) >= threshold or (returned and returned(origin)):
                (target if score(origin) >= threshold else lost).append(place)
                entries.append((1.0, place, place))
                continue
            now = rates(origin)
            for jump, rate in zip(jumps, now, strict=True):
                end = origin[0] + jump[0], origin[1] + jump[1], origin[2] + jump[2]
                if rate > 0:
                    if places.setdefault(end, len(states)) == len(states):
                        states.append(end)
                    entries.append((rate / sum(now), place, places[end]))
        chances, origins, ends = zip(*entries, strict=True)
        moves = sparse.csr_array((chances, (origins, ends)), shape=(len(states),) * 2)
        return float(stopped_kernel(moves, target, lost, max_steps=max_steps).hit[0])

    return Problem(njit(step), start, score, threshold, exact, returned, max_steps)


def nodes_and_weights(low: float, high: float, count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (nodes + 1) * (high - low) / 2, weights * (high - low) / 2


def gaussian_chain(
    mean: Function, noise: float, start: float, low: float, high: float, max_steps: int | None
) -> float:
    """P(above ``high`` before below ``low``) for ``x -> mean(x) + noise * normal``."""
    nodes, weights = nodes_and_weights(low, high, 500)
    means = mean(np.append(nodes, start))
    moves = np.zeros((len(means), len(means)))
    moves[:, :-1] = stats.norm.pdf(nodes, means[:, None], noise) * weights
    values = hits = stats.norm.sf(high, means, noise)
    if max_steps is None:
        return float(np.linalg.solve(np.eye(len(hits)) - moves, hits)[-1])
    for _ in range(max_steps - 1):
        values = hits + moves @ values
    return float(values[-1])


@njit
def oscillate(x: tuple[float, float], rng: np.random.Generator) -> tuple[float, float]:
    return 1.6 * x[0] - 0.8 * x[1] + rng.standard_normal(), x[0]


def oscillator_passage(threshold: float, max_steps: int) -> float:
    nodes, weights = nodes_and_weights(-24.0, threshold, 140)
    means = 1.6 * nodes[:, None] - 0.8 * nodes  # (now, before)
    moves = stats.norm.pdf(nodes, means[..., None]) * weights
    values = np.zeros(means.shape)
    for _ in range(max_steps - 2):
        values = stats.norm.sf(threshold, means) + np.einsum("nbe,en->nb", moves, values)
    second_moves = stats.norm.pdf(nodes, 1.6 * nodes[:, None]) * weights
    after_one = stats.norm.sf(threshold, 1.6 * nodes) + (second_moves * values.T).sum(axis=1)
    return float(stats.norm.pdf(nodes) * weights @ after_one)


@njit
def relax_in_place(x: Floats, rng: np.random.Generator) -> Floats:
    for coordinate in range(len(x)):
        x[coordinate] = 0.85 * x[coordinate] + rng.standard_normal()
    return x


def relaxation(threshold: float, max_steps: int) -> float:
    return gaussian_chain(lambda x: 0.85 * x, 1.0, 0.0, -14.0, threshold, max_steps)


def _network(x: State) -> tuple[float, ...]:
    busy = x[0] > 0, x[1] > 0, x[2] > 0
    return 1.0, 2.4 * busy[0], 1.6 * busy[0], 2.0 * busy[1], 0.5 * busy[2], 2.0 * busy[2]


def _slow_server_last(x: State) -> tuple[float, ...]:
    return 1.0 * (x[0] < 40), 2.6 * (x[0] > 0), 2.2 * (x[1] > 0)


def _repairable(x: State) -> tuple[float, ...]:
    failures = (6 - x[0]) * 2e-3, (5 - x[1]) * 3e-3, (6 - x[2]) * 1e-3
    return *failures, 1.0 * (x[0] > 0), 0.5 * (x[1] > 0), 0.3 * (x[2] > 0)


def _epidemic(x: State) -> tuple[float, ...]:
    return 2.2 * x[0] * (80 - x[0]) / 80, 1.0 * x[0]


def _batch_arrivals(x: State) -> tuple[float, ...]:
    return 0.2, 0.03, 0.77 * (x[0] > 0), 0.77 * (x[0] == 0)


UP, DOWN = (1, 0, 0), (-1, 0, 0)
UNIT_JUMPS = (UP, (0, 1, 0), (0, 0, 1), DOWN, (0, -1, 0), (0, 0, -1))

VARIANTS = {
    "queue_network": jump_problem(
        (UP, (-1, 1, 0), (-1, 0, 1), (0, -1, 0), (1, 0, -1), (0, 0, -1)),
        _network, UP, total, 22, all_zero,
    ),
    "tandem_until_empty": jump_problem(
        (UP, (-1, 1, 0), (0, -1, 0)), _slow_server_last, UP, njit(lambda x: x[1]), 25, all_zero
    ),
    "repairable": jump_problem(UNIT_JUMPS, _repairable, UP, largest, 5, all_zero),
    "epidemic_extinction": jump_problem(
        (UP, DOWN), _epidemic, (42, 0, 0), njit(lambda x: -x[0]), 0, njit(lambda x: x[0] >= 44)
    ),
    "batch_queue_deadline": jump_problem(
        (UP, (4, 0, 0), DOWN, (0, 0, 0)), _batch_arrivals, (0, 0, 0), first, 45, None, 150
    ),
    "ar1_short": Problem(
        autoregression(0.85, 1.0), 0, position, 10.5, lambda: relaxation(10.5, 20), None, 20
    ),
    "ar1_tied_score": Problem(
        autoregression(0.85, 1.0), 0.0, njit(lambda x: math.floor(x / 2.5)), 4,
        lambda: relaxation(10.0, 200), None, 200,
    ),
    "largest_of_three": Problem(
        relax_in_place, np.zeros(3), largest, 10.5,
        lambda: 1 - (1 - relaxation(10.5, 50)) ** 3, None, 50,
    ),
    "sum_of_nine": Problem(
        relax_in_place, np.zeros(9), total, 31.5, lambda: relaxation(10.5, 50), None, 50
    ),
    "oscillator": Problem(
        oscillate, (0.0, 0.0), first, 21.0, lambda: oscillator_passage(21.0, 60), None, 60
    ),
    "brownian_deadline": Problem(
        autoregression(1.0, 0.05), 0.0, position, 5.0,
        lambda: gaussian_chain(lambda x: x, 0.05, 0.0, -3.0, 5.0, 400), None, 400,
    ),
    "cold_double_well": Problem(
        double_well(110, 0.03), -0.85, position, 0.8,
        lambda: gaussian_chain(
            lambda x: x + (x - x**3) * 0.03, math.sqrt(0.06 / 110), -0.85, -1.0, 0.8, None
        ),
        njit(lambda x: x <= -1.0),
    ),
}  # fmt: skip
