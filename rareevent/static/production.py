"""The final stage: fresh draws from a frozen proposal, which alone make the estimate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.smc.draws import normal_points
from rareevent.static.evaluator import failure_at
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.mixture import Mixture, Part
from rareevent.stats.weighted_sample import WeightedSample
from rareevent.stats.weights import LogWeights

REPLICATES = 32
_KEPT_FLOATS = 1_000_000
_LEAST_KEPT = 2_000
_NEGLIGIBLE_FAILURES = 1e-4  # as a share of the estimate


@dataclass(frozen=True)
class Production:
    """Every draw's score and weight, and the points of some of the hits."""

    sample: WeightedSample
    payoffs: Floats
    failed: Bools
    kept_rows: Ints
    kept_points: Floats

    def check_failures(self, problem: StaticProblem) -> None:
        """Failed runs that were excused as remote are an error after all if they carry weight."""
        if problem.simulator.evaluator.on_failure != "raise" or problem.last_failure is None:
            return
        log_weights, paying = self.sample.log_weights, self.payoffs != 0
        if not paying.any():
            raise failure_at(problem.last_failure)
        log_limit = LogWeights(log_weights[paying]).log_total + math.log(_NEGLIGIBLE_FAILURES)
        if self.failed.any() and LogWeights(log_weights[self.failed]).log_total > log_limit:
            raise failure_at(problem.last_failure)


def produce(
    problem: StaticProblem,
    proposal: Mixture[Part] | None,
    draws: int,
    rng: np.random.Generator,
    missed_share: float,
) -> Production:
    """Randomised quasi-Monte Carlo from ``proposal``, or independent plain draws if it is None."""
    replicates = min(REPLICATES, draws)
    size = draws // replicates
    if proposal is None:
        chunks = _plain_chunks(problem, size * replicates, replicates, rng)
    else:
        chunks = proposal.draw(size, replicates, problem.chunk_rows, rng)
    kept_share = max(_KEPT_FLOATS / problem.dimension, _LEAST_KEPT) / draws
    parts = []
    for points, numbers in chunks:
        outcomes = problem.evaluate(points)
        log_weights = np.zeros(len(points)) if proposal is None else proposal.log_weights(points)
        kept = (outcomes.payoffs != 0) & (rng.random(len(points)) < kept_share)
        parts.append(
            (
                outcomes.scores,
                log_weights,
                numbers,
                outcomes.payoffs,
                outcomes.failed,
                kept,
                points[kept],
            )
        )
    scores, log_weights, numbers, payoffs, failed, kept, points = map(
        np.concatenate, zip(*parts, strict=True)
    )
    sample = WeightedSample(
        scores=scores,
        log_weights=log_weights - math.log(size),
        replicates=numbers,
        replicate_count=replicates,
        method="plain" if proposal is None else "importance sampling",
        missed_share=missed_share,
    )
    return Production(sample, payoffs, failed, np.flatnonzero(kept), points)


def _plain_chunks(
    problem: StaticProblem, draws: int, replicates: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Ints]]:
    for start in range(0, draws, problem.chunk_rows):
        rows = np.arange(start, min(start + problem.chunk_rows, draws))
        yield normal_points(len(rows), problem.dimension, rng), rows % replicates
