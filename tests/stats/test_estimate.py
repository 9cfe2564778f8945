import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rareevent import Estimate, Status


def covers(estimate, truth):
    low, high = estimate.confidence_interval()
    return low <= truth <= high


def test_interval_of_symmetric_samples_is_students():
    samples = np.array([-2.0, -1.0, 0.0, 1.0, 2.0]) + 7
    expected = stats.ttest_1samp(samples, 0).confidence_interval(0.9)
    assert Estimate.from_samples(samples).confidence_interval(0.9) == pytest.approx(expected)


def test_skewed_replicates_are_covered_where_a_t_interval_fails():
    # With 2,000 trials the coverage has a standard deviation of 0.6%.
    replicates = np.random.default_rng(0).lognormal(size=(2000, 20))
    truth = math.exp(0.5)
    ours = np.mean(
        [covers(Estimate.from_log_samples(np.log(r) - 9), truth * math.exp(-9)) for r in replicates]
    )
    low, high = stats.ttest_1samp(replicates, 0, axis=1).confidence_interval()
    assert np.mean((low <= truth) & (truth <= high)) < 0.89 < ours < 0.98


def test_probabilities_below_the_float_range_keep_their_logs():
    estimate = Estimate.from_log_samples(-804.61 + np.log([0.9, 1.0, 1.1]))
    low, high = estimate.log_confidence_interval()
    assert estimate.value == 0
    assert estimate.log_value == pytest.approx(-804.61)
    assert -805 < low < estimate.log_value < high < -804
    assert estimate.relative_error == pytest.approx(0.1 / math.sqrt(3))
    assert str(estimate).startswith("3.65e-350 +- 5.8%")


@pytest.mark.parametrize("hits", [1, 17, 99])
def test_counts_get_the_exact_binomial_interval(hits):
    expected = stats.binomtest(hits, 100).proportion_ci(0.95, "exact")
    assert Estimate.from_hits(hits, 100).confidence_interval() == pytest.approx(tuple(expected))


def test_no_hit_is_an_upper_bound_and_never_zero_error():
    estimate = Estimate.from_hits(0, 1000, log_scale=math.log(1e-6))
    assert (estimate.reliable, estimate.status) == (False, Status.NO_HIT)
    assert estimate.standard_error > 0
    assert estimate.confidence_interval() == pytest.approx((0, 1e-6 * (1 - 0.05**0.001)), abs=1e-15)
    assert "UNRELIABLE" in str(estimate)


def test_an_unreliable_estimate_widens_to_what_is_known():
    estimate = Estimate.from_log_samples(np.log([1e-9, 1e-9]))
    unbounded = estimate.unreliable(Status.ROUTES_DISAGREE, "Try more.")
    assert unbounded.confidence_interval() == (0, 1)
    bounded = estimate.unreliable(Status.ROUTES_DISAGREE, "", log_bounds=(-math.inf, math.log(0.1)))
    assert bounded.confidence_interval() == pytest.approx((0, 0.1))
    assert bounded.standard_error > 0
    signed = Estimate.from_samples([-1, 2]).unreliable(Status.ROUTES_DISAGREE, "")
    assert signed.confidence_interval() == (-math.inf, math.inf)


def test_infinite_and_nan_samples():
    infinite = Estimate.from_samples([1, math.inf])
    assert (infinite.value, infinite.status) == (math.inf, Status.INFINITE)
    assert "infinite" in str(infinite)
    with pytest.raises(ValueError, match="NaN"):
        Estimate.from_samples([1, math.nan])


def test_a_level_in_percent_is_refused():
    with pytest.raises(ValueError, match="level must lie strictly between 0 and 1"):
        Estimate.from_samples([1, 2]).confidence_interval(95)


@given(st.lists(st.floats(-2000, 0) | st.just(-math.inf), min_size=1, max_size=30))
def test_intervals_nest_hold_the_value_and_print_on_one_line(log_samples):
    estimate = Estimate.from_log_samples(log_samples)
    inner, outer = estimate.log_confidence_interval(0.5), estimate.log_confidence_interval(0.99)
    assert outer[0] <= inner[0] <= min(estimate.log_value, 0) <= inner[1] <= outer[1] <= 0
    assert "\n" not in str(estimate)
    assert json.loads(json.dumps(estimate.to_dict()))["status"] == estimate.status


def test_notebook_display_escapes_text():
    estimate = Estimate.from_samples([1, 2]).unreliable(Status.NO_HIT, "<script>")
    assert "&lt;script&gt;" in estimate._repr_html_()


@pytest.mark.parametrize("power", [1, -1])
def test_products_and_ratios_cover(power):
    """Fails by chance about once in 10,000; an interval that ignored one factor covers 83%."""
    rng, covered, ignoring = np.random.default_rng(0), 0, 0
    for _ in range(600):
        a, b = (Estimate.from_log_samples(rng.normal(mean, 0.8, 40)) for mean in (-800, -30))
        truth = -800 + 0.32 + power * (-30 + 0.32)
        low, high = (a * b if power > 0 else a / b).log_confidence_interval()
        covered += low <= truth <= high
        low, high = (a * b.value**power).log_confidence_interval()
        ignoring += low <= truth <= high
    assert ignoring < 548 < covered


def test_a_ratio_to_nothing_seen_is_only_a_lower_bound():
    ratio = Estimate.from_hits(50, 1_000) / Estimate.from_hits(0, 1_000)
    assert not ratio.reliable
    assert 10 < ratio.confidence_interval()[0] < 15
    assert ratio.confidence_interval()[1] == np.inf
    assert "UNRELIABLE" in str(ratio)
    assert (1 / Estimate.from_hits(500, 1_000)).value == 2
