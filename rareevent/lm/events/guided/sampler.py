"""The stages of the general route: a first plain sample, the pilot, and the final samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.network import PAD
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.guided.axis import Axis
from rareevent.lm.events.guided.chain import Goal
from rareevent.lm.events.guided.grouping import probe_tokens
from rareevent.lm.events.guided.guide import Guide
from rareevent.lm.events.guided.particles import Population, guided_sample
from rareevent.lm.events.guided.pilot import Pilot
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.samples import (
    Sample,
    ScoreSet,
    first_sample,
    plain_cost,
    plain_sample,
)
from rareevent.lm.observables.routes import Tail
from rareevent.lm.observables.runs import JUDGE_PROBES
from rareevent.runtime.run import Run
from rareevent.stats.estimate import Estimate
from rareevent.stats.means import checked_by_witnesses
from rareevent.stats.status import Status
from rareevent.stats.trust import with_unseen_term

# With fewer completions than this in the budget, nothing can be learned.
_FEWEST_TO_LEARN = 64
_FIRST_SHARE, _FIRST_SIZES = 0.03, (12, 256)
_PROBES_PER_TOKEN, _PROBES_PER_CALL = 0.02, 0.04  # of a costly score
_CALLS_PER_PARTICLE = 3
_REMEDY = "Raise the budget, or pass a potential or a proposal model."


@dataclass(frozen=True)
class Sampler:
    """What has been learned within ``budget``. It draws plainly until it has a guide."""

    problem: TextProblem
    budget: int
    first: Sample | None = None
    probes: Floats | None = None
    rounds: list[Sample] = field(default_factory=list)
    guide: Guide | None = None
    calls: int = JUDGE_PROBES  # of the score so far, at most

    @classmethod
    def begin(cls, problem: TextProblem, budget: int, run: Run) -> Self:
        """With a first plain sample, if the budget leaves room to learn."""
        guided_work = (1 + len(problem.companions)) * problem.max_tokens
        calls = problem.observable.max_calls - JUDGE_PROBES
        affordable = min(budget / guided_work, calls / _CALLS_PER_PARTICLE)
        if affordable < _FEWEST_TO_LEARN:
            return cls(problem, budget)
        sizes = _FIRST_SIZES[0], _FIRST_SIZES[1] * len(problem.start)
        count = int(np.clip(_FIRST_SHARE * affordable, *sizes))
        first = first_sample(problem, count, run)
        return cls(problem.timed(first["tokens"], run), budget, first, calls=JUDGE_PROBES + count)

    def probed(self) -> Self:
        assert self.first is not None
        limit = self.problem.observable.max_calls
        most = 1 + int(min(_PROBES_PER_TOKEN * self.budget, _PROBES_PER_CALL * limit))
        probes = probe_tokens(self.problem, self.first, most)
        return replace(self, probes=probes, calls=self.calls + most * self.problem.costly)

    def piloted(
        self, axis: Axis, goal: Goal, error: Callable[[Sample], float], run: Run
    ) -> tuple[Self, Callable[[Goal], Guide]]:
        """After the pilot's rounds; and the way to freeze a guide from them for a final goal."""
        assert self.first is not None
        fitted = replace(self, calls=self.calls + _CALLS_PER_PARTICLE * len(self.first.scores))
        running = RunningScore.fit(fitted._limited(self.problem.start), axis, self.first)
        pilot = Pilot(running, self.first, self.probes, run)
        pilot.learn(goal, error, self.left)
        calls = fitted.calls + sum(int(sample["calls"].sum()) for sample in pilot.rounds)
        return replace(self, rounds=pilot.rounds, calls=calls), pilot.final_guide

    @property
    def samples(self) -> list[Sample]:
        return [] if self.first is None else [self.first, *self.rounds]

    @property
    def work(self) -> int:
        return sum(sample.work for sample in self.samples)

    @property
    def left(self) -> int:
        return self.budget - self.work

    @property
    def least_budget(self) -> int:
        """For a final sample."""
        problem = self._limited(self.problem.start)
        if self.guide is None:
            return math.ceil(2 * plain_cost(problem))
        return Population(self.guide.on(problem), self.budget).least_allowance

    def draw(self, start: Prefixes, budget: int, shown: Tail | None, run: Run) -> Sample:
        """A final sample of one prompt. All of them together may take ``left`` tokens."""
        problem = self._limited(start)
        if self.guide is None:
            return plain_sample(problem, budget, shown, run)
        return guided_sample(self.guide.on(problem), budget, run, shown=shown)

    def estimate(self, contains: ScoreSet, final: Sample, start: Prefixes) -> Estimate:
        """The final sample's estimate, checked against the earlier samples of the same prompt."""
        estimate = final.estimate(contains)
        if final.is_plain:
            return estimate
        assert self.first is not None
        prompt = start.prompt_ids[0].tobytes()
        same = [ids.tobytes() == prompt for ids in self.problem.start.prompt_ids]
        hits = contains(self.first.scores[np.take(same, self.first["origins"])])
        plain = Estimate.from_hits(hits.sum(), len(hits)) if len(hits) else None
        bounds = -math.inf, plain.log_confidence_interval()[1] if plain else 0.0
        if estimate.scaled_value == 0:
            message = f"No final particle got there, so only the upper bound holds. {_REMEDY}"
            return estimate.unreliable(Status.NO_HIT, message, log_bounds=bounds)
        if not estimate.reliable:
            return estimate.unreliable(estimate.status, estimate.message, log_bounds=bounds)
        # Replicates that all agree have still seen only so many completions.
        estimate = with_unseen_term(estimate, estimate.scaled_value / len(final.scores))
        if not all(same):
            return estimate
        witnesses = [sample.estimate(contains) for sample in self.samples]
        return checked_by_witnesses(estimate, witnesses, _REMEDY, bounds)

    def guesses_score(self, values: Callable[[Completions], Floats], tail: Tail) -> bool:
        """Whether a guess, one token before the end, is far nearer the score than the event."""
        assert self.first is not None
        tokens, scores = self.first["tokens"], self.first.scores
        kept = np.arange(tokens.shape[1]) < (tokens != PAD).sum(axis=1, keepdims=True) - 1
        start = self.problem.start.select(self.first["origins"])
        guesses = values(Completions.of(start, np.where(kept, tokens, PAD)))
        finite = np.isfinite(scores)
        return np.abs(guesses - scores)[finite].sum() < np.abs(guesses - tail(scores)).sum() / 2

    def _limited(self, start: Prefixes) -> TextProblem:
        """The problem on ``start``, with the calls that are left spread over the tokens."""
        calls = self.problem.observable.max_calls - self.calls
        return replace(self.problem, start=start, calls_per_token=calls / max(self.left, 1))
