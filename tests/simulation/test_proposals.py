import itertools
import math

import numpy as np
import pytest
from scipy import stats

from rareevent.simulation.entities import EntityTilt
from rareevent.simulation.moves import StreamMoves
from rareevent.simulation.permutations import SubsetTilt
from rareevent.simulation.tilt_fitting import fit_laws
from rareevent.simulation.tilts import CENTRES, MASSES, Cells, Phases, StreamTilt, normalised
from rareevent.simulation.windows import WindowTilt


def walk(rng):
    """Its two streams are interleaved at random, and it yields as it goes."""
    height = 0.0
    for _ in range(6):
        height += rng.normal(size=2).sum() if rng.random() < 0.4 else -0.5
        yield height


def some_phases(streams, draws, rng):
    shifts = rng.uniform(-0.4, 0.4, (3, streams, 1))
    ratios = normalised(np.exp(shifts * CENTRES) * (1 + 0.5 * (CENTRES > 0.3)))
    return Phases(ratios, rng.uniform(0.05, 0.5, (2, draws)))


def test_the_weight_sums_over_every_path_of_phases():
    rng = np.random.default_rng(0)
    phases, places, cells = (
        some_phases(2, 5, rng),
        rng.integers(2, size=5),
        rng.integers(280, 360, 5),
    )
    total, counts = 0.0, np.zeros_like(phases.ratios)
    for path in itertools.product(range(3), repeat=5):
        term = phases.ratios[path, places, cells].prod()
        for time, (old, new) in enumerate(itertools.pairwise((0, *path))):
            hazard = phases.hazards[old, time] if old < 2 else 0
            term *= {0: 1 - hazard, 1: hazard}.get(new - old, 0)
        total += term
        np.add.at(counts, (path, places, cells), term)
    runs = Cells(places.astype(np.int16), cells.astype(np.int16), np.array([0, 5]))
    log_ratios, expected, _ = phases.expectations(runs, np.ones(1))
    assert log_ratios == pytest.approx([math.log(total)])
    assert expected == pytest.approx(counts / total)


def test_a_long_run_does_not_overflow():
    ratios = normalised(np.exp(2 * CENTRES)) * np.ones((3, 1, 1))
    phases, cells = Phases(ratios, np.full((2, 3_000), 0.001)), np.repeat([450, 200], 1_500)
    runs = Cells(np.zeros(3_000, np.int16), cells.astype(np.int16), np.array([0, 3_000]))
    log_ratios, counts, _ = phases.expectations(runs, np.ones(1))
    assert log_ratios == pytest.approx([np.log(ratios[0, 0, cells]).sum()])
    assert counts[0].sum() == pytest.approx(np.sum(0.999 ** np.arange(1, 3_001)))


@pytest.mark.parametrize("strength", [1.0, 0.5])
def test_weighted_draws_of_a_tilt_have_the_plain_law(pose, strength):
    """Within four errors, which the same draws miss without their weights."""
    problem, rng = pose(walk, 2.5), np.random.default_rng(3)
    phases = some_phases(len(problem.layout.segment_edges) - 1, problem.dimension, rng)
    tilt = StreamTilt(
        problem.runs, Phases(normalised(phases.ratios * np.exp(0.2 * CENTRES)), phases.hazards)
    )
    points = tilt.draw(np.empty((4_000, 1)), strength, rng)
    made = problem.runner.runs
    scores = problem.evaluate(points).scores
    weights = np.exp(-tilt.log_ratios(points, np.array([strength]))[:, 0])
    assert problem.runner.runs == made
    assert np.array_equal(problem.scores(points[:200]), scores[:200])
    terms = np.column_stack([np.ones(len(points)), points, points**2])
    expected = np.r_[1, np.zeros(problem.dimension), np.ones(problem.dimension)]

    def errors_out(values):
        return np.abs(values.mean(axis=0) - expected)[1:].max() / stats.sem(values, axis=0).max()

    assert abs(weights.mean() - 1) < 4 * stats.sem(weights)
    assert errors_out(weights[:, None] * terms) < 4 < errors_out(terms)


def test_a_fitted_law_finds_a_step_or_a_shift_and_leaves_noise_alone():
    truths = normalised(
        np.array([1 + 2.0 * (CENTRES < -0.5), np.exp(0.4 * CENTRES), 1 + 0 * CENTRES])
    )
    counts = np.random.default_rng(0).multinomial(20_000, truths * MASSES)
    ratios, _ = fit_laws(1.0 * counts)
    assert ((truths * np.log(truths / ratios)) @ MASSES < 3e-4).all()
    assert (ratios[2] == 1).all()


@pytest.mark.parametrize("inverse", [False, True])
def test_subsets_come_as_often_as_their_weights_say(inverse):
    """Over all orders of four items; a false alarm has a chance of 1e-4."""
    tilt = SubsetTilt(5, slice(1, 5), inverse, 2, np.array([1.0, -0.7, 0.2, 0.0]))
    points = tilt.draw(np.empty((20_000, 1)), 0.8, np.random.default_rng(0))
    _, rows, counts = np.unique(
        points[:, 1:].argsort(), axis=0, return_index=True, return_counts=True
    )
    chances = np.exp(tilt.log_ratios(points[rows], np.array([0.8]))[:, 0]) / 24
    assert chances.sum() == pytest.approx(1)
    assert stats.chisquare(counts, 20_000 * chances).pvalue > 1e-4 > stats.chisquare(counts).pvalue


@pytest.mark.parametrize(
    "tilt",
    [
        WindowTilt(7, slice(1, 7), 4, 1, -2.0),
        WindowTilt(7, slice(0, 6), 5, 8, 1.5),
        EntityTilt(7, 2, [slice(0, 4), slice(4, 6)], normalised(np.exp([[0.7], [-0.5]] * CENTRES))),
    ],
)
def test_draws_have_the_density_that_their_weights_say(tilt):
    """For any g, the mean of g under q is that of g q / f under f. Here g is log(q / f)."""
    rng, strength = np.random.default_rng(0), np.array([0.8])
    plain = tilt.log_ratios(rng.standard_normal((40_000, 7)), strength)[:, 0]
    tilted = tilt.log_ratios(tilt.draw(np.empty((40_000, 1)), 0.8, rng), strength)[:, 0]
    assert abs(np.exp(plain).mean() - 1) < 4 * stats.sem(np.exp(plain))
    gaps = tilted - plain * np.exp(plain)
    assert abs(gaps.mean()) < 4 * stats.sem(gaps) < abs(np.mean(tilted - plain))


def dealt(rng):
    return rng.permutation(8)[:3].sum()


@pytest.mark.parametrize(("simulate", "level"), [(walk, 1.5), (dealt, 13)])
def test_moves_keep_the_law_above_their_level(pose, simulate, level):
    """Chains from exact samples stay exact; a false alarm has a chance of about 1e-3."""
    problem, rng = pose(simulate, 99), np.random.default_rng(0)
    points = rng.standard_normal((7_000, problem.dimension))
    scores = problem.scores(points)
    starts, first_scores = points[scores >= level], scores[scores >= level]
    moves = StreamMoves.fit(problem.layout, problem.runs.traces(starts), level)
    assert (moves.cuts is None) == (simulate is walk)
    points, scores = starts.copy(), first_scores.copy()
    for _ in range(6):
        proposals = points.copy()
        rows = np.flatnonzero(moves.propose(points, problem.runs.known(points), proposals, rng))
        reached = problem.scores(proposals[rows])
        rows = rows[reached >= level]
        points[rows], scores[rows] = proposals[rows], reached[reached >= level]
    assert np.mean(scores != first_scores) > 0.3
    changes = np.column_stack([scores - first_scores, points - starts, points**2 - starts**2])
    changes = changes[:, changes.any(axis=0)]
    assert (np.abs(changes.mean(axis=0)) < 4.2 * stats.sem(changes, axis=0)).all()


def test_cutting_runs_at_a_count_of_draws_keeps_their_law(pose):
    """The length is geometric, so it stays so above the level; a false alarm is under 1e-4."""

    def tries(rng):
        return sum(1 for _ in itertools.takewhile(lambda _: rng.random() < 0.75, itertools.count()))

    problem, rng = pose(tries, 20), np.random.default_rng(0)
    points = rng.standard_normal((6_000, problem.dimension))
    points = points[(scores := problem.scores(points)) >= 4]
    scores = first_scores = scores[scores >= 4]
    moves = StreamMoves.fit(problem.layout, problem.runs.traces(points), 4)
    assert moves.replay_share > 0
    for _ in range(8):
        proposals = points.copy()
        moves.propose(points, problem.runs.known(points), proposals, rng)
        taken = (reached := problem.scores(proposals)) >= 4
        points[taken], scores = proposals[taken], np.where(taken, reached, scores)
    assert np.corrcoef(scores, first_scores)[0, 1] < 0.5
    assert abs(scores.mean() - 7) < 4 * stats.sem(scores)
