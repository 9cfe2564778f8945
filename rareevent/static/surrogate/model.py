"""A surrogate of the whole event: a Gaussian process for each member, and one for failed runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.static.surrogate.forms import Form, fit_form
from rareevent.static.surrogate.gaussian_process import Posterior
from rareevent.static.surrogate.transforms import Features

_MOST_SEPARATE = 6  # more members than this share one kernel
_MOST_MEMBERS = 500
_CHUNK_ROWS = 512  # keeps the kernel's arrays in cache


@dataclass(frozen=True)
class Calls:
    """Normal points, with the true responses there."""

    points: Floats
    responses: Floats

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> "Calls":
        return Calls(self.points[rows], self.responses[rows])

    def __add__(self, other: "Calls") -> "Calls":
        points = np.vstack([self.points, other.points])
        return Calls(points, np.vstack([self.responses, other.responses]))

    def hits(self, question: "Responses") -> Floats:
        return self.points[question.scores(self.responses) >= question.threshold]


@dataclass(frozen=True)
class Responses:
    """The event as members: member ``j`` holds where response ``j`` reaches ``limits[j]``."""

    evaluate: Callable[[Floats], Floats]  # normal points to (n, members); NaN for a failed run
    limits: Floats
    combine: Callable[[Floats], Floats]  # the members' margins, in any units, to the event's
    threshold: float  # added to that margin, it gives the score
    failures_hit: bool = False

    def call(self, points: Floats) -> Calls:
        return Calls(
            points, self.evaluate(points) if len(points) else np.empty((0, len(self.limits)))
        )

    def scores(self, responses: Floats) -> Floats:
        failed = np.isnan(responses).any(axis=1)
        scores = self.threshold + self.combine(responses - self.limits)
        return np.where(failed, np.inf if self.failures_hit else -np.inf, scores)


@dataclass(frozen=True)
class Prediction:
    """``clearance`` is the event's margin in the surrogate's own standard deviations."""

    clearance: Floats
    scores: Floats
    spreads: Floats  # of the member nearest its limit
    parts: Ints  # which process that member belongs to


class Surrogate:
    """Fitted to ``calls``. It starts from ``earlier``, and may ``search`` other forms."""

    def __init__(
        self,
        question: Responses,
        features: Features,
        calls: Calls,
        earlier: "Surrogate | None",
        search: bool,
    ) -> None:
        self.question, self._features = question, features
        points, responses = calls.points, calls.responses
        failed = np.isnan(responses).any(axis=1)
        self._shifts, self._ranges = _shifts_and_ranges(responses[~failed] - question.limits)
        # Any units will do that stay the same, and in which squares neither overflow nor vanish.
        self._units: Floats = np.ptp(self._ranges, axis=0) if earlier is None else earlier._units
        margins = self._margins(responses)
        self._typical = np.median(margins[~failed], axis=0) if (~failed).any() else margins[0]
        self._has_failures = bool(failed.any())
        groups = [(columns, ~failed) for columns in _groups(margins[~failed, :-1])]
        if failed.any() and not failed.all():
            groups.append((np.array([len(question.limits)]), np.ones_like(failed)))
        before = {} if earlier is None else {_key(part.columns): part for part in earlier._parts}
        self._parts: list[Form[Posterior]] = [
            fit_form(
                columns,
                {kind: features(points[rows], kind) for kind in features.kinds},
                margins[rows][:, columns],
                np.append(question.limits / self._units, 0.0)[columns],
                before.get(_key(columns)),
                search,
            )
            for columns, rows in groups
        ]

    def predict(self, points: Floats) -> Prediction:
        starts = range(0, len(points), _CHUNK_ROWS)
        chunks = [self._predict(points[start : start + _CHUNK_ROWS]) for start in starts]
        return Prediction(*map(np.concatenate, zip(*chunks, strict=True)))

    def errors(self, calls: Calls) -> tuple[Floats, Floats]:
        """The clearance at these calls, and by how much it is too low."""
        means, spreads = self._latent(calls.points)
        margins = self._margins(calls.responses)
        true = margins.copy()
        for part in self._parts:
            own = (each[:, part.columns] for each in (margins, means, spreads))
            true[:, part.columns] = part.process.observed(*own)
        true = np.where(np.isnan(true), means, true)
        clearance = self._combine(means / spreads)
        return clearance, self._combine(true / spreads) - clearance

    def correlations(self, points: Floats, parts: Ints) -> Floats:
        """Between the errors that matter at these points."""
        matrix = np.eye(len(points))
        for index, part in enumerate(self._parts):
            if len(rows := np.flatnonzero(parts == index)):
                features = self._features(points[rows], part.kind)
                matrix[np.ix_(rows, rows)] = part.process.correlations(features)
        return matrix

    def _margins(self, responses: Floats) -> Floats:
        """Finite margins, and a last column that is positive for a failed run."""
        margins = (responses - self.question.limits).clip(*self._ranges) - self._shifts
        margins = (margins / self._units).clip(-1e100, 1e100)
        return np.column_stack([margins, np.where(np.isnan(responses).any(axis=1), 1.0, -1.0)])

    def _latent(self, points: Floats) -> tuple[Floats, Floats]:
        """Means and spreads of every column. One without a process is taken as certain."""
        means = np.tile(np.nan_to_num(self._typical, nan=-1.0), (len(points), 1))
        spreads = 1e-12 * np.abs(means) + 1e-100
        features = {kind: self._features(points, kind) for kind in {p.kind for p in self._parts}}
        for part in self._parts:
            means[:, part.columns], spreads[:, part.columns] = part.process.predict(
                features[part.kind]
            )
        return means, spreads

    def _combine(self, margins: Floats) -> Floats:
        combined, failing = self.question.combine(margins[:, :-1]), margins[:, -1]
        if not self._has_failures:
            return combined
        if self.question.failures_hit:
            return np.maximum(combined, failing)
        return np.minimum(combined, -failing)

    def _scores(self, latent: Floats) -> Floats:
        margins = latent.copy()
        for part in self._parts:
            margins[:, part.columns] = part.process.transform.inverse(latent[:, part.columns])
        margins[:, :-1] *= self._units
        margins[:, -1] = np.where(margins[:, -1] > 0, np.inf, -np.inf)
        return self.question.threshold + self._combine(margins)

    def _predict(self, points: Floats) -> tuple[Any, ...]:
        means, spreads = self._latent(points)
        clearances = means / spreads
        clearance = self._combine(clearances)
        deciding = np.abs(np.abs(clearances) - np.abs(clearance)[:, None]).argmin(axis=1)
        owners = np.zeros(means.shape[1], dtype=np.int64)
        for index, part in enumerate(self._parts):
            owners[part.columns] = index
        spread = spreads[np.arange(len(points)), deciding]
        return clearance, self._scores(means), spread, owners[deciding]


def _shifts_and_ranges(margins: Floats) -> tuple[Floats, Floats]:
    """Where each column's limit is best put, and the finite range that stands in for infinities.

    A response that takes few values, such as 0 and 1, changes between two of them and not at one.
    """
    finite = np.where(np.isfinite(margins), margins, 0.0)
    low, high = finite.min(axis=0, initial=0), finite.max(axis=0, initial=0)
    reach = np.where(high > low, high - low, 1.0) / 2
    ranges = np.array([low - reach, high + reach])
    margins = margins.clip(*ranges)
    below = np.max(margins, axis=0, where=margins < 0, initial=-np.inf)
    above = np.min(margins, axis=0, where=margins >= 0, initial=np.inf)
    is_stepped = ((margins == below) | (margins == above)).sum(axis=0) > 3
    is_stepped |= ((margins == below) | (margins == above)).all(axis=0)
    is_stepped &= np.isfinite(below) & np.isfinite(above)
    return np.add(below, above, out=np.zeros_like(low), where=is_stepped) / 2, ranges


def _groups(margins: Floats) -> list[Ints]:
    """The columns of each process: those that vary, and come nearest their limits."""
    if len(margins) < 2:
        return []
    spreads = np.ptp(margins, axis=0)
    varying = np.flatnonzero(spreads > 0)
    if len(varying) <= _MOST_SEPARATE:
        return list(varying[:, None])
    distances = np.abs(np.median(margins, axis=0)[varying]) / spreads[varying]
    return [np.sort(varying[np.argsort(distances, kind="stable")[:_MOST_MEMBERS]])]


def _key(columns: Ints) -> int:
    return int(columns[0]) if len(columns) == 1 else -1
