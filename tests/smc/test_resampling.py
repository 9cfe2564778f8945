import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rareevent import resample
from rareevent.smc.draws import _next_bits, standard_exponentials, standard_normals
from rareevent.smc.levels import next_level
from rareevent.smc.resampling import SCHEMES

WEIGHTS = np.array([0.0, 0.31, 0.02, 0.0, 0.4, 0.17, 0.1, 0.0])


def counts(weights, count, rng, scheme):
    return np.bincount(resample(weights, count, rng, scheme), minlength=len(weights))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("count", [1, 13])
def test_offspring_follow_the_weights(scheme, count):
    rng, runs = np.random.default_rng(0), 3_000
    totals = sum(counts(7 * WEIGHTS, count, rng, scheme) for _ in range(runs))[WEIGHTS > 0]
    assert totals.sum() == runs * count

    def p_value(weights):
        return stats.chisquare(totals, totals.sum() * weights / weights.sum()).pvalue

    # No scheme varies more than the multinomial, so the false-alarm rate is at most 1e-4.
    assert p_value(WEIGHTS[WEIGHTS > 0]) > 1e-4
    assert p_value(WEIGHTS[WEIGHTS > 0] ** 0.8) < 1e-4


def test_multinomial_offspring_are_independent():
    offspring = counts(np.ones(200_000), 200_000, np.random.default_rng(0), "multinomial")
    observed = np.bincount(np.minimum(offspring, 6))
    expected = np.append(stats.poisson.pmf(range(6), 1), stats.poisson.sf(5, 1)) * len(offspring)
    assert stats.chisquare(observed, expected).pvalue > 1e-4


@given(
    st.lists(st.just(0.0) | st.floats(1e-310, 1e300), min_size=1, max_size=30).filter(any),
    st.integers(0, 200),
    st.sampled_from(SCHEMES),
)
def test_each_scheme_keeps_its_guarantees(weights, count, scheme):
    weights = np.array(weights)
    ancestors = resample(weights, count, np.random.default_rng(count), scheme)
    assert len(ancestors) == count
    assert (np.diff(ancestors) >= 0).all()
    assert (weights[ancestors] > 0).all()
    excess = np.bincount(ancestors, minlength=len(weights)) - count * (weights / weights.sum())
    low, high = {"systematic": (-1, 1), "stratified": (-2, 2), "residual": (-1, count)}.get(
        scheme, (-count, count)
    )
    assert (excess >= low - 1e-9).all()
    assert (excess <= high + 1e-9).all()


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, np.nan], [2.0, -1.0], [np.inf], []])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights must be"):
        resample(np.array(weights), 3, np.random.default_rng(0))


def test_the_stream_is_sfc64():
    reference = np.random.SFC64(1)
    stream = tuple(reference.state["state"]["state"])
    for expected in reference.random_raw(20):
        bits, stream = _next_bits(tuple(map(np.uint64, stream)))
        assert bits == expected


@pytest.mark.parametrize(
    ("draw", "law"), [(standard_normals, stats.norm), (standard_exponentials, stats.expon)]
)
def test_fast_draws_have_the_right_law_far_into_the_tails(draw, law):
    values = draw(4_000_000, np.random.default_rng(0))
    cumulative = stats.norm.cdf([-np.inf, *np.linspace(-4.2, 4.2, 57), np.inf])

    def p_value(values):
        observed, _ = np.histogram(values, law.ppf(cumulative))
        return stats.chisquare(observed, np.diff(cumulative) * len(values)).pvalue

    assert p_value(values) > 1e-4
    assert p_value(1.005 * values) < 1e-4
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / 2_000


def test_tied_scores_are_discarded_together():
    scores = np.array([0.0, 1, 1, 1, 2])
    assert (scores >= next_level(scores, 2, 9)).tolist() == [False] * 4 + [True]
    assert (scores >= next_level(scores, 4, 9)).sum() == 4
    assert next_level(scores, 1, 0.5) == 0.5
    assert next_level(np.ones(5), 2, 9) > 1
