"""A second score, which sees what is about to move the first: a velocity, or a queue upstream.

A linear model of one move forecasts the score at many lags. The foresight of a state is how many
standard deviations above the goal the most promising forecast lies, so it is mostly negative.
"""

from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.transitions import Transitions

MOST_DIMENSIONS = 200
MOST_LAGS, MOST_FORECASTS = 128, 12
SURE = 3.0  # standard deviations


class Foresight(NamedTuple):
    state_factors: Floats  # (forecasts, dimension)
    score_factors: Floats  # (forecasts, 1)
    constants: Floats  # (forecasts, 1)

    def forecasts(self, states: Floats, scores: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            forecasts = self.state_factors @ states.T
            forecasts += self.score_factors * scores
        forecasts += self.constants
        return forecasts

    def __call__(self, states: Floats, scores: Floats) -> Floats:
        return np.fmin(self.forecasts(states, scores).max(axis=0), SURE)


def fit_foresight(sample: Transitions, goal: float, lags: int) -> Foresight | None:
    """Look up to ``lags`` moves ahead. None where a linear model cannot be had."""
    before = np.column_stack([sample.origins, sample.origin_scores])
    after = np.column_stack([sample.ends, sample.scores])
    finite = np.isfinite(before).all(axis=1) & np.isfinite(after).all(axis=1)
    dimension = sample.origins.shape[1]
    if dimension > MOST_DIMENSIONS or finite.sum() < 10 * dimension or not np.isfinite(goal):
        return None
    middle, spread = before[finite].mean(axis=0), before[finite].std(axis=0)
    spread[spread == 0] = 1.0
    before, after = (before[finite] - middle) / spread, (after[finite] - middle) / spread
    # The ridge settles what a score that is itself linear in the state leaves open.
    gram = before.T @ before + 1e-6 * len(before) * np.eye(dimension + 1)
    dynamics = np.eye(dimension + 1) + np.linalg.solve(gram, before.T @ (after - before))
    drift = after.mean(axis=0)
    noise = np.cov(after - before @ dynamics, rowvar=False)

    factors, shortfall, variance = np.eye(dimension + 1)[-1], (goal - middle[-1]) / spread[-1], 1e-9
    rows: list[Floats] = []
    while len(rows) < min(lags, MOST_LAGS) and variance < 1e100:
        variance += factors @ noise @ factors
        shortfall -= factors @ drift
        factors = dynamics @ factors
        in_user_units = factors / spread
        rows.append(np.append(in_user_units, -shortfall - in_user_units @ middle) / variance**0.5)
    table = np.array(rows)
    every_lag = Foresight(table[:, :-2], table[:, -2:-1], table[:, -1:])
    some = sample.take(np.flatnonzero(finite)[:: len(before) // 1_000 + 1])
    kept = _most_useful(np.fmin(every_lag.forecasts(some.origins, some.origin_scores), SURE))
    return Foresight(*(part[kept] for part in every_lag))


def _most_useful(forecasts: Floats) -> list[int]:
    """A few of the (lags, samples) forecasts whose maximum is close to that of all."""
    target = forecasts.max(axis=0)
    kept: list[int] = []
    best = np.full(len(target), -np.inf)
    while len(kept) < MOST_FORECASTS and np.minimum(target - best, 1).mean() > 0.01:
        kept.append(int(np.minimum(target - np.maximum(forecasts, best), 1).sum(axis=1).argmin()))
        best = np.maximum(best, forecasts[kept[-1]])
    return kept
