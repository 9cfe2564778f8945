"""Saving and loading results: a zip of one JSON document and its arrays, with no pickle."""

import json
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from rareevent.runtime.atomic import replacing
from rareevent.runtime.run import VERSION, PathLike
from rareevent.stats.result import Result
from rareevent.stats.status import Status

FORMAT_VERSION = 1
_DOCUMENT = "result.json"


def save(result: Any, path: PathLike) -> None:
    """Write a result, or a list or dict of results, to ``path``. The write is atomic."""
    with replacing(Path(path)) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        document = {"format": FORMAT_VERSION, "version": VERSION, "data": _encode(result, archive)}
        archive.writestr(_DOCUMENT, json.dumps(document))


def load(path: PathLike) -> Any:
    """Read back what ``save`` wrote. Results of ``rareevent.lm`` need the ``lm`` extra."""
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] <= FORMAT_VERSION:
                return _decode(document["data"], archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged or is not a saved result ({error})") from error
    raise ValueError(f"{path} was saved by rareevent {document['version']}; upgrade to read it")


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case Status():
            return {"status": value.value}
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item, archive) for item in value]
        case tuple():
            return {"tuple": _encode(list(value), archive)}
        case dict():
            return {"dict": _encode([list(pair) for pair in value.items()], archive)}
        case np.ndarray():
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
            return {"array": name}
        case Result():
            kind = type(value)
            return {
                "result": kind.__name__,
                "needs_lm": kind.__module__.startswith("rareevent.lm."),
                "fields": {name: _encode(item, archive) for name, item in value.fields().items()},
            }
    raise TypeError(f"cannot save a {type(value).__name__}; save takes rareevent's results")


def _decode(data: Any, archive: zipfile.ZipFile) -> Any:
    match data:
        case list():
            return [_decode(item, archive) for item in data]
        case {"status": status}:
            return Status(status)
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"array": name}:
            with archive.open(name) as member:
                return np.load(member, allow_pickle=False)
        case {"result": kind, "needs_lm": needs_lm, "fields": fields}:
            # A class joins Result.kinds when its module is first imported.
            import_module("rareevent.lm" if needs_lm else "rareevent._api")
            return Result.kinds[kind](**{name: _decode(fields[name], archive) for name in fields})
    return data
