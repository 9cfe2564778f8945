"""The event analysis of the potentials paper: each candidate's variance relative to MBAR alone.

Run as ``python -m lm.event_analysis``. The paper's own size is ``--model roneneldan/TinyStories-8M
--max-tokens 100 --chains 100 --budget 4e8`` with 18 tilts besides 0. Our tilt is minus its lambda.
"""

import argparse
import time

import numpy as np

from lm import tail_events
from rareevent.arrays import Floats, Ints
from rareevent.lm.backends.transformers.loading import load
from rareevent.lm.events.path_sampling.candidates import CANDIDATES, Contest
from rareevent.lm.events.path_sampling.chains import PathProblem
from rareevent.lm.events.path_sampling.pooling import Pool
from rareevent.lm.events.path_sampling.samples import sample_paths
from rareevent.lm.observables.readability import ARI
from rareevent.runtime.run import Run, RunOptions

PAPER = {
    "selection": 0.88,
    "terminal": 0.92,
    "terminal-coefficient": 0.92,
    "logistic": 0.90,
    "mixture": 0.87,
}
REPLICATES = 1_000


def median_ratios(terms: Floats, plain: Floats, sides: Ints, seed: int) -> Floats:
    """The median over bins of the variance ratio, in each paired bootstrap over chains."""
    rng, medians = np.random.default_rng(seed), np.empty(REPLICATES)
    strata = [np.flatnonzero(sides == side) for side in np.unique(sides)]
    squares, plain_squares = terms**2, plain**2
    for replicate in range(REPLICATES):
        drawn = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in strata])
        times = np.bincount(drawn, minlength=len(sides))
        medians[replicate] = np.median((times @ squares) / (times @ plain_squares))
    return medians


def print_table(contest: Contest, pool: Pool, estimates: dict[str, Floats], seed: int) -> None:
    everything = np.ones(len(contest.plain), dtype=bool)
    populated = contest.plain[np.unique(pool.completions)].sum(axis=0) > 0
    populated[[0, -1]] = False

    def solved_variances(values: Floats) -> Floats:
        means = pool.reweighting.averages(values[:, populated], pool.completions)
        return np.array([mean.standard_error**2 for mean in means])

    plain, sides = contest.chain_terms(contest.plain, everything)
    baseline = solved_variances(contest.plain)
    print(f"Medians over the {populated.sum()} populated bins:\n")
    print(
        "| Estimator | Variance ratio to MBAR [95% interval] | The paper's | "
        "With the weights' own error | MBAR-equivalent states |\n|---|---|---|---|---|"
    )
    for name, published in PAPER.items():
        terms = contest.chain_terms(estimates[name], everything)[0][:, populated]
        ratio = np.median(contest.variance_ratios(estimates[name], everything)[populated])
        low, high = np.quantile(
            median_ratios(terms, plain[:, populated], sides, seed), [0.025, 0.975]
        )
        solved = solved_variances(estimates[name])
        known = np.isfinite(solved) & np.isfinite(baseline)
        print(
            f"| {name} | {ratio:.2f} [{low:.2f}, {high:.2f}] | {published:.2f} "
            f"| {np.median(solved[known] / baseline[known]):.2f} "
            f"| {len(pool.completions) / ratio:,.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=tail_events.MODEL)
    parser.add_argument("--prompt", default=tail_events.PROMPT)
    parser.add_argument("--max-tokens", type=int, default=tail_events.MAX_TOKENS)
    parser.add_argument("--tilts", type=float, nargs="+", default=[-0.15, 0.2])
    parser.add_argument(
        "--bins", type=float, nargs=3, default=[-8, 15, 80], metavar=("LOW", "HIGH", "COUNT")
    )
    parser.add_argument("--chains", type=int, default=32, help="for each sign of tilt")
    parser.add_argument("--budget", type=float, default=6e5, help="in tokens")
    parser.add_argument("--direct-share", type=float, default=0.06)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    parser.add_argument("--checkpoint")
    options = parser.parse_args()

    start = load(options.model, device=options.device).start(options.prompt, options.max_tokens)
    question = PathProblem(start, ARI(), options.max_tokens)
    low, high, count = options.bins
    edges = np.linspace(low, high, int(count) + 1)
    with Run(
        "event analysis",
        vars(options),
        RunOptions(options.seed, checkpoint=options.checkpoint),
        total=options.budget,
        unit="tokens",
    ) as run:
        samples = sample_paths(
            question,
            edges,
            int(options.budget),
            run,
            tilts=np.array(options.tilts),
            chains=options.chains,
            direct_share=options.direct_share,
            record_masses=True,
        )
    pool = Pool.build(samples)
    for tilt, found in zip(samples.tilts[1:], pool.diagnostics[1:], strict=True):
        print(f"- Tilt {tilt:g}: {found}")
    began = time.process_time()
    contest = Contest(question, pool, edges)
    selection = contest.run(CANDIDATES, folds=5)
    print(
        f"\n{len(pool.completions):,} states kept from {samples.work:,} tokens. Fitting, scoring "
        f"and selection took {time.process_time() - began:.1f} core-seconds. "
        f"The folds chose: {', '.join(selection.chosen)}.\n"
    )
    print_table(
        contest, pool, selection.by_candidate | {"selection": selection.values}, options.seed
    )


if __name__ == "__main__":
    main()
