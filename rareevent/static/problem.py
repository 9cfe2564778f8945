"""The user's problem, posed in standard normal space."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from rareevent.arguments import as_number, check_choice
from rareevent.arrays import Bools, Floats, Ints
from rareevent.runtime.run import Run
from rareevent.static.evaluator import Evaluator, Function
from rareevent.static.events import Event, typical_spreads
from rareevent.static.identity import identify_score, signature_points
from rareevent.static.inputs import Inputs
from rareevent.static.simulator import Simulator

# Probes go where no real input would. A score that fails there is an error only if it matters.
_REMOTE_SCORE = 5.0
_REMOTE_PROBABILITY = 1e-6
_CHUNK_FLOATS = 2_000_000


@dataclass(frozen=True)
class Target:
    """How the simulator's columns give a score, whose upper tail is the event, and a payoff.

    With no ``threshold`` there is no event, and the score is the size of the payoff.
    """

    functions: list[Function]
    threshold: float | None
    sign: float = 1.0
    event: Event | None = None
    payoff_column: int | None = None

    @classmethod
    def of_event(cls, score: Function, threshold: float | None, tail: str) -> "Target":
        check_choice("tail", tail, ("upper", "lower"))
        if isinstance(score, Event):
            if threshold not in (None, 0) or tail != "upper":
                raise ValueError("an Event holds its own bounds; leave out threshold and tail")
            return cls(score.functions, 0.0, event=score)
        if threshold is None:
            raise TypeError("a threshold is needed, unless the score is an Event")
        sign = 1.0 if tail == "upper" else -1.0
        return cls([score], sign * as_number("threshold", threshold), sign)

    def margins(self, outputs: Floats) -> Floats:
        """How far each row of outputs is inside the event."""
        scores = self.scores(outputs, None)
        return scores - (scores.max() if self.threshold is None else self.threshold)

    def scores(self, outputs: Floats, units: Floats | None) -> Floats:
        if self.event is not None:
            return self.event.margins(outputs, units)
        return np.abs(outputs[:, 0]) if self.threshold is None else self.sign * outputs[:, 0]


@dataclass(frozen=True)
class Outcomes:
    """What the simulator said about some points."""

    scores: Floats
    payoffs: Floats  # what is averaged: 1 in the event and 0 outside, unless it is an expectation
    failed: Bools


class StaticProblem:
    """Scores points, and knows which of them are hits: those with ``score >= threshold``."""

    def __init__(self, target: Target, inputs: Inputs, simulator: Simulator) -> None:
        self.inputs = inputs
        self.simulator = simulator
        self.dimension = inputs.dimension
        self.chunk_rows = max(_CHUNK_FLOATS // self.dimension, 256)
        self.step_edges = inputs.step_edges
        self.is_probability = target.payoff_column is None
        self.seeks_threshold = target.threshold is None
        self.threshold = np.inf if target.threshold is None else target.threshold
        self.last_failure: Floats | None = None
        self._target = target
        self._units: Floats | None = None
        self._earlier_calls = 0
        self._columns: Ints | None = None
        self._remote_square = special.chdtri(self.dimension, _REMOTE_PROBABILITY)

    @property
    def calls(self) -> int:
        """The calls made in this attempt."""
        return self.simulator.calls - self._earlier_calls

    @property
    def is_staircase(self) -> bool:
        return 2 * len(self.step_edges) >= self.dimension

    @property
    def is_whole(self) -> bool:
        return self._columns is None

    def restricted(self, columns: Ints) -> Self:
        """The same question about these coordinates, with all others at their medians."""
        part = copy.copy(self)
        part.dimension, part._columns = len(columns), columns
        edges = map(self.step_edges.get, columns.tolist())
        part.step_edges = {place: each for place, each in enumerate(edges) if each is not None}
        part.restart_count()
        return part

    def restart_count(self) -> None:
        self._earlier_calls = self.simulator.calls

    def evaluate(self, points: Floats) -> Outcomes:
        outputs = self._simulate(points)
        scores = self._read_scores(outputs, None)
        failed = np.isnan(outputs.max(axis=1))
        counted = np.ones_like(failed) if self.seeks_threshold else scores >= self.threshold
        if self._target.payoff_column is None:
            return Outcomes(scores, counted.astype(np.float64), failed)
        payoffs = np.where(counted & ~failed, outputs[:, self._target.payoff_column], 0.0)
        return Outcomes(scores, payoffs, failed)

    def scores(self, points: Floats) -> Floats:
        """Scores to steer by: the members of an ``Event`` are put on a common scale."""
        if not len(points):
            return np.empty(0)
        if len(points) > self.chunk_rows:
            parts = np.array_split(points, -(-len(points) // self.chunk_rows))
            return np.concatenate([self.scores(part) for part in parts])
        return self._read_scores(self._simulate(points), self._units)

    def hits(self, points: Floats) -> Bools:
        return self.scores(points) >= self.threshold

    def calibrate(self, plain_points: Floats) -> Floats:
        """The scores of a plain sample, from which that common scale is first taken."""
        outputs = self._simulate(plain_points)
        if self._target.event is not None:
            self._units = typical_spreads(outputs)
        return self._read_scores(outputs, self._units)

    def _simulate(self, points: Floats) -> Floats:
        if self._columns is not None:
            points, given = np.zeros((len(points), self.inputs.dimension)), points
            points[:, self._columns] = given
        remote = np.einsum("ij,ij->i", points, points) > self._remote_square
        remote[np.flatnonzero(np.abs(points) > _REMOTE_SCORE) // points.shape[1]] = True
        # A point on an axis was built, not drawn, and a ratio may be 0 / 0 there.
        built = np.flatnonzero(points == 0) // points.shape[1]
        remote[built] = True
        values = self.inputs.values(points)
        failures = self.simulator.failures
        outputs = self.simulator(values, remote)
        if self.simulator.failures > failures:
            failed = np.setdiff1d(np.flatnonzero(np.isnan(outputs).any(axis=1)), built)
            if len(failed):
                self.last_failure = values[
                    failed[np.abs(points[failed]).max(axis=1).argmin()]
                ].copy()
        return outputs

    def _read_scores(self, outputs: Floats, units: Floats | None) -> Floats:
        scores = self._target.scores(outputs, units)
        counted_in = self.simulator.evaluator.on_failure == "hit"
        if self.simulator.failures:
            scores[np.isnan(outputs).any(axis=1)] = np.inf if counted_in else -np.inf
        return scores


def pose(
    target: Target, inputs: Inputs, evaluator: Evaluator, run: Run, budget: int, batch: int | None
) -> StaticProblem:
    """The problem at the start of an attempt, with the score's signature recorded."""
    simulator = Simulator(evaluator, run, budget, batch)
    if not len(simulator.earlier):
        values = inputs.values(signature_points(inputs.dimension, budget))
        is_probability = target.payoff_column is None
        identify_score(run, simulator, values, "score" if is_probability else "function")
        simulator.failures = 0
    problem = StaticProblem(target, inputs, simulator)
    problem.restart_count()
    return problem
