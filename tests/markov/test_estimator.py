import math

import numpy as np
import pytest
from numba import njit
from scipy import stats

import rareevent
from rareevent import Status, hitting_probability
from rareevent.markov.named.finite import stopped_kernel
from validation.problems.markov import TUNING, at_zero, position, walk
from validation.problems.markov_rare_steps import RARE_STEPS, jumping_walk
from validation.problems.markov_variants import VARIANTS

WALK = walk(0.3), 1, position, 15
WALK_PROBABILITY = (7 / 3 - 1) / ((7 / 3) ** 15 - 1)


def plain_walk(x, rng):
    return x + 1 if rng.random() < 0.3 else x - 1


def covers(result, truth, level=0.9999):
    low, high = result.confidence_interval(level)
    return result.reliable and low <= truth <= high


def test_the_tied_walk_is_unbiased_and_covered():
    assert pytest.approx(4.030e-6, rel=1e-3) == WALK_PROBABILITY
    results = [
        hitting_probability(*WALK, returned=at_zero, budget=40_000, rng=seed, n_jobs=1)
        for seed in range(100)
    ]
    ratios = np.array([result.value for result in results]) / WALK_PROBABILITY
    # Each check has a false-alarm rate near 1e-4, and rejects a truth that is somewhat off.
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < abs(1.15 * ratios.mean() - 1)
    assert sum(covers(result, WALK_PROBABILITY, 0.95) for result in results) >= 86
    assert sum(covers(result, 1.5 * WALK_PROBABILITY, 0.95) for result in results) < 86


@pytest.mark.parametrize(
    "name",
    [
        "mm1_budget",
        "tandem_second",
        "ar1_passage",
        "double_well",
        "reliability",
        "oscillator",
        "largest_of_three",
        "ar1_tied_score",
    ],
)
def test_hard_problems(name):
    problem = (TUNING | VARIANTS)[name]
    result = problem.solve(hitting_probability, budget=1_500_000, rng=0)
    assert covers(result, problem.probability)
    assert result.relative_error < 0.25
    assert 1_350_000 < result.work <= 1_500_000


@pytest.mark.parametrize("budget", [1_000, 3_333, 20_000])
@pytest.mark.parametrize(
    "options",
    [
        {"returned": lambda x: x <= 0, "paths": 2},
        {"max_steps": 30},
        {"returned": lambda x: False},
        {"max_steps": 1},
        {},
    ],
)
def test_every_call_of_step_is_counted_and_within_the_budget(budget, options):
    calls = 0

    def step(x, rng):
        nonlocal calls
        calls += 1
        return plain_walk(x, rng)

    result = hitting_probability(step, 1, lambda x: x, 8, budget=budget, rng=1, **options)
    assert calls == result.work <= budget


def test_no_path_is_stepped_past_the_limit_or_out_of_a_set():
    def step(state, rng):
        age, x = state
        assert age < 12 and 0 < x < 9
        return age + 1, plain_walk(x, rng)

    options = {"returned": lambda state: state[1] <= 0, "max_steps": 12, "budget": 30_000}
    assert hitting_probability(step, (0, 1), lambda state: state[1], 9, rng=0, **options).reliable


def test_python_and_compiled_agree_and_only_python_gets_the_hint():
    options = {"returned": at_zero, "budget": 20_000, "rng": 3}
    compiled = hitting_probability(*WALK, **options)
    plain = hitting_probability(plain_walk, 1, lambda x: x, 15, **options)
    assert plain.value == compiled.value
    assert "numba.njit" in plain.summary() and "numba" not in compiled.summary()


def test_threads_checkpoints_and_saving_change_nothing(tmp_path):
    options = {"returned": at_zero, "budget": 1_000_000, "paths": 2, "rng": 5}
    first = hitting_probability(*WALK, n_jobs=1, **options).to_dict()
    for _ in range(2):
        again = hitting_probability(*WALK, n_jobs=3, checkpoint=tmp_path / "run", **options)
        assert again.to_dict() == first
    rareevent.save(again, tmp_path / "result.json")
    assert rareevent.load(tmp_path / "result.json").to_dict() == first


def test_hitting_times_and_sample_paths_follow_the_conditional_law():
    result = hitting_probability(*WALK, returned=at_zero, budget=4_000_000, paths=300, rng=0)
    moves = 0.3 * np.eye(16, k=1) + 0.7 * np.eye(16, k=-1) + np.diag([0.7] + [0] * 14 + [0.3])
    within = np.array([stopped_kernel(moves, [15], [0], max_steps=m).hit[1] for m in range(200)])
    cdf = within / WALK_PROBABILITY
    time = result.hitting_time
    assert max(abs(time.cdf(steps) - cdf[steps]) for steps in range(200)) < 0.02
    assert abs(time.mean - (1 - cdf).sum()) < 4 * time.mean_error < 1
    assert len(result.paths) == 300
    for path in result.paths:
        assert (path[0], path[-1]) == (1, 15) and path.min() > 0
        assert (np.abs(np.diff(path)) == 1).all()
    assert np.mean([len(path) - 1 for path in result.paths]) == pytest.approx(time.mean, rel=0.15)


def test_a_random_start_may_begin_in_either_set():
    start = njit(lambda rng: int(rng.random() * 5))
    result = hitting_probability(walk(0.3), start, position, 4, returned=at_zero, rng=0)
    assert covers(result, np.mean(((7 / 3) ** np.arange(5) - 1) / ((7 / 3) ** 4 - 1)))
    assert result.hitting_time.steps[0] == 0


def test_a_chain_that_drifts_away_for_ever_reports_the_bracket():
    result = hitting_probability(walk(0.3), 0, position, 6, budget=500_000, rng=0)
    assert result.status is Status.TRUNCATED and not result.reliable
    assert result.bracket == pytest.approx(((3 / 7) ** 6, 1), rel=0.2)
    assert result.confidence_interval()[1] == 1


def test_lost_paths_that_take_long_to_return_raise_no_alarm():
    result = hitting_probability(
        walk(0.3), 0, position, 10, returned=lambda x: x < -1000, budget=1e6, rng=0
    )
    assert covers(result, (3 / 7) ** 10)


def test_a_trap_shows_as_cemetery():
    def step(x, rng):
        return x if x < 0 else -1 if x == 1 and rng.random() < 0.2 else plain_walk(x, rng)

    options = {"returned": lambda x: x == 0, "budget": 50_000, "rng": 0}
    result = hitting_probability(step, 1, lambda x: x, 6, **options)
    assert result.status is Status.TRUNCATED
    assert 0.05 < result.cemetery < 0.6


def test_a_chain_that_surely_hits_needs_no_return_set():
    assert covers(hitting_probability(walk(0.7), 0, position, 20, budget=100_000, rng=0), 1)


def test_an_impossible_event_is_zero_with_a_true_bound():
    result = hitting_probability(*WALK, returned=at_zero, max_steps=10, budget=200_000, rng=0)
    assert (result.value, result.status) == (0, Status.LEVEL_NOT_REACHED)
    assert 0.3**10 < result.confidence_interval()[1] < 1e-4


def test_infinite_scores_are_valid():
    def score(x):
        return math.inf if x >= 6 else -math.inf if x < 3 else x

    options = {"returned": lambda x: x <= 0, "budget": 30_000, "rng": 0}
    result = hitting_probability(plain_walk, 1, score, math.inf, **options)
    assert covers(result, (7 / 3 - 1) / ((7 / 3) ** 6 - 1))


@pytest.mark.parametrize(("start", "max_steps", "value"), [(15, 0, 1), (0, None, 0), (3, 0, 0)])
def test_questions_that_the_start_decides(start, max_steps, value):
    result = hitting_probability(plain_walk, start, abs, 15, returned=at_zero, max_steps=max_steps)
    assert (result.value, result.work, result.reliable) == (value, 0, True)
    assert ("No step was taken" in result.summary()) == (value == 0)


@pytest.mark.parametrize("options", [{"budget": 10}, {"max_steps": -1}, {"paths": 0.5}])
def test_bad_sizes_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hitting_probability(plain_walk, 1, abs, 15, **options)


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("common_cause", 1.009e-6),
        ("reliable_parts", 6.00e-15),
        ("jumping_walk", 2.558e-6),
        ("lognormal_ruin", 2.221e-5),
        ("ar1_leaps", 1.401e-10),
    ],
)
def test_rare_single_steps(name, published):
    problem = RARE_STEPS[name]
    assert problem.probability == pytest.approx(published, rel=1e-3)
    result = problem.solve(hitting_probability, budget=300_000, rng=0)
    assert covers(result, problem.probability) and result.relative_error < 0.06


def test_a_rare_option_of_choice_and_a_thin_slice_in_plain_python():
    def chooses(x, rng):
        return rng.choice([x + 1, 20, x - 1], p=[0.3 - 1e-6, 1e-6, 0.7])

    sliced = jumping_walk(1e-6, 0.3, 20)
    for step, truth in ((chooses, 2.558e-6), (sliced.step.py_func, sliced.probability)):
        options = {"returned": lambda x: x <= 0, "budget": 40_000, "rng": 0}
        assert hitting_probability(step, 1, float, 20, **options).value == pytest.approx(truth, 0.2)


def test_a_slice_that_moves_with_the_state_is_not_passed_over_in_silence():
    def step(x, rng):
        draw, place = rng.random(), 0.3 + 0.1 * math.sin(x)
        if x != 0 and place < draw < place + 1e-7:
            return 99.0
        return x + (1 if draw < place else -1) * rng.random()

    result = hitting_probability(step, 0.0, float, 7.5, max_steps=9, budget=100_000, rng=0)
    assert result.status is Status.UNOBSERVED and not result.reliable


def insists(x, rng):
    assert type(rng) is np.random.Generator
    return plain_walk(x, rng)


@pytest.mark.parametrize(
    "step",
    [
        insists,
        lambda x, rng: x + 1 if rng.vonmises(0, 0) > 0.4 * math.pi else x - 1,
        lambda x, rng: x + 1 if math.sqrt(5 - rng.normal()) < 2.1155 else x - 1,
        njit(lambda x, rng: x + 1 if rng.random(dtype=np.float32) < 0.3 else x - 1),
    ],
)
def test_a_step_that_cannot_be_tilted_runs_and_says_so(step):
    result = hitting_probability(step, 1, position, 6, returned=at_zero, budget=15_000, rng=0)
    assert result.value == pytest.approx((4 / 3) / ((7 / 3) ** 6 - 1), rel=0.3)
    assert "Not tilted" in result.summary()


def test_only_the_order_of_scores_matters():
    def run(transform):
        problem = VARIANTS["oscillator"]
        score = njit(lambda x: transform(x[0]))
        options = {"max_steps": 60, "budget": 200_000, "rng": 0}
        return hitting_probability(problem.step, problem.start, score, transform(21.0), **options)

    plain, bent = run(position), run(njit(lambda x: math.exp(3 * x) if x > -5 else -math.inf))
    assert covers(bent, VARIANTS["oscillator"].probability)
    assert bent.relative_error < 2 * plain.relative_error


def test_a_deadline_on_the_clock():
    step = njit(lambda x, rng: (x[0] + 1, x[1] + rng.exponential()))
    options = {"clock": lambda x: x[1], "deadline": 2.0, "budget": 300_000, "rng": 0}
    result = hitting_probability(step, (0, 0.0), lambda x: x[0], 12, **options)
    assert covers(result, stats.poisson(2).sf(11)) and result.relative_error < 0.1
    mean = 12 * stats.gamma(13).cdf(2) / stats.gamma(12).cdf(2)
    assert abs(result.hitting_time.mean - mean) < 4.5 * result.hitting_time.mean_error < 0.1


def test_with_no_budget_a_cheap_step_gets_enough_and_the_record_repeats_it():
    result = hitting_probability(*WALK, returned=at_zero, rng=0)
    assert covers(result, WALK_PROBABILITY) and result.relative_error < 0.02
    budget = result.provenance.settings["budget"]
    assert hitting_probability(*WALK, returned=at_zero, budget=budget, rng=0).value == result.value
