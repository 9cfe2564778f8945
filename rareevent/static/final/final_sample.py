"""The final stage: fresh draws from something frozen, which alone make the estimate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.smc.draws import normal_points
from rareevent.static.normal_space.normal_problem import NormalProblem
from rareevent.static.normal_space.particles import (
    CHAIN_LENGTH,
    AnnealedInputs,
    ParticleRun,
    RisingLevels,
)
from rareevent.static.proposals.mixture import Mixture
from rareevent.stats.weighted_sample import WeightedSample

REPLICATES = 32
_KEPT_FLOATS = 1_000_000
_LEAST_KEPT = 2_000
_POPULATION_FLOATS = 5_000_000
_CURVE_SHARE = 0.1  # of an annealed sample, for the scores below the threshold

# Some rows of a sample: their scores, log weights, replicates, and the points of those kept.
_Rows = tuple[Floats, Floats, Floats, Bools, Floats]


@dataclass(frozen=True)
class FinalSample:
    """Every draw's score and weight, and the points of some of the hits."""

    sample: WeightedSample
    payoffs: Floats
    kept_rows: Ints
    kept_points: Floats


def by_importance(
    problem: NormalProblem,
    proposal: Mixture | None,
    draws: int,
    rng: np.random.Generator,
    missed_share: float = 0.0,
) -> FinalSample:
    """Randomised quasi-Monte Carlo from ``proposal``, or independent plain draws if it is None."""
    replicates = min(REPLICATES, draws)
    size = draws // replicates
    if proposal is None:
        chunks = _plain_chunks(problem, size * replicates, replicates, rng)
    else:
        chunks = proposal.draw(size, replicates, problem.chunk_rows, rng)
    parts = []
    for points, numbers in chunks:
        found = problem.evaluate(points)
        log_weights = np.zeros(len(points)) if proposal is None else proposal.log_weights(points)
        kept = (found.payoffs != 0) & (rng.random(len(points)) < _kept_share(problem, draws))
        parts.append(
            (found.scores, found.payoffs, found.failed, log_weights, numbers, kept, points[kept])
        )
    scores, payoffs, failed, log_weights, numbers, kept, points = map(
        np.concatenate, zip(*parts, strict=True)
    )
    problem.check_failures(log_weights, payoffs != 0, failed)
    sample = WeightedSample(
        scores=scores,
        log_weights=log_weights - math.log(size),
        replicates=numbers,
        replicate_count=replicates,
        method="plain" if proposal is None else "importance sampling",
        missed_share=missed_share,
    )
    return FinalSample(sample, payoffs, np.flatnonzero(kept), points)


def by_splitting(
    problem: NormalProblem, schedule: ParticleRun, calls: int, rng: np.random.Generator
) -> FinalSample:
    """The pilot's run again, larger and with its levels and moves frozen.

    The replicates are families that descend from separate first draws. They share one population,
    which wastes less than several small ones and makes their spread a little too wide.
    """
    limit, parts = problem.calls + calls, []
    if is_annealed := isinstance(schedule.ladder, AnnealedInputs):
        parts = _below_threshold(problem, schedule, int(_CURVE_SHARE * calls), rng)
    chains = (limit - problem.calls) // (CHAIN_LENGTH * (len(schedule.stages) + is_annealed))
    populations = math.ceil(chains * CHAIN_LENGTH * problem.dimension / _POPULATION_FLOATS)
    populations = min(populations, max(chains // 50, 1))
    size = CHAIN_LENGTH * (chains // populations)
    for _ in range(populations):
        run = ParticleRun(schedule.ladder, schedule.kernel, schedule).run(size, rng)
        log_weight = math.log(REPLICATES / populations / size) + run.ladder.log_factor
        parts += [] if is_annealed else _retired(run, log_weight, problem.threshold)
        if run.arrived:
            last, points = run.stages[-1], run.survivors
            alive = last.heights >= last.level
            # A noisy score may miss on a second call, but the first has been counted.
            scores = problem.scores(points) if is_annealed else last.heights[alive]
            log_weights = np.full(len(points), log_weight + run.log_probabilities[-1])
            kept = rng.random(len(points)) < _kept_share(problem, populations * size // 4)
            scores, families = np.maximum(scores, problem.threshold), last.families[alive]
            parts.append((scores, log_weights - math.log(last.share), families, kept, points[kept]))
    scores, log_weights, families, kept, points = map(np.concatenate, zip(*parts, strict=True))
    payoffs = (scores >= problem.threshold).astype(np.float64)
    problem.check_failures(log_weights, payoffs != 0, np.zeros_like(kept))
    sample = WeightedSample(
        scores=scores,
        log_weights=log_weights,
        replicates=families.astype(np.int64) % REPLICATES,
        replicate_count=REPLICATES,
        method="splitting",
    )
    return FinalSample(sample, payoffs, np.flatnonzero(kept), points)


def _below_threshold(
    problem: NormalProblem, schedule: ParticleRun, calls: int, rng: np.random.Generator
) -> list[_Rows]:
    """Annealing sees only the event, so a small run of rising levels gives the lower scores."""
    size = CHAIN_LENGTH * max(min(calls // (CHAIN_LENGTH * len(schedule.stages)), 200), 1)
    limit = problem.calls + calls - size
    run = ParticleRun.on(RisingLevels(problem), schedule.kernel.jumps)
    run.run(size, rng, lambda _: problem.calls > limit)
    return _retired(run, math.log(REPLICATES / size), problem.threshold)


def _retired(run: ParticleRun, log_weight: float, threshold: float) -> list[_Rows]:
    """The particles that each level left behind; the last leaves all that miss the event."""
    parts: list[_Rows] = []
    for stage, log_share in zip(run.stages, [0.0, *run.log_probabilities], strict=False):
        rows = stage.heights < (threshold if stage is run.stages[-1] else stage.level)
        log_weights, kept = np.full(rows.sum(), log_weight + log_share), np.zeros(rows.sum(), bool)
        parts.append((stage.heights[rows], log_weights, stage.families[rows], kept, run.states[:0]))
    return parts


def _kept_share(problem: NormalProblem, draws: int) -> float:
    return max(_KEPT_FLOATS / problem.dimension, _LEAST_KEPT) / max(draws, 1)


def _plain_chunks(
    problem: NormalProblem, draws: int, replicates: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Ints]]:
    for start in range(0, draws, problem.chunk_rows):
        rows = np.arange(start, min(start + problem.chunk_rows, draws))
        yield normal_points(len(rows), problem.dimension, rng), rows % replicates
