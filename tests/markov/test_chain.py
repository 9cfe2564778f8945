import math
from collections import namedtuple

import numpy as np
import pytest
from numba import njit

from rareevent.markov.chain import CEMETERY, HIT, RETURN, Chain

Point = namedtuple("Point", "count height")


def drift(x, rng):
    return x + rng.random()


def count_and_drift(x, rng):
    return x[0] + 1, x[1] + rng.random()


def move_point(x, rng):
    return Point(x.count + 1, x.height + rng.random())


def drift_in_place(x, rng):
    x[1] += rng.random()
    return x


def count_in_place(x, rng):
    x[1] += rng.random() < 0.7
    return x


def drift_array(x, rng):
    return x + rng.random()


@pytest.mark.parametrize(
    ("step", "start", "score"),
    [
        (drift, 0, lambda x: x),
        (count_and_drift, (0, 0), lambda x: x[1]),
        (move_point, Point(0, 0.0), lambda x: x.height),
        (drift_in_place, np.zeros(2), lambda x: x[1]),
        (count_in_place, np.zeros(2, np.int32), lambda x: x[1]),
        (drift_array, np.array([0, 1]), lambda x: x[0]),
    ],
)
def test_both_modes_match_a_hand_written_loop(step, start, score):
    rng, expected = np.random.default_rng(0), []
    for _ in range(20):
        state, steps = start.copy() if isinstance(start, np.ndarray) else start, 0
        while steps < 4 and score(state) < 2:
            state, steps = step(state, rng), steps + 1
        expected.append([*np.atleast_1d(state), score(state) >= 2, steps])
    for function, compiled in ((step, False), (njit(step), True)):
        chain = Chain(function, start, score, 2)
        stopped = chain.run(20, 4, np.random.default_rng(0))
        found = np.column_stack([stopped.states, stopped.outcomes == HIT, stopped.steps])
        assert chain.compiled == compiled
        np.testing.assert_array_equal(found, expected)
    assert score(start) == 0


def test_states_come_back_as_the_types_that_they_were():
    seen = []

    def step(x, rng):
        seen.append(tuple(map(type, x)))
        return x[0] + 1, not x[1], x[2] + 0.5

    chain = Chain(step, (0, False, 0.0), lambda x: x[0], 9)
    states = chain.starts(1, np.random.default_rng(0))
    for _ in range(3):
        states = chain.advance(states, 1, np.random.default_rng(0)).states
    assert seen == [(int, bool, float)] * 3


def test_a_score_that_numba_refuses_runs_as_python():
    table = {0: 0.0, 1: 5.0}
    chain = Chain(njit(lambda x, rng: 1), 0, lambda x: table[x], 5)
    assert not chain.compiled
    assert chain.run(1, 1, np.random.default_rng(0)).outcomes == [HIT]


@pytest.mark.parametrize(
    ("start", "max_steps", "outcome", "steps"),
    [(3, 0, HIT, 0), (0, 5, RETURN, 0), (1, 0, CEMETERY, 0), (1, 1, CEMETERY, 1), (1, 2, HIT, 2)],
)
def test_outcomes_and_their_timing(start, max_steps, outcome, steps):
    chain = Chain(lambda x, rng: x + 1, start, lambda x: x, 3, lambda x: x <= 0 or x >= 3)
    stopped = chain.run(1, max_steps, np.random.default_rng(0))
    assert (stopped.outcomes[0], stopped.steps[0]) == (outcome, steps)


@pytest.mark.parametrize(
    ("step", "start", "score", "error", "words"),
    [
        (drift, "a", abs, TypeError, "a state must be"),
        (drift, np.zeros((2, 2)), abs, TypeError, "a state must be"),
        (None, 0, abs, TypeError, "step must be a function"),
        (lambda x, rng: None, 0, lambda x: 0, TypeError, "a state must be"),
        (lambda x, rng: (1, 2), 0, lambda x: 0, ValueError, "as many numbers"),
        (njit(lambda x, rng: (1, 2)), 0, lambda x: 0, TypeError, "a state like the start"),
        (lambda x, rng: 2**53 + 1, 0, lambda x: 0, ValueError, r"2\*\*53"),
        (njit(lambda x, rng: 2**53 + 1), 0, lambda x: 0, ValueError, r"2\*\*53"),
        (lambda x, rng: x + 1, 0, lambda x: math.nan if x else 0, ValueError, "NaN at the state 1"),
    ],
)
def test_bad_input_is_named(step, start, score, error, words):
    with pytest.raises(error, match=words):
        Chain(step, start, score, 1).run(1, 1, np.random.default_rng(0))
