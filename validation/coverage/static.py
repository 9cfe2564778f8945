"""How often the 95% interval of ``probability`` holds the truth, over many seeds.

A run that marks itself unreliable counts as a miss.
"""

import argparse
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

import rareevent
from validation.problems.static import PROBLEMS, Problem
from validation.problems.static_awkward import AWKWARD_PROBLEMS
from validation.problems.static_hard import HARD_PROBLEMS
from validation.problems.static_held_out import HELD_OUT_PROBLEMS
from validation.problems.static_systems import SYSTEM_PROBLEMS
from validation.problems.static_varied import VARIED_PROBLEMS

SETS = {
    "standard": PROBLEMS,
    "hard": HARD_PROBLEMS,
    "systems": SYSTEM_PROBLEMS,
    "awkward": AWKWARD_PROBLEMS,
    "varied": VARIED_PROBLEMS,
    "held-out": HELD_OUT_PROBLEMS,
}
_ROUNDING = 3e-7  # the listed probabilities have seven digits


@dataclass(frozen=True)
class Record:
    """Means over the runs of one method on one problem."""

    squared_error: float  # relative
    calls: float
    seconds: float
    covered: float
    unreliable: float = 0.0

    @classmethod
    def of(cls, runs: Iterable[tuple[float, ...]]) -> "Record":
        return cls(*np.mean(list(runs), axis=0).tolist())


def seeds_for(problem: Problem, runs: int) -> range:
    """Other seeds for each problem, so that their misses are independent."""
    first = zlib.crc32(problem.name.encode()) % 1_000_000 * 1_000
    return range(first, first + runs)


def run_ours(problem: Problem, budget: int, seed: int) -> tuple[float, ...]:
    started = time.process_time()
    result = rareevent.probability(
        problem.score, problem.inputs, problem.threshold, budget=budget, rng=seed, progress=False
    )
    seconds = time.process_time() - started
    low, high = np.array(result.confidence_interval()) / problem.probability
    slack = 2 * problem.probability_rse + _ROUNDING
    covered = result.reliable and low - slack <= 1 <= high + slack
    error = result.value / problem.probability - 1
    return error**2, result.work, seconds, covered, not result.reliable


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", choices=SETS, default="standard")
    parser.add_argument("--budget", type=int, default=30_000)
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    print("| Problem | Inputs | Probability | Relative RMSE | Covered | Unreliable |")
    print("|---" * 6 + "|")
    records = []
    for problem in SETS[options.set]:
        seeds = seeds_for(problem, options.runs)
        record = Record.of(run_ours(problem, options.budget, seed) for seed in seeds)
        records.append(record)
        print(
            f"| {problem.name} | {problem.dim} | {problem.probability:.2g} "
            f"| {record.squared_error**0.5:.2%} | {record.covered:.0%} | {record.unreliable:.0%} |",
            flush=True,
        )
    covered = [record.covered for record in records]
    print(
        f"\nCovered {np.mean(covered):.1%} of {len(records) * options.runs} runs, and "
        f"{min(covered):.0%} on the worst problem; "
        f"{np.mean([record.unreliable for record in records]):.1%} were marked unreliable. Median "
        f"relative RMSE {np.median([record.squared_error for record in records]) ** 0.5:.2%}."
    )


if __name__ == "__main__":
    main()
