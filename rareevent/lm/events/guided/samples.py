"""The completions of one stage of a run, and how plain ones are drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.budgeting import Batch, spend_in_batches
from rareevent.lm.engine.decoding import Hook, Step, decode
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.result import kept_hits
from rareevent.lm.observables.routes import Tail
from rareevent.runtime.run import Run
from rareevent.stats.estimate import Estimate
from rareevent.stats.weighted_sample import WeightedSample

ScoreSet = Callable[[Floats], Bools]

_WATCHED_ROWS = 16
_WATCHED_STEPS = 32


@dataclass(frozen=True)
class Sample:
    """Weighted scores, with whatever else their batches returned."""

    weighted: WeightedSample
    batches: list[Batch]

    @classmethod
    def of_plain(cls, batches: list[Batch]) -> Self:
        scores = np.concatenate([batch["scores"] for batch in batches])
        weighted = WeightedSample(
            scores=scores,
            log_weights=np.zeros(len(scores)),
            replicates=np.arange(len(scores)),
            replicate_count=len(scores),
            method="plain",
        )
        return cls(weighted, batches)

    def __getitem__(self, name: str) -> Any:
        return np.concatenate([np.atleast_1d(batch[name]) for batch in self.batches])

    @property
    def scores(self) -> Floats:
        return self.weighted.scores

    @property
    def is_plain(self) -> bool:
        return self.weighted.method == "plain"

    @property
    def work(self) -> int:
        return int(self["work"].sum())

    def estimate(self, contains: ScoreSet) -> Estimate:
        """The probability that a score lies in the set."""
        hits = contains(self.scores)
        cost: dict[str, Any] = {"work": self.work, "work_unit": "tokens"}
        if self.is_plain:
            return Estimate.from_hits(hits.sum(), len(hits), **cost)
        return self.weighted.total(hits, np.ones(hits.sum()), quantity="probability", **cost)


def first_sample(problem: TextProblem, count: int, run: Run) -> Sample:
    """Plain completions, with their ``tokens``, ``origins`` and each token's ``frequencies``."""
    origins = spread_over(problem.start, count, run.generator())
    parts = np.array_split(origins, -(-count // problem.start.batch_size))
    tasks = [(problem, rows, run.generator(), rows is parts[0]) for rows in parts]
    return Sample.of_plain(run.map(_first_batch, tasks, work=lambda batch: int(batch["work"])))


def plain_sample(problem: TextProblem, budget: int, shown: Tail | None, run: Run) -> Sample:
    """As many completions of one prompt as the budget allows, with examples of ``shown``."""
    task, cost = partial(_plain_batch, problem, shown), plain_cost(problem)
    batches = spend_in_batches(task, problem.start, problem.max_tokens, run, budget, row_cost=cost)
    return Sample.of_plain(batches)


def plain_cost(problem: TextProblem) -> float:
    """The most that one completion takes from a budget, its call of the score included."""
    return max(problem.completion_work, 1 / problem.calls_per_token)


def spread_over(start: Prefixes, count: int, rng: np.random.Generator) -> Ints:
    """Prompts for ``count`` rows: as even as can be, and each row's is uniform."""
    return rng.permutation(np.resize(rng.permutation(len(start)), count))


def _complete(
    problem: TextProblem, prefixes: Prefixes, rng: np.random.Generator, *hooks: Hook
) -> tuple[Ints, Batch]:
    tracker = problem.observable.value_tracker(prefixes, problem.max_tokens)
    drawn = decode(prefixes, problem.max_tokens, rng, [tracker, *hooks])
    return drawn.tokens, {"scores": tracker.finish(drawn)[0], "work": np.asarray(drawn.work)}


def _first_batch(
    problem: TextProblem, origins: Ints, rng: np.random.Generator, watch: bool
) -> Batch:
    frequencies = _Frequencies()
    tokens, batch = _complete(problem, problem.start.select(origins), rng, *[frequencies] * watch)
    totals = frequencies.total.double().cpu().numpy() if watch else np.zeros(0)
    return batch | {"tokens": tokens, "origins": origins, "frequencies": totals / totals.sum()}


def _plain_batch(
    problem: TextProblem, shown: Tail | None, prefixes: Prefixes, rng: np.random.Generator
) -> Batch:
    tokens, batch = _complete(problem, prefixes, rng)
    charge = np.maximum(batch["work"], len(tokens) / problem.calls_per_token)
    examples = kept_hits(shown, tokens, batch["scores"], np.zeros(len(tokens)), rng)
    return batch | examples | {"charge": charge}


class _Frequencies(Hook):
    """Sums a few rows' distributions, on the model's device."""

    total: Any = 0.0

    def observe(self, step: Step, tokens: Ints) -> None:
        if step.position % -(-step.max_tokens // _WATCHED_STEPS) == 0:
            watched = step.next.select(np.arange(min(len(tokens), _WATCHED_ROWS)))
            self.total = self.total + watched.logits().softmax(1).sum(0)
