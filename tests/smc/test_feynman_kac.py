import dataclasses
import math
import tracemalloc

import numpy as np
import pytest
from numba import njit

import rareevent
from rareevent import FeynmanKac, Status, feynman_kac
from rareevent.smc import loop
from rareevent.smc.exponential import exponentiate
from rareevent.smc.genealogy import record_run
from rareevent.smc.model import Selection, simulate
from rareevent.smc.resampling import SCHEMES
from validation.notes.claim import LARGEST_Z, z_score
from validation.problems import particles as problems

SHORT = dataclasses.replace(problems.LINEAR_GAUSSIAN, steps=4)
COMPILED = problems.COMPILED_LINEAR_GAUSSIAN
KALMAN = problems.kalman_log_normalizers()
COINS = FeynmanKac(
    lambda count, rng: rng.random(count),
    lambda step, previous, rng: rng.random(len(previous)),
    lambda step, previous, states: np.where(states < 0.5, 0.0, -np.inf),
    steps=3,
)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_two_particles_survive_three_steps_one_time_in_eight(scheme):
    run = feynman_kac(COINS, particles=2, replicates=1_500, resampling=scheme, rng=0)
    values = np.exp(run.replicate_log_values)
    assert z_score(values, 1 / 8) < LARGEST_Z
    assert z_score(values[values > 0], 1 / 8) > LARGEST_Z  # dropping extinct runs is biased
    assert np.exp(run.log_normalizers) == pytest.approx([1 / 2, 1 / 4, 1 / 8], rel=0.15)


def test_extinction_is_minus_infinity_and_never_nan():
    run = feynman_kac(dataclasses.replace(COINS, steps=200), particles=2, rng=0, keep_history=True)
    assert (run.status, run.reliable) == (Status.ZERO_PARTICLE_PREFIX, False)
    assert run.log_value == run.log_normalizers[-1] == -math.inf
    assert run.standard_error == math.inf
    assert run.confidence_interval()[1] > 0.5**200
    assert run.work == 2 * len(run.log_normalizers)


@pytest.mark.parametrize("below", [0, 0.5, 1])
def test_any_resampling_rule_is_unbiased(below):
    run = feynman_kac(SHORT, particles=30, replicates=800, resample_below=below, rng=1)
    assert z_score(np.exp(run.replicate_log_values - KALMAN[3]), 1) < LARGEST_Z
    assert {0: run.resampled.max() == 0, 1: run.resampled[1:].min() == 1}.get(
        below, 0 < run.resampled[1:].mean() < 1
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_compiled_and_python_loops_give_the_same_particles(scheme, monkeypatch):
    options = {"particles": 300, "resampling": scheme, "resample_below": 0.35, "rng": 0}
    compiled = feynman_kac(COMPILED, **options)
    assert loop._native_advance.signatures
    monkeypatch.setattr("rareevent.smc.model.compiled_advance", lambda *_: None)
    plain = feynman_kac(COMPILED, **options)
    np.testing.assert_array_equal(compiled.states, plain.states)
    np.testing.assert_allclose(compiled.log_normalizers, plain.log_normalizers, rtol=1e-13)


def test_compiled_rows_of_states_match_numpy():
    def transition(step, previous, rng):
        return 0.5 * previous + rng.standard_normal(previous.shape)

    def log_potential(step, previous, states):
        return -((states[:, 0] - previous[:, 1]) ** 2)

    plain = FeynmanKac(lambda n, rng: rng.standard_normal((n, 2)), transition, log_potential, 9)
    compiled = FeynmanKac(plain.initial, njit(transition), njit(log_potential), 9)
    first, second = (feynman_kac(model, particles=50, rng=0) for model in (plain, compiled))
    np.testing.assert_allclose(first.states, second.states)


def test_the_single_run_variance_is_unbiased_under_multinomial_resampling():
    rng, selection, differences, uncorrected = (
        np.random.default_rng(0),
        Selection("multinomial"),
        [],
        [],
    )
    for _ in range(3_000):
        population, trace, _ = simulate(COINS, 12, selection, rng)
        record = record_run(population, trace, selection, 12, rng)
        ratio = 8 * math.exp(record["log_normalizers"][-1])
        differences.append(ratio**2 * record["relative_variance"] - (ratio - 1) ** 2)
        uncorrected.append(ratio**2 * record["concentration"] - (ratio - 1) ** 2)
    assert z_score(differences, 0) < LARGEST_Z < z_score(uncorrected, 0)


def test_single_run_intervals_cover():
    runs = [feynman_kac(COMPILED, particles=3_000, rng=seed) for seed in range(200)]
    limits = np.array([run.log_confidence_interval() for run in runs if run.reliable])
    truth = problems.LINEAR_GAUSSIAN_LOG_NORMALIZER
    assert KALMAN[-1] == pytest.approx(truth, abs=1e-10)
    # A coverage of 95% gives fewer than 177 hits once in 5,000 seeds.
    assert ((limits[:, 0] <= truth) & (truth <= limits[:, 1])).sum() >= 177
    spread = np.std([run.log_value for run in runs])
    assert np.mean([run.relative_error for run in runs]) == pytest.approx(spread, rel=0.2)


def test_a_collapsed_ancestry_is_reported():
    run = feynman_kac(problems.LINEAR_GAUSSIAN, particles=50, rng=0)
    assert (run.status, run.reliable) == (Status.COLLAPSED_ANCESTRY, False)
    assert not run.expectation(lambda states: states).reliable


def test_the_optimal_proposal_keeps_the_normalizer_and_cuts_its_error():
    rho, precision = problems.CORRELATION, 1 + problems.NOISE**-2

    def centre(step, previous):
        return (rho * previous + math.sin(step) / problems.NOISE**2) / precision

    def transition(step, previous, rng):
        return centre(step, previous) + rng.standard_normal(len(previous)) / math.sqrt(precision)

    def log_ratio(step, previous, states):
        proposed = precision * (states - centre(step, previous)) ** 2 - math.log(precision)
        return (proposed - (states - rho * previous) ** 2) / 2

    model = problems.LINEAR_GAUSSIAN
    guided = feynman_kac(model.with_proposal(transition, log_ratio), particles=5_000, rng=0)
    assert abs(guided.log_value - KALMAN[-1]) < LARGEST_Z * guided.relative_error
    assert guided.relative_error < feynman_kac(model, particles=5_000, rng=0).relative_error / 2


@pytest.mark.parametrize("replicates", [1, 20])
def test_expectations_have_honest_errors(replicates):
    model, scores = dataclasses.replace(COINS, steps=2), []
    for seed in range(60):
        run = feynman_kac(model, particles=400, replicates=replicates, rng=seed)
        mean = run.expectation(lambda states: states)
        scores.append((mean.value - 0.25) / mean.standard_error)
    assert len(run.states) == 400
    assert np.exp(run.log_weights).sum() == pytest.approx(run.value)
    assert 0.65 < np.sqrt(np.mean(np.square(scores))) < 1.35


def test_trajectories_follow_the_ancestors():
    model = FeynmanKac(
        lambda count, rng: 100.0 * np.arange(count),
        lambda step, previous, rng: previous + 1,
        lambda step, previous, states: np.sin(states * step),
        steps=12,
    )
    run = feynman_kac(model, particles=40, keep_history=True, rng=0)
    paths = run.trajectories()
    assert (np.diff(paths, axis=0) == 1).all()
    assert (paths[-1] == run.states).all()
    assert len(np.unique(paths[0])) == len(np.unique(run.families)) < 40
    assert run.log_value == feynman_kac(model, particles=40, rng=0).log_value


def test_memory_does_not_grow_with_the_steps():
    def peak(steps):
        tracemalloc.start()
        feynman_kac(dataclasses.replace(SHORT, steps=steps), particles=20_000, rng=0)
        largest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return largest

    peak(3)
    assert peak(100) < 1.3 * peak(5)


def test_the_vectorised_exponential_matches_numpy():
    logs = np.append(-np.geomspace(1e-9, 690, 2_000), [0.0, -800, -np.inf]) - 5
    weights = np.empty(len(logs))
    log_scale, total, _ = exponentiate(logs, weights)
    np.testing.assert_allclose(weights, np.exp(logs + 5), rtol=1e-15)
    assert (log_scale, total) == (-5, pytest.approx(weights.sum()))


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
def test_a_bad_potential_is_an_error_that_shows_the_state(bad):
    def log_potential(step, previous, states):
        return np.where((step == 2) & (states > 0.9), bad, 0.0)

    with pytest.raises(ValueError, match=r"at step 2 for the state .*0\.9"):
        feynman_kac(dataclasses.replace(COINS, log_potential=log_potential), rng=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"initial": lambda count, rng: 0.0}, "count = 10 rows"),
        ({"transition": lambda step, previous, rng: previous[:1]}, "shape that it was given"),
        ({"log_potential": lambda step, previous, states: 0.0}, "one number for each"),
        ({"log_potential": lambda step, previous, states: states < 0.5}, "must return logs"),
    ],
)
def test_malformed_models_are_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        feynman_kac(dataclasses.replace(COINS, **changes), particles=10, rng=0)


def test_runs_resume_and_are_saved(tmp_path):
    options = {"particles": 50, "replicates": 4, "rng": 0, "checkpoint": tmp_path / "run"}
    run = feynman_kac(SHORT, **options)
    assert feynman_kac(SHORT, **options).to_dict() == run.to_dict()
    rareevent.save(run, tmp_path / "result")
    assert rareevent.load(tmp_path / "result").to_dict() == run.to_dict()
