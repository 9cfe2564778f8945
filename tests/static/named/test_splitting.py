import math

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import CrankNicolson, Metropolis, Status, adaptive_splitting, sir_splitting
from validation.notes.claim import LARGEST_Z, z_score
from validation.notes.importance import NORMAL, first
from validation.notes.splitting import MASSES, lazy_matrices

LEVELS = [0.5, 1.2, 2.0]


def scaled_walk(states, rng):
    factors = np.exp(rng.standard_normal(states.shape))
    return states * factors, np.log(factors[:, 0])


def lacking_its_hastings_ratio(states, rng):
    return scaled_walk(states, rng)[0], 0.0


def z_of(run, truth):
    return z_score(np.exp(run.replicate_log_values), truth)


@pytest.mark.parametrize(
    ("kernel", "is_invariant"),
    [
        (CrankNicolson(), True),
        (CrankNicolson(step_size=0.5, sweeps=2), True),
        (Metropolis(), True),
        (Metropolis(proposal=scaled_walk), True),
        (Metropolis(proposal=lacking_its_hastings_ratio), False),
    ],
)
def test_shipped_moves_are_invariant(kernel, is_invariant):
    run = sir_splitting(first, [stats.expon()], LEVELS, kernel, particles=200, replicates=60, rng=0)
    assert (z_of(run, math.exp(-2)) < LARGEST_Z) == is_invariant


def test_the_particles_come_back_in_the_users_units():
    calls = []

    def score(values):
        calls.append(len(values))
        return values[:, 0]

    run = sir_splitting(score, [stats.norm(100, 5)], [105, 110], keep_history=True, rng=0)
    assert run.work == sum(calls)
    assert (first(run.states) == run.scores).all()
    assert ((run.scores >= 110) == (run.log_weights > -np.inf)).all()
    assert (run.trajectories()[-2] >= 105).all()
    assert run.log_normalizers == pytest.approx([0, *stats.norm.logsf([1, 2])], abs=0.2)


def drawn_exactly_from_the_level(level, states, rng):
    return math.ceil(level) - 1 + rng.geometric(0.6, states.shape)


def test_adaptive_levels_are_unbiased_under_ties():
    def run():
        return adaptive_splitting(
            first,
            lambda count, rng: rng.geometric(0.6, (count, 1)),
            6,
            drawn_exactly_from_the_level,
            particles=6,
            survival=0.5,
            replicates=1_500,
            rng=0,
        )

    right = run()
    assert z_of(right, 0.4**5) < LARGEST_Z
    survivors = right.replicate_log_values[right.replicate_log_values > -np.inf]
    assert z_score(np.exp(survivors), 0.4**5) > LARGEST_Z


@pytest.mark.parametrize(
    ("score", "threshold", "truth"),
    [
        (lambda x: np.abs(x[:, 0]), 4, 6.334e-5),
        (lambda x: -(x**2).sum(axis=1), -1e-10, 5e-11),
        (lambda x: np.floor(x.sum(axis=1)), 6, stats.norm.sf(6 / math.sqrt(2))),
    ],
)
def test_adaptive_splitting_needs_no_tuning(score, threshold, truth):
    run = adaptive_splitting(score, NORMAL * 2, threshold, rng=0)
    assert run.reliable
    assert abs(run.log_value - math.log(truth)) < LARGEST_Z * run.relative_error < 0.7


def test_twelve_particles_give_a_valid_result():
    for seed in range(20):
        run = adaptive_splitting(first, NORMAL, 3, particles=12, survival=0.1, rng=seed)
        low, high = run.confidence_interval()
        assert run.standard_error > 0
        assert low <= stats.norm.sf(3) <= high


def test_many_small_runs_allow_for_the_bias_of_adaptive_levels():
    kernel = CrankNicolson(step_size=0.4, sweeps=2)
    run = adaptive_splitting(first, NORMAL, 4, kernel, particles=12, replicates=1_500, rng=1)
    assert z_of(run, stats.norm.sf(4)) > 2  # the replicates' own spread would miss
    assert run.reliable
    assert run.confidence_interval()[0] < stats.norm.sf(4)


def test_an_impossible_event_is_not_given_the_last_levels_probability():
    run = adaptive_splitting(lambda x: np.minimum(x, 2), NORMAL, 3, particles=500, rng=0)
    assert (run.value, run.status, run.reliable) == (0, Status.LEVEL_NOT_REACHED, False)
    assert adaptive_splitting(first, NORMAL, 9, particles=500, max_levels=3, rng=0).value == 0
    assert sir_splitting(first, NORMAL, [1, 9], rng=0).status is Status.ZERO_PARTICLE_PREFIX


def test_a_sure_event_is_one():
    run = adaptive_splitting(first, NORMAL, -50, particles=100, rng=0)
    assert (run.value, run.reliable) == (1, True)
    assert run.confidence_interval()[0] < 0.98


def test_a_chain_that_never_moved_is_reported():
    run = sir_splitting(first, NORMAL, LEVELS, lambda level, states, rng: states, rng=0)
    assert (run.status, run.reliable) == (Status.CHAIN_NEVER_MOVED, False)
    assert run.standard_error > 0


@pytest.mark.parametrize(
    ("inputs", "kernel", "cause"),
    [
        (NORMAL, None, "No kernel"),
        (NORMAL, lambda level, states, rng: states - 1, "left the level"),
        (lambda count, rng: rng.random((count, 1)), CrankNicolson(), "normal variables"),
        (lambda count, rng: rng.random((count, 1)), Metropolis(), "log_density"),
        (rareevent.Categorical(MASSES), [np.full((5, 5), 0.2)], "leaves that level"),
        (rareevent.Categorical(MASSES), [np.eye(5) / 2], "not a probability"),
        (rareevent.Categorical(MASSES), lazy_matrices(np.ones(5), [1, 2], 0.5), "invariant"),
        (rareevent.Categorical(MASSES), [], "one 5 x 5 matrix"),
    ],
)
def test_a_kernel_that_breaks_its_conditions_gives_no_estimate(inputs, kernel, cause):
    run = sir_splitting(first, inputs, [1, 2], kernel, particles=100, rng=0)
    assert (run.status, run.reliable) == (Status.MUTATION_KERNEL_UNAVAILABLE, False)
    assert cause in str(run)
    assert run.confidence_interval() == (0, 1)


def test_levels_must_rise():
    with pytest.raises(ValueError, match="rising"):
        sir_splitting(first, NORMAL, [2, 1])


def test_independent_splitting_reaches_forty_sigma_with_its_declared_work():
    levels = np.sqrt(np.linspace(1, 1600, 200))
    samplers = rareevent.tail_samplers(stats.norm(), levels)
    run = rareevent.independent_splitting(first, levels, samplers, particles=10_000, costs=2, rng=0)
    assert abs(run.log_value + 804.608) < LARGEST_Z * run.relative_error
    assert run.work == 2 * (200 * 10_000 + 5)  # five calls record the signature
    assert run.log_value == pytest.approx(np.log(run.level_counts / 10_000).sum())


def test_independent_splitting_names_its_failures():
    samplers = rareevent.tail_samplers(stats.poisson(1), [2, 12])
    missing = rareevent.independent_splitting(first, [2, 12], [samplers[0], None])
    assert missing.status is Status.CONDITIONAL_SAMPLER_UNAVAILABLE
    zero = rareevent.independent_splitting(first, [2, 12], samplers, particles=100, rng=0)
    assert (zero.value, zero.status) == (0, Status.ZERO_LEVEL_ESTIMATE)
    assert stats.poisson(1).sf(11) < zero.confidence_interval()[1] < 0.1
    with pytest.raises(ValueError, match="must draw from the one before"):
        rareevent.independent_splitting(first, [2, 12], [samplers[0]] * 2, rng=0)
