"""Reading the files that users bring: prompts, phrases and Python problems."""

import io
import json
import runpy
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def read_prompts(path: Path) -> list[Any]:
    """One prompt a line. In JSON Lines: text, token ids or chat messages, bare or in an object."""
    prompts = []
    for place, entry in _entries(path, ("prompt", "messages", "text")):
        if not isinstance(entry, str | list):
            raise ValueError(f"{place}: expected text, token ids or chat messages, got {entry!r}")
        prompts.append(entry)
    return prompts


def read_phrases(path: Path) -> list[str]:
    """One phrase a line. In JSON Lines: a string, bare or in an object."""
    phrases = []
    for place, entry in _entries(path, ("phrase", "text")):
        if not isinstance(entry, str) or not entry:
            raise ValueError(f"{place}: expected a phrase, got {entry!r}")
        phrases.append(entry)
    return phrases


def _entries(path: Path, keys: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    lines = _nonblank_lines(path)
    if not lines:
        raise ValueError(f"{path} is empty")
    is_json_lines = path.suffix.lower() in _JSON_LINES_SUFFIXES
    if not is_json_lines and (path.suffix.lower() in (".json", ".csv") or _all_objects(lines)):
        raise ValueError(
            f"{path} looks like structured data. Give plain text with one entry a line,"
            " or JSON Lines in a file whose name ends in .jsonl"
        )
    for number, line in lines:
        place = f"{path}, line {number}"
        yield place, _json_entry(place, line, keys) if is_json_lines else line


def _nonblank_lines(path: Path) -> list[tuple[int, str]]:
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not Unicode text ({error}); save it as UTF-8") from None
    # Files joined end to end have byte-order marks inside.
    lines = (line.lstrip("\ufeff").strip() for line in io.StringIO(text, newline=None))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def _all_objects(lines: list[tuple[int, str]]) -> bool:
    return all(line.startswith('{"') and line.endswith("}") for _, line in lines)


def _json_entry(place: str, line: str, keys: tuple[str, ...]) -> Any:
    try:
        entry = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"{place}: not valid JSON ({error.msg}, column {error.colno})") from None
    if not isinstance(entry, dict):
        return entry
    present = [key for key in keys if entry.get(key) is not None]
    if len(present) != 1:
        raise ValueError(f"{place}: expected exactly one of the keys {keys}, found {list(entry)}")
    return entry[present[0]]


class Script:
    """The names that a user's Python file defines. Reading it runs it."""

    files_read: ClassVar[set[str]] = set()  # for pointing at the user's line in an error

    def __init__(self, path: Path) -> None:
        if path.suffix != ".py":
            raise ValueError(f"{path} is not a Python file; its name must end in .py")
        self._path, file = path, path.resolve()
        self.files_read.add(str(file))
        sys.path.append(str(file.parent))  # it may import its neighbours
        # Numba's cache needs a real import, which a file with a taken name (queue.py) cannot have.
        spec = None if "." in file.stem else find_spec(file.stem)
        if spec is not None and spec.origin == str(file):
            self._names = vars(import_module(file.stem))
        else:
            self._names = runpy.run_path(str(file))

    def required(self, name: str) -> Any:
        if name not in self._names:
            raise ValueError(f"{self._path} must define `{name}`")
        return self._names[name]

    def optional(self, *names: str, **overrides: Any) -> dict[str, Any]:
        """Those of the names and overrides that it defines. An override wins unless it is None."""
        found = {name: self._names[name] for name in (*names, *overrides) if name in self._names}
        return found | {name: value for name, value in overrides.items() if value is not None}
