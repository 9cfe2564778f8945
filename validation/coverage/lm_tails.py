"""Coverage and error of ``lm.probability`` on table models, against exact values.

Run as ``python -m validation.coverage.lm_tails``. An unreliable run counts as a miss.
"""

import argparse

import numpy as np

from rareevent import lm
from rareevent.stats.estimate import Estimate
from validation.problems.lm_tails import PROBLEMS, TailProblem


def estimate(problem: TailProblem, budget: int, seed: int) -> Estimate:
    return lm.probability(
        problem.model,
        "",
        problem.score,
        problem.threshold,
        max_tokens=problem.max_tokens,
        budget=budget,
        rng=seed,
    )


def covers(result: Estimate, truth: float) -> bool:
    low, high = result.confidence_interval()
    return result.reliable and low <= truth <= high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--budget", type=int, default=40_000)
    options = parser.parse_args()
    print("| Problem | Exact | Mean / exact | Relative RMSE | Coverage | Unreliable |")
    print("|---|---|---|---|---|---|")
    coverages = []
    for name in options.problems:
        problem = PROBLEMS[name]
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        results = [estimate(problem, options.budget, seed) for seed in seeds]
        ratios = np.array([result.value for result in results]) / problem.probability
        coverages.append(np.mean([covers(result, problem.probability) for result in results]))
        print(
            f"| {name} | {problem.probability:.2e} | {ratios.mean():.3f} "
            f"| {np.sqrt(np.mean((ratios - 1) ** 2)):.1%} | {coverages[-1]:.0%} "
            f"| {sum(not result.reliable for result in results)} |",
            flush=True,
        )
    print(f"\nCoverage over all {len(coverages) * options.seeds} runs: {np.mean(coverages):.1%}")


if __name__ == "__main__":
    main()
