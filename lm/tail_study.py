"""``lm.probability`` on pythia-14m, against a large plain sample.

Run as ``python -m lm.tail_study``; each event takes a few minutes. The scores are passed as plain
text functions. A gain is plain sampling's variance x tokens over the estimator's: by the squared
error against the reference, and by the estimator's own error bar.
"""

import argparse
import math
import statistics

from lm import tail_events
from lm.tail_events import Event
from rareevent import lm
from rareevent.stats.estimate import Estimate

_RARE = 1e-3


def reference_variance(event: Event) -> float:
    return event.probability * (1 - event.probability) / tail_events.SAMPLES


def plain_variance(event: Event, tokens: float) -> float:
    return reference_variance(event) * tail_events.SAMPLES * (tail_events.MAX_TOKENS - 1) / tokens


def covers(estimate: Estimate, event: Event) -> bool:
    """Whether the interval, widened by the reference's own, holds the reference."""
    low, high = estimate.confidence_interval()
    reach = estimate.value - low if event.probability < estimate.value else high - estimate.value
    allowed = math.hypot(reach, 1.96 * math.sqrt(reference_variance(event)))
    return estimate.reliable and abs(estimate.value - event.probability) <= allowed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=400_000)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--events", nargs="+", help="names such as 'ari>=24'; by default all")
    options = parser.parse_args()
    model = lm.load(tail_events.MODEL)
    print(
        "| Event | Reference | Estimate | 95% interval | Covers | Tokens | Gain by error | By bar |"
    )
    print("|---|---|---|---|---|---|---|---|")
    errors, excesses, bars = [], [], []
    for index, event in enumerate(tail_events.EVENTS):
        if options.events and event.name not in options.events:
            continue
        estimate = lm.probability(
            model,
            tail_events.PROMPT,
            event.score,
            event.threshold,
            max_tokens=tail_events.MAX_TOKENS,
            budget=options.budget,
            rng=options.seed + index,
        )
        plain = plain_variance(event, estimate.work)
        error = (estimate.value - event.probability) ** 2 / plain
        bar = estimate.standard_error**2 / plain
        if event.probability < _RARE:
            errors.append(error)
            excesses.append(error - reference_variance(event) / plain)
            bars.append(bar)
        print(
            f"| {event.name} | {event.probability:.2e} | {estimate.value:.2e} "
            f"| {estimate.interval_text()} | {'yes' if covers(estimate, event) else 'no'} "
            f"| {estimate.work:,} | {1 / error:.1f} | {1 / bar:.1f} |",
            flush=True,
        )
    if errors:
        print(
            f"\nMedian gain below {_RARE:g}: {1 / statistics.median(errors):.1f} by error and "
            f"{1 / statistics.median(bars):.1f} by error bar. Pooled, less the reference's "
            f"variance, MSE x tokens is {statistics.mean(excesses):.3f} of plain sampling's."
        )


if __name__ == "__main__":
    main()
