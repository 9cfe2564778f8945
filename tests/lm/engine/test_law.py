"""The law against transformers' own processors."""

import itertools

import numpy as np
import pytest
import torch
import transformers

from rareevent import lm
from rareevent.lm.engine.stop_strings import ends_stop_string
from tests.lm.tiny_models import exact_mean, tiny_checkpoint, tiny_model

CONFIGS = [
    {"do_sample": True, "min_p": 0.4, "temperature": 0.8},
    {"do_sample": True, "repetition_penalty": 1.7, "top_k": 4, "top_p": 0.9},
    {"do_sample": True, "sequence_bias": [[[2], 1.5]], "repetition_penalty": 0.6},
    {"do_sample": True, "suppress_tokens": [3], "bad_words_ids": [[4]], "top_k": 0},
    {"repetition_penalty": 2.0},
]


@pytest.mark.parametrize("config", CONFIGS)
def test_a_generation_config_gives_the_scores_of_generate(config):
    module, tokenizer = tiny_checkpoint("llama")
    module.generation_config.update(**config, eos_token_id=None, pad_token_id=0)
    model = lm.load(module, tokenizer, generation_config=True, ignore_stop=True)
    options = {"max_new_tokens": 5, "output_scores": True, "return_dict_in_generate": True}
    drawn = module.generate(torch.tensor([[1, 2, 2]]), **options)
    expected = torch.cat(drawn.scores).double().softmax(1).numpy()
    if not config.get("do_sample"):
        expected = np.eye(7)[expected.argmax(1)]
    prefixes = model.start([1, 2, 2], 5).extend(drawn.sequences[:, 3:].numpy())
    found = prefixes.repeat(5).truncate(np.arange(5)).next_tokens().probabilities()
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_generation_config_that_no_law_follows_is_refused_by_name():
    with pytest.raises(ValueError, match="no_repeat_ngram_size, num_beams"):
        tiny_model().with_law(generation_config={"num_beams": 4, "no_repeat_ngram_size": 2})
    with pytest.raises(ValueError, match="other stop tokens"):
        tiny_model().with_law(generation_config=transformers.GenerationConfig(eos_token_id=[0, 5]))


def test_presence_and_frequency_count_the_completion_alone():
    flat = lm.TableModel(list("abcd"), [0.25] * 4)
    model = flat.with_law(presence_penalty=0.5, frequency_penalty=0.25, token_bias={"d": 1})
    prefixes = model.start("c", 4).repeat(3).extend([[1, 1, 0], [2, -1, -1], [-1, -1, -1]])
    logs = np.log(prefixes.next_tokens().probabilities())
    expected = [[-0.75, -1, 0, 1], [0, 0, -0.75, 1], [0, 0, 0, 1]]
    np.testing.assert_allclose(logs - logs[:, 3:] + 1, expected, atol=1e-6)


@pytest.mark.parametrize("stops", [["sunset"], ["n s", "."], ["he"], ["set th", "</s> "]])
def test_stop_strings_end_the_texts_that_transformers_ends(stops):
    model = tiny_model("gpt2", "byte").with_law(stop_strings=stops)
    tails = np.array(list(itertools.product(range(8), repeat=2)))
    criterion = transformers.StopStringCriteria(model.vocabulary.tokenizer, stops)
    expected = criterion(torch.tensor([[1, 3, *tail] for tail in tails]), None).numpy()
    found = ends_stop_string(model.start([1, 3], 2).repeat(len(tails)).extend(tails))
    assert found.tolist() == expected.tolist() and found.any()


def test_a_text_ends_with_its_stop_string():
    model = lm.TableModel(["a", "b", "."], [0.5, 0.4, 0.1], stop=["."]).with_law(stop_strings="ab")
    completions, probabilities = lm.enumerate_completions(model, "", 4)
    assert not any("ab" in text[:-1] for text in completions.texts)
    assert probabilities[completions.texts.index("ab")] == pytest.approx(0.2)


def test_estimators_follow_a_law_that_depends_on_the_prefix():
    law = {"repetition_penalty": 1.5, "frequency_penalty": 0.4, "min_p": 0.02, "stop_strings": "."}
    model, count = tiny_model("llama").with_law(**law), lm.Count("sun set")
    exact = exact_mean(model, "the", lambda text: "sun set" in text, 4)
    options = {"max_tokens": 4, "rng": 0}
    for estimate in (
        lm.probability(model, "the", count, 1, budget=3000, **options),
        lm.expectation(model, "the", lambda text: "sun set" in text, samples=3000, **options),
    ):
        assert abs(estimate.value - exact) < 4.5 * estimate.standard_error


@pytest.mark.parametrize(
    ("law", "message"),
    [
        ({"min_p": 2}, "min_p must be"),
        ({"repetition_penalty": 0}, "repetition_penalty must be"),
        ({"presence_penalty": np.inf}, "presence_penalty must be"),
        ({"token_bias": {"the sun": 1}}, "single tokens"),
        ({"token_bias": {70: 1}}, "token id 70"),
        ({"bias": {1: 1}}, "token_bias"),
        ({"stop_strings": [""]}, "not empty"),
        ({"stop_strings": ".", "ignore_stop": True}, "need a model with a stop token"),
    ],
)
def test_bad_options_name_the_cause(law, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tiny_model().with_law(**law)
