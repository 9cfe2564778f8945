"""The user's own functions of text: judges, yes-or-no tests, potentials, and their identity."""

import numpy as np
import pytest
import torch
from scipy import stats

import rareevent
from rareevent import lm
from tests.lm.tiny_models import exact_mean, exact_values
from validation.problems.lm_tails import PROBLEMS, bigram_model, count_a

MODEL = lm.TableModel(["a", "b", "c"], [0.2, 0.5, 0.3])
STOPPING = bigram_model(list("abcd"), 0, stop=0.1)


def assert_right(result, truth, largest_error=0.3):
    low, high = result.confidence_interval(0.9995)
    assert result.reliable and low <= truth <= high, (result, truth)
    assert result.relative_error < largest_error


def counter(letter):
    return lambda text: text.count(letter)


SMALL = {"max_tokens": 6, "budget": 300}
ESTIMATORS = {
    "expectation": lambda f, **o: lm.expectation(MODEL, "", f, max_tokens=6, samples=50, **o),
    "probability": lambda f, **o: lm.probability(MODEL, "", f, 2, **SMALL, **o),
    "batched": lambda f, **o: lm.probability(
        MODEL, "", lm.Batched(lambda texts: [*map(f, texts)]), 2, **SMALL, **o
    ),
    "potential": lambda f, **o: lm.probability(
        MODEL, "", count_a, 2, potential=lambda text, _: f(text), **SMALL, **o
    ),
    "control variate": lambda f, **o: lm.expectation(
        MODEL, "", count_a, potential=lambda text, _: f(text), max_tokens=6, samples=50, **o
    ),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_pool_knows_a_function_by_what_it_does(name):
    run = ESTIMATORS[name]
    first = run(counter("a"), rng=0)
    assert len(rareevent.pool([first, run(count_a, rng=1)]).parts) == 2
    with pytest.raises(ValueError, match="the runs differ"):
        rareevent.pool([first, run(counter("b"), rng=1)])


@pytest.mark.parametrize(
    "run",
    [
        *ESTIMATORS.values(),
        lambda f, **o: lm.histogram(MODEL, "", f, [1, 2], **SMALL, **o),
        lambda f, **o: lm.compare_estimators(MODEL, "", [f], max_tokens=6, samples=20, **o),
        lambda f, **o: lm.path_sampling(MODEL, "", f, [1, 2], max_tokens=3, budget=3_000, **o),
    ],
)
def test_a_checkpoint_notices_a_change_that_no_stored_text_shows(run, tmp_path):
    bonus = {"size": 0}

    def score(text):  # no completion holds the word
        return count_a(text) + bonus["size"] * ("king" in text)

    options = {"rng": 0, "checkpoint": tmp_path / "run"}
    assert repr(run(score, **options)) == repr(run(score, **options))
    bonus["size"] = 1
    with pytest.raises(rareevent.CheckpointError):
        run(score, **options)


def test_searches_for_two_rare_words_are_told_apart():
    words = lm.TableModel([f" w{index}." for index in range(2_000)], np.full(2_000, 1 / 2_000))
    runs = [
        lm.probability(words, "", lambda text, word=word: word in text, 1, **SMALL, rng=seed)
        for seed, word in enumerate(["w17.", "w1700."])
    ]
    with pytest.raises(ValueError, match="the runs differ"):
        rareevent.pool(runs)


def test_prompts_that_are_tensors_are_told_apart():
    runs = [lm.probability(MODEL, torch.tensor([i]), len, 2, **SMALL, rng=i) for i in range(2)]
    with pytest.raises(ValueError, match="differ in prompt"):
        rareevent.pool(runs)


def test_a_stop_string_ends_a_completion_where_it_ends():
    model = lm.TableModel(["a", "b", "."], [0.5, 0.5, 0], stop=["."]).with_law(stop_strings=["b"])
    assert exact_mean(model, "", lm.Length(), 3) == pytest.approx(1.75)
    assert exact_mean(model, "", lm.Capped(), 3) == pytest.approx(1 / 8)


def test_a_noisy_function_still_resumes(tmp_path):
    noise = np.random.default_rng(0)
    options = {"rng": 0, "checkpoint": tmp_path / "run"}
    runs = [ESTIMATORS["expectation"](lambda _: noise.random(), **options) for _ in range(2)]
    assert runs[0].value == runs[1].value


def recording_judge(max_calls, verdict=count_a):
    asked = []
    return asked, lm.Judge(lambda texts: asked.extend(texts) or [*map(verdict, texts)], max_calls)


@pytest.mark.parametrize("max_calls", [20, 200, 3_000])
@pytest.mark.parametrize(
    "problem", [PROBLEMS["count_1e-5"], PROBLEMS["stops"]], ids=["long", "stops"]
)
def test_a_judge_keeps_to_its_limit_and_is_asked_once(problem, max_calls):
    asked, judge = recording_judge(max_calls)
    options = {"max_tokens": problem.max_tokens, "budget": 60_000, "n_jobs": 2, "rng": 0}
    result = lm.probability(problem.model, "", judge, 8, **options)
    assert len(set(asked)) == len(asked) == judge.calls <= max_calls
    assert f"calls of <lambda>: {len(asked):,}" in result.summary()
    low, high = result.confidence_interval(0.9995)
    assert low <= sum(mass for score, mass in problem.law.items() if score >= 8) <= high


def test_a_judge_over_several_prompts_and_runs():
    asked, judge = recording_judge(600)
    options = {"max_tokens": 20, "budget": 30_000, "rng": 0}
    lm.histogram(STOPPING, ["a", "b", "c"], judge, [2, 6], **options)
    assert len(asked) <= 600
    lm.expectation(STOPPING, "a", judge, max_tokens=20, samples=500, rng=0)
    assert len(set(asked)) == len(asked) == len(judge.verdicts)
    before = len(asked)
    with pytest.raises(ValueError, match="allows 600 calls"):
        lm.expectation(STOPPING, "a", judge, max_tokens=20, samples=700)
    assert len(asked) == before


@pytest.mark.parametrize("says", [bool, float, lambda found: 100 * found - 1])
def test_a_yes_or_no_function_is_no_worse_than_plain_sampling(says):
    options = {"max_tokens": 40, "budget": 10_000, "rng": 0}
    result = lm.probability(STOPPING, "", lambda text: says("aba" in text), 1, **options)
    mean_work = lm.expectation(STOPPING, "", lm.Length(), max_tokens=40, rng=0).value - 1
    assert result.hits_and_trials[1] > 10_000 / mean_work / 1.2


def test_a_count_with_a_threshold_of_one_is_still_guided():
    model = lm.TableModel(["a", "b"], [1e-9, 1 - 1e-9])
    assert_right(lm.probability(model, "", count_a, 1, max_tokens=8, budget=5_000, rng=0), 8e-9)


@pytest.mark.parametrize("observable", [lm.Length(), lm.Capped()])
def test_length_and_cap_match_enumeration(observable):
    result = lm.expectation(STOPPING, "", observable, max_tokens=5, rng=0)
    assert_right(result, exact_mean(STOPPING, "", observable, 5))
    assert exact_mean(STOPPING, "", lm.Capped(), 5) == pytest.approx(0.9**5, rel=1e-5)
    assert exact_mean(STOPPING, "", lm.Length(), 5) == pytest.approx(10 * (1 - 0.9**5), rel=1e-5)


@pytest.mark.parametrize(
    ("observable", "threshold", "power"), [(lm.Length(), 30, 29), (lm.Capped(), 1, 30)]
)
def test_a_rare_long_completion(observable, threshold, power):
    model = bigram_model(list("ab"), 0, stop=0.5)
    result = lm.probability(model, "", observable, threshold, max_tokens=30, budget=8_000, rng=0)
    assert_right(result, 0.5**power)


class ExpectedCount(lm.Potential):
    def values(self, prefixes, observable):
        left = prefixes.tokens.shape[1] - prefixes.lengths
        return np.array([text.count("a") for text in prefixes.texts]) + 0.2 * left


@pytest.mark.parametrize("guesses", ["score", None])
def test_one_guess_at_the_score_serves_both_estimators(guesses):
    potential = ExpectedCount()
    potential.guesses = guesses
    mean = lm.expectation(MODEL, "", count_a, max_tokens=16, samples=50, potential=potential)
    assert mean.value == pytest.approx(3.2, rel=1e-5)

    def whole_only(text):  # says nothing of a prefix, nor of a near miss
        return count_a(text) if len(text) == 16 and count_a(text) >= 13 else 3.2

    options = {"max_tokens": 16, "budget": 8_000, "rng": 0}
    truth = stats.binom.sf(12, 16, 0.2)
    assert_right(lm.probability(MODEL, "", count_a, 13, potential=potential, **options), truth, 0.1)
    if guesses:
        result = lm.probability(MODEL, "", whole_only, 13, potential=potential, **options)
        assert_right(result, truth, 0.15)
        assert not lm.probability(MODEL, "", whole_only, 13, **options).reliable


def test_a_guess_at_the_chance_over_a_few_of_many_tokens_is_unbiased():
    model = bigram_model(list("abcdef"), 1)
    values, chances = exact_values(model, "", count_a, 6)
    potential = lm.TextPotential(lambda text, _: 4.0 ** count_a(text), 3, guesses="chance")
    options = {"max_tokens": 6, "budget": 30_000, "potential": potential, "rng": 0}
    assert_right(lm.probability(model, "", count_a, 5, **options), chances[values >= 5].sum(), 0.04)


def test_the_same_model_under_another_prompt_is_a_proposal():
    # After "!" the model mostly spells the word; otherwise every letter is as likely.
    word, letters = "hgfedcba", np.array([*"abcdefgh", "!"])
    rows = [
        (letters != "!") / 8,
        *(0.9 * (letters == x) + 0.1 * (letters != "!") / 8 for x in word),
    ]
    transitions = np.tile([[0], *([min(state + 1, 8)] for state in range(1, 9))], 9)
    transitions[0, 8] = 1
    model = lm.TableModel(letters.tolist(), rows, transitions)
    options = {"max_tokens": 8, "proposal": model.with_prompt("!"), "rng": 0}
    result = lm.probability(model, "a", lambda text: text == word, 1, budget=8_000, **options)
    assert_right(result, 8.0**-8, 0.15)
    assert_right(lm.expectation(model, "a", lambda text: text == word, **options), 8.0**-8, 0.1)
