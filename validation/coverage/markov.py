"""How often the 95% intervals of the chain estimators hold the truth, over many seeds.

A run that marks itself unreliable counts as a miss.
"""

import argparse
import time
from functools import partial
from typing import Any

import numpy as np

from rareevent import hitting_probability
from validation.problems import markov_rare_steps, markov_rates
from validation.problems.markov import TUNING, Problem
from validation.problems.markov_variants import VARIANTS

SETS: dict[str, dict[str, Any]] = {
    "splitting": TUNING | VARIANTS,
    "rare-steps": markov_rare_steps.RARE_STEPS,
    "rates": markov_rates.RATES,
}
DRAWN: dict[str, Any] = {"rare-steps": markov_rare_steps.drawn, "rates": markov_rates.drawn}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("names", nargs="*", help="all of the set by default")
    parser.add_argument("--drawn", type=int, nargs="*", default=(), help="seeds of more problems")
    parser.add_argument("--budget", type=float, help="none by default")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    problems = {name: SETS[options.set][name] for name in options.names or SETS[options.set]}
    for seed in options.drawn:
        problems |= DRAWN[options.set](seed)
    print(
        "| Problem | Truth | Mean / truth | RMSE | Covered | Unreliable | Transitions | Seconds |"
    )
    print("|---" * 8 + "|")
    errors, covered, far_out = [], [], 0
    for name, problem in problems.items():
        is_hitting = isinstance(problem, Problem)
        solve = partial(problem.solve, hitting_probability) if is_hitting else problem.solve
        truth, began = problem.probability if is_hitting else problem.truth, time.process_time()
        results = [
            solve(budget=options.budget, rng=seed, n_jobs=options.n_jobs)
            for seed in range(5_000, 5_000 + options.runs)
        ]
        seconds = (time.process_time() - began) / options.runs
        values, bars, works = np.array([(x.value, x.standard_error, x.work) for x in results]).T
        low, high = np.array([result.confidence_interval() for result in results]).T
        reliable = np.array([result.reliable for result in results])
        errors.append(np.sqrt(np.mean((values / truth - 1) ** 2)))
        covered.append(np.mean(reliable & (low <= truth) & (truth <= high)))
        far_out += int(np.sum(reliable & (np.abs(values - truth) > 5 * bars)))
        print(
            f"| {name} | {truth:.3g} | {values.mean() / truth:.3f} | {errors[-1]:.2%} "
            f"| {covered[-1]:.0%} | {(~reliable).sum()} | {works.mean():.2g} | {seconds:.1f} |",
            flush=True,
        )
    print(
        f"\nCovered {np.mean(covered):.1%} of {len(covered) * options.runs} runs, and {far_out} "
        f"were reliable but over 5 errors out. Relative RMSE: median {np.median(errors):.1%}, "
        f"worst {max(errors):.1%}."
    )


if __name__ == "__main__":
    main()
