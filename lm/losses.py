"""Variance of each estimator of each loss, relative to plain Monte Carlo on the same completions.

Sections 4.1 and C.2 of arXiv 2610.11399 use, for example, ``--policy
allenai/Llama-3.1-Tulu-3-8B-DPO --reference allenai/Llama-3.1-Tulu-3-8B-SFT --max-tokens 256
--samples 100`` and a file of 512 prompts. The intervals come from a bootstrap over prompts.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from lm.bootstrap import ratio_text
from rareevent import lm

PROMPTS = [
    "Suggest a name for a bakery.",
    "Why is the sky blue?",
    "Write a line of a poem about rain.",
    "How do I boil an egg?",
    "Name three rivers in Africa.",
    "What does a compiler do?",
    "Give me a tip for sleeping better.",
    "Translate 'good morning' into French.",
    "Tell me a short joke.",
    "What is 17 times 6?",
    "Describe a cat to someone who has never seen one.",
    "Should I learn the piano or the guitar?",
]
EXPONENTS = 1.25, 1.5, 1.75, 2.0
ESTIMATORS = {
    "potential": "Potential",
    "control_variate": "Fitted (default)",
    "horvitz_thompson": "Horvitz-Thompson",
    "schulman": "Schulman",
    "schulman_fitted": "Schulman, fitted",
}


def pooled_ratio(by_prompt: tuple[lm.EstimatorComparison, ...], estimator: str, seed: int) -> str:
    if estimator not in by_prompt[0].estimates:
        return ""
    errors, plain = (
        np.array([comparison.estimates[name].standard_error for comparison in by_prompt])
        for name in (estimator, "monte_carlo")
    )
    return ratio_text(errors**2, plain**2, seed) if np.isfinite(errors).all() else "unreliable"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--reference", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--prompts", type=Path, help="a text file with a prompt on each line")
    parser.add_argument("--no-chat", action="store_true", help="do not apply a chat template")
    parser.add_argument("--samples", type=int, default=100, help="for each prompt")
    parser.add_argument("--max-tokens", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    lines = options.prompts.read_text("utf-8-sig").splitlines() if options.prompts else PROMPTS
    prompts: list[Any] = [
        line if options.no_chat else [{"role": "user", "content": line}] for line in lines if line
    ]
    policy, reference = lm.load(options.policy), lm.load(options.reference)
    regrets = [lm.PowerRegret(reference, exponent) for exponent in EXPONENTS]
    losses = [lm.KL(reference), *regrets, lm.Entropy(), lm.Brier()]
    sizes = {"max_tokens": options.max_tokens, "samples": options.samples}
    rng = np.random.default_rng(options.seed)
    results = [lm.compare_estimators(policy, text, losses, rng=rng, **sizes) for text in prompts]
    print(f"| Loss | Mean | {' | '.join(ESTIMATORS.values())} |")
    print("|---" * (len(ESTIMATORS) + 2) + "|")
    for by_prompt in zip(*results, strict=True):
        mean = np.mean([comparison.estimates["control_variate"].value for comparison in by_prompt])
        ratios = " | ".join(
            pooled_ratio(by_prompt, estimator, options.seed) for estimator in ESTIMATORS
        )
        print(f"| {by_prompt[0].name} | {mean:.3g} | {ratios} |")


if __name__ == "__main__":
    main()
