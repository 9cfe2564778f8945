"""A correction to the chain's value, learned from what really became of the pilot's prefixes.

The chain forgets all but a prefix's regime at every step, so it underrates how long a real model
stays in a loop, a list or a web address. Returns over many steps show that.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import nn

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.guided.chain import Goal, RegimeChain
from rareevent.lm.events.guided.trace import Singles, Trace

# Milder powers of the reward are learned beside it, since far more prefixes inform them.
_POWERS = np.array([0.15, 0.3, 0.6, 1.0, 2.0])
_WHOLE = 3  # the place of the reward itself
_WIDTHS = [48, 32]
_SWEEPS, _BATCH = 8, 512
_RATE, _DECAY = 1e-2, 1.2
_TRACE_DECAY = 0.75  # the lambda of TD(lambda)
_FEATURE_SCALE = 0.25  # of the many raw features, beside the few that the chain has distilled
_EMPHASIS = 0.25  # a prefix counts by its value to the minus this power


@dataclass(frozen=True)
class Correction:
    """Adds a small network's output to the log of the chain's value, and reads that as log odds."""

    network: nn.Module
    mean: Singles
    scale: Singles
    sharp: int  # the place of the power of the reward that most particles follow

    @property
    def powers(self) -> Floats:
        """Of the reward, for a finished completion's sharp and tempered values."""
        return np.array([_POWERS[self.sharp], 0.5])

    @classmethod
    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(cls, trace: Trace, chain: RegimeChain, goal: Goal, rng: np.random.Generator) -> Self:
        uncorrected = _chain_values(trace, chain)
        state = trace.positions, trace.running, trace.features, trace.masses
        raw = _inputs(chain, *state, uncorrected)
        mean, scale = (
            raw.mean(axis=0, dtype=np.float64).astype(np.float32),
            1 / (raw.std(axis=0) + np.float32(1e-3)),
        )
        scale[-trace.features.shape[1] :] *= _FEATURE_SCALE
        inputs, priors = _tensor((raw - mean) * scale), _tensor(_priors(uncorrected))
        network = _network([raw.shape[1], *_WIDTHS, len(_POWERS)], rng)
        groups = [
            {"params": [each for each in network.parameters() if each.ndim == rank]}
            | {"weight_decay": decay}
            for rank, decay in ((2, _DECAY), (1, 0.0))
        ]
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        returns = _Returns(trace, chain.reward(trace.arrivals)[:, None] ** _POWERS)
        steps = int(np.clip(len(inputs) / 400, 40, 200))
        for sweep in range(_SWEEPS):
            with torch.no_grad():
                values = torch.sigmoid((priors + network(inputs)).double()).numpy()
            emphasis = (values + values.mean(axis=0) * 1e-3 + 1e-30) ** -_EMPHASIS
            emphasis /= (emphasis * values).mean(axis=0) * _BATCH + 1e-30
            targets, weights = _tensor(returns.given(values)), _tensor(emphasis)
            for group in optimizer.param_groups:
                group["lr"] = _RATE * (1 - sweep / _SWEEPS)
            for rows in torch.from_numpy(rng.choice(returns.followed, (steps, _BATCH))):
                logits = priors[rows] + network(inputs[rows])
                optimizer.zero_grad()
                # The slope of cross-entropy, since a return may lie outside 0 to 1.
                logits.backward(weights[rows] * (logits.detach().sigmoid() - targets[rows]))
                optimizer.step()
        # The chain overrates ordinary prefixes, so its reward for falling short is too kind.
        return cls(network.requires_grad_(False), mean, scale, _WHOLE + (goal.low is None))

    def values(
        self,
        chain: RegimeChain,
        position: int,
        running: Floats,
        features: Singles,
        masses: Floats,
        uncorrected: Floats,
    ) -> Floats:
        """(rows, 2) each prefix's sharp and tempered values."""
        positions = np.broadcast_to(position, len(running))
        inputs = _inputs(chain, positions, running, features, masses, uncorrected)
        outputs = self.network(_tensor((inputs - self.mean) * self.scale)).numpy()
        values = special.expit(_priors(uncorrected) + outputs) + 1e-100
        return np.column_stack([values[:, self.sharp], np.sqrt(values[:, _WHOLE])])


def _network(widths: list[int], rng: np.random.Generator) -> nn.Module:
    """Rectified layers, and an output that starts at zero. Torch's own generator is left alone."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layer = nn.Linear(inputs, outputs, device="meta")
        spread = (len(layers) < 2 * len(_WIDTHS)) / np.sqrt(inputs)
        layer.weight = nn.Parameter(_tensor(rng.normal(0, spread, (outputs, inputs))))
        layer.bias = nn.Parameter(_tensor(np.zeros(outputs)))
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _tensor(array: Floats | Singles) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float32, copy=False))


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


def _chain_values(trace: Trace, chain: RegimeChain) -> Floats:
    values = np.zeros(len(trace.running))
    for position in np.unique(trace.positions):
        rows = np.flatnonzero(trace.positions == position)
        masses = trace.masses[rows].astype(np.float64)
        state = trace.running[rows], trace.features[rows], masses, trace.anchors[rows]
        values[rows] = (chain.after_moves(position, *state) * masses).sum(axis=1)
    return values


def _priors(chain_values: Floats) -> Floats:
    """A mild power of the reward has a mean between that power of its mean and the mean."""
    return np.log(chain_values + 1e-30)[:, None] * np.minimum(_POWERS, 1.0)


def _inputs(
    chain: RegimeChain,
    positions: Ints,
    running: Floats,
    features: Singles,
    masses: Floats | Singles,
    chain_values: Floats,
) -> Singles:
    left = 1 - positions / (len(chain.values) - 1)
    place = (chain.grid.place(running) - chain.drift[positions]) / chain.grid.size
    trend = chain.regimes.points(features, masses, place)
    columns = [trend, trend * left[:, None], left, np.log(chain_values + 1e-30), features]
    return np.column_stack([column.astype(np.float32, copy=False) for column in columns])
