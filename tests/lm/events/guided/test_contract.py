"""Budgets, extreme events, results and refusals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rareevent import lm
from rareevent.lm.events.guided import particles
from rareevent.lm.events.guided import problem as question
from rareevent.stats.estimate import Estimate
from rareevent.stats.means import checked_by_witnesses
from validation.problems.lm_tails import PROBLEMS, bigram_model, count_a

MODEL = bigram_model(list("abcd"), 0, stop=0.1)
LONG = bigram_model(list("abcd"), 0)


def ask(score=count_a, threshold=7, model=MODEL, prompt="", **options):
    options = {"max_tokens": 10, "budget": 6_000, "rng": 0} | options
    return lm.probability(model, prompt, score, threshold, **options)


@settings(max_examples=25)
@given(
    max_tokens=st.sampled_from([1, 2, 3, 9, 30]),
    completions=st.sampled_from([3, 40, 65, 90, 300]),
    threshold=st.sampled_from([-np.inf, 1, 2, 5, 99, np.inf]),
    stop=st.sampled_from([0.0, 0.3, 0.95]),
)
def test_the_budget_is_hard_and_the_work_is_what_the_model_read(
    max_tokens, completions, threshold, stop
):
    model, read = bigram_model(list("abcd"), 0, stop), []
    forward = model.network.forward

    def counted(history, tokens):
        read.append((tokens >= 0).sum())
        return forward(history, tokens)

    model.network.forward = counted
    budget = 3 + completions * max_tokens
    result = ask(count_a, threshold, model, "abc", max_tokens=max_tokens, budget=budget)
    assert sum(read) == result.work <= budget
    low, high = result.confidence_interval()
    assert 0 <= low <= result.value <= high <= 1


def test_short_completions_still_use_the_budget():
    assert ask(max_tokens=60, budget=20_000).work > 17_000


def test_a_sure_event():
    result = ask(threshold=0)
    assert (result.value, result.reliable) == (1, True)
    assert 0.98 < result.confidence_interval()[0] < 1


@pytest.mark.parametrize("score", [lambda text: min(count_a(text), 2), lambda text: 2.0])
def test_an_impossible_event_names_the_level_reached(score):
    result = ask(score, 3)
    assert (result.value, result.reliable, result.status) == (0, False, "level-not-reached")
    assert "was 2," in result.message
    assert result.standard_error > 0


def test_examples_show_how_the_event_happens():
    problem = PROBLEMS["regime_1e-6"]
    result = ask(count_a, problem.threshold, problem.model, max_tokens=32, budget=20_000)
    assert sum(example.weight for example in result.examples) == pytest.approx(1)
    assert all(example.score == count_a(example.text) >= 22 for example in result.examples)
    assert sum(example.weight for example in result.examples if "#" in example.text) > 0.95
    assert repr(result.examples[0].text) in result.summary()


def test_a_slow_text_function_is_spared(monkeypatch):
    def calls(seconds):
        texts = []
        monkeypatch.setattr(question, "timeit", lambda *_, **__: seconds)
        ask(lambda text: texts.append(text) or count_a(text), 14, LONG, max_tokens=30, budget=3_000)
        return len(texts)

    assert calls(0.02) < calls(1e-5) / 3


def test_a_phrase_goes_to_the_lookahead():
    words = bigram_model([" a", " sun", " set"], 0)
    result = ask(lm.Count("sun set sun"), 1, words)
    assert result.name == "P(Count('sun set sun') >= 1)"


def test_a_small_budget_counts_plain_samples():
    assert ask(threshold=2, budget=400).hits_and_trials[1] >= 400 // 9
    counted = lm.histogram(MODEL, "", count_a, 5, max_tokens=10, budget=400, rng=0)
    assert counted.probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"budget": 10}, ValueError, "at least 18"),
        ({"tail": "both"}, ValueError, "tail must be"),
        ({"threshold": float("nan")}, ValueError, "threshold"),
        ({"prompt": ["a", "b"], "budget": 60}, ValueError, "at least 7"),
        ({"budget": 1e18}, ValueError, "at most 1,000,000,000"),
        ({"score": lambda text: np.ma.masked}, ValueError, "masked"),
        ({"score": lm.Batched(lambda t: np.ma.masked_all(len(t)))}, ValueError, "masked"),
        ({"score": lambda text: float("nan")}, ValueError, "NaN for"),
        ({"score": lambda text: 1 / 0}, ZeroDivisionError, "division"),
        ({"score": "a"}, TypeError, "lm.Count"),
        ({"model": "gpt2"}, TypeError, "lm.load"),
        ({"proposal": bigram_model(list("ab"), 0)}, ValueError, "share a vocabulary"),
        ({"potential": lambda text, left: -1.0}, ValueError, "not negative"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        ask(**options)


def verdict(final, pilot, plain_hits=0):
    estimate, earlier = (Estimate.from_log_samples(np.log(w), work=1_000) for w in (final, pilot))
    plain = Estimate.from_hits(plain_hits, 100, work=100)
    return checked_by_witnesses(estimate, [plain, earlier], "", (-np.inf, np.log(0.03)))


def test_the_final_stage_is_checked_against_the_earlier_ones():
    even = np.linspace(0.5e-6, 1.5e-6, 20)
    agreed, higher = verdict(even, even), verdict(even, 5 * even)
    assert agreed.reliable and agreed.confidence_interval()[1] < 1.3e-6
    assert higher.reliable and higher.confidence_interval()[1] > 3e-6
    for contradicted in verdict(even, 1e3 * even), verdict(even, even, plain_hits=2):
        assert (contradicted.reliable, contradicted.status) == (False, "routes-disagree")
        assert contradicted.confidence_interval()[1] > 0.02


def test_an_estimate_that_rests_on_one_replicate_is_not_believed(monkeypatch):
    def lopsided(*arguments, batch=particles._guided_batch):
        output = batch(*arguments)
        output["log_weights"][output["scores"].argmax()] += 30
        return output

    monkeypatch.setattr(particles, "_guided_batch", lopsided)
    assert ask().status == "heavy-tailed-weights"
