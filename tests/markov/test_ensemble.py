"""The parts of the default estimator, each against an exact answer."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rareevent.markov.branching import merge
from rareevent.markov.chain import Chain
from rareevent.markov.ensemble import simulate
from rareevent.markov.guide.bands import Bands
from rareevent.markov.guide.cell_model import CellModel, Timing
from rareevent.markov.guide.guide import GROUPS, make_guide
from rareevent.markov.guide.partition import Partition
from rareevent.markov.problem import HittingProblem
from rareevent.markov.steppers.loop import CEMETERY, HIT, RETURN
from rareevent.markov.transitions import Transitions
from rareevent.randomness.tilts import Slices, Strata, Tilt
from validation.problems.markov import at_zero, position, walk

TOP = 8
RUIN = ((7 / 3) ** np.arange(1, TOP) - 1) / ((7 / 3) ** TOP - 1)


def exact_walk_model():
    origins = np.repeat(np.arange(1.0, TOP), 10)
    ends = origins + np.tile([1] * 3 + [-1] * 7, TOP - 1)
    outcomes = np.select([ends == 0, ends == TOP], [RETURN, HIT], CEMETERY).astype(np.int8)
    ones = np.ones(len(ends), np.int64)
    zeros, unknown = np.zeros(len(ends)), np.full(len(ends), np.nan)
    moves = Transitions(
        origins[:, None], origins, ones, zeros, ends[:, None], ends, outcomes, ones, zeros + 0.5,
        zeros + 1, -ones, zeros, zeros + 1, zeros + 1, unknown, unknown,
    )  # fmt: skip
    partition = Partition.of_bands(Bands.spanning(origins, 40))
    return partition, CellModel(partition, [(moves, 1.0)], TOP)


def test_the_model_solves_the_ruin_problem():
    _, model = exact_walk_model()
    start = np.eye(TOP - 1)[0]
    np.testing.assert_allclose(model.solve(start, 1e12, 1).values[0], RUIN, rtol=1e-8)
    assert model.solve(start, TOP - 1, TOP - 1).values[0, 0] == pytest.approx(0.3 ** (TOP - 1))
    assert model.solve(start, TOP - 2, TOP - 2).values[0, 0] == 0
    np.testing.assert_allclose(model.solve_by_clock(start, 1e6).values[0], RUIN, rtol=1e-6)


@given(st.lists(st.floats(-1e9, 1e9) | st.sampled_from([-np.inf, np.inf]), min_size=1))
def test_bands_agree_with_a_binary_search_and_none_is_empty(values):
    values = np.array(values)
    bands = Bands.spanning(values, 4)
    places = np.zeros(len(values), np.int64)
    bands.subdivide(places, values)
    np.testing.assert_array_equal(places, np.searchsorted(bands.edges, values))
    assert set(places) == set(range(bands.size))


def test_merging_keeps_the_expected_weight_of_every_path():
    # Every chance here is a multiple of 1/8, so this grid of tosses gives exact expectations.
    weights, values = np.array([1, 1.5, 2, 4, 9]) / 16, np.array([1, 2, 2, 4, 1.0]) / 64
    table = np.column_stack([values, [1, 1, 1, 1, 4], np.zeros(5)])
    outcomes = np.array([CEMETERY, CEMETERY, CEMETERY, RETURN, CEMETERY], np.int8)
    results = []
    for tosses in itertools.product((np.arange(8) + 0.5) / 8, repeat=3):
        merged, copies = weights.copy(), np.empty(5, np.int64)
        scratch = np.zeros(GROUPS, np.int64), np.zeros((GROUPS, 2)), np.empty(5)
        merge(
            outcomes, np.arange(5), merged, np.array([5]), table, np.array([0, 0, 7, 7, 7]), 1.0,
            16 / 1024, np.array([*tosses, 0, 0, 0]), *scratch, copies,
        )  # fmt: skip
        assert (merged[:3] > 0).sum() <= 1
        np.testing.assert_array_equal(copies, [*(merged[:3] > 0), 0, 2])
        results.append(merged)
    np.testing.assert_allclose(np.mean(results, axis=0), weights * (outcomes == CEMETERY))


@pytest.mark.parametrize("is_tilted", [False, True])
def test_a_wrong_guide_and_a_tight_budget_leave_no_bias(is_tilted):
    _, model = exact_walk_model()
    start = np.eye(TOP - 1)[0]
    guide = make_guide(model, model.solve(start, 1e4, 1), Timing(1, np.inf), start, 1, 10_000, 0.3)
    strata = Strata.of(1, Slices(np.array([0]), np.array([0.25]), np.array([0.35])))
    tilt = Tilt.of(strata, np.random.default_rng(0).random((TOP - 1, len(strata.lows))) / 150)
    guide = replace(guide, draws=1, tilt=tilt if is_tilted else None)
    rng = np.random.default_rng(0)
    guide = replace(guide, table=guide.table * rng.lognormal(0, 0.7, guide.table.shape))
    question = HittingProblem(Chain(walk(0.3), 1, position, TOP, at_zero), TOP, None, 10_000)
    outputs = [simulate(question, guide, 50, 10_000, rng) for _ in range(200)]
    assert max(output["work"] for output in outputs) <= 10_000
    estimates = np.array([output["estimates"] for output in outputs]) / RUIN[0]
    error = estimates.std() / estimates.size**0.5
    # False alarms: 6e-5. A bias of 15% would be caught.
    assert abs(estimates.mean() - 1) < 4 * error < abs(0.85 * estimates.mean() - 1)
    # Replicates that share a budget are uncorrelated, or the error bar would be wrong.
    assert estimates.mean(axis=1).var() == pytest.approx(estimates.var() / 50, rel=0.4)
