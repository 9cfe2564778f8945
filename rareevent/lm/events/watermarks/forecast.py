"""The chance of detection from each green count, had green masses no memory but that count."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.lm.events.watermarks.green_lists import GREEN, GREEN_STOP, RED_STOP

_PRIOR_WEIGHTS = 2.0 ** np.arange(3, 13, 0.5)
_EDGE = 1e-6  # keeps fitted rates off 0 and 1, where the guide would rule out possible paths


@dataclass(frozen=True, kw_only=True)
class GreenRates:
    """A beta-binomial model of the green count; the binomial has an infinite ``prior_weight``."""

    mean: float
    prior_weight: float  # in tokens: the lower, the more a green start predicts a green rest
    spread: float  # of one position's green mass about its forecast
    stop_chances: Floats  # for each position
    stop_spread: float

    @classmethod
    def fit(cls, masses: Floats, greens: Floats, live: Bools) -> Self:
        """From plain samples' class ``masses`` and the ``greens`` before each position."""
        positions = np.nonzero(live)[1]
        green = masses[live][:, [GREEN, GREEN_STOP]].sum(axis=1)
        stop = masses[live][:, [RED_STOP, GREEN_STOP]].sum(axis=1)
        # Every sample has the prompt's green mass at first, which says little of the rest.
        later = positions > 0 if positions.any() else positions == 0
        mean = float(np.clip(green[later].mean(), _EDGE, 1 - _EDGE))
        weights = _PRIOR_WEIGHTS[:, None]
        forecasts = (weights * mean + greens[live]) / (weights + positions)
        errors = ((green - forecasts)[:, later] ** 2).mean(axis=1)
        width = live.shape[1]
        stop_totals, counts = (
            np.bincount(positions, stop, width),
            np.bincount(positions, None, width),
        )
        return cls(
            mean=mean,
            prior_weight=float(_PRIOR_WEIGHTS[errors.argmin()]),
            spread=max(float(np.sqrt(errors.min())), 0.01),
            stop_chances=np.minimum((stop_totals + 8 * stop.mean()) / (counts + 8), 1 - _EDGE),
            stop_spread=float(stop.std()),
        )


@dataclass(frozen=True)
class Forecast:
    """Tables by number of tokens and green count, ``(max_tokens + 1, max_tokens + 2)``."""

    outcomes: Floats  # the event, if the completion ends here
    chances: Floats  # of the event, if it goes on: the potential
    doubts: Floats  # the root mean square of what the potential estimator has yet to add


def forecast(rates: GreenRates, outcomes: Floats, skip_first: bool, can_stop: bool) -> Forecast:
    """Work back from the last token. Drawing by ``doubts`` gives the least variance."""
    chances, doubts = outcomes.copy(), np.zeros(outcomes.shape)
    stop_spread = max(rates.stop_spread, _EDGE) if can_stop else 0.0
    for position in reversed(range(len(outcomes) - 1)):
        greens = np.arange(position + 1)
        grown = greens + (position >= skip_first)
        rate = (rates.prior_weight * rates.mean + greens) / (rates.prior_weight + position)
        stop = rates.stop_chances[position]
        ended, going, doubt = (
            rate * table[position + 1, grown] + (1 - rate) * table[position + 1, greens]
            for table in (outcomes, chances, doubts)
        )
        ended_gap, gap, doubt_gap = (
            table[position + 1, grown] - table[position + 1, greens]
            for table in (outcomes, chances, doubts)
        )
        chances[position, greens] = stop * ended + (1 - stop) * going
        parts = [
            rates.spread * gap,
            stop_spread * np.hypot(ended - going, ended_gap),
            (1 - stop) * doubt,
            (1 - stop) * rates.spread * doubt_gap,
        ]
        doubts[position, greens] = np.hypot.reduce(parts)
    return Forecast(outcomes, chances, doubts)
