"""One run of an estimator: its seed, workers, progress bar and checkpoint."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any, Literal, Self, TypeVar

import joblib
import numpy as np
from tqdm import tqdm

from rareevent.runtime.checkpoint import Checkpoint, Output
from rareevent.runtime.description import describe, fingerprint
from rareevent.stats.result import Provenance

Seed = int | np.integer[Any] | np.random.SeedSequence | np.random.Generator | None
PathLike = str | os.PathLike[str]
TaskOutput = TypeVar("TaskOutput", bound=Output)

VERSION = version("rareevent")


class Run:
    """The context in which an estimator draws randomness and does expensive work.

    An estimator takes every generator from ``generator`` and sends every expensive task through
    ``map``. It is then a function of its seed alone, whatever the number of workers, and resumes
    by running again while the checkpoint supplies the finished tasks.

    ``settings`` state the question and the options that affect the result; functions and
    distributions may be passed as they are. ``total`` is the planned work, in ``unit``.
    ``progress=None`` shows a bar on a terminal once a run has taken two seconds.
    """

    def __init__(
        self,
        estimator: str,
        settings: Mapping[str, Any],
        *,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        checkpoint: PathLike | None = None,
        total: float | None = None,
        unit: str = "calls",
    ) -> None:
        self._n_jobs = n_jobs
        self._tasks_issued = 0
        self._pool: joblib.Parallel | None = None
        self._cleanup = ExitStack()
        self.provenance = Provenance(
            estimator=estimator, settings=describe(settings), seed=as_seed(rng), version=VERSION
        )
        self._checkpoint = None
        if checkpoint is not None:
            self._checkpoint = Checkpoint(
                checkpoint, self.provenance, fingerprint(settings), any_seed=rng is None
            )
            self.provenance = self._checkpoint.provenance
        self._seeds = np.random.SeedSequence(self.provenance.seed)
        self._bar = tqdm(
            desc=estimator,
            total=total,
            unit=f" {unit}",
            unit_scale=True,
            leave=False,
            disable=None if progress is None else not progress,
            delay=2.0 if progress is None else 0.0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        self._bar.close()
        if self._checkpoint is not None:
            self._checkpoint.close()

    def generator(self) -> np.random.Generator:
        """A new generator, independent of all the others."""
        return np.random.default_rng(self._seeds.spawn(1)[0])

    def generators(self, count: int) -> list[np.random.Generator]:
        return [self.generator() for _ in range(count)]

    def advance(self, work: float) -> None:
        """Move the progress bar."""
        self._bar.update(work)

    def remember(self, value: float) -> float:
        """``value``, or what it was here before the run resumed: for choices made by the clock."""
        key = self._issue_keys(1)[0]
        if self._checkpoint is None:
            return value
        if not self._checkpoint.has(key):
            self._checkpoint.write(key, np.asarray(value))
        return float(np.asarray(self._checkpoint.read(key)))

    def map(
        self,
        function: Callable[..., TaskOutput],
        tasks: Sequence[tuple[Any, ...]],
        *,
        work: float | Callable[[TaskOutput], float] = 0,
        prefer: Literal["threads"] | None = None,
    ) -> list[TaskOutput]:
        """``[function(*task) for task in tasks]``, spread over the workers and checkpointed.

        A task returns an array or a dict of arrays, and changes nothing that outlives it: give
        each its own generator, and use that generator nowhere else. ``work`` is what one task
        adds to the progress bar. ``prefer="threads"`` suits code that releases the GIL; it then
        uses all cores unless the user chose a backend or a number of workers.
        """
        keys = self._issue_keys(len(tasks))
        outputs: dict[int, Any] = {}

        def record(index: int, output: Any) -> None:
            outputs[index] = output
            self.advance(work(output) if callable(work) else work)

        checkpoint = self._checkpoint
        for index, key in enumerate(keys):
            if checkpoint is not None and checkpoint.has(key):
                record(index, checkpoint.replay(key, function, tasks[index]))
        pending = {index: task for index, task in enumerate(tasks) if index not in outputs}
        for index, output in self._execute(function, pending, prefer):
            if checkpoint is not None:
                checkpoint.write(keys[index], output, tasks[index])
            record(index, output)
        return [outputs[index] for index in range(len(tasks))]

    def _execute(
        self,
        function: Callable[..., Any],
        tasks: Mapping[int, tuple[Any, ...]],
        prefer: Literal["threads"] | None,
    ) -> Iterator[tuple[int, Any]]:
        """Each task's index and output, as soon as the backend can hand it over."""
        n_jobs, (backend, configured) = self._n_jobs, joblib.parallel.get_active_backend(prefer)
        uses_threads = getattr(backend, "uses_threads", False)
        if n_jobs is None and configured is None and prefer == "threads" and uses_threads:
            n_jobs = -1
        if not tasks or (n_jobs or configured or backend.default_n_jobs) == 1:
            return (_indexed(function, index, task) for index, task in tasks.items())
        calls = [joblib.delayed(_indexed)(function, index, task) for index, task in tasks.items()]
        # Tasks get their own writable copies, so they behave as they do in series.
        parallel = partial(joblib.Parallel, n_jobs, prefer=prefer, max_nbytes=None, batch_size=1)
        if backend.supports_return_generator:
            return parallel(return_as="generator_unordered")(calls)
        # The other backends, Ray's among them, would start new workers for every batch.
        self._pool = self._pool or self._cleanup.enter_context(parallel())
        return iter(self._pool(calls))

    def _issue_keys(self, count: int) -> range:
        self._tasks_issued += count
        return range(self._tasks_issued - count, self._tasks_issued)


def as_seed(rng: Seed) -> int:
    """One integer that stands for ``rng``. A generator is advanced; None gives fresh entropy."""
    if isinstance(rng, int | np.integer) and rng >= 0:
        return int(rng)
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        message = f"rng must be None, an integer from 0 up or a numpy Generator, got {rng!r}"
        raise type(error)(message) from None
    # 53 bits survive a trip through JSON in any language.
    return int(generator.integers(2**53))


def _indexed(function: Callable[..., Any], index: int, task: tuple[Any, ...]) -> tuple[int, Any]:
    return index, function(*task)
