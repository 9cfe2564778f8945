"""How often the 95% interval of ``hitting_probability`` holds the truth, over many seeds.

A run that marks itself unreliable counts as a miss.
"""

import argparse

import numpy as np

from rareevent import hitting_probability
from validation.problems.markov import TUNING
from validation.problems.markov_variants import VARIANTS


def main() -> None:
    problems = TUNING | VARIANTS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(problems)}; all by default")
    parser.add_argument("--budget", type=float, default=1e6)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--n-jobs", type=int)
    options = parser.parse_args()
    print("| Problem | Probability | Mean / truth | Relative RMSE | Covered | Unreliable |")
    print("|---" * 6 + "|")
    errors, covered = [], []
    for name in options.names or problems:
        problem, truth = problems[name], problems[name].probability
        results = [
            problem.solve(
                hitting_probability, budget=options.budget, rng=seed, n_jobs=options.n_jobs
            )
            for seed in range(5_000, 5_000 + options.runs)
        ]
        ratios = np.array([result.value for result in results]) / truth
        low, high = np.array([result.confidence_interval() for result in results]).T
        reliable = np.array([result.reliable for result in results])
        errors.append(np.sqrt(np.mean((ratios - 1) ** 2)))
        covered.append(np.mean(reliable & (low <= truth) & (truth <= high)))
        print(
            f"| {name} | {truth:.3g} | {ratios.mean():.3f} | {errors[-1]:.1%} | {covered[-1]:.0%} "
            f"| {(~reliable).sum()} |",
            flush=True,
        )
    print(
        f"\nCovered {np.mean(covered):.1%} of {len(covered) * options.runs} runs. "
        f"Relative RMSE: median {np.median(errors):.1%}, worst {max(errors):.1%}."
    )


if __name__ == "__main__":
    main()
