"""The detector's z-score."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.network import PAD
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.stop_strings import ends_stop_string
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.watermarks.green_lists import GREEN, GREEN_STOP
from rareevent.lm.events.watermarks.guided_draws import (
    FEWEST_SAMPLES,
    PILOT_SHARE,
    Detection,
    Guide,
    charge,
    work,
)
from rareevent.lm.events.watermarks.scheme import Watermark
from rareevent.lm.observables.base import Observable, Tracker
from rareevent.lm.observables.routes import Event, Route, Tail
from rareevent.runtime.run import Run

_TRIAL_SAMPLES = 48
# Nearer than this to 0 or 1, loops rather than ordinary text decide detection.
_ORDINARY_DETECTION = 3e-3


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
    length_power = 0.5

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

    def detection(self, tail: Tail, max_tokens: int) -> Detection:
        counts = np.arange(max_tokens + 2)
        scored = np.maximum(counts[:-1, None] - self.skip_first, 0)
        relation = (">" if tail.sign > 0 else "<") + ("" if tail.strict else "=")
        return Detection(
            watermark=self.watermark,
            skip_first=self.skip_first,
            outcomes=tail(self.z(counts, scored)).astype(np.float64),
            name=f"P(z {relation} {tail.threshold:g})",
        )

    def route(self, event: Event, run: Run) -> tuple[Route | None, int]:
        """Guided draws, unless a short trial of them puts the event far out in a tail."""
        start, length = event.start, event.max_tokens
        check_score(self, start.model)
        if self.ignore_repeats or event.budget <= 4 * (FEWEST_SAMPLES + _TRIAL_SAMPLES) * length:
            return None, 0
        detection = self.detection(event.tail, length)
        pilot = detection.pilot(start, FEWEST_SAMPLES * length, run)
        trial = Guide.fit(detection, pilot, start).estimate(start, _TRIAL_SAMPLES * length, run)
        route = None
        if min(trial.value, 1 - trial.value) > _ORDINARY_DETECTION:
            pilot += detection.pilot(start, PILOT_SHARE * event.budget - charge(pilot), run)
            route = Route(Guide.fit(detection, pilot, start).estimate, FEWEST_SAMPLES * length)
        return route, int(trial.work) + work(pilot)

    def token_classes(self, prefixes: Prefixes) -> TokenClasses:
        check_score(self, prefixes.model)
        return self.watermark.classes(prefixes)

    def marks(self, batch: Completions | Prefixes) -> tuple[Bools, Bools]:
        """For each token, whether it is green, and whether it is scored: ``(rows, width)``."""
        check_score(self, batch.model)
        tokens, green = batch.tokens, np.zeros(batch.tokens.shape, dtype=bool)
        prompt_ends = np.array([ids[-1] if len(ids) else 0 for ids in batch.prompt_ids])
        previous = np.column_stack([prompt_ends[batch.origins], tokens])[:, :-1]
        scored = tokens != PAD
        green[scored] = self.watermark.is_green(batch.model, previous[scored], tokens[scored])
        scored[:, : int(self.skip_first)] = False
        forced = ends_stop_string(batch, batch.lengths - 1)
        scored[forced, batch.lengths[forced] - 1] = False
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
        check_score(self, prefixes.model)
        return _GreenCount(self, len(prefixes), max_tokens)


def check_score(score: Any, model: Model) -> None:
    """Refuse a detector that has the key of the model's watermark, but other lists."""
    if not isinstance(score, WatermarkScore):
        raise TypeError(f"expected an lm.WatermarkScore(watermark), got {type(score).__name__}")
    own, sought = model.law.bias, score.watermark
    if isinstance(own, Watermark) and own.key == sought.key:
        writes, reads = own.shuffle(model), sought.shuffle(model)
        if writes != reads:
            raise ValueError(
                f"the model's watermark has vocabulary_size and device {writes}, and the "
                f"detector's {reads}, so their green lists are unrelated; give both one Watermark"
            )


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
