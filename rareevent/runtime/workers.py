"""Performing tasks, here or on joblib's workers."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, NamedTuple

import joblib

from rareevent.arrays import Floats

Task = tuple[Any, ...]
Preference = Literal["threads"] | None

_calls: ContextVar[list[tuple[Floats, Floats]] | None] = ContextVar("calls", default=None)


class Finished(NamedTuple):
    output: Any
    seconds: float  # on the worker, so that they do not depend on the number of workers
    calls: list[tuple[Floats, Floats]]  # the points and values that the task reported


class WorkerDiedError(RuntimeError):
    """A worker's process ended in the middle of a task."""


def report_calls(points: Floats, values: Floats) -> None:
    """From inside a task: have the checkpoint keep these calls of the user's function."""
    if (calls := _calls.get()) is not None:
        calls.append((points, values))


def perform(function: Callable[..., Any], task: Task, keep_calls: bool = False) -> Finished:
    calls: list[tuple[Floats, Floats]] = []
    token, started = _calls.set(calls if keep_calls else None), time.perf_counter()
    try:
        output = function(*task)
    except SystemExit as error:
        raise ValueError(f"your function called sys.exit({error.code!r})") from error
    finally:
        _calls.reset(token)
    return Finished(output, time.perf_counter() - started, calls)


class Workers:
    """The workers that ``n_jobs`` and the user's ``joblib.parallel_config`` select."""

    def __init__(self, n_jobs: int | None, cleanup: ExitStack) -> None:
        self._n_jobs, self._cleanup = n_jobs, cleanup
        self._pool: joblib.Parallel | None = None

    @property
    def count(self) -> int:
        """How many tasks can run at once."""
        backend, configured = joblib.parallel.get_active_backend()
        return max(
            backend.effective_n_jobs(self._n_jobs or configured or backend.default_n_jobs), 1
        )

    def perform(
        self,
        function: Callable[..., Any],
        tasks: Mapping[int, Task],
        prefer: Preference = None,
        keep_calls: bool = False,
    ) -> Iterator[tuple[int, Finished]]:
        """Each task's index and outcome, as soon as the backend can hand it over."""
        n_jobs, (backend, configured) = self._n_jobs, joblib.parallel.get_active_backend(prefer)
        uses_threads = getattr(backend, "uses_threads", False)
        if n_jobs is None and configured is None and prefer == "threads" and uses_threads:
            n_jobs = -1
        indexed = partial(_indexed, function, keep_calls)
        if not tasks or (n_jobs or configured or backend.default_n_jobs) == 1:
            yield from (indexed(*pair) for pair in tasks.items())
            return
        calls = [joblib.delayed(_indexed)(function, keep_calls, *pair) for pair in tasks.items()]
        # Tasks get their own writable copies, so they behave as they do in series.
        parallel = partial(joblib.Parallel, n_jobs, prefer=prefer, max_nbytes=None, batch_size=1)
        try:
            if backend.supports_return_generator:
                yield from parallel(return_as="generator_unordered")(calls)
            else:
                # The other backends, Ray's among them, would start new workers for every batch.
                self._pool = self._pool or self._cleanup.enter_context(parallel())
                yield from self._pool(calls)
        except Exception as error:
            # By name, since Dask and Ray need not be installed.
            if type(error).__name__ in ("TerminatedWorkerError", "KilledWorker", "RayActorError"):
                message = "a worker died: your function crashed its process, or memory ran out"
                raise WorkerDiedError(message) from error
            raise


def _indexed(
    function: Callable[..., Any], keep_calls: bool, index: int, task: Task
) -> tuple[int, Finished]:
    return index, perform(function, task, keep_calls)
