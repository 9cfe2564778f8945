"""How often path sampling calls a tail reliable, and how often its interval then holds the truth.

Run as ``python -m validation.path_sampling_coverage``. The table models have exact answers, and
several hide most of the tail in a regime that the chains cannot be expected to find.
"""

import argparse

import numpy as np

from rareevent.lm.paths.estimator import path_sampling
from rareevent.lm.readability import ARI, readability_index
from rareevent.lm.text_counts import count_text
from validation.lm_tail_problems import PROBLEMS, TailProblem, bigram_model

_PROSE = [" a", " of", " the", " forest", "ed", ".", ","]


def readability_problem(threshold: float, max_tokens: int, stop: float = 0.01) -> TailProblem:
    def read(summary: tuple[tuple[int, ...], str], token: str) -> tuple[tuple[int, ...], str]:
        counts, last = summary
        added = zip(counts, count_text(last + token), count_text(last), strict=True)
        return tuple(count + after - before for count, after, before in added), (
            "." if token == "." else ","
        )

    def finish(summary: tuple[tuple[int, ...], str]) -> float:
        return float(readability_index(*summary[0]))

    model = bigram_model(_PROSE, seed=7, stop=stop)
    empty = ((0, 0, 0), "")
    return TailProblem("readability", model, ARI(), threshold, max_tokens, empty, read, finish)


def main() -> None:
    problems = PROBLEMS | {"readability": readability_problem(14, 24, stop=0)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--budgets", type=float, nargs="+", default=[1e5, 2e6])
    parser.add_argument("--problems", nargs="+", default=list(problems), choices=list(problems))
    options = parser.parse_args()
    print(
        "| Problem | Truth | Tokens | Reliable | Of those, missed | Others missed | Median ratio |"
    )
    print("|---|---|---|---|---|---|---|")
    for problem in map(problems.__getitem__, options.problems):
        for budget in options.budgets:
            tails = [
                path_sampling(
                    problem.model,
                    "",
                    problem.score,
                    [problem.threshold],
                    max_tokens=problem.max_tokens,
                    budget=budget,
                    rng=seed,
                ).above
                for seed in range(options.runs)
            ]
            truth, reliable = problem.probability, np.array([tail.reliable for tail in tails])
            low, high = np.transpose([tail.confidence_interval() for tail in tails])
            missed = (truth < low) | (truth > high)
            ratio = np.median([tail.value for tail in tails]) / truth
            print(
                f"| {problem.name} | {truth:.1e} | {budget:,.0f} "
                f"| {reliable.sum()} of {len(tails)} "
                f"| {missed[reliable].sum()} | {missed[~reliable].sum()} | {ratio:.2g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
