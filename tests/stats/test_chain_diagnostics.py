import numpy as np
import pytest

from rareevent import Status, chain_mean, diagnose_chains, effective_sample_size, split_r_hat
from validation.coverage.mbar import autoregression


def chains(correlation, shape=(8, 4000), seed=0):
    return autoregression(shape, correlation, np.random.default_rng(seed))


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.5, 0.9])
def test_effective_size_of_an_autoregression(correlation):
    exact = 32_000 * (1 - correlation) / (1 + correlation)
    assert effective_sample_size(chains(correlation)) == pytest.approx(exact, rel=0.15)
    assert split_r_hat(chains(correlation)) < 1.02


def test_r_hat_sees_a_shift_a_drift_and_a_change_of_spread():
    draws = chains(0.0, (4, 500))
    assert split_r_hat(draws + np.array([[0], [0], [0], [1.5]])) > 1.1
    assert split_r_hat(draws + np.linspace(0, 3, 500)) > 1.1
    assert split_r_hat(draws * np.array([[1], [1], [5], [5]])) > 1.1


def test_the_mean_is_covered_and_would_not_be_without_the_autocorrelation():
    # True coverage of 95% falls below 89% in 200 runs about once in 5,000.
    runs = [chains(0.9, (4, 1000), seed) for seed in range(200)]
    intervals = np.array([chain_mean(draws).confidence_interval() for draws in runs])
    assert np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) >= 0.89
    assert np.isfinite(intervals).mean() > 0.95
    assert np.mean([abs(draws.mean()) < 2 / np.sqrt(draws.size) for draws in runs]) < 0.6


@pytest.mark.parametrize("draws", [np.full(100, 0.1), np.repeat([[0.1], [0.7]], 50, axis=1)])
def test_a_chain_that_never_moved_never_gives_zero_error(draws):
    mean = chain_mean(draws)
    assert (mean.status, mean.reliable) == (Status.CHAIN_NEVER_MOVED, False)
    assert mean.standard_error > 0
    assert split_r_hat(draws) == np.inf


def test_one_stuck_chain_is_named_but_a_run_of_a_common_value_is_not():
    draws = chains(0.5, (30, 200))
    draws[4] = 0.0
    assert diagnose_chains(draws).never_moved == (4,)
    hits = chains(0.0, (30, 200)) > 2.6
    assert not hits.any(axis=1).all()
    assert diagnose_chains(hits).reliable


def test_bad_draws():
    with pytest.raises(ValueError, match="at least 4 steps"):
        split_r_hat(np.zeros((100, 2)))
    with pytest.raises(ValueError, match=r"draws\[0, 2\] is nan"):
        effective_sample_size([0, 1, np.nan, 2])
