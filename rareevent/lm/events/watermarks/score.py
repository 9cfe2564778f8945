"""The detector's z-score."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.network import PAD
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.watermarks.scheme import GREEN, GREEN_STOP, Watermark
from rareevent.lm.observables.base import Observable, Tracker


@dataclass(frozen=True)
class WatermarkScore(Observable):
    """The z-score of the green count over the tokens generated, a stop token included.

    It scores any model: one without the watermark gives false positives. The potential is the
    green count so far (appendix C.1 of arXiv 2610.11399). With nothing to score, z is 0.

    skip_first: leave out the first token, whose list depends on the prompt. transformers'
        ``WatermarkDetector`` does so when it is given the completion alone.
    ignore_repeats: score each pair of tokens once, as Kirchenbauer's own detector does.
    """

    watermark: Watermark
    _: dataclasses.KW_ONLY
    skip_first: bool = False
    ignore_repeats: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.watermark, Watermark):
            raise TypeError(f"expected an lm.Watermark(...), got {type(self.watermark).__name__}")

    @property
    def settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def z(self, green: ArrayLike, scored: ArrayLike) -> Floats:
        """The score of ``green`` green tokens among ``scored``."""
        share, scored = self.watermark.green_share, np.asarray(scored)
        excess = np.asarray(green) - share * scored
        return excess / np.sqrt(np.maximum(scored, 1) * share * (1 - share))

    def is_detected(
        self, green: ArrayLike, scored: ArrayLike, threshold: float, strict: bool
    ) -> Bools:
        z = self.z(green, scored)
        return z > threshold if strict else z >= threshold

    def marks(self, batch: Completions | Prefixes) -> tuple[Bools, Bools]:
        """For each token, whether it is green, and whether it is scored: ``(rows, width)``."""
        tokens, green = batch.tokens, np.zeros(batch.tokens.shape, dtype=bool)
        prompt_ends = np.array([ids[-1] if len(ids) else 0 for ids in batch.prompt_ids])
        previous = np.column_stack([prompt_ends[batch.origins], tokens])[:, :-1]
        scored = tokens != PAD
        green[scored] = self.watermark.is_green(batch.model, previous[scored], tokens[scored])
        scored[:, : int(self.skip_first)] = False
        if self.ignore_repeats:
            rows, positions = np.nonzero(scored)
            pairs = np.column_stack([rows, previous[scored], tokens[scored]])
            firsts = np.unique(pairs, axis=0, return_index=True)[1]
            scored[:] = False
            scored[rows[firsts], positions[firsts]] = True
        return green, scored

    def tally(self, batch: Completions | Prefixes) -> tuple[Ints, Ints]:
        """Each row's number of green tokens among those scored, and of scored tokens."""
        green, scored = self.marks(batch)
        return (green & scored).sum(axis=1), scored.sum(axis=1)

    def values(self, completions: Completions) -> Floats:
        return self.z(*self.tally(completions))

    def tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        return _GreenCount(self, len(prefixes), max_tokens)


def check_score(score: Any) -> None:
    if not isinstance(score, WatermarkScore):
        raise TypeError(f"expected an lm.WatermarkScore(watermark), got {type(score).__name__}")


def green_masses(watermark: Watermark, step: Step) -> Floats:
    """The chance that each row's next token is green."""
    return step.next.class_masses(watermark.classes(step.prefixes))[:, [GREEN, GREEN_STOP]].sum(
        axis=1
    )


class _GreenCount(Tracker):
    """The score so far, on the scale of a completion of full length."""

    def __init__(self, score: WatermarkScore, rows: int, max_tokens: int) -> None:
        share = score.watermark.green_share
        self._score, self._realised = score, np.zeros(rows)
        self._scale = np.sqrt(max(max_tokens - score.skip_first, 1) * share * (1 - share))

    def increment(self, step: Step, tokens: Ints) -> Floats | None:
        if step.position < self._score.skip_first:
            return None
        watermark = self._score.watermark
        is_green = watermark.classes(step.prefixes).of(tokens) % 2
        self._realised[step.rows] += (is_green - watermark.green_share) / self._scale
        return (green_masses(watermark, step) - watermark.green_share) / self._scale

    def select(self, ancestors: Ints) -> None:
        self._realised = self._realised[ancestors]

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        values = self._score.values(completions)
        return values, values - self._realised
