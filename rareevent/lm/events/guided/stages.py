"""A stage: batches of islands that follow one guide, and the estimates that they give."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.events.guided.guide import Guide
from rareevent.lm.events.guided.islands import Ration, run_islands
from rareevent.runtime.run import Run
from rareevent.stats.estimate import Estimate

_ISLANDS = 48


@dataclass(frozen=True)
class Stage:
    """Weighted completions. The weights in a set sum, in each island, to about its probability."""

    tokens: Ints
    scores: Floats
    log_weights: Floats
    islands: Ints
    island_count: int
    unfinished: Floats
    work: int
    batches: list[dict[str, Any]]

    @classmethod
    def run(cls, guide: Guide, allowance: int, run: Run, *, record: bool = False) -> Self:
        rows = allowance / Ration.row_cost(guide)
        batch_count = math.ceil(rows / (1.5 * guide.running.problem.batch_size))
        per_batch = math.ceil(_ISLANDS / batch_count)
        share = allowance // batch_count
        per_batch = min(per_batch, Ration(guide, share).rows(0, 0))
        tasks = [(guide, share, per_batch, record, rng) for rng in run.generators(batch_count)]
        batches = run.map(run_islands, tasks, work=lambda batch: int(batch["work"]))
        islands = [index * per_batch + batch["islands"] for index, batch in enumerate(batches)]
        return cls(
            tokens=np.concatenate([batch["tokens"] for batch in batches]),
            scores=np.concatenate([batch["scores"] for batch in batches]),
            log_weights=np.concatenate([batch["log_weights"] for batch in batches]),
            islands=np.concatenate(islands),
            island_count=batch_count * per_batch,
            unfinished=np.mean([batch["unfinished"] for batch in batches], axis=0),
            work=sum(int(batch["work"]) for batch in batches),
            batches=batches,
        )

    def log_totals(self, hits: Bools) -> Floats:
        """Each island's estimate of the probability of the completions marked in ``hits``."""
        totals = np.full(self.island_count, -np.inf)
        np.logaddexp.at(totals, self.islands[hits], self.log_weights[hits])
        return totals

    def log_mean(self, hits: Bools) -> float:
        return float(special.logsumexp(self.log_totals(hits)) - math.log(self.island_count))

    def estimate(self, hits: Bools) -> Estimate:
        return Estimate.from_log_samples(self.log_totals(hits))
