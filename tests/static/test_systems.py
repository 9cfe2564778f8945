"""Fault trees and voting systems, and the proposals that serve them."""

import numpy as np
import pytest
from scipy import stats

import rareevent
from tests.static.test_probability import PROBLEMS, holds, misses, solve
from validation.coverage.static import SETS


def test_systems_are_covered_and_precise():
    missed, error = misses(SETS["systems"][::2])
    assert len(missed) <= 2, missed
    assert error < 0.04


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
    lower = rareevent.probability(problem.score, problem.inputs, 2.0, budget=30_000, rng=1)
    read = solve("worn_parts_30", budget=30_000, rng=2).exceedance(2.0)
    assert holds(read, lower.value)
    assert read.relative_error < 0.2
