"""The stopped kernel of any chain, by plain simulation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Ints
from rareevent.markov.chain import Chain
from rareevent.markov.identity import Identity
from rareevent.markov.steppers.loop import CEMETERY, HIT, RETURN, Function
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.estimate import Estimate

_BATCH = 2**16


@dataclass(frozen=True, kw_only=True, repr=False)
class StoppedEstimate(Estimate, tag="StoppedEstimate"):
    """The chance of a hit within the step limit, and how all the paths ended."""

    hits: int
    returns: int
    cemetery: int

    def bracket(self, level: float = 0.95) -> tuple[float, float]:
        """Confidence limits on the chance of a hit with no step limit.

        Any path in the cemetery might still hit, so the upper limit counts them all.
        """
        paths = self.hits + self.returns + self.cemetery
        at_most = Estimate.from_hits(self.hits + self.cemetery, paths)
        return self.confidence_interval(level)[0], at_most.confidence_interval(level)[1]

    def details(self) -> str:
        low, high = self.bracket()
        return (
            f"{self}\n{self.hits:,} hit, {self.returns:,} returned, {self.cemetery:,} ran out of "
            f"steps; with no step limit, between {low:.3g} and {high:.3g}"
        )


def simulate_stopped(
    step: Function,
    start: Any,
    score: Function,
    threshold: float,
    *,
    max_steps: int,
    returned: Function | None = None,
    samples: int = 10_000,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> StoppedEstimate:
    """Estimate the chance of a hit before returning, within ``max_steps``, from whole paths.

    The arguments are those of ``hitting_probability``, which suits rare hits far better. A start
    in the target is a hit even when ``max_steps`` is 0. The estimate is unbiased for this truncated
    event, and its interval is the exact binomial one.
    """
    max_steps, samples = as_count("max_steps", max_steps, at_least=0), as_count("samples", samples)
    chain = Chain(step, start, score, threshold, returned, max_steps=max_steps)
    identity = Identity(chain, 10 * samples)
    settings = {"step": step, "start": start, "score": score, "threshold": threshold}
    with Run(
        "simulate_stopped",
        settings | {"returned": returned, "max_steps": max_steps, "samples": samples},
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=samples,
        unit="paths",
    ) as run:
        identity.record(run)
        batches = min(max(-(-samples // _BATCH), 8), samples)
        sizes = [(samples + index) // batches for index in range(batches)]
        tasks = [(chain, size, max_steps, run.generator()) for size in sizes]
        totals = np.sum(run.map(_tally, tasks, work=samples / batches, prefer=chain.prefer), axis=0)
    estimate = Estimate.from_hits(
        totals[HIT],
        samples,
        work=int(totals[-1]) + identity.work,
        work_unit="transitions",
        provenance=run.provenance,
    )
    hits, returns, cemetery = totals[[HIT, RETURN, CEMETERY]].tolist()
    return StoppedEstimate(
        **estimate.estimate_fields(), hits=hits, returns=returns, cemetery=cemetery
    )


def _tally(chain: Chain, count: int, max_steps: int, rng: np.random.Generator) -> Ints:
    """The count of each outcome, then of transitions."""
    stopped = chain.run(count, max_steps, rng)
    return np.append(np.bincount(stopped.outcomes, minlength=3), stopped.steps.sum())
