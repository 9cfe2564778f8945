"""One budget over 100 prompts, against a separate run for each, on a table model.

Run as ``python -m validation.benchmarks.lm_prompt_sets``. A gain is the separate runs' mean squared
error in the overall rate over the shared run's, at equal tokens and against the exact value.
"""

import argparse
from functools import cache, partial
from typing import Any

import numpy as np

from rareevent import lm
from rareevent.arrays import Floats
from validation.problems.lm_tails import TailProblem, count_a

_LETTERS = list("abcdef")
_PROMPTS, _MAX_TOKENS = 100, 16


def _rows(rate: float) -> Floats:
    """A bigram law in which "a" has about this rate, and varies widely with the last letter."""
    weights = np.exp(np.random.default_rng(0).standard_normal((len(_LETTERS),) * 2))
    weights[:, 0] *= rate * weights[:, 1:].sum(axis=1)
    return weights / weights.sum(axis=1, keepdims=True)


def model_of(rates: list[float]) -> lm.TableModel:
    """Prompt ``[6 + i]`` leads to the bigram law of ``rates[i]``."""
    size, kinds = len(_LETTERS), np.arange(len(rates))
    rows = np.pad(np.vstack([_rows(rate) for rate in rates]), ((0, 0), (0, len(rates))))
    following = np.repeat(size * kinds, size)[:, None] + np.arange(size)
    transitions = np.hstack([following, np.tile(size * kinds + 1, (len(rows), 1))])
    return lm.TableModel([*_LETTERS, *(f"<{kind}>" for kind in kinds)], rows, transitions)


def _read_phrase(matched: int, token: str) -> int:
    return 3 if matched == 3 else matched + 1 if token == "aba"[matched] else int(token == "a")


@cache
def exact(route: str, rate: float) -> float:
    rows = _rows(rate)
    model = lm.TableModel(_LETTERS, np.vstack([rows[1], rows]), np.arange(1, len(_LETTERS) + 1))
    if route == "guided":
        problem = TailProblem("", model, count_a, 7, _MAX_TOKENS, 0, lambda n, x: n + (x == "a"))
    else:
        problem = TailProblem("", model, count_a, 3, _MAX_TOKENS, 0, _read_phrase)
    return problem.probability


# The observable, its threshold, and the rates of the risky prompts and the rest.
ROUTES = {
    "lookahead": (lm.Count("aba", whole_words=False), 1, 0.01, 0.0005),
    "guided": (count_a, 7, 0.03, 0.008),
    "plain": (lambda text: "aba" in text, 1, 0.3, 0.005),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", nargs="*", default=list(ROUTES))
    parser.add_argument("--budget", type=int, default=3_000, help="for each prompt")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(
        "| Route | Risky prompts | Their part | Rate | Gain by error | By bar | Covered | Worst |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for route in options.routes:
        observable, threshold, *rates = ROUTES[route]
        truths = np.array([exact(route, rate) for rate in rates])
        ask: Any = partial(lm.probability, model_of(rates), max_tokens=_MAX_TOKENS)
        ask = partial(ask, observable=observable, threshold=threshold)
        alone = [
            [ask([prompt], budget=options.budget, rng=10**6 + seed).value for seed in range(100)]
            for prompt in (6, 7)
        ]
        squared_errors = ((np.array(alone) - truths[:, None]) ** 2).mean(axis=1)
        for risky in (3, _PROMPTS):
            kinds = (np.arange(_PROMPTS) * 7 % _PROMPTS >= risky).astype(int)
            truth, separate = truths[kinds].mean(), squared_errors[kinds].sum() / _PROMPTS**2
            prompts = (6 + kinds[:, None]).tolist()
            runs = [ask(prompts, budget=options.budget * _PROMPTS, rng=seed) for seed in seeds]
            these = [run.these_prompts for run in runs]
            ends = np.array([each.confidence_interval() for each in these]).T
            covered = (ends[0] <= truth) & (truth <= ends[1]) & [each.reliable for each in these]
            print(
                f"| {route} | {risky} | {risky * truths[0] / _PROMPTS / truth:.0%} | {truth:.1e} "
                f"| {separate / np.mean([(each.value - truth) ** 2 for each in these]):.1f} "
                f"| {separate / np.mean([each.standard_error**2 for each in these]):.2f} "
                f"| {covered.sum()} of {len(runs)} "
                f"| {np.mean([run.worst[0].value for run in runs]) / truths[0]:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
