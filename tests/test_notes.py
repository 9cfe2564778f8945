"""Quick runs of the validation claims. Each must hold, and must reject a wrong variant."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import special, stats

import rareevent
from validation.notes import importance, splitting, stopping

EFFORT = 0.06


def bounds_without_the_correction(level):
    return (rareevent.gaussian_tail_bounds(level)[1],) * 2


def tilt_halfway(score, inputs, level, proposal, **options):
    return rareevent.importance_sampling(score, inputs, level, [stats.norm(level - 1)], **options)


def second_moment_taken_for_variance(level):
    exact = rareevent.gaussian_tilt_efficiency(level)
    return dataclasses.replace(exact, relative_error=math.hypot(exact.relative_error, 1))


def sweep_at_one_rarity(estimator, rarities, rng):
    return rareevent.rarity_sweep(estimator, [rarities[0]] * 4, rng=rng)


def exponential_approximation(inputs, event):
    return [stats.expon(event.low[0], 1 / event.low[0])]


def cross_entropy_unchecked(*arguments, checker, **options):
    return rareevent.finite_cross_entropy(*arguments, checker=lambda *_: True, **options)


def unconditional_shares(distribution, levels):
    return special.ndtr(-levels)


def levels_sharing_their_draws(score, levels, samplers, *, rng, **options):
    shared = [lambda n, _, own=own: own(n, np.random.default_rng(rng)) for own in samplers]
    return rareevent.independent_splitting(score, levels, shared, rng=rng, **options)


def kernel_that_is_not_invariant(score, inputs, levels, matrices, **options):
    def uniform(level, states, rng):
        return rng.integers(level, len(splitting.MASSES), states.shape).astype(float)

    return rareevent.sir_splitting(score, inputs, levels, uniform, **options)


def bound_without_resampling(level_count, particles):
    return 1 / (4 * particles)


def update_redrawn_until_it_has_weight(*arguments, rng, **options):
    generator = np.random.default_rng(rng)
    while not (run := rareevent.particle_update(*arguments, rng=generator, **options)).normalizer:
        pass
    return run


def loop_without_its_first_potential(model, **options):
    def log_potential(step, previous, states):
        return model.log_potential(step, previous, states) if step else np.zeros(len(states))

    wrong = dataclasses.replace(model, log_potential=log_potential)
    return rareevent.feynman_kac(wrong, **options)


def one_step_too_many(*arguments, max_steps, **options):
    return rareevent.simulate_stopped(*arguments, max_steps=max_steps + 1, **options)


def cemetery_counted_as_return(*arguments, **options):
    kernel = rareevent.stopped_kernel(*arguments, **options)
    return dataclasses.replace(kernel, cemetery=1e-3 * kernel.cemetery)


def largest_distance_alone(transitions, perturbed):
    return rareevent.perturbation_bound(transitions, perturbed) / len(transitions)


def grid_twice_as_fine(level, steps):
    return rareevent.brownian_grid_crossing(level, 2 * steps)


WRONG_VARIANTS = {
    importance.mills_bounds: bounds_without_the_correction,
    importance.tilt_moments: tilt_halfway,
    importance.tilt_error: second_moment_taken_for_variance,
    importance.regimes: sweep_at_one_rarity,
    importance.zero_variance: exponential_approximation,
    importance.cross_entropy_mean: cross_entropy_unchecked,
    splitting.level_product: unconditional_shares,
    splitting.product_variance: levels_sharing_their_draws,
    splitting.sir_mean: kernel_that_is_not_invariant,
    splitting.sir_variance: bound_without_resampling,
    splitting.one_step: update_redrawn_until_it_has_weight,
    splitting.known_normalizers: loop_without_its_first_potential,
    stopping.stopped_normalizer: one_step_too_many,
    stopping.truncation_bias: cemetery_counted_as_return,
    stopping.perturbation_bias: largest_distance_alone,
    stopping.grid_bias: grid_twice_as_fine,
}
CLAIMS = [*importance.CLAIMS, *splitting.CLAIMS, *stopping.CLAIMS]


@pytest.mark.parametrize("check", CLAIMS, ids=lambda check: check.__name__)
def test_claim_holds(check):
    claim = check(EFFORT)
    assert claim.holds, claim.finding


@pytest.mark.parametrize("check", CLAIMS, ids=lambda check: check.__name__)
def test_claim_rejects_a_wrong_variant(check):
    assert not check(EFFORT, WRONG_VARIANTS[check]).holds
