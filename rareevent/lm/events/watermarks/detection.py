"""The probability of detection, or of a miss, from draws guided by the binomial potential."""

import dataclasses
import math
from functools import partial

import numpy as np

from rareevent.arguments import as_count, as_number
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.budgeting import Batch, joined, spend_in_batches
from rareevent.lm.engine.decoding import Hook, Step, decode
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.watermarks.forecast import Forecast, GreenRates, forecast
from rareevent.lm.events.watermarks.score import WatermarkScore, check_score
from rareevent.lm.means.result import Expectation
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status

_PILOT_SHARE = 0.06
_PLAIN_SHARE = 0.08  # of the final draws; no weight can exceed its inverse
_FEWEST_SAMPLES = 16
_LARGEST_ERROR = 0.35  # relative to the rarer of the event and its opposite


def detection_probability(
    model: Model,
    prompt: Prompts,
    score: WatermarkScore,
    threshold: float,
    *,
    max_tokens: int,
    budget: int = 100_000,
    miss: bool = False,
    strict: bool = False,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Expectation:
    """Estimate P(z >= threshold); with ``strict`` P(z > threshold); with ``miss`` the opposite.

    A pilot fits the binomial potential of arXiv 2610.11399, appendix C.1, widened to a
    beta-binomial. Colours are then drawn so as to end near the threshold, and each expected
    increment is weighted by its own prefix, which is unbiased. ``budget`` is a hard limit on
    tokens. The error bar assumes that the event happens through ordinary text. Below about 1e-4,
    loops over a few pairs of tokens take over: ``probability`` finds those.
    """
    check_model("the model", model)
    check_score(score)
    if score.ignore_repeats:
        raise ValueError("with ignore_repeats the green count does not fix z; use lm.probability")
    threshold, max_tokens = as_number("threshold", threshold), as_count("max_tokens", max_tokens)
    start = model.start(prompt, max_tokens)
    if len(start) != 1:
        raise ValueError(f"a probability is estimated for one prompt at a time, got {len(start)}")
    least = start.prompt_work + 2 * _FEWEST_SAMPLES * max_tokens
    budget = as_count(f"with max_tokens={max_tokens}, budget", budget, at_least=least)
    settings = {"model": model, "prompt": prompt, "observable": score, "threshold": threshold}
    counts = np.arange(max_tokens + 2)
    scored = np.maximum(counts[:-1, None] - score.skip_first, 0)
    outcomes = (score.is_detected(counts, scored, threshold, strict) != miss).astype(np.float64)
    with Run(
        "lm.detection_probability",
        settings | {"max_tokens": max_tokens, "budget": budget, "miss": miss, "strict": strict},
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=budget,
        unit="tokens",
    ) as run:
        spend = partial(spend_in_batches, start=start, max_tokens=max_tokens, run=run)
        spend = partial(spend, row_cost=max(max_tokens - 1, 1))
        pilot_budget = max(_PILOT_SHARE * budget, _FEWEST_SAMPLES * max_tokens)
        pilot = joined(spend(partial(_pilot_batch, score, max_tokens), budget=pilot_budget))
        live = np.arange(max_tokens) < pilot["lengths"][:, None]
        rates = GreenRates.fit(pilot["masses"], pilot["greens"][:, :-1], live)
        guide = forecast(rates, outcomes, score.skip_first, can_stop=len(model.stop_tokens) > 0)
        left = budget - start.prompt_work - pilot["charge"].sum()
        final = joined(spend(partial(_guided_batch, score, guide), budget=left))
    work = int(start.prompt_work + pilot["work"].sum() + final["work"].sum())
    name = f"P(z {(('>=', '>'), ('<', '<='))[miss][strict]} {threshold:g})"
    possible = counts <= scored
    possible[: 1 if len(model.stop_tokens) else max_tokens] = False
    result = _summarise(pilot, final, guide, name, is_settled=np.ptp(outcomes[possible]) == 0)
    return dataclasses.replace(result, work=work, provenance=run.provenance)


class _Tally(Hook):
    """Keeps each row's green count."""

    def __init__(self, score: WatermarkScore, rows: int, max_tokens: int) -> None:
        self.score = score
        self.greens = np.zeros((rows, max_tokens + 1), np.int64)  # before each position

    def observe(self, step: Step, tokens: Ints) -> None:
        is_green = self.score.watermark.classes(step.prefixes).of(tokens) % 2
        counted = is_green * (step.position >= self.score.skip_first)
        self.greens[step.rows, step.position + 1] = self.greens[step.rows, step.position] + counted

    def run(self, prefixes: Prefixes, rng: np.random.Generator) -> Batch:
        completions = decode(prefixes, self.greens.shape[1] - 1, rng, [self])
        return {
            "final_greens": self.greens[np.arange(len(prefixes)), completions.lengths],
            "lengths": completions.lengths,
            "stopped": completions.stopped,
            "work": np.asarray(completions.work),
            "charge": np.asarray(max(completions.work, (completions.lengths - 1).sum())),
        }


class _Survey(_Tally):
    def __init__(self, score: WatermarkScore, rows: int, max_tokens: int) -> None:
        super().__init__(score, rows, max_tokens)
        self.masses = np.zeros((rows, max_tokens, 4))

    def draw(self, step: Step) -> None:
        classes = self.score.watermark.classes(step.prefixes)
        self.masses[step.rows, step.position] = step.next.class_masses(classes)


class _Guided(_Tally):
    """Draws a mixture of guided and plain rows, and sums their weighted expected increments."""

    def __init__(
        self, score: WatermarkScore, guide: Forecast, rng: np.random.Generator, rows: int
    ) -> None:
        super().__init__(score, rows, len(guide.outcomes) - 1)
        self._guide = guide
        self.is_plain = rng.random(rows) < _PLAIN_SHARE
        self.terms = np.full(rows, guide.chances[0, 0])
        self._ratios = np.ones(rows)  # of the guide's probability of the prefix to the model's

    def draw(self, step: Step) -> Ints:
        guide, rows, after = self._guide, step.rows, step.position + 1
        classes = self.score.watermark.classes(step.prefixes)
        masses, greens = step.next.class_masses(classes), self.greens[rows, step.position]
        counts = greens[:, None] + np.array([0, step.position >= self.score.skip_first])
        values = np.hstack([guide.chances[after, counts], guide.outcomes[after, counts]])
        increments = (masses * (values - guide.chances[step.position, greens, None])).sum(axis=1)
        self.terms[rows] += increments / (_PLAIN_SHARE + (1 - _PLAIN_SHARE) * self._ratios[rows])
        # Stops are averaged exactly, so the guide never needs to draw one.
        tilts = np.pad(guide.doubts[after, counts], ((0, 0), (0, 2)))
        tilts = _normalised(tilts, masses)
        weights = np.where(self.is_plain[rows, None], 1.0, tilts)
        tokens, _ = step.next.draw_guided(classes, masses, weights, step.rng.random((len(rows), 2)))
        self._ratios[rows] *= tilts[np.arange(len(rows)), classes.of(tokens)]
        return tokens


def _normalised(tilts: Floats, masses: Floats) -> Floats:
    """The guide's probability of each class over the model's; 1 where the outcome is settled."""
    totals = (tilts * masses).sum(axis=1, keepdims=True)
    return np.divide(tilts, totals, out=np.ones(tilts.shape), where=totals > 0)


def _pilot_batch(
    score: WatermarkScore, max_tokens: int, prefixes: Prefixes, rng: np.random.Generator
) -> Batch:
    survey = _Survey(score, len(prefixes), max_tokens)
    return survey.run(prefixes, rng) | {"masses": survey.masses, "greens": survey.greens}


def _guided_batch(
    score: WatermarkScore, guide: Forecast, prefixes: Prefixes, rng: np.random.Generator
) -> Batch:
    guided = _Guided(score, guide, rng, len(prefixes))
    return guided.run(prefixes, rng) | {"terms": guided.terms, "is_plain": guided.is_plain}


def _summarise(
    pilot: Batch, final: Batch, guide: Forecast, name: str, is_settled: bool
) -> Expectation:
    lengths, greens, stopped = (
        np.concatenate([pilot[key], final[key][final["is_plain"]]])
        for key in ("lengths", "final_greens", "stopped")
    )
    plain = Estimate.from_hits(
        guide.outcomes[lengths, greens].sum(), len(lengths), work_unit="tokens"
    )
    terms = final["terms"]
    estimate = Estimate.from_samples(terms, quantity="probability", work_unit="tokens")
    value = min(max(estimate.value, 0.0), 1.0)
    rarer = min(value, 1 - value)
    # Terms that all agree leave room for one unseen sample that does not.
    error = math.hypot(estimate.scaled_error, rarer / len(terms))
    estimate = dataclasses.replace(estimate, scaled_value=value, scaled_error=error)
    low, high = plain.confidence_interval(0.9999)
    if not is_settled and not (error < _LARGEST_ERROR * rarer and low <= value <= high):
        estimate = estimate.unreliable(
            Status.HEAVY_TAILED_WEIGHTS,
            "The green count predicts this event poorly; raise the budget, or use lm.probability.",
            log_bounds=plain.log_confidence_interval(),
        )
    return Expectation(
        **estimate.estimate_fields(),
        name=name,
        plain=plain,
        variance_ratio=len(terms) * (error / rarer) * error / (1 - rarer) if rarer else math.nan,
        coefficient=1.0,
        samples=len(terms),
        capped_share=float(1 - stopped.mean()),
        mean_length=float(lengths.mean()),
    )
