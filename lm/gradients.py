"""Variance of gradient estimators along a fine-tuning run, relative to plain Monte Carlo.

The policy is trained by DPO, and the intervals come from a bootstrap over prompts. Section C.3 of
arXiv 2610.11399 has ``--model lvwerra/gpt2-imdb --judge lvwerra/distilbert-imdb --steps 938
--learning-rate 3e-6 --checkpoints 20 --samples 20``, with 5,000 IMDb reviews in
``--training-texts`` and 512 in ``--test-texts``.
"""

import argparse
from functools import partial

import numpy as np

from lm import fine_tuning
from lm.bootstrap import ratio_text
from rareevent import lm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fine_tuning.add_arguments(parser)
    parser.set_defaults(method="dpo")
    parser.add_argument("--checkpoints", type=int, default=2)
    parser.add_argument("--samples", type=int, default=8, help="for each prompt")
    parser.add_argument("--exponents", type=float, nargs="*", default=[2.0])
    options = parser.parse_args()
    measured = np.linspace(0, options.steps, options.checkpoints + 1)[1:].round()
    print("| Step | Loss | Potential | Fitted | Coefficient | Potential with `baseline` |")
    print("|---|---|---|---|---|---|")
    reward = fine_tuning.sentiment(options.judge, options.device)
    for step, model, reference in fine_tuning.train(options, reward):
        if step not in measured:
            continue
        prompts = fine_tuning.prompts_from(options.test_texts, model, options)
        regrets = [lm.PowerRegret(reference, exponent) for exponent in options.exponents]
        for loss in (lm.KL(reference), *regrets, lm.Entropy(), lm.Brier()):
            measure = partial(
                lm.gradient_variance,
                model,
                prompts,
                loss,
                max_tokens=options.max_tokens,
                samples=options.samples,
                rng=options.seed,
            )
            result, centred = measure(), measure(baseline=True)
            plain, potential, fitted = np.asarray(result.per_prompt).T
            parts = potential, fitted, np.asarray(centred.per_prompt)[:, 1]
            ratios = [ratio_text(part, plain, options.seed) for part in parts]
            cells = " | ".join([*ratios[:2], f"{result.coefficient:.3g}", ratios[2]])
            print(f"| {step} | {loss.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
