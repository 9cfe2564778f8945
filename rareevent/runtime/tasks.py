"""Finished tasks in a checkpoint: finding the one that applies, and testing it."""

import copy
import os
import platform
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from llvmlite import binding

from rareevent.runtime.checkpoint import Checkpoint
from rareevent.runtime.evaluations import Behaviour
from rareevent.runtime.workers import Finished, Task, perform
from rareevent.stats.provenance import Signature

_KIND = "task"
_BARE_ARRAY, _NUMBERS, _SECONDS, _MACHINE = "_array", "_numbers", "_seconds", "_machine"
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class TaskLog:
    """Outputs by the signature of their task, so that none can answer another task."""

    def __init__(self, file: Checkpoint, attempt: int) -> None:
        self._file, self._attempt = file, attempt
        self._last_key = (file.keys(_KIND) or [""])[-1]
        libraries = [version(name) for name in ("rareevent", "numpy", "scipy", "numba")]
        threads = [os.cpu_count(), *map(os.environ.get, _THREAD_COUNTS)]
        self._machine = str([platform.system(), binding.get_host_cpu_name(), threads, libraries])

    def find(self, place: int, signature: Signature) -> tuple[Finished, bool] | None:
        """The stored outcome, and whether this very set-up computed it."""
        for record in self._file.read(_KIND, self._key(place, signature)):
            if np.allclose(record.pop(_NUMBERS), signature[1], rtol=1e-6, atol=0, equal_nan=True):
                seconds, is_local = (
                    float(record.pop(_SECONDS)),
                    record.pop(_MACHINE) == self._machine,
                )
                return Finished(record.get(_BARE_ARRAY, record), seconds, []), bool(is_local)
        return None

    def is_last(self, place: int, signature: Signature) -> bool:
        return self._key(place, signature) == self._last_key

    def keep(self, place: int, signature: Signature, finished: Finished) -> None:
        notes = {_NUMBERS: signature[1], _SECONDS: finished.seconds, _MACHINE: self._machine}
        record = _as_arrays(finished.output) | notes
        self._file.write(_KIND, self._key(place, signature), record, finished.seconds)

    def _key(self, place: int, signature: Signature) -> str:
        return f"{self._attempt}/{place}/{signature[0]}"


def repeat(function: Callable[..., Any], task: Task, stored: Finished) -> Behaviour:
    """Perform a stored task again, and once more if it then gives another output."""

    def output() -> Any:
        fresh = [copy.deepcopy(x) if isinstance(x, np.random.Generator) else x for x in task]
        return perform(function, tuple(fresh)).output

    if _same_outputs(stored.output, now := output()):
        return "same"
    return "changed" if _same_outputs(now, output()) else "noisy"


def _as_arrays(output: Any) -> dict[str, Any]:
    return dict(output) if isinstance(output, Mapping) else {_BARE_ARRAY: output}


def _same_outputs(first: Any, second: Any) -> bool:
    one, other = _as_arrays(first), _as_arrays(second)
    return one.keys() == other.keys() and all(_same_arrays(one[key], other[key]) for key in one)


def _same_arrays(first: Any, second: Any) -> bool:
    one, other = np.asarray(first), np.asarray(second)
    if one.shape != other.shape or one.dtype.kind != "f":
        return np.array_equal(one, other)
    size = np.abs(one[np.isfinite(one)])
    slack = 1e-5 * float(np.median(size)) if size.size else 0.0
    return np.allclose(one, other, rtol=1e-4, atol=slack, equal_nan=True)
