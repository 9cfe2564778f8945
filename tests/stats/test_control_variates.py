import itertools

import numpy as np
import pytest

from rareevent.stats.control_variates import assign_folds, cross_fit, fit_coefficient


def correlated_pair(count, rng, shape=()):
    """Two estimates of zero, for which the best coefficient is 0.2."""
    shared, first, second = rng.normal(size=(3, count, *shape))
    return shared + first, shared + 2 * second


@pytest.mark.parametrize("shape", [(), (3,)])
def test_the_fitted_mixture_beats_both_estimates(shape):
    plain, improved = correlated_pair(20_000, np.random.default_rng(0), shape)
    terms, coefficient = cross_fit(plain, improved)
    assert coefficient == pytest.approx(0.2, abs=0.015)
    assert terms.var() == pytest.approx(1.8, rel=0.04)


def test_cross_fitting_is_exactly_unbiased_where_fitting_in_sample_is_not():
    # Each of three independent groups repeats one of three outcomes, so all cases can be listed.
    outcomes, chances = np.array([[0.0, 2.0], [1.0, -1.0], [6.0, 3.5]]), np.array([0.4, 0.4, 0.2])
    outcomes -= chances @ outcomes
    spread = np.tile([[9.0, 0.0], [-9.0, 0.0]], (18, 1))
    crossed = in_sample = 0.0
    for picks in map(list, itertools.product(range(3), repeat=3)):
        plain, improved = (np.repeat(outcomes[picks], 12, axis=0) + spread).T
        terms, coefficient = cross_fit(plain, improved, groups=np.repeat([0, 1, 2], 12))
        assert coefficient != 1 or len(set(picks)) == 1
        crossed += chances[picks].prod() * terms.mean()
        same = plain + fit_coefficient(plain, improved) * (improved - plain)
        in_sample += chances[picks].prod() * same.mean()
    assert crossed == pytest.approx(0, abs=1e-12)
    assert abs(in_sample) > 1e-3


@pytest.mark.parametrize("flip", [False, True])
def test_few_hits_or_few_misses_keep_the_potential(flip):
    plain = (np.arange(1000) < 5) ^ flip
    improved = plain.mean() + np.random.default_rng(1).normal(size=1000)
    assert cross_fit(plain, improved)[1] < 0.1
    terms, coefficient = cross_fit(plain, improved, min_hits=30)
    assert coefficient == 1
    np.testing.assert_array_equal(terms, improved)


def test_a_plain_estimate_that_misses_part_of_the_mean_is_not_trusted():
    plain, improved = correlated_pair(1000, np.random.default_rng(2))
    assert fit_coefficient(plain, improved + 1) == 1


def test_the_coefficient_does_not_depend_on_the_scale():
    plain, improved = correlated_pair(100, np.random.default_rng(3))
    expected = fit_coefficient(plain, improved)
    assert fit_coefficient(plain * 1e-200, improved * 1e-200) == pytest.approx(expected)


def test_a_group_stays_in_one_fold():
    assert assign_folds(6, 2, [7, 3, 7, 9, 3, 9]).tolist() == [1, 0, 1, 0, 0, 0]
