import numpy as np
import pytest

from rareevent import Status, adaptive_multilevel_splitting
from validation.problems.markov import TUNING, at_zero, position, walk


def ruin(top):
    return (7 / 3 - 1) / ((7 / 3) ** top - 1)


def split_walk(top, **options):
    return adaptive_multilevel_splitting(
        walk(0.3), 1, position, top, **{"returned": at_zero, "rng": 0} | options
    )


def z_score(result, truth):
    return (result.value - truth) / result.standard_error


def test_the_tied_walk():
    result = split_walk(15, replicates=64)
    assert result.reliable and result.relative_error < 0.07
    assert abs(z_score(result, 4.030e-6)) < 4


def test_extinct_replicates_count_as_zero():
    result = split_walk(4, particles=3, replicates=3_000, n_jobs=1)
    survivors = result.replicates[result.replicates > 0]
    assert abs(z_score(result, ruin(4))) < 4  # false alarms: 6e-5
    assert survivors.mean() > 2 * ruin(4)  # so dropping them would be far off


@pytest.mark.parametrize("discard", [1, 9])
def test_any_number_may_be_discarded_on_a_continuous_score(discard):
    options = {"max_steps": 1, "particles": 10, "discard": discard, "replicates": 400, "rng": 0}
    result = adaptive_multilevel_splitting(lambda x, rng: rng.random(), 0, abs, 0.8, **options)
    assert abs(z_score(result, 0.2)) < 4


@pytest.mark.parametrize("name", ["mm1_budget", "double_well_horizon"])
def test_step_limits(name):
    problem = TUNING[name]
    result = problem.solve(adaptive_multilevel_splitting, rng=0)
    assert abs(z_score(result, problem.probability)) < 4
    assert result.hitting_time.steps.max() <= problem.max_steps


def test_python_compiled_and_threads_agree():
    options = {"returned": lambda x: x <= 0, "particles": 30, "replicates": 8, "rng": 0}
    plain = adaptive_multilevel_splitting(walk(0.3).py_func, 1, lambda x: x, 6, **options)
    compiled = split_walk(6, particles=30, replicates=8, n_jobs=2)
    np.testing.assert_array_equal(plain.replicates, compiled.replicates)


def test_a_chain_that_never_ends_stops_at_the_budget():
    result = adaptive_multilevel_splitting(lambda x, rng: x, 0, abs, 1, budget=6_400, rng=0)
    assert (result.status, result.bracket) == (Status.TRUNCATED, (0, 1))
    assert 6_400 - 32 < result.work <= 6_400


def test_an_impossible_event_is_extinction():
    result = split_walk(15, max_steps=5)
    assert (result.value, result.status, result.reliable) == (0, Status.EXTINCTION, False)
