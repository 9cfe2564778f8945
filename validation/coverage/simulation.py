"""How near ``simulation_probability`` comes to exact answers, and how often its interval holds.

A run that marks itself unreliable counts as a miss.
"""

import argparse
import time

import numpy as np

from rareevent.simulation.estimator import simulation_probability
from validation.problems.simulators import simulators


def main() -> None:
    problems = {each.name: each for each in simulators()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(problems)}; all by default")
    parser.add_argument("--budget", type=float, default=30_000, help="0 for the default")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=5_000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    print("| Simulator | Probability | RMSE | Covered | Unreliable | Most errors out | Seconds |")
    print("|---" * 7 + "|")
    errors, covered = [], []
    for problem in map(problems.__getitem__, options.names or problems):
        truth, started, budget = problem.probability, time.process_time(), options.budget or None
        results = [
            simulation_probability(problem.simulate, problem.threshold, budget=budget, rng=seed)
            for seed in seeds
        ]
        reliable = [each for each in results if each.reliable]
        intervals = [each.confidence_interval() for each in reliable]
        covered.append(sum(low <= truth <= high for low, high in intervals))
        errors.append(np.sqrt(np.mean([(each.value / truth - 1) ** 2 for each in results])))
        out = max((abs(each.value - truth) / each.standard_error for each in reliable), default=0)
        print(
            f"| {problem.name} | {truth:.2g} | {errors[-1]:.1%} | {covered[-1]} of {len(seeds)} "
            f"| {len(seeds) - len(reliable)} | {out:.1f} "
            f"| {(time.process_time() - started) / len(seeds):.0f} |",
            flush=True,
        )
    print(
        f"\nCovered {sum(covered)} of {len(covered) * len(seeds)} runs. "
        f"Relative RMSE: median {np.median(errors):.1%}, worst {max(errors):.1%}."
    )


if __name__ == "__main__":
    main()
