import math

import numpy as np
import pytest

from rareevent import Efficiency, Estimate, measure_efficiency, rarity_sweep


def runs(values, work=10, **fields):
    return [Estimate(scaled_value=v, scaled_error=0.1, work=work, **fields) for v in values]


def test_variance_and_work_come_from_the_spread_of_the_runs():
    found = measure_efficiency(runs([0.1, 0.2, 0.3]))
    assert found.variance == pytest.approx(0.01)
    assert found.variance_work == pytest.approx(0.1)
    assert found.relative_variance_work == pytest.approx(2.5)


def test_a_known_truth_exposes_bias_even_below_the_smallest_float():
    found = measure_efficiency(runs([2, 2], log_scale=-900), log_truth=-900)
    assert found.relative_error == pytest.approx(1)


def test_only_like_costs_are_compared():
    calls = measure_efficiency(runs([0.1, 0.3]))
    seconds = measure_efficiency(runs([0.1, 0.3]), cost=lambda run: 3 * run.work, work_unit="s")
    assert seconds.work == 30
    assert calls.gain_over(measure_efficiency(runs([0.1, 0.3], work=40))) == pytest.approx(4)
    with pytest.raises(ValueError, match="one cost model"):
        calls.gain_over(seconds)


@pytest.mark.parametrize(
    ("variance", "regime"),
    [
        (lambda depth: 0.0, "bounded relative error"),
        (lambda depth: 5 - 4 / depth, "bounded relative error"),
        (lambda depth: depth**2, "logarithmically efficient"),
        (lambda depth: math.exp(depth / 4), "inefficient"),
    ],
)
def test_a_sweep_names_the_regime_despite_noise(variance, regime):
    def estimator(depth, rng):
        error = math.sqrt(variance(depth) * rng.lognormal(0, 0.05))
        return Efficiency(log_probability=-depth, relative_error=error, work=1, work_unit="calls")

    for seed in range(20):
        assert rarity_sweep(estimator, np.geomspace(5, 200, 8), rng=seed).regime == regime


def test_a_sweep_with_a_failed_run_is_undecided():
    sweep = rarity_sweep(
        lambda p, rng: Estimate.from_hits(rng.binomial(1000, p), 1000),
        [0.1, 0.01, 1e-4, 1e-9],
        rng=0,
    )
    assert sweep.regime == "undecided"
