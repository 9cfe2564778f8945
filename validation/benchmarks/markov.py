"""``hitting_probability`` beside fixed-effort splitting written as one fused Numba loop.

The baseline gets its best number of evenly spaced levels, chosen with hindsight, and a free pilot
to size its effort. Its error comes from the very runs that chose the levels, which flatters it.
Seconds are the CPU time of one thread.
"""

import argparse
import math
import statistics
import time
from typing import Any, NamedTuple

import numpy as np

from rareevent import hitting_probability
from rareevent.markov.chain import Chain
from rareevent.markov.steppers.loop import Function
from rareevent.markov.steppers.rows import load, store
from validation.problems.markov import TUNING, Problem


class Cost(NamedTuple):
    """The relative mean squared error of one run, and what the run takes."""

    squared_error: float
    transitions: float
    seconds: float


def fixed_effort_loop(step: Function, score: Function, returned: Function | None) -> Function:
    def run(like: Any, entrances: Any, levels: Any, max_steps: int, rng: Any) -> tuple[float, int]:
        effort = found = len(entrances)
        ages, next_ages = np.zeros(effort, np.int64), np.zeros(effort, np.int64)
        next_entrances = np.empty_like(entrances)
        estimate, work = 1.0, 0
        for level in levels:
            successes, parent = 0, int(rng.random() * found)
            for _ in range(effort):
                parent = parent + 1 if parent + 1 < found else 0
                state, age = load(entrances, parent, like), ages[parent]
                while score(state) < level and age < max_steps:
                    if returned is not None and returned(state):
                        break
                    state = step(state, rng)
                    age += 1
                work += age - ages[parent]
                if score(state) >= level:
                    store(next_entrances, successes, state)
                    next_ages[successes] = age
                    successes += 1
            estimate *= successes / effort
            if successes == 0:
                break
            found = successes
            entrances, next_entrances, ages, next_ages = next_entrances, entrances, next_ages, ages
        return estimate, work

    return run


def level_choices(problem: Problem, chain: Chain) -> list[np.ndarray]:
    """Evenly spaced levels, with about one, and about two, for each factor of e in probability."""
    lowest = chain.run(100, 0, np.random.default_rng(0)).scores.min()
    whole = isinstance(problem.threshold, int)
    choices = []
    for spacing in (0.9, 1.8):
        count = math.ceil(-math.log(problem.probability) / spacing)
        levels = np.linspace(lowest, problem.threshold, count + 1)[1:]
        choices.append(np.unique(np.ceil(levels)) if whole else levels)
    return choices[:1] if np.array_equal(choices[0], choices[1]) else choices


def baseline(problem: Problem, budget: int, runs: int) -> Cost:
    chain = Chain(problem.step, problem.start, problem.score, problem.threshold, problem.returned)
    rng = np.random.default_rng(1)

    def once(levels: np.ndarray, effort: int) -> tuple[float, int]:
        starts = chain.starts(effort, rng)
        return chain.call(fixed_effort_loop, starts, levels, problem.max_steps or 2**62, rng)

    costs = []
    for levels in level_choices(problem, chain):
        effort = 100
        while (work := once(levels, effort)[1]) < budget / 4:
            effort *= 4
        effort = int(effort * budget / work)
        began = time.process_time()
        estimates, works = np.array([once(levels, effort) for _ in range(runs)]).T
        seconds = (time.process_time() - began) / runs
        costs.append(
            Cost(np.mean((estimates / problem.probability - 1) ** 2), works.mean(), seconds)
        )
    return min(costs, key=lambda cost: cost.squared_error * cost.transitions)


def ours(problem: Problem, budget: int, runs: int) -> Cost:
    """The error is that of the replicates about the truth, which few runs already measure well."""
    problem.solve(hitting_probability, budget=2_000, rng=0)
    began = time.process_time()
    results = [
        problem.solve(hitting_probability, budget=budget, rng=seed, n_jobs=1)
        for seed in range(runs)
    ]
    seconds = (time.process_time() - began) / runs
    errors = [each.replicates / problem.probability - 1 for each in results]
    squared_error = np.mean([np.mean(error**2) / len(error) for error in errors])
    return Cost(squared_error, np.mean([each.work for each in results]), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=2e7)
    parser.add_argument("--runs", type=int, default=20, help="of the baseline")
    options = parser.parse_args()
    budget = int(options.budget)
    print(
        "| Problem | Baseline RMSE | Seconds | Our RMSE | Seconds | Gain in MSE x transitions "
        "| Gain in MSE x seconds |"
    )
    print("|---" * 7 + "|")
    gains = []
    for name, problem in TUNING.items():
        peer, own = baseline(problem, budget, options.runs), ours(problem, budget, 2)
        ratio = peer.squared_error / own.squared_error
        gains.append(
            [ratio * peer.transitions / own.transitions, ratio * peer.seconds / own.seconds]
        )
        print(
            f"| {name} | {math.sqrt(peer.squared_error):.1%} | {peer.seconds:.2f} "
            f"| {math.sqrt(own.squared_error):.2%} | {own.seconds:.2f} |"
            + "".join(f" {gain:.1f} |" for gain in gains[-1]),
            flush=True,
        )
    means = [statistics.geometric_mean(column) for column in zip(*gains, strict=True)]
    print("| Geometric mean | | | | |" + "".join(f" {mean:.1f} |" for mean in means))


if __name__ == "__main__":
    main()
