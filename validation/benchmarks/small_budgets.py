"""``probability`` on tens or hundreds of calls, on generated problems.

A run that marks itself unreliable counts as a miss. With ``--peers``, pystra and OpenTURNS get the
same calls; see ``surrogate_peers`` for what that needs.
"""

import argparse
import itertools
import time
from collections.abc import Iterator

import numpy as np
from scipy import stats

import rareevent
from rareevent.arrays import Floats
from validation.problems import static_generated, static_smooth
from validation.problems.static import Problem


def problems(kind: str, first: int) -> Iterator[Problem]:
    if kind == "blocks":
        every = map(static_generated.generate, itertools.count(first))
        return (problem for problem in every if problem.dim <= 12)
    return (static_smooth.generate(seed, kind == "rough") for seed in itertools.count(first))


def run(problem: Problem, budget: int, seed: int) -> Floats:
    """The relative error; covered; reliable yet 5 errors out; unreliable; half-width; seconds."""
    started = time.process_time()
    result = rareevent.probability(
        problem.score, problem.inputs, problem.threshold, budget=budget, rng=seed, progress=False
    )
    seconds, error = time.process_time() - started, result.value / problem.probability - 1
    low, high = np.array(result.confidence_interval()) / problem.probability
    slack = 2 * problem.probability_rse
    covered = result.reliable and low - slack <= 1 <= high + slack and high < 10 * low
    spread = np.hypot(result.standard_error / problem.probability, problem.probability_rse)
    far_out = result.reliable and abs(error) > 5 * spread
    return np.array([error, covered, far_out, not result.reliable, (high - low) / 2, seconds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["smooth", "rough", "blocks"])
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--first", type=int, default=1_000, help="the first problem's seed")
    parser.add_argument("--problems", type=int, default=30)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    peers = {}
    if options.peers:
        from validation.benchmarks.surrogate_peers import PEERS

        peers = PEERS
    headings = ["Problem", "Inputs", "RMSE", "Covered", "Half-width", "Seconds", *peers]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    every, errors, gains = [], [], []
    chosen = itertools.islice(problems(options.kind, options.first), options.problems)
    for number, problem in enumerate(chosen):
        seeds = range(number * options.runs, (number + 1) * options.runs)
        every.append(runs := np.array([run(problem, options.budget, seed) for seed in seeds]))
        errors.append(np.sqrt(np.mean(runs[:, 0] ** 2)))
        values = [
            [peer(problem, options.budget, seed) for seed in seeds] for peer in peers.values()
        ]
        theirs = [np.sqrt(np.nanmean((np.array(x) / problem.probability - 1) ** 2)) for x in values]
        gains.append((min(theirs, default=np.nan) / errors[-1]) ** 2)
        name = problem.name.replace("|", " or ")
        print(
            f"| {name} | {problem.dim} | {errors[-1]:.2%} | {runs[:, 1].mean():.0%} "
            f"| {np.median(runs[:, 4]):.1%} | {runs[:, 5].mean():.1f} |"
            + "".join(f" {each:.2%} |" for each in theirs),
            flush=True,
        )
    _, covered, far_out, unreliable, _, seconds = np.vstack(every).T
    print(
        f"\nMedian RMSE {np.median(errors):.2%}. Of {len(covered)} runs, {covered.mean():.1%} "
        f"covered, {far_out.mean():.1%} reliable yet 5 errors out, {unreliable.mean():.1%} "
        f"unreliable. Seconds: median {np.median(seconds):.1f}, most {seconds.max():.1f}."
    )
    if peers:
        print(f"The better peer's MSE is {stats.gmean(gains):.1f} times ours (geometric mean).")


if __name__ == "__main__":
    main()
