import math
import pickle

import joblib
import numpy as np
import pytest
from scipy import special

import rareevent
from rareevent import lm
from rareevent.lm.engine.network import PAD
from rareevent.lm.means.comparison import horvitz_thompson
from rareevent.lm.means.terms import collect_terms
from rareevent.runtime.run import Run, RunOptions
from rareevent.stats.status import Status
from tests.lm.tiny_models import exact_mean, exact_values, tiny_checkpoint, tiny_model


def machine(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([3, 3, 3, 1.5], size=3)
    return lm.TableModel(["a", "bb", " ", "."], probabilities, rng.integers(3, size=(3, 4)), ["."])


MODEL, OTHER = machine(0), machine(1)
OBSERVABLES = {
    "entropy": lm.Entropy(),
    "kl": lm.KL(OTHER),
    "brier": lm.Brier(),
    "power": lm.PowerRegret(OTHER, 1.25),
    "own": lm.WithPotential(len, lambda text, left: len(text) + left),
    "few candidates": lm.WithPotential(len, lm.TextPotential(lambda text, _: len(text) ** 2, 1)),
    "terminal": lm.WithPotential(len, lm.TerminalPotential()),
    "observed": lm.WithPotential(len, lm.ObservedPrefixPotential()),
    "oracle": lm.WithPotential(lm.Entropy(), lm.OraclePotential()),
}


def every_term(observable, proposal=None, weighting="prefix"):
    """The terms of every completion that can be drawn, and the chance of each."""
    completions, chances = lm.enumerate_completions(proposal or MODEL, "a", 4)
    with Run("test", {}, RunOptions(0)) as run:
        options = {"weighting": weighting, "tokens": completions.tokens}
        terms = collect_terms(
            MODEL.start("a", 4), [observable], 4, len(chances), run, proposal, **options
        )
    return terms.plain[:, 0], terms.potential[:, 0], chances


@pytest.mark.parametrize("name", OBSERVABLES)
@pytest.mark.parametrize(
    "route", [(), (OTHER, "prefix"), (OTHER, "sequence")], ids=["direct", "prefix", "sequence"]
)
def test_every_potential_is_exactly_unbiased(name, route):
    truth = exact_mean(MODEL, "a", OBSERVABLES[name], 4)
    plain, potential, chances = every_term(OBSERVABLES[name], *route)
    assert chances @ plain == pytest.approx(truth, rel=2e-6)
    assert chances @ potential == pytest.approx(truth, rel=2e-6)
    assert not np.allclose(plain, potential)


def test_the_oracle_has_no_variance_under_a_proposal_with_prefix_weights_alone():
    oracle = OBSERVABLES["oracle"]
    assert np.ptp(every_term(oracle)[1]) < 1e-5
    assert np.ptp(every_term(oracle, OTHER, "prefix")[1]) < 1e-3
    assert np.ptp(every_term(oracle, OTHER, "sequence")[1]) > 1


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda _: lm.Entropy(), 0.325083),
        (lm.KL, 0.368064),
        (lambda _: lm.Brier(), 0.18),
        (lm.PowerRegret, 0.32),
        (lambda q: lm.PowerRegret(q, 1.5), 0.9**1.5 + 0.1**1.5 - 1.5 * 0.5**0.5 + 0.5**1.5),
    ],
)
def test_one_step_is_exact(make, expected):
    model, reference = (lm.TableModel(["a", "b"], row) for row in ([0.9, 0.1], [0.5, 0.5]))
    result = lm.expectation(model, "", make(reference), max_tokens=1, samples=100, rng=0)
    assert result.value == pytest.approx(expected, abs=1e-6)
    assert result.reliable
    assert 0 < result.standard_error < 1e-6


@pytest.mark.parametrize("name", ["entropy", "kl"])
def test_intervals_cover(name):
    # Outside 179 to 198 of 200 has a chance below 0.1% at true coverage of 95%.
    observable = OBSERVABLES[name]
    truth = exact_mean(MODEL, "a", observable, 4)
    result = lm.expectation(MODEL, ["a"] * 200, observable, max_tokens=4, samples=150, rng=0)
    low, high = np.array([part.confidence_interval() for part in result.per_prompt]).T
    assert 179 <= ((low < truth) & (truth < high)).sum() <= 198
    assert ((low < 1.1 * truth) & (1.1 * truth < high)).sum() < 179
    assert abs(result.value - truth) < 4 * result.these_prompts.standard_error


def test_the_default_survives_the_counterexample_to_rao_blackwellisation():
    tokens, transitions = list("abxz"), [[1, 2, 0, 0]]
    model = lm.TableModel(tokens, [[0.5, 0.5, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]], transitions)
    rows = [[0.25, 0.75, 0, 0], [0, 0, 1, 0], [0, 0, 1 / 3, 2 / 3]]
    divergence = lm.KL(lm.TableModel(tokens, rows, transitions))
    alone = lm.expectation(model, "", divergence, max_tokens=2, rng=0, coefficient=1)
    assert 1000 * alone.standard_error**2 == pytest.approx(math.log(3) ** 2 / 4, rel=0.02)
    fitted = lm.expectation(model, "", divergence, max_tokens=2, rng=0)
    assert fitted.coefficient == pytest.approx(0, abs=1e-6)
    assert fitted.value == pytest.approx(math.log(2), abs=1e-6)


def test_an_event_that_is_never_sampled():
    model = lm.TableModel(["a", "b", "!"], [0.5, 0.5 - 1e-9, 1e-9])

    def shouts(text):
        return "!" in text

    unaided = lm.expectation(model, "", shouts, max_tokens=3, rng=0)
    assert (unaided.reliable, unaided.status) == (False, Status.NO_HIT)
    assert unaided.confidence_interval()[1] > 3e-9
    potential = lm.ObservedPrefixPotential()
    aided = lm.expectation(model, "", shouts, max_tokens=3, rng=0, potential=potential)
    assert (aided.reliable, aided.coefficient) == (True, 1)
    assert aided.value == pytest.approx(3e-9, rel=1e-4)


def test_a_model_that_seldom_strays_keeps_an_honest_error():
    model = lm.TableModel(["a", "b"], [[1 - 1e-5, 1e-5], [0.5, 0.5]], [[0, 1], [1, 1]])
    result = lm.expectation(model, "", lm.Entropy(), max_tokens=8, samples=200, rng=0)
    truth = exact_mean(model, "", lm.Entropy(), 8)
    assert result.value < 0.9 * truth < truth < result.confidence_interval()[1] < 3 * truth


def test_selection_finds_the_good_potential():
    potentials = [lm.TerminalPotential(), lm.OraclePotential(), lambda text, _: -len(text)]
    result = lm.expectation(MODEL, "a", len, max_tokens=4, samples=200, rng=0, potential=potentials)
    assert result.value == pytest.approx(exact_mean(MODEL, "a", len, 4), rel=1e-5)


def test_no_top_k_is_inherited():
    model = lm.TableModel([str(i) for i in range(100)], special.softmax(-0.001 * np.arange(100)))
    result = lm.expectation(model, "", lambda t: int(t) >= 50, max_tokens=1, samples=9000, rng=0)
    assert abs(result.value - 0.4875) < 4 * result.standard_error < 0.03


def test_an_infinite_divergence_says_so():
    model, reference = (lm.TableModel(["a", "b"], row) for row in ([1 - 1e-9, 1e-9], [1, 0]))
    result = lm.expectation(model, "", lm.KL(reference), max_tokens=2, rng=0)
    assert (result.value, result.status) == (math.inf, Status.INFINITE)
    assert "zero probability" in result.message
    assert lm.expectation(reference, "", lm.KL(model), max_tokens=2).value < 1e-8


def test_stop_tokens_and_the_cap():
    two_stops = lm.TableModel(["a", "<pad>", "<end>"], [0.8, 0.1, 0.1], stop=[1, 2])
    result = lm.expectation(two_stops, "", [len, lm.Entropy()], max_tokens=80, samples=8000, rng=0)
    text_length, entropy = result["len"], result["Entropy"]
    assert abs(text_length.value - 4) < 4 * text_length.standard_error
    assert text_length.mean_length == pytest.approx(text_length.value + 1)
    assert abs(entropy.value - 5 * special.entr([0.8, 0.1, 0.1]).sum()) < 4 * entropy.standard_error
    one_stop = lm.TableModel(["a", "."], [0.9, 0.1], stop=["."])
    capped = lm.expectation(one_stop, "", len, max_tokens=5, samples=8000, rng=0)
    assert capped.capped_share == pytest.approx(0.5905, abs=0.022)
    ignored = lm.expectation(one_stop.with_law(ignore_stop=True), "", len, max_tokens=5)
    assert ignored.capped_share == pytest.approx(1)
    assert ignored.provenance.settings["model"]["ignore_stop"] is True


def test_many_prompts_are_clustered():
    model, prompts = tiny_model("llama"), ["the", "sun set the sun .", [5], ""]
    result = lm.expectation(model, prompts, lm.Entropy(), max_tokens=3, samples=300, rng=0)
    truths = [exact_mean(model, prompt, lm.Entropy(), 3) for prompt in prompts]
    for part, truth in zip(result.per_prompt, truths, strict=True):
        assert abs(part.value - truth) < 4 * part.standard_error
    means = [part.value for part in result.per_prompt]
    assert result.value == pytest.approx(np.mean(means))
    assert result.standard_error == pytest.approx(np.std(means, ddof=1) / 2)
    assert abs(result.value - np.mean(truths)) < 4 * result.these_prompts.standard_error


def test_completions_from_elsewhere_are_scored_as_they_are():
    model = tiny_model("gpt2", "byte")
    listed, probabilities = lm.enumerate_completions(model, " the", 3)
    given = [[3, 4, 0], [5, 0, 0, 0, 0], [7, 2, 4, 6]]  # three spellings of one text
    rows = [(listed.tokens == row).all(1).argmax() for row in ([3, 4, 0], [5, 0, PAD], [7, 2, 4])]
    observables = [lm.Entropy(), lambda text: text == " sunset"]
    result = lm.expectation(model, " the", observables, max_tokens=3, completions=given)
    assert result[0].plain.value == pytest.approx(-np.log(probabilities[rows]).mean(), rel=1e-5)
    assert result[1].value == 1


def test_a_distant_proposal_is_flagged_and_a_close_one_is_not():
    model = lm.TableModel(["a", "b"], [0.9, 0.1])
    options = {"max_tokens": 30, "rng": 0}
    far, near = (lm.TableModel(["a", "b"], [share, 1 - share]) for share in (0.3, 0.88))
    assert not lm.expectation(model, "", lm.Entropy(), proposal=far, **options).reliable
    result = lm.expectation(model, "", lm.Entropy(), proposal=near, **options)
    assert result.reliable
    assert abs(result.value - 30 * 0.325083) < 4 * result.standard_error


def test_horvitz_thompson_is_exactly_unbiased():
    values, probabilities = exact_values(MODEL, "a", lm.Entropy(), 2)
    pairs = np.argwhere(np.ones((len(values), len(values))))
    estimates = [horvitz_thompson(values[p], np.log(probabilities[p]), p) for p in pairs]
    assert probabilities[pairs].prod(axis=1) @ estimates == pytest.approx(probabilities @ values)


def test_all_comparison_estimators_agree_with_enumeration():
    divergence = lm.KL(MODEL.with_law(temperature=3))
    truth = exact_mean(MODEL, "a", divergence, 4)
    (comparison,) = lm.compare_estimators(MODEL, "a", [divergence], max_tokens=4, rng=0)
    assert len(comparison.estimates) == 6
    for estimate in comparison.estimates.values():
        assert abs(estimate.value - truth) < 4 * estimate.standard_error < truth
    assert comparison.variance_ratio("control_variate") < 0.2


def test_a_run_resumes_and_its_result_saves(tmp_path):
    calls = []

    def length(texts):
        calls.append(len(texts))
        if len(calls) == 5:
            raise KeyboardInterrupt
        return [len(text) for text in texts]

    options = {"max_tokens": 4, "samples": 40, "batch_size": 20, "rng": 0}
    question = MODEL, ["a", "bb"], [lm.Batched(length), lm.Entropy()]
    with pytest.raises(KeyboardInterrupt):
        lm.expectation(*question, checkpoint=tmp_path / "run", **options)
    resumed = lm.expectation(*question, checkpoint=tmp_path / "run", **options)
    assert len(calls) == 5 + 2 + 2 * 2  # two stored batches are repeated, and each run probes
    assert repr(resumed) == repr(lm.expectation(*question, **options))
    rareevent.save(resumed, tmp_path / "result")
    assert rareevent.load(tmp_path / "result")[1].summary() == resumed[1].summary()


@pytest.fixture(scope="module")
def from_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for part in tiny_checkpoint("llama"):
        part.save_pretrained(folder)
    return lm.load(folder, temperature=0.8, device="cpu")


def test_a_worker_opens_each_model_once(from_folder):
    assert len(pickle.dumps(from_folder)) < 1000
    for model in (from_folder, tiny_model("llama", seed=1)):
        first, second = (pickle.loads(pickle.dumps(model)) for _ in range(2))
        assert first.network is second.network
        assert first.settings == model.settings


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_give_the_serial_result(from_folder, backend):
    question = from_folder, "the", [lm.KL(tiny_model("llama", seed=1)), lambda text: len(text)]
    options = {"max_tokens": 5, "samples": 120, "batch_size": 20, "rng": 0}
    with joblib.parallel_config(backend, n_jobs=2):
        spread = lm.expectation(*question, **options)
    serial = lm.expectation(*question, **options)
    assert [(e.value, e.standard_error, e.work) for e in spread] == [
        (e.value, e.standard_error, e.work) for e in serial
    ]


@pytest.mark.parametrize(
    ("observable", "options", "message"),
    [
        (lm.Entropy, {}, r"write Entropy\("),
        ("a", {}, "lm.Count"),
        (lambda text: math.nan, {}, "gave NaN for"),
        (lambda text: text, {}, "one number for each text"),
        (lm.Batched(lambda texts: [1.0]), {}, "one number for each text"),
        (lm.KL(lm.TableModel(list("ab"), [0.5, 0.5])), {}, "4 and 2 logits"),
        (lm.KL(lm.TableModel(list("abcd"), [0.25] * 4)), {}, "token 1 is 'bb'.*'b' in the ref"),
        (len, {"samples": 0}, "samples must be at least 1"),
        (len, {"samples": 10**12}, "split the job"),
        (len, {"proposal": MODEL.with_law(top_k=2)}, "proposal gives zero probability"),
        (len, {"potential": lambda text, left: math.nan}, "must be finite"),
        (len, {"completions": [[0, 1]]}, "no stop token"),
    ],
)
def test_bad_arguments_name_the_cause(observable, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lm.expectation(MODEL, "a", observable, max_tokens=3, rng=0, **options)
