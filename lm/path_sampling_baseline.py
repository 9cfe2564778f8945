"""``lm.histogram`` beside path sampling with MBAR and the selected potential, on readability.

Run as ``python -m lm.path_sampling_baseline``. Both get the same tail bins and tokens. Errors are
taken against a large plain sample, whether or not a run calls itself reliable. That sample's own
variance is in both errors, which pulls the gain towards 1.
"""

import argparse
from collections.abc import Callable

import numpy as np

from lm import tail_events
from rareevent import Histogram, lm
from rareevent.arrays import Floats

_METHODS: dict[str, Callable[..., Histogram]] = {
    "path sampling": lm.path_sampling,
    "guided particles": lm.histogram,
}


def reference() -> tuple[Floats, Floats]:
    """The edges, and the plain sample's probability below, between and above them."""
    below = {
        -event.threshold: event.probability
        for event in tail_events.EVENTS
        if event.score is tail_events.minus_ari
    } | {
        event.threshold: 1 - event.probability
        for event in tail_events.EVENTS
        if event.score is tail_events.ari
    }
    edges = sorted(below)
    return np.array(edges), np.diff([0, *map(below.get, edges), 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=400_000)
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--methods", nargs="+", choices=_METHODS, default=list(_METHODS))
    options = parser.parse_args()
    model, (edges, truths) = lm.load(tail_events.MODEL), reference()
    tails = truths < 0.5
    names = [
        f"{low:g} to {high:g}"
        for low, high in zip([-np.inf, *edges], [*edges, np.inf], strict=True)
    ]
    rows = {"Plain sampling": tail_events.MAX_TOKENS * (1 / truths - 1)}
    for name in options.methods:
        costs, trusted = [], []
        for seed in range(options.runs):
            law = _METHODS[name](
                model,
                tail_events.PROMPT,
                lm.ARI(),
                edges,
                max_tokens=tail_events.MAX_TOKENS,
                budget=options.budget,
                rng=seed,
            )
            cells = [law.below, *law.bins, law.above]
            ratios = np.array([cell.value for cell in cells]) / truths
            costs.append((ratios - 1) ** 2 * law.work)
            trusted.append([cell.reliable for cell in cells])
            print(
                name, seed, ratios[tails].round(2), f"{law.work:,} tokens", law.status, flush=True
            )
        rows[name] = np.mean(costs, axis=0)
        print(f"{name}: {np.mean(np.array(trusted)[:, tails]):.0%} of the tail bins were reliable")
    print("\n| Relative MSE x tokens |", " | ".join(np.array(names)[tails]), "|")
    print("|---" * (tails.sum() + 1) + "|")
    for name, row in rows.items():
        print(f"| {name} |", " | ".join(f"{cost:,.0f}" for cost in row[tails]), "|")
    if set(_METHODS) <= set(rows):
        gains = (rows["path sampling"] / rows["guided particles"])[tails]
        print(f"\nMedian gain over path sampling: {np.median(gains):.1f}")


if __name__ == "__main__":
    main()
