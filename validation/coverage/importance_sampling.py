"""Coverage of ``importance_sampling`` under good, poor and treacherous proposals.

A run is *misleading* if it calls itself reliable and its 95% interval misses the truth.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.stats import norm

from rareevent.arrays import Floats
from rareevent.static.named.importance_sampling import importance_sampling


class Case(NamedTuple):
    name: str
    score: Callable[[Floats], Floats]
    inputs: list[Any]
    threshold: float
    proposal: list[Any]
    log_truth: float


def total(values: Floats) -> Floats:
    return values.sum(axis=1)


def tail(name: str, law: Any, threshold: float, proposal: Any) -> Case:
    return Case(name, total, [law], threshold, [proposal], law.logsf(threshold))


def linear(size: int, spread: float, shift: float = 4.0) -> Case:
    root = math.sqrt(size)
    name = f"sum of {size} at 4 sigma; shift {shift:g}, scale {spread:g}"
    proposal = [norm(shift / root, spread)] * size
    return Case(name, total, [norm()] * size, 4 * root, proposal, norm.logsf(4))


def largest(size: int) -> Case:
    name = f"largest of {size} >= 4; one of them shifted"
    proposal = [norm(4)] + [norm()] * (size - 1)
    log_truth = math.log(-math.expm1(size * norm.logcdf(4)))
    return Case(name, lambda x: x.max(axis=1), [norm()] * size, 4, proposal, log_truth)


def cases() -> list[Case]:
    shifts = [
        (4.0, 1.0),
        (2, 1),
        (0, 1),
        (0, 3),
        (6, 1),
        (7, 1),
        (8, 1),
        (4, 0.6),
        (4, 0.3),
        (4, 0.2),
    ]
    shifts += [(4, 0.1), (4.5, 0.2), (5, 0.3), (3, 0.4), (6, 0.3)]
    return [
        *(tail(f"X >= 4; N({m:g}, {s:g}^2)", norm(), 4, norm(m, s)) for m, s in shifts),
        tail("X >= 40; N(40, 1)", norm(), 40, norm(40)),
        tail("X >= 4; Cauchy at 4", norm(), 4, stats.cauchy(4)),
        tail("X >= 1; N(0, 0.5^2)", norm(), 1, norm(0, 0.5)),
        tail("X >= 1; N(0, 0.65^2)", norm(), 1, norm(0, 0.65)),
        tail("X >= -3; N(0, 0.7^2)", norm(), -3, norm(0, 0.7)),
        tail("t(3) >= 20; N(20, 10^2)", stats.t(3), 20, norm(20, 10)),
        tail("t(3) >= 20; N(20, 40^2)", stats.t(3), 20, norm(20, 40)),
        tail("Cauchy >= 100; N(100, 1000^2)", stats.cauchy(), 100, norm(100, 1000)),
        tail("Pareto(2) >= 50; Pareto(0.3)", stats.pareto(2), 50, stats.pareto(0.3)),
        tail("Pareto(1) >= 3; Pareto(3)", stats.pareto(1), 3, stats.pareto(3)),
        tail("lognormal >= 50; Exp(mean 15)", stats.lognorm(1), 50, stats.expon(0, 15)),
        tail("Exp >= 20; Exp(mean 20)", stats.expon(), 20, stats.expon(0, 20)),
        tail("Exp >= 1; Exp(mean 0.4)", stats.expon(), 1, stats.expon(0, 0.4)),
        tail("Exp >= 1; Exp(mean 0.25)", stats.expon(), 1, stats.expon(0, 0.25)),
        tail("Poisson(2) >= 15; Poisson(15)", stats.poisson(2), 14.5, stats.poisson(15)),
        Case("abs(X) >= 4; N(4, 1)", np.abs, [norm()], 4, [norm(4)], norm.logsf(4) + math.log(2)),
        largest(2),
        largest(10),
        *(linear(10, spread) for spread in (1.0, 0.8, 0.65, 1.5)),
        linear(10, 1.0, shift=6.5),
        linear(100, 1.0),
        linear(100, 0.9),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--samples", type=int, default=10_000)
    options = parser.parse_args()
    print("| Event; proposal | Reliable | Misleading |\n|---|---|---|")
    reliable_runs = misleading_runs = 0
    for case in cases():
        reliable = misleading = 0
        for seed in range(options.runs):
            estimate = importance_sampling(*case[1:5], samples=options.samples, rng=seed)
            low, high = estimate.log_confidence_interval()
            reliable += estimate.reliable
            misleading += not low <= case.log_truth <= high
        print(f"| {case.name} | {reliable / options.runs:.0%} | {misleading / options.runs:.0%} |")
        reliable_runs += reliable
        misleading_runs += misleading
    print(f"\nCoverage of the reliable runs: {1 - misleading_runs / reliable_runs:.1%}")


if __name__ == "__main__":
    main()
