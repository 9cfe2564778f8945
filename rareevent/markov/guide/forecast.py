"""A second score, which sees what is about to move the first: a velocity, or a queue upstream.

A linear model of one move forecasts the score's height at many lags. The forecast of a state is how
many standard deviations above the goal the most promising of those lies, so it is mostly negative.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from rareevent.arrays import Floats
from rareevent.markov.guide.bands import Bands
from rareevent.markov.guide.scale import ScoreScale
from rareevent.markov.steppers.loop import CEMETERY
from rareevent.markov.transitions import Transitions

MOST_DIMENSIONS = 200
MOST_LAGS, MOST_FORECASTS = 128, 12
HEIGHT_BANDS, STRAIGHTENINGS = 256, 4
SURE = 3.0  # standard deviations


class Forecast(NamedTuple):
    score_bands: Bands
    heights: Floats  # of each of those bands
    state_factors: Floats  # (forecasts, dimension)
    height_factors: Floats  # (forecasts, 1)
    constants: Floats  # (forecasts, 1)

    def forecasts(self, states: Floats, scores: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            forecasts = self.state_factors @ states.T
        forecasts += self.height_factors * self.heights[self.score_bands.locate(scores)]
        forecasts += self.constants
        return forecasts

    def __call__(self, states: Floats, scores: Floats) -> Floats:
        return np.fmin(self.forecasts(states, scores).max(axis=0), SURE)


def fit_forecast(sample: Transitions, scale: ScoreScale, lags: int) -> Forecast | None:
    """Look up to ``lags`` moves ahead, to the highest score. None if no linear model can be had."""
    dimension = sample.origins.shape[1]
    is_finite = np.isfinite(sample.origins).all(axis=1) & np.isfinite(sample.ends).all(axis=1)
    sample = sample.take(is_finite & (sample.outcomes == CEMETERY))
    if dimension > MOST_DIMENSIONS or sample.size < 10 * dimension:
        return None
    bands = Bands.spanning(sample.origin_scores, HEIGHT_BANDS, scale)
    heights = _straightened(sample, bands, scale)
    before = np.column_stack([sample.origins, heights[bands.locate(sample.origin_scores)]])
    after = np.column_stack([sample.ends, heights[bands.locate(sample.scores)]])
    middle, spread = before.mean(axis=0), before.std(axis=0)
    spread[spread == 0] = 1.0
    before, after = (before - middle) / spread, (after - middle) / spread
    # The ridge settles what a height that is itself linear in the state leaves open.
    gram = before.T @ before + 1e-6 * len(before) * np.eye(dimension + 1)
    dynamics = np.eye(dimension + 1) + np.linalg.solve(gram, before.T @ (after - before))
    drift = after.mean(axis=0)
    noise = np.cov(after - before @ dynamics, rowvar=False)

    goal = heights[-1] + np.ptp(heights) / len(heights)
    factors, shortfall, variance = np.eye(dimension + 1)[-1], (goal - middle[-1]) / spread[-1], 1e-9
    rows: list[Floats] = []
    while len(rows) < min(lags, MOST_LAGS) and variance < 1e100:
        variance += factors @ noise @ factors
        shortfall -= factors @ drift
        factors = dynamics @ factors
        in_user_units = factors / spread
        rows.append(np.append(in_user_units, -shortfall - in_user_units @ middle) / variance**0.5)
    table = np.array(rows)
    parts = table[:, :-2], table[:, -2:-1], table[:, -1:]
    some = sample.ordinary(1_000)
    every_lag = Forecast(bands, heights, *parts).forecasts(some.origins, some.origin_scores)
    kept = _most_useful(np.fmin(every_lag, SURE))
    return Forecast(bands, heights, *(part[kept] for part in parts))


def _straightened(sample: Transitions, bands: Bands, scale: ScoreScale) -> Floats:
    """Rising heights of the bands, bent to be as linear in the state as they can be.

    This alternation (Breiman and Friedman, 1985) undoes any transform of a linear score.
    """
    members = bands.locate(sample.origin_scores)
    counts = np.bincount(members)
    heights = np.bincount(members, scale(sample.origin_scores)) / counts
    states = sample.origins - sample.origins.mean(axis=0)
    states /= np.where(states.any(axis=0), states.std(axis=0), 1.0)
    solver = np.linalg.pinv(states.T @ states, rcond=1e-9, hermitian=True)
    for _ in range(STRAIGHTENINGS):
        fitted = states @ (solver @ (states.T @ heights[members]))
        if not fitted.var() > 0.5 * heights[members].var():
            break
        heights = isotonic_regression(np.bincount(members, fitted) / counts, weights=counts).x
    return heights


def _most_useful(forecasts: Floats) -> list[int]:
    """A few of the (lags, samples) forecasts whose maximum is close to that of all."""
    target = forecasts.max(axis=0)
    kept: list[int] = []
    best = np.full(len(target), -np.inf)
    while len(kept) < MOST_FORECASTS and np.minimum(target - best, 1).mean() > 0.01:
        kept.append(int(np.minimum(target - np.maximum(forecasts, best), 1).sum(axis=1).argmin()))
        best = np.maximum(best, forecasts[kept[-1]])
    return kept
