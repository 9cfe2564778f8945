"""The frozen plan that one stage's particles follow."""

from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.tails.forecast import Forecast
from rareevent.lm.tails.moves import Menu, Moves
from rareevent.lm.tails.running import RunningScore
from rareevent.lm.tails.trace import Singles

# The opinions that share the particles; any advisers follow.
PLAIN, CURIOUS, SHARP, TEMPERED = range(4)
OWN_OPINIONS = 4


@dataclass(frozen=True, kw_only=True)
class Guide:
    """Several opinions on what a prefix is worth, each with a share of the particles.

    The plain one values all prefixes alike, which bounds every weight. The curious one forces
    moves that have seldom been tried. The sharp one is the forecast, and the tempered one is its
    square root, which covers prefixes that the forecast undervalues.
    """

    running: RunningScore
    moves: Moves
    unit: float  # a typical step of the running score
    shares: Floats  # (opinions,)
    profile: Floats  # (max_tokens,) the relative number of particles at each position
    curiosity: float = 0.0  # the chance of a forced move at each step
    novelty: Floats | None = None  # (moves,) how much each is worth forcing
    forecast: Forecast | None = None

    def rewards(self, tokens: Ints, running: Floats, features: Singles, menu: Menu) -> Floats:
        """(rows, moves) the reward to expect after each move, for prefixes of one length."""
        forecast, position = self.forecast, tokens.shape[1]
        if forecast is None:
            return np.ones(menu.masses.shape)
        regimes = forecast.regimes.of(features, menu.masses, self.anchors(tokens))
        rewards = forecast.after_moves(position, regimes, running)
        if (stop := self.moves.stop) is not None and not self.running.question.costly:
            # What stopping now would score need not be forecast.
            worth = (rewards * menu.masses).sum(axis=1)
            rows = np.flatnonzero(menu.masses[:, stop] > 0.02 * worth)
            finals = running[rows]
            if len(rows) and not self.running.is_plain:
                finals = self.running.if_ended(tokens[rows])
            known = ~np.isnan(finals)
            rewards[rows[known], stop] = forecast.reward(finals[known])
        return rewards

    def anchors(self, tokens: Ints) -> Ints:
        """The empty prefix has an anchor to itself."""
        if tokens.shape[1] == 0:
            return np.full(len(tokens), self.moves.anchor_count - 1)
        return self.moves.anchors[tokens[:, -1]]

    def curious_factors(self, masses: Floats) -> Floats:
        """(rows, moves) the curious opinion's chance of each move, over the model's."""
        if self.novelty is None:
            return np.ones(masses.shape)
        wanted = self.novelty * (masses > 1e-36)
        wanted /= wanted.sum(axis=1, keepdims=True)
        return 1 - self.curiosity + self.curiosity * wanted / np.maximum(masses, 1e-36)
