"""Learning the guide from the run's own samples, over rounds that reach ever rarer scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from rareevent.arrays import Floats
from rareevent.lm.engine.network import PAD
from rareevent.lm.events.guided.critic import Critic
from rareevent.lm.events.guided.forecast import Forecast
from rareevent.lm.events.guided.goals import Goal
from rareevent.lm.events.guided.guide import Guide
from rareevent.lm.events.guided.moves import Moves
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.stages import Stage
from rareevent.lm.events.guided.survey import Survey
from rareevent.lm.events.guided.trace import Trace
from rareevent.lm.events.guided.vocabulary import SMALL_VOCABULARY
from rareevent.runtime.run import Run

# Each round's part of the budget, and the relative error at which it is the last.
_ROUNDS = ((0.035, 0), (0.045, 0.1), (0.055, 0.25), (0.065, 0.75), (0.08, 0.9), (0.1, 1), (0.14, 1))
_LARGEST_ROUND = 50_000  # tokens; the trace takes about 1.5 KB for each

# The shares of the plain and curious opinions, then of the sharp and tempered ones together.
_FIRST_SHARES = (0.3, 0.7)
_LEARNING_SHARES = (0.03, 0.15, 0.57, 0.25)
_FINAL_SHARES = (0.04, 0.0, 0.6, 0.36)
_PROVEN_SHARE, _CRITIC_SHARE, _ADVISERS_SHARE = 0.3, 0.75, 0.4

# A critic is trained where the chain alone leaves one particle this relative variance.
_POOR_VARIANCE = 25
_CRITIC_NODES = 6_000


class Pilot:
    """The rounds so far, and the guides that they support."""

    def __init__(
        self, running: RunningScore, moves: Moves, survey: Survey, budget: int, run: Run
    ) -> None:
        self._budget, self._run = budget, run
        self.stages: list[Stage] = []
        self._forecasts: list[Forecast] = []
        self._needs_critic = False
        finals = running.axis(survey.scores)
        spread = np.abs(finals - np.median(finals)).mean() or 1.0
        self._guide = Guide(
            running=running,
            moves=moves,
            unit=float(spread / np.sqrt(running.problem.max_tokens)),
            shares=_with_advisers(_FIRST_SHARES, running),
            profile=_profile((survey.tokens != PAD).mean(axis=0)),
        )

    @property
    def work(self) -> int:
        return sum(stage.work for stage in self.stages)

    def learn(self, goal: Goal, error: Callable[[Stage], float]) -> None:
        """Run rounds until ``error``, a round's relative error at the goal, is small enough."""
        problem = self._guide.running.problem
        least = 2 * problem.max_tokens * (problem.passes + problem.adviser_passes)
        for part, good_enough in _ROUNDS:
            guide = self._fitted(goal, _LEARNING_SHARES) if self.stages else self._guide
            allowance = max(min(int(part * self._budget), _LARGEST_ROUND), least)
            stage = Stage.run(self._curious(guide), allowance, self._run, record=True)
            self.stages.append(stage)
            poor = error(stage) ** 2 * len(stage.scores) > _POOR_VARIANCE
            self._needs_critic = guide.critic is not None or poor
            if error(stage) < good_enough - 1e-6:
                return

    def final_guide(self, goal: Goal) -> Guide:
        guide = self._fitted(goal, _FINAL_SHARES)
        if guide.critic is None:
            return guide
        # The variance then lies in entering a regime, which must happen early to be of use.
        done = np.linspace(0, 1, len(guide.profile))
        return replace(guide, profile=guide.profile * np.interp(done, [0.35, 1], [1, 0.4]))

    def _fitted(self, goal: Goal, shares: tuple[float, ...]) -> Guide:
        """A new forecast, and beside it the earlier one that has proved most nearly right.

        A forecast can believe in a short cut that does not exist, and wait for it in vain.
        """
        guide, rng = self._guide, self._run.generator()
        trace = Trace.join([batch for stage in self.stages for batch in stage.batches])
        forecasts = [Forecast.fit(trace, goal, guide.running, guide.moves.anchor_count, rng)]
        parts, critic = [1.0], None
        if self._forecasts:
            forecasts.append(
                min(self._forecasts, key=lambda old: self._miss(old, goal)).aimed(goal)
            )
            parts = [1 - _PROVEN_SHARE, _PROVEN_SHARE]
            if self._needs_critic and len(trace.running) >= _CRITIC_NODES:
                critic = Critic.fit(trace, forecasts[0], goal, rng)
                parts = [*((1 - _CRITIC_SHARE) * part for part in parts), _CRITIC_SHARE]
        self._forecasts.append(replace(forecasts[0], values=np.zeros(0)))  # large, and soon redone
        own = [*shares[:2], *np.outer(parts, shares[2:]).flat]
        # After the first round, where the guided particles will finish is not known yet.
        unfinished = self.stages[-1].unfinished if self.stages[1:] else np.sqrt(guide.profile)
        return replace(
            guide,
            forecasts=tuple(forecasts),
            critic=critic,
            shares=_with_advisers(own, guide.running),
            profile=_profile(unfinished),
        )

    def _miss(self, forecast: Forecast, goal: Goal) -> float:
        """How many nats its mean reward lies from the most that a round has found."""
        grid, axis = forecast.grid, self._guide.running.axis
        rewards, found = goal.reward(grid, forecast.law), -np.inf
        for stage in self.stages:
            earned = np.log(rewards[grid.nearest(grid.place(axis(stage.scores)))])
            total = special.logsumexp(np.append(stage.log_weights + earned, -np.inf))
            found = max(found, total - np.log(stage.island_count))
        return abs(float(np.log(forecast.law @ rewards + 1e-300)) - found)

    def _curious(self, guide: Guide) -> Guide:
        visits = np.zeros(len(guide.moves))
        for stage in self.stages:
            for batch in stage.batches:
                visits += np.bincount(batch["moves"], minlength=len(visits))
        # A real model that is forced often writes nonsense, which teaches little.
        small = guide.running.problem.model.vocab_size <= SMALL_VOCABULARY
        return replace(guide, curiosity=0.3 if small else 0.06, novelty=1 / (1 + visits))


def _with_advisers(shares: Sequence[float], running: RunningScore) -> Floats:
    count = len(running.problem.advisers)
    own = np.multiply(shares, 1 - _ADVISERS_SHARE * bool(count))
    return np.concatenate([own, np.full(count, _ADVISERS_SHARE / max(count, 1))])


def _profile(unfinished: Floats) -> Floats:
    """Never rising, and never so low that an unforeseen long completion gets no particles."""
    return np.maximum.accumulate(np.maximum(unfinished, 0.03)[::-1])[::-1]
