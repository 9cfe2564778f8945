"""The particle routes, their moves, and the proposals that are not Gaussian."""

import numpy as np
import pytest
from scipy import stats

from rareevent.static.final.final_sample import by_splitting
from rareevent.static.normal_space.moves import Kernel, symmetries
from rareevent.static.normal_space.normal_problem import FunctionProblem
from rareevent.static.normal_space.particles import AnnealedInputs, ParticleRun, RisingLevels
from rareevent.static.proposals.categories import Categories
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.cut_sets import CutSets
from rareevent.static.proposals.gaussian import Gaussian
from rareevent.static.proposals.half_spaces import HalfSpaces
from rareevent.static.proposals.mixture import Layer, Mixture
from rareevent.static.proposals.parts import Parts
from rareevent.static.proposals.sequential import Sequential

EDGE = 1.5
TRUTH = stats.norm.sf(EDGE) * stats.norm.sf(2.5)


def mixed_problem():
    """A discrete part fails, and a continuous load is high."""
    problem = FunctionProblem(lambda u: u[:, 1] - 9 * (u[:, 0] <= EDGE), 4, 2.5, 10**9)
    problem.step_edges = {column: np.array([-np.inf, EDGE, np.inf]) for column in (0, 3)}
    return problem


@pytest.mark.parametrize("ladder", [RisingLevels, lambda problem: AnnealedInputs(problem, 5.0)])
def test_a_frozen_route_is_unbiased(ladder):
    problem, rng = mixed_problem(), np.random.default_rng(0)
    pilot = ParticleRun.on(ladder(problem), symmetries(problem)).run(1_000, rng)
    samples = [by_splitting(problem, pilot, 30_000, rng).sample for _ in range(24)]
    ratios = np.array([each.exceedance(2.5).value for each in samples]) / TRUTH
    assert stats.ttest_1samp(ratios, 1).pvalue > 1e-3
    assert stats.ttest_1samp(1.4 * ratios, 1).pvalue < 1e-3
    lower = [each.exceedance(1.0).value for each in samples]
    assert np.mean(lower) == pytest.approx(stats.norm.sf(EDGE) * stats.norm.sf(1), rel=0.3)


def test_moves_are_reversible():
    problem, rng = mixed_problem(), np.random.default_rng(1)
    before = rng.standard_normal((200_000, 4))
    after = Kernel.untuned(problem, symmetries(problem)).propose(before, rng)[0]

    def asymmetry(after):
        flows = (before[:, :, None] > 1) * (after[:, None] > 0.2) * 1.0
        flows -= (after[:, :, None] > 1) * (before[:, None] > 0.2)
        return np.abs(stats.ttest_1samp(flows.reshape(len(flows), -1), 0).statistic).max()

    assert asymmetry(after) < 4  # false alarms: 1e-3
    assert asymmetry(1.05 * after) > 4


def tilts():
    rng, problem = np.random.default_rng(2), mixed_problem()
    points = rng.standard_normal((400, 4)) + np.array([1.5, 0.5, 0, 1])
    cloud = Cloud(points, np.full(400, 1 / 400), np.ones(400))
    parts = Parts(4, np.arange(3), np.array([1.0, -1, 0]), np.log([0.07, 0.1, 0.05]))
    return [
        HalfSpaces.beyond(np.array([[2.0, 0, 0, 0], [-1, 1, 1, 0]])),
        CutSets.fit(parts, points, -2.0),
        Sequential.fit(parts, cloud),
        Categories.fit(cloud, problem.steps),
    ]


@pytest.mark.parametrize("tilt", tilts(), ids=lambda tilt: type(tilt).__name__)
def test_draws_follow_the_stated_density(tilt):
    parts = [Layer(tilt), Layer(tilt, 0.8), Layer(tilt, 0.4), Gaussian.shifted(np.zeros(4))]
    mixture = Mixture(parts, [0.3, 0.2, 0.2, 0.3])
    points, replicates = next(mixture.draw(1_000, 60, 10**6, np.random.default_rng(0)))

    def largest_z(density):
        weights = np.exp(density.log_weights(points))
        residuals = [weights - 1, *(weights * points.T), *(weights * (points.T**2 - 1))]
        means = np.array([np.bincount(replicates, each) for each in residuals])
        return np.abs(stats.ttest_1samp(means, 0, axis=1).statistic).max()

    assert largest_z(mixture) < 4.2  # false alarms: 1e-3
    assert largest_z(Mixture(parts, [0.35, 0.2, 0.2, 0.25])) > 4.2
