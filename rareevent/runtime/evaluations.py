"""The points at which the user's function was called, kept with its values."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.runtime.atomic import PathLike
from rareevent.runtime.checkpoint import Checkpoint, Record
from rareevent.stats.provenance import agree, typical_spread
from rareevent.stats.result import Result

Behaviour = Literal["same", "noisy", "changed"]

_KIND = "calls"
# Storing may take a fraction of a second, and beyond that a tenth of the function's own time.
_FREE_FLOATS = 4_000_000
_FLOATS_A_SECOND = 3_000_000
_WITNESS_ROWS = 8
_NARROW = 4  # so few columns of values are always kept
_SAME_POINT = 1e-7  # of an input's spread
_FEWEST_REPEATS, _MOST_REPEATS, _REPEAT_SECONDS = 3, 200, 0.1
_CANDIDATES = 1_000
_FALSE_ALARM_RATE = 1e-6


class DivergedError(Exception):
    """The resumed run asks about other points than the stored one did."""


@dataclass(frozen=True, kw_only=True)
class Evaluations(Result, tag="Evaluations"):
    """Calls of a function, in the order in which they were made. A failed run is NaN."""

    points: Floats  # (calls, inputs), in the user's units
    outputs: Floats  # (calls, columns): a column for each function or response

    @classmethod
    def of_records(cls, records: Iterable[Record]) -> Self:
        parts = [(record["points"], record["values"][record["with_points"]]) for record in records]
        if not parts:
            return cls(points=np.empty((0, 0)), outputs=np.empty((0, 1)))
        points, outputs = map(np.concatenate, zip(*parts, strict=True))
        return cls(points=points, outputs=outputs)

    @property
    def values(self) -> Floats:
        """``outputs`` as the function returns them: (calls,) where there is one column."""
        return self.outputs[:, 0] if self.outputs.shape[1] == 1 else self.outputs

    def __len__(self) -> int:
        return len(self.points)


def load_evaluations(checkpoint: PathLike) -> Evaluations:
    """The points and values that a checkpoint holds, also while its run is going on.

    That is every call, unless the function is so cheap that storing its points would slow the run.
    """
    with closing(Checkpoint(checkpoint)) as file:
        return Evaluations.of_records(file.read(_KIND))


class CallLog:
    """The calls of one run in its checkpoint.

    A *request* is one array of points that the estimator asks about. A run that resumes makes the
    same requests in the same order, and is given the stored values. An *attempt* is a fresh start
    on other random numbers, for which all earlier calls are training data.
    """

    def __init__(self, file: Checkpoint, attempt: int) -> None:
        self.keeps_all = True
        self._file, self._attempt = file, attempt
        self._request = -1
        self._allowance = float(_FREE_FLOATS)
        self._spread: Floats | float = 0.0

    def earlier(self) -> Evaluations:
        """The calls of earlier attempts."""
        keys = [key for key in self._file.keys(_KIND) if int(key.split("/")[0]) < self._attempt]
        return Evaluations.of_records(each for key in keys for each in self._file.read(_KIND, key))

    def recall(self, points: Floats) -> list[tuple[Ints, Floats, float]]:
        """Begin the next request. Gives the stored parts of it: rows, values and seconds."""
        self._request += 1
        self._spread = np.maximum(self._spread, np.ptp(points[:_CANDIDATES], axis=0))
        parts = []
        for record in self._file.read(_KIND, f"{self._attempt}/{self._request}"):
            if record["request_size"] != len(points):
                raise DivergedError
            asked, slack = points[record["rows"][record["with_points"]]], _SAME_POINT * self._spread
            if not np.allclose(asked, record["points"], rtol=1e-12, atol=slack, equal_nan=True):
                raise DivergedError
            self._afford(record["calls"] * (points.shape[1] + record["values"].shape[1]), record)
            parts.append((record["rows"], record["values"], float(record["seconds"])))
        return parts

    def keep(self, request: Floats, rows: Ints, values: Floats, seconds: float) -> None:
        """Store the values at some rows of the current request."""
        record = self._record(request[rows], rows, values, seconds)
        key = f"{self._attempt}/{self._request}"
        self._file.write(_KIND, key, record | {"request_size": len(request)}, seconds)

    def keep_from_task(self, calls: list[tuple[Floats, Floats]], seconds: float) -> None:
        points, values = map(np.concatenate, zip(*calls, strict=True))
        record = self._record(points, np.arange(len(points)), values, seconds)
        self._file.write(_KIND, f"{self._attempt}/task", record)

    def compare(
        self, evaluate: Callable[[Floats], Floats], margins: Callable[[Floats], Floats]
    ) -> Behaviour:
        """Call the function again at stored points: three if it is slow, hundreds if it is cheap.

        ``margins`` says of rows of values how far each is inside the event.
        """
        records = list(self._file.read(_KIND))
        stored = Evaluations.of_records(records)
        usable = np.flatnonzero(~np.isnan(stored.outputs).any(axis=1))
        if not len(usable):
            return "same"
        pace = sum(each["seconds"] for each in records) / sum(each["calls"] for each in records)
        count = int(np.clip(_REPEAT_SECONDS / max(pace, 1e-9), _FEWEST_REPEATS, _MOST_REPEATS))
        rows = usable[_telling_rows(stored.points[usable], margins(stored.outputs[usable]), count)]
        spread = typical_spread(stored.outputs[usable[:: 1 + len(usable) // _CANDIDATES]])
        points, before = stored.points[rows], stored.outputs[rows]
        if count > _FEWEST_REPEATS:
            return _behaviour(evaluate, points, before, spread, every_row=True)
        # A slow function's last call is held back, to ask twice about a point that differs.
        behaviour = _behaviour(evaluate, points[:2], before[:2], spread, every_row=False)
        if behaviour != "same" or len(points) < _FEWEST_REPEATS:
            return behaviour
        return _behaviour(evaluate, points[2:], before[2:], spread, every_row=False)

    def _record(self, points: Floats, rows: Ints, values: Floats, seconds: float) -> Record:
        cost = {"calls": np.asarray(len(rows)), "seconds": np.asarray(seconds)}
        chosen = np.arange(len(rows))
        if not self._afford(points.size + values.size, cost):
            chosen = chosen[:: -(-len(rows) // _WITNESS_ROWS)]
        points = points[chosen]
        if values.shape[1] > _NARROW:
            rows, values, chosen = rows[chosen], values[chosen], np.arange(len(chosen))
        indices = {"rows": rows.astype(np.int32), "with_points": chosen.astype(np.int32)}
        return cost | indices | {"points": points, "values": values}

    def _afford(self, floats: int | Ints, cost: Record) -> bool:
        self._allowance += _FLOATS_A_SECOND * float(cost["seconds"])
        affordable = bool(floats <= self._allowance)
        self._allowance -= affordable * int(floats)
        self.keeps_all &= affordable
        return affordable


def _telling_rows(points: Floats, margins: Floats, count: int) -> Ints:
    """Rows on both sides of the threshold and as far apart as can be, then some from all over."""
    nearest = np.lexsort((-np.arange(len(margins)), np.abs(margins)))
    share = min(max(len(margins) // 10, count), _CANDIDATES)
    sides = [nearest[(margins[nearest] >= 0) == inside][:share] for inside in (True, False)]
    pool = np.concatenate(sides)
    scaled = np.nan_to_num(points[pool]) / (np.nan_to_num(points[pool].std(axis=0)) + 1e-300)
    is_inside, distances = np.arange(len(pool)) < len(sides[0]), np.full(len(pool), np.inf)
    chosen = []
    for turn in range(min(max(count // 2, _FEWEST_REPEATS), len(pool))):
        on_side = is_inside == (turn % 2 == 0)
        chosen.append(np.argmax(np.where(on_side | ~on_side.any(), distances, -1)))
        distances = np.minimum(distances, ((scaled - scaled[chosen[-1]]) ** 2).sum(axis=1))
    all_over = np.linspace(0, len(margins) - 1, min(count, len(margins)) - len(chosen))
    return np.append(pool[chosen], all_over.astype(np.int64))


def _behaviour(
    evaluate: Callable[[Floats], Floats],
    points: Floats,
    before: Floats,
    spread: Floats,
    every_row: bool,
) -> Behaviour:
    """Whether the function gives its stored values, and if not whether noise explains that."""
    now = evaluate(points)
    if now.shape != before.shape:
        return "changed"
    differing = np.flatnonzero(~agree(before, now, spread).all(axis=1))
    if not len(differing):
        return "same"
    # In reverse, since noise that a function seeds itself goes by the row's place.
    rows = np.arange(len(points))[::-1] if every_row else differing[-1:]
    before, now, again = before[rows], now[rows], evaluate(points[rows])
    if agree(now, again, spread).all():
        return "changed"
    # With noise alone, a fresh value is as likely nearer the stored one as another fresh one.
    with np.errstate(invalid="ignore"):
        gaps = np.abs(now - before).sum(axis=1) - np.abs(now - again).sum(axis=1)
    farther, nearer = int((gaps > 0).sum()), int((gaps < 0).sum())
    is_chance = special.bdtrc(farther - 1, farther + nearer, 0.5) > _FALSE_ALARM_RATE
    return "noisy" if is_chance or not farther else "changed"
