import numpy as np
import pytest
from numba import njit
from scipy import special, stats

from rareevent.randomness import compiled, tilts
from rareevent.randomness.tape import taped, wind


def every_method(rng):
    return (
        rng.random(), rng.uniform(-1, high=2), float(rng.integers(2, 7)), rng.standard_normal(),
        rng.normal(scale=2), rng.lognormal(0.5, 2, size=2)[1], rng.exponential(3.0),
        rng.pareto(1.5), rng.weibull(0.7), rng.rayleigh(), rng.laplace(1, 2), rng.logistic(1, 2),
        rng.standard_cauchy(), rng.gamma(0.4, 2), rng.beta(2.0, 0.5), rng.standard_t(3.0),
        float(rng.poisson(0.7)), float(rng.poisson(60.5)), float(rng.binomial(30, 0.8)),
        float(rng.negative_binomial(2.5, 0.3)), float(rng.geometric(0.2)),
        rng.triangular(0.0, 1.0, 3.0),
    )  # fmt: skip


def test_compiled_draws_have_numpys_laws():
    draw = njit(every_method)

    @njit
    def sample(rng, tape, out):
        reader = taped(rng, tape)
        for row in range(len(tape)):
            wind(reader, row * tape.shape[1], tape.shape[1])
            values = draw(reader)
            for column in range(len(values)):
                out[row, column] = values[column]

    rng, found = np.random.default_rng(0), np.empty((3_000, 22))
    tape = rng.random((len(found), 60))
    tape[:2, 3] = 1e-14, 1 - 2.0**-40
    sample(rng, tape, found)
    np.testing.assert_allclose(found[:, 3], special.ndtri(tape[:, 3]), rtol=2e-9)
    expected = np.array([every_method(rng) for _ in found])
    # False alarms: 2e-4. A scale that is 30% off is caught.
    assert stats.ks_2samp(found, expected, method="asymp").pvalue.min() > 1e-5
    assert stats.ks_2samp(1.3 * found[:, 6], expected[:, 6]).pvalue < 1e-5
    assert compiled.TAPED in draw.signatures[0]


def test_tilted_tapes_weigh_tails_slices_and_the_bulk_rightly():
    slices = tilts.Slices(np.array([1]), np.array([0.3]), np.array([0.3 + 1e-9]))
    strata = tilts.Strata.of(11, slices)
    extras = np.outer([0.3, 1.2], strata.over_shells()) + 0.3 * strata.over_slices(slices)
    tilt, rng = tilts.Tilt.of(strata, extras), np.random.default_rng(0)
    runs, each = 100, 6_000
    contexts = rng.integers(2, size=runs * each)
    tapes = tilts.tilted(tilt, contexts, each * np.arange(1, runs + 1), 2, rng)
    u = tapes.uniforms
    events = [
        (np.ones(len(u), bool), 1),
        (u[:, 0] < 0.2, 0.2),
        ((u[:, 3] < 0.002) & (u[:, 1] >= 0.3) & (u[:, 1] < 0.3 + 1e-9), 2e-12),
        (u[:, 15] > 1 - 1e-7, 1e-7),
        ((u[:, 2] < 1e-12) & (u[:, 0] > 0.5), 0.5e-12),
        ((u[:, 12] >= 0.3) & (u[:, 12] < 0.3 + 5e-10), 5e-10),
    ]
    for event, chance in events:
        ratios = np.bincount(tapes.paths // each, tapes.factors * event) / each / chance
        assert abs(ratios.mean() - 1) < 4.2 * stats.sem(ratios) < 0.6  # false alarms: 3e-4 in all
    assert len(u) - len(contexts) == pytest.approx(tilt.extras[contexts].sum(), abs=1)


def test_stratified_tapes_are_uniform_even_and_independent_between_runs():
    contexts, rng = np.zeros(40_000, np.int64), np.random.default_rng(0)
    tapes = tilts.stratified(contexts, np.arange(40, 40_001, 40), 6, rng).reshape(-1, 40, 6)
    assert stats.kstest(tapes[:, 7], "uniform").pvalue.min() > 1e-5
    spreads = tapes.mean(axis=1).var(axis=0) * 12 * 40
    assert spreads[:4].max() < 0.25 and spreads[4:].min() > 0.8
    assert abs(np.corrcoef(tapes[1:, 0, 0], tapes[:-1, -1, 0])[0, 1]) < 0.13
