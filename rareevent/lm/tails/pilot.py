"""Learning the guide from the run's own samples, over rounds that reach ever rarer scores."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from rareevent.arrays import Floats
from rareevent.lm.network import PAD
from rareevent.lm.tails.forecast import Forecast
from rareevent.lm.tails.goals import Goal
from rareevent.lm.tails.guide import Guide
from rareevent.lm.tails.moves import Moves
from rareevent.lm.tails.running import RunningScore
from rareevent.lm.tails.stages import Stage
from rareevent.lm.tails.survey import Survey
from rareevent.lm.tails.trace import Trace
from rareevent.lm.tails.vocabulary import SMALL_VOCABULARY
from rareevent.run import Run

# Each round's part of the budget. The later ones are run only while the goal is out of reach.
_ROUNDS = (0.04, 0.05, 0.06, 0.08, 0.08, 0.1, 0.14)
_LARGEST_ROUND = 50_000  # tokens; the trace takes about 1.5 KB for each

# The shares of the plain, curious, sharp and tempered opinions.
_FIRST_SHARES = (0.3, 0.7)
_LEARNING_SHARES = (0.03, 0.15, 0.57, 0.25)
_FINAL_SHARES = (0.05, 0.0, 0.6, 0.35)
_PROVEN_SHARE = 0.3
_ADVISERS_SHARE = 0.4


class Pilot:
    """The rounds so far, and the guides that they support."""

    def __init__(
        self, running: RunningScore, moves: Moves, survey: Survey, budget: int, run: Run
    ) -> None:
        self._budget, self._run = budget, run
        self._small = running.question.model.vocab_size <= SMALL_VOCABULARY
        self.stages: list[Stage] = []
        self._forecasts: list[Forecast] = []
        finals = running.axis(survey.scores)
        spread = np.abs(finals - np.median(finals)).mean() or 1.0
        self._guide = Guide(
            running=running,
            moves=moves,
            unit=float(spread / np.sqrt(running.question.max_tokens)),
            shares=self._with_advisers(_FIRST_SHARES, running),
            profile=_profile((survey.tokens != PAD).mean(axis=0)),
        )

    @property
    def work(self) -> int:
        return sum(stage.work for stage in self.stages)

    def learn(self, goal: Goal, error: Callable[[Stage], float]) -> None:
        """Run rounds until ``error``, a round's relative error at the goal, is small enough."""
        question = self._guide.running.question
        least = 2 * question.max_tokens * (question.passes + question.adviser_passes)
        for index, part in enumerate(_ROUNDS):
            guide = self._guide if index == 0 else self._fitted(goal, _LEARNING_SHARES)
            allowance = max(min(int(part * self._budget), _LARGEST_ROUND), least)
            self.stages.append(Stage.run(self._curious(guide), allowance, self._run, record=True))
            if index and error(self.stages[-1]) < (0.1, 0.25, 0.6)[min(index - 1, 2)]:
                return

    def final_guide(self, goal: Goal) -> Guide:
        return self._fitted(goal, _FINAL_SHARES)

    def _fitted(self, goal: Goal, shares: tuple[float, ...]) -> Guide:
        """A new forecast, and beside it the earlier one that has proved most nearly right.

        A forecast can believe in a short cut that does not exist, and wait for it in vain.
        """
        guide = self._guide
        trace = Trace.join([batch for stage in self.stages for batch in stage.batches])
        rng = self._run.generator()
        forecasts = [Forecast.fit(trace, goal, guide.running, guide.moves.anchor_count, rng)]
        plain, curious, *parts = shares
        if self._forecasts:
            forecasts.append(
                min(self._forecasts, key=lambda old: self._miss(old, goal)).aimed(goal)
            )
            parts = np.outer([1 - _PROVEN_SHARE, _PROVEN_SHARE], parts).ravel().tolist()
        self._forecasts.append(forecasts[0])
        all_shares = self._with_advisers((plain, curious, *parts), guide.running)
        guide = replace(guide, forecasts=tuple(forecasts), shares=all_shares)
        if len(self.stages) == 1:
            # Where the guided particles will finish is not known yet.
            return replace(guide, profile=np.sqrt(guide.profile))
        return replace(guide, profile=_profile(self.stages[-1].unfinished))

    def _miss(self, forecast: Forecast, goal: Goal) -> float:
        """How many nats its mean reward lies from the best that a round has found."""
        axis, rewards = self._guide.running.axis, goal.reward(forecast.grid, forecast.law)
        found = max(
            special.logsumexp(
                stage.log_weights,
                b=rewards[forecast.grid.nearest(forecast.grid.place(axis(stage.scores)))],
            )
            - np.log(stage.island_count)
            for stage in self.stages
        )
        return abs(np.log(forecast.law @ rewards) - found)

    def _curious(self, guide: Guide) -> Guide:
        visits = np.zeros(len(guide.moves))
        for stage in self.stages:
            for batch in stage.batches:
                visits += np.bincount(batch["moves"], minlength=len(visits))
        # A real model that is forced often writes nonsense, which teaches little.
        return replace(guide, curiosity=0.3 if self._small else 0.06, novelty=1 / (1 + visits))

    @staticmethod
    def _with_advisers(shares: tuple[float, ...], running: RunningScore) -> Floats:
        count = len(running.question.advisers)
        own = np.multiply(shares, 1 - _ADVISERS_SHARE * bool(count))
        return np.concatenate([own, np.full(count, _ADVISERS_SHARE / max(count, 1))])


def _profile(unfinished: Floats) -> Floats:
    """Never rising, and never so low that an unforeseen long completion gets no particles."""
    return np.maximum.accumulate(np.maximum(unfinished, 0.03)[::-1])[::-1]
