import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import stats

import rareevent
from rareevent.static.calls.timeouts import time_limited
from rareevent.static.inputs.given_evaluations import given_evaluations

NAMES = ("load", "strength")
POINTS, VALUES = np.array([[1.0, 5], [2, 7], [3, 4]]), np.array([-4, np.nan, -1])
FRAME = pd.DataFrame(POINTS, columns=NAMES)[["strength", "load"]]


def test_every_form_of_evaluations_reads_alike(tmp_path):
    (tmp_path / "runs.csv").write_text("\ufeffstrength, g ,load\n5,-4,1\n7,,2\n\n4,-1,3\n", "utf-8")
    for given in (
        (POINTS.tolist(), np.ma.masked_equal([-4, 0, -1], 0)),
        (FRAME, pd.Series(VALUES)[::-1]),
        [(POINTS[:1], VALUES[:1]), (POINTS[1:], VALUES[1:])],
        tmp_path / "runs.csv",
    ):
        found = given_evaluations(given, NAMES, 1)
        np.testing.assert_array_equal(found.points, POINTS)
        np.testing.assert_array_equal(found.values, VALUES)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((POINTS[:, :1], VALUES), "points of 1 inputs"),
        ((POINTS, VALUES[:2]), "n values"),
        ((POINTS, POINTS), "2 values at each point"),
        ((FRAME.rename(columns={"load": "wind"}), VALUES), "labelled"),
        (POINTS, "must be a pair"),
    ],
)
def test_evaluations_that_do_not_fit_are_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        given_evaluations(given, NAMES, 1)


def bent(x):
    return x[:, 0] + np.sin(x[:, 1]) + 0.5 * np.cos(x[:, 2] + x[:, 3])


def test_earlier_calls_serve_another_threshold_and_other_laws(tmp_path):
    rareevent.probability(
        bent, [stats.norm()] * 4, 4.5, budget=150, checkpoint=tmp_path / "a", rng=0
    )
    inputs = [stats.norm(0.3, 1), *[stats.norm()] * 3]
    alone, helped = (
        rareevent.probability(bent, inputs, 4.7, budget=30, evaluations=given, rng=0)
        for given in (None, tmp_path / "a")
    )
    rest = np.random.default_rng(0).normal(size=(400_000, 4)) * [0, 1, 1, 1]
    low, high = helped.confidence_interval(0.999)
    assert low < stats.norm.sf(4.4 - bent(rest)).mean() < high
    assert helped.work <= 30
    assert helped.relative_error < alone.relative_error / 2


def test_a_hung_call_is_stopped_with_the_program_that_it_started(tmp_path):
    def score(x):
        if x[0, 0] > 1:
            solver = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            (tmp_path / "pid").write_text(str(solver.pid))
            solver.wait()
        return x[:, 1]

    np.testing.assert_array_equal(time_limited(score, 3)(POINTS[[0, 1, 0]]), [5, np.nan, 5])
    pid, deadline = int((tmp_path / "pid").read_text()), time.monotonic() + 10
    while psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_hung_call_is_a_failed_run():
    def score(x):
        time.sleep(60 * (x[0] == 0))
        return x[0]

    options = {"call_timeout": 2, "on_failure": "miss", "vectorized": False}
    result = rareevent.probability(score, [stats.norm()], 3, budget=30, rng=0, **options)
    assert result.failed_runs == 1
