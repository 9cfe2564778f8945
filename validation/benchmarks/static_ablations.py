"""What each mechanism of the static default is worth, on generated problems.

Each is switched off in turn. Errors are relative, and count as 100% at most.
"""

import argparse
import dataclasses

import numpy as np
from scipy import stats

from rareevent.static.inputs.joint import Inputs
from rareevent.static.normal_space.normal_problem import FunctionProblem
from rareevent.static.proposals.families import FAMILIES
from rareevent.static.solver import solve
from rareevent.static.tuning import Tuning
from validation.problems.static import Problem
from validation.problems.static_generated import generate

_SEARCHES = ("rising_levels", "annealing", "probes", "blocks", "axes", "gradients", "corners")
VARIANTS = {"nothing": Tuning()}
for _name in (*_SEARCHES, "regression", "symmetries", "audit"):
    VARIANTS[_name] = dataclasses.replace(Tuning(), **{_name: 0})  # type: ignore[arg-type]
for _family in FAMILIES:
    VARIANTS[_family.__name__] = Tuning(without=frozenset([_family.__name__]))


def in_normal_space(problem: Problem, budget: int) -> FunctionProblem:
    inputs = Inputs(problem.inputs)
    posed = FunctionProblem(
        lambda points: 1.0 * problem.score(inputs.values(points)),
        inputs.dimension,
        problem.threshold,
        budget,
    )
    posed.step_edges = inputs.step_edges
    return posed


def outcome(problem: Problem, budget: int, tuning: Tuning, seed: int) -> tuple[float, bool]:
    """The larger of the true and the stated error, and whether the interval covers."""
    rng = np.random.default_rng(seed)
    estimate = solve(in_normal_space(problem, budget), rng, tuning=tuning).estimate
    low, high = estimate.confidence_interval()
    error = max(abs(estimate.value / problem.probability - 1), estimate.relative_error)
    return min(error, 1.0), estimate.reliable and low <= problem.probability <= high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of {', '.join(VARIANTS)}")
    parser.add_argument("--first", type=int, default=0, help="the first seed of the generator")
    parser.add_argument("--problems", type=int, default=100)
    parser.add_argument("--budget", type=int, default=30_000)
    options = parser.parse_args()
    problems = [generate(options.first + index) for index in range(options.problems)]
    print("| Without | Covered | Error (geometric mean) | Problems 3x worse | 3x better |")
    print("|---" * 5 + "|")
    whole = None
    for name in ["nothing", *(options.names or list(VARIANTS)[1:])]:
        runs = [outcome(x, options.budget, VARIANTS[name], i) for i, x in enumerate(problems)]
        errors, covered = np.transpose(runs)
        whole = errors if whole is None else whole
        print(
            f"| {name} | {covered.mean():.0%} | {stats.gmean(errors):.1%} "
            f"| {np.sum(errors > 3 * whole)} | {np.sum(3 * errors < whole)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
