"""The default estimator's answers and error bars."""

import numpy as np
import pytest
from scipy import special, stats

import rareevent
from rareevent import Event, Status
from rareevent.static import final_sample
from validation.coverage.static import SETS
from validation.problems.static_hard import directions

NORMAL = [stats.norm()]
PROBLEMS = {problem.name: problem for problems in SETS.values() for problem in problems}


def first(x):
    return x[:, 0]


def solve(name, **options):
    problem = PROBLEMS[name]
    return rareevent.probability(problem.score, problem.inputs, problem.threshold, **options)


def holds(result, truth, level=0.9999):
    low, high = result.confidence_interval(level)
    return result.reliable and low <= truth <= high


@pytest.mark.parametrize("sigma", [2, 3, 5, 8, 12, 20, 30, 40])
def test_the_gaussian_tail(sigma):
    result = rareevent.probability(first, NORMAL, sigma, rng=sigma)
    low, high = result.log_confidence_interval(0.9999)
    assert result.reliable
    assert low < special.log_ndtr(-sigma) < high
    assert result.relative_error < 0.005


def coverage_count(runs):
    names = ["rp25", "rp110", "four_branch_rare", "rp107", "slab_1"]
    return sum(
        holds(solve(name, budget=3_000, rng=100 * index + seed), PROBLEMS[name].probability, 0.95)
        for index, name in enumerate(names)
        for seed in range(runs // len(names))
    )


def test_intervals_cover():
    assert coverage_count(100) >= 88  # false alarms at 95% coverage: 0.15%


def test_the_coverage_count_rejects_a_bias_of_five_percent(monkeypatch):
    honest = final_sample.WeightedSample

    def biased(*, log_weights, **fields):
        return honest(log_weights=log_weights + 0.05, **fields)

    monkeypatch.setattr(final_sample, "WeightedSample", biased)
    assert coverage_count(20) < 14


@pytest.mark.parametrize(
    ("name", "most_error"),
    [
        ("linear_1000", 0.005),
        ("chi2_50", 0.005),
        ("rp63", 0.02),
        ("walk_100", 0.08),
        ("lognormal_sum_10", 0.02),
        ("rotated_max_30_of_100", 0.02),
        ("second_largest_10", 0.04),
        ("late_mode_50", 0.005),
        ("slab_30", 0.005),
        ("ball_5", 0.02),
        ("rotated_sphere_5_of_50", 0.1),
        ("orthant_25", 0.02),
        ("wedge_3_of_100", 0.02),
        ("indicator_rotated_5", 0.02),
        ("count_5_of_30", 0.05),
        ("unequal_losses_40", 0.08),
        ("lost_load_32", 0.08),
        ("infinite_10", 0.005),
        ("decades_40", 0.005),
        ("student_ratio_10", 0.04),
        ("poisson_groups_48", 0.1),
        ("bernoulli_groups_100", 0.01),
        ("sphere_groups_100", 0.1),
        ("scattered_groups_40", 0.06),
        ("shared_input_groups_25", 0.05),
        ("rayleigh_pairs_90", 0.1),
        ("near_miss_6", 0.02),
        ("tube_20", 0.02),
    ],
)
def test_each_kind_of_hard_problem(name, most_error):
    result = solve(name, rng=7)
    assert holds(result, PROBLEMS[name].probability)
    assert result.relative_error < most_error


@pytest.mark.parametrize("name", ["correlation_40", "dot_product_40", "rotated_groups_30"])
def test_an_event_that_no_mixture_fits_goes_to_splitting(name):
    result = solve(name, rng=7)
    assert result.method == "splitting"
    assert holds(result, PROBLEMS[name].probability)


def test_a_list_of_modes_that_is_nearly_complete_gets_finished():
    planes, chance = directions(200, 40), 1 - special.ndtr(5.3) ** 40
    for seed in range(8):
        result = rareevent.probability(
            lambda x: (x @ planes).max(axis=1), NORMAL * 200, 5.3, rng=seed
        )
        assert holds(result, chance)
        assert result.relative_error < 0.1


def test_each_subsystem_is_a_mode():
    modes = solve("exponential_groups_60", rng=0).modes
    assert sorted(mode.drivers[0] // 10 for mode in modes) == list(range(6))
    assert all(holds(mode.share, 1 / 6) for mode in modes)


def test_a_large_sum_on_a_small_budget():
    results = [solve("exponential_sum_30", budget=3_000, rng=seed) for seed in range(10)]
    assert sum(holds(each, PROBLEMS["exponential_sum_30"].probability) for each in results) >= 7


def test_a_mirror_image_is_found_on_a_small_budget():
    results = [solve("two_slabs_25", budget=3_000, rng=seed) for seed in range(6)]
    assert all(holds(each, PROBLEMS["two_slabs_25"].probability) for each in results)


def test_more_modes_than_the_budget_can_find_are_not_passed_off():
    result = solve("rotated_max_30_of_100", budget=3_000, rng=0)
    low, high = result.confidence_interval()
    assert (result.reliable, result.status) == (False, Status.ROUTES_DISAGREE)
    assert low < PROBLEMS["rotated_max_30_of_100"].probability < high < 1


def test_a_sure_event():
    result = rareevent.probability(first, NORMAL, -50, rng=0)
    assert (result.value, result.reliable, result.method) == (1, True, "plain")


def test_a_common_event_gets_plain_sampling():
    result = rareevent.probability(first, NORMAL, 0.2, rng=0)
    assert result.method == "plain"
    assert holds(result, stats.norm.sf(0.2))


def test_an_impossible_event():
    result = rareevent.probability(lambda x: np.minimum(x, 2), NORMAL, 3, rng=0)
    assert (result.value, result.reliable, result.status) == (0, False, Status.LEVEL_NOT_REACHED)
    assert result.work <= 30_000
    assert 0 < result.confidence_interval()[1] < 1e-3
    assert "not reached" in result.summary()


def test_an_intersection():
    event = Event(first, at_least=4) & Event(first, at_most=4.1)
    truth = stats.norm.sf(4) - stats.norm.sf(4.1)
    assert truth == pytest.approx(1.101e-5, rel=1e-3)
    assert holds(rareevent.probability(event, NORMAL, rng=0), truth)


def test_both_tails_count():
    assert holds(rareevent.probability(np.abs, NORMAL, 4, rng=0), 6.33425e-5)


def test_a_union_of_members_in_very_different_units():
    stress = Event(lambda x: 1e8 * x[:, 0], at_least=4e8)
    gap = Event(lambda x: 1e-3 * x[:, 1], at_least=-4.3e-3, at_most=-4.2e-3)
    result = rareevent.probability(stress | gap, NORMAL * 20, rng=0)
    assert holds(result, stats.norm.sf(4) + stats.norm.sf(4.2) - stats.norm.sf(4.3))
    np.testing.assert_array_equal((stress | gap)(result.samples.points), result.samples.scores)


def test_the_lower_tail():
    result = rareevent.probability(first, [stats.expon()], 1e-9, tail="lower", rng=0)
    assert holds(result, 1e-9)
    assert (result.samples.scores <= 1e-9).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rareevent.probability(first, NORMAL), "threshold is needed"),
        (lambda: rareevent.probability(first, NORMAL, np.nan), "NaN"),
        (lambda: rareevent.probability(3, NORMAL, 1), "must be a function"),
        (lambda: rareevent.probability(first, NORMAL, 1, budget=0), "budget"),
        (lambda: rareevent.probability(first, NORMAL, 1, budget=10**9), "at most"),
        (lambda: rareevent.probability(first, NORMAL, 1, tail="both"), "tail"),
        (lambda: rareevent.probability(Event(first, at_least=1), NORMAL, 1), "own bounds"),
        (lambda: Event(first), "at_least"),
        (lambda: Event(first, at_least=2, at_most=1), "above"),
        (lambda: Event(first, at_least=1) or Event(first, at_most=0), r"\| and &"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
