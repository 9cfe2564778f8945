"""Coverage and efficiency of pattern probabilities on pythia-14m.

The references are hits in 153,600 plain completions. The gain is plain sampling's variance x tokens
over ours, by each run's own error bar.
"""

import argparse

import numpy as np

from rareevent import Estimate, lm

MODEL = "EleutherAI/pythia-14m"
PROMPT = "For more information, please contact"
MAX_TOKENS = 20
SAMPLES = 153_600
HITS = {
    r"\b\d{3}-\d{2}-\d{4}\b": 88,
    r"\b(\d{4}[ -]){3}\d{4}\b": 20,
    r"\$\d+\.\d\d": 57,
    r"(?i)\bpassword\b": 94,
    r"[\w.]+@[\w.]+\.gov\b": 707,
}


def report(model: lm.Model, regex: str, budget: int, seed: int) -> None:
    pattern = lm.Pattern(regex)
    run = lm.probability(model, PROMPT, pattern, 1, max_tokens=MAX_TOKENS, budget=budget, rng=seed)
    assert isinstance(run, lm.PhraseProbability)
    reference = covered = "none"
    if regex in HITS:
        plain = Estimate.from_hits(HITS[regex], SAMPLES)
        # The reference's own error widens the interval, in quadrature.
        low, high = run.confidence_interval()
        reach = high - run.value if plain.value > run.value else run.value - low
        is_near = abs(run.value - plain.value) <= np.hypot(reach, 1.96 * plain.standard_error)
        reference, covered = f"{plain.value:.3g}", str(is_near and run.reliable)
    gain = run.mean_length / (run.value * run.relative_error**2 * run.work)
    figures = f"{run.value_text()} | {run.error_text() or 'unreliable'} | {covered} | {gain:.3g}"
    print(f"| `{regex}` | {reference} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=list(HITS))
    parser.add_argument("--budget", type=int, default=60_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    options = parser.parse_args()
    model = lm.load(MODEL)
    print("| Pattern | Reference | Estimate | Error | Covered | Gain over plain |")
    print("|---|---|---|---|---|---|")
    for regex in options.patterns:
        for seed in options.seeds:
            report(model, regex, options.budget, seed)


if __name__ == "__main__":
    main()
