"""Green lists, the biased law and the z-score, against transformers and by hand."""

import math

import numpy as np
import pytest
import torch
from transformers import GPT2Config, WatermarkDetector, WatermarkingConfig, WatermarkLogitsProcessor

from rareevent import lm
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.network import padded
from rareevent.lm.events.watermarks import green_lists, shuffling

SIZE = 1000


def flat_model(size=SIZE):
    return lm.TableModel([f" t{token}" for token in range(size)], np.full(size, 1 / size))


@pytest.mark.parametrize(("size", "count"), [(7, 2), (1000, 1000), (50_304, 12_576)])
def test_the_short_shuffle_is_the_head_of_torchs(size, count):
    seed = 15485863 * 49_999
    expected = torch.randperm(size, generator=torch.Generator().manual_seed(seed))[:count]
    assert shuffling._first_swaps(size, count, seed % 2**32).tolist() == expected.tolist()


def test_lists_are_the_same_from_torch_and_after_they_were_dropped(monkeypatch):
    previous, tokens = np.random.default_rng(0).integers(SIZE, size=(2, 200))
    expected = lm.Watermark().is_green(flat_model(), previous, tokens)
    monkeypatch.setattr(shuffling, "_matches_torch", lambda _: False)
    monkeypatch.setattr(green_lists, "MOST_BYTES", 30 * SIZE // 8)
    green_lists.green_lists.cache_clear()
    assert (lm.Watermark().is_green(flat_model(), previous, tokens) == expected).all()
    green_lists.green_lists.cache_clear()


@pytest.mark.parametrize(("share", "key"), [(0.25, 15485863), (0.3333, 2**61 + 1)])
def test_the_law_is_that_of_transformers(share, key):
    model = flat_model().with_law(bias=lm.Watermark(green_share=share, bias=1.5, key=key))
    previous = np.array([0, 5, 999, 5])
    ours = model.start("", 2).repeat(4).extend(previous).next_tokens().probabilities()
    processor = WatermarkLogitsProcessor(SIZE, "cpu", share, 1.5, key)
    theirs = processor(torch.tensor(previous[:, None]), torch.zeros(4, SIZE)).softmax(1)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("ignore_repeats", [False, True])
def test_the_score_is_that_of_transformers_detector(ignore_repeats):
    tokens = np.random.default_rng(0).integers(1, 6, size=(8, 30))
    config = GPT2Config(vocab_size=SIZE, bos_token_id=0, eos_token_id=0)
    detector = WatermarkDetector(config, "cpu", WatermarkingConfig(), ignore_repeats)
    start = flat_model().start([7], 30)
    for skip_first, shown in (True, tokens), (False, np.insert(tokens, 0, 7, axis=1)):
        score = lm.WatermarkScore(
            lm.Watermark(), skip_first=skip_first, ignore_repeats=ignore_repeats
        )
        theirs = detector(torch.tensor(shown), return_dict=True).z_score
        np.testing.assert_array_equal(score.values(Completions.of(start, tokens)), theirs)


@pytest.mark.parametrize(("before_temperature", "expected"), [(False, 0.711), (True, 0.948)])
def test_the_bias_and_the_temperature_in_either_order(before_temperature, expected):
    watermark = lm.Watermark(before_temperature=before_temperature)
    model = flat_model().with_law(bias=watermark, temperature=0.5)
    z = lm.expectation(model, [3], lm.WatermarkScore(watermark), max_tokens=1, samples=10, rng=0)
    assert 0.25 + z.value * math.sqrt(0.25 * 0.75) == pytest.approx(expected, abs=5e-4)


def test_only_generated_tokens_are_scored():
    watermark = lm.Watermark(bias=100)
    model, score = flat_model().with_law(bias=watermark), lm.WatermarkScore(watermark)
    prompts = [list(range(200)), [4]]
    result = lm.expectation(model, prompts, score, max_tokens=20, samples=5, rng=0)
    assert [part.plain.value for part in result.per_prompt] == pytest.approx([math.sqrt(60)] * 2)
    batch = Completions.of(model.start(prompts, 20), padded([[1] * 20, [1] * 3]))
    assert score.tally(batch)[1].tolist() == [20, 3]


def test_lists_can_leave_out_logits_that_have_no_token():
    watermark = lm.Watermark(vocabulary_size=900)
    green = watermark.is_green(flat_model(), np.full(SIZE, 3), np.arange(SIZE))
    assert green.sum() == 225 and not green[900:].any()


@pytest.mark.parametrize("options", [{"green_share": 1}, {"bias": math.inf}, {"key": -1}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lm.Watermark(**options)
