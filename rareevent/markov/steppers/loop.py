"""What every stepper takes and gives, and the loop that advances paths one at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Floats, Ints
from rareevent.markov.steppers.rows import load, store
from rareevent.randomness.tape import position, taped, wind

# A path that has reached no set is in the cemetery, if it is taken no further.
CEMETERY, HIT, RETURN, LATE = 0, 1, 2, 3
# The marks of a move: the clock at its end, its highest score, and of one step picked evenly
# among its steps, the score before it and the time that it took.
TIME, PEAK, SPOT_SCORE, SPOT_TIME = range(4)

Function = Callable[..., Any]
Outcomes = NDArray[np.int8]
States = NDArray[Any]  # a state for each entry of the first axis, in the stepper's own form


class Functions(NamedTuple):
    step: Function
    score: Function
    returned: Function | None
    clock: Function | None


class Move(NamedTuple):
    """What is asked of a stepper: up to ``steps`` transitions from each of ``origins[parents]``."""

    origins: States
    parents: Ints
    steps: int
    threshold: float
    deadline: float
    tape: Floats  # (paths, steps * draws), or empty
    draws: int  # of each step, that are read from the tape
    spot: int  # shifts which step is picked for the marks


class Stopped(NamedTuple):
    """Where a batch of paths stopped."""

    states: States
    scores: Floats  # -inf after the deadline
    outcomes: Outcomes
    steps: Ints
    marks: Floats  # (paths, 0, 1 or 4)

    @classmethod
    def empty(cls, origins: States, count: int, marks: int) -> Self:
        states = np.empty((count, *origins.shape[1:]), origins.dtype)
        integers = np.empty(count, np.int8), np.empty(count, np.int64)
        return cls(states, np.empty(count), *integers, np.empty((count, marks)))

    @property
    def times(self) -> Floats:
        """The clock of each state; zero where there is none."""
        return self.marks[:, TIME] if self.marks.shape[1] else np.zeros(len(self.scores))


def stopping_loop(
    step: Function,
    score: Function,
    returned: Function | None,
    clock: Function | None,
    uses_tape: bool,
) -> Function:
    def run_until_stopped(
        like: Any,
        rng: np.random.Generator,
        origins: States,
        parents: Ints,
        max_steps: int,
        threshold: float,
        deadline: float,
        tape: Floats,
        draws: int,
        spot: int,
        states: States,
        scores: Floats,
        outcomes: Outcomes,
        steps: Ints,
        marks: Floats,
    ) -> tuple[int, int]:
        """Fill the outputs. Returns the first path with a NaN or -1, and a step's most draws."""
        reader = taped(rng, tape) if uses_tape else rng
        most_draws, picked, time = 0, -1, 0.0
        is_timed, is_marked = marks.shape[1] > TIME, marks.shape[1] > PEAK
        for path in range(len(parents)):
            state = load(origins, parents[path], like)
            taken, peak = 0, -np.inf
            if is_marked:
                picked = (path + spot) % max(max_steps, 1)
            while True:
                if taken == picked:
                    marks[path, SPOT_SCORE] = score(state)
                    if clock is not None:
                        time = clock(state)
                    marks[path, SPOT_TIME] = time
                if taken < max_steps:
                    first = (path * max_steps + taken) * draws
                    if uses_tape and draws:
                        wind(reader, first, draws)
                    state = step(state, reader)
                    taken += 1
                    if uses_tape and draws:
                        most_draws = max(most_draws, position(reader) - first)
                if clock is not None:
                    time = clock(state)
                if taken == picked + 1 and is_marked:
                    marks[path, SPOT_TIME] = time - marks[path, SPOT_TIME]
                if time > deadline:
                    value, outcome = -np.inf, LATE
                    break
                value = score(state)
                outcome = HIT if value >= threshold else CEMETERY
                if returned is not None and outcome != HIT and returned(state):
                    outcome = RETURN
                if value > peak:
                    peak = value
                if outcome != CEMETERY or taken == max_steps or value != value:
                    break
            store(states, path, state)
            scores[path], outcomes[path], steps[path] = value, outcome, taken
            if is_timed:
                marks[path, TIME] = time
            if is_marked:
                marks[path, PEAK] = peak
            if value != value or time != time:
                return path, most_draws
        return -1, most_draws

    return run_until_stopped
