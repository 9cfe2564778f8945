"""The frozen plan that one stage's particles follow."""

from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.guided.critic import Critic
from rareevent.lm.events.guided.forecast import Forecast
from rareevent.lm.events.guided.moves import Menu, Moves
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.trace import Singles

# The opinions are: plain, curious, two for each forecast and the critic, and advisers.
CURIOUS, FORECASTS = 1, 2


@dataclass(frozen=True, kw_only=True)
class Guide:
    """Several opinions on what a prefix is worth, each with a share of the particles.

    The plain one values all prefixes alike, which bounds every weight. The curious one forces
    moves that have seldom been tried. Each forecast gives a sharp one, and a tempered one that is
    its square root and covers the prefixes that it undervalues.
    """

    running: RunningScore
    moves: Moves
    unit: float  # a typical step of the running score
    shares: Floats  # (opinions,)
    profile: Floats  # (max_tokens,) the relative number of particles at each position
    curiosity: float = 0.0  # the chance of a forced move at each step
    novelty: Floats | None = None  # (moves,) how much each is worth forcing
    forecasts: tuple[Forecast, ...] = ()
    critic: Critic | None = None  # of the first forecast

    @property
    def own_opinions(self) -> int:
        return FORECASTS + 2 * (len(self.forecasts) + (self.critic is not None))

    def factors(self, tokens: Ints, running: Floats, features: Singles, menu: Menu) -> Floats:
        """(rows, own opinions, moves) how each opinion values each move, after equal lengths."""
        factors = [np.ones(menu.masses.shape), self._curious_factors(menu.masses)]
        state = tokens.shape[1], running, features, menu.masses
        rewards = [
            forecast.after_moves(*state, self.anchors(tokens)) for forecast in self.forecasts
        ]
        for reward in rewards:
            factors += [reward + 1e-280, np.sqrt(reward + 1e-280)]
        if not rewards:
            return np.stack(factors, axis=1)
        chain_values = (rewards[0] * menu.masses).sum(axis=1)
        if self.critic is not None:
            # The critic says what a prefix is worth, and the chain which moves bring that about.
            values = self.critic.values(self.forecasts[0], *state, chain_values)
            for factor, value in zip(factors[FORECASTS : FORECASTS + 2], values.T, strict=True):
                factors.append(
                    factor / (factor * menu.masses).sum(axis=1)[:, None] * value[:, None]
                )
        stacked = np.stack(factors, axis=1)
        if (stop := self.moves.stop) is not None:
            # What stopping now would score need not be forecast.
            rows = np.flatnonzero(menu.masses[:, stop] > 0.02 * chain_values)
            finals = self.running.if_stopped(tokens[rows], running[rows])
            known = ~np.isnan(finals)
            stacked[rows[known], FORECASTS:, stop] = self.final_values(finals[known])
        return np.maximum(stacked, 1e-280)

    def final_values(self, scores: Floats) -> Floats:
        """(rows, opinions from FORECASTS on) the worth of completions that have finished."""
        rewards = [forecast.reward(scores)[:, None] for forecast in self.forecasts]
        values = [reward ** np.array([1.0, 0.5]) for reward in rewards]
        if self.critic is not None:
            values.append(rewards[0] ** self.critic.powers)
        return np.maximum(np.hstack([np.zeros((len(scores), 0)), *values]), 1e-280)

    def anchors(self, tokens: Ints) -> Ints:
        """The empty prefix has an anchor to itself."""
        if tokens.shape[1] == 0:
            return np.full(len(tokens), self.moves.anchor_count - 1)
        return self.moves.anchors[tokens[:, -1]]

    def _curious_factors(self, masses: Floats) -> Floats:
        """(rows, moves) the curious opinion's chance of each move, over the model's."""
        if self.novelty is None:
            return np.ones(masses.shape)
        wanted = self.novelty * (masses > 1e-36)
        wanted /= wanted.sum(axis=1, keepdims=True)
        return 1 - self.curiosity + self.curiosity * wanted / np.maximum(masses, 1e-36)
