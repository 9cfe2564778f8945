"""One run of an estimator: its seed, workers, progress bar and checkpoint."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from rareevent.arrays import Floats
from rareevent.runtime.atomic import PathLike as PathLike
from rareevent.runtime.description import describe
from rareevent.runtime.evaluations import CallLog, DivergedError
from rareevent.runtime.resumption import Resumption, function_settings
from rareevent.runtime.signatures import law_signature
from rareevent.runtime.storage import VERSION
from rareevent.runtime.workers import Preference, Task, Workers
from rareevent.stats.provenance import Provenance, Signature

Seed = int | np.integer[Any] | np.random.SeedSequence | np.random.Generator | None
TaskOutput = TypeVar("TaskOutput", bound=NDArray[Any] | Mapping[str, Any])
Answer = TypeVar("Answer")


class RunOptions(NamedTuple):
    """The four keywords that every estimator takes.

    ``progress=None`` shows a bar on a terminal once a run has taken two seconds.
    """

    rng: Seed = None
    n_jobs: int | None = None
    progress: bool | None = None
    checkpoint: PathLike | None = None


class Run:
    """The context in which an estimator draws randomness and does expensive work.

    An estimator takes every generator from ``generator`` and sends every expensive task through
    ``map``. It is then a function of its seed alone, whatever the number of workers, and resumes
    by running again while the checkpoint supplies the finished tasks.

    ``settings`` state the question and the options that affect the result; functions and
    distributions may be passed as they are. ``total`` is the planned work, in ``unit``.
    """

    def __init__(
        self,
        estimator: str,
        settings: Mapping[str, Any],
        options: RunOptions,
        *,
        total: float | None = None,
        unit: str = "calls",
    ) -> None:
        self.seconds = 0.0  # that the tasks of ``map`` took, summed over the workers
        self.provenance = Provenance(
            estimator=estimator,
            settings=describe(settings),
            seed=as_seed(options.rng),
            version=VERSION,
            signatures={name: law for name in settings if (law := law_signature(settings[name]))},
        )
        self._cleanup = ExitStack()
        self.workers = Workers(options.n_jobs, self._cleanup)
        self._stored = None
        if options.checkpoint is not None:
            functions, any_seed = function_settings(settings), options.rng is None
            stored = Resumption(options.checkpoint, self.provenance, functions, any_seed=any_seed)
            self._cleanup.callback(stored.file.close)
            self._stored = stored
            signatures = self.provenance.signatures | stored.signatures
            self.provenance = dataclasses.replace(
                self.provenance, seed=stored.seed, signatures=signatures
            )
        self._seeds = np.random.SeedSequence(self.provenance.seed)
        self._bar = tqdm(
            desc=estimator,
            total=total,
            unit=f" {unit}",
            unit_scale=True,
            leave=False,
            disable=None if options.progress is None else not options.progress,
            delay=2.0 if options.progress is None else 0.0,
        )
        self._cleanup.callback(self._bar.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def call_log(self) -> CallLog | None:
        return None if self._stored is None else self._stored.calls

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
        return value if self._stored is None else self._stored.remember(value)

    def note(self, **settings: Any) -> None:
        """Add settings that the run chose itself, so that its record repeats it."""
        noted = self.provenance.settings | describe(settings)
        self.provenance = dataclasses.replace(self.provenance, settings=noted)

    def remark(self, label: str, text: str) -> None:
        """Add a line to the summary of the result."""
        remarks = self.provenance.remarks | {label: text}
        self.provenance = dataclasses.replace(self.provenance, remarks=remarks)

    def identify(self, setting: str, signature: Signature | None) -> None:
        """Record what a setting's function gives at fixed arguments, unless it is noisy.

        ``pool`` tells questions apart by this, and a checkpoint of another function is refused.
        """
        if signature is not None:
            if self._stored is not None:
                self._stored.identify(setting, signature)
            signatures = self.provenance.signatures | {setting: signature}
            self.provenance = dataclasses.replace(self.provenance, signatures=signatures)

    def compare_calls(
        self, evaluate: Callable[[Floats], Floats], margins: Callable[[Floats], Floats]
    ) -> None:
        """Test the checkpoint by repeating a few calls of a score, in place of whole tasks.

        From here on it also keeps the calls that tasks report.
        """
        if self._stored is not None:
            self._stored.compare_calls(evaluate, margins)

    def attempt(self, solve: Callable[[], Answer]) -> Answer:
        """``solve()``, for an estimator that can learn from ``call_log.earlier()``.

        Where it strays from the stored course, as with another budget or release, it starts again
        on fresh random numbers. No stored point can then be one of its final draws.
        """
        stored = self._stored
        if stored is None:
            return solve()
        while True:
            if stored.attempt:
                self._seeds = np.random.SeedSequence([self.provenance.seed, stored.attempt])
            try:
                answer = solve()
            except DivergedError:
                if (finished := stored.result()) is not None:
                    return finished
                stored.restart()
                self._bar.reset()
            else:
                stored.keep_result(answer)
                return answer

    def map(
        self,
        function: Callable[..., TaskOutput],
        tasks: Sequence[Task],
        *,
        work: float | Callable[[TaskOutput], float] = 0,
        prefer: Preference = None,
    ) -> list[TaskOutput]:
        """``[function(*task) for task in tasks]``, spread over the workers and checkpointed.

        A task returns an array or a dict of arrays, and changes nothing that outlives it: give
        each its own generator, and use that generator nowhere else. ``work`` is what one task
        adds to the progress bar. ``prefer="threads"`` suits code that releases the GIL; it then
        uses all cores unless the user chose a backend or a number of workers.
        """
        if self._stored is None:
            outcomes = self.workers.perform(function, dict(enumerate(tasks)), prefer)
        else:
            outcomes = self._stored.perform(self.workers, function, tasks, prefer)
        outputs = {}
        for index, finished in outcomes:
            outputs[index] = finished.output
            self.seconds += finished.seconds
            self.advance(work(finished.output) if callable(work) else work)
        return [outputs[index] for index in range(len(tasks))]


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
