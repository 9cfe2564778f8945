"""Plain completions: the first look at a score, the cross-check and the last resort."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import Hook, Step, decode
from rareevent.lm.events.guided.problem import GuidedProblem
from rareevent.runtime.run import Run

_WATCHED_ROWS = 16
_WATCHED_STEPS = 32


@dataclass(frozen=True)
class Survey:
    """Independent completions and their scores."""

    tokens: Ints
    scores: Floats
    frequencies: Floats  # (vocabulary,) each token's mean probability
    work: int

    @classmethod
    def take(cls, problem: GuidedProblem, count: int, run: Run) -> Self:
        sizes = map(len, np.array_split(range(count), -(-count // problem.batch_size)))
        tasks = [(problem, size, run.generator(), not index) for index, size in enumerate(sizes)]
        parts = run.map(_complete, tasks, work=lambda part: int(part["work"]))
        return cls(
            tokens=np.concatenate([part["tokens"] for part in parts]),
            scores=np.concatenate([part["scores"] for part in parts]),
            frequencies=parts[0]["frequencies"] / parts[0]["frequencies"].sum(),
            work=sum(int(part["work"]) for part in parts),
        )


class _Frequencies(Hook):
    def __init__(self, max_tokens: int) -> None:
        self._stride = -(-max_tokens // _WATCHED_STEPS)
        self.total: Any = 0.0

    def observe(self, step: Step, tokens: Ints) -> None:
        if step.position % self._stride == 0:
            rows = np.arange(min(len(tokens), _WATCHED_ROWS))
            self.total = self.total + step.next.select(rows).probabilities().sum(axis=0)


def _complete(
    problem: GuidedProblem, count: int, rng: np.random.Generator, watch: bool
) -> dict[str, Any]:
    prefixes = problem.start.metered().repeat(count)
    tracker = problem.observable.value_tracker(prefixes, problem.max_tokens)
    frequencies = _Frequencies(problem.max_tokens)
    hooks = [tracker, frequencies] if watch else [tracker]
    completions = decode(prefixes, problem.max_tokens, rng, hooks)
    return {
        "tokens": completions.tokens,
        "scores": tracker.finish(completions)[0],
        "frequencies": np.asarray(frequencies.total),
        "work": np.asarray(prefixes.meter.tokens),
    }
