"""``probability`` against OpenTURNS' best method for each standard problem below 1e-3.

Efficiency is relative mean squared error x work, in calls and in CPU seconds. The peer's best
method is chosen with hindsight, and separately for each measure. Needs ``pip install openturns``.
"""

import argparse
import time

import numpy as np
from scipy import stats

from validation.benchmarks.static_peers import METHODS, run_peer
from validation.coverage.static import Record, run_ours, seeds_for
from validation.problems.static import PROBLEMS, Problem

_TRIAL_RUNS = 3
_HOPELESS = 20  # how far behind the best, on both measures, a method is dropped after the trial


def _peer_run(method: str, problem: Problem, budget: int, seed: int) -> tuple[float, ...] | None:
    started = time.process_time()
    try:
        value, calls, covered = run_peer(method, problem, budget, seed)
    except (RuntimeError, TypeError, ValueError):  # a failed run is not held against the peer
        return None
    return (value / problem.probability - 1) ** 2, calls, time.process_time() - started, covered


def _costs(record: Record) -> tuple[float, float]:
    return record.squared_error * record.calls, record.squared_error * record.seconds


def peer_records(problem: Problem, budget: int, seeds: range) -> dict[str, Record]:
    runs: dict[str, list[tuple[float, ...]]] = {method: [] for method in METHODS}
    for count, seed in enumerate(seeds, start=1):
        for method, finished in runs.items():
            if (run := _peer_run(method, problem, budget, seed)) and np.isfinite(run[0]):
                finished.append(run)
        if count == _TRIAL_RUNS:
            costs = {name: np.array(_costs(Record.of(each))) for name, each in runs.items() if each}
            best = np.min(list(costs.values()), axis=0)
            runs = {name: runs[name] for name in costs if (costs[name] < _HOPELESS * best).any()}
    return {method: Record.of(finished) for method, finished in runs.items() if finished}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="problems to run; by default all below 1e-3")
    parser.add_argument("--budget", type=int, default=30_000)
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    run_ours(PROBLEMS[0], 3_000, 0)  # compiles
    print(
        "| Problem | MSE x calls | Seconds | Covered | Best peer | Its MSE x calls | Its coverage "
        "| Gain in calls | Gain in seconds |\n" + "|---" * 9 + "|"
    )
    gains = []
    for problem in PROBLEMS:
        if problem.name not in options.names and (options.names or problem.probability >= 1e-3):
            continue
        seeds = seeds_for(problem, options.runs)
        ours = Record.of(run_ours(problem, options.budget, seed) for seed in seeds)
        peers = peer_records(problem, options.budget, seeds)
        costs = np.array([_costs(record) for record in peers.values()])
        best = list(peers)[costs[:, 0].argmin()]
        gains.append(costs.min(axis=0) / _costs(ours))
        print(
            f"| {problem.name} | {_costs(ours)[0]:.3g} | {ours.seconds:.2f} | {ours.covered:.0%} "
            f"| {best} | {costs[:, 0].min():.3g} | {peers[best].covered:.0%} "
            f"| {gains[-1][0]:,.1f}x | {gains[-1][1]:,.1f}x |",
            flush=True,
        )
    for measure, column in zip(("calls", "seconds"), np.transpose(gains), strict=True):
        print(
            f"\nIn {measure}: {stats.gmean(column):.1f}x (geometric mean), at least 2x on "
            f"{np.sum(column >= 2)} of {len(column)}, and a loss on {np.sum(column < 1)}."
        )


if __name__ == "__main__":
    main()
