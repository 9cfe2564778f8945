"""Lists of prompts under one budget. Each check has a false-alarm rate of about 1e-3 or less."""

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import lm
from rareevent.lm.events import prompt_sets
from rareevent.lm.observables.routes import Route
from rareevent.stats.estimate import Estimate
from tests.lm.tiny_models import exact_values
from validation.problems.lm_tails import bigram_model

LENGTH = 12


def model_with(rates):
    """After prompt ``[2 + i]`` it writes "a" at ``rates[i]``, and otherwise "b"."""
    rows = np.zeros((len(rates), 2 + len(rates)))
    rows[:, 0], rows[:, 1] = rates, 1 - np.array(rates)
    states = np.arange(len(rates))
    transitions = np.hstack([np.tile(states[:, None], 2), np.tile(states, (len(rates), 1))])
    model = lm.TableModel(["a", "b", *(f"<{i}>" for i in states)], rows, transitions)
    return model, [[2 + i] for i in states.tolist()]


def count_a(text):
    return text.count("a")


def holds(estimate, truth, level=0.9999):
    low, high = estimate.confidence_interval(level)
    return low <= truth <= high


class Noisy(lm.Observable):
    """Its route gives each prompt's risk times a mean of skewed noise, one draw for a token."""

    def __init__(self, risks):
        self.risks = risks

    def values(self, completions):
        return np.zeros(len(completions))

    def route(self, event, run):
        def estimate(start, budget, run):
            terms = self.risks[start.prompt_ids[0][0] - 2] * run.generator().gamma(0.2, 5, budget)
            return Estimate.from_samples(terms, quantity="probability", work=budget)

        return Route(estimate, 4), 0


def replicated(risks, seeds):
    model, prompts = model_with([0.5] * len(risks))
    options = {"max_tokens": 1, "budget": 200 * len(risks)}
    runs = [lm.probability(model, prompts, Noisy(risks), 1, rng=s, **options) for s in range(seeds)]
    even_variance = 5 * (risks**2).sum() / 200 / len(risks) ** 2
    return runs, np.mean([run.these_prompts.standard_error**2 for run in runs]) / even_variance


def test_the_budget_goes_where_the_risk_is_and_leaves_no_bias():
    risks = np.where(np.arange(40) == 7, 1e-3, 1e-6)
    runs, variance_ratio = replicated(risks, 30)
    assert variance_ratio < 1 / 5
    assert stats.ttest_1samp([run.value for run in runs], risks.mean()).pvalue > 1e-3
    assert sum(holds(run.these_prompts, risks.mean(), 0.95) for run in runs) >= 24
    assert all(run.worst[0].index == 7 and run.work <= 8_000 for run in runs)


def test_prompts_that_are_alike_cost_no_more_and_the_worst_is_not_inflated():
    runs, variance_ratio = replicated(np.full(20, 1e-4), 40)
    assert variance_ratio < 1.15
    assert stats.ttest_1samp([run.worst[0].value for run in runs], 1e-4).pvalue > 1e-3
    largest = [max(each.value for each in run.per_prompt) for run in runs]
    assert stats.ttest_1samp(largest, 1e-4).pvalue < 1e-6


def test_the_general_route_learns_once_for_all_prompts(tmp_path):
    rates = [0.05, 0.3, 0.1, 0.05, 0.15]
    truths = stats.binom.sf(8, LENGTH, rates)
    model, prompts = model_with(rates)
    result = lm.probability(model, prompts, count_a, 9, max_tokens=LENGTH, budget=30_000, rng=0)
    assert result.reliable and result.work <= 30_000
    assert holds(result.these_prompts, truths.mean()) and result.these_prompts.relative_error < 0.1
    assert result.relative_error > 0.5  # as a sample of prompts, one holds nearly all
    assert all(map(holds, result.per_prompt, truths))
    worst = result.worst[0]
    assert (worst.index, worst.prompt) == (1, [3])
    assert all(count_a(example.text) >= 9 for example in worst.examples) and worst.examples
    rareevent.save(result, tmp_path / "result")
    assert rareevent.load(tmp_path / "result").summary() == result.summary()

    many = result.in_queries(1_000, these_prompts=True)
    assert many.value == pytest.approx(1 - (1 - result.value) ** 1_000)
    assert holds(many, 1 - (1 - truths.mean()) ** 1_000)
    assert holds(result.per_prompt[1] / result.per_prompt[4], truths[1] / truths[4])


def test_prompts_without_a_hit_get_a_bound():
    model, prompts = model_with([0.01, 1e-9, 1e-9])
    options = {"max_tokens": LENGTH, "budget": 20_000, "rng": 0}
    result = lm.probability(model, prompts, lambda text: "a" in text, 1, **options)
    assert result.reliable and holds(result.these_prompts, (1 - 0.99**LENGTH) / 3)
    for safe in result.per_prompt[1:]:
        assert (safe.value, safe.reliable) == (0, False)
        assert 0 < safe.confidence_interval()[1] < 0.03
    nothing = lm.probability(model, prompts[1:], lambda text: "a" in text, 1, **options)
    assert not nothing.reliable and nothing.in_queries(10).confidence_interval()[1] < 0.03


def test_a_histogram_of_each_prompt_and_of_all():
    rates = [0.1, 0.5]
    model, prompts = model_with(rates)
    law = lm.histogram(model, prompts, count_a, [2, 6, 10], max_tokens=LENGTH, budget=20_000, rng=0)
    above = stats.binom.sf(9, LENGTH, rates)
    assert all(map(holds, (each.above for each in law.per_prompt), above))
    assert holds(law.these_prompts.above, above.mean()) and law.these_prompts.above.reliable
    assert law.above.standard_error > law.these_prompts.above.standard_error


@pytest.mark.parametrize("batch_size", [2, 64])
def test_the_work_is_what_the_model_read(batch_size):
    (model, prompts), read = model_with([0.1, 0.2, 0.3]), []
    forward = model.network.forward
    model.network.forward = lambda old, new: read.append((new >= 0).sum()) or forward(old, new)
    prompts = [prompt * 9 for prompt in prompts]
    options = {"max_tokens": 6, "budget": 1_500, "batch_size": batch_size, "rng": 0}
    assert lm.probability(model, prompts, count_a, 5, **options).work == sum(read) <= 1_500


def test_a_failure_names_its_prompt():
    model, prompts = model_with([0.0, 1.0])
    with pytest.raises(ZeroDivisionError) as caught:
        lm.probability(model, prompts, lambda text: 1 / text.count("b"), 1, max_tokens=3, budget=90)
    assert "index 1" in caught.value.__notes__[0]


@pytest.mark.parametrize("samples", [2, 2.7, 3.5, 4.1, 8, 100])
def test_every_round_can_pay_for_a_sample_of_each_prompt(samples):
    shares = prompt_sets._round_shares(samples)
    assert shares.sum() == pytest.approx(1) and shares.min() * samples >= 1 - 1e-9


@pytest.mark.parametrize("kind", ["phrase", "watermark"])
def test_an_observable_with_its_own_route(kind):
    model, prompts = bigram_model(list("abcd"), 7, stop=0.05), ["a", "b"]
    score = lm.WatermarkScore(lm.Watermark(green_share=0.5))
    score = lm.Count("abc", whole_words=False) if kind == "phrase" else score
    result = lm.probability(model, prompts, score, 1, max_tokens=5, budget=6_000, rng=0)
    laws = (exact_values(model, prompt, score, 5) for prompt in prompts)
    truths = [chances[values >= 1].sum() for values, chances in laws]
    assert all(map(holds, result.per_prompt, truths)) and result.work <= 6_000
    assert result.reliable and holds(result.these_prompts, np.mean(truths))
