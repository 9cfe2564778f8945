"""A journal of finished tasks, from which a broken run resumes."""

import dataclasses
import io
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareevent.runtime.atomic import replacing
from rareevent.stats.result import Provenance

Output = NDArray[Any] | Mapping[str, Any]

FORMAT_VERSION = 1
_BARE_ARRAY = "_array"


class CheckpointError(ValueError):
    """The checkpoint is damaged, or belongs to another run. The file is left as it was."""


class Checkpoint:
    """An SQLite file holding a run's provenance and the output of each finished task.

    Each task is one transaction, so a kill at any moment leaves a valid file.
    """

    def __init__(
        self, path: str | os.PathLike[str], provenance: Provenance, code: str, *, any_seed: bool
    ) -> None:
        self._path = Path(path)
        if not self._path.exists():
            self._create(provenance, code)
        try:
            self._database = sqlite3.connect(self._path)
        except sqlite3.Error as error:
            raise self._refusal(f"cannot be opened ({error})") from None
        try:
            header, self._keys = self._verified_contents()
            self.provenance = self._matching_provenance(header, provenance, any_seed)
        except CheckpointError:
            self.close()
            raise
        self._code_changed = header["code"] != code

    def close(self) -> None:
        self._database.close()

    def has(self, key: int) -> bool:
        return key in self._keys

    def read(self, key: int) -> Output:
        (data,) = self._database.execute("SELECT data FROM tasks WHERE key = ?", (key,)).fetchone()
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return arrays[_BARE_ARRAY] if _BARE_ARRAY in arrays else dict(arrays)

    def replay(self, key: int, function: Callable[..., Output], task: tuple[Any, ...]) -> Output:
        """The stored output of a task, once it is clear that it answers this very task."""
        query = "SELECT arguments FROM tasks WHERE key = ?"
        if self._database.execute(query, (key,)).fetchone() != (_arguments_checksum(task),):
            raise self._refusal("holds tasks that differ from this run's")
        stored = self.read(key)
        # An edit may have mended a crash or changed the question; one repeated task tells which.
        if self._code_changed and _to_bytes(function(*task)) != _to_bytes(stored):
            raise self._refusal("was made with a function that gave other values than it does now")
        self._code_changed = False
        return stored

    def write(self, key: int, output: Output, task: tuple[Any, ...] = ()) -> None:
        data = _to_bytes(output)
        with self._database:
            row = (key, _arguments_checksum(task), zlib.crc32(data), data)
            self._database.execute("INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?)", row)
        self._keys.add(key)

    def _create(self, provenance: Provenance, code: str) -> None:
        header = json.dumps({"format": FORMAT_VERSION, "code": code} | provenance.to_dict())
        with closing(sqlite3.connect(":memory:")) as database:
            with database:
                database.execute("CREATE TABLE rareevent (header TEXT, checksum INTEGER)")
                database.execute(
                    "CREATE TABLE tasks"
                    " (key INTEGER PRIMARY KEY, arguments INTEGER, checksum INTEGER, data BLOB)"
                )
                row = (header, zlib.crc32(header.encode()))
                database.execute("INSERT INTO rareevent VALUES (?, ?)", row)
            with replacing(self._path) as file:
                file.write(database.serialize())

    def _verified_contents(self) -> tuple[dict[str, Any], set[int]]:
        try:
            [(header, checksum)] = self._database.execute("SELECT * FROM rareevent")
            rows = self._database.execute("SELECT key, checksum, data FROM tasks")
            intact = {key: zlib.crc32(data) == expected for key, expected, data in rows}
            if zlib.crc32(header.encode()) != checksum or not all(intact.values()):
                raise ValueError("a checksum does not match")
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise self._refusal(f"is damaged or is not a checkpoint ({error})") from None
        return json.loads(header), set(intact)

    def _matching_provenance(
        self, header: dict[str, Any], wanted: Provenance, any_seed: bool
    ) -> Provenance:
        if any_seed:
            wanted = dataclasses.replace(wanted, seed=header["seed"])
        stored = header | header["settings"]
        now = {"format": FORMAT_VERSION} | wanted.to_dict() | wanted.settings
        for name in [*now, *stored]:
            before, after = json.dumps(stored.get(name)), json.dumps(now.get(name))
            if name not in ("settings", "code") and before != after:
                raise self._refusal(f"was made with {name} {before:.200}, not {after:.200}")
        return wanted

    def _refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"checkpoint {self._path} {reason}. It is untouched; to start afresh use another path."
        )


def _to_bytes(output: Output) -> bytes:
    arrays = output if isinstance(output, Mapping) else {_BARE_ARRAY: output}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _arguments_checksum(task: tuple[Any, ...]) -> int:
    """A checksum of a task's array arguments: a resumed run must ask about the same points."""
    arrays = [item for item in task if isinstance(item, np.ndarray) and not item.dtype.hasobject]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))
