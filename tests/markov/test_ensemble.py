"""The parts of the default estimator, each against an exact answer."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rareevent.markov.branching import merge
from rareevent.markov.chain import CEMETERY, HIT, RETURN, Chain, Stopped
from rareevent.markov.ensemble import HittingProblem, simulate
from rareevent.markov.guide.bands import Bands
from rareevent.markov.guide.cell_model import CellModel
from rareevent.markov.guide.guide import GROUPS, make_guide
from rareevent.markov.guide.partition import Partition
from rareevent.markov.transitions import Transitions
from validation.problems.markov import at_zero, position, walk

TOP = 8
RUIN = ((7 / 3) ** np.arange(1, TOP) - 1) / ((7 / 3) ** TOP - 1)


def exact_walk_model():
    origins = np.repeat(np.arange(1.0, TOP), 10)
    ends = origins + np.tile([1] * 3 + [-1] * 7, TOP - 1)
    outcomes = np.select([ends == 0, ends == TOP], [RETURN, HIT], CEMETERY).astype(np.int8)
    ones = np.ones(len(ends), np.int64)
    stopped = Stopped(ends[:, None], ends, outcomes, ones)
    moves = Transitions.of(origins[:, None], origins, ones, stopped)
    partition = Partition.of_bands(Bands.spanning(origins, 40))
    return partition, CellModel(partition, [(moves, 1.0)], TOP)


def test_the_model_solves_the_ruin_problem():
    _, model = exact_walk_model()
    start = np.eye(TOP - 1)[0]
    np.testing.assert_allclose(model.solve(start, 1e12, timed=False).values[0], RUIN, rtol=1e-8)
    assert model.solve(start, TOP - 1, timed=True).values[0, 0] == pytest.approx(0.3 ** (TOP - 1))
    assert model.solve(start, TOP - 2, timed=True).values[0, 0] == 0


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


def test_a_wrong_guide_and_a_tight_budget_leave_no_bias():
    partition, model = exact_walk_model()
    guide = make_guide(partition, model, np.zeros(1, np.int64), 1, None, 10_000, 0.3)
    rng = np.random.default_rng(0)
    guide = replace(guide, table=guide.table * rng.lognormal(0, 0.7, guide.table.shape))
    question = HittingProblem(Chain(walk(0.3), 1, position, TOP, at_zero), TOP, None, 10_000)
    outputs = [simulate(question, guide, 50, 10_000, rng) for _ in range(200)]
    assert max(output["work"] for output in outputs) <= 10_000
    estimates = np.array([output["estimates"] for output in outputs]) / RUIN[0]
    error = estimates.std() / estimates.size**0.5
    # False alarms: 6e-5. A bias of 15% would be caught.
    assert abs(estimates.mean() - 1) < 4 * error < abs(0.85 * estimates.mean() - 1)
    # Islands that share a budget are uncorrelated, or the error bar would be wrong.
    assert estimates.mean(axis=1).var() == pytest.approx(estimates.var() / 50, rel=0.4)
