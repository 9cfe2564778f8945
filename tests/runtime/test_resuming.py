"""What a checkpoint promises a user of the static estimators."""

import os
import resource
import shutil
import signal
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import CheckpointError, ScoreError
from rareevent.runtime import evaluations
from rareevent.runtime.checkpoint import Checkpoint
from rareevent.static.inputs.joint import Inputs

NORMALS = [stats.norm()] * 2
TRUTH = stats.norm.sf(4)


class Score:
    """The larger input, or the first, with every row that it was given."""

    def __init__(self, change=lambda x, values: values, stop_after=np.inf, pause=0.0, modes=1):
        self.change, self.stop_after, self.pause, self.modes = change, stop_after, pause, modes
        self.rows = []

    def __call__(self, x):
        x = np.atleast_2d(x)
        if len(self.rows) + len(x) > self.stop_after:
            raise KeyboardInterrupt
        self.rows += x.tolist()
        time.sleep(self.pause)
        return self.change(x, x[:, : self.modes].max(axis=1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def solve(score, path, inputs=NORMALS, threshold=4, **options):
    options = {"budget": 10_000, "rng": 0} | options
    return rareevent.probability(score, inputs, threshold, checkpoint=path, **options)


def interrupt(path, calls, **options):
    score = Score(stop_after=calls)
    with pytest.raises(KeyboardInterrupt):
        solve(score, path, **options)
    return score


def holds(result):
    """Fails by chance once in 10,000."""
    low, high = result.confidence_interval(0.9999)
    return result.reliable and low <= TRUTH <= high


@pytest.fixture
def slow_scores(monkeypatch):
    monkeypatch.setattr(evaluations, "_REPEAT_SECONDS", 0.0)


CHANGES = {
    "a factor": lambda x, values: 1.001 * values,
    "only near the threshold": lambda x, values: values - 0.2 * (abs(values - 4) < 0.3),
    "only in one mode": lambda x, values: values + 0.1 * (x[:, 1] > 3.5),
}
ESTIMATORS = {
    "probability": partial(rareevent.probability, budget=10_000),
    "importance": partial(rareevent.importance_sampling, proposal=[stats.norm(0, 3)] * 2),
    "splitting": partial(rareevent.adaptive_splitting, particles=200, replicates=4),
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_slow", [False, True])
def test_a_changed_score_is_refused_within_its_calls(name, change, is_slow, path, request):
    if is_slow:
        request.getfixturevalue("slow_scores")
    estimate = partial(ESTIMATORS[name], inputs=NORMALS, threshold=4, rng=0, checkpoint=path)
    first = estimate(Score(modes=2))
    before, same = path.read_bytes(), Score(modes=2)
    with pytest.raises(CheckpointError, match="gave other values"):
        estimate(Score(CHANGES[change], modes=2))
    assert path.read_bytes() == before
    assert estimate(lambda x: same(x)).readings() == first.readings()
    assert len(same.rows) == 3 if is_slow else 3 <= len(same.rows) <= 200


@pytest.mark.parametrize("is_slow", [False, True])
@pytest.mark.parametrize("seeded", [False, True])
def test_a_noisy_score_resumes(is_slow, seeded, path, request):
    if is_slow:
        request.getfixturevalue("slow_scores")
    rng = np.random.default_rng(0)

    def noisy(x, values):
        return values + 0.01 * (np.random.default_rng(1) if seeded else rng).normal(size=len(x))

    first, again = solve(Score(noisy), path), Score(noisy)
    assert solve(again, path).value == first.value
    assert len(again.rows) <= (3 if is_slow else 400)


def test_noise_does_not_hide_a_change(path):
    rng = np.random.default_rng(0)
    solve(Score(lambda x, values: values + 0.01 * rng.normal(size=len(x))), path)
    with pytest.raises(CheckpointError, match="gave other values"):
        solve(Score(lambda x, values: 1.1 * values + 0.01 * rng.normal(size=len(x))), path)


def test_other_spellings_of_the_question_resume_and_other_laws_do_not(path):
    def histogram(counts):
        return stats.rv_histogram((counts, [0, 1, 2, 3]), density=False)()

    first = solve(Score(), path, [stats.norm(0, 1), histogram([1, 2, 1])])
    again = solve(Score(), path, [stats.norm(scale=1.0), histogram([2, 4, 2])], 4.0, budget=1e4)
    assert again.value == first.value
    with pytest.raises(CheckpointError, match="inputs"):
        solve(Score(), path, [stats.norm(), histogram([1, 2, 2])])


def test_every_call_can_be_read_back(path):
    score = interrupt(path, 1_000)
    stored = rareevent.load_evaluations(path)
    assert stored.points.tolist() == score.rows
    assert np.array_equal(stored.values, stored.points[:, 0])


def test_a_crash_loses_no_call_of_a_slow_function_of_one_point(path, monkeypatch):
    monkeypatch.setattr("rareevent.static.calls.simulator._SECONDS_AT_RISK", 0.0)
    score = interrupt(path, 777, vectorized=False)
    assert len(rareevent.load_evaluations(path)) == len(score.rows) == 777


def test_a_cheap_score_resumes_from_its_values_alone(path, monkeypatch):
    monkeypatch.setattr(evaluations, "_FREE_FLOATS", 0)
    monkeypatch.setattr(evaluations, "_FLOATS_A_SECOND", 0)
    first, again = solve(Score(), path), Score()
    assert len(rareevent.load_evaluations(path)) < first.work / 2
    assert solve(again, path).value == first.value
    assert len(again.rows) <= 200


def perturb(monkeypatch, size):
    """Stand in for another processor or release, whose points differ by this much."""
    values = Inputs.values
    monkeypatch.setattr(Inputs, "values", lambda self, points: values(self, points) * (1 + size))


def test_rounding_on_another_machine_loses_no_call(path, monkeypatch):
    before = interrupt(path, 2_000)
    perturb(monkeypatch, 1e-15)
    result = solve(after := Score(), path)
    assert len(before.rows) + len(after.rows) <= 10_000 + 200
    assert holds(result)


def test_a_run_that_takes_another_course_keeps_its_calls_out_of_the_estimate(path, monkeypatch):
    before = interrupt(path, 1_500)
    perturb(monkeypatch, 1e-5)
    result = solve(after := Score(), path)
    assert len(before.rows) + len(after.rows) <= 10_000 + 200
    assert result.provenance.settings["earlier_calls"] == len(before.rows)
    assert not set(result.samples.points[:, 0]) & {row[0] for row in before.rows}
    assert holds(result)
    assert solve(Score(stop_after=200), path).value == result.value


def test_a_finished_run_gives_its_result_on_any_course(path, monkeypatch):
    first = solve(Score(), path)
    perturb(monkeypatch, 1e-5)
    assert solve(Score(stop_after=200), path).readings() == first.readings()


def test_a_larger_budget_pays_only_for_the_difference(path):
    solve(before := Score(), path)
    result = solve(after := Score(), path, budget=30_000)
    assert len(before.rows) + len(after.rows) <= 30_000 + 200
    assert holds(result)


def test_a_checkpoint_of_format_1_is_refused_by_name_and_left_alone(path):
    old = shutil.copy(Path(__file__).parents[1] / "saved" / "format-1.checkpoint", path)
    before = old.read_bytes()
    for use in (partial(solve, Score()), rareevent.load_evaluations):
        with pytest.raises(CheckpointError, match=r"format 1, from rareevent 0\.1\.0"):
            use(old)
    with pytest.raises(ValueError, match="is a checkpoint"):
        rareevent.save(1, old)
    assert old.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_checkpoint_in_use_can_be_read_but_not_run(path):
    first = solve(Score(), path)
    with closing(Checkpoint(path, {})):
        assert len(rareevent.load_evaluations(path)) == first.work
        with pytest.raises(CheckpointError, match="in use by another run"):
            solve(Score(), path)


def test_a_disk_that_fills_up_is_named_and_the_file_stays_sound(path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    interrupt(path, 500)
    stored = len(rareevent.load_evaluations(path))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20_000, limits[1]))
    try:
        with pytest.raises(CheckpointError, match="its disk"):
            solve(Score(), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert len(rareevent.load_evaluations(path)) >= stored
    assert solve(Score(), path).value == solve(Score(), None).value


def test_masked_rows_are_failed_runs():
    def masked(x):
        return np.ma.masked_where(x[:, 0] > 3, x[:, 0])

    with pytest.raises(ScoreError, match="failed"):
        solve(masked, None)
    result = solve(masked, None, on_failure="hit")
    assert abs(result.value - stats.norm.sf(3)) < 5 * result.standard_error < result.value


def test_a_score_that_exits_is_an_error():
    with pytest.raises(ValueError, match=r"sys\.exit\(0\)"):
        solve(lambda x: sys.exit(0), None)


def test_a_point_that_kills_its_worker_is_named_or_counted():
    with suppress(KeyboardInterrupt):
        solve(seen := Score(), None, budget=20)
    fatal = max(row[0] for row in seen.rows)

    def crashing(x):
        return os._exit(1) if fatal in x[:, 0] else x[:, 0]

    options = {"budget": 20, "n_jobs": 2, "batch_size": 1}
    assert solve(crashing, None, on_failure="hit", **options).failed_runs == 1
    with pytest.raises(ScoreError, match=rf"killed its worker at x = \[ ?{str(fatal)[:4]}"):
        solve(crashing, None, **options)
