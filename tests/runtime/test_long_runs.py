import os
import signal
from functools import cache

import joblib
import pytest
from distributed import Client, LocalCluster

import rareevent
from rareevent.runtime import run, workers
from tests.estimators import ESTIMATORS, NORMALS, contents, total

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


@cache
def serial(name):
    return ESTIMATORS[name](rng=7)


@every_estimator
def test_results_survive_saving(name, tmp_path):
    result = serial(name)
    rareevent.save(result, tmp_path / "result")
    loaded = rareevent.load(tmp_path / "result")
    assert type(loaded) is type(result)
    assert contents(loaded) == contents(result)
    assert repr(loaded) == repr(result)
    assert '"seed": 7' in contents(loaded)


@every_estimator
def test_an_interrupted_run_resumes_to_the_same_result(name, tmp_path, monkeypatch):
    expected, execute = contents(serial(name)), workers._indexed
    finished, stop_after = [], None

    def counted(*arguments):
        if len(finished) == stop_after:
            raise KeyboardInterrupt
        finished.append(execute(*arguments))
        return finished[-1]

    monkeypatch.setattr(workers, "_indexed", counted)
    ESTIMATORS[name](rng=7)
    tasks = len(finished)
    finished.clear()
    stop_after = tasks // 2
    with pytest.raises(KeyboardInterrupt):
        ESTIMATORS[name](rng=7, checkpoint=tmp_path / "run")
    stop_after = None
    assert contents(ESTIMATORS[name](checkpoint=tmp_path / "run")) == expected
    assert tasks <= len(finished) <= tasks + 1  # one task may compare stored calls


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local, Client(local):
        yield


@pytest.mark.xdist_group("cluster")
@every_estimator
def test_a_dask_cluster_gives_the_serial_result(name, cluster):
    with joblib.parallel_config("dask"):
        spread = ESTIMATORS[name](rng=7)
    assert contents(spread) == contents(serial(name))


@pytest.mark.xdist_group("cluster")
def test_the_result_is_the_same_when_a_worker_dies(cluster, tmp_path):
    coordinator, marker = os.getpid(), tmp_path / "died"

    def dying(points):
        if os.getpid() != coordinator and total(points).min() > 2 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return total(points)

    with joblib.parallel_config("dask"):
        spread = rareevent.probability(dying, NORMALS, 5, budget=10_000, rng=7)
    assert marker.exists()
    assert spread.readings() == serial("probability").readings()


def test_a_process_backend_with_no_worker_count_serves_work_that_prefers_threads():
    with joblib.parallel_config("loky"), run.Run("test", {}, run.RunOptions(0)) as context:
        assert context.map(abs, [(-1,), (2,)], prefer="threads") == [1, 2]
