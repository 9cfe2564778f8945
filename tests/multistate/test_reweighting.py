import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import Status, mbar, mbar_tilted
from validation.coverage.mbar import DESIGNS, THRESHOLD


def ladder(states, count, seed=0):
    tilts = np.arange(states, dtype=float)
    values = np.random.default_rng(seed).normal(np.repeat(tilts, count))
    return mbar_tilted(values, tilts, [count] * states), values


def test_a_far_tail_and_an_empty_bin():
    result, values = ladder(10, 2000)
    tail = result.probability(values, 8)
    assert tail.reliable
    assert abs(tail.value - 6.22e-16) < 4 * tail.standard_error < 2.5e-16
    edges = np.array([-30.0, -20, 0, 4, 8, 20, 30])
    histogram = result.histogram(values, edges)
    assert histogram.observed.tolist() == [False, True, True, True, True, False]
    exact = -np.diff(stats.norm.sf(edges))
    low, high = histogram.confidence_intervals(0.9999).T
    assert ((low <= exact) & (exact <= high)).all()
    assert histogram.probabilities.sum() == pytest.approx(1)
    empty = histogram.bins[-1]
    assert (empty.status, empty.reliable) == (Status.UNOBSERVED, False)
    assert empty.standard_error > 0
    assert empty.confidence_interval()[1] < 0.002


def test_a_probability_too_small_for_a_float():
    result, values = ladder(42, 300)
    low, high = result.probability(values, 40).log_confidence_interval(0.999)
    assert low < -804.61 < high < low + 4


def test_any_target():
    result, values = ladder(5, 2000)
    mean = result.expectation(values**2, target=-((values - 1.5) ** 2) * 2 + values**2 / 2)
    assert abs(mean.value - 2.5) < 4 * mean.standard_error < 0.2
    assert result.expectation(values, target=12 * values).status is Status.POOR_OVERLAP


def test_a_few_hits_or_all_hits_give_no_error_bar():
    result, values = ladder(2, 1000)
    assert result.probability(values, np.sort(values)[-3]).status is Status.TOO_FEW_SAMPLES
    assert result.probability(values, -50).standard_error > 0


@pytest.mark.parametrize("design", DESIGNS[:2], ids=lambda design: design.name)
def test_coverage(design):
    # True coverage of 94% falls below 85% in 100 runs about once in 3,000.
    reliable, *coverage = design.shares(100)
    assert reliable > 0.9
    assert min(coverage) >= 0.85


def test_chains_without_labels_are_noticed():
    reliable, *coverage = DESIGNS[-3].shares(40)
    assert reliable > 0.9
    assert min(coverage) >= 0.8  # 94% falls below this about once in 500


@pytest.mark.parametrize("order", [np.argsort, lambda values: np.arange(len(values))[::-1]])
def test_independent_samples_in_another_order_are_not_taken_for_chains(order):
    counts = [900, 100, 500]
    values = np.random.default_rng(0).normal(np.repeat([0, 1, 2], counts))
    assert rareevent.mbar_tilted(values[order(values)], [0, 1, 2], counts).chains is None


def test_coverage_fails_when_chains_are_declared_independent():
    assert max(DESIGNS[-1].shares(40)[1:]) < 0.85


def test_short_chains_are_unreliable():
    assert DESIGNS[-2].shares(10)[0] == 0


def test_one_long_chain_is_cut_into_batches():
    results = [DESIGNS[3].solve(seed)[0] for seed in range(25)]
    spread = np.std([result.log_normalizers[-1] for result in results], ddof=1)
    assert np.mean([result.standard_errors[-1] for result in results]) == pytest.approx(
        spread, rel=0.45
    )


def test_the_bootstrap_agrees_with_the_first_order_error():
    result, values = DESIGNS[1].solve(0)
    first_order = result.probability(values, THRESHOLD)
    resampled = result.probability(values, THRESHOLD, bootstrap=400, rng=0)
    assert resampled.value == first_order.value
    assert resampled.standard_error != first_order.standard_error
    assert resampled.standard_error == pytest.approx(first_order.standard_error, rel=0.15)


def test_chains_of_one_sample_are_independent_samples():
    result, values = ladder(4, 3000)
    single = mbar_tilted(values, np.arange(4), [3000] * 4, chains=np.arange(12_000))
    assert single.standard_errors == pytest.approx(result.standard_errors, rel=0.05)
    assert single.probability(values, 3).standard_error == pytest.approx(
        result.probability(values, 3).standard_error, rel=0.05
    )


@pytest.mark.parametrize("dense", [False, True])
def test_a_chain_that_never_moved(dense):
    values = np.random.default_rng(0).normal(size=(2, 8, 100)) + np.arange(2)[:, None, None]
    values[1, 3] = 1.1
    with pytest.warns(RuntimeWarning, match="State 1: 1 of 8 chains never moved"):
        solve, *states = (
            (mbar, np.outer([0, 1], values)) if dense else (mbar_tilted, values.ravel(), [0, 1])
        )
        result = solve(*states, [800, 800], chains=np.arange(1600) // 100)
    assert result.status is Status.CHAIN_NEVER_MOVED
    assert result.standard_errors[1] > 0
    assert not result.expectation(values.ravel()).reliable


def test_a_chain_stuck_in_a_rare_region_marks_that_average():
    rng = np.random.default_rng(0)
    values, other = rng.normal(size=(2, 40, 200))
    other[7, 120:] = 10
    result = mbar_tilted(values.ravel(), [0], [8000], chains=np.arange(8000) // 200)
    assert result.probability(values.ravel(), 2).reliable
    assert result.probability(other.ravel(), 3).status is Status.UNCONVERGED_CHAINS


def test_a_matrix_changed_afterwards_is_noticed():
    log_density = np.arange(2.0)[:, None] * ladder(2, 200)[1]
    result = mbar(log_density, [200, 200])
    log_density[1] += 1
    with pytest.raises(ValueError, match="has changed"):
        result.log_weights()


def test_a_saved_result_still_answers(tmp_path):
    result, values = DESIGNS[1].solve(0)
    rareevent.save(result, tmp_path / "mbar.zip")
    loaded = rareevent.load(tmp_path / "mbar.zip")
    assert loaded.summary() == result.summary()
    assert loaded.probability(values, 4) == result.probability(values, 4)


def test_bad_questions():
    result, values = ladder(2, 100)
    for ask, message in [
        (lambda: result.expectation(values[1:]), "each of the 200 samples"),
        (lambda: result.expectation(values, 2), "target must be at most 1"),
        (lambda: result.probability(values * np.nan, 1), r"values\[0\] is NaN"),
        (lambda: result.histogram(values, 10), "bin edges"),
        (lambda: result.histogram(values, [1, 0]), "must increase"),
        (lambda: result.histogram(values, [0, 1], bootstrap=100), "pass chains="),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()


def test_a_bin_that_holds_every_sample_is_one():
    values = np.random.default_rng(0).normal(np.repeat([0, 1], 500))
    [cell] = rareevent.mbar_tilted(values, [0, 1], [500, 500]).histogram(values, [-9, 9]).bins
    assert (cell.value, cell.reliable) == (1, True)
    assert 0.99 < cell.confidence_interval()[0] < 0.999
