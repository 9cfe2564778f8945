"""How often MBAR's 95% intervals hold the truth, for independent samples and for chains.

Run as ``python -m validation.coverage.mbar``. The states are unit normal laws 1.2 apart, and the
tail is P(X >= 5) under the first.
"""

import argparse
import math
from dataclasses import dataclass

import numpy as np
from scipy import signal, stats

from rareevent.arrays import Floats
from rareevent.multistate.estimators import reweight
from rareevent.multistate.reweighting import Reweighting
from rareevent.multistate.states import TiltedStates

TILTS = np.linspace(0, 4.8, 5)
THRESHOLD = 5.0
TAIL = float(stats.norm.sf(THRESHOLD))


def autoregression(shape: tuple[int, int], correlation: float, rng: np.random.Generator) -> Floats:
    """Stationary standard normal chains along the last axis."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= math.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise)


@dataclass(frozen=True)
class Design:
    """Each chain passes through every state, with ``steps`` draws in each."""

    name: str
    chains: int
    steps: int
    correlation: float
    labelled: bool = True
    declared_independent: bool = False

    def solve(self, seed: int) -> tuple[Reweighting, Floats]:
        shape = (self.chains, len(TILTS) * self.steps)
        origins = np.broadcast_to(np.arange(shape[1]) // self.steps, shape).ravel()
        noise = autoregression(shape, self.correlation, np.random.default_rng(seed))
        values = noise.ravel() + TILTS[origins]
        chains = np.repeat(np.arange(self.chains), shape[1]) if self.labelled else None
        chains = np.arange(len(values)) if self.declared_independent else chains
        states = TiltedStates(values=values, tilts=TILTS)
        return reweight(states, np.bincount(origins), chains, origins), values

    def shares(self, runs: int, bootstrap: int = 0) -> tuple[float, float, float]:
        """The share of reliable runs, and their coverage of the tail and of the last normalizer."""
        outcomes = []
        for seed in range(runs):
            result, values = self.solve(seed)
            tail = result.probability(values, THRESHOLD, bootstrap=bootstrap, rng=seed)
            if tail.reliable:
                low, high = tail.confidence_interval()
                miss = abs(result.log_normalizers[-1] - TILTS[-1] ** 2 / 2)
                outcomes.append((low <= TAIL <= high, miss <= 2 * result.standard_errors[-1]))
        tails, normalizers = np.mean(outcomes, axis=0) if outcomes else (math.nan, math.nan)
        return len(outcomes) / runs, tails, normalizers


DESIGNS = [
    Design("Independent, 300 a state", 1, 300, 0.0, labelled=False),
    Design("32 chains of 60, correlation 0.5", 32, 60, 0.5),
    Design("8 chains of 400, correlation 0.8", 8, 400, 0.8),
    Design("1 chain of 5,000, correlation 0.9", 1, 5000, 0.9),
    Design("8 chains of 400, correlation 0.8, without labels", 8, 400, 0.8, labelled=False),
    Design("16 chains of 50, correlation 0.95", 16, 50, 0.95),
    Design(
        "8 chains of 400, correlation 0.8, declared independent",
        8,
        400,
        0.8,
        declared_independent=True,
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    print(
        "| Samples | Reliable | Tail covered | Log normalizer within 2 errors |\n|---|---|---|---|"
    )
    for design in DESIGNS:
        shares = ("-" if math.isnan(share) else f"{share:.1%}" for share in design.shares(runs))
        print(f"| {design.name} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
