"""The checkpoint file: an SQLite database of records that only ever grows."""

import json
import math
import sqlite3
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareevent.runtime.atomic import PathLike, replacing

Record = dict[str, NDArray[Any]]

FORMAT_VERSION = 2
_MAGIC = b"SQLite format 3\0"
# A commit waits for the disk. Work that took this many times longer is worth one at once.
_WORK_FOR_A_COMMIT = 20
_LONGEST_AT_RISK = 0.25  # seconds
_READER_PATIENCE_MS = 60_000
_CAUSES = {
    "SQLITE_BUSY": "is in use by another run",
    "SQLITE_LOCKED": "is in use by another run",
    "SQLITE_FULL": "cannot grow, since its disk is full",
    "SQLITE_READONLY": "cannot be written, since it or its folder is read-only",
    "SQLITE_CANTOPEN": "cannot be opened",
    "SQLITE_IOERR": "cannot be read or written, since its disk reports an error or a size limit",
    "SQLITE_TOOBIG": "cannot hold a task of over 1 GB",
}


class CheckpointError(ValueError):
    """The checkpoint is unusable, or belongs to another run. What it held is left as it was."""


class Checkpoint:
    """A header, and records of arrays that are found by their kind and key.

    With a ``header`` the file is created if need be, and locked against other runs. Without one
    it is only read. A kill at any moment leaves a valid file.
    """

    def __init__(self, path: PathLike, header: Mapping[str, Any] | None = None) -> None:
        self._path = Path(path)
        self._ids: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._committed, self._commit_seconds = -math.inf, 0.0
        with self._named_errors():
            if header is not None and not self._path.exists():
                self._create(header)
            address = f"{self._path.resolve().as_uri()}?mode=rw"
            self._database = sqlite3.connect(address, timeout=0, isolation_level=None, uri=True)
        try:
            with self._named_errors():
                if header is not None:
                    self._database.execute("BEGIN IMMEDIATE")
                self._database.execute(f"PRAGMA busy_timeout = {_READER_PATIENCE_MS}")
                self.header = self._verified_header()
                self._index_records()
        except CheckpointError:
            self._database.close()
            raise

    def close(self) -> None:
        with closing(self._database), self._named_errors():
            self._database.commit()

    def keys(self, kind: str) -> list[str]:
        """In the order of their first records."""
        return list(self._ids[kind])

    def read(self, kind: str, key: str | None = None) -> Iterator[Record]:
        """The records under one key, or all of a kind."""
        keys = self.keys(kind) if key is None else [key]
        for row in [row for each in keys for row in self._ids[kind].get(each, ())]:
            with self._named_errors():
                [(data,)] = self._database.execute("SELECT data FROM records WHERE id = ?", (row,))
            yield _unpacked(data)

    def write(self, kind: str, key: str, record: Mapping[str, Any], seconds: float = 0.0) -> None:
        """Add a record, whose contents took ``seconds`` to compute."""
        data = _packed(record)
        with self._named_errors():
            row = kind, key, _checksum(kind, key, data), data
            added = self._database.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?)", row)
            self._ids[kind][key].append(added.lastrowid or 0)
            started = time.perf_counter()
            at_risk = max(started - self._committed, seconds)
            if at_risk > min(_WORK_FOR_A_COMMIT * self._commit_seconds, _LONGEST_AT_RISK):
                self._database.commit()
                self._database.execute("BEGIN IMMEDIATE")
                self._committed = time.perf_counter()
                self._commit_seconds = self._committed - started

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"checkpoint {self._path} {reason}. It is untouched; to start afresh use another path."
        )

    def _create(self, header: Mapping[str, Any]) -> None:
        text = json.dumps({"format": FORMAT_VERSION, **header})
        with closing(sqlite3.connect(":memory:")) as database:
            with database:
                database.execute("CREATE TABLE rareevent (header TEXT, checksum INTEGER)")
                database.execute(
                    "CREATE TABLE records"
                    " (id INTEGER PRIMARY KEY, kind TEXT, key TEXT, checksum INTEGER, data BLOB)"
                )
                row = (text, zlib.crc32(text.encode()))
                database.execute("INSERT INTO rareevent VALUES (?, ?)", row)
            with replacing(self._path) as file:
                file.write(database.serialize())

    def _verified_header(self) -> dict[str, Any]:
        [(text, checksum)] = self._database.execute("SELECT * FROM rareevent")
        if zlib.crc32(text.encode()) != checksum:
            raise ValueError("a checksum does not match")
        header = json.loads(text)
        if header["format"] == 1:
            raise self.refusal(
                f"is in format 1, from rareevent {header['version']}. It holds no points, so only "
                "that version can resume it"
            )
        if header["format"] > FORMAT_VERSION:
            raise self.refusal(f"was made by rareevent {header['version']}; upgrade to read it")
        return header

    def _index_records(self) -> None:
        for row, kind, key, checksum, data in self._database.execute("SELECT * FROM records"):
            if _checksum(kind, key, data) != checksum:
                raise ValueError("a checksum does not match")
            self._ids[kind][key].append(row)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except CheckpointError:
            raise
        except OSError as error:
            message = f"checkpoint {self._path} cannot be written: {error.strerror}."
            raise CheckpointError(message) from None
        except (sqlite3.Error, ValueError, TypeError, AttributeError) as error:
            code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
            if cause := _CAUSES.get(code):
                message = f"checkpoint {self._path} {cause}. What it held is safe."
                raise CheckpointError(message) from None
            raise self.refusal(f"is damaged or is not a checkpoint ({error})") from None


def is_database(path: PathLike) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _packed(record: Mapping[str, Any]) -> bytes:
    """A line of JSON with each array's name, type and shape, then their bytes in C order.

    ``np.savez`` takes ten times as long over a small record, and a run can have thousands.
    """
    arrays = {name: np.asarray(value) for name, value in record.items()}
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError("a checkpoint holds arrays of numbers or text, not of Python objects")
    layout = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()])
    return b"".join([layout.encode(), b"\n", *(array.tobytes() for array in arrays.values())])


def _unpacked(data: bytes) -> Record:
    record, offset = {}, data.index(b"\n") + 1
    for name, dtype, shape in json.loads(data[:offset]):
        record[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape).copy()
        offset += record[name].nbytes
    return record


def _checksum(kind: str, key: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(f"{kind} {key}".encode()))
