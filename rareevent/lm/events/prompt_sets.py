"""One budget over several prompts, spent in rounds where the earlier ones found the most risk.

Each round's weight in the estimate is fixed in advance, and its budgets depend on earlier rounds
alone, so the estimates stay unbiased.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.runtime.run import Run
from rareevent.stats import means
from rareevent.stats.estimate import Estimate
from rareevent.stats.histogram import Histogram

Answer = TypeVar("Answer", Estimate, Histogram)

_ROUND_SHARES = (0.12, 0.38, 0.5)
# The first round is even, so it counts for less than it costs. That loses 2% where all prompts are
# alike, and doubles the gain where a few hold the risk.
_FIRST_DISCOUNT = 0.55
_READ_TO_LEARN = 0.03  # the part of the budget that may go on reading prompts to learn from
_REMEDY = "Raise the budget."


class PromptSet:
    """Each prompt's own start, and what reading them all will cost."""

    def __init__(self, problem: TextProblem, budget: int) -> None:
        self._problem, start = problem, problem.start
        self._budget, self._count = budget, len(start)
        self._readings = [problem.reading_work(self._fresh(i)) for i in range(self._count)]
        # The prompts' caches are kept between rounds if together they take no more than a batch.
        self._held = {0: start} if self._count == 1 else {}
        self._holds = self._count <= start.batch_size
        self._reading = sum(self._readings) * (1 if self._holds else len(_ROUND_SHARES))
        self.for_learning, self._learning = start, 0
        if self._count > 1:
            stride = max(self._count / start.batch_size, self._reading / (_READ_TO_LEARN * budget))
            self.for_learning = start.restart(start.prompt_ids[:: math.ceil(stride)])
            self._learning = problem.reading_work(self.for_learning)
        self.budget = budget - self._reading - self._learning  # for learning and completions

    def spend(
        self,
        estimate: Callable[[Prefixes, int, Run], Answer],
        cells: Callable[[Answer], Sequence[Estimate]],
        least: int,
        spent: int,
        run: Run,
    ) -> "Rounds[Answer]":
        """``cells`` are an answer's probabilities; ``spent`` is what learning took."""
        left, name = self.budget - spent, f"with max_tokens={self._problem.max_tokens}, budget"
        # The worst prompts are picked by some rounds and measured by another.
        needed = least * (1 if self._count == 1 else 2 * self._count)
        as_count(name, self._budget, at_least=self._budget - left + needed)
        shares = _round_shares(left / self._count / least) if self._count > 1 else np.ones(1)
        weights = np.append(shares[0] * (_FIRST_DISCOUNT if len(shares) > 2 else 1), shares[1:])
        spent += self._learning * bool(spent)
        rounds: Rounds[Answer] = Rounds([], weights / weights.sum(), cells, spent)
        # Tokens that a round leaves go to the next, unless a judge's calls were what ran out.
        passes_on, unspent = self._problem.observable.max_calls == math.inf, 0
        for share in shares:
            spare = max(share * left + unspent - least * self._count, 0)
            budgets = _budgets(rounds.allocation(self._count), spare, least)
            answers = []
            for index, budget in enumerate(budgets):
                with self._naming(index):
                    answers.append(estimate(self._start(index), budget, run))
            rounds.answers.append(answers)
            unspent = passes_on * (sum(budgets) - sum(int(each.work) for each in answers))
        read = sum(self._readings) * (1 if self._holds else len(shares))
        return replace(rounds, shared_work=spent + read)

    def _fresh(self, index: int) -> Prefixes:
        return self._problem.start.restart([self._problem.start.prompt_ids[index]])

    def _start(self, index: int) -> Prefixes:
        start = self._held.get(index) or self._fresh(index)
        return self._held.setdefault(index, start) if self._holds else start

    @contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._count > 1:
                error.add_note(f"This was at index {index} of the prompts.")
            raise


@dataclass(frozen=True)
class Rounds(Generic[Answer]):
    """An answer for each round and prompt."""

    answers: list[list[Answer]]
    weights: Floats  # of the rounds
    cells: Callable[[Answer], Sequence[Estimate]]
    shared_work: int  # learning, and reading the prompts

    @property
    def work(self) -> int:
        return self.shared_work + sum(int(each.work) for row in self.answers for each in row)

    def parts(self, cell: int) -> list[list[Estimate]]:
        """For each prompt, its estimate in each round."""
        by_round = [[self.cells(answer)[cell] for answer in answers] for answers in self.answers]
        return [means.with_shared_variance(parts) for parts in zip(*by_round, strict=True)]

    def per_prompt(self, cell: int) -> list[Estimate]:
        return [means.stratified_probability(p, self.weights, _REMEDY) for p in self.parts(cell)]

    def overall(self, cell: int) -> tuple[Estimate, Estimate]:
        """The mean over prompts: as a sample of prompts, and for exactly these."""
        parts = self.parts(cell)
        weights = np.tile(self.weights, len(parts)) / len(parts)
        flat = [part for each in parts for part in each]
        within = replace(means.stratified_probability(flat, weights, _REMEDY), work=self.work)
        each = [means.weighted_sum(own, self.weights) for own in parts]
        return means.clustered_mean(each, within), within

    def so_far(self, cell: int, rounds: int) -> list[Estimate]:
        """Each prompt's first rounds, weighted by their work: good for steering, but biased."""
        pooled = []
        for parts in self.parts(cell):
            work = np.array([part.work + 1 for part in parts[:rounds]])
            pooled.append(means.weighted_sum(parts[:rounds], work / work.sum()))
        return pooled

    def allocation(self, count: int) -> Floats:
        if not self.answers:
            return np.full(count, 1 / count)
        cells = range(len(self.cells(self.answers[0][0])))
        shares = [means.allocation(self.so_far(cell, len(self.answers))) for cell in cells]
        return np.mean(shares, axis=0)


def _round_shares(samples: float) -> Floats:
    """For a budget that pays for this many of the smallest samples of each prompt."""
    if samples < 1 / _ROUND_SHARES[1]:
        return np.array([0.5, 0.5])
    first = max(_ROUND_SHARES[0], 1 / samples)
    rest = np.array(_ROUND_SHARES[1:] if samples > 4 else [1.0])
    return np.append(first, (1 - first) * rest / rest.sum())


def _budgets(shares: Floats, spare: float, least: int) -> list[int]:
    """In proportion to the shares, as far as leaves each prompt ``least``."""
    wanted = np.maximum(shares * (spare + least * len(shares)) - least, 0)
    return (least + spare * wanted / (wanted.sum() or 1.0)).astype(int).tolist()
