"""How often path sampling calls a rare bin reliable, and how often its interval holds the truth.

Run as ``python -m validation.coverage.path_sampling``. The table models have exact answers, and
two hide most of the far tail in a regime that is never left. A rare bin has probability below 2%.
"""

import argparse
from dataclasses import replace

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.events.path_sampling.estimator import path_sampling
from rareevent.lm.observables.readability import ARI, readability_index
from rareevent.lm.observables.text_counts import count_text
from rareevent.stats.histogram import bin_index
from validation.problems.lm_tails import PROBLEMS, TailProblem, bigram_model, regime_model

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


def cases() -> dict[str, tuple[TailProblem, Floats]]:
    counts, letters = replace(PROBLEMS["common"], max_tokens=8), list("abcdefgh")
    models = {
        "Count, with stops": bigram_model(letters[:4], seed=1, stop=0.03),
        "Count, regime entered at 3e-4": regime_model(letters, 3e-4),
        "Count, regime entered at 1e-5": regime_model(letters, 1e-5),
    }
    edges = np.arange(3, 8, dtype=np.float64)
    named = {name: (replace(counts, model=model), edges) for name, model in models.items()}
    return named | {"ARI, with potentials": (readability_problem(0, 8), np.linspace(0, 12, 5))}


def rare_bins(
    problem: TailProblem, edges: Floats, budget: int, seed: int
) -> list[tuple[bool, bool]]:
    """For each rare bin of one run, whether it is reliable and whether its interval holds."""
    result = path_sampling(
        problem.model,
        "",
        problem.score,
        edges,
        max_tokens=problem.max_tokens,
        budget=budget,
        chains=32,
        bootstrap=50,
        rng=seed,
    )
    cells = [result.below, *result.bins, result.above]
    exact = np.bincount(bin_index(list(problem.law), edges), list(problem.law.values()), len(cells))
    return [
        (cell.reliable, bool(low <= truth <= high))
        for cell, truth in zip(cells, exact, strict=True)
        for low, high in [cell.confidence_interval()]
        if 0 < truth < 0.02
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--budgets", type=int, nargs="+", default=[15_000, 150_000])
    options = parser.parse_args()
    print("| Score | Tokens | Rare bins | Reliable | Of those, covered | Of the others, covered |")
    print("|---|---|---|---|---|---|")
    for name, case in cases().items():
        for budget in options.budgets:
            runs = [rare_bins(*case, budget, seed) for seed in range(options.runs)]
            reliable, covered = np.concatenate(runs).T
            print(
                f"| {name} | {budget:,} | {len(reliable)} | {reliable.sum()} "
                f"| {covered[reliable].sum()} "
                f"| {covered[~reliable].sum()} of {(~reliable).sum()} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
