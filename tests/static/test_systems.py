"""Fault trees and voting systems, and the proposals that serve them."""

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent.static.proposals.cut_sets import NO_PART, CutSets
from rareevent.static.proposals.failure_counts import CountTilt
from rareevent.static.proposals.fitting import Cloud
from rareevent.static.proposals.mixture import Mixture
from tests.static.test_probability import PROBLEMS, holds, solve

EDGES = np.array([2.0, -2.5, 1.5, -2.2])
# The last part is the first coordinate's lower tail.
CUT_SETS = CutSets(
    4, np.array([0, 1, 2, 0]), EDGES, EDGES, np.array([[1, 0], [2, 1], [3, NO_PART]])
)
RATES = stats.norm.sf(np.abs(EDGES))
UNION = RATES[3] + RATES[1] * (RATES[0] + (1 - RATES[0] - RATES[3]) * RATES[2])


def in_union(x):
    return (x[:, 0] <= -2.2) | (x[:, 1] <= -2.5) & ((x[:, 0] >= 2) | (x[:, 2] >= 1.5))


def count_tilt():
    points = np.array([[3.0, 0, 0, 0], [3, -3, 0, 0], [0, -3, 2, 0], [3, -3, 2, 0]])
    return CountTilt.fit(Cloud(points, np.full(4, 0.25)), CUT_SETS)


@pytest.mark.parametrize("part", [CUT_SETS, count_tilt()], ids=["cut sets", "failed parts"])
def test_draws_follow_the_stated_density(part):
    mixture = Mixture([part], [1.0])
    points, replicates = next(mixture.draw(20_000, 40, 10**6, np.random.default_rng(0)))
    weights = np.exp(mixture.log_weights(points))
    means = np.bincount(replicates, weights * in_union(points)) / 20_000
    assert stats.ttest_1samp(means, UNION).pvalue > 1e-3
    assert stats.ttest_1samp(1.03 * means, UNION).pvalue < 1e-3


@pytest.mark.parametrize(
    "name",
    [
        "redundant_parts_24",
        "fault_tree_150",
        "grid_3_by_4",
        "worn_parts_30",
        "trains_4_of_6",
        "vote_6_of_40",
        "worn_count_7_of_30",
    ],
)
def test_each_kind_of_system(name):
    result = solve(name, rng=7)
    assert holds(result, PROBLEMS[name].probability)
    assert result.relative_error < 0.01


def test_the_modes_are_the_minimal_cut_sets():
    rates = np.array([1e-3, 2e-3, 3e-3, 1e-3, 4e-3, 1e-2, 1e-2])
    cut_sets = [(0, 1), (2, 3), (1, 4)]

    def fails(x):
        return np.any([x[:, cut].all(axis=1) for cut in cut_sets], axis=0)

    result = rareevent.probability(fails, list(map(stats.bernoulli, rates)), 1, rng=0)
    shares = {tuple(np.flatnonzero(mode.point)): mode.share.value for mode in result.modes}
    assert shares == pytest.approx({(0, 1): 2 / 13, (2, 3): 3 / 13, (1, 4): 8 / 13}, abs=0.02)


def test_a_system_of_margins_still_gives_its_curve():
    problem = PROBLEMS["worn_parts_30"]
    lower = rareevent.probability(problem.score, problem.inputs, 2.0, rng=1)
    read = solve("worn_parts_30", rng=2).exceedance(2.0)
    assert holds(read, lower.value)
    assert read.relative_error < 0.2
