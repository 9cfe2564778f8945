from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rareevent.smc.weight_window import weight_window

importances = st.lists(st.floats(1e-30, 1e3), min_size=1, max_size=30).map(np.array)


@given(importances, st.integers(1, 60), st.integers(0, 99))
def test_the_limit_is_never_passed(importance, limit, seed):
    ancestors, log_factors = weight_window(importance, limit, np.random.default_rng(seed))
    assert len(ancestors) == len(log_factors) <= limit


@pytest.mark.parametrize("limit", [1, 4, 7, 30])
def test_each_particle_keeps_its_weight_on_average_over_the_one_uniform(limit):
    importance = np.array([0.02, 5.0, 0.3, 1.0, 0.0, 0.1, 1.4])
    uniforms = (np.arange(5_000) + 0.5) / 5_000
    totals = np.zeros(len(importance))
    for uniform in uniforms:
        rng = SimpleNamespace(random=lambda uniform=uniform: uniform)
        ancestors, log_factors = weight_window(importance, limit, rng)
        totals += np.bincount(ancestors, np.exp(log_factors), len(importance))
    assert totals / len(uniforms) == pytest.approx(np.sign(importance), rel=0.03)


def test_particles_of_similar_importance_are_left_alone():
    ancestors, log_factors = weight_window(np.array([1.0, 0.5, 1.6]), 3, np.random.default_rng(0))
    assert ancestors.tolist() == [0, 1, 2]
    assert not log_factors.any()
