"""The default estimator's answers and error bars."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

import rareevent
from rareevent import Event, Status
from rareevent.static import estimator, surrogate
from rareevent.static.calls.simulator import Simulator
from rareevent.static.events import Maximum
from rareevent.static.final import final_sample
from rareevent.static.findings import Findings
from rareevent.static.pilot.audit import _lacks_found_modes
from validation.coverage.static import SETS
from validation.problems.static_generated import generate
from validation.problems.static_hard import directions

NORMAL = [stats.norm()]
PROBLEMS = {problem.name: problem for problems in SETS.values() for problem in problems}


@pytest.fixture(autouse=True)
def without_the_surrogate(monkeypatch):
    """It has tests of its own, and takes seconds."""
    monkeypatch.setattr(surrogate, "applies", lambda *_: False)


def first(x):
    return x[:, 0]


def solve(name, **options):
    problem = PROBLEMS[name]
    return rareevent.probability(problem.score, problem.inputs, problem.threshold, **options)


def holds(result, truth, level=0.9999):
    low, high = result.confidence_interval(level)
    return result.reliable and low <= truth <= high


@pytest.mark.parametrize("sigma", [2, 5, 12, 30, 40])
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


def misses(problems, **options):
    """The runs that are unreliable, or that a 99% interval does not cover; and the median error."""
    missed, errors = [], []
    for seed, problem in enumerate(problems):
        question = problem.score, problem.inputs, problem.threshold
        result = rareevent.probability(*question, budget=30_000, rng=seed, **options)
        missed += [problem.name] * (not holds(result, problem.probability, 0.99))
        errors.append(result.relative_error)
    return missed, np.median(errors)


def test_hard_problems_are_covered_and_precise():
    problems = [each for each in SETS["hard"] + SETS["varied"] if each.dim <= 60][::4]
    missed, error = misses(problems)
    assert len(missed) <= 3, missed
    assert error < 0.03


def test_generated_problems_of_one_block_are_covered():
    problems = [each for each in map(generate, range(40)) if not set("|&") & set(each.name)]
    missed, error = misses(problems)
    assert len(problems) > 7
    assert len(missed) <= 3, missed
    assert error < 0.05


def test_a_first_passage_is_covered_over_seeds():
    missed, error = misses([PROBLEMS["walk_100"]] * 4)
    assert len(missed) <= 1
    assert error < 0.05


def test_a_maximum_samples_every_mode_at_once():
    planes, chance = directions(60, 50), 1 - (1 - 2 * special.ndtr(-5.3)) ** 50
    for warp in (np.asarray, np.exp):
        score = Maximum(lambda x, warp=warp: warp(np.abs(x @ planes)))
        result = rareevent.probability(score, NORMAL * 60, warp(5.3), budget=10_000, rng=0)
        assert holds(result, chance)
        assert result.relative_error < 0.01
        assert len(result.modes) == 100


def test_a_maximum_of_one_point_with_failed_runs():
    def responses(point):
        return point * [1, 2] if point[0] > -1 else 1 / 0

    options = {"vectorized": False, "on_failure": "miss", "budget": 3_000, "rng": 0}
    result = rareevent.probability(Maximum(responses), NORMAL * 2, 8, **options)
    assert holds(result, special.ndtr(-4) * special.ndtr(1))


def test_a_maximum_has_a_stated_width():
    with pytest.raises(rareevent.ScoreError, match="10,000"):
        rareevent.probability(Maximum(lambda x: x.repeat(10_001, axis=1)), NORMAL, 4)


def test_with_no_budget_a_cheap_score_gets_more_calls_and_the_record_repeats_them():
    result = solve("second_largest_10", rng=0)
    budget = result.provenance.settings["budget"]
    assert budget > 30_000
    assert result.relative_error < 0.025
    assert solve("second_largest_10", rng=0, budget=budget).readings() == result.readings()


def test_with_no_budget_a_precise_run_stops_once_it_is_confirmed():
    assert solve("redundant_parts_24", rng=0).work <= 90_000


def test_with_no_budget_a_slow_score_gets_no_more(monkeypatch):
    monkeypatch.setattr(Simulator, "seconds_a_call", 0.001)
    assert solve("second_largest_10", rng=0).work <= 30_000


def test_a_score_that_fails_after_the_final_sample_loses_nothing(monkeypatch):
    expected, describe = solve("four_branch_rare", budget=3_000, rng=0), estimator.describe_modes

    def after_a_crash(problem, *arguments):
        monkeypatch.setattr(problem, "_simulate", lambda *_: 1 / 0)
        return describe(problem, *arguments)

    monkeypatch.setattr(estimator, "describe_modes", after_a_crash)
    result = solve("four_branch_rare", budget=3_000, rng=0)
    assert result.value == expected.value
    assert sum(mode.share.value for mode in result.modes) == pytest.approx(1)


def test_a_sure_event():
    result = rareevent.probability(first, NORMAL, -50, rng=0)
    assert (result.value, result.reliable, result.method) == (1, True, "plain")


def test_a_common_event_gets_plain_sampling():
    result = rareevent.probability(first, NORMAL, 0.2, rng=0)
    assert result.method == "plain"
    assert holds(result, stats.norm.sf(0.2))


def test_an_impossible_event():
    result = rareevent.probability(lambda x: np.minimum(x, 2), NORMAL, 3, budget=30_000, rng=0)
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


@pytest.mark.parametrize(
    ("corner", "count", "is_lacking"),
    [([-5, 0], 6, True), ([5, 0], 6, False), ([-5, 0], 2, False), ([-0.5, 0], 6, False)],
)
def test_the_audit_doubts_a_proposal_that_reaches_hardly_any_corner(corner, count, is_lacking):
    shifted = SimpleNamespace(log_weights=lambda points: 12.5 - 5 * points[:, 0])
    choice = SimpleNamespace(without_losers=SimpleNamespace(proposal=shifted))
    findings = Findings.nothing(2).adding(corners=np.tile(corner, (count, 1)))
    assert _lacks_found_modes(findings, choice, stats.norm.logsf(5)) is is_lacking
