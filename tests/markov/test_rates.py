import numpy as np
import pytest
from numba import njit
from scipy import special, stats

import rareevent
from rareevent import Status
from rareevent.markov.rates.estimator import mean_hitting_time, stationary_probability
from validation.problems.markov import double_well, position
from validation.problems.markov_rates import RATES, queue, queue_time


def covers(result, truth, level=0.9999):
    low, high = result.confidence_interval(level)
    return result.reliable and low <= truth <= high < 3 * low


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("common_cause_time", 999_976),
        ("failure_time", 4.1876e10),
        ("ar1_share", 9.866e-10),
        ("unavailability", 2.3904e-11),
    ],
)
def test_textbook_rates(name, published):
    assert RATES[name].truth == pytest.approx(published, rel=1e-4)
    assert covers(RATES[name].solve(budget=1_000_000, rng=0), published)


def test_mean_times_are_covered_at_every_level_of_the_curve():
    results = [queue_time(0.3, 8).solve(budget=40_000, rng=seed) for seed in range(16)]
    assert all(list(each.curve.levels) == list(range(1, 9)) for each in results)
    ratios = np.array([each.curve.values for each in results])
    ratios /= [queue_time(0.3, level).truth for level in range(1, 9)]
    # False alarms: 3e-4 in all. A truth that is 25% off is rejected.
    assert (np.abs(ratios.mean(axis=0) - 1) < 5.8 * stats.sem(ratios)).all()
    assert 5.8 * stats.sem(ratios).max() < 0.25
    assert sum(covers(each, queue_time(0.3, 8).truth, 0.95) for each in results) >= 11


def test_the_way_from_the_start_counts():
    near = queue_time(0.3, 8, start=7)
    assert covers(near.solve(budget=200_000, rng=0), near.truth)
    assert covers(mean_hitting_time(queue(0.7), 0, position, 30, budget=100_000, rng=0), 73.125)
    assert mean_hitting_time(queue(0.3), 9, position, 8).value == 0


def test_a_stationary_probability_forgets_a_start_in_the_target():
    result = stationary_probability(queue(0.3), 14, position, 9, budget=200_000, rng=0)
    assert covers(result, (3 / 7) ** 9)


def test_counters_in_the_state_are_no_obstacle_to_mixing():
    def step(x, rng):
        return np.column_stack([0.6 * x[:, 0] + 0.8 * rng.normal(size=len(x)), x[:, 1] + 1])

    options = {"vectorized": True, "budget": 400_000, "rng": 0}
    result = stationary_probability(step, (0, 0), lambda x: x[:, 0], 4, **options)
    assert covers(result, special.ndtr(-4))


@pytest.mark.parametrize(
    ("step", "start", "threshold"),
    [
        (double_well(60, 0.05), 0.0, 1.3),  # it ends up in either well
        (njit(lambda x, rng: x + rng.normal(-0.1)), 0.0, 30),  # it drifts away
    ],
)
def test_a_chain_that_does_not_mix_is_unreliable(step, start, threshold):
    result = stationary_probability(step, start, position, threshold, budget=200_000, rng=0)
    assert result.status is Status.UNCONVERGED_CHAINS and not result.reliable
    assert len(result.curve.levels) == 0


def test_workers_checkpoints_and_saving_change_nothing(tmp_path):
    problem, options = RATES["failure_time"], {"budget": 1_000_000, "rng": 2}
    first = problem.solve(n_jobs=1, **options)
    assert first.work <= 1_000_000
    for _ in range(2):
        again = problem.solve(n_jobs=2, checkpoint=tmp_path / "run", **options)
        assert again.to_dict() == first.to_dict()
    rareevent.save(again, tmp_path / "result.json")
    assert rareevent.load(tmp_path / "result.json").to_dict() == first.to_dict()
    assert "mean time to the target" in first.summary()
