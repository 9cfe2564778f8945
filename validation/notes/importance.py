"""Claims about importance sampling. Each takes what it tests, so a wrong variant can stand in."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, special, stats

import rareevent
from rareevent.arrays import Floats
from validation.notes.claim import LARGEST_Z, Claim, z_score

Variant = Callable[..., Any]

NORMAL = [stats.norm()]
SIGMAS = np.array([1.0, 2, 4, 6, 10, 15, 20, 30])


def first(values: Floats) -> Floats:
    return values[:, 0]


def mills_bounds(effort: float, bounds: Variant = rareevent.gaussian_tail_bounds) -> Claim:
    levels = np.geomspace(0.5, 40, 50)
    lower, upper = np.exp(np.array([bounds(x) for x in levels]).T - special.log_ndtr(-levels))
    return Claim(
        statement="Mills' bounds enclose the Gaussian tail, and close in on it",
        finding=f"at 40 sigma, {lower[-1]:.6f} and {upper[-1]:.6f} of the tail",
        holds=bool((lower <= 1).all() and (upper >= 1).all() and upper[-1] - lower[-1] < 1e-3),
        x_label="level",
        y_label="bound / tail",
        x=levels,
        exact={"lower": lower, "upper": upper},
        log_x=True,
    )


def _tilt_moment(level: float, power: int) -> float:
    """The mean of a power of the tilt's weight, over that power of the probability."""
    log_moment = power * (power - 1) * level**2 / 2 + special.log_ndtr(-power * level)
    return math.exp(log_moment - power * special.log_ndtr(-level))


def tilt_moments(effort: float, sampler: Variant = rareevent.importance_sampling) -> Claim:
    draws, seconds, scores = int(400_000 * effort), [], []
    for seed, level in enumerate(SIGMAS):
        run = sampler(first, NORMAL, level, [stats.norm(level)], samples=draws, scouts=0, rng=seed)
        mean = math.exp(run.log_value - special.log_ndtr(-level))
        seconds.append(mean**2 * draws / run.effective_size)
        second, fourth = _tilt_moment(level, 2), _tilt_moment(level, 4)
        scores.append(abs(mean - 1) / math.sqrt((second - 1) / draws))
        scores.append(abs(seconds[-1] - second) / math.sqrt((fourth - second**2) / draws))
    return Claim(
        statement="The tilt to N(a, 1) is unbiased, with second moment exp(a^2) P(Z >= 2a)",
        finding=f"largest z {max(scores):.1f}, for a up to 30",
        holds=max(scores) < LARGEST_Z,
        x_label="a",
        y_label="second moment / p^2",
        x=SIGMAS,
        exact={"closed form": [_tilt_moment(level, 2) for level in SIGMAS]},
        measured={"importance_sampling": seconds},
    )


def tilt_error(effort: float, exact: Variant = rareevent.gaussian_tilt_efficiency) -> Claim:
    def by_quadrature(level: float) -> float:
        one, two = (
            integrate.quad(lambda x, k=k: stats.norm.pdf(x) * math.exp(-k * level * x), 0, 12)[0]
            for k in (1, 2)
        )
        return math.sqrt(two / one**2 - 1)

    errors = np.array([exact(level).relative_error for level in SIGMAS])
    integrals = [by_quadrature(level) for level in SIGMAS]
    asymptote = (math.pi / 2) ** 0.25 * np.sqrt(SIGMAS)
    gaps = np.abs(errors / asymptote - 1)
    log_efficiency = exact(30.0).log_efficiency
    return Claim(
        statement="Its relative error grows as (pi/2)^(1/4) sqrt(a), yet it is log-efficient",
        finding=f"at a = 30, {gaps[-1]:.1%} off the asymptote; log ratio {log_efficiency:.4f}",
        holds=bool(np.allclose(errors, integrals) and gaps[-1] < 0.02 and log_efficiency > 0.99),
        x_label="a",
        y_label="relative error of one draw",
        x=SIGMAS,
        exact={"exact": errors, "asymptote": asymptote},
        measured={"quadrature": integrals},
    )


def regimes(effort: float, sweep: Variant = rareevent.rarity_sweep) -> Claim:
    def under(proposal: Callable[[float], Any]) -> Variant:
        return lambda level, rng: rareevent.importance_sampling(
            first,
            NORMAL,
            level,
            [proposal(level)],
            samples=int(400_000 * effort),
            checker=rareevent.Interval(level),
            rng=rng,
        )

    def plain(level: float, rng: np.random.Generator) -> rareevent.Efficiency:
        log_tail = float(special.log_ndtr(-level))
        error = math.sqrt(math.expm1(-log_tail))
        return rareevent.Efficiency(
            log_probability=log_tail, relative_error=error, work=1, work_unit="calls"
        )

    estimators = {
        "bounded relative error": under(lambda level: stats.expon(level, 1.5 / level)),
        "logarithmically efficient": under(stats.norm),
        "inefficient": plain,
    }
    levels = SIGMAS[1:]
    sweeps = {name: sweep(estimator, levels, rng=0) for name, estimator in estimators.items()}
    labels = {"bounded relative error": "exponential", "logarithmically efficient": "tilt"}
    return Claim(
        statement="A sweep tells an exponential proposal, the tilt and plain sampling apart",
        finding="; ".join(found.regime for found in sweeps.values()),
        holds=all(found.regime == name for name, found in sweeps.items()),
        x_label="a",
        y_label="relative variance x calls",
        x=levels,
        measured={
            label: [each.relative_variance_work for each in sweeps[name].efficiencies]
            for name, label in labels.items()
        },
        log_x=True,
        log_y=True,
    )


def zero_variance(effort: float, ideal: Variant = rareevent.zero_variance_proposal) -> Claim:
    spreads, errors = [], []
    for level in SIGMAS:
        event = rareevent.Interval(level)
        run = rareevent.importance_sampling(
            first, NORMAL, level, ideal(NORMAL, event), samples=1_000, checker=event, rng=0
        )
        spreads.append(float(np.ptp(run.largest_log_weights)) + 1 - run.hits / run.draws)
        errors.append(abs(run.log_value - special.log_ndtr(-level)))
    return Claim(
        statement="Under the ideal proposal every weight equals the probability",
        finding=f"weights spread by {max(spreads):.0e}, and err by {max(errors):.0e}",
        holds=max(spreads + errors) < 1e-11,
        x_label="a",
        y_label="relative size",
        x=SIGMAS,
        measured={"spread of the weights": spreads, "error": errors},
    )


DIE = rareevent.Categorical([0.7, 0.25, 0.04, 0.01])
CANDIDATES = [
    rareevent.Categorical(row)
    for row in ([0.3, 0.3, 0.2, 0.2], [0.1, 0.1, 0.7, 0.1], [0.1, 0.1, 0.2, 0.6], [0, 0, 0, 1])
]


def cross_entropy_mean(effort: float, method: Variant = rareevent.finite_cross_entropy) -> Claim:
    """The last candidate misses a part of the event, and wins if the pilot sees only the rest."""
    values, failures = defaultdict(list), 0
    for seed in range(int(10_000 * effort)):
        choice = method(
            first,
            DIE,
            2,
            CANDIDATES.__getitem__,
            range(4),
            0,
            checker=rareevent.FiniteSet([2, 3]),
            pilot_samples=5,
            samples=3,
            rng=seed,
        )
        if choice.estimate is None:
            failures += 1
        else:
            values[choice.parameter].append(choice.estimate.value)
    chosen = sorted(values)
    worst = max(z_score(values[parameter], 0.05) for parameter in chosen)
    return Claim(
        statement="Cross-entropy is unbiased given the pilot's choice, where it gives an estimate",
        finding=f"largest z {worst:.1f}; no estimate in {failures:,} runs",
        holds=worst < LARGEST_Z,
        x_label="chosen candidate",
        y_label="mean estimate / p",
        x=[parameter[0] for parameter in chosen],
        exact={"exact": np.ones(len(chosen))},
        measured={"measured": [np.mean(values[parameter]) / 0.05 for parameter in chosen]},
        error=[stats.sem(values[parameter]) / 0.05 for parameter in chosen],
    )


CLAIMS = (mills_bounds, tilt_moments, tilt_error, regimes, zero_variance, cross_entropy_mean)
