"""Batches of completions under a hard limit on tokens."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareevent.lm.engine.prefixes import Prefixes
from rareevent.runtime.run import Run

Batch = dict[str, NDArray[Any]]


def spend_in_batches(
    task: Callable[..., Batch],
    start: Prefixes,
    max_tokens: int,
    run: Run,
    budget: float,
    *,
    row_cost: float,
    batch_cost: float = 0,
    fewest: int = 1,
) -> list[Batch]:
    """Run ``task(prefixes, rng)`` on the rows of ``start`` in turn, till ``budget`` is spent.

    A batch costs at most ``batch_cost`` plus ``row_cost`` for each row, and reports its
    ``"charge"``. Each round fits the budget at worst, and the next spends what it left. The number
    of samples so depends on their lengths, which biases a mean by the order of one sample's part.
    A later round has ``fewest`` rows or more, unless the first had fewer.
    """
    batches: list[Batch] = []
    least = 1
    while (rows := min(int((budget - batch_cost) / row_cost), start.batch_size)) >= least:
        count = int(budget / (batch_cost + rows * row_cost))
        turns = np.arange(max(count, 1) * rows).reshape(-1, rows) % len(start)
        tasks = [(start.select(turn), run.generator()) for turn in turns]
        finished = run.map(task, tasks, work=lambda batch: float(batch["charge"]))
        budget -= sum(max(float(batch["charge"]), rows) for batch in finished)
        batches += finished
        # Much smaller batches are slow, and thin less well.
        least = max(least, rows // 8, min(rows, fewest))
    return batches


def joined(batches: list[Batch]) -> Batch:
    """Each array of the batches, end to end."""
    return {
        name: np.concatenate([np.atleast_1d(batch[name]) for batch in batches])
        for name in batches[0]
    }
