"""Whether Markov chains have mixed, and how many independent samples they are worth.

The statistics are those of Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021),
"Rank-normalization, folding, and localization: an improved R-hat".
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special

from rareevent.arrays import Floats
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result
from rareevent.stats.status import Status

R_HAT_LIMIT = 1.1
SHORTEST_CHAIN = 4
_FEWEST_EFFECTIVE = 50


@dataclass(frozen=True, kw_only=True)
class ChainDiagnostics(Result, tag="ChainDiagnostics"):
    """What ``diagnose_chains`` found. Passing cannot rule out a region that no chain visited."""

    r_hat: float
    effective_size: float
    never_moved: tuple[int, ...]  # indices of chains
    status: Status
    message: str

    @property
    def reliable(self) -> bool:
        return self.status is Status.SUCCESS

    def __str__(self) -> str:
        line = f"R-hat {self.r_hat:.3f}, {self.effective_size:,.0f} effective samples"
        return line if self.reliable else f"{line} UNRELIABLE, {self.status}: {self.message}"


def diagnose_chains(draws: ArrayLike) -> ChainDiagnostics:
    """Check (chains, steps) draws of one number, taken after burn-in.

    They pass if every chain moved, split R-hat is below 1.1, and they are worth at least 50
    independent samples.
    """
    chains = _as_chains(draws)
    r_hat, size = split_r_hat(chains), effective_sample_size(chains)
    stuck = _never_moved(chains)
    status, message = Status.SUCCESS, ""
    if stuck:
        status = Status.CHAIN_NEVER_MOVED
        message = (
            f"{len(stuck)} of {len(chains)} chains never moved (the first is chain {stuck[0]}); "
            "run them longer or use smaller moves."
        )
    elif r_hat >= R_HAT_LIMIT:
        status = Status.UNCONVERGED_CHAINS
        message = f"Split R-hat is {r_hat:.2f}, not below {R_HAT_LIMIT}; run the chains longer."
    elif size < _FEWEST_EFFECTIVE:
        status = Status.UNCONVERGED_CHAINS
        message = f"The chains are worth only {size:.0f} independent samples; run them longer."
    return ChainDiagnostics(
        r_hat=r_hat, effective_size=size, never_moved=stuck, status=status, message=message
    )


def chain_mean(draws: ArrayLike) -> Estimate:
    """The mean of (chains, steps) draws, with an error bar that allows for autocorrelation.

    It is unbiased if the chains start in equilibrium, and unreliable if ``diagnose_chains`` fails.
    """
    chains = _as_chains(draws)
    diagnostics = diagnose_chains(chains)
    size = diagnostics.effective_size
    estimate = Estimate(
        scaled_value=float(chains.mean()),
        scaled_error=float(chains.std(ddof=1)) / math.sqrt(size),
        degrees_of_freedom=size / 4,  # the autocorrelation time is itself an estimate
    )
    if diagnostics.reliable:
        return estimate
    return estimate.unreliable(diagnostics.status, diagnostics.message)


def split_r_hat(draws: ArrayLike) -> float:
    """Rank-normalised split R-hat of (chains, steps) draws: near 1 once they have mixed.

    It is the larger of the figures for location and for spread, and infinite if nothing moved.
    """
    halves = _split(_as_chains(draws))
    location = _r_hat(_normal_scores(halves))
    distances = np.abs(halves - np.median(halves))
    if np.ptp(distances) == 0:
        return location
    return max(location, _r_hat(_normal_scores(distances)))


def effective_sample_size(draws: ArrayLike) -> float:
    """How many independent samples would give the mean of (chains, steps) draws as precisely."""
    halves = _split(_as_chains(draws))
    if np.ptp(halves) == 0:
        return 1.0
    halves = (halves - halves.mean()) / np.ptp(halves)
    steps = halves.shape[1]
    within, pooled = _variances(halves)
    spectra = fft.rfft(halves - halves.mean(axis=1, keepdims=True), fft.next_fast_len(2 * steps))
    power = (np.abs(spectra) ** 2).mean(axis=0)
    covariances = fft.irfft(power, fft.next_fast_len(2 * steps))[:steps] / steps
    correlations = 1 - (within - covariances) / pooled
    correlations[0] = 1
    # Sums of adjacent lags are positive and falling for a reversible chain (Geyer, 1992).
    pairs = correlations[: steps - steps % 2].reshape(-1, 2).sum(axis=1)
    time = 2 * float(np.minimum.accumulate(pairs).clip(0).sum()) - 1
    return halves.size / max(time, 1 / math.log10(max(halves.size, 10)))


def _as_chains(draws: ArrayLike) -> Floats:
    chains = np.atleast_2d(np.asarray(draws, dtype=np.float64))
    if chains.ndim != 2 or not len(chains) or chains.shape[1] < SHORTEST_CHAIN:
        raise ValueError(
            f"draws must be (chains, steps) with at least {SHORTEST_CHAIN} steps, "
            f"got shape {chains.shape}"
        )
    if not np.isfinite(chains).all():
        chain, step = np.argwhere(~np.isfinite(chains))[0]
        raise ValueError(f"draws[{chain}, {step}] is {chains[chain, step]}")
    return chains


def _split(chains: Floats) -> Floats:
    half = chains.shape[1] // 2
    return np.concatenate([chains[:, :half], chains[:, -half:]])


def _variances(chains: Floats) -> tuple[float, float]:
    """The variance within a chain, and that of all of them together."""
    steps = chains.shape[1]
    within = float((chains - chains[:, :1]).var(axis=1, ddof=1).mean())
    return within, within * (steps - 1) / steps + float(chains.mean(axis=1).var(ddof=1))


def _r_hat(chains: Floats) -> float:
    within, pooled = _variances(chains)
    return math.sqrt(pooled / within) if within else math.inf


def _normal_scores(chains: Floats) -> Floats:
    _, index, ties = np.unique(chains, return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    return special.ndtri((ranks - 3 / 8) / (chains.size + 1 / 4))[index]


def _never_moved(chains: Floats) -> tuple[int, ...]:
    """Constant chains, less those at a value so common that a healthy chain could stay on it."""
    constant = np.ptp(chains, axis=1) == 0
    suspects = np.flatnonzero(constant)
    if constant.any() and not constant.all():
        moving = chains[~constant]
        fresh_draws = effective_sample_size(moving) / len(moving)
        levels, index = np.unique(chains[suspects, 0], return_inverse=True)
        shares = np.array([np.mean(moving == level) for level in levels])[index]
        suspects = suspects[shares**fresh_draws * len(chains) < 0.01]
    return tuple(suspects.tolist())
