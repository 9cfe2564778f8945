"""Reading lists of prompts and phrases, from text, JSON Lines, JSON and tables."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Where an entry stands, for a message, and the entry: a value, or a record of named fields.
Entries = Iterator[tuple[str, Any]]

_FORMATS = ".txt, .jsonl, .json, .csv or .tsv"


def read_prompts(path: Path) -> list[Any]:
    """Text, token ids or chat messages. A record's ``system`` field becomes a system message."""
    prompts = []
    for place, entry in _entries(path, ("prompt", "text")):
        prompt = _field(place, entry, ("prompt", "messages", "text"))
        if not isinstance(prompt, str | list):
            raise ValueError(f"{place}: expected text, token ids or chat messages, got {prompt!r}")
        if isinstance(entry, dict) and entry.get("system"):
            turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            prompt = [{"role": "system", "content": entry["system"]}, *turns]
        prompts.append(prompt)
    return prompts


def read_phrases(path: Path) -> list[str]:
    phrases = []
    for place, entry in _entries(path, ("phrase", "text")):
        phrase = _field(place, entry, ("phrase", "text"))
        if not isinstance(phrase, str) or not phrase:
            raise ValueError(f"{place}: expected a phrase, got {phrase!r}")
        phrases.append(phrase)
    return phrases


def _entries(path: Path, columns: tuple[str, ...]) -> list[tuple[str, Any]]:
    match path.suffix.lower():
        case "" | ".txt" | ".text":
            entries = _plain_lines(path)
        case ".jsonl" | ".ndjson":
            entries = ((place, _parsed(place, line)) for place, line in _lines(path, _text(path)))
        case ".json":
            entries = _json_items(path)
        case ".csv" | ".tsv":
            entries = _table_rows(path, columns)
        case suffix:
            raise ValueError(f"{path}: {suffix} files cannot be read; save it as {_FORMATS}")
    if not (listed := list(entries)):
        raise ValueError(f"{path} is empty")
    return listed


def _field(place: str, entry: Any, keys: tuple[str, ...]) -> Any:
    if not isinstance(entry, dict):
        return entry
    present = [key for key in keys if entry.get(key) is not None]
    if len(present) != 1:
        raise ValueError(f"{place}: expected exactly one of the keys {keys}, found {list(entry)}")
    return entry[present[0]]


def _text(path: Path) -> str:
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not Unicode text ({error}); save it as UTF-8") from None
    # Files joined end to end have byte-order marks inside.
    return io.StringIO(text, newline=None).read().replace("\n\ufeff", "\n")


def _lines(path: Path, text: str) -> Entries:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def _parsed(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        cause = f"{error.msg}, {line}column {error.colno}"
        raise ValueError(f"{place}: not valid JSON ({cause})") from None


def _plain_lines(path: Path) -> Entries:
    text = _text(path)
    lines = list(_lines(path, text))
    if text.startswith("{\\rtf"):
        raise ValueError(f"{path} holds rich text (RTF); save it as plain text")
    if _is_json_container(text) or (lines and all(_is_json_container(line) for _, line in lines)):
        raise ValueError(
            f"{path} looks like JSON. Give plain text with one entry a line, or a name that ends "
            "in .jsonl or .json"
        )
    return iter(lines)


def _is_json_container(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list | dict)
    except json.JSONDecodeError:
        return False


def _json_items(path: Path) -> Entries:
    items = _parsed(str(path), _text(path))
    if isinstance(items, dict) and len(items) == 1 and "messages" not in items:
        [items] = items.values()  # as in {"prompts": [...]}
    for number, item in enumerate(items if isinstance(items, list) else [items], 1):
        yield f"{path}, item {number}", item


def _table_rows(path: Path, columns: tuple[str, ...]) -> Entries:
    """The rows under a header that names one of ``columns``, whichever separator shows that."""
    text = _text(path)
    for separator in "\t" if path.suffix.lower() == ".tsv" else ",;\t":
        first: list[str] = next(
            (row for _, row in _filled_rows(path, text, separator, strict=False)), []
        )
        header = [cell.lower().removesuffix("s") for cell in first]
        if named := [name for name in header if name in columns]:
            break
    if len(named) != 1:
        raise ValueError(
            f"{path}: its first row must be a header with exactly one column named "
            f"{' or '.join(columns)}, but is {text.lstrip().partition(chr(10))[0]!r:.200}"
        )
    for place, cells in list(_filled_rows(path, text, separator, strict=True))[1:]:
        if any(cells[len(header) :]):
            raise ValueError(f"{place}: more cells than the header has; put the text in quotes")
        record = dict(zip(header, cells, strict=False))
        if not record.get(named[0]):
            raise ValueError(f"{place}: the {named[0]} is empty")
        if [cell.lower() for cell in cells] != [cell.lower() for cell in first]:  # joined files
            yield place, {name: record[name] for name in (named[0], "system") if name in record}


def _filled_rows(path: Path, text: str, separator: str, strict: bool) -> Entries:
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, strict=strict, skipinitialspace=True
    )
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {reader.line_num}", cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: not a valid row ({error})") from None
