"""One budget over 100 prompts, against a separate run for each, on a table model.

Run as ``python -m validation.benchmarks.lm_prompt_sets``. A gain is the separate runs' variance x
tokens for the overall rate over the shared run's. "Worst" is that prompt's figure over the truth.
"""

import argparse
from functools import cache, partial
from typing import Any

import numpy as np

from rareevent import lm
from rareevent.arrays import Floats
from rareevent.stats.estimate import Estimate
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
ROUTES: dict[str, tuple[Any, ...]] = {
    "lookahead": (lm.Count("aba", whole_words=False), 1, 0.01, 0.0005),
    "guided": (count_a, 7, 0.03, 0.008),
    "plain": (lambda text: "aba" in text, 1, 0.3, 0.005),
}


def costs(estimates: list[Estimate], truth: float) -> Floats:
    """The mean squared error, and the mean square of the error bars."""
    return np.mean([((e.value - truth) ** 2, e.standard_error**2) for e in estimates], axis=0)


def study(route: str, budget: int, seeds: range) -> None:
    observable, threshold, *rates = ROUTES[route]
    truths = np.array([exact(route, rate) for rate in rates])
    ask: Any = partial(lm.probability, model_of(rates), observable=observable, threshold=threshold)
    ask = partial(ask, max_tokens=_MAX_TOKENS)
    alone = [[ask([p], budget=budget, rng=10**6 + seed) for seed in range(60)] for p in (6, 7)]
    alone_costs = np.array(list(map(costs, alone, truths)))
    alone_work = np.array([np.mean([run.work for run in runs]) for runs in alone])
    for risky in (3, _PROMPTS):
        kinds = (np.arange(_PROMPTS) * 7 % _PROMPTS >= risky).astype(int)
        prompts, truth = (6 + kinds[:, None]).tolist(), truths[kinds].mean()
        runs = [ask(prompts, budget=budget * _PROMPTS, rng=seed) for seed in seeds]
        these = [run.these_prompts for run in runs]
        # The prompts' errors are uncorrelated, so their squares add up to that of the total.
        errors = [[each.value for each in run.per_prompt] - truths[kinds] for run in runs]
        shared = np.square(errors).mean(axis=0).sum(), costs(these, truth)[1] * _PROMPTS**2
        gains = alone_costs[kinds].sum(axis=0) * alone_work[kinds].sum() / shared
        gains /= np.mean([run.work for run in runs])
        low, high = np.array([each.confidence_interval() for each in these]).T
        covered = (low <= truth) & (truth <= high) & [each.reliable for each in these]
        print(
            f"| {route} | {risky} | {risky * truths[0] / _PROMPTS / truth:.0%} | {truth:.1e} "
            f"| {gains[0]:.2f} | {gains[1]:.2f} | {covered.sum()} of {len(runs)} "
            f"| {np.mean([run.worst[0].value for run in runs]) / truths[0]:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", nargs="*", default=list(ROUTES))
    parser.add_argument("--budget", type=int, default=3_000, help="for each prompt")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    print(
        "| Route | Risky prompts | Their part | Rate | Gain by error | By bar | Covered | Worst |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for route in options.routes:
        study(route, options.budget, range(options.seeds))


if __name__ == "__main__":
    main()
