from dataclasses import replace
from functools import cache

import joblib
import numpy as np
import pytest

import rareevent
from rareevent import Status, lm
from rareevent.lm.events.path_sampling.chains import PathProblem
from rareevent.lm.events.path_sampling.pooling import Pool
from rareevent.lm.events.path_sampling.samples import sample_paths
from rareevent.lm.observables.base import as_observable
from rareevent.runtime.run import Run, RunOptions
from rareevent.stats.histogram import bin_index
from validation.coverage.path_sampling import readability_problem
from validation.problems.lm_tails import PROBLEMS, bigram_model, count_a, regime_model

COUNTS = replace(PROBLEMS["common"], model=bigram_model(list("abcd"), 1, stop=0.03), max_tokens=8)


def sample(problem, bins, **options):
    options = {"max_tokens": problem.max_tokens, "chains": 64, "rng": 0} | options
    return lm.path_sampling(problem.model, "", problem.score, bins, **options)


def errors(result, problem):
    """Of the reliable cells, in standard errors."""
    cells = [result.below, *result.bins, result.above]
    places = bin_index(list(problem.law), result.edges)
    exact = np.bincount(places, list(problem.law.values()), len(cells))
    pairs = zip(cells, exact, strict=True)
    return np.array([(c.value - truth) / c.standard_error for c, truth in pairs if c.reliable])


@cache
def counted():
    return sample(COUNTS, np.arange(3, 9), budget=250_000, direct_share=0.1)


def test_the_automatic_ladder_reaches_past_direct_samples():
    result = counted()
    assert result.reliable
    assert result.kept.all()
    assert (np.diff([trace.mean() for trace in result.traces[1:]]) > 0).all()
    assert result.above.reliable
    assert result.above.value * result.counts[0] < 2
    assert np.abs(errors(result, COUNTS)).max() < 3.5
    assert 240_000 < result.work <= 250_000


def test_errors_are_the_size_that_the_error_bars_say():
    runs = [
        sample(COUNTS, [5], budget=50_000, tilts=[0.5], bootstrap=0, rng=seed) for seed in range(12)
    ]
    z = np.array([errors(run, COUNTS)[-1] for run in runs if run.reliable])
    # The sum of 12 squared standard normals leaves 2 to 36 about once in 1,000.
    assert len(z) >= 10
    assert 2 < (z**2).sum() < 36


def test_selected_potentials_cut_the_variance_of_readability_bins():
    problem = readability_problem(0, 8, stop=0)
    result = sample(problem, np.arange(-12, 9, 2), budget=150_000, tilts=[-0.15, 0.15])
    assert result.kept.all()
    assert np.abs(errors(result, problem)).max() < 3.5
    assert set(result.chosen) <= {"logistic", "mixture"}
    medians = {name: np.median(ratios) for name, ratios in result.variance_ratios.items()}
    assert medians["selection"] < medians["terminal"] < 1
    assert medians["terminal-coefficient"] < 1


def test_short_chains_are_unreliable_and_the_interval_still_holds():
    result = sample(COUNTS, [6], budget=12_000, tilts=[1, 2], chains=16)
    assert not result.reliable
    assert not result.kept.all()
    low, high = result.above.confidence_interval()
    assert not result.above.reliable
    assert low <= replace(COUNTS, threshold=6).probability <= high


def test_a_regime_that_holds_the_tail_is_never_an_answer():
    problem = replace(COUNTS, model=regime_model(list("abcdefgh"), 3e-4), threshold=7)
    result = sample(problem, [3, 7], budget=150_000, tilts=[0.5, 1.0])
    assert result.status is Status.UNCONVERGED_CHAINS
    low, high = result.above.confidence_interval()
    assert not result.above.reliable
    assert low <= problem.probability <= high


def test_detours_that_find_more_mass_than_the_chains_put_the_side_in_doubt():
    question = PathProblem(COUNTS.model.start("", 8), as_observable(count_a), 8)
    edges = np.array([5.0])
    with Run("test", {}, RunOptions(0)) as run:
        samples = sample_paths(question, edges, 60_000, run, tilts=np.array([0.4]), chains=64)
    assert Pool.build(samples).doubt(1, edges) is None
    heavier = replace(samples, detour_log_weights=samples.detour_log_weights + np.log(100))
    assert Pool.build(heavier).doubt(1, edges)[0] is Status.ROUTES_DISAGREE


def test_a_score_that_never_changes_is_reported():
    result = sample(replace(COUNTS, score=lambda _: 0), [1], budget=12_000, chains=8)
    assert result.status is Status.CHAIN_NEVER_MOVED
    assert result.above.standard_error > 0


def test_common_bins_take_direct_samples_alone():
    result = sample(COUNTS, [1], budget=60_000, bootstrap=0)
    assert result.tilts.tolist() == [0]
    assert result.work > 45_000
    assert np.abs(errors(result, COUNTS)).max() < 3.5


def test_workers_and_checkpoints_change_nothing(tmp_path):
    options = {"budget": 40_000, "chains": 70, "tilts": [0.5], "bootstrap": 20}
    first = sample(COUNTS, [3, 4], checkpoint=tmp_path / "run", **options)
    resumed = sample(COUNTS, [3, 4], checkpoint=tmp_path / "run", **options)
    with joblib.parallel_config("threading"):
        spread = sample(COUNTS, [3, 4], n_jobs=2, **options)
    assert first.bins == resumed.bins == spread.bins


def test_saving(tmp_path):
    rareevent.save(counted(), tmp_path / "paths.zip")
    assert rareevent.load(tmp_path / "paths.zip").summary() == counted().summary()


@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        (count_a, {"budget": 500}, "budget must be at least"),
        (count_a, {"potentials": ["logistic"]}, r"forecast lm.ARI\(\)"),
        (lm.ARI(), {"potentials": ["oracle"]}, "must be one of"),
        (count_a, {"chains": 2}, "chains must be at least 8"),
        (lambda _: np.inf, {}, "must be finite"),
    ],
)
def test_bad_arguments(score, options, message):
    with pytest.raises(ValueError, match=message):
        sample(replace(COUNTS, score=score), [3], **options)
