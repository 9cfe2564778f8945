"""A simulator, posed as a static problem over the columns of a layout."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.simulation.entities import EntityFamily
from rareevent.simulation.layout import MOST_COLUMNS, Layout
from rareevent.simulation.moves import StreamMoves
from rareevent.simulation.permutations import SubsetFamily
from rareevent.simulation.program import FAILURE_HINT, Trace
from rareevent.simulation.runner import Runner
from rareevent.simulation.survey import is_same_run, note_outside_randomness, wanted_lengths
from rareevent.simulation.tilt_fitting import StreamFamily
from rareevent.simulation.traces import TracedRuns
from rareevent.simulation.windows import WindowFamily
from rareevent.static.calls.evaluator import ScoreError
from rareevent.static.normal_space.normal_problem import NormalProblem, Outcomes
from rareevent.static.proposals.families import FAMILIES, one_gaussian
from rareevent.static.tuning import Tuning

_REMOTE_SCORE, _REMOTE_PROBABILITY = 5.0, 1e-6
_PROBE_PROBABILITY = 1e-30  # only a probe lies this far out, and it may be cut short
_NEGLIGIBLE_FAILURES = 1e-4  # as a share of the estimate
_OUTGROWN_SHARE = 0.25  # of the particles, drawing beyond the layout
_LATEST_RESTART = 0.35  # of the budget
_FEW_DRAWS, _MANY_DRAWS = 60, 1_000
_REPEATED_RUNS, _LEAST_SPARE = 3, 500  # at each level, if so many are left
_SHARED_LENGTH = 4  # a shorter stream gains nothing from a tilt of its own


class OutgrownError(Exception):
    """Runs near the event draw beyond the layout, so the pilot should start again on this one."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout


class SimulationProblem(NormalProblem):
    """Scores a point by running the simulator on it."""

    def __init__(self, runner: Runner, layout: Layout, budget: int) -> None:
        self.runner, self.layout, self.runs = runner, layout, TracedRuns(runner, layout)
        super().__init__(layout.dimension, runner.program.threshold, budget)
        self.calls = runner.runs
        self._sorted = sum(layout.lengths[place] for place in layout.permutations)
        if self.dimension - self._sorted <= _SHARED_LENGTH:
            self.families = [SubsetFamily(layout)]
        elif max(layout.lengths) >= _SHARED_LENGTH:
            kinds = StreamFamily, WindowFamily, EntityFamily
            self.families = [*(each(self.runs) for each in kinds), SubsetFamily(layout)]
        self.used_replay = False
        self._moves: dict[float, StreamMoves] = {}
        self._last_failure = ""
        self._squares = special.chdtri(self.dimension, [_REMOTE_PROBABILITY, _PROBE_PROBABILITY])

    @property
    def calls(self) -> int:
        """Those that the solver asked for, and the runs that had to be made again."""
        return self._asked + self.runs.repeated

    @calls.setter
    def calls(self, count: int) -> None:
        self._asked = count - self.runs.repeated

    @property
    def seconds_a_call(self) -> float:
        return self.runner.seconds_a_run

    @property
    def tuning(self) -> Tuning:
        """Among many draws, searches that spend a run on each column seldom repay it.

        Families that learn column by column do not either, if the draws are very many, vary in
        number, or are mostly keys to sort by.
        """
        if self.dimension + 2 * self._sorted <= _FEW_DRAWS:
            return Tuning()
        rivals = {each.__name__ for each in FAMILIES if each is not one_gaussian}
        is_hopeless = self.layout.is_open_ended or self.dimension > _MANY_DRAWS
        without = frozenset(rivals if is_hopeless or 2 * self._sorted > self.dimension else ())
        return Tuning(axes=0, gradients=0, corners=0, without=without)

    def evaluate(self, points: Floats) -> Outcomes:
        self.calls += len(points)
        traces = self.runs.claim(points, self._is_remote(points))
        scores, failed = self._read(traces, keep_failure=True)
        return Outcomes(scores, (scores >= self.threshold).astype(np.float64), failed)

    def propose(
        self, points: Floats, proposals: Floats, level: float, rng: np.random.Generator
    ) -> Bools:
        """The moves are fitted when the pilot first meets a level, and so frozen for the rest."""
        traces = self.runs.known(points)
        if level not in self._moves:
            seen = [trace for trace in traces if trace is not None]
            self._check_room(seen)
            self._check_repeatable(points)
            self._moves[level] = StreamMoves.fit(self.layout, seen, level)
        moves = self._moves[level]
        if not self.runner.is_repeatable:
            moves = dataclasses.replace(moves, replay_share=0.0)
        self.used_replay |= moves.replay_share > 0
        return moves.propose(points, traces, proposals, rng)

    def check_failures(self, log_weights: Floats, paying: Bools, failed: Bools) -> None:
        if self.runner.program.on_failure != "raise" or not self._last_failure:
            return
        log_event, log_failed = (np.logaddexp.reduce(log_weights[x]) for x in (paying, failed))
        if log_failed >= log_event + math.log(_NEGLIGIBLE_FAILURES):
            hint = "" if FAILURE_HINT in self._last_failure else f". {FAILURE_HINT}"
            raise ScoreError(f"the simulator fails in rare runs: {self._last_failure}{hint}")

    def _scores(self, points: Floats, built: bool) -> Floats:
        is_probe = built | (np.einsum("ij,ij->i", points, points) > self._squares[1])
        limit = self.runner.program.max_draws
        limits: Ints = np.where(is_probe, min(10 * self.dimension + MOST_COLUMNS, limit), limit)
        traces = self.runs.make(points, built | self._is_remote(points), limits)
        self._read([t for t, probe in zip(traces, is_probe, strict=True) if not probe], True)
        return self._read(traces, keep_failure=False)[0]

    def _is_remote(self, points: Floats) -> Bools:
        is_far = np.einsum("ij,ij->i", points, points) > self._squares[0]
        return is_far | (np.abs(points).max(axis=1) > _REMOTE_SCORE)

    def _read(self, traces: Sequence[Trace], keep_failure: bool) -> tuple[Floats, Bools]:
        scores = np.array([trace.score for trace in traces], np.float64)
        failed = np.isnan(scores)
        if keep_failure and failed.any():
            self._last_failure = traces[int(failed.argmax())].failure
        scores[failed] = np.inf if self.runner.program.on_failure == "hit" else -np.inf
        return scores, failed

    def _check_repeatable(self, points: Floats) -> None:
        """Other randomness may show only near the event, as it does in a yes-or-no score."""
        if self.runner.is_repeatable and self.remaining > _LEAST_SPARE:
            points = points[:: -(-len(points) // _REPEATED_RUNS)]
            earlier = self.runs.traces(points)
            self.calls += len(points)
            again = self.runner.at_points(self.layout, points, np.ones(len(points), bool))
            if not all(map(is_same_run, earlier, again)):
                note_outside_randomness(self.runner)

    def _check_room(self, particles: Sequence[Trace]) -> None:
        outside = sum(bool(trace.beyond) for trace in particles)
        if (
            outside <= _OUTGROWN_SHARE * len(particles)
            or self.calls > _LATEST_RESTART * self.budget
        ):
            return
        lengths = self.layout.length_of()
        wanted = wanted_lengths(self.layout, particles, self.threshold)
        grown = {each: 2 * size for each, size in wanted.items() if size > lengths.get(each, 0)}
        wider = Layout.holding({**lengths, **grown}, is_open_ended=True)
        if self.dimension < min(wider.dimension, MOST_COLUMNS // 2):
            raise OutgrownError(wider)
