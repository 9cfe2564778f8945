"""A user's Markov chain, stopped at its target, its return set and its deadline."""

import inspect
import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numba.extending import is_jitted

from rareevent.arguments import as_number, check_callable
from rareevent.arrays import Floats, Ints
from rareevent.markov.steppers.compiled import CompiledStepper
from rareevent.markov.steppers.integers import FractionError, is_about_fractions
from rareevent.markov.steppers.loop import CEMETERY, Function, Functions, Move, States, Stopped
from rareevent.markov.steppers.python import PythonStepper, copied
from rareevent.markov.steppers.rows import as_row
from rareevent.markov.steppers.vectorized import SharedDrawError, VectorizedStepper

MOST_TAPED_DRAWS = 256  # of one step
_TRIAL_PATHS, _TRIAL_STEPS = 5, 4
_NO_TAPE = np.empty((0, 0))

Stepper = CompiledStepper | PythonStepper | VectorizedStepper


class Advanced(NamedTuple):
    stopped: Stopped
    most_draws: int  # that a step made, if there was a tape


class Chain:
    """A one-step simulator with its start, score, return set and clock.

    It takes a few steps at once, counted in ``work``, to see what the states are like. If ``step``
    is compiled with Numba, the other functions are compiled too where Numba can; otherwise the same
    loops run as plain Python. ``start`` is a state, or a function ``start(rng)`` that draws one.
    """

    def __init__(
        self,
        step: Function,
        start: Any,
        score: Function,
        threshold: float,
        returned: Function | None = None,
        *,
        max_steps: int | None = None,
        clock: Function | None = None,
        deadline: float | None = None,
        features: Function | None = None,
        vectorized: bool = False,
    ) -> None:
        self.functions = Functions(step, score, returned, clock)
        for name, function in (self.functions._asdict() | {"features": features}).items():
            if function is not None or name in ("step", "score"):
                check_callable(name, function)
        if deadline is not None and clock is None:
            raise ValueError("deadline needs clock, which reads the time from a state")
        self.threshold = as_number("threshold", threshold)
        self.deadline = math.inf if deadline is None else as_number("deadline", deadline)
        self.max_steps = max_steps
        self.settings = {"step": step, "start": start, "score": score, "threshold": threshold}
        self.settings |= {"returned": returned, "clock": clock, "deadline": deadline}
        self.work = 0
        self.draws = 0  # the most that a step was seen to make from a tape
        self._features, self._vectorized = features, vectorized
        self._draw = start if callable(start) else None
        self._columns: Ints | None = None
        example = start(np.random.default_rng(0)) if callable(start) else start
        is_array = isinstance(example, np.ndarray)
        self._examine(example[()] if is_array and example.ndim == 0 else copied(example))

    @property
    def compiled(self) -> bool:
        return isinstance(self._stepper, CompiledStepper)

    @property
    def vectorized(self) -> bool:
        return self._vectorized

    @property
    def uses_tape(self) -> bool:
        """Whether the step accepts our generator in place of NumPy's."""
        return self._stepper.uses_tape

    @property
    def can_end(self) -> bool:
        """Whether anything but a hit or the step limit ends a path."""
        return self.functions.returned is not None or self.deadline < math.inf

    @property
    def has_clock(self) -> bool:
        return self.functions.clock is not None

    @property
    def random_start(self) -> bool:
        return self._draw is not None

    @property
    def slow_start(self) -> bool:
        """Whether a draw of the start costs far more than a step."""
        is_fast = self.compiled or self._vectorized
        return is_fast and self.random_start and not (self.compiled and is_jitted(self._draw))

    @property
    def prefer(self) -> Literal["threads"] | None:
        """The kind of worker that suits this chain: compiled loops release the GIL."""
        return "threads" if self.compiled else None

    def starts(self, count: int, rng: np.random.Generator) -> States:
        """``count`` initial states. Drawing them simulates no transition."""
        if self._draw is None:
            return self._stepper.batch([self._start])[np.zeros(count, np.int64)]
        states = self._stepper.drawn(self._draw, count, rng)
        if self._as_floats and states.dtype.hasobject:
            return self._stepper.batch([np.asarray(state, np.float64) for state in states])
        return states

    def advance(
        self,
        states: States,
        steps: int,
        rng: np.random.Generator,
        *,
        parents: Ints | None = None,
        threshold: float | None = None,
        tape: Floats = _NO_TAPE,
        marked: bool = False,
        reuse: bool = False,
    ) -> Advanced:
        """Take up to ``steps`` transitions from each of ``states[parents]``.

        The given states are tested against the sets only when ``steps`` is 0. A state in both sets
        is a hit. ``threshold`` replaces the chain's own. ``reuse`` lets the states be changed,
        where ``parents`` ascend. ``marked`` asks for all the marks of each move.
        """
        parents = np.arange(len(states)) if parents is None else parents
        level = self.threshold if threshold is None else float(threshold)
        draws = tape.shape[1] // max(steps, 1)
        spot = int(rng.random() * steps) if marked else 0
        move = Move(states, parents, int(steps), level, self.deadline, tape, draws, spot)
        stopped = Stopped.empty(states, len(parents), 4 if marked else int(self.has_clock))
        failed, most_draws = self._stepper.advance(move, rng, stopped, reuse)
        if failed >= 0:
            raise self.nan_error(stopped.states, failed)
        return Advanced(stopped, most_draws)

    def run(self, count: int, max_steps: int, rng: np.random.Generator) -> Stopped:
        """``count`` draws from the stopped kernel. A hit at the start takes no transition."""
        stopped = self.advance(self.starts(count, rng), 0, rng).stopped
        if max_steps:
            live = np.flatnonzero(stopped.outcomes == CEMETERY)
            moved = self.advance(stopped.states, max_steps, rng, parents=live, reuse=True).stopped
            for column, values in zip(list[Any](stopped), moved, strict=True):
                column[live] = values
        return stopped

    def numbers(self, states: States) -> Floats:
        """A row of numbers for each state: the state itself, if it is made of a fixed number."""
        return self._stepper.numbers(states)

    def features(self, states: States) -> Floats:
        """What the guide sees of each state. The clock is no part of it."""
        if not len(states):
            return np.empty((0, self.dimension))
        if self._features is None:
            rows = self.numbers(states)
        else:
            given = self._stepper.apply(self._features, states)
            rows = np.asarray(given, np.float64).reshape(len(states), -1)
        return np.ascontiguousarray(rows) if self._columns is None else rows.take(self._columns, 1)

    def ignore_features(self, ignored: np.ndarray) -> None:
        """Hide these of the present features from the guide, unless that leaves none."""
        if ignored.any() and not ignored.all():
            columns = np.arange(len(ignored)) if self._columns is None else self._columns
            self._columns = columns[~ignored]
            self.dimension = len(self._columns)

    def leave_target(self, most_steps: int) -> None:
        """Move a start that lies in the target to where a plain path leaves it, if one does."""
        rng = np.random.default_rng(0)
        stopped = self.run(1_000 if self.random_start else 1, 0, rng)
        if CEMETERY in stopped.outcomes:
            return
        for _ in range(most_steps):
            stopped = self.advance(stopped.states[:1], 1, rng).stopped
            self.work += 1
            if stopped.outcomes[0] == CEMETERY:
                self._draw = None
                self._examine(self._stepper.state(stopped.states, 0))
                return

    def call(self, make_loop: Function, *arguments: Any) -> Any:
        """``make_loop(step, score, returned)(like, *arguments)``, compiled if able."""
        assert not isinstance(self._stepper, VectorizedStepper)
        return self._stepper.call(make_loop, *arguments)

    def nan_error(self, states: States, index: int) -> ValueError:
        name = "score or clock" if self.has_clock else "score"
        state = self._stepper.state(states, index)
        return ValueError(f"{name} is NaN at the state {state}; check step and score there")

    def _examine(self, example: Any) -> None:
        """Choose the stepper: with our generator and the start's own type, where those work."""
        self._start, self._as_floats, self._columns = example, False, None
        is_array = isinstance(example, np.ndarray) or (
            self._vectorized and as_row(example) is not None
        )
        has_integers = is_array and np.asarray(example).dtype.kind in "iub"
        uses_tape = True
        while True:
            self._stepper = self._choose_stepper(uses_tape)
            try:
                seen = self._trial()
                break
            except Exception as error:
                if is_about_fractions(error) and not self._as_floats and has_integers:
                    self._start, self._as_floats = np.asarray(example, np.float64), True
                elif uses_tape and not self.compiled and not isinstance(error, SharedDrawError):
                    uses_tape = False
                elif self._as_floats and isinstance(error, IndexError | TypeError):
                    raise FractionError from error
                else:
                    raise
        states = np.concatenate([each.states for each in seen])
        if isinstance(self._stepper, PythonStepper):
            self._stepper.lay_out(states)
        self.size = self.numbers(states).shape[1]
        features = self.features(states)
        self.dimension = features.shape[1]
        self.ignore_features(_follows(features, np.concatenate([each.times for each in seen])))

    def _choose_stepper(self, uses_tape: bool) -> Stepper:
        if self._vectorized:
            return VectorizedStepper(self.functions, self._start, uses_tape)
        compiled = CompiledStepper.of(self.functions, self._start)
        if compiled is not None and compiled.holds_integer_arrays:
            # Only Python can see a fraction being cut off.
            in_python = self.functions._replace(step=inspect.unwrap(self.functions.step))
            self._stepper = PythonStepper(in_python, False)
            self._trial()
        return compiled or PythonStepper(self.functions, uses_tape)

    def _trial(self) -> list[Stopped]:
        rng = np.random.default_rng(0)
        seen = [self.run(_TRIAL_PATHS, 0, rng)]
        self.is_fully_taped = True  # whether every draw so far came from the tape
        live = np.flatnonzero(seen[0].outcomes == CEMETERY)
        if isinstance(self._stepper, VectorizedStepper) and self.uses_tape and len(live):
            self.work += self._stepper.find_draws(seen[0].states[live[:1]])
        for _ in range(
            _TRIAL_STEPS if self.max_steps is None else min(_TRIAL_STEPS, self.max_steps)
        ):
            live = np.flatnonzero(seen[-1].outcomes == CEMETERY)
            if not len(live):
                break
            tape = rng.random((len(live), MOST_TAPED_DRAWS * self.uses_tape))
            self.work, untouched = self.work + len(live), rng.bit_generator.state
            stopped, draws = self.advance(seen[-1].states, 1, rng, parents=live, tape=tape)
            if any(state is None for state in stopped.states):
                raise TypeError("step must return the next state, also if it changes it in place")
            self.draws = max(self.draws, draws)
            self.is_fully_taped &= rng.bit_generator.state == untouched
            seen.append(stopped)
        return seen


def _follows(features: Floats, times: Floats) -> Any:
    """Which columns are the clock, in some unit."""
    if len(np.unique(times)) < 3:
        return np.zeros(features.shape[1], bool)
    with np.errstate(invalid="ignore"):
        moved, elapsed = features - features[0], times - times[0]
        farthest = np.abs(elapsed).argmax()
        expected = np.outer(elapsed / elapsed[farthest], moved[farthest])
        is_exact = np.isclose(moved, expected, rtol=1e-6, atol=0).all(axis=0) & (
            moved[farthest] != 0
        )
    # A count that has so far risen with every step looks just like a clock that ticks evenly.
    is_clock = np.isclose(features, times[:, None], rtol=1e-9, atol=0).all(axis=0)
    return is_clock if is_clock.sum() == 1 else is_exact & (is_exact.sum() == 1)
