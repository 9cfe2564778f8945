"""Variance of gradient estimators along a fine-tuning run, relative to plain Monte Carlo.

Section C.3 of arXiv 2610.11399 follows 938 steps of DPO on lvwerra/gpt2-imdb, with 20 checkpoints,
512 prompts and 20 completions each. The run here is that of ``lm.fine_tuning``.
"""

import argparse
from functools import partial

import numpy as np

from lm import fine_tuning
from rareevent import lm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fine_tuning.add_arguments(parser)
    parser.add_argument("--checkpoints", type=int, default=2)
    parser.add_argument("--samples", type=int, default=16, help="for each prompt")
    parser.add_argument("--exponents", type=float, nargs="*", default=[2.0])
    options = parser.parse_args()
    measured = np.geomspace(options.steps, max(options.steps / 6, 1), options.checkpoints).round()
    print("| Step | Loss | Potential | Fitted | Coefficient | Potential with `baseline` |")
    print("|---|---|---|---|---|---|")
    reward = fine_tuning.sentiment(options.judge, options.device)
    for step, model, reference in fine_tuning.train(options, reward):
        if step not in measured:
            continue
        regrets = [lm.PowerRegret(reference, exponent) for exponent in options.exponents]
        for loss in (lm.KL(reference), *regrets, lm.Entropy(), lm.Brier()):
            measure = partial(
                lm.gradient_variance,
                model,
                options.prompts,
                loss,
                max_tokens=options.max_tokens,
                samples=options.samples,
                rng=options.seed,
            )
            result, centred = measure(), measure(baseline=True)
            figures = (
                result.potential_ratio,
                result.control_variate_ratio,
                result.coefficient,
                centred.potential.value / result.plain.value,
            )
            cells = " | ".join(f"{figure:.3g}" for figure in figures)
            print(f"| {step} | {loss.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
