"""Calls that the user has already paid for."""

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.runtime.checkpoint import is_database
from rareevent.runtime.evaluations import Evaluations, load_evaluations
from rareevent.runtime.storage import load
from rareevent.static.labels import label_order, read_table
from rareevent.stats.result import Result


def given_evaluations(given: Any, names: Sequence[str], columns: int | None) -> Evaluations:
    """From a pair of points and values, a result, the path of a file, or a list of these.

    ``columns`` is the number of values at each point, where that is known.
    """
    parts = [(points, outputs) for points, outputs in _parts(given, names) if len(points)]
    for points, outputs in parts:
        if points.shape[1] != len(names):
            raise ValueError(
                f"evaluations= has points of {points.shape[1]} inputs, but there are {len(names)}"
            )
        if outputs.shape[1] != (columns := columns or outputs.shape[1]):
            raise ValueError(
                f"evaluations= has {outputs.shape[1]} values at each point, but the score has "
                f"{columns}: one for each of its functions, in the order of their first use"
            )
    if not parts:
        return Evaluations(points=np.empty((0, len(names))), outputs=np.empty((0, columns or 1)))
    points, outputs = map(np.concatenate, zip(*parts, strict=True))
    return Evaluations(points=points, outputs=outputs)


def _parts(given: Any, names: Sequence[str]) -> list[tuple[Floats, Floats]]:
    match given:
        case None:
            return []
        case str() | os.PathLike() if Path(given).suffix.lower() == ".csv":
            return [_from_csv(Path(given), names)]
        case str() | os.PathLike():
            return _parts(load_evaluations(given) if is_database(given) else load(given), names)
        case Evaluations():
            return [(given.points, given.outputs)]
        case Result():
            if (kept := getattr(given, "evaluations", None)) is None:
                raise ValueError(
                    "this result kept no calls, as large runs do not; give its checkpoint"
                )
            labels = given.fields()["names"]
            # Inputs that were never named can only go by their places.
            is_named = not any(each[0] == "x0" for each in (labels, names))
            return [(_in_order(kept.points, labels if is_named else None, names), kept.outputs)]
        case Mapping() if any(
            hasattr(each, "evaluations") for each in given.values()
        ):  # what a command saves: its answers by label
            return _parts([each for each in given.values() if hasattr(each, "evaluations")], names)
        case [points, values] if not isinstance(points, Result | str | os.PathLike) and not (
            isinstance(given, list) and isinstance(points, tuple)
        ):
            return [_from_arrays(points, values, names)]
        case [*several]:
            return [part for each in several for part in _parts(each, names)]
    raise TypeError(
        "evaluations= must be a pair (points, values), an earlier result, or the path of a "
        f"checkpoint, a saved result or a .csv table; got {type(given).__name__}"
    )


def _from_csv(path: Path, names: Sequence[str]) -> tuple[Floats, Floats]:
    """A column for each input, by name; the others are values. An empty cell is a failed run."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [[cell.strip() for cell in row] for row in csv.reader(file) if row] or [[]]
    if not set(names) < set(header) or len(set(header)) < len(header):
        raise ValueError(
            f"{path} needs a heading for each of {list(names)} and for the score, but has {header}"
        )
    table = read_table([[cell or "nan" for cell in row] for row in rows], str(path))[0]
    if rows and table.shape[1] != len(header):
        raise ValueError(f"{path} has {len(header)} headings, but rows of {table.shape[1]} cells")
    table, columns = table.reshape(-1, len(header)), [header.index(name) for name in names]
    return table[:, columns], np.delete(table, columns, axis=1)


def _from_arrays(given_points: Any, values: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    points, labels = read_table(given_points, "the points of evaluations=")
    outputs = read_table(values, "the values of evaluations=")[0]
    points = points[:, None] if points.ndim == 1 == len(names) else points
    if points.ndim != 2 or outputs.ndim not in (1, 2) or len(points) != len(outputs):
        raise ValueError(
            f"evaluations= needs points of shape (n, {len(names)}) and n values, got "
            f"{points.shape} and {outputs.shape}"
        )
    if all(hasattr(each, "iloc") for each in (given_points, values)):
        rows = [list(map(str, each.index)) for each in (values, given_points)]
        if rows[0] != rows[1]:
            outputs = outputs[label_order(rows[0], rows[1], "the values of evaluations=")]
    return _in_order(points, labels, names), outputs if outputs.ndim == 2 else outputs[:, None]


def _in_order(points: Floats, labels: Sequence[str] | None, names: Sequence[str]) -> Floats:
    if labels is None:
        return points
    return points[:, label_order(labels, names, "the points of evaluations=")]
