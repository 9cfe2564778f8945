"""Estimates against exact values. Each check has a false-alarm rate of about 1e-3 or less."""

import numpy as np
import pytest
import torch
from scipy import stats

from rareevent import lm
from rareevent.lm.events.guided import particles
from tests.lm.tiny_models import exact_values, tiny_checkpoint, tiny_model
from validation.coverage.lm_tails import covers, estimate
from validation.problems.lm_tails import PROBLEMS, bigram_model, count_a

RARE = PROBLEMS["count_1e-5"]


def assert_right(result, truth, largest_error=0.3):
    low, high = result.confidence_interval(0.9995)
    assert result.reliable, result
    assert low <= truth <= high, (result, truth)
    assert result.relative_error < largest_error


def ask(problem, score=None, **options):
    options = {"max_tokens": problem.max_tokens, "budget": 30_000, "rng": 0} | options
    return lm.probability(problem.model, "", score or problem.score, problem.threshold, **options)


@pytest.mark.parametrize("name", PROBLEMS)
def test_table_problems(name):
    assert_right(estimate(PROBLEMS[name], 40_000, seed=0), PROBLEMS[name].probability, 0.4)


def replicated(count):
    results = [estimate(PROBLEMS["stops"], 6_000, seed) for seed in range(count)]
    ratios = np.array([result.value for result in results]) / PROBLEMS["stops"].probability
    return results, (ratios.mean() - 1) / ratios.std(ddof=1) * np.sqrt(count)


def test_replicates_are_unbiased_and_covered():
    results, z = replicated(30)
    assert abs(z) < 3.7
    assert sum(covers(result, PROBLEMS["stops"].probability) for result in results) >= 24


def test_that_check_rejects_roulette_whose_survivors_gain_no_weight(monkeypatch):
    def biased(*arguments, window=particles.weight_window):
        ancestors, log_factors = window(*arguments)
        return ancestors, np.minimum(log_factors, 0)

    monkeypatch.setattr(particles, "weight_window", biased)
    assert replicated(10)[1] < -3.7


def test_the_lower_tail():
    truth = sum(mass for score, mass in RARE.law.items() if score <= 0)
    result = lm.probability(
        RARE.model, "", count_a, 0, max_tokens=32, budget=20_000, tail="lower", rng=0
    )
    assert_right(result, truth, 0.1)


def test_a_nearly_sure_event_is_estimated_through_its_opposite():
    result = lm.probability(
        RARE.model, "", count_a, 13, max_tokens=32, budget=20_000, tail="lower", rng=0
    )
    assert_right(result, 1 - RARE.probability, 1e-5)
    assert_right(result.complement, RARE.probability, 0.1)


@pytest.mark.parametrize("warp", [np.exp, lambda count: 1 / (1 + np.exp(3 - count))])
def test_a_warped_count(warp):
    options = {"max_tokens": 32, "budget": 30_000, "rng": 0}
    result = lm.probability(RARE.model, "", lambda text: warp(count_a(text)), warp(14), **options)
    assert_right(result, RARE.probability, 0.15)


def test_a_score_that_fails_on_anything_but_a_whole_completion():
    def strict(text):
        return {32: text.count("a")}[len(text)]

    assert_right(ask(RARE, strict), RARE.probability)


def test_a_score_that_is_infinite_in_the_event():
    result = ask(RARE, lambda text: np.inf if count_a(text) >= 14 else count_a(text))
    assert_right(result, RARE.probability)


def test_a_batched_score_is_called_a_few_times_a_completion():
    scored = []

    def classifier(texts):
        scored.extend(texts)
        return [count_a(text) for text in texts]

    assert_right(ask(RARE, lm.Batched(classifier)), RARE.probability)
    assert len(scored) < 4 * 30_000 / 31


def test_a_long_completion():
    model, length = lm.TableModel(["a", "b"], [0.3, 0.7]), 300
    result = lm.probability(model, "", count_a, 140, max_tokens=length, budget=100_000, rng=0)
    assert_right(result, stats.binom.sf(139, length, 0.3))


def marks(text):
    return text.count(".") + 0.5 * text.count("set")


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="GPU")),
    ],
)
def test_a_transformer(device):
    values, probabilities = exact_values(tiny_model(), "the sun", marks, 6)
    model = lm.load(*tiny_checkpoint(), device=device)
    result = lm.probability(model, "the sun", marks, 5.5, max_tokens=6, budget=5_000, rng=0)
    assert_right(result, probabilities[values >= 5.5].sum())


@pytest.mark.parametrize("kind", ["log-probability", "KL"])
def test_scores_that_come_from_the_model(kind):
    model, other = bigram_model(list("abcd"), 1, stop=0.05), bigram_model(list("abcd"), 2, stop=0.1)
    score = lm.KL(other) if kind == "KL" else lm.LogProbability()
    values, probabilities = exact_values(model, "", score, 7)
    order = np.argsort(values)
    cut = np.searchsorted(np.cumsum(probabilities[order]), 1e-4)
    threshold = values[order[cut]] + 1e-4
    options = {"max_tokens": 7, "budget": 20_000, "tail": "lower", "rng": 0}
    result = lm.probability(model, "", score, threshold, **options)
    assert_right(result, probabilities[values <= threshold].sum())
    assert result.work <= 20_000


def test_a_truncated_law_is_the_one_measured():
    model = bigram_model(list("abcd"), 3).with_law(top_k=3, temperature=0.7)
    values, probabilities = exact_values(model, "", count_a, 8)
    result = lm.probability(model, "", count_a, values.max(), max_tokens=8, budget=8_000, rng=0)
    assert_right(result, probabilities[values == values.max()].sum())


# A score that gives no hint until the whole password is there.
PASSWORD = "hgfedcbabcde"
FLAT = lm.TableModel(list("abcdefgh"), np.full(8, 1 / 8))


def guess_password(**options):
    score = lambda text: text == PASSWORD  # noqa: E731
    return lm.probability(FLAT, "", score, 1, max_tokens=12, budget=15_000, rng=0, **options)


def test_without_a_hint_only_a_bound_is_given():
    result = guess_password()
    assert (result.value, result.reliable, result.status) == (0, False, "level-not-reached")
    assert 8.0**-12 < result.confidence_interval()[1] < 0.01


def test_a_potential_guides_to_it():
    def potential(text, left):
        return PASSWORD.startswith(text) * 8.0**-left

    assert_right(guess_password(potential=potential), 8.0**-12, 0.1)


def test_a_proposal_model_guides_to_it():
    rows = [0.02 + 0.84 * (np.array(list("abcdefgh")) == letter) for letter in PASSWORD]
    proposal = lm.TableModel(list("abcdefgh"), rows, np.minimum(np.arange(1, 13), 11)[:, None])
    result = guess_password(proposal=proposal)
    assert_right(result, 8.0**-12, 0.2)
    assert result.work <= 15_000


def test_bad_advice_costs_only_variance():
    # It rules out the event, and proposes a token that the model rules out.
    proposal = lm.TableModel([*"abcdefgh", "<stop>"], [0] + [1 / 8] * 8, stop=["<stop>"])
    result = ask(
        RARE, proposal=proposal, potential=lambda text, left: "a" not in text, budget=20_000
    )
    assert_right(result, RARE.probability)


def green_law(model, watermark, length):
    """Of the number of green tokens, for a bigram model without stops."""
    size = model.vocab_size
    rows = (
        model.start("", length).repeat(size).extend(np.arange(size)).next_tokens().probabilities()
    )
    previous, tokens = np.divmod(np.arange(size**2), size)
    green = watermark.is_green(model, previous, tokens).reshape(size, size)
    law = np.zeros((length + 1, size))
    law[0, 0] = 1
    for _ in range(length):
        law = law @ (rows * ~green) + np.roll(law, 1, axis=0) @ (rows * green)
    return law.sum(axis=1)


@pytest.mark.parametrize(
    ("bias", "tail", "greens"), [(0, "upper", 22), (4, "lower", 10), (1, "upper", 14)]
)
def test_watermark_false_positives_misses_and_ordinary_detection(bias, tail, greens):
    model = bigram_model(list("abcdefghijk"), 7).with_law(ignore_stop=True)
    watermark = lm.Watermark(green_share=0.25, bias=bias or 2)
    model, score = model.with_law(bias=watermark if bias else None), lm.WatermarkScore(watermark)
    law = green_law(model, watermark, 24)
    truth = law[greens:].sum() if tail == "upper" else law[: greens + 1].sum()
    options = {"max_tokens": 24, "budget": 30_000, "tail": tail, "rng": 0}
    result = lm.probability(model, "a", score, float(score.z(greens, 24)), **options)
    assert_right(result, truth)
    assert isinstance(result, lm.TailEstimate) == (truth < 1e-4)
    assert result.work <= 30_000


def test_a_histogram_of_given_bins():
    edges = np.arange(0, 23, 2)
    result = lm.histogram(RARE.model, "", count_a, edges, max_tokens=32, budget=80_000, rng=0)
    for low, cell in zip(edges, result.bins, strict=False):
        assert_right(cell, RARE.law[low] + RARE.law[low + 1], 0.4)
    assert_right(result.above, PROBLEMS["count_1e-12"].probability, 0.4)
    assert (result.below.value, result.below.status) == (0, "unobserved")
    assert result.work <= 80_000


def test_a_histogram_finds_its_own_range():
    result = lm.histogram(RARE.model, "", count_a, 20, max_tokens=32, budget=40_000, rng=0)
    assert result.edges[0] == 0
    assert 14 <= result.edges[-1] <= 19
    for score, cell in zip(result.edges, result.bins, strict=False):
        assert_right(cell, RARE.law[score], 0.4)
