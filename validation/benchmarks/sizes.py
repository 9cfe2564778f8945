"""Seconds and peak memory of each estimator, at a usual size and a large one.

Each run is a first call in a fresh process, on one core. Imports and loading the model are not
timed, but they count in the memory. The models are pythia-14m and a queue compiled by Numba.
"""

# ruff: noqa: E501

import argparse
import itertools
import multiprocessing
import resource
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy import stats

import rareevent
from rareevent.arrays import Floats

PROMPT = "The committee met on Tuesday and"
WORDS = "the a of to and in it was is for on that he she they new old last first time".split()  # noqa: SIM905


class Case(NamedTuple):
    unit: str
    sizes: tuple[int, int]
    run: Callable[[int], Any]


def total(x: Floats) -> Floats:
    return x.sum(axis=1)


def parts(count: int) -> tuple[Any, list[Any], float]:
    """A sum of unequal gammas, five standard deviations out."""
    shapes = np.linspace(1, 3, count)
    return total, list(map(stats.gamma, shapes)), shapes.sum() + 5 * shapes.sum() ** 0.5


def normals(count: int) -> tuple[Any, list[Any], float]:
    return total, [stats.norm()] * count, 5 * count**0.5


def shifted(count: int) -> list[Any]:
    return [stats.norm(5 / count**0.5)] * count


@njit
def arrive(length: int, rng: np.random.Generator) -> int:
    return length + (1 if rng.random() < 0.4 else -1)


QUEUE: Any = (arrive, 1, lambda length: length, 40)
EMPTIED: dict[str, Any] = {"returned": lambda length: length <= 0, "rng": 0}
STRIP = rareevent.FeynmanKac(
    initial=lambda count, rng: rng.standard_normal(count),
    transition=lambda step, previous, rng: previous + rng.standard_normal(len(previous)),
    log_potential=lambda step, previous, states: np.where(np.abs(states) <= 2, 0.0, -np.inf),
    steps=20,
)


def tilted(count: int) -> Any:
    tilts = np.linspace(0, 9, 10)
    values = np.random.default_rng(0).normal(tilts.repeat(count // 10))
    return rareevent.mbar_tilted(values, tilts, [count // 10] * 10).histogram(
        values, np.arange(-2, 10)
    )


@cache
def model() -> Any:
    return rareevent.lm.load("EleutherAI/pythia-14m")


def phrases(count: int) -> list[str]:
    return [" ".join(words) for words in itertools.permutations(WORDS, 3)][:: 6_840 // count][
        :count
    ]


def prompts(count: int) -> list[str]:
    return [f"{PROMPT} {phrase}" for phrase in phrases(count)]


def mean(prompt: Any, observable: Any, tokens: int, samples: int) -> Any:
    return rareevent.lm.expectation(
        model(), prompt, observable, max_tokens=tokens, samples=samples, rng=0
    )


def budgeted(name: str, observable: Any, aim: Any, tokens: int, marked: bool = False) -> Any:
    law = model().with_law(bias=observable.watermark) if marked else model()
    return getattr(rareevent.lm, name)(
        law, PROMPT, observable, aim, max_tokens=tokens, budget=100_000, rng=0
    )


def z_score() -> Any:
    return rareevent.lm.WatermarkScore(rareevent.lm.Watermark(bias=1))


# fmt: off
CASES = {
    "probability, by inputs": Case("inputs", (100, 1_000), lambda n: rareevent.probability(*parts(n), rng=0)),
    "probability, by budget": Case("calls", (30_000, 10**7), lambda n: rareevent.probability(*parts(10), budget=n, rng=0)),
    "expectation": Case("inputs", (100, 1_000), lambda n: rareevent.expectation(*parts(n), rng=0)),
    "importance_sampling": Case("inputs", (100, 1_000), lambda n: rareevent.importance_sampling(*normals(n), shifted(n), rng=0)),
    "cross_entropy": Case("inputs", (10, 1_000), lambda n: rareevent.cross_entropy(*normals(n), rareevent.Gaussian(np.zeros(n)), rng=0)),
    "adaptive_splitting": Case("inputs", (100, 1_000), lambda n: rareevent.adaptive_splitting(*normals(n), rng=0)),
    "feynman_kac": Case("particles", (10**4, 10**7), lambda n: rareevent.feynman_kac(STRIP, particles=n, replicates=1, rng=0)),
    "hitting_probability": Case("transitions", (10**6, 10**9), lambda n: rareevent.hitting_probability(*QUEUE, budget=n, **EMPTIED)),
    "adaptive_multilevel_splitting": Case("particles", (100, 10_000), lambda n: rareevent.adaptive_multilevel_splitting(*QUEUE, particles=n, budget=10**9, **EMPTIED)),
    "mbar_tilted": Case("samples", (10**5, 10**7), tilted),
    "lm.expectation, by prompts": Case("prompts", (10, 1_000), lambda n: mean(prompts(n), rareevent.lm.Entropy(), 16, 8)),
    "lm.expectation, by length": Case("tokens", (32, 512), lambda n: mean(PROMPT, rareevent.lm.Entropy(), n, 256)),
    "lm.ngram_statistics": Case("phrases", (50, 5_000), lambda n: rareevent.lm.ngram_statistics(model(), PROMPT, phrases(n), max_tokens=24, samples=256, rng=0)),
    "lm.probability of any phrase": Case("phrases", (1, 5_000), lambda n: budgeted("probability", rareevent.lm.Count(phrases(n)), 1, 24)),
    "lm.probability of a phrase": Case("tokens", (32, 512), lambda n: budgeted("probability", rareevent.lm.Count("a secret ballot"), 1, n)),
    "lm.probability of a score": Case("tokens", (32, 512), lambda n: budgeted("probability", lambda text: text.count(","), 4 + n // 5, n)),
    "lm.histogram": Case("tokens", (32, 512), lambda n: budgeted("histogram", rareevent.lm.ARI(), 12, n)),
    "lm.detection_probability": Case("tokens", (32, 512), lambda n: budgeted("detection_probability", z_score(), 0.5 * n**0.5, n, marked=True)),
    "lm.path_sampling": Case("tokens", (32, 96), lambda n: budgeted("path_sampling", rareevent.lm.ARI(), [5, 15], n)),
}
# fmt: on


def measure(name: str, size: int) -> str:
    if name.startswith("lm."):
        model()
    started = time.process_time()
    result = CASES[name].run(size)
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    doubt = "" if getattr(result, "reliable", True) else f", {result.status}"
    return f"{size:,} {CASES[name].unit}: {seconds:.1f} s, {peak:.1f} GB{doubt}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("starts", nargs="*", default=[""], help="of the names of the cases to run")
    starts = tuple(parser.parse_args().starts)
    print("| Call | Usual | Large |\n|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, case in CASES.items():
            if name.startswith(starts):
                cells = [pool.apply(measure, (name, size)) for size in case.sizes]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
