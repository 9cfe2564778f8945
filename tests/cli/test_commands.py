import json
import math
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from scipy import stats

import rareevent
from rareevent import lm
from rareevent.cli import main
from rareevent.cli.command import reporting
from tests.lm.tiny_models import exact_mean, tiny_checkpoint

STATIC = """
from scipy import stats
inputs, threshold = {"load": stats.norm()}, 5
def score(x):
    print("chatter")
    return x[:, 0].clip(max=7)
"""
MARKOV = """
start, threshold = 1, 15
step = lambda x, rng: x + (1 if rng.random() < 0.3 else -1)
score = lambda x: x
returned = lambda x: x <= 0
"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("static.py").write_text(STATIC)
    Path("markov.py").write_text(MARKOV)
    Path("length.py").write_text("def score(text): return len(text)")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    paths = [str(tmp_path_factory.mktemp("model")) for _ in range(2)]
    for seed, path in enumerate(paths):
        for part in tiny_checkpoint("gpt2", "byte", seed):
            part.save_pretrained(path)
    return paths


def invoke(line, *arguments, exit_code=0):
    result = CliRunner().invoke(main, [*line.split(), *arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def results(line, *arguments, **expected):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    text = invoke(f"{line} --json", *arguments, **expected).stdout
    return json.loads(text, parse_constant=refuse)["results"]


def assert_near(result, truth):
    """Fails by chance about once in 15,000."""
    assert abs(result["value"] - truth) <= 4 * result["standard_error"] < 0.5 * truth


def test_help_loads_no_numerical_library():
    script = "import sys, rareevent.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "scipy", "numba", "torch", "matplotlib"} & set(loaded)


def test_the_core_loads_neither_torch_nor_matplotlib():
    script = "import sys; from rareevent import *; probability; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "matplotlib"} & set(loaded)


def test_a_missing_extra_names_the_remedy(monkeypatch):
    monkeypatch.delattr(rareevent, "lm")
    monkeypatch.delitem(sys.modules, "rareevent.lm")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "Install the 'lm' extra" in invoke("entropy gpt2 -p a", exit_code=1).stderr


def test_a_static_problem_with_clean_json():
    [result] = results("probability static.py --seed 1 --threshold 6 --budget 1e4")
    assert_near(result, stats.norm.sf(6))
    assert result["work"] <= 10_000


def test_a_markov_problem():
    [result] = results("hitting markov.py --seed 1 --budget 4e5")
    assert_near(result, 4.030e-6)


def test_a_file_that_numba_caches_runs_twice():
    source = "from numba import njit\n" + STATIC.replace("def", "@njit(cache=True)\ndef")
    Path("cached.py").write_text(source.replace(".clip(max=7)", ""))
    command = [sys.executable, "-m", "rareevent", "probability", "cached.py", "--seed", "1"]
    first, second = (subprocess.run(command, capture_output=True, check=True) for _ in range(2))
    assert first.stdout == second.stdout


def test_a_file_may_have_the_name_of_another_module():
    Path("queue.py").write_text(MARKOV)
    assert "transitions" in invoke("hitting queue.py --seed 1 --budget 5e4 --threshold 5").stdout


def test_an_unreliable_result_has_its_own_exit_code():
    line = "probability static.py --seed 1 --threshold 8 --budget 10000"
    assert "UNRELIABLE" in invoke(line, exit_code=3).stdout
    assert results(line, exit_code=3)[0]["reliable"] is False


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("threshold = 1", "bad.py must define `score`"),
        ("\nint('x')", "(at bad.py, line 2)"),
        ("def score(", "bad.py, line 1"),
    ],
)
def test_a_bad_file_is_one_message(source, message):
    Path("bad.py").write_text(source)
    assert message in invoke("probability bad.py", exit_code=1).stderr


def test_an_unwritable_output_is_refused_before_the_run():
    result = invoke("probability static.py --save missing/result", exit_code=1)
    assert "chatter" not in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        "--save static.py",
        "--save link",
        "--checkpoint run --save ./run",
        "--checkpoint run --save run.2",
        "--save out.png --plot out.png",
        "--checkpoint out.png --plot out.png",
    ],
)
def test_an_output_overwrites_none_of_the_commands_other_files(options):
    Path("link").symlink_to("static.py")
    result = invoke(f"probability static.py {options}", exit_code=1)
    assert "would overwrite" in result.stderr
    assert "chatter" not in result.stderr
    assert Path("static.py").read_text() == STATIC


@pytest.mark.parametrize(
    "source", ["import sys; sys.exit(0)", STATIC + "score = lambda x: exit(0)"]
)
def test_code_that_exits_is_an_error(source):
    Path("leaving.py").write_text(source)
    assert "sys.exit(0)" in invoke("probability leaving.py", exit_code=1).stderr


def test_answers_finished_before_an_error_are_printed_and_saved():
    @click.command()
    @reporting
    def partly():
        yield "first", rareevent.Estimate.from_hits(3, 10)
        raise ValueError("the second failed")

    result = CliRunner().invoke(partly, ["--save", "kept"])
    assert (result.exit_code, result.stderr) == (1, "Error: the second failed\n")
    assert "0.3" in result.stdout
    assert rareevent.load("kept").value == 0.3


def test_show_takes_whatever_save_does():
    result = rareevent.probability(lambda x: x[:, 0], [stats.norm()], 3, budget=10_000, rng=0)
    rareevent.save({"runs": [result, [result.exceedance_curve([2, 3])]], "note": 1}, "nested")
    assert [each["question"] for each in results("show nested")] == ["runs, 1", "runs, 2, 1"]
    assert result.value_text() in invoke("show nested").stdout
    rareevent.save([1, 2], "numbers")
    assert "no result" in invoke("show numbers", exit_code=1).stderr


def test_save_show_pool_and_plot():
    runs = [results(f"probability static.py --seed {seed} --save {seed}")[0] for seed in (1, 2)]
    assert results("show 1 --plot picture.png")[0]["value"] == runs[0]["value"]
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")
    [pooled] = results("pool 1 2")
    assert pooled["work"] == runs[0]["work"] + runs[1]["work"]
    assert "same seed" in invoke("pool 1 1", exit_code=1).stderr


def test_a_checkpoint_repeats_no_batch():
    line = "probability static.py --budget 10000 --checkpoint run"
    first, second = invoke(line), invoke(line)
    assert first.stdout == second.stdout
    # The second run calls the score once, to compare it with the stored values.
    assert first.stderr.count("chatter") > second.stderr.count("chatter") == 1


def test_workers_run_the_users_file():
    line = "probability static.py --budget 10000 --seed 1"
    assert results(f"{line} --jobs 2") == results(line)


def test_phrases_and_counts_for_each_prompt(folders):
    Path("phrases.txt").write_text("sunset\r\nthe sun\r\n", encoding="utf-8-sig")
    Path("prompts.jsonl").write_text('" the"\n{"prompt": " sun"}\n')
    options = "--phrases phrases.txt --prompts prompts.jsonl --max-tokens 3 --seed 1"
    model, said = lm.load(folders[0]), lm.Count("the sun")
    rows = results(f"phrase {options} --budget 2e4 --checkpoint run", folders[0])
    assert len(rows) == 6
    [second] = [row for row in rows[3:] if row.get("index") == 1]
    assert_near(second, exact_mean(model, " sun", lambda text: said(text) >= 1, 3))
    rows = results(f"count {options} --samples 8000", folders[0])
    assert rows[4]["question"] == "mean count of 'the sun', prompt 2: ' sun'"
    assert_near(rows[4], exact_mean(model, " sun", said, 3))
    lines = invoke(f"count {options}", folders[0]).stdout.splitlines()
    assert len(lines) == 7 + 2  # the table, then the model and its law


def test_entropy_and_kl(folders):
    options = "-p sun --max-tokens 3 --seed 1 --temperature 0.8"
    model, reference = (lm.load(folder, temperature=0.8) for folder in folders)
    [entropy] = results(f"entropy {options}", folders[0])
    assert_near(entropy, exact_mean(model, "sun", lm.Entropy(), 3))
    [divergence] = results(f"kl {options}", *folders)
    assert_near(divergence, exact_mean(model, "sun", lm.KL(reference), 3))
    assert entropy["provenance"]["seed"] == 1


def test_watermark_rates(folders):
    options = "-p sun --max-tokens 4 --seed 1 --green-share 0.5 --threshold 1.5 --budget 2e4"
    mark = lm.Watermark(green_share=0.5)
    plain = lm.load(folders[0])
    rates = results(f"watermark {options}", folders[0])
    for rate, model in zip(rates, (plain.with_law(bias=mark), plain), strict=True):
        completions, chances = lm.enumerate_completions(model, "sun", 4)
        assert_near(rate, chances @ (lm.WatermarkScore(mark).values(completions) >= 1.5))


def test_the_tail_and_histogram_of_a_users_score(folders):
    options = "-p sun --max-tokens 3 --seed 1 --score length.py --budget 2e4"
    truth = exact_mean(lm.load(folders[0]), "sun", lambda text: len(text) >= 18, 3)
    assert_near(results(f"tail {options} --threshold 18", folders[0])[0], truth)
    [histogram] = results(f"histogram {options} --range 0 18 --bins 3", folders[0])
    assert histogram["edges"] == [0, 6, 12, 18]
    assert_near(histogram["above"], truth)


def test_text_cannot_steer_the_terminal():
    rareevent.save({"\x1b[2Jlabel": rareevent.Estimate.from_samples([1, math.pi])}, "saved")
    assert CliRunner().invoke(main, ["show", "saved"], color=True).stdout.startswith("\\x1b[2J")


def test_the_demo():
    text = invoke("demo").stdout
    assert text.count("95% interval") >= 4
    assert float(text.split("'purple elephant') >= 1):")[1].split()[0]) < 1e-6
