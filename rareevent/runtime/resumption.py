"""A run's side of its checkpoint: whether the stored work answers its question, and its reuse."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rareevent.runtime import storage
from rareevent.runtime.atomic import PathLike
from rareevent.runtime.checkpoint import Checkpoint
from rareevent.runtime.evaluations import Behaviour, CallLog
from rareevent.runtime.signatures import task_signatures
from rareevent.runtime.tasks import TaskLog, repeat
from rareevent.runtime.workers import Finished, Preference, Task, Workers
from rareevent.stats.provenance import EFFORT_SETTINGS, Provenance, Signature, same_signature

_CHANGED = "was made with a function that gave other values than it does now"
_LONGEST_REPEAT = 30.0  # seconds; beyond that a function's signature has to do


class Resumption:
    """An open checkpoint that belongs to this run's question.

    A function is known by what it does, so its name may change, unless it turns out to be noisy.
    """

    def __init__(
        self, path: PathLike, wanted: Provenance, functions: set[str], *, any_seed: bool
    ) -> None:
        self.file = Checkpoint(path, wanted.to_dict())
        header = {name: self.file.header[name] for name in wanted.fields()}
        stored = Provenance(**header)
        self.seed = stored.seed
        self.signatures: dict[str, Signature] = {
            name: ("", record["values"].tolist())
            for name in self.file.keys("signature")
            for record in self.file.read("signature", name)
        }
        differences = dict(stored.differences(wanted))
        if stored.seed != wanted.seed and not any_seed:
            differences["seed"] = f"seed {stored.seed}, not {wanted.seed}"
        self._renamed = [differences.pop(name) for name in functions & differences.keys()]
        if differences:
            self.file.close()
            raise self.file.refusal(f"was made with {next(iter(differences.values()))}")
        effort = {name: wanted.settings[name] for name in EFFORT_SETTINGS & wanted.settings.keys()}
        self._effort = json.dumps(effort, sort_keys=True)
        self._watches_calls = self._has_reused = False
        self._places = 0
        self._begin(len(self.file.keys("attempt")))

    def restart(self) -> None:
        """Set the stored work aside as that of an earlier attempt."""
        self.file.write("attempt", str(self.attempt + 1), {})
        self._begin(self.attempt + 1)

    def identify(self, name: str, signature: Signature) -> None:
        if name not in self.signatures:
            self.file.write("signature", name, {"values": signature[1]})
            self.signatures[name] = signature
        elif not same_signature(self.signatures[name], signature):
            raise self.file.refusal(f"was made when its {name} gave other values")

    def compare_calls(self, evaluate: Callable[..., Any], margins: Callable[..., Any]) -> None:
        self._watches_calls = True
        self._accept(self.calls.compare(evaluate, margins))

    def remember(self, value: float) -> float:
        key = f"{self.attempt}/{self._next_places(1)[0]}/{self._effort}"
        for record in self.file.read("choice", key):
            return float(record["value"])
        self.file.write("choice", key, {"value": value})
        return value

    def keep_result(self, result: Any) -> None:
        if self.calls.keeps_all and self._effort not in self.file.keys("result"):
            buffer = io.BytesIO()
            storage.write(result, buffer, zipfile.ZIP_STORED)
            self.file.write("result", self._effort, {"zip": np.frombuffer(buffer.getvalue(), "B")})

    def result(self) -> Any:
        """What a finished run with this effort gave, or None."""
        for record in self.file.read("result", self._effort):
            return storage.read(io.BytesIO(record["zip"].tobytes()))
        return None

    def perform(
        self,
        workers: Workers,
        function: Callable[..., Any],
        tasks: Sequence[Task],
        prefer: Preference,
    ) -> Iterator[tuple[int, Finished]]:
        """Each task's outcome: from the file where it has one, and else performed and stored."""
        keys = list(
            zip(self._next_places(len(tasks)), task_signatures(function, tasks), strict=True)
        )
        pending = {}
        for index, (task, key) in enumerate(zip(tasks, keys, strict=True)):
            found = self._tasks.find(*key)
            if found and self._applies(function, task, *found, self._tasks.is_last(*key)):
                yield index, found[0]
            else:
                pending[index] = task
        for index, finished in workers.perform(function, pending, prefer, self._watches_calls):
            if finished.calls:
                self.calls.keep_from_task(finished.calls, finished.seconds)
            self._tasks.keep(*keys[index], finished)
            yield index, finished

    def _applies(
        self, function: Callable[..., Any], task: Task, stored: Finished, local: bool, last: bool
    ) -> bool:
        """Test the first stored task, and the last, which is the one nearest the event."""
        is_first, self._has_reused = not self._has_reused, True
        too_slow = stored.seconds > _LONGEST_REPEAT and bool(self.signatures)
        if self._watches_calls or too_slow or not (is_first or last):
            return True
        behaviour = repeat(function, task, stored)
        if behaviour == "changed" and not local:
            # Elsewhere, rounding alone can send a path another way. Doing it all again is right
            # in either case, and needless once the first task has come out the same.
            if is_first:
                self.restart()
            return not is_first
        self._accept(behaviour)
        return True

    def _accept(self, behaviour: Behaviour) -> None:
        if behaviour == "changed":
            raise self.file.refusal(_CHANGED)
        if behaviour == "noisy" and self._renamed:
            raise self.file.refusal(f"was made with {self._renamed[0]}")

    def _begin(self, attempt: int) -> None:
        self.attempt = attempt
        self.calls, self._tasks = CallLog(self.file, attempt), TaskLog(self.file, attempt)

    def _next_places(self, count: int) -> range:
        self._places += count
        return range(self._places - count, self._places)


def function_settings(settings: Mapping[str, Any]) -> set[str]:
    """The names of the settings that are functions, with no description of their own."""
    return {
        name
        for name, value in settings.items()
        if callable(value) and not hasattr(value, "describe")
    }
