"""Calls of the user's functions: spread over the workers, counted and checkpointed."""

import math
from collections.abc import Iterator

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Bools, Floats, Ints
from rareevent.runtime.evaluations import Evaluations
from rareevent.runtime.run import Run
from rareevent.runtime.workers import WorkerDiedError
from rareevent.static.calls.evaluator import Evaluator, failure_at, stack_outputs

# Rows of a request, with their outputs and the seconds that those took.
Part = tuple[Ints, Floats, float]

_SECONDS_AT_RISK = 0.5  # the work that a crash may cost a run with a checkpoint
_SECONDS_A_TASK = 0.5
_MOST_KEPT_CALLS, _MOST_KEPT_FLOATS = 10_000, 5_000_000
_LEAST_FRESH_SHARE = 0.2  # of the budget, so that a run which starts again can still finish


class Simulator:
    """An evaluator whose batches are spread over the workers, checkpointed and counted.

    ``earlier`` holds the calls that a checkpoint has from another course of the run. They count
    against the budget, and may train the pilot but never enter an estimate.
    """

    def __init__(
        self, evaluator: Evaluator, run: Run, budget: int, batch_size: int | None = None
    ) -> None:
        self.evaluator = evaluator
        self.budget = budget
        self.failures = 0
        self.columns = len(evaluator.functions)  # a function of many responses shows its own
        self._made: list[tuple[Floats, Floats]] | None = []
        self._run, self._log = run, run.call_log
        self._batch_size = None if batch_size is None else as_count("batch_size", batch_size)
        self._seconds, self._timed_calls = 0.0, 0
        self.earlier = Evaluations.of_records([]) if self._log is None else self._log.earlier()
        self.calls = min(len(self.earlier), int((1 - _LEAST_FRESH_SHARE) * budget))
        if len(self.earlier):
            run.note(earlier_calls=len(self.earlier))

    @property
    def remaining(self) -> int:
        return self.budget - self.calls

    @property
    def seconds_a_call(self) -> float:
        """The function's own pace so far, whatever the number of workers."""
        return self._seconds / self._timed_calls if self._timed_calls else math.inf

    def __call__(self, values: Floats, remote: Bools | None = None) -> Floats:
        """The outputs for rows in the user's units: (n, functions)."""
        count = len(values)
        if count > self.remaining:
            raise RuntimeError(f"{count:,} calls were planned with {self.remaining:,} left")
        if count == 0:
            return np.empty((0, self.columns))
        self.calls += count
        order, parts = [], []
        for rows, found, seconds in self._parts(values, remote):
            order.append(rows)
            parts.append(found)
            self._seconds += seconds
            self._timed_calls += len(rows)
            self._run.advance(len(rows))
        outputs, rows = stack_outputs(parts, self.columns), np.concatenate(order)
        self.columns = outputs.shape[1]
        if (np.diff(rows) < 0).any():
            outputs = outputs[np.argsort(rows)]
        self._keep(values, outputs)
        if math.isnan(outputs.max()):
            self.failures += int(np.isnan(outputs).any(axis=1).sum())
        return outputs

    def evaluations(self, given: Evaluations) -> Evaluations | None:
        """Those ``given``, and every call of a small run; None for a large one."""
        if self._made is None:
            return None
        parts = [(x.points, x.outputs) for x in (given, self.earlier) if len(x)] + self._made
        points, outputs = zip(*parts, strict=True)
        return Evaluations(points=np.vstack(points), outputs=stack_outputs(outputs))

    def _keep(self, values: Floats, outputs: Floats) -> None:
        floats = self.calls * (values.shape[1] + self.columns)
        if self._made is None or self.calls > _MOST_KEPT_CALLS or floats > _MOST_KEPT_FLOATS:
            self._made = None
        else:
            self._made.append((values, outputs.copy()))

    def _parts(self, values: Floats, remote: Bools | None) -> Iterator[Part]:
        missing = np.ones(len(values), dtype=bool)
        for part in [] if self._log is None else self._log.recall(values):
            missing[part[0]] = False
            yield part
        rows, size = np.flatnonzero(missing), self._rows_a_batch(len(values))
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        for part in self._evaluate(values, remote, batches):
            if self._log is not None:
                self._log.keep(values, *part)
            yield part

    def _evaluate(
        self, values: Floats, remote: Bools | None, batches: list[Ints]
    ) -> Iterator[Part]:
        """A batch that kills its worker is halved until the row at fault is found."""
        tasks = {
            index: (values[rows], None if remote is None else remote[rows])
            for index, rows in enumerate(batches)
        }
        try:
            for index, finished in self._run.workers.perform(self.evaluator, dict(tasks)):
                del tasks[index]
                yield batches[index], finished.output, finished.seconds
        except WorkerDiedError as error:
            suspects = [batches[index] for index in tasks]
            if len(batches) == 1 and len(batches[0]) == 1:
                if self.evaluator.on_failure == "raise":
                    raise failure_at(values[batches[0][0]], "killed its worker") from error
                yield batches[0], np.full((1, self.columns), np.nan), 0.0
                return
            for rows in np.array_split(batches[0], 2) if len(batches) == 1 else suspects:
                yield from self._evaluate(values, remote, [rows])

    def _rows_a_batch(self, count: int) -> int:
        """Enough batches to share among workers, however many there are."""
        if self._batch_size:
            return self._batch_size
        if self.evaluator.vectorized:
            return -(-count // (1 if count < 8 else 2 if count < 512 else 8))
        # Only here may the clock decide: a function of one point cannot tell how it is batched.
        safe = count if self._log is None else _SECONDS_AT_RISK / (self.seconds_a_call + 1e-9)
        # Handing a task over takes milliseconds, so a short request is cut no finer than needed.
        workers = self._run.workers.count
        turns = int(
            np.clip(count * min(self.seconds_a_call, 1e6) / workers / _SECONDS_A_TASK, 1, 8)
        )
        return max(min(-(-count // (turns * workers)), int(safe)), 1)
