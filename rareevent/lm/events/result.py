"""The probability of a tail, with examples of how the event happens."""

from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.budgeting import Batch
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.observables.routes import Tail
from rareevent.smc.resampling import resample
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result
from rareevent.stats.weights import LogWeights

_EXAMPLES = 100
_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Example(Result, tag="Example"):
    """A completion in the event. ``weight`` is the part of the event that it stands for."""

    text: str
    score: float
    weight: float


@dataclass(frozen=True, kw_only=True, repr=False)
class TailEstimate(Estimate, tag="TailEstimate"):
    """A tail probability, with weighted examples of how the event happens.

    A likely event is estimated through its opposite. ``complement`` then holds that estimate,
    with its own relative error, and the examples are of the opposite too.
    """

    method: str  # "islands" for guided particles, or "plain"
    examples: tuple[Example, ...] = ()  # a sample of the event, whose weights sum to 1
    complement: Estimate | None = None
    pilot_work: float = 0

    def details(self) -> str:
        lines = [str(self)]
        if self.complement is not None:
            lines.append(f"Not in the event: {self.complement}")
        if self.examples:
            lines.append(f"Examples {'outside' if self.complement else 'in'} it (weight, score):")
        for example in self.examples[:_SHOWN]:
            lines.append(f"{example.weight:6.0%} {example.score:9.4g}  {example.text!r}")
        return "\n".join(lines)


def kept_hits(
    tail: Tail | None, tokens: Ints, scores: Floats, log_weights: Floats, rng: np.random.Generator
) -> Batch:
    """Enough of a batch's completions in the tail to draw examples from."""
    rows = np.flatnonzero(tail(scores)) if tail else np.zeros(0, np.int64)
    log_weights = log_weights[rows]
    if len(rows) > _EXAMPLES:
        weights = LogWeights(log_weights)
        rows = rows[resample(weights.scaled, _EXAMPLES, rng)]
        log_weights = np.full(_EXAMPLES, weights.log_total - np.log(_EXAMPLES))
    return {"hit_tokens": tokens[rows], "hit_scores": scores[rows], "hit_log_weights": log_weights}


def draw_examples(
    start: Prefixes, tokens: Ints, scores: Floats, log_weights: Floats, rng: np.random.Generator
) -> tuple[Example, ...]:
    """Distinct texts that represent the weighted completions, heaviest first."""
    if not len(scores):
        return ()
    drawn = rng.permutation(resample(LogWeights(log_weights).scaled, _EXAMPLES, rng))
    texts = Completions.of(start, tokens[drawn]).texts
    examples = [
        Example(text=text, score=float(score), weight=texts.count(text) / _EXAMPLES)
        for text, score in dict(zip(texts, scores[drawn], strict=True)).items()
    ]
    return tuple(sorted(examples, key=lambda example: -example.weight))
