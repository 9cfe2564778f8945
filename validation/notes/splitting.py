"""Claims about splitting and the particle loop."""

import numpy as np
from scipy import special, stats

import rareevent
from rareevent.arrays import Floats
from validation.notes.claim import LARGEST_Z, Claim, z_score
from validation.notes.importance import Variant, first
from validation.problems import particles as particle_problems

MASSES = np.array([0.3, 0.25, 0.2, 0.15, 0.1])


def exponential_tails(levels: Floats) -> list[Variant]:
    return [lambda n, rng, low=low: low + rng.exponential(size=(n, 1)) for low in (0, *levels[:-1])]


def level_product(effort: float, shares: Variant = rareevent.level_probabilities) -> Claim:
    levels = np.arange(1.0, 31)
    log_products = np.log(shares(stats.norm(), levels)).cumsum()
    error = float(np.abs(log_products - special.log_ndtr(-levels)).max())
    return Claim(
        statement="The levels' conditional probabilities multiply to the event's",
        finding=f"relative error {error:.0e}, up to 30 sigma",
        holds=error < 1e-10,
        x_label="level",
        y_label="log probability",
        x=levels,
        exact={"tail": special.log_ndtr(-levels)},
        measured={"product": log_products},
    )


def product_variance(effort: float, method: Variant = rareevent.independent_splitting) -> Claim:
    levels, sizes = np.array([0.5, 1.2, 2.0]), [1, 2, 5, 20]
    shares, truth = np.exp(-np.diff(levels, prepend=0)), np.exp(-levels[-1])
    samplers = exponential_tails(levels)
    exact = [rareevent.splitting_relative_variance(shares, size) for size in sizes]
    bounds = [rareevent.splitting_variance_bound(len(levels), size) / truth**2 for size in sizes]
    variances, scores = [], []
    for size, variance in zip(sizes, exact, strict=True):
        seeds = np.random.SeedSequence(size).generate_state(int(4_000 * effort))
        runs = [method(first, levels, samplers, particles=size, rng=seed) for seed in seeds]
        ratios = np.array([run.value for run in runs]) / truth
        variances.append(np.mean((ratios - 1) ** 2))
        scores += [z_score(ratios, 1), z_score((ratios - 1) ** 2, variance)]
    return Claim(
        statement="Independent splitting is unbiased, with the product variance, within its bound",
        finding=f"largest z {max(scores):.1f}, for N = 1, 2, 5, 20",
        holds=max(scores) < LARGEST_Z and bool(np.less_equal(exact, bounds).all()),
        x_label="particles",
        y_label="relative variance",
        x=sizes,
        exact={"formula": exact, "(1 + 1/4N)^L - 1": bounds},
        measured={"measured": variances},
        log_x=True,
        log_y=True,
    )


def lazy_matrices(masses: Floats, levels: list[int], staying: float) -> list[Floats]:
    """Kernels that keep the state, or else draw it afresh from the level."""
    laws = [np.where(np.arange(len(masses)) >= level, masses, 0) for level in levels[:-1]]
    return [staying * np.eye(len(masses)) + (1 - staying) * law / law.sum() for law in laws]


def sir_mean(effort: float, method: Variant = rareevent.sir_splitting) -> Claim:
    inputs, all_levels = rareevent.Categorical(MASSES), [1, 2, 3]
    measured, scores = {}, []
    truths = [MASSES[level:].sum() for level in all_levels]
    for size in (1, 2, 10):
        means = []
        for count, truth in enumerate(truths, start=1):
            levels = all_levels[:count]
            run = method(
                first,
                inputs,
                levels,
                lazy_matrices(MASSES, levels, 0.5),
                particles=size,
                replicates=int(4_000 * effort),
                rng=10 * size + count,
            )
            means.append(run.value)
            scores.append(z_score(np.exp(run.replicate_log_values), truth))
        measured[f"N = {size}"] = np.array(means)
    return Claim(
        statement="Every prefix normalizer of SIR splitting is unbiased, even for N = 1 and 2",
        finding=f"largest z {max(scores):.1f}",
        holds=max(scores) < LARGEST_Z,
        x_label="level",
        y_label="mean normalizer",
        x=all_levels,
        exact={"exact": truths},
        measured=dict(measured),
    )


def sir_variance(effort: float, bound: Variant = rareevent.sir_variance_bound) -> Claim:
    """The worst case: even odds, and a kernel that never moves."""
    masses, levels, sizes = np.array([0.02, 0.02, 0.46, 0.5]), [1, 2, 3], [1, 2, 8, 32]
    variances = [
        np.mean((np.exp(run.replicate_log_values) - 0.5) ** 2)
        for size in sizes
        for run in [
            rareevent.sir_splitting(
                first,
                rareevent.Categorical(masses),
                levels,
                lazy_matrices(masses, levels, 1.0),
                particles=size,
                replicates=int(3_000 * effort),
                rng=size,
            )
        ]
    ]
    bounds = np.array([bound(len(levels), size) for size in sizes])
    largest = float((variances / bounds).max())
    # Four standard errors of a measured variance.
    allowed = 1 + LARGEST_Z * np.sqrt(2 / (3_000 * effort))
    return Claim(
        statement="The variance of SIR splitting is at most (L + 1) / 4N, with any kernel",
        finding=f"at most {largest:.2f} of the bound",
        holds=bool(largest < allowed),
        x_label="particles",
        y_label="variance",
        x=sizes,
        exact={"bound": bounds},
        measured={"kernel that never moves": variances},
        log_x=True,
        log_y=True,
    )


def one_step(effort: float, update: Variant = rareevent.particle_update) -> Claim:
    """An indicator with even odds attains the bound, and often has no weight at all."""
    sizes, normalizer, variances, scores = [1, 2, 8, 32], 0.8, [], []
    for size in sizes:
        runs = [
            update(
                lambda count, rng: rng.standard_normal(count),
                lambda states, rng: states + rng.standard_normal(len(states)),
                lambda states: states > 0,
                np.ones_like,
                normalizer=normalizer,
                particles=size,
                rng=seed,
            )
            for seed in np.random.SeedSequence(size).generate_state(int(4_000 * effort))
        ]
        errors = np.array([run.value for run in runs]) - normalizer / 2
        variances.append(np.mean(errors**2))
        scores += [z_score(errors, 0), z_score(errors**2, runs[0].variance_bound)]
    return Claim(
        statement="One particle update is unbiased, and attains its variance bound z^2 / 4N",
        finding=f"largest z {max(scores):.1f}",
        holds=max(scores) < LARGEST_Z,
        x_label="particles",
        y_label="variance",
        x=sizes,
        exact={"bound": normalizer**2 / (4 * np.array(sizes))},
        measured={"measured": variances},
        log_x=True,
        log_y=True,
    )


def known_normalizers(effort: float, method: Variant = rareevent.feynman_kac) -> Claim:
    sizes = {"particles": 4_000, "replicates": int(200 * effort), "rng": 0}
    filtered = method(particle_problems.LINEAR_GAUSSIAN, **sizes)
    confined = method(particle_problems.STRIP, **sizes)
    scores = [
        z_score(np.exp(run.replicate_log_values - truth), 1)
        for run, truth in (
            (filtered, particle_problems.LINEAR_GAUSSIAN_LOG_NORMALIZER),
            (confined, particle_problems.STRIP_LOG_PROBABILITY),
        )
    ]
    exact = particle_problems.kalman_log_normalizers()
    gap = float(np.abs(filtered.log_normalizers - exact).max())
    return Claim(
        statement="The particle loop matches a Kalman filter, and a walk kept in a strip (1e-16)",
        finding=f"z {scores[0]:.1f} and {scores[1]:.1f}; every prefix within {gap:.1%}",
        holds=max(scores) < LARGEST_Z and gap < LARGEST_Z * filtered.relative_error,
        x_label="step",
        y_label="log of the step's factor",
        x=np.arange(len(exact))[:25],
        exact={"Kalman filter": np.diff(exact, prepend=0)[:25]},
        measured={"measured": np.diff(filtered.log_normalizers, prepend=0)[:25]},
    )


CLAIMS = (level_product, product_variance, sir_mean, sir_variance, one_step, known_normalizers)
