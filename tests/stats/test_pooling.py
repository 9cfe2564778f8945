import math

import numpy as np
import pytest

from rareevent import Estimate, Provenance, Status, pool


def run(samples, seed, **settings):
    provenance = Provenance(estimator="e", settings=settings, seed=seed, version="0")
    return Estimate.from_log_samples(samples, work=len(samples), provenance=provenance)


def test_pooling_matches_one_long_run_even_below_the_float_range():
    logs = np.random.default_rng(0).normal(-900, 0.5, 3000)
    pooled = pool([run(logs[:1000], 1, budget=1000), run(logs[1000:], 2, budget=2000)])
    whole = Estimate.from_log_samples(logs)
    assert pooled.log_value == pytest.approx(whole.log_value, abs=1e-9)
    assert pooled.relative_error == pytest.approx(whole.relative_error, rel=1e-2)
    assert pooled.skewness == pytest.approx(whole.skewness, rel=0.05)
    assert (pooled.work, pooled.reliable) == (3000, True)


def test_counts_add_up_and_a_run_without_hits_counts():
    pooled = pool([Estimate.from_hits(0, 100), Estimate.from_hits(6, 200)])
    assert (pooled.hits_and_trials, pooled.reliable) == ((6, 300), True)


def test_an_unreliable_run_is_never_dropped():
    pooled = pool([run([-5, -5.1], 1), run([-math.inf] * 2, 2)])
    assert (pooled.reliable, pooled.status) == (False, Status.NO_HIT)
    assert pooled.value == pytest.approx((math.exp(-5) + math.exp(-5.1)) / 4)


def test_runs_that_disagree_are_unreliable_and_span_both():
    noise = np.random.default_rng(0).normal(0, 0.1, 100)
    pooled = pool([run(noise - 5, 1), run(noise - 9, 2)])
    low, high = pooled.log_confidence_interval()
    assert pooled.status is Status.ROUTES_DISAGREE
    assert low < -9 < -5 < high


def test_repeated_seeds_and_other_questions_are_refused():
    first, second = run([-1, -2], 1, threshold=3), run([-1, -2], 2, threshold=3)
    with pytest.raises(ValueError, match="same seed"):
        pool([pool([first, second]), first])
    with pytest.raises(ValueError, match="differ in threshold: one has threshold 3, not 4"):
        pool([first, run([-1, -2], 3, threshold=4)])
