"""The frozen plan that one stage's particles follow."""

from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.tails.forecast import Forecast
from rareevent.lm.tails.moves import Menu, Moves
from rareevent.lm.tails.running import RunningScore
from rareevent.lm.tails.trace import Singles

# The opinions are the plain one, the curious one, two for each forecast, and then any advisers.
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

    @property
    def own_opinions(self) -> int:
        return FORECASTS + 2 * len(self.forecasts)

    def factors(self, tokens: Ints, running: Floats, features: Singles, menu: Menu) -> Floats:
        """(rows, own opinions, moves) how each opinion values each move, after equal lengths."""
        factors = [np.ones(menu.masses.shape), self._curious_factors(menu.masses)]
        for forecast in self.forecasts:
            sharp = np.maximum(self._rewards(forecast, tokens, running, features, menu), 1e-280)
            factors += [sharp, np.sqrt(sharp)]
        return np.stack(factors, axis=1)

    def _rewards(
        self, forecast: Forecast, tokens: Ints, running: Floats, features: Singles, menu: Menu
    ) -> Floats:
        position = tokens.shape[1]
        rewards = forecast.after_moves(
            position, running, features, menu.masses, self.anchors(tokens)
        )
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

    def _curious_factors(self, masses: Floats) -> Floats:
        """(rows, moves) the curious opinion's chance of each move, over the model's."""
        if self.novelty is None:
            return np.ones(masses.shape)
        wanted = self.novelty * (masses > 1e-36)
        wanted /= wanted.sum(axis=1, keepdims=True)
        return 1 - self.curiosity + self.curiosity * wanted / np.maximum(masses, 1e-36)
