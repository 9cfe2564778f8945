import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import joblib
import numpy as np
import pytest
from scipy import stats

from rareevent import CheckpointError
from rareevent.runtime.description import describe
from rareevent.runtime.run import Run, RunOptions


def simulate(function, *, threshold=3, **options):
    with Run("test", {"function": function, "threshold": threshold}, RunOptions(**options)) as run:
        batches = [(run.generator().random(4),) for _ in range(6)]
        return np.concatenate(run.map(function, batches))


class Simulator:
    def __init__(self, fail_at=None, error=RuntimeError, factor=2, seconds=0):
        self._seconds = seconds
        self.calls, self.factor, self._fail_at, self._error = 0, factor, fail_at, error

    def __call__(self, points):
        self.calls += 1
        time.sleep(self._seconds)
        if self.calls == self._fail_at:
            if self._error == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise self._error
        return self.factor * points


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_change_nothing(backend):
    with joblib.parallel_config(backend, n_jobs=2):
        spread = simulate(np.sqrt, rng=5)
    assert np.array_equal(spread, simulate(np.sqrt, rng=5))
    assert not np.array_equal(spread, simulate(np.sqrt, rng=6))


@pytest.mark.parametrize("rng", [None, np.random.default_rng(1), np.random.SeedSequence(1)])
def test_the_recorded_seed_repeats_the_run(rng):
    with (
        Run("test", {}, RunOptions(rng)) as first,
        Run("test", {}, RunOptions(first.provenance.seed)) as second,
    ):
        assert first.generator().random() == second.generator().random()


@pytest.mark.parametrize("rng", [-1, 0.5, "seed"])
def test_a_bad_seed_is_named(rng):
    with pytest.raises((TypeError, ValueError), match="rng must be"):
        Run("test", {}, RunOptions(rng))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_broken_run_resumes(tmp_path, error):
    with pytest.raises(error):
        simulate(Simulator(4, error), rng=1, checkpoint=tmp_path / "run")
    simulator = Simulator()
    resumed = simulate(simulator, checkpoint=tmp_path / "run")  # the seed comes from the file
    assert simulator.calls == 3 + 2  # the first and the last stored batch are compared
    assert np.array_equal(resumed, simulate(Simulator(), rng=1))


def test_a_killed_run_resumes(tmp_path):
    script = f"""
from tests.runtime.test_run import Simulator, simulate
simulate(Simulator(5, "kill", seconds=0.3), rng=1, checkpoint={str(tmp_path / "run")!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    simulator = Simulator()
    resumed = simulate(simulator, rng=1, checkpoint=tmp_path / "run")
    assert simulator.calls == 2 + 2
    assert np.array_equal(resumed, simulate(Simulator(), rng=1))


def test_a_clock_based_choice_is_kept(tmp_path):
    for offered in (1.5, 9.0):
        with Run("test", {}, RunOptions(checkpoint=tmp_path / "run")) as run:
            assert run.remember(offered) == 1.5


def assert_refused_and_untouched(path, reason, function, **options):
    before = path.read_bytes()
    with pytest.raises(CheckpointError, match=f"{path.name} .*{reason}"):
        simulate(function, checkpoint=path, **options)
    assert path.read_bytes() == before


def test_a_mismatched_checkpoint_is_refused(tmp_path):
    path = tmp_path / "run"
    simulate(np.sqrt, rng=1, checkpoint=path)
    assert_refused_and_untouched(path, "threshold 3, not 4", np.sqrt, threshold=4)
    assert_refused_and_untouched(path, "seed 1, not 2", np.sqrt, rng=2)
    assert_refused_and_untouched(path, "gave other values", np.exp)


def test_an_edited_function_resumes_only_if_its_values_are_the_same(tmp_path):
    def scaled(factor):
        return lambda points: factor * points

    def mended():
        return lambda points: points + points

    path = tmp_path / "run"
    expected = simulate(scaled(2), rng=1, checkpoint=path)
    assert_refused_and_untouched(path, "gave other values", scaled(3))
    assert np.array_equal(simulate(mended(), checkpoint=path), expected)


def test_a_simulator_object_with_other_parameters_is_refused(tmp_path):
    simulate(Simulator(), checkpoint=tmp_path / "run")
    assert_refused_and_untouched(tmp_path / "run", "gave other values", Simulator(factor=3))


@pytest.mark.parametrize("damage", ["truncated", "text", "empty", "flipped"])
def test_a_damaged_checkpoint_is_refused(tmp_path, damage):
    path = tmp_path / "run"
    values = simulate(np.sqrt, rng=1, checkpoint=path)
    data = path.read_bytes()
    flipped = data.replace(values[-1].tobytes(), bytes(8))
    damaged = {"truncated": data[:5000], "text": b"notes", "empty": b"", "flipped": flipped}
    path.write_bytes(damaged[damage])
    assert_refused_and_untouched(path, "damaged or is not a checkpoint", np.sqrt)


def test_another_programs_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE tasks (key)")
    assert_refused_and_untouched(tmp_path / "other", "is not a checkpoint", np.sqrt)


def test_descriptions_tell_distributions_apart():
    distributions = [
        stats.norm(1, 2),
        stats.norm(1, scale=3),
        stats.Normal(mu=1, sigma=2),
        stats.Normal(mu=1, sigma=3),
        stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]]),
        stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]]),
    ]
    descriptions = [str(describe(distribution)) for distribution in distributions]
    assert len(set(descriptions)) == len(distributions)
    assert descriptions[0] == "norm(1, 2)"
