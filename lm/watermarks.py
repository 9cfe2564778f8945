"""Watermark scores and detection: the paper's potentials, and draws guided by them.

The paper's setting is ``--model facebook/opt-1.3b --temperature 0.7 --before-temperature
--biases 1 2 5 --lengths 32 64 128 200 --thresholds 3 4 5 --samples 4000 --prompts FILE``, with 512
prompts from C4 in the file, one on each line. The binomial potential's green rate is
cross-fitted and pooled over prompts: all of them, or as many as one run holds (62 in that setting).
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from rareevent import lm
from rareevent.lm.engine.model import Model
from rareevent.lm.events.watermarks.grid import WatermarkGrid
from rareevent.lm.means.terms import MOST_TERMS

PROMPTS = ["The city council met on Tuesday to discuss", "Shares of the company fell after"]
PROMPTS += ["Police said the driver", "The home side took the lead when"]
RAREST = 1e-3


def by_prompt(result: lm.Expectation) -> tuple[lm.Expectation, ...]:
    return result.per_prompt or (result,)


def compare(
    model: Model,
    prompts: list[str],
    score: lm.WatermarkScore,
    grid: WatermarkGrid,
    options: argparse.Namespace,
) -> list[tuple[float, float]]:
    """For each uncertain cell, variance x tokens over plain sampling's: binomial, then guided."""
    ratios = []
    for length, threshold, (row, prompt) in product(
        grid.lengths, grid.thresholds, enumerate(prompts)
    ):
        binomial = by_prompt(grid.detection(length, threshold))[row]
        if not binomial.reliable or not RAREST <= binomial.value <= 1 - RAREST:
            continue
        budget = options.guided_samples * length
        guided = lm.detection_probability(
            model, prompt, score, threshold, max_tokens=length, budget=budget, rng=options.seed + 1
        )
        hits = binomial.plain.value
        plain_cost = guided.value * (1 - guided.value) * (length - 1)
        costs = (
            binomial.variance_ratio * hits * (1 - hits) * (length - 1) / plain_cost,
            guided.standard_error**2 * guided.work / plain_cost,
        )
        ratios.append(costs)
        cells = (
            f"{prompt[:20]} | {score.watermark.bias:g} | {length} | {threshold:g} | "
            f"{binomial.value_text()} | "
            f"{guided.value_text()}{'' if guided.reliable else ' (unreliable)'}"
        )
        print(
            f"| {cells} | {costs[0]:.3g} | {costs[1]:.3g} | {costs[0] / costs[1]:.2f} |", flush=True
        )
    return ratios


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--prompts", type=Path, help="a file with a prompt on each line")
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--green-share", type=float, default=0.5)
    parser.add_argument("--before-temperature", action="store_true")
    parser.add_argument("--biases", type=float, nargs="+", default=[1, 2])
    parser.add_argument("--lengths", type=int, nargs="+", default=[32])
    parser.add_argument("--thresholds", type=float, nargs="+", default=[0, 1, 2, 3, 4, 5])
    parser.add_argument("--samples", type=int, default=1500)
    parser.add_argument("--guided-samples", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    options = parse()
    base = lm.load(options.model, temperature=options.temperature, ignore_stop=True)
    prompts = options.prompts.read_text().splitlines() if options.prompts else PROMPTS
    size = max(MOST_TERMS // (2 * options.samples * max(options.lengths)), 1)
    groups = [prompts[first : first + size] for first in range(0, len(prompts), size)]
    print("| Prompt | Bias | Length | z | Binomial | Guided | Each / plain | | Gain |")
    print("|---" * 9 + "|")
    ratios: list[tuple[float, float]] = []
    score_ratios: dict[tuple[float, int], list[float]] = {}
    for bias, group in product(options.biases, groups):
        watermark = lm.Watermark(
            green_share=options.green_share,
            bias=bias,
            before_temperature=options.before_temperature,
        )
        model, score = base.with_law(bias=watermark), lm.WatermarkScore(watermark)
        grid = lm.watermark_grid(
            model,
            group,
            score,
            lengths=options.lengths,
            thresholds=options.thresholds,
            samples=options.samples,
            coefficient=1,
            rng=options.seed,
        )
        ratios += compare(model, group, score, grid, options)
        for length, mean in zip(grid.lengths, grid.scores, strict=True):
            score_ratios.setdefault((bias, length), []).extend(
                each.variance_ratio for each in by_prompt(mean)
            )
    binomial, guided = np.reshape(ratios, (-1, 2)).T
    print(f"\nMedians: binomial / plain {np.median(binomial):.3g}, guided / plain ", end="")
    print(f"{np.median(guided):.3g}, gain {np.median(binomial / guided):.2f}\n")
    print("| Bias | Length | Variance of the mean z / plain |\n|---|---|---|")
    for (bias, length), values in score_ratios.items():
        print(f"| {bias:g} | {length} | {np.median(values):.3f} |")


if __name__ == "__main__":
    main()
