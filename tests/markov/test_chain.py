import math
import random
from collections import namedtuple
from dataclasses import dataclass, field

import numpy as np
import pytest
from numba import njit

import rareevent
from rareevent.markov.chain import Chain
from rareevent.markov.steppers.loop import CEMETERY, HIT, LATE, RETURN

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
        (drift_in_place, np.zeros((2, 3)), lambda x: x[1, 2]),
    ],
)
def test_both_modes_match_a_hand_written_loop(step, start, score):
    rng, expected = np.random.default_rng(0), []
    for _ in range(20):
        state, steps = start.copy() if isinstance(start, np.ndarray) else start, 0
        while steps < 4 and score(state) < 2:
            state, steps = step(state, rng), steps + 1
        expected.append([*np.ravel(state), score(state) >= 2, steps])
    for function, compiled in ((step, False), (njit(step), True)):
        chain = Chain(function, start, score, 2)
        stopped = chain.run(20, 4, np.random.default_rng(0))
        found = np.column_stack(
            [chain.numbers(stopped.states), stopped.outcomes == HIT, stopped.steps]
        )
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
        states = chain.advance(states, 1, np.random.default_rng(0)).stopped.states
    assert set(seen) == {(int, bool, float)}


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
        (None, 0, abs, TypeError, "step must be a function"),
        (lambda x, rng: None, 0, lambda x: 0, TypeError, "must return the next state"),
        (njit(lambda x, rng: (1, 2)), 0, lambda x: 0, TypeError, "a state like the start"),
        (njit(lambda x, rng: 2**53 + 1), 0, lambda x: 0, ValueError, r"2\*\*53"),
        (lambda x, rng: x + 1, 0, lambda x: math.nan if x else 0, ValueError, "NaN at the state 1"),
    ],
)
def test_bad_input_is_named(step, start, score, error, words):
    with pytest.raises(error, match=words):
        Chain(step, start, score, 1).run(1, 1, np.random.default_rng(0))


def test_a_state_after_the_deadline_is_no_hit():
    chains = [
        Chain(lambda x, rng: x + 1, 0, abs, 3, clock=lambda x: 0.5 * x, deadline=deadline)
        for deadline in (1.5, 1.4)
    ]
    assert [each.run(1, 9, np.random.default_rng(0)).outcomes[0] for each in chains] == [HIT, LATE]


def fall(x, rng):
    x[0] += rng.normal(-0.3, 1)
    return x


@pytest.mark.parametrize(("step", "start"), [(fall, [1]), (fall, np.array([1])), (njit(fall), [1])])
def test_an_integer_start_does_not_cut_off_fractions(step, start):
    options = {"returned": lambda x: x[0] <= 0, "budget": 40_000, "rng": 0}
    result = rareevent.hitting_probability(step, start, lambda x: x[0], 12, **options)
    assert 3e-4 < result.value < 8e-4  # with whole numbers it would be 5e-8


UP = np.array([0.0, 0.5, 0.4, 0.3])


def by_table(x, rng):
    x[0] += 1 if rng.random() < UP[x[0]] else -1
    return x


def by_table_and_fraction(x, rng):
    x[1] += UP[x[0]] * rng.random()
    return x


@pytest.mark.parametrize("mode", [lambda step: step, njit])
def test_integers_that_index_keep_working_unless_they_also_take_fractions(mode):
    assert Chain(mode(by_table), np.array([1]), lambda x: x[0], 4, lambda x: x[0] == 0).work
    with pytest.raises(TypeError, match="array of floats"):
        Chain(mode(by_table_and_fraction), np.array([1, 0]), lambda x: x[1], 4)


def test_a_fraction_is_refused_however_late_it_comes():
    def step(x, rng):
        x[0] += 1 if x[0] < 30 else 0.5
        return x

    with pytest.raises(TypeError, match="array of floats"):
        rareevent.simulate_stopped(step, np.array([0]), lambda x: x[0], 40, max_steps=99)


class Remembers:
    def __init__(self, after=0):
        self.calls, self.after = 0, after

    def __call__(self, x, rng):
        self.calls += 1
        return x + rng.normal(-1) + 0.001 * max(self.calls - self.after, 0)


class Owner:
    def __init__(self):
        self.x, self.rng = 0.0, np.random.default_rng(0)


OWN = np.random.default_rng(0)


@pytest.mark.parametrize(
    "estimator",
    [
        rareevent.hitting_probability,
        rareevent.adaptive_multilevel_splitting,
        rareevent.simulate_stopped,
    ],
)
@pytest.mark.parametrize(
    ("step", "start", "words"),
    [
        (Remembers(), 0.0, "two different results"),
        (njit(lambda x, rng: x + np.random.normal()), 0.0, "two different results"),  # noqa: NPY002
        (lambda x, rng: x + (np.random.random() < 1e-9), 0.0, "np.random"),  # noqa: NPY002
        (lambda x, rng: x + (random.random() < 1e-9), 0.0, "random module"),
        (lambda x, rng: x + (OWN.random() < 1e-9), 0.0, "`OWN`"),
        (lambda x, rng: x, Owner(), "holds a random generator"),
    ],
)
def test_memory_and_randomness_from_elsewhere_are_refused(estimator, step, start, words):
    with pytest.raises(ValueError, match=f"{words}.*must come from the rng"):
        estimator(step, start, lambda x: getattr(x, "x", x), 5, max_steps=10)


def test_memory_that_shows_late_is_refused():
    with pytest.raises(ValueError, match="two different results"):
        rareevent.hitting_probability(Remembers(2_000), 0.0, float, 5, max_steps=9, budget=30_000)


def failing(rate):
    return lambda x, rng: x + 1 if rng.random() < rate else x - 1


def test_pools_and_checkpoints_know_a_chain_by_what_it_does(tmp_path):
    def run(step=None, start=1, score=float, returned=lambda x: x <= 0, **options):
        step, options = step or failing(1e-3), {"returned": returned, "budget": 40_000} | options
        return rareevent.hitting_probability(step, lambda rng: start, score, 3, **options)

    first = run(rng=0, checkpoint=tmp_path / "run")
    assert rareevent.pool([first, run(score=lambda x: x, rng=1)]).reliable
    others = {
        "step": failing(3e-3),
        "start": 2,
        "score": lambda x: x + 1,
        "returned": lambda x: x < 0,
    }
    for name, other in others.items():
        with pytest.raises(ValueError, match="differ in"):
            rareevent.pool([first, run(**{name: other}, rng=1)])
        with pytest.raises(rareevent.CheckpointError):
            run(**{name: other}, rng=0, checkpoint=tmp_path / "run")


@dataclass
class Office:
    waiting: list = field(default_factory=lambda: ["first"])
    notes: dict = field(default_factory=lambda: {"last": "none"})


def serve(office, rng):
    office.notes["last"] = rng.choice(["in", "out"], p=[0.3, 0.7])
    grow(office.waiting, office.notes["last"] == "in")
    return office


def grow(items, is_arrival):
    items.append(7) if is_arrival else items.pop()
    return items


@pytest.mark.parametrize(
    ("step", "start", "score", "options"),
    [
        (serve, Office(), lambda office: len(office.waiting), {}),
        (lambda x, rng: grow(x, rng.random() < 0.3), [7], len, {"features": len}),
        (lambda x, rng: {"n": failing(0.3)(x["n"], rng)}, {"n": 1}, lambda x: x["n"], {}),
        (njit(failing(0.3)), 1, lambda x: x, {"features": lambda x: (x, x % 2)}),
    ],
)
def test_states_of_any_kind(step, start, score, options):
    options |= {"returned": lambda x: score(x) == 0, "budget": 40_000, "rng": 0}
    result = rareevent.hitting_probability(step, start, score, 8, **options)
    low, high = result.confidence_interval(0.9999)
    assert low < (4 / 3) / ((7 / 3) ** 8 - 1) < high < 5 * low
    assert score(start) == 1


def claims(x, rng):
    counts = rng.poisson(1.0, len(x))
    sizes = rng.exponential(size=counts.sum())
    return np.bincount(np.repeat(np.arange(len(x)), counts), sizes, len(x))


def test_vectorized_steps_are_tilted_where_a_draw_is_one_for_each_path():
    options = {"vectorized": True, "budget": 100_000, "max_steps": 30, "rng": 0}
    result = rareevent.hitting_probability(
        lambda x, rng: 0.6 * x + rng.normal(size=x.shape), np.zeros((1, 1)), lambda x: x[:, 0, 0],
        8.5, **options,
    )  # fmt: skip
    assert result.value == pytest.approx(1.401e-10, rel=0.3)
    assert Chain(claims, 0.0, lambda x: x, 99, vectorized=True).draws == 1
    with pytest.raises(ValueError, match="shared by the whole batch"):
        Chain(lambda x, rng: x + rng.normal(), 0.0, lambda x: x, 9, vectorized=True)


def test_a_step_on_tensors_may_use_torchs_own_draws():
    torch = pytest.importorskip("torch")
    before = torch.get_rng_state()
    chain = lambda x, rng: x + torch.randn_like(x), torch.zeros(2), lambda x: x[:, 0], 3
    first, second = (
        rareevent.hitting_probability(*chain, max_steps=1, vectorized=True, budget=200_000, rng=0)
        for _ in range(2)
    )
    assert first.value == second.value == pytest.approx(1.35e-3, rel=0.3)
    assert torch.equal(before, torch.get_rng_state())
