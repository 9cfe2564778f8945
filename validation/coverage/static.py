"""How often the 95% interval of ``probability`` holds the truth, over many seeds.

A run that marks itself unreliable counts as a miss.
"""

import argparse
import dataclasses
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

import rareevent
from rareevent.static.events import Maximum
from validation.problems.static import PROBLEMS, Problem
from validation.problems.static_awkward import AWKWARD_PROBLEMS
from validation.problems.static_generated import generate
from validation.problems.static_hard import HARD_PROBLEMS
from validation.problems.static_held_out import HELD_OUT_PROBLEMS
from validation.problems.static_practice import PRACTICE_PROBLEMS
from validation.problems.static_systems import SYSTEM_PROBLEMS
from validation.problems.static_varied import VARIED_PROBLEMS

SETS = {
    "standard": PROBLEMS,
    "hard": HARD_PROBLEMS,
    "systems": SYSTEM_PROBLEMS,
    "awkward": AWKWARD_PROBLEMS,
    "varied": VARIED_PROBLEMS,
    "held-out": HELD_OUT_PROBLEMS,
    # As plain scores, which hide the responses of a maximum.
    "practice": [dataclasses.replace(x, score=partial(x.score)) for x in PRACTICE_PROBLEMS],
    "maximum": [each for each in PRACTICE_PROBLEMS if isinstance(each.score, Maximum)],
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
    wrong: float = 0.0  # reliable, yet over five errors out

    @classmethod
    def of(cls, runs: Iterable[tuple[float, ...]]) -> "Record":
        return cls(*np.mean(list(runs), axis=0).tolist())


def seeds_for(problem: Problem, runs: int) -> range:
    """Other seeds for each problem, so that their misses are independent."""
    first = zlib.crc32(problem.name.encode()) % 1_000_000 * 1_000
    return range(first, first + runs)


def run_ours(problem: Problem, budget: int | None, seed: int) -> tuple[float, ...]:
    started = time.process_time()
    result = rareevent.probability(
        problem.score, problem.inputs, problem.threshold, budget=budget, rng=seed, progress=False
    )
    seconds = time.process_time() - started
    low, high = np.array(result.confidence_interval()) / problem.probability
    slack = 2 * problem.probability_rse + _ROUNDING
    covered = result.reliable and low - slack <= 1 <= high + slack
    error = result.value / problem.probability - 1
    is_wrong = abs(error) > 5 * np.hypot(result.standard_error / problem.probability, slack / 2)
    doubted = not result.reliable
    return error**2, result.work, seconds, covered, doubted, is_wrong and not doubted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", choices=[*SETS, "generated"], default="standard")
    parser.add_argument("--budget", type=int, default=30_000, help="0 for none")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 100), help="of the generator")
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    print("| Problem | Inputs | Probability | Relative RMSE | Covered | Unreliable | Seconds |")
    print("|---" * 7 + "|")
    records = []
    for problem in SETS.get(options.set) or map(generate, range(*options.seeds)):
        seeds = seeds_for(problem, options.runs)
        record = Record.of(run_ours(problem, options.budget or None, seed) for seed in seeds)
        records.append(record)
        print(
            f"| {problem.name.replace('|', ' or ')} | {problem.dim} | {problem.probability:.2g} "
            f"| {record.squared_error**0.5:.2%} | {record.covered:.0%} | {record.unreliable:.0%} "
            f"| {record.seconds:.1f} |",
            flush=True,
        )
    covered = [record.covered for record in records]
    print(
        f"\nCovered {np.mean(covered):.1%} of {len(records) * options.runs} runs, and "
        f"{min(covered):.0%} on the worst problem; "
        f"{np.mean([record.unreliable for record in records]):.1%} were marked unreliable, and "
        f"{np.mean([record.wrong for record in records]):.1%} were reliable yet over 5 errors out. "
        f"Median seconds {np.median([record.seconds for record in records]):.1f}, and median "
        f"relative RMSE {np.median([record.squared_error for record in records]) ** 0.5:.2%}."
    )


if __name__ == "__main__":
    main()
