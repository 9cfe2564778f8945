"""Expensive simulators: budgets, failures, targets, workers and checkpoints."""

import contextlib
import math

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import ScoreError, Status, probability
from rareevent.static import planning, surrogate
from validation.coverage.static import SETS

NORMAL = [stats.norm()]
PROBLEMS = [problem for problems in SETS.values() for problem in problems if problem.dim <= 60]


@pytest.fixture(autouse=True)
def without_the_surrogate(monkeypatch):
    """It has tests of its own, and takes seconds."""
    monkeypatch.setattr(surrogate, "applies", lambda *_: False)


def first(x):
    return x[:, 0]


def total(x):
    return x.sum(axis=1)


def fails_far_out(x):
    return np.where(x[:, 0] > 4.2, np.nan, x[:, 0])


def radius(point):
    return math.sqrt(point[0] ** 2 + point[1] ** 2) if point[0] > 0 else 0.0


def assert_near(result, truth):
    low, high = result.confidence_interval(0.9999)
    assert result.reliable
    assert low < truth < high < 1.5 * low


class Counted:
    def __init__(self, score, crash_after=math.inf):
        self._score, self._crash_after, self._rows = score, crash_after, []

    def __call__(self, x):
        if sum(self._rows) > self._crash_after:
            raise OSError("licence server down")
        self._rows.append(len(x))
        return self._score(x)


@pytest.mark.parametrize("budget", [1, 20, 499, 500, 777, 1_500])
def test_the_budget_is_hard(budget):
    for problem in PROBLEMS[budget % 7 :: 7]:
        score = Counted(problem.score)
        result = probability(score, problem.inputs, problem.threshold, budget=budget, rng=budget)
        assert 0 < sum(score._rows) == result.work <= budget
        assert min(score._rows) > 0
        assert not math.isnan(result.standard_error)


def test_nan_is_an_error_that_shows_an_input():
    with pytest.raises(ScoreError, match=r"NaN.* x = \[[4-9]\.\d+\].*on_failure"):
        probability(fails_far_out, NORMAL, 4, rng=0)


@pytest.mark.parametrize(
    ("policy", "truth"),
    [("hit", stats.norm.sf(4)), ("miss", stats.norm.sf(4) - stats.norm.sf(4.2))],
)
def test_failed_runs_can_count_either_way(policy, truth):
    result = probability(fails_far_out, NORMAL, 4, on_failure=policy, rng=0)
    assert_near(result, truth)
    assert result.failed_runs > 0


def test_nan_where_no_real_input_goes_is_an_error_only_if_it_matters():
    assert_near(probability(np.sqrt, [stats.norm(7, 1)], 10**0.5, rng=0), stats.norm.sf(3))
    with pytest.raises(ScoreError):
        probability(lambda x: np.where(x > 8.1, np.nan, x), NORMAL, 8, rng=0)
    with pytest.raises(ScoreError):
        probability(lambda x: np.where(x > 7, np.nan, x), NORMAL, 8, rng=0)


def test_a_score_for_one_point():
    result = probability(radius, NORMAL * 2, 5, vectorized=False, budget=5_000, rng=0)
    assert_near(result, math.exp(-12.5) / 2)
    for score in (radius, lambda x: math.sqrt(x[0] ** 2), lambda x: x[0] + x[1], np.sum):
        with pytest.raises(ScoreError, match="vectorized=False"):
            probability(score, NORMAL * 2, 5)


def test_exceptions_follow_the_failure_policy():
    def fragile(point):
        if point[0] > 3.5:
            raise RuntimeError("diverged")
        return point[0]

    options = {"vectorized": False, "budget": 3_000, "rng": 0}
    assert_near(probability(fragile, NORMAL, 4, on_failure="hit", **options), stats.norm.sf(3.5))
    with pytest.raises(RuntimeError, match="diverged"):
        probability(fragile, NORMAL, 4, **options)


def test_a_score_may_overwrite_its_argument():
    def destructive(x):
        x -= 100
        return x[:, 0]

    result = probability(destructive, [stats.norm(100, 5)], 20, budget=3_000, rng=0)
    assert_near(result, stats.norm.sf(4))
    assert result.samples.points.min() >= 120


@pytest.mark.parametrize("target", [0.1, 0.01])
def test_a_requested_error_is_met_without_spending_everything(target):
    result = probability(lambda x: x.sum(1), [stats.expon()] * 5, 25, relative_error=target, rng=0)
    assert result.value == pytest.approx(stats.gamma.sf(25, 5), rel=4 * target)
    assert (result.status, result.relative_error <= target) == (Status.SUCCESS, True)
    assert result.work < 10_000 + 20 / target**2


def test_a_missed_error_says_what_stopped_the_run():
    result = probability(first, NORMAL * 3, 4, relative_error=1e-4, budget=4_000, rng=0)
    assert (result.status, result.reliable) == (Status.BUDGET_EXHAUSTED, True)
    assert "budget" in result.message


def test_a_tiny_requested_error_is_no_crash():
    result = probability(first, NORMAL, 4, relative_error=1e-200, budget=4_000, rng=0)
    assert result.status is Status.BUDGET_EXHAUSTED


def test_a_resume_with_a_larger_budget_is_unbiased_and_gains(tmp_path):
    def error(budget, seed, **options):
        result = probability(total, [stats.expon()] * 5, 25, budget=budget, rng=seed, **options)
        return result.value / stats.gamma.sf(25, 5) - 1, result.relative_error

    runs = []
    for seed in range(12):
        path = tmp_path / str(seed)
        runs.append([error(3_000, seed, checkpoint=path), error(9_000, seed, checkpoint=path)])
    (_, stated_before), (errors, stated) = np.transpose(runs, (1, 2, 0))
    assert stats.ttest_1samp(errors, 0).pvalue > 1e-3
    assert stats.ttest_1samp(errors + 0.12, 0).pvalue < 1e-3
    assert np.median(stated) < 0.75 * np.median(stated_before)


def test_a_run_is_sized_to_a_time_limit(monkeypatch):
    score = Counted(first)

    class Clock:  # each call takes 10 ms
        perf_counter = staticmethod(lambda: 0.01 * sum(score._rows))

    monkeypatch.setattr(planning, "time", Clock)
    result = probability(score, NORMAL * 2, 4, time_limit=50, relative_error=1e-4, rng=0)
    assert 4_000 < result.work <= 5_000
    assert result.status is Status.TIME_LIMIT
    budget = result.provenance.settings["budget"]
    again = probability(first, NORMAL * 2, 4, budget=budget, relative_error=1e-4, rng=0)
    assert again.value == result.value
    assert_near(result, stats.norm.sf(4))


def test_workers_and_batch_sizes_change_nothing():
    options = {"vectorized": False, "budget": 2_600, "rng": 3}
    serial = probability(radius, NORMAL * 2, 4, **options)
    spread = probability(radius, NORMAL * 2, 4, n_jobs=2, batch_size=40, **options)
    assert (spread.value, spread.standard_error) == (serial.value, serial.standard_error)


def test_finished_batches_are_not_repeated_after_a_crash(tmp_path):
    options = {"budget": 3_000, "rng": 0, "checkpoint": tmp_path / "run"}
    crashing, resumed = Counted(first, crash_after=1_200), Counted(first)
    with contextlib.suppress(OSError):
        probability(crashing, NORMAL * 2, 4, **options)
    result = probability(resumed, NORMAL * 2, 4, **options)
    assert result.value == rareevent.probability(first, NORMAL * 2, 4, budget=3_000, rng=0).value
    repeated, *fresh = resumed._rows  # stored calls are compared first
    assert repeated <= 200
    assert 0 < sum(fresh) == result.work - sum(crashing._rows) < result.work
