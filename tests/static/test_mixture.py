"""A proposal's draws must follow its stated density, or every estimate is biased."""

import numpy as np
import pytest
from scipy import stats

from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.gaussian import Gaussian
from rareevent.static.proposals.mixture import Layer, Mixture
from rareevent.static.proposals.tilts import CoordinateTilt, RadialTilt, Steps


def stretched(dimension, rng):
    basis = np.linalg.qr(rng.standard_normal((dimension, 2)))[0]
    scales = rng.uniform(0.9, 1.2, dimension)
    return Gaussian(rng.normal(0, 0.2, dimension), basis, np.array([0.4, 1.7]), scales)


def test_the_density_matches_scipy():
    rng = np.random.default_rng(0)
    parts, points = [stretched(15, rng) for _ in range(2)], rng.normal(0, 2, (50, 15))
    density = 0
    for part, share in zip(parts, [0.3, 0.7], strict=True):
        shape = np.eye(15) + (part.basis * (part.spreads**2 - 1)) @ part.basis.T
        covariance = shape * np.outer(part.scales, part.scales)
        density += share * stats.multivariate_normal(part.mean, covariance).pdf(points)
    expected = stats.norm.logpdf(points).sum(axis=1) - np.log(density)
    np.testing.assert_allclose(Mixture(parts, [0.3, 0.7]).log_weights(points), expected, atol=1e-8)


@pytest.mark.parametrize("dimension", [3, 15])
def test_weighted_draws_reproduce_the_standard_normal(dimension):
    rng = np.random.default_rng(1)
    points = np.abs(rng.standard_normal((500, dimension))) - 0.5
    cloud = Cloud(points, np.full(500, 1 / 500), np.ones(500))
    parts = [
        stretched(dimension, rng),
        Layer(CoordinateTilt.fit(cloud), 0.7),
        Layer(RadialTilt.fit(cloud)),
        Gaussian.shifted(np.zeros(dimension)),
    ]
    mixture = Mixture(parts, [0.3, 0.2, 0.2, 0.3])
    draws, replicates = map(np.concatenate, zip(*mixture.draw(500, 100, 7_000, rng), strict=True))
    assert (np.bincount(replicates) == 500).all()

    def largest_z(density):
        weights = np.exp(density.log_weights(draws))
        residuals = [weights - 1, weights * draws[:, 1], weights * (np.mean(draws**2, 1) - 1)]
        means = np.array([np.bincount(replicates, each) for each in residuals])
        return np.abs(stats.ttest_1samp(means, 0, axis=1).statistic).max()

    assert largest_z(mixture) < 4  # false alarms: 4e-4
    assert largest_z(Mixture(parts, [0.3, 0.25, 0.15, 0.3])) > 4


def test_repeated_values_give_no_step_of_zero_width():
    values = np.repeat(np.random.default_rng(2).exponential(size=40), 50)
    steps = Steps.fit(values, np.full(2000, 1 / 2000), 2000, 0.01)
    assert len(steps.masses) > 1
    assert np.diff(steps.edges).min() > 1e-3
