"""Draws whose colours are guided by the binomial potential, and the estimate that they give."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.budgeting import Batch, joined, spend_in_batches
from rareevent.lm.engine.decoding import Hook, Step, decode
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.stop_strings import ends_stop_string
from rareevent.lm.events.watermarks.forecast import Forecast, GreenRates, forecast
from rareevent.lm.events.watermarks.scheme import Watermark
from rareevent.lm.means.result import Expectation
from rareevent.runtime.run import Run
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.trust import disagree, weight_doubt, with_unseen_term
from rareevent.stats.weights import LogWeights

PILOT_SHARE = 0.06
FEWEST_SAMPLES = 16
_PLAIN_SHARE = 0.08  # of the final draws; no weight can exceed its inverse
_AMPLE_DRAWS = 10  # the weights are bounded, so their tail needs no test
_REMEDY = "The green count predicts this event poorly; raise the budget, or use lm.probability."


@dataclass(frozen=True, kw_only=True)
class Detection:
    """An event that the green count decides."""

    watermark: Watermark
    skip_first: bool
    outcomes: Floats  # 0 or 1, by the number of tokens and the green count
    name: str

    @property
    def max_tokens(self) -> int:
        return len(self.outcomes) - 1

    def pilot(self, start: Prefixes, budget: float, run: Run) -> list[Batch]:
        """Plain samples, with each position's class masses."""
        return self.spend(partial(_pilot_batch, self), start, budget, run)

    def is_settled(self, can_stop: bool) -> bool:
        """Whether every completion has the same outcome."""
        counts = np.arange(self.max_tokens + 2)
        possible = counts <= np.maximum(counts[:-1, None] - self.skip_first, 0)
        possible[: 1 if can_stop else self.max_tokens] = False
        return bool(np.ptp(self.outcomes[possible]) == 0)

    def spend(
        self, task: Callable[..., Batch], start: Prefixes, budget: float, run: Run
    ) -> list[Batch]:
        row_cost = max(self.max_tokens - 1, 1)
        return spend_in_batches(task, start, self.max_tokens, run, budget, row_cost=row_cost)


@dataclass(frozen=True)
class Guide:
    """A frozen forecast of an event."""

    event: Detection
    forecast: Forecast
    pilots: dict[tuple[int, ...], list[Batch]]  # plain samples, under their prompt if they had one

    @classmethod
    def fit(cls, event: Detection, batches: list[Batch], start: Prefixes) -> Self:
        pilot, can_stop = joined(batches), len(start.model.stop_tokens) > 0
        live = np.arange(event.max_tokens) < pilot["lengths"][:, None]
        rates = GreenRates.fit(pilot["masses"], pilot["greens"][:, :-1], live)
        fitted = forecast(rates, event.outcomes, event.skip_first, can_stop)
        return cls(event, fitted, {_prompt(start): batches} if len(start) == 1 else {})

    def estimate(self, start: Prefixes, budget: int, run: Run) -> Expectation:
        event, pilot, own = self.event, self.pilots.get(_prompt(start), []), []
        if not pilot:  # the final draws may happen to hold no plain row
            pilot = own = event.pilot(start, event.max_tokens, run)
        task = partial(_guided_batch, event, self.forecast)
        batches = event.spend(task, start, budget - charge(own), run)
        final = joined(batches)
        lengths, hits, stopped = (
            np.concatenate([final[key][final["is_plain"]], *(part[key] for part in pilot)])
            for key in ("lengths", "hits", "stopped")
        )
        terms = final["terms"]
        estimate = _checked_mean(terms, hits, event.is_settled(len(start.model.stop_tokens) > 0))
        spread = estimate.value * (1 - estimate.value)
        error = estimate.standard_error
        return Expectation(
            **dataclasses.replace(estimate, work=work(batches + own)).estimate_fields(),
            name=event.name,
            plain=_plain_estimate(hits),
            variance_ratio=len(terms) * (error / spread) * error if spread else math.nan,
            coefficient=1.0,
            samples=len(terms),
            capped_share=float(1 - stopped.mean()),
            mean_length=float(lengths.mean()),
        )


def _prompt(start: Prefixes) -> tuple[int, ...]:
    return tuple(start.prompt_ids[start.origins[0]].tolist())


def work(batches: list[Batch]) -> int:
    return sum(int(batch["work"]) for batch in batches)


def charge(batches: list[Batch]) -> int:
    return sum(int(batch["charge"]) for batch in batches)


class _Tally(Hook):
    """Keeps each row's green count."""

    def __init__(self, event: Detection, rows: int) -> None:
        self.event = event
        self.greens = np.zeros((rows, event.max_tokens + 1), np.int64)  # before each position

    def observe(self, step: Step, tokens: Ints) -> None:
        is_green = self.event.watermark.classes(step.prefixes).of(tokens) % 2
        counted = is_green * (step.position >= self.event.skip_first)
        self.greens[step.rows, step.position + 1] = self.greens[step.rows, step.position] + counted

    def run(self, prefixes: Prefixes, rng: np.random.Generator) -> Batch:
        completions = decode(prefixes, self.event.max_tokens, rng, [self])
        ends = completions.lengths - ends_stop_string(completions, completions.lengths - 1)
        return {
            "hits": self.event.outcomes[ends, self.greens[np.arange(len(prefixes)), ends]],
            "lengths": completions.lengths,
            "stopped": completions.stopped,
            "work": np.asarray(completions.work),
            "charge": np.asarray(max(completions.work, (completions.lengths - 1).sum())),
        }


class _Masses(_Tally):
    def __init__(self, event: Detection, rows: int) -> None:
        super().__init__(event, rows)
        self.masses = np.zeros((rows, event.max_tokens, 4))

    def draw(self, step: Step) -> None:
        classes = self.event.watermark.classes(step.prefixes)
        self.masses[step.rows, step.position] = step.next.class_masses(classes)


class _Guided(_Tally):
    """Draws a mixture of guided and plain rows, and sums their weighted expected increments."""

    def __init__(
        self, event: Detection, guide: Forecast, rng: np.random.Generator, rows: int
    ) -> None:
        super().__init__(event, rows)
        self._guide = guide
        self.is_plain = rng.random(rows) < _PLAIN_SHARE
        self.terms = np.full(rows, guide.chances[0, 0])
        self._ratios = np.ones(rows)  # of the guide's probability of the prefix to the model's

    def draw(self, step: Step) -> Ints:
        guide, rows, after = self._guide, step.rows, step.position + 1
        classes = self.event.watermark.classes(step.prefixes)
        masses, greens = step.next.class_masses(classes), self.greens[rows, step.position]
        counts = greens[:, None] + np.array([0, step.position >= self.event.skip_first])
        values = np.hstack([guide.chances[after, counts], guide.outcomes[after, counts]])
        ended = ends_stop_string(step.prefixes)  # the stop token that follows is not scored
        values[ended] = guide.outcomes[step.position, greens[ended], None]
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


def _pilot_batch(event: Detection, prefixes: Prefixes, rng: np.random.Generator) -> Batch:
    seen = _Masses(event, len(prefixes))
    return seen.run(prefixes, rng) | {"masses": seen.masses, "greens": seen.greens}


def _guided_batch(
    event: Detection, guide: Forecast, prefixes: Prefixes, rng: np.random.Generator
) -> Batch:
    guided = _Guided(event, guide, rng, len(prefixes))
    return guided.run(prefixes, rng) | {"terms": guided.terms, "is_plain": guided.is_plain}


def _checked_mean(terms: Floats, plain_hits: Floats, is_settled: bool) -> Estimate:
    """Judged as an estimate of the rarer of the event and its opposite."""
    estimate = Estimate.from_samples(terms, quantity="probability", work_unit="tokens")
    value = min(max(estimate.value, 0.0), 1.0)
    common = float(value > 0.5)
    estimate = dataclasses.replace(estimate, scaled_value=value)
    estimate = with_unseen_term(estimate, (value - common) / len(terms))
    if is_settled:
        return estimate
    with np.errstate(divide="ignore"):
        plain, sizes = _plain_estimate(plain_hits), LogWeights(np.log(np.abs(terms - common)))
    doubt = weight_doubt(sizes, _REMEDY, ample=_AMPLE_DRAWS)
    if doubt is None and (value == common or disagree([estimate, plain])):
        doubt = Status.ROUTES_DISAGREE, _REMEDY
    if doubt is None:
        return estimate
    return estimate.unreliable(*doubt, log_bounds=plain.log_confidence_interval())


def _plain_estimate(hits: Floats) -> Estimate:
    return Estimate.from_hits(int(hits.sum()), len(hits), work_unit="tokens")
