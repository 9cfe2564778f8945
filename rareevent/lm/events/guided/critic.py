"""A correction to the chain's forecast, learned from what really became of the pilot's prefixes.

The chain forgets all but a prefix's regime at every step, so it underrates how long a real model
stays in a loop, a list or a web address. Returns over many steps show that.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.guided.forecast import Forecast
from rareevent.lm.events.guided.goals import Goal
from rareevent.lm.events.guided.perceptron import Perceptron
from rareevent.lm.events.guided.trace import Singles, Trace

# Milder powers of the reward are learned beside it, since far more prefixes inform them.
_POWERS = np.array([0.15, 0.3, 0.6, 1.0, 2.0])
_WHOLE = 3  # the place of the reward itself
_WIDTHS = [48, 32]
_SWEEPS, _BATCH = 8, 512
_RATE, _DECAY = 1e-2, 1.2
_TRACE_DECAY = 0.75  # the lambda of TD(lambda)
_FEATURE_SCALE = 0.25  # of the many raw features, beside the few that the chain has distilled
_ATTENTION = 0.25  # a prefix counts by its value to the minus this power


@dataclass(frozen=True)
class Critic:
    """Adds a perceptron's output to the log of the chain's value, and reads that as log odds."""

    network: Perceptron
    mean: Singles
    scale: Singles
    sharp: int  # the power of the reward that most particles follow

    @property
    def powers(self) -> Floats:
        """Of the reward, for a finished completion's sharp and tempered values."""
        return np.array([_POWERS[self.sharp], 0.5])

    @classmethod
    def fit(cls, trace: Trace, forecast: Forecast, goal: Goal, rng: np.random.Generator) -> Self:
        chain_values = _chain_values(trace, forecast)
        inputs = _inputs(
            forecast, trace.positions, trace.running, trace.features, trace.masses, chain_values
        )
        mean = inputs.mean(axis=0, dtype=np.float64).astype(np.float32)
        scale = 1 / (inputs.std(axis=0) + np.float32(1e-3))
        scale[-trace.features.shape[1] :] *= _FEATURE_SCALE
        inputs -= mean
        inputs *= scale
        network = Perceptron([inputs.shape[1], *_WIDTHS, len(_POWERS)], rng)
        returns = _Returns(trace, forecast.reward(trace.arrivals)[:, None] ** _POWERS)
        priors = _priors(chain_values)
        steps = int(np.clip(len(inputs) / 400, 40, 200))
        for sweep in range(_SWEEPS):
            values = special.expit(priors + network(inputs))
            targets = returns.given(values)
            attention = (values + values.mean(axis=0) * 1e-3 + 1e-30) ** -_ATTENTION
            attention /= (attention * values).mean(axis=0) * _BATCH + 1e-30
            for rows in rng.choice(returns.followed, (steps, _BATCH)):
                layers = network.layers(inputs[rows])
                errors = special.expit(priors[rows] + layers[-1]) - targets[rows]
                slopes = (attention[rows] * errors).astype(np.float32)
                network.step(layers, slopes, _RATE * (1 - sweep / _SWEEPS), _DECAY)
        # The chain overrates ordinary prefixes, so its reward for falling short is too kind.
        return cls(network, mean, scale, sharp=_WHOLE + (goal.low is None))

    def values(
        self,
        forecast: Forecast,
        position: int,
        running: Floats,
        features: Singles,
        masses: Floats,
        chain_values: Floats,
    ) -> Floats:
        """(rows, 2) each prefix's sharp and tempered values."""
        positions = np.broadcast_to(position, len(running))
        inputs = _inputs(forecast, positions, running, features, masses, chain_values)
        outputs = self.network((inputs - self.mean) * self.scale)
        values = special.expit(_priors(chain_values) + outputs) + 1e-100
        return np.column_stack([values[:, self.sharp], np.sqrt(values[:, _WHOLE])])


class _Returns:
    """TD(lambda) returns over the trace's trees. A prefix that was killed keeps its own value."""

    def __init__(self, trace: Trace, rewards: Floats) -> None:
        self._trace, self._rewards = trace, rewards
        draws = np.bincount(trace.parents, minlength=len(trace.running))
        self.followed = np.flatnonzero(draws)
        self._shares = np.minimum(trace.ratios, 3.0) / draws[trace.parents]
        positions = trace.positions[trace.parents]
        order = np.argsort(positions, kind="stable")
        self._by_position = np.split(order, np.flatnonzero(np.diff(positions[order])) + 1)

    def given(self, values: Floats) -> Floats:
        returns = values.copy()
        for edges in reversed(self._by_position):
            parents, children = self._trace.parents[edges], self._trace.children[edges]
            later = values[children] + _TRACE_DECAY * (returns[children] - values[children])
            outcomes = np.where(children[:, None] >= 0, later, self._rewards[edges])
            np.add.at(returns, parents, self._shares[edges, None] * (outcomes - values[parents]))
        return np.clip(returns, -values, 1.5)


def _chain_values(trace: Trace, forecast: Forecast) -> Floats:
    values = np.zeros(len(trace.running))
    for position in np.unique(trace.positions):
        rows = np.flatnonzero(trace.positions == position)
        masses = trace.masses[rows].astype(np.float64)
        state = trace.running[rows], trace.features[rows], masses, trace.anchors[rows]
        values[rows] = (forecast.after_moves(position, *state) * masses).sum(axis=1)
    return values


def _priors(chain_values: Floats) -> Floats:
    """A mild power of the reward has a mean between that power of its mean and the mean."""
    return np.log(chain_values + 1e-30)[:, None] * np.minimum(_POWERS, 1.0)


def _inputs(
    forecast: Forecast,
    positions: Ints,
    running: Floats,
    features: Singles,
    masses: Floats | Singles,
    chain_values: Floats,
) -> Singles:
    left = 1 - positions / (len(forecast.values) - 1)
    place = (forecast.grid.place(running) - forecast.drift[positions]) / forecast.grid.size
    outlook = forecast.regimes.points(features, masses, place)
    columns = [outlook, outlook * left[:, None], left, np.log(chain_values + 1e-30), features]
    return np.column_stack([column.astype(np.float32, copy=False) for column in columns])
