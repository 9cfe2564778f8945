"""The user's problem, posed in standard normal space."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rareevent.arguments import as_number, check_choice
from rareevent.arrays import Bools, Floats, Ints
from rareevent.runtime.evaluations import Evaluations
from rareevent.runtime.run import Run
from rareevent.static.calls.evaluator import Evaluator, FailurePolicy, Function, failure_at
from rareevent.static.calls.identity import identify_score, signature_points
from rareevent.static.calls.simulator import Simulator
from rareevent.static.calls.timeouts import time_limited
from rareevent.static.events import Event, Maximum, typical_spreads
from rareevent.static.inputs.joint import Inputs
from rareevent.static.normal_space.normal_problem import CHUNK_FLOATS, NormalProblem, Outcomes
from rareevent.static.planning import Plan
from rareevent.stats.weights import LogWeights

# Probes go where no real input would. A score that fails there is an error only if it matters.
_REMOTE_SCORE = 5.0
_REMOTE_PROBABILITY = 1e-6
_NEGLIGIBLE_FAILURES = 1e-4  # as a share of the estimate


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

    @property
    def is_maximum(self) -> bool:
        """Whether the simulator's columns are the responses of a ``Maximum``."""
        is_plain = self.event is None and self.sign > 0 and self.payoff_column is None
        return is_plain and isinstance(self.functions[0], Maximum)

    def evaluator(
        self, inputs: Inputs, vectorized: bool, on_failure: FailurePolicy, timeout: float | None
    ) -> Evaluator:
        first = self.functions[0]
        functions = [first.responses] if self.is_maximum else self.functions  # type: ignore[attr-defined]
        functions = [time_limited(inputs.bind(each), timeout) for each in functions]
        return Evaluator(functions, vectorized, on_failure, self.is_maximum)

    def bounds(self, columns: int) -> tuple[Ints, Floats, Floats]:
        """As ``Event.bounds``, for outputs of so many columns."""
        if self.event is not None:
            return self.event.bounds
        return np.arange(columns), np.full(columns, self.sign), np.full(columns, self.threshold)

    def margins(self, outputs: Floats) -> Floats:
        """How far each row of outputs is inside the event."""
        scores = self.scores(outputs, None)
        return scores - (scores.max() if self.threshold is None else self.threshold)

    def scores(self, outputs: Floats, units: Floats | None) -> Floats:
        if self.event is not None:
            return self.event.margins(outputs, units)
        if self.is_maximum:
            return outputs.max(axis=1)
        return np.abs(outputs[:, 0]) if self.threshold is None else self.sign * outputs[:, 0]


class StaticProblem(NormalProblem):
    """The user's functions of the user's inputs."""

    def __init__(self, target: Target, inputs: Inputs, simulator: Simulator) -> None:
        threshold = math.inf if target.threshold is None else target.threshold
        super().__init__(inputs.dimension, threshold, simulator.budget)
        self.target, self.inputs, self.simulator = target, inputs, simulator
        self.calls, self.step_edges = simulator.calls, inputs.step_edges
        self.is_probability = target.payoff_column is None
        self.seeks_threshold = target.threshold is None
        self.is_union = target.is_maximum or (target.event is not None and target.event.is_union)
        # Normal points with the simulator's outputs, which may train a pilot and nothing else.
        self.known: list[tuple[Floats, Floats]] = []
        self._last_failure: Floats | None = None
        self._units: Floats | None = None
        self._remote_square = special.chdtri(self.dimension, _REMOTE_PROBABILITY)

    @property
    def seconds_a_call(self) -> float:
        return self.simulator.seconds_a_call

    def learn_from(self, points: Floats, outputs: Floats) -> None:
        """Take in calls that were made before, but for those that these inputs cannot give."""
        possible = np.isfinite(points).all(axis=1)
        points, outputs = points[possible], outputs[possible]
        self.known.append((points, outputs))
        self.simulator.columns = max(self.simulator.columns, outputs.shape[1])
        hits = points[self._read_scores(outputs, None) >= self.threshold]
        self.known_hits = np.vstack([self.known_hits, hits])

    def outputs(self, points: Floats, *, built: bool = False) -> Floats:
        """The simulator's columns at normal points. A failed run is NaN."""
        self.calls += len(points)
        return self._simulate(points, built)

    def evaluate(self, points: Floats) -> Outcomes:
        parts = [self._outcomes(self.outputs(each)) for each in self._blocks(points)]
        return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))

    def calibrate(self, plain_points: Floats) -> Floats:
        """The members of an ``Event`` are put on a common scale, once."""
        if self.target.event is None or self._units is not None:
            return self.scores(plain_points)
        outputs = self.outputs(plain_points)
        self._units = typical_spreads(outputs)
        return self._read_scores(outputs, self._units)

    def member_margins(self, points: Floats, members: Ints | None = None) -> Floats:
        event, parts = self.target.event, []
        for rows in self._blocks(np.arange(len(points))):
            outputs = self.outputs(points[rows], built=True)
            margins = outputs - self.threshold if event is None else event.member_margins(outputs)
            parts.append(margins if members is None else margins[rows - rows[:1], members[rows]])
        return np.concatenate(parts)

    def check_failures(self, log_weights: Floats, paying: Bools, failed: Bools) -> None:
        """Failed runs that were excused as remote are an error after all if they carry weight."""
        if self.simulator.evaluator.on_failure != "raise" or self._last_failure is None:
            return
        if not paying.any():
            raise failure_at(self._last_failure)
        log_limit = LogWeights(log_weights[paying]).log_total + math.log(_NEGLIGIBLE_FAILURES)
        if failed.any() and LogWeights(log_weights[failed]).log_total > log_limit:
            raise failure_at(self._last_failure)

    def _scores(self, points: Floats, built: bool) -> Floats:
        outputs = (self._simulate(each, built) for each in self._blocks(points))
        return np.concatenate([self._read_scores(each, self._units) for each in outputs])

    def _blocks(self, points: NDArray[Any]) -> list[NDArray[Any]]:
        """Pieces whose outputs fit in memory, however many columns those have."""
        size = max(4 * CHUNK_FLOATS // self.simulator.columns, 256)
        return [points[start : start + size] for start in range(0, max(len(points), 1), size)]

    def _outcomes(self, outputs: Floats) -> tuple[Floats, Floats, Bools]:
        scores = self._read_scores(outputs, None)
        failed = np.isnan(outputs.max(axis=1))
        counted = np.ones_like(failed) if self.seeks_threshold else scores >= self.threshold
        if self.target.payoff_column is None:
            return scores, counted.astype(np.float64), failed
        return (
            scores,
            np.where(counted & ~failed, outputs[:, self.target.payoff_column], 0.0),
            failed,
        )

    def _simulate(self, points: Floats, built: bool) -> Floats:
        remote = built | (np.einsum("ij,ij->i", points, points) > self._remote_square)
        remote[np.flatnonzero(np.abs(points) > _REMOTE_SCORE) // self.dimension] = True
        values, failures = self.inputs.values(points), self.simulator.failures
        outputs = self.simulator(values, remote)
        if self.simulator.failures > failures and not built:
            failed = np.flatnonzero(np.isnan(outputs).any(axis=1))
            self._last_failure = values[failed[np.abs(points[failed]).max(axis=1).argmin()]].copy()
        return outputs

    def _read_scores(self, outputs: Floats, units: Floats | None) -> Floats:
        scores = self.target.scores(outputs, units)
        counted_in = self.simulator.evaluator.on_failure == "hit"
        failed = np.isnan(scores if self.target.is_maximum else outputs.max(axis=1))
        scores[failed] = np.inf if counted_in else -np.inf
        return scores


def pose(
    target: Target, inputs: Inputs, evaluator: Evaluator, run: Run, plan: Plan, batch: int | None
) -> StaticProblem:
    """The problem at the start of an attempt, with its first budget and the score's signature."""
    simulator = Simulator(evaluator, run, plan.ceiling, batch)
    problem = StaticProblem(target, inputs, simulator)
    plan.begin(problem, run)
    if len(simulator.earlier):
        learn_from_evaluations(problem, simulator.earlier)
        return problem
    points = signature_points(inputs.dimension, problem.budget)

    def evaluate(values: Floats, remote: Bools) -> Floats:
        outputs = problem.outputs(points, built=True)
        problem.known.append((points[:-1], outputs[:-1]))
        return outputs

    identify_score(run, evaluate, points, "score" if problem.is_probability else "function")
    simulator.failures = 0
    return problem


def learn_from_evaluations(problem: StaticProblem, evaluations: Evaluations) -> None:
    """The latest calls are the likeliest to lie where the event does."""
    rows = slice(-problem.chunk_rows, None)
    if not len(evaluations):
        return
    problem.learn_from(problem.inputs.points(evaluations.points[rows]), evaluations.outputs[rows])
