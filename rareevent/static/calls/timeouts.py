"""A time limit for each call of a simulator that may hang."""

import concurrent.futures
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from rareevent.arguments import as_positive
from rareevent.arrays import Floats

_IDLE_SECONDS = 60  # after which the process that makes the calls ends by itself
_own = threading.local()


def time_limited(function: Callable[[Floats], Any], seconds: float | None) -> Callable[..., Any]:
    """``function``, giving NaN for each point that takes longer or crashes its process."""
    if seconds is None:
        return function
    return _TimeLimited(function, as_positive("call_timeout", seconds))


@dataclass(frozen=True)
class _TimeLimited:
    """Only a process can be stopped anywhere, and with it the programs that it started."""

    function: Callable[[Floats], Any]
    seconds: float

    def __call__(self, values: Floats) -> Any:
        if values.ndim == 1:
            output = self._call(values)
            return np.nan if output is _FAILED else output
        outputs = [self._call(row[None]) for row in values]
        shape = next((np.shape(each) for each in outputs if each is not _FAILED), (1,))
        rows = [np.full(shape, np.nan) if each is _FAILED else each for each in outputs]
        return np.ma.concatenate([np.atleast_1d(each) for each in rows])

    def _call(self, values: Floats) -> Any:
        if getattr(_own, "executor", None) is None:
            _own.executor = ProcessPoolExecutor(1, timeout=_IDLE_SECONDS)
        executor = _own.executor
        try:
            # Starting the process and importing the function's modules do not count.
            executor.submit(callable, self.function).result()
            running = executor.submit(self.function, values)
            is_done = concurrent.futures.wait([running], self.seconds).done
        except BaseException:
            _stop()
            raise
        if is_done and not isinstance(running.exception(), BrokenProcessPool):
            return running.result()
        _stop()
        return _FAILED


_FAILED = object()


def _stop() -> None:
    executor, _own.executor = _own.executor, None
    executor.shutdown(kill_workers=True)
