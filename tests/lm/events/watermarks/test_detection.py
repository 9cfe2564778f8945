"""Scores and detection against exact values. Each z-test has a false-alarm rate below 1e-4."""

import math

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import lm
from rareevent.lm.events.watermarks import guided_draws
from tests.lm.tiny_models import exact_values, tiny_model

WATERMARK = lm.Watermark(green_share=0.4, bias=1.0)
SCORE = lm.WatermarkScore(WATERMARK)


def errors_from(estimate, truth):
    assert estimate.reliable
    return abs(estimate.value - truth) / estimate.standard_error


def uneven_model():
    """Independent tokens, so that the green count has an exact recursion over previous tokens."""
    weights = np.random.default_rng(0).dirichlet(np.ones(20))
    return lm.TableModel([f" t{token}" for token in range(20)], weights).with_law(bias=WATERMARK)


def exact_detection(model, length, threshold):
    tokens = np.arange(model.vocab_size)
    steps = model.start("", 2).repeat(len(tokens)).extend(tokens).next_tokens().probabilities()
    green = WATERMARK.is_green(model, *np.meshgrid(tokens, tokens, indexing="ij"))
    masses = np.zeros((length + 1, len(tokens)))  # by green count and last token
    masses[0, 0] = 1
    for _ in range(length):
        masses = masses @ (steps * ~green) + np.roll(masses @ (steps * green), 1, axis=0)
    return masses[SCORE.z(np.arange(length + 1), length) >= threshold].sum()


@pytest.mark.parametrize("options", [{}, {"skip_first": True}, {"ignore_repeats": True}])
def test_scores_and_a_grid_with_stop_tokens(options):
    model, score = tiny_model().with_law(bias=WATERMARK), lm.WatermarkScore(WATERMARK, **options)
    grid = lm.watermark_grid(
        model, "sun", score, lengths=[2, 4], thresholds=[0, 1], samples=1500, rng=0
    )
    for length, mean in zip(grid.lengths, grid.scores, strict=True):
        z, probabilities = exact_values(model, "sun", score, length)
        assert errors_from(mean, probabilities @ z) < 4
        assert mean.variance_ratio < 0.6
        for threshold in grid.thresholds:
            truth = probabilities @ (z >= threshold)
            assert errors_from(grid.detection(length, threshold), truth) < 4
    alone = lm.expectation(model, "sun", score, max_tokens=4, rng=1)
    assert errors_from(alone, probabilities @ z) < 4


@pytest.mark.parametrize(
    ("threshold", "options"), [(2, {}), (-1.0, {"miss": True}), (0, {"strict": True}), (0, {})]
)
@pytest.mark.parametrize("skip_first", [False, True])
def test_guided_detection_with_stop_tokens(threshold, options, skip_first):
    model = tiny_model().with_law(bias=WATERMARK)
    score = lm.WatermarkScore(WATERMARK, skip_first=skip_first)
    z, probabilities = exact_values(model, "sun", score, 4)
    event = (z > threshold if "strict" in options else z >= threshold) != ("miss" in options)
    estimate = lm.detection_probability(
        model, "sun", score, threshold, max_tokens=4, budget=3000, rng=0, **options
    )
    assert errors_from(estimate, probabilities @ event) < 4
    assert estimate.work <= 3000


def test_the_stop_token_that_a_stop_string_forces_is_not_scored():
    model = tiny_model().with_law(bias=WATERMARK, stop_strings="set")
    completions, probabilities = lm.enumerate_completions(model, "sun", 4)
    forced = np.array([text.endswith("set") for text in completions.texts]) & completions.stopped
    assert forced.any() and (SCORE.tally(completions)[1] == completions.lengths - forced).all()
    z, options = SCORE.values(completions), {"max_tokens": 4, "rng": 0}
    estimate = lm.detection_probability(model, "sun", SCORE, 1, budget=20_000, **options)
    assert errors_from(estimate, probabilities @ (z >= 1)) < 4
    assert errors_from(lm.expectation(model, "sun", SCORE, **options), probabilities @ z) < 4


def test_a_network_far_out_in_a_tail_is_left_to_the_general_route():
    model, options = tiny_model().with_law(ignore_stop=True), {"max_tokens": 30, "rng": 0}
    estimate = lm.detection_probability(model, "sun", SCORE, 6.5, budget=6000, **options)
    assert 0 < estimate.value < 1e-4 and "loops" in estimate.message and not estimate.reliable


def test_probability_takes_the_guided_draws_for_ordinary_detection():
    model = uneven_model()
    estimate = lm.probability(model, "", SCORE, 3, max_tokens=24, budget=20_000, rng=0)
    assert isinstance(estimate, lm.Expectation) and estimate.work <= 20_000
    assert errors_from(estimate, exact_detection(model, 24, 3)) < 4


@pytest.mark.parametrize("options", [{"vocabulary_size": 19}, {"device": "cuda"}])
def test_a_detector_with_other_lists_than_the_models_is_refused(options):
    model, score = uneven_model(), lm.WatermarkScore(lm.Watermark(green_share=0.4, **options))
    for estimator, arguments in [(lm.expectation, ()), (lm.probability, (2,))]:
        with pytest.raises(ValueError, match="green lists are unrelated"):
            estimator(model, "", score, *arguments, max_tokens=4)
    same = lm.Watermark(green_share=0.4, vocabulary_size=20, device="cpu")
    assert lm.expectation(model, "", lm.WatermarkScore(same), max_tokens=4, rng=0).value > 0


def coverage(threshold, runs):
    model = uneven_model()
    truth = exact_detection(model, 24, threshold)
    estimates = [
        lm.detection_probability(
            model, "", SCORE, threshold, max_tokens=24, budget=12_000, rng=seed
        )
        for seed in range(runs)
    ]
    intervals = np.array([estimate.confidence_interval() for estimate in estimates])
    return ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).sum()


@pytest.mark.parametrize("threshold", [-1.0, 2.0, 5.0])
def test_guided_intervals_cover(threshold):
    assert coverage(threshold, 20) >= stats.binom.ppf(1e-4, 20, 0.95)


def test_a_guide_with_slightly_wrong_weights_is_caught(monkeypatch):
    normalised = guided_draws._normalised
    monkeypatch.setattr(guided_draws, "_normalised", lambda *pair: 1.1 * normalised(*pair))
    assert coverage(5.0, 5) < 3


def test_guided_draws_beat_the_binomial_potential():
    model, options = uneven_model(), {"rng": 0}
    grid = lm.watermark_grid(
        model, "", SCORE, lengths=[24], thresholds=[4], samples=4000, **options
    )
    guided = lm.detection_probability(
        model, "", SCORE, 4, max_tokens=24, budget=grid.work, **options
    )
    assert guided.standard_error < grid.detection(24, 4).standard_error / math.sqrt(2)


def test_a_cell_with_no_detection_is_unreliable_and_bounded(tmp_path):
    model = uneven_model()
    grid = lm.watermark_grid(model, "", SCORE, lengths=[24], thresholds=[5.5], samples=100, rng=0)
    cell = grid.detection(24, 5.5)
    assert not grid.reliable
    assert exact_detection(model, 24, 5.5) < cell.confidence_interval()[1] < 0.05
    assert grid.potential(24, 5.5)[24].tolist() == (SCORE.z(np.arange(25), 24) >= 5.5).tolist()
    rareevent.save(grid, tmp_path / "grid.json")
    assert repr(rareevent.load(tmp_path / "grid.json")) == repr(grid)
