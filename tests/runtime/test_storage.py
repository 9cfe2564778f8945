import gzip
import json
import math
import os
import stat
import subprocess
import sys
import zipfile
from dataclasses import dataclass, is_dataclass
from pathlib import Path

import numpy as np
import pytest

import rareevent
from rareevent import Estimate, Result, lm
from rareevent.stats.result import plain

SAVED = Path(__file__).parents[1] / "saved"
RESULT = {"share": Estimate.from_hits(3, 10), "levels": np.arange(5.0)}


def leaves(data, place=()):
    """Every value of plain data, by its place."""
    if not isinstance(data, dict | list):
        return {place: data}
    items = data.items() if isinstance(data, dict) else enumerate(data)
    return {key: leaf for name, item in items for key, leaf in leaves(item, (*place, name)).items()}


@pytest.mark.parametrize("name", ["format-1", "format-1-other-types"])
def test_format_1_opens_with_every_key_and_value(name, tmp_path):
    """Between them the two files hold every type of result in 0.1.0, beside what it gave."""
    then = leaves(json.loads(gzip.decompress((SAVED / f"{name}.json.gz").read_bytes())))
    results = rareevent.load(SAVED / f"{name}.rare")
    for each in results.values():
        assert all(result.summary() for result in (each if isinstance(each, list) else [each]))
    rareevent.save(results, tmp_path / "again")
    now = leaves(json.loads(json.dumps(plain(rareevent.load(tmp_path / "again")))))
    for place, value in then.items():
        # Intervals are computed on loading, so their last digit is the processor's.
        is_close = isinstance(value, float) and math.isclose(now[place], value, rel_tol=1e-9)
        assert is_close or repr(now[place]) == repr(value), place


def test_a_result_in_format_1_still_gives_its_readings():
    result = rareevent.load(SAVED / "format-1.rare")["probability"]
    assert result.quantile(1e-3).value == pytest.approx(3.09 * 2**0.5, rel=0.03)


def test_each_of_our_results_has_a_tag_of_its_own():
    assert lm.Expectation.tag == "Expectation"

    def descendants(kind):
        return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]

    ours = {
        kind
        for kind in descendants(Result)
        if kind.__module__.startswith("rareevent.") and is_dataclass(kind)
    }
    assert [kind for kind in ours if kind.tag.startswith("user.")] == []
    assert len({kind.tag for kind in ours}) == len(ours)


def test_a_renamed_field_is_migrated(tmp_path):
    @dataclass(frozen=True)
    class Renamed(Result, tag="tests.Former"):
        size: int

        @classmethod
        def upgraded(cls, fields, saved_format):
            return {"size": fields["count"]}

    data = {"result": "tests.Former", "needs_lm": False, "fields": {"count": 3}}
    with zipfile.ZipFile(tmp_path / "old", "w") as archive:
        archive.writestr("result.json", json.dumps({"format": 1, "version": "0.1.0", "data": data}))
    assert rareevent.load(tmp_path / "old") == Renamed(3)


def test_a_users_class_takes_the_place_of_none_of_ours(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Estimate(rareevent.Estimate):
        note: str

    own = Estimate(scaled_value=1, scaled_error=0, note="mine")
    rareevent.save([RESULT["share"], own], tmp_path / "both")
    assert rareevent.load(tmp_path / "both") == [RESULT["share"], own]


def test_no_flipped_bit_goes_unnoticed_or_unexplained(tmp_path):
    path = tmp_path / "result.rare"
    rareevent.save(RESULT, path)
    data, refused = path.read_bytes(), 0
    flipped = [
        data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :]
        for place in range(len(data))
        for bit in (1, 4, 64)
    ]
    for damaged in (b"", data[:-50], *flipped):
        path.write_bytes(damaged)
        try:
            assert plain(rareevent.load(path)) == plain(RESULT)  # as for a bit of a time stamp
        except ValueError as error:
            assert "result.rare is damaged" in str(error)
            refused += 1
    assert refused > len(flipped) / 2


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "result", "w") as archive:
        archive.writestr("result.json", '{"format": 3, "version": "9.0"}')
    with pytest.raises(ValueError, match=r"saved by rareevent 9\.0; upgrade"):
        rareevent.load(tmp_path / "result")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "result"
    rareevent.save(RESULT, path)
    completions = lm.sample(lm.TableModel(["a", "b"], [0.5, 0.5]), "", max_tokens=2, rng=0)
    with pytest.raises(TypeError, match=r"cannot save a Completions.*\.texts"):
        rareevent.save([RESULT, completions], path)
    assert plain(rareevent.load(path)) == plain(RESULT)
    assert list(tmp_path.iterdir()) == [path]


def test_saving_again_keeps_the_mode_and_the_link(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    rareevent.save(1, target)
    target.chmod(0o600)
    link.symlink_to(target)
    rareevent.save(2, link)
    assert link.is_symlink()
    assert (rareevent.load(target), stat.S_IMODE(target.stat().st_mode)) == (2, 0o600)


def test_it_runs_where_numba_has_no_place_for_a_cache():
    script = (
        "import numpy, rareevent; print(rareevent.resample([1.0], 1, numpy.random.default_rng()))"
    )
    nowhere = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}
    run = subprocess.run(
        [sys.executable, "-c", script], env=nowhere, capture_output=True, text=True
    )
    assert run.stdout == "[0]\n", run.stderr
