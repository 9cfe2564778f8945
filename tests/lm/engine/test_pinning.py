"""Results depend on no machine's batch size."""

import pickle

import numpy as np
import pytest
import torch

from rareevent import lm
from rareevent.lm.backends.table import _TableNetwork
from rareevent.lm.engine.decoding import Hook, decode
from rareevent.lm.engine.pinning import pin
from rareevent.runtime.run import Run, RunOptions
from tests.lm.tiny_models import tiny_checkpoint

MODEL = lm.TableModel([" a", " b", " c", "."], [0.5, 0.3, 0.15, 0.05], stop=["."])
SCORE = lm.WatermarkScore(lm.Watermark(green_share=0.5))
BUDGET = {"budget": 20_000}


def count_c(text):
    return text.count("c")


def default_batch(monkeypatch, rows):
    monkeypatch.setattr(_TableNetwork, "batch_size", lambda *_: rows)


@pytest.mark.parametrize(
    ("estimator", "arguments", "options"),
    [
        (lm.expectation, [lm.Entropy()], {"samples": 900}),
        (lm.probability, [lm.Count("c c c"), 1], BUDGET),
        (lm.probability, [count_c, 5], BUDGET),
        (lm.detection_probability, [SCORE, 1], BUDGET),
    ],
)
def test_a_run_resumes_where_the_default_batch_differs(
    estimator, arguments, options, monkeypatch, tmp_path
):
    forward, positions = _TableNetwork.forward, []

    def counted(network, history, tokens):
        positions.append(tokens.size)
        return forward(network, history, tokens)

    monkeypatch.setattr(_TableNetwork, "forward", counted)
    options = options | {"max_tokens": 8, "rng": 0, "checkpoint": tmp_path / "run"}
    results, work = [], []
    for rows in (100, 37):
        default_batch(monkeypatch, rows)
        positions.clear()
        results.append(estimator(MODEL, "", *arguments, **options))
        work.append(sum(positions))
    assert results[0].value == results[1].value
    assert results[1].provenance.settings["batch_size"] == 100
    assert work[1] < work[0] / 3


def test_a_worker_keeps_the_batch_size_and_the_kind_of_device(monkeypatch):
    default_batch(monkeypatch, 100)
    monkeypatch.setattr(lm.Model, "device", torch.device("cuda"))
    start = MODEL.start("", 4)
    with Run("test", {}, RunOptions()) as run:
        pin(start, run, None)
    sent = pickle.dumps(start.repeat(3))
    monkeypatch.undo()
    arrived = pickle.loads(sent)
    assert (arrived.batch_size, arrived.model.home, MODEL.home) == (100, "cuda", "cpu")


def test_log_probabilities_are_those_that_drew_the_tokens_in_half_precision():
    class Recorder(Hook):
        logs = np.zeros((30, 6))

        def observe(self, step, tokens):
            drew = step.next.probabilities()[np.arange(len(tokens)), tokens]
            self.logs[step.rows, step.position] = np.log(drew)

    module, tokenizer = tiny_checkpoint("llama")
    # Rounding that no second reading repeats.
    model = lm.load(module, tokenizer, dtype="bfloat16", temperature=0.7)
    model.network.module.lm_head.register_forward_hook(lambda *x: x[2] + torch.rand_like(x[2]) / 9)
    drawn = decode(model.start("the", 6).repeat(30), 6, np.random.default_rng(0), [Recorder()])
    np.testing.assert_allclose(drawn.token_log_probabilities, Recorder.logs, atol=1e-5)
