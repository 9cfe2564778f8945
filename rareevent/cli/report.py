"""A command's answers as a table or as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result, plain, printable

# Raw samples would bury the answer. --save keeps them.
_BULKY_FIELDS = (
    "tail_sample",
    "samples",
    "replicates",
    "paths",
    "traces",
    "laws",
    "evaluations",
    "failing_runs",
)
_HEADINGS = ("value", "error", "95% interval", "work", "status", "question")


def all_reliable(answers: Mapping[str, Result]) -> bool:
    return all(np.all(getattr(result, "reliable", True)) for result in answers.values())


def as_text(answers: Mapping[str, Result]) -> str:
    """A table of several estimates; otherwise each result's full summary."""
    estimates = {label: item for label, item in answers.items() if isinstance(item, Estimate)}
    if 1 < len(estimates) == len(answers):
        text = _table(estimates)
    else:
        text = "\n\n".join(f"{label}\n{result.summary()}" for label, result in answers.items())
    return printable(text)


def _table(estimates: Mapping[str, Estimate]) -> str:
    rows = [_HEADINGS, *(_row(label, estimate) for label, estimate in estimates.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    notes = (f"{each.status}: {each.message}" for each in estimates.values() if each.message)
    remarks = (line for each in estimates.values() for line in each.remark_lines())
    return "\n".join([*lines, *dict.fromkeys(notes), *dict.fromkeys(remarks)])


def _row(label: str, estimate: Estimate) -> tuple[str, ...]:
    return (
        estimate.value_text(),
        estimate.error_text(),
        estimate.interval_text(),
        f"{estimate.work:,.0f} {estimate.work_unit}" if estimate.work else "",
        f"{'' if estimate.reliable else 'UNRELIABLE, '}{estimate.status}",
        label,  # last, since wide scripts would push later columns out of line
    )


def as_json(answers: Mapping[str, Result]) -> str:
    results = [{"question": label} | _fields(result) for label, result in answers.items()]
    return json.dumps(_strict({"reliable": all_reliable(answers), "results": results}), indent=1)


def _fields(result: Result) -> dict[str, Any]:
    kept = {
        name: value
        for name, value in result.fields().items()
        if name not in _BULKY_FIELDS or isinstance(value, int)
    }
    readings: dict[str, Any] = getattr(result, "readings", dict)()
    return plain(readings | {"reliable": getattr(result, "reliable", True)} | kept)


def _strict(data: Any) -> Any:
    """JSON has no word for infinity or NaN: they become "Infinity", "-Infinity" and null."""
    match data:
        case dict():
            return {key: _strict(item) for key, item in data.items()}
        case list():
            return [_strict(item) for item in data]
        case float() if not math.isfinite(data):
            return None if math.isnan(data) else json.dumps(data)
    return data
