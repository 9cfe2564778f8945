import json

import pytest
from click.testing import CliRunner
from scipy import stats

from rareevent.cli import main

ROD = """
from rareevent import from_moments

inputs = {"load": from_moments("normal", 10, 2), "strength": from_moments("normal", 20, 1.5)}
threshold = 0
alternatives = {"heavier": {"load": from_moments("normal", 11, 2)}}

def score(load, strength):
    return load - strength
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    (tmp_path / "tie.rod.py").write_text(ROD)
    return lambda name, options: CliRunner().invoke(main, [name, "tie.rod.py", *options.split()])


def test_one_run_gives_every_reading_and_serves_the_next(run):
    done = run(
        "probability",
        "--budget 40 --seed 0 --sensitivities --fragility load --json --save a --plot a.svg",
    )
    assert done.exit_code == 0, done.output
    whole, sensitivities, fragility, heavier = json.loads(done.stdout)["results"]
    assert whole["value"] == pytest.approx(stats.norm.sf(4), rel=0.03)
    assert heavier["value"] == pytest.approx(stats.norm.sf(3.6), rel=0.03)
    assert sensitivities["rows"][0]["elasticity"]["value"] == pytest.approx(16.9, rel=0.03)
    assert fragility["name"] == "load"
    assert run("probability", "--budget 30 --threshold 1 --evaluations a").exit_code == 0


def test_a_misspelt_input_is_refused_before_any_call(run):
    done = run("probability", "--fragility laod")
    assert (done.exit_code, done.stdout) == (1, "")


@pytest.mark.parametrize("name", ["form", "sorm"])
def test_approximations(run, name):
    [result] = json.loads(run(name, "--json --plot a.svg").stdout)["results"]
    assert result["probability"] == pytest.approx(stats.norm.sf(4))
    assert "standard_error" not in result
