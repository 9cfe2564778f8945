"""How often the 95% interval of ``lm.expectation`` covers the enumerated mean.

Each run has a random table model of its own. A run marked unreliable counts as a miss.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

from rareevent import lm
from rareevent.lm.observables.enumeration import enumerate_values

TOKENS, MAX_TOKENS = ["a", "bb", " ", "."], 6
SAMPLES = 30, 200, 1000


def guess(text: str, tokens_left: int) -> float:
    return len(text) + 0.7 * tokens_left


# From the model and a second one, the observable and the options.
CASES: dict[str, Callable[[lm.Model, lm.Model], tuple[Any, dict[str, Any]]]] = {
    "Entropy": lambda model, other: (lm.Entropy(), {}),
    "KL": lambda model, other: (lm.KL(other), {}),
    "Brier": lambda model, other: (lm.Brier(), {}),
    "Text length": lambda model, other: (len, {}),
    "Text length, own potential": lambda model, other: (len, {"potential": guess}),
    "Entropy, proposal": lambda model, other: (
        lm.Entropy(),
        {"proposal": model.with_law(temperature=1.5)},
    ),
}


def random_model(rng: np.random.Generator) -> lm.TableModel:
    probabilities = rng.dirichlet([1.5, 1.5, 1.5, 0.7], size=4)
    return lm.TableModel(TOKENS, probabilities, rng.integers(4, size=(4, 4)), stop=["."])


def covered(case: str, seed: int) -> list[bool]:
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    observable, options = CASES[case](model, random_model(rng))
    _, probabilities, values = enumerate_values(model, "", observable, MAX_TOKENS)
    outcomes = []
    for samples in SAMPLES:
        result = lm.expectation(
            model, "", observable, max_tokens=MAX_TOKENS, samples=samples, rng=rng, **options
        )
        low, high = result.confidence_interval()
        outcomes.append(result.reliable and low <= probabilities @ values <= high)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    print(f"| Observable | {' | '.join(f'{samples:,} samples' for samples in SAMPLES)} |")
    print("|---" * (len(SAMPLES) + 1) + "|")
    for case in CASES:
        shares = np.mean([covered(case, seed) for seed in range(runs)], axis=0)
        print(f"| {case} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
