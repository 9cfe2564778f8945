"""Coverage and efficiency of phrase probabilities on pythia-14m, over seeds.

The first three references are hits in 602,112 plain completions. The last phrase is beyond plain
sampling and has very heavy-tailed contexts; each run is compared with the mean of the others.
"""

import argparse
import math

import numpy as np

from lm.tail_events import MAX_TOKENS, MODEL, PHRASE_HITS, PROMPT, SAMPLES
from rareevent import lm

RARE = "quantum mechanics is"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--budget", type=int, default=12_000)
    options = parser.parse_args()
    model = lm.load(MODEL)
    print("| Phrase | Reference | Mean | Error of a run | Reported | Covered | Gain over plain |")
    print("|---|---|---|---|---|---|---|")
    for number, phrase in enumerate([*PHRASE_HITS, RARE]):
        runs = [
            lm.probability(
                model,
                PROMPT,
                lm.Count(phrase),
                1,
                max_tokens=MAX_TOKENS,
                budget=options.budget,
                rng=1000 * number + seed,
            )
            for seed in range(options.runs)
        ]
        values = np.array([run.value for run in runs])
        mean, spread = values.mean(), values.std(ddof=1)
        references, slack, label = (values.sum() - values) / (len(runs) - 1), 0.0, "none"
        if phrase in PHRASE_HITS:
            references = np.full(len(runs), PHRASE_HITS[phrase] / SAMPLES)
            slack = math.sqrt(PHRASE_HITS[phrase]) / SAMPLES
            label = f"{references[0]:.3g} +- {slack / references[0]:.0%}"
        # The reference's own error widens each interval, in quadrature.
        lows, highs = np.array([run.confidence_interval() for run in runs]).T
        reach = np.hypot(np.where(references > values, highs - values, values - lows), 1.96 * slack)
        covered = (np.abs(values - references) <= reach) & [run.reliable for run in runs]
        reported = np.median([run.relative_error for run in runs])
        gain = mean * (MAX_TOKENS - 1) / (spread**2 * np.mean([run.work for run in runs]))
        errors = f"{spread / mean:.0%} | {reported:.0%} | {covered.sum()} of {len(runs)}"
        print(f"| {phrase} | {label} | {mean:.3g} | {errors} | {gain:,.0f}x |", flush=True)


if __name__ == "__main__":
    main()
