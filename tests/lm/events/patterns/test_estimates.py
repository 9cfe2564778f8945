"""Counts and probabilities against enumeration. Each z-test has a false-alarm rate below 1e-4."""

import math
import re

import joblib
import numpy as np
import pytest

from rareevent import lm
from rareevent.lm.events.patterns import frontier
from rareevent.lm.events.patterns.observables import NearCopy, Pattern
from rareevent.stats.status import Status
from tests.lm.events.patterns.models import AWKWARD, bigram, exact_counts, random_table
from tests.lm.tiny_models import tiny_model

MOST_ERRORS = 4.0


def phrase_probability(model, prompt, observable, at_least=1, **options):
    estimate = lm.probability(model, prompt, observable, at_least, **options)
    assert isinstance(estimate, lm.PhraseProbability)
    return estimate


def errors_from(estimate, truth):
    assert estimate.reliable
    return abs(estimate.value - truth) / estimate.standard_error


def check_all(model, prompt, count, max_tokens, precision=0.1, budget=15_000):
    counts, probabilities = exact_counts(model, prompt, count, max_tokens)
    mean = lm.expectation(model, prompt, count, max_tokens=max_tokens, samples=1000, rng=1)
    once = phrase_probability(model, prompt, count, max_tokens=max_tokens, budget=budget, rng=2)
    for estimate, truth in (mean, probabilities @ counts), (once, probabilities @ (counts > 0)):
        assert errors_from(estimate, truth) < MOST_ERRORS
        assert estimate.relative_error < precision


@pytest.mark.parametrize("whole_words", [True, False])
@pytest.mark.parametrize("phrases", ["ha", "ha ha", "é ha", "ha é", ["ha ha ha", "a", "é"]])
def test_awkward_spellings(phrases, whole_words):
    check_all(random_table(), "", lm.Count(phrases, whole_words=whole_words), 5)


@pytest.mark.parametrize("tokenizer", ["word", "byte", "piece"])
@pytest.mark.parametrize("phrase", ["sunset", "sunset the sun", "sun sun"])
def test_real_checkpoints(tokenizer, phrase):
    check_all(
        tiny_model("gpt2", tokenizer), "sun", lm.Count(phrase), 4, precision=0.15, budget=6000
    )


DIGITS = ("</s>", " ", "-", " a", "@", *"0123456789", *(f"{number}" for number in range(10, 22)))


@pytest.mark.parametrize(
    ("tokens", "observable", "max_tokens"),
    [
        (DIGITS, Pattern(r"\b\d{2}-\d\b"), 4),
        (DIGITS, Pattern(r"\w+@\d$"), 4),
        (DIGITS, Pattern(r"(?<!\d)\d{5}(?!\d)"), 4),
        (AWKWARD, Pattern(re.compile(r"^H.*É", re.IGNORECASE)), 5),
        (AWKWARD, NearCopy("ha a. ha é", 1), 5),
        (AWKWARD, NearCopy("ha a. h ha é ha ha", 5), 5),
        (AWKWARD, lm.Count("HA É", ignore_case=True), 5),
        (("</s>", " caf", "é", "e", "\u0301", " ", "\u00a0", "x"), lm.Count("café\u00a0x"), 5),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_patterns_passages_and_equal_text(tokens, observable, max_tokens):
    check_all(random_table(tokens), "", observable, max_tokens, precision=0.15)


@pytest.mark.parametrize(("phrase", "text"), [("sk-", " sk-abc"), ("@mail.com", " al@mail.com")])
def test_an_edge_of_punctuation_needs_no_boundary(phrase, text):
    model = lm.TableModel([" ok", text], [1 - 1e-6, 1e-6])
    estimate = phrase_probability(model, "", lm.Count(phrase), max_tokens=3, budget=2000, rng=0)
    assert errors_from(estimate, 3e-6) < MOST_ERRORS


def test_a_backreference_takes_the_general_route():
    model, pattern = random_table(), Pattern(r"(h|a)a\1")
    counts, probabilities = exact_counts(model, "", pattern, 4)
    estimate = lm.probability(model, "", pattern, 1, max_tokens=4, budget=20_000, rng=0)
    assert errors_from(estimate, probabilities @ counts) < MOST_ERRORS


def test_a_dropped_first_space_is_not_counted():
    check_all(tiny_model("gpt2", "piece"), "sun", lm.Count(" sun", whole_words=False), 3)


def test_a_character_split_across_byte_tokens():
    check_all(tiny_model("gpt2", "byte"), "sun", lm.Count("é"), 4)


def test_a_decoder_that_the_automaton_misreads_costs_only_variance():
    # Byte fallback spoils a whole run of bytes if one of them is stray.
    check_all(tiny_model("gpt2", "piece"), ".", lm.Count("é"), 4, precision=math.inf)


@pytest.mark.parametrize("phrase", ["é", "🙂", "東京"])
def test_accents_emoji_and_han_spelled_byte_by_byte(phrase):
    tokens = ["</s>", " ", *sorted({bytes([byte]) for byte in phrase.encode()})]
    model, length = random_table(tuple(tokens), spread=0.3), len(phrase.encode())
    count = lm.Count(phrase)
    counts, probabilities = exact_counts(model, "", count, length)
    estimate = phrase_probability(model, "", count, max_tokens=length, budget=5000, rng=0)
    assert estimate.value == pytest.approx(probabilities @ (counts > 0), rel=1e-4)


def test_both_spellings_of_sunset_count():
    model = lm.TableModel(["sun", "set", "sunset"], [0.5, 0.3, 0.2])
    count = lm.Count("sunset", whole_words=False)
    estimate = lm.expectation(model, "", count, max_tokens=2, rng=0)
    assert errors_from(estimate, 2 * 0.2 + 0.5 * 0.3) < MOST_ERRORS
    assert estimate.relative_error < 0.01


@pytest.mark.parametrize("method", ["all", "canonical"])
def test_a_phrase_that_is_never_sampled(method):
    model = lm.TableModel([" a", " rare", " bird"], [1 - 2e-6, 1e-6, 1e-6])
    count = lm.Count("rare bird", lookahead=method)
    estimate = lm.expectation(model, "", count, max_tokens=6, samples=200, rng=0)
    assert (estimate.plain.value, estimate.coefficient) == (0, 1)
    assert estimate.standard_error > 0
    assert estimate.value == pytest.approx(5e-12, rel=0.02)
    assert errors_from(estimate, 5e-12) < MOST_ERRORS


def test_the_published_lookahead_recovers_other_spellings_from_samples():
    model, count = random_table(), lm.Count("ha ha", lookahead="canonical")
    counts, probabilities = exact_counts(model, "", count, 4)
    estimate = lm.expectation(model, "", count, max_tokens=4, samples=8000, rng=0, coefficient=1)
    assert errors_from(estimate, probabilities @ counts) < MOST_ERRORS
    assert estimate.variance_ratio < 1


@pytest.mark.parametrize("phrase", ["ha", "ha ha", "ha ha ha"])
def test_repeats_of_a_phrase_that_no_sample_says(phrase):
    # Most of the count comes after a first "ha", which plain samples never meet.
    model = bigram([" so", " ha"], [[1, 1e-9], [1, 1e-9], [0.3, 0.7]])
    check_all(model, "", lm.Count(phrase), 8)


@pytest.mark.parametrize(
    ("model", "phrases", "at_least"),
    [
        (random_table(), "ha", 3),
        (random_table(), ["ha ha", "é"], 2),
        (bigram([" so", " ha"], [[1, 1e-9], [1, 1e-9], [1, 1e-4]]), "ha ha", 3),
    ],
)
def test_several_occurrences(model, phrases, at_least):
    count = lm.Count(phrases)
    counts, probabilities = exact_counts(model, "", count, 5)
    estimate = phrase_probability(
        model, "", count, at_least=at_least, max_tokens=5, budget=25_000, rng=0
    )
    assert errors_from(estimate, probabilities @ (counts >= at_least)) < MOST_ERRORS
    assert estimate.relative_error < 0.15
    assert all(count(example.text) >= at_least for example in estimate.examples)


def test_a_roulette_that_forgets_its_weights_is_caught(monkeypatch):
    resample = frontier.resample

    def unweighted(branches, chances, rng):
        return resample(branches, 1.0 * (rng.random(len(chances)) < chances), rng)

    monkeypatch.setattr(frontier, "resample", unweighted)
    with pytest.raises(AssertionError):
        check_all(random_table(), "", lm.Count("ha é"), 5)


def test_intervals_cover_where_rare_contexts_hold_much():
    # One text in 200 turns to a subject in which the phrase is 1,000 times likelier.
    probabilities = [[1 - 5e-4 - 2e-6, 5e-4, 1e-6, 1e-6], [1 - 2e-3, 0, 1e-3, 1e-3]]
    transitions = [[0, 1, 0, 0], [1, 1, 1, 1]]
    model = lm.TableModel([" a", " topic", " rare", " bird"], probabilities, transitions)
    on_topic = 1 - (1 - 5e-4) ** np.arange(9)
    truth = (on_topic * 1e-6 + (1 - on_topic) * 1e-12).sum()
    count, options = lm.Count("rare bird"), {"max_tokens": 10, "budget": 20_000}
    runs = [phrase_probability(model, "", count, rng=seed, **options) for seed in range(20)]
    intervals = np.array([run.confidence_interval() for run in runs])
    assert ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).sum() >= 15


def test_a_probability_below_the_range_of_floats():
    model = lm.TableModel([" a", " b"], [1, 1e-30])
    count = lm.Count(" ".join("b" * 12))
    estimate = phrase_probability(model, "", count, max_tokens=13, budget=20_000, rng=0)
    assert estimate.log_value == pytest.approx(math.log(2) + 12 * math.log(1e-30), abs=0.05)


def test_a_sure_phrase_and_an_impossible_one():
    model, options = lm.TableModel([" a", " b"], [0.5, 0.5]), {"max_tokens": 30, "budget": 9000}
    sure = phrase_probability(model, "", lm.Count(["a", "b"]), rng=0, **options)
    assert sure.value == 1 and sure.reliable
    impossible = phrase_probability(model, "", lm.Count("c"), rng=0, **options)
    assert (impossible.value, impossible.status) == (0, Status.NO_HIT)
    assert 0 < impossible.confidence_interval()[1] < 0.05


@pytest.mark.parametrize("at_least", [1, 3])
@pytest.mark.parametrize("budget", [700, 1500, 6000])
def test_the_budget_is_a_hard_limit(budget, at_least):
    count = lm.Count(["ha ha ha é ha ha", "a ha é é"])
    estimate = phrase_probability(
        random_table(), "", count, at_least=at_least, max_tokens=12, budget=budget, rng=0
    )
    assert 0.3 * budget < estimate.work <= budget


def test_too_small_a_budget_is_refused():
    with pytest.raises(ValueError, match="budget must be at least"):
        phrase_probability(random_table(), "", lm.Count("ha"), max_tokens=12, budget=50)


def test_the_seed_fixes_the_result_whatever_came_before():
    model, count, options = random_table(), lm.Count("ha é"), {"max_tokens": 6, "budget": 5000}
    first = phrase_probability(model, "", count, rng=3, **options)
    phrase_probability(model, "", count, rng=4, **options)
    assert phrase_probability(model, "", count, rng=3, **options).value == first.value


def test_thinning_the_roots_to_save_memory_is_unbiased(monkeypatch):
    monkeypatch.setattr(frontier, "_MOST_NEW_CELLS", 10)
    check_all(random_table(), "", lm.Count("ha ha"), 5)


def test_each_prompt_gets_its_share_of_the_lookahead():
    # After " up" the phrase is a million times likelier than after " down", for good.
    rows = [[1, 1, 1e-9, 1e-9], [0.4, 0.3, 0.2, 0.1], [0.5, 0.5, 1e-7, 0.1]]
    transitions = [[1, 2, 0, 0], [1] * 4, [2] * 4]
    probabilities = rows / np.sum(rows, axis=1, keepdims=True)
    model = lm.TableModel([" up", " down", " a", " b"], probabilities, transitions)
    prompts, count = [" up", " down"], lm.Count("a b")
    result = lm.expectation(model, prompts, count, max_tokens=4, samples=100, rng=0)
    for prompt, estimate in zip(prompts, result.per_prompt, strict=True):
        counts, chances = exact_counts(model, prompt, count, 4)
        assert errors_from(estimate, chances @ counts) < MOST_ERRORS
        assert estimate.relative_error < 0.1


def test_workers_and_checkpoints_change_nothing(tmp_path):
    model, count, options = random_table(), lm.Count("ha é"), {"max_tokens": 6, "budget": 5000}
    alone = phrase_probability(model, "", count, rng=3, **options)
    with joblib.parallel_config(backend="threading", n_jobs=2):
        saved = phrase_probability(model, "", count, rng=3, checkpoint=tmp_path / "run", **options)
    resumed = phrase_probability(model, "", count, rng=3, checkpoint=tmp_path / "run", **options)
    assert alone.value == saved.value == resumed.value
    assert alone.examples == resumed.examples


def test_truncation_that_blocks_most_lookaheads():
    check_all(random_table().with_law(top_k=5), "", lm.Count(["ha ha", "é ha"]), 5)
