"""Saving and loading results: a zip of one JSON document and its arrays, with no pickle."""

import io
import json
import zipfile
import zlib
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rareevent.runtime.atomic import PathLike, replacing
from rareevent.runtime.checkpoint import is_database
from rareevent.stats.result import Result, user_tag
from rareevent.stats.status import Status

VERSION = version("rareevent")
FORMAT_VERSION = 2
_DOCUMENT = "result.json"
# All that zipfile and its decompressors raise for one flipped bit or another.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)


class _UnknownResultError(ImportError):
    """The file is sound, but this program cannot build what it holds."""


def save(result: Any, path: PathLike) -> None:
    """Write a result, or a list or dict of results, to ``path``. The write is atomic."""
    if is_database(path):
        raise ValueError(f"{path} is a checkpoint or another database; save to another path")
    with replacing(path) as file:
        write(result, file)


def load(path: PathLike) -> Any:
    """Read back what ``save`` wrote. Results of ``rareevent.lm`` need the ``lm`` extra."""
    with Path(path).open("rb") as file:
        try:
            return read(file)
        except _UnknownResultError as error:
            raise ValueError(f"{path} {error}") from None
        except (*_DAMAGE, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged or is not a saved result ({error})") from error


def write(result: Any, file: BinaryIO, compression: int = zipfile.ZIP_DEFLATED) -> None:
    with zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
        document = {"format": FORMAT_VERSION, "version": VERSION, "data": _encode(result, archive)}
        archive.writestr(_DOCUMENT, json.dumps(document))


def read(file: BinaryIO) -> Any:
    with zipfile.ZipFile(file) as archive:
        document = json.loads(archive.read(_DOCUMENT))
        if document["format"] > FORMAT_VERSION:
            message = f"was saved by rareevent {document['version']}; upgrade to read it"
            raise _UnknownResultError(message)
        return _decode(document["data"], archive, document["format"])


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
            return {
                "result": value.tag,
                "needs_lm": type(value).__module__.startswith("rareevent.lm."),
                "fields": {name: _encode(item, archive) for name, item in value.fields().items()},
            }
    raise TypeError(
        f"cannot save a {type(value).__name__}; save takes rareevent's results, arrays, numbers "
        "and text, and lists or dicts of them. Of completions, save .texts or .tokens"
    )


def _decode(data: Any, archive: zipfile.ZipFile, saved_format: int) -> Any:
    def decode(part: Any) -> Any:
        return _decode(part, archive, saved_format)

    match data:
        case list():
            return [decode(item) for item in data]
        case {"status": status}:
            return Status(status)
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": pairs}:
            return dict(decode(pairs))
        case {"array": name}:
            # Read whole, so that its checksum is tested before its header is believed.
            return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        case {"result": tag, "needs_lm": needs_lm, "fields": stored}:
            kind = _result_class(tag, needs_lm)
            fields = {name: decode(item) for name, item in stored.items()}
            if saved_format < FORMAT_VERSION:
                fields = kind.upgraded(fields, saved_format)
            return kind(**fields)
    return data


def _result_class(tag: str, needs_lm: bool) -> type[Result]:
    # A class joins Result.by_tag when its module is first imported.
    import_module("rareevent.lm" if needs_lm else "rareevent._api")
    # Format 1 held a user's class under its bare name.
    if kind := Result.by_tag.get(tag) or Result.by_tag.get(user_tag(tag)):
        return kind
    raise _UnknownResultError(f"holds a {tag}; define that class before loading it")
