"""Multilevel splitting with resampling and invariant moves, on fixed or adaptive levels."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count, as_fraction, as_number
from rareevent.arrays import Floats
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.smc.genealogy import Record, normalizer_estimate
from rareevent.smc.model import Selection
from rareevent.smc.moves import CrankNicolson
from rareevent.smc.normalizers import (
    ParticleEstimate,
    by_step,
    particle_output,
    population_sizes,
)
from rareevent.static.calls.evaluator import Evaluator, Function
from rareevent.static.calls.identity import compare_stored_calls, identify_sampled_score
from rareevent.static.named.independent_splitting import as_levels, unavailable
from rareevent.static.named.splitting_levels import (
    AdaptiveLevels,
    FixedLevels,
    LevelRule,
    split_once,
)
from rareevent.static.named.splitting_moves import (
    Kernel,
    KernelUnavailableError,
    as_space,
    is_sampler,
)
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status

_DEFAULT_MOVE = CrankNicolson()


@dataclass(frozen=True, kw_only=True, repr=False)
class SplittingEstimate(ParticleEstimate, tag="SplittingEstimate"):
    """A splitting run. ``log_normalizers`` starts at the whole space, then follows ``levels``.

    Replicates of adaptive splitting choose different levels; those two fields are the first's.
    """

    levels: Floats
    scores: Floats  # of ``states``
    moved: Floats  # the share of the particles that each mutation changed


def sir_splitting(
    score: Function,
    inputs: Any,
    levels: ArrayLike,
    kernel: Kernel = _DEFAULT_MOVE,
    *,
    particles: int = 10_000,
    replicates: int = 1,
    keep_history: bool = False,
    vectorized: bool = True,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> SplittingEstimate:
    """Estimate P(score(X) >= levels[-1]) by splitting on the rising ``levels``.

    ``inputs`` are distributions or a sampler ``inputs(count, rng)``. At each level all particles
    are resampled multinomially from the survivors, then moved by ``kernel``, which must stay in
    the level and leave the inputs' law there invariant. It is a ``Move``, a function
    ``kernel(level, states, rng)``, or for ``Categorical`` inputs one transition matrix for each
    level but the last. Staying is always checked, and invariance exactly for matrices.

    The estimate is unbiased for any number of particles, with a variance of at most
    ``sir_variance_bound`` (Cérou et al., 2012). The error bar is that of ``feynman_kac``.
    """
    rule = FixedLevels(as_levels(levels))
    sizes = population_sizes(particles, replicates, keep_history)
    return _split(
        "sir_splitting",
        Evaluator([score], vectorized),
        inputs,
        kernel,
        rule,
        Selection("multinomial"),
        sizes,
        keep_history,
        RunOptions(rng, n_jobs, progress, checkpoint),
    )


def adaptive_splitting(
    score: Function,
    inputs: Any,
    threshold: float,
    kernel: Kernel = _DEFAULT_MOVE,
    *,
    particles: int = 10_000,
    survival: float = 0.4,
    max_levels: int = 1_000,
    replicates: int = 1,
    keep_history: bool = False,
    vectorized: bool = True,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> SplittingEstimate:
    """Estimate P(score(X) >= threshold) by splitting on levels that the particles choose.

    Each level keeps at most the share ``survival``; tied scores are discarded together, and a run
    with no survivor counts as zero. This is subset simulation (Au and Beck, 2001). It is unbiased
    if the kernel draws exactly from the level, and otherwise has a bias of order 1 / particles,
    for which the error bar allows. Resampling is systematic; the rest is as in ``sir_splitting``.
    """
    sizes = population_sizes(as_count("particles", particles, at_least=2), replicates, keep_history)
    survivors = min(max(round(as_fraction("survival", survival) * sizes[0]), 1), sizes[0] - 1)
    most_levels = as_count("max_levels", max_levels)
    return _split(
        "adaptive_splitting",
        Evaluator([score], vectorized),
        inputs,
        kernel,
        AdaptiveLevels(as_number("threshold", threshold), survivors, most_levels),
        Selection("systematic"),
        sizes,
        keep_history,
        RunOptions(rng, n_jobs, progress, checkpoint),
    )


def _split(
    name: str,
    evaluator: Evaluator,
    inputs: Any,
    kernel: Kernel,
    rule: LevelRule,
    selection: Selection,
    sizes: tuple[int, int],
    keep_history: bool,
    options: RunOptions,
) -> SplittingEstimate:
    particles, replicates = sizes
    settings = {"score": evaluator, "inputs": inputs, "kernel": kernel, "levels": rule}
    settings |= {"particles": particles, "replicates": replicates, "keep_history": keep_history}
    fixed_levels = rule.levels if isinstance(rule, FixedLevels) else None
    with Run(name, settings, options) as run:
        try:
            space = as_space(evaluator, inputs, kernel, fixed_levels)
            if not is_sampler(inputs):
                top = rule.levels[-1] if isinstance(rule, FixedLevels) else rule.threshold
                compare_stored_calls(run, evaluator, lambda outputs: outputs[:, 0] - top)
            signed = identify_sampled_score(
                run, evaluator, lambda count, rng: space.to_values(space.draw(count, rng))
            )
            shared = (space, rule, particles, selection, -(-particles // replicates), keep_history)
            tasks = [(*shared, generator) for generator in run.generators(replicates)]
            records = run.map(split_once, tasks, work=lambda record: record["calls"])
        except KernelUnavailableError as error:
            status = Status.MUTATION_KERNEL_UNAVAILABLE
            return unavailable(SplittingEstimate, status, str(error), run.provenance)
    calls = signed + sum(int(record["calls"]) for record in records)
    estimate = normalizer_estimate(
        records, particles, quantity="probability", work=calls, provenance=run.provenance
    )
    output = particle_output(records)
    moved = np.nanmean(by_step(records, "moved", math.nan), axis=0)
    if fixed_levels is None:
        estimate = _allowing_for_bias(estimate, replicates)
        output["log_normalizers"] = records[0]["log_normalizers"]
    return SplittingEstimate(
        **_explained(estimate, records, rule, moved, particles).estimate_fields(),
        **output,
        levels=records[0]["levels"] if fixed_levels is None else fixed_levels,
        scores=np.concatenate([record["scores"] for record in records]),
        moved=moved,
    )


def _allowing_for_bias(estimate: Estimate, replicates: int) -> Estimate:
    """Replicates shrink the error, but not the bias that each has from choosing its levels.

    That bias measured up to 0.16 of the variance of one run's log, with 12 to 200 particles.
    """
    if not estimate.reliable:
        return estimate
    bias = 0.2 * math.log1p(replicates * estimate.relative_error**2) * estimate.scaled_value
    return replace(estimate, scaled_error=math.hypot(estimate.scaled_error, bias))


def _explained(
    estimate: Estimate, records: list[Record], rule: LevelRule, moved: Floats, particles: int
) -> Estimate:
    """The estimate, with the cause of any failure in splitting's own terms."""
    # A level that holds a single state allows no move, but then nothing dies at the next one.
    survivors = by_step(records, "effective_sizes", math.nan)[:, 2:]
    tried = particles * np.isfinite(survivors).sum(axis=0)
    if (stuck := (moved == 0) & (survivors < particles).any(axis=0) & (tried >= 20)).any():
        return estimate.unreliable(
            Status.CHAIN_NEVER_MOVED,
            f"The kernel moved no particle at level number {stuck.argmax() + 1}; "
            "use a smaller step or more sweeps.",
        )
    if estimate.status is Status.ZERO_PARTICLE_PREFIX and isinstance(rule, AdaptiveLevels):
        highest = max(record["scores"].max() for record in records)
        return estimate.unreliable(
            Status.LEVEL_NOT_REACHED,
            f"No particle passed the score {highest:g}, short of the threshold. The event may be "
            "impossible; if not, use more particles or levels, or a score with fewer ties.",
        )
    return estimate
