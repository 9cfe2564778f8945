"""Path sampling with MBAR and the selected potential, on readability events with known answers.

Run as ``python -m lm.path_sampling_baseline``. One run for each tail serves all its events, which
favours the method. The error is taken against the reference whether or not the run is reliable.
"""

import argparse

import numpy as np

from lm import tail_events
from rareevent.lm.loading import load
from rareevent.lm.paths.estimator import path_sampling
from rareevent.lm.readability import ARI


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=400_000)
    parser.add_argument("--chains", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model = load(tail_events.MODEL)
    print(
        "| Event | Reference | Estimate | Tokens | Relative MSE x tokens | Plain | Run's status |"
    )
    print("|---|---|---|---|---|---|---|")
    for sign, score in ((1, tail_events.ari), (-1, tail_events.minus_ari)):
        events = [event for event in tail_events.EVENTS if event.score is score]
        histogram = path_sampling(
            model,
            tail_events.PROMPT,
            ARI(),
            sorted(sign * event.threshold for event in events),
            max_tokens=tail_events.MAX_TOKENS,
            budget=options.budget,
            chains=options.chains,
            rng=options.seed,
        )
        cells = [histogram.below, *histogram.bins, histogram.above][::sign][1:]
        estimates = np.cumsum([cell.value for cell in cells[::-1]])[::-1]
        for event, estimate in zip(events, estimates, strict=True):
            squared_error = (estimate / event.probability - 1) ** 2
            plain = tail_events.MAX_TOKENS * (1 - event.probability) / event.probability
            print(
                f"| {event.name} | {event.probability:.2e} | {estimate:.2e} | {histogram.work:,} "
                f"| {squared_error * histogram.work:,.0f} | {plain:,.0f} | {histogram.status} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
