"""Patterns, and tables of several prompts, on the command line."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import rareevent
from rareevent import lm
from rareevent.cli import main
from rareevent.cli.questions import Asking
from tests.lm.events.test_prompt_sets import model_with


@pytest.fixture(autouse=True)
def table_model(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Asking, "load", lambda _: model_with([0.001, 0.5, 0.05])[0])
    Path("prompts.txt").write_text("<0>\n<1>\n<2>\n")


def invoke(*words):
    return CliRunner().invoke(main, [*words, "--max-tokens", "3", "--seed", "0"])


@pytest.mark.parametrize("words", [["A{2}a", "--regex"], ["AaA", "--substrings"]])
def test_one_table_with_the_worst_prompt_first(words):
    options = "--ignore-case", "--prompts", "prompts.txt", "--budget", "3000", "--json"
    rows = json.loads(invoke("phrase", "model", *words, *options).stdout)["results"]
    assert [row.get("index") for row in rows] == [1, 2, 0, None]
    truths = [0.5**3, 0.05**3, 1e-9]
    assert [row["value"] for row in rows] == pytest.approx([*truths, sum(truths) / 3], rel=0.2)
    assert 3_000 < rows[-1]["work"] <= 9_000


def test_any_of_several_patterns():
    output = invoke("phrase", "model", "^aaa", "^bbb", "--regex", "--any", "-p", "<1>", "--json")
    assert json.loads(output.stdout)["results"][0]["value"] == pytest.approx(0.25, rel=0.05)


def test_a_bad_pattern_is_named():
    output = invoke("phrase", "model", "a(", "--regex", "-p", "<1>")
    assert output.exit_code == 2 and "'a(' is not a valid pattern" in output.stderr


def test_a_prompt_that_fails_is_named_and_loses_no_earlier_result():
    Path("score.py").write_text("def score(text):\n    return len(text) if text != 'aaa' else None")
    words = "--score", "score.py", "--threshold", "3", "--budget", "200", "--save", "kept"
    output = invoke("tail", "model", "--prompts", "prompts.txt", *words)
    assert output.exit_code == 1 and "prompt 2: '<1>'" in output.stderr
    assert "prompt 1: '<0>'" in output.stdout
    assert isinstance(rareevent.load("kept"), lm.TailEstimate)
