"""What is read from a run besides its probability, and expectations."""

import json

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import Event

NORMAL = stats.norm()
WEIGHTS = np.array([0.8, 0.6, 0.0])
RUNS = 40


def linear(x):
    return x @ WEIGHTS


def two_modes(x):
    return np.maximum(x[:, 0] - 4, -x[:, 1] - 4.3)


def shortfall(level):
    return NORMAL.pdf(level) / NORMAL.sf(level)


def covers(estimate, truth, level=0.95):
    low, high = estimate.confidence_interval(level)
    return estimate.reliable and low <= truth <= high


@pytest.fixture(scope="module")
def runs():
    return [
        rareevent.probability(linear, [NORMAL] * 3, 4, budget=10_000, rng=s) for s in range(RUNS)
    ]


@pytest.mark.parametrize(
    ("read", "truth"),
    [
        (lambda run: run.exceedance(0.5), NORMAL.sf(0.5)),
        (lambda run: run.exceedance(2.7), NORMAL.sf(2.7)),
        (lambda run: run.exceedance(4.7), NORMAL.sf(4.7)),
        (lambda run: run.quantile(1e-3), NORMAL.isf(1e-3)),
        (lambda run: run.quantile(1e-6), NORMAL.isf(1e-6)),
        (lambda run: run.expected_shortfall(), shortfall(4)),
        (lambda run: run.expected_shortfall(1e-4), shortfall(NORMAL.isf(1e-4))),
        (lambda run: run.expected_excess(), (shortfall(4) - 4) * NORMAL.sf(4)),
        (lambda run: run.reliability_index, 4),
        (lambda run: run.importance["x0"], 0.64),
    ],
)
def test_each_reading_covers_its_truth(runs, read, truth):
    readings = [read(run) for run in runs]
    assert sum(covers(each, truth) for each in readings) >= 33  # false alarms: 7e-4
    # Intervals that were merely wide would also hold a value six true errors away.
    error = np.std([each.value for each in readings])
    assert sum(covers(each, truth + 6 * error) for each in readings) <= 8


def test_the_curve_runs_from_the_bulk_to_beyond_the_threshold(runs):
    curve = runs[0].exceedance_curve()
    assert curve.levels[0] < 0.2 and curve.levels[-1] > 5 and 4 in curve.levels
    low, high = curve.confidence_intervals(0.9999).T
    assert curve.reliable.all()
    assert ((low < NORMAL.sf(curve.levels)) & (NORMAL.sf(curve.levels) < high)).all()


def test_readings_beyond_the_samples_are_marked(runs):
    assert not runs[0].exceedance(40).reliable
    assert not runs[0].quantile(1e-200).reliable
    assert not runs[0].expected_shortfall(1e-200).reliable


def test_lower_tail_readings_are_in_the_users_terms():
    run = rareevent.probability(linear, [NORMAL] * 3, -4, tail="lower", budget=10_000, rng=0)
    assert covers(run.exceedance(-3), NORMAL.sf(3), 0.9999)
    assert covers(run.quantile(1e-4), NORMAL.ppf(1e-4), 0.9999)
    assert covers(run.expected_shortfall(), -shortfall(4), 0.9999)


def test_samples_are_in_the_users_units():
    run = rareevent.probability(lambda x: x[:, 0], {"load": stats.norm(100, 5)}, 120, rng=0)
    samples = run.samples
    np.testing.assert_array_equal(samples.points[:, 0], samples.scores)
    assert samples.scores.min() >= 120
    assert samples.weights @ samples.scores == pytest.approx(100 + 5 * shortfall(4), abs=0.02)
    assert run.modes[0].point == pytest.approx([120], abs=0.05)
    assert "load=120" in run.summary()


@pytest.mark.parametrize("score", [two_modes, lambda x: np.sign(two_modes(x))])
@pytest.mark.parametrize("dimension", [2, 30])
def test_modes_have_their_points_and_shares(score, dimension):
    run = rareevent.probability(score, [stats.norm()] * dimension, 0, rng=1)
    major, minor = run.modes
    assert covers(major.share, NORMAL.sf(4) / (NORMAL.sf(4) + NORMAL.sf(4.3)), 0.9999)
    np.testing.assert_allclose(major.point, 4 * np.eye(dimension)[0], atol=0.25)
    np.testing.assert_allclose(minor.point, -4.3 * np.eye(dimension)[1], atol=0.25)
    # A sample beyond both planes may go to either mode.
    first, second = run.samples.points[:, :2].T
    assert np.mean(np.where(run.samples.modes == 0, first >= 4, second <= -4.3)) > 0.999


def test_importance_sees_an_input_that_acts_both_ways_among_many_idle_ones():
    run = rareevent.probability(lambda x: np.abs(x[:, 7]), [NORMAL] * 200, 4, rng=0)
    assert run.importance["x7"].value > 0.98


def test_a_result_converts_to_plain_data(runs):
    assert json.loads(json.dumps(runs[0].to_dict()))["value"] == runs[0].value


@pytest.mark.parametrize(
    ("arguments", "options", "truth"),
    [
        ((linear, 4), {}, NORMAL.pdf(4)),
        ((linear, -4), {"tail": "lower"}, -NORMAL.pdf(4)),
        ((lambda x: x[:, 0], 4), {"score": linear}, 0.8 * NORMAL.pdf(4)),
        ((lambda x: x[:, 1], None), {"score": Event(linear, at_least=4)}, 0.6 * NORMAL.pdf(4)),
        ((lambda x: np.maximum(linear(x) - 5, 0), None), {}, (shortfall(5) - 5) * NORMAL.sf(5)),
        ((lambda x: np.exp(6 * linear(x)), None), {}, np.exp(18)),
        ((lambda x: np.cosh(5 * linear(x)), None), {}, np.exp(12.5)),
        ((lambda x: 2 + linear(x), None), {}, 2),
    ],
)
def test_expectations(arguments, options, truth):
    function, threshold = arguments
    result = rareevent.expectation(function, [NORMAL] * 3, threshold, rng=0, **options)
    assert covers(result, truth, 0.9999)
    assert result.relative_error < 0.01
