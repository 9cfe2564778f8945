"""Runs of the simulator: spread over the workers, checkpointed and counted."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.runtime.run import Run
from rareevent.simulation.layout import Layout
from rareevent.simulation.program import Batch, Program, Trace, unpacked

_MOST_TASKS, _LEAST_RUNS, _MOST_RUNS = 8, 8, 500  # the last two are for one task


class Runner:
    """Makes runs of a program, and keeps their tally."""

    def __init__(self, program: Program, run: Run) -> None:
        self.program, self.run = program, run
        self.runs = self.failures = 0
        self.is_repeatable = True
        self._rng = run.generator()

    @property
    def seconds_a_run(self) -> float:
        return self.run.seconds / self.runs if self.runs else math.inf

    def at_points(
        self, layout: Layout, points: Floats, remote: Bools, max_draws: Ints | None = None
    ) -> list[Trace]:
        return self.in_layers(
            layout, points[:, None], np.empty((len(points), 0)), remote, max_draws
        )

    def in_layers(
        self,
        layout: Layout,
        layers: Floats,
        changes: Ints | Floats,
        remote: Bools,
        max_draws: Ints | None = None,
    ) -> list[Trace]:
        count = len(layers)
        limits = np.full(count, self.program.max_draws) if max_draws is None else max_draws
        whole: list[Any] = [layers, changes.astype(np.int64), remote, limits]
        # The number of workers must not decide the tasks, nor then the result.
        size = min(max(-(-count // _MOST_TASKS), _LEAST_RUNS), _MOST_RUNS)
        starts = range(0, count, size)
        return self.perform(layout, [Batch(*(x[i : i + size] for x in whole)) for i in starts])

    def perform(self, layout: Layout, batches: Sequence[Batch], width: float = 1.0) -> list[Trace]:
        """A task for each batch."""
        rngs = self._rng.spawn(len(batches))
        tasks = [(layout, batch, width, rng) for batch, rng in zip(batches, rngs, strict=True)]
        outputs = self.run.map(self.program.run_batch, tasks, work=lambda x: len(x["scores"]))
        traces = [trace for output in outputs for trace in unpacked(output)]
        self.runs += len(traces)
        self.failures += sum(int(np.isnan(output["scores"]).sum()) for output in outputs)
        return traces
