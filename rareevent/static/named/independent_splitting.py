"""Nested levels: independent splitting, and the exact variances and bounds of splitting."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count, check_callable
from rareevent.arrays import Floats, Ints
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.smc.model import Sampler, draw_states
from rareevent.static.calls.evaluator import Evaluator, Function
from rareevent.static.calls.identity import identify_sampled_score
from rareevent.static.named.conditioned import Conditioned, zero_variance_proposal
from rareevent.static.named.regions import Interval
from rareevent.stats.estimate import Estimate
from rareevent.stats.intervals import binomial_limits
from rareevent.stats.provenance import Provenance
from rareevent.stats.status import Status

AnyEstimate = TypeVar("AnyEstimate", bound=Estimate)

_BATCH = 2**16


@dataclass(frozen=True, kw_only=True, repr=False)
class IndependentSplittingEstimate(Estimate, tag="IndependentSplittingEstimate"):
    levels: Floats
    level_counts: Ints  # how many of each level's draws reached it


def independent_splitting(
    score: Function,
    levels: ArrayLike,
    samplers: Sequence[Sampler | None],
    *,
    particles: int = 10_000,
    costs: ArrayLike = 1.0,
    vectorized: bool = True,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> IndependentSplittingEstimate:
    """Estimate P(score(X) >= levels[-1]) as a product of independent shares, one for each level.

    ``samplers[0](count, rng)`` draws X, and ``samplers[k]`` draws X given that its score reaches
    ``levels[k - 1]``, exactly. ``costs`` declares the work of one draw at each level. The estimate
    is unbiased, and its variance is ``splitting_relative_variance``; the error bar puts the
    observed shares into that formula. It is the ideal that splitting with moves approaches
    (L'Ecuyer, Demers and Tuffin, 2007).
    """
    levels, particles = as_levels(levels), as_count("particles", particles)
    unit_costs = np.asarray(costs, dtype=np.float64)
    if unit_costs.shape not in ((), levels.shape) or not (unit_costs > 0).all():
        raise ValueError(f"costs must be a positive number, or one for each level, got {costs!r}")
    if len(samplers) > len(levels):
        raise ValueError(f"{len(levels)} levels take {len(levels)} samplers, got {len(samplers)}")
    evaluator = Evaluator([score], vectorized)
    settings = {"score": evaluator, "levels": levels, "samplers": samplers, "particles": particles}
    with Run(
        "independent_splitting",
        settings,
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=particles * len(levels),
    ) as run:
        if (missing := [*samplers, None].index(None)) < len(levels):
            message = f"Level number {missing + 1} has no sampler; give one, or use sir_splitting."
            status = Status.CONDITIONAL_SAMPLER_UNAVAILABLE
            return unavailable(IndependentSplittingEstimate, status, message, run.provenance)
        last = partial(draw_states, "sampler", cast(Sampler, samplers[-1]))
        signed = identify_sampled_score(run, evaluator, last)
        sizes = [min(_BATCH, particles - start) for start in range(0, particles, _BATCH)]
        tasks = [
            (evaluator, sampler, floor, level, size, run.generator())
            for sampler, floor, level in zip(samplers, [-math.inf, *levels], levels, strict=False)
            for size in sizes
        ]
        batches = run.map(_count_hits, tasks, work=particles / len(sizes))
    counts = np.reshape(batches, (len(levels), -1)).sum(axis=1)
    costs = np.broadcast_to(unit_costs, levels.shape)
    work = particles * float(costs.sum()) + signed * float(costs[-1])
    unit = "calls" if (unit_costs == 1).all() else "declared units"
    estimate = _product(counts, particles, work=work, work_unit=unit, provenance=run.provenance)
    return IndependentSplittingEstimate(
        **estimate.estimate_fields(), levels=levels, level_counts=counts
    )


def _count_hits(
    evaluator: Evaluator,
    sampler: Sampler,
    floor: float,
    level: float,
    count: int,
    rng: np.random.Generator,
) -> Ints:
    check_callable("a sampler", sampler)
    scores = evaluator(draw_states("sampler", sampler, count, rng))
    if scores.min() < floor:
        raise ValueError(
            f"the sampler for the level {level:g} must draw from the one before, {floor:g}, "
            f"but gave a score of {scores.min():g}"
        )
    return np.asarray(np.count_nonzero(scores >= level))


def _product(counts: Ints, particles: int, **fields: Any) -> Estimate:
    fields["quantity"] = "probability"
    if not counts.all():
        limits = [binomial_limits(1 - 0.05 / len(counts), count, particles)[1] for count in counts]
        return Estimate(scaled_value=0.0, scaled_error=math.inf, **fields).unreliable(
            Status.ZERO_LEVEL_ESTIMATE,
            f"No draw reached level number {counts.argmin() + 1}, which does not show that the "
            "answer is zero; use more particles or closer levels.",
            log_bounds=(-math.inf, float(np.log(limits).sum())),
        )
    # Draws that all agree still leave doubt.
    shares = np.minimum(counts, particles - 1) / particles if particles > 1 else counts / 2
    error = math.sqrt(splitting_relative_variance(shares, particles))
    log_value = float(np.log(counts / particles).sum())
    estimate = Estimate(scaled_value=1.0, scaled_error=error, log_scale=log_value, **fields)
    if error > 0.5:
        return estimate.unreliable(
            Status.TOO_FEW_SAMPLES, "Few draws passed the levels; use more particles."
        )
    return estimate


def tail_samplers(distribution: Any, levels: ArrayLike) -> list[Sampler]:
    """Exact samplers for ``independent_splitting`` of one variable that is its own score."""
    return [tail.sample for tail in _tails(distribution, levels)[:-1]]


def level_probabilities(distribution: Any, levels: ArrayLike) -> Floats:
    """P(X >= level, given the level before) for each level. Their product is that of the last."""
    return np.exp(np.diff([tail.log_probability for tail in _tails(distribution, levels)]))


def _tails(distribution: Any, levels: ArrayLike) -> list[Conditioned]:
    lows = [-math.inf, *as_levels(levels)]
    return [zero_variance_proposal(distribution, Interval(low)) for low in lows]


def splitting_relative_variance(probabilities: ArrayLike, particles: int) -> float:
    """The exact variance of independent splitting over its squared mean, for these level shares."""
    shares = np.asarray(probabilities, dtype=np.float64)
    if not ((shares > 0) & (shares <= 1)).all():
        raise ValueError(f"level probabilities must be above 0 and at most 1, got {shares}")
    log_factor = np.log1p((1 - shares) / (as_count("particles", particles) * shares)).sum()
    return float(np.expm1(min(log_factor, 700)))


def splitting_variance_bound(level_count: int, particles: int) -> float:
    """A bound on the absolute variance of independent splitting, however rare the event."""
    growth = math.log1p(1 / (4 * as_count("particles", particles)))
    return math.expm1(as_count("level_count", level_count) * growth)


def sir_variance_bound(level_count: int, particles: int) -> float:
    """A bound on the absolute variance of ``sir_splitting``, however poor its kernel."""
    return (as_count("level_count", level_count) + 1) / (4 * as_count("particles", particles))


def as_levels(levels: ArrayLike) -> Floats:
    """The thresholds of nested events ``score >= level``."""
    numbers = np.array(levels, dtype=np.float64, ndmin=1)
    rising = numbers.ndim == 1 and len(numbers) and (numbers[1:] > numbers[:-1]).all()
    if not rising or np.isnan(numbers).any():
        raise ValueError(f"levels must be one or more rising numbers, got {levels!r}")
    return numbers


def unavailable(
    kind: type[AnyEstimate], status: Status, message: str, provenance: Provenance
) -> AnyEstimate:
    """A result with no estimate: its interval is [0, 1] and its arrays are empty."""
    required = [field for field in dataclasses.fields(kind) if field.default is dataclasses.MISSING]
    fields: dict[str, Any] = {
        field.name: 0.0 if field.type is float else np.empty(0) for field in required
    }
    fields |= {"quantity": "probability", "provenance": provenance}
    return kind(**fields).unreliable(status, f"No estimate was made. {message}")
