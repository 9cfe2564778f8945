import json
import os
import signal
import zipfile
from functools import cache
from pathlib import Path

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
        spread = rareevent.probability(dying, NORMALS, 5, budget=3_000, rng=7)
    assert marker.exists()
    assert spread.readings() == serial("probability").readings()


def stored(path):
    """Every value in a saved file, by its place in the result."""
    with zipfile.ZipFile(path) as archive:

        def leaves(data, place):
            if isinstance(data, dict) and "array" in data:
                yield place, archive.read(data["array"])
            elif isinstance(data, dict | list):
                for key, item in data.items() if isinstance(data, dict) else enumerate(data):
                    yield from leaves(item, (*place, key))
            else:
                yield place, repr(data)

        return dict(leaves(json.loads(archive.read("result.json"))["data"], ()))


def test_a_file_in_format_1_opens_whole(tmp_path):
    path = Path(__file__).parents[1] / "saved" / "format-1.rare"
    results = rareevent.load(path)
    for each in results.values():
        assert all(result.summary() for result in (each if isinstance(each, list) else [each]))
    assert results["probability"].quantile(1e-3).value == pytest.approx(3.09 * 2**0.5, rel=0.03)
    rareevent.save(results, tmp_path / "again")
    assert stored(path).items() <= stored(tmp_path / "again").items()


def test_a_damaged_result_is_refused_by_name(tmp_path):
    path = tmp_path / "result.rare"
    rareevent.save(serial("probability"), path)
    data = path.read_bytes()
    for damaged in (b"", data[:-50], data[:200] + bytes(20) + data[220:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"result\.rare is damaged"):
            rareevent.load(path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "result", "w") as archive:
        archive.writestr("result.json", '{"format": 3, "version": "9.0"}')
    with pytest.raises(ValueError, match=r"saved by rareevent 9\.0; upgrade"):
        rareevent.load(tmp_path / "result")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "result"
    rareevent.save(serial("probability"), path)
    with pytest.raises(TypeError, match="cannot save a function"):
        rareevent.save([serial("probability"), total], path)
    assert contents(rareevent.load(path)) == contents(serial("probability"))
    assert list(tmp_path.iterdir()) == [path]


def test_a_process_backend_with_no_worker_count_serves_work_that_prefers_threads():
    with joblib.parallel_config("loky"), run.Run("test", {}, run.RunOptions(0)) as context:
        assert context.map(abs, [(-1,), (2,)], prefer="threads") == [1, 2]
