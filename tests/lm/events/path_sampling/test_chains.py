import numpy as np
import pytest
from scipy import stats

from rareevent import lm
from rareevent.lm.events.path_sampling.chains import PathProblem, run_stretch
from rareevent.lm.events.path_sampling.detours import take_detours
from rareevent.lm.observables.base import as_observable
from tests.lm.tiny_models import exact_values, tiny_model
from validation.problems.lm_tails import bigram_model, count_a

STOPPING = bigram_model(list("ab"), seed=0, stop=0.25)


class Repeats(lm.Observable):
    """Neither a function of the text nor a sum over tokens."""

    from_tokens = False

    def values(self, completions):
        return np.abs(completions.token_log_probabilities.sum(axis=1) + 3)


def final_scores(model, prompt, observable, tilt, chains, sweeps):
    question = PathProblem(model.start(prompt, 4), as_observable(observable), 4)
    rng = np.random.default_rng(0)
    cuts = rng.permutation(np.arange(4 * sweeps) % 4)
    output = run_stretch(question, np.empty((chains, 0), int), tilt, cuts, False, rng)
    assert output["work"] <= chains * (question.cost(cuts).sum() + question.cost(0))
    return output["scores"][output["states"][-1]], output["tokens"]


def fit(scores, values, masses):
    """The p-value of a chi-squared test against an exact law."""
    levels = np.unique(values.round(5))
    cells = np.abs(values[:, None] - levels).argmin(axis=1)
    observed = np.bincount(np.abs(scores[:, None] - levels).argmin(axis=1), minlength=len(levels))
    return stats.chisquare(observed, np.bincount(cells, masses) * len(scores) / masses.sum()).pvalue


@pytest.mark.parametrize(
    ("observable", "tilt"),
    [
        (count_a, 0.8),
        (len, -0.6),
        (lm.LogProbability(), -0.7),
        (lm.KL(STOPPING.with_law(temperature=3)), -1.5),
        (Repeats(), 0.5),
    ],
    ids=["count", "length", "log-probability", "divergence", "reread"],
)
def test_chains_of_varying_length_reach_the_tilted_law(observable, tilt):
    values, masses = exact_values(STOPPING, "", observable, 4)
    scores, _ = final_scores(STOPPING, "", observable, tilt, chains=5000, sweeps=15)
    assert fit(scores, values, masses * np.exp(tilt * values)) > 1e-3
    assert fit(scores, values, masses * np.exp(0.6 * tilt * values)) < 1e-3


@pytest.mark.parametrize("family", ["gpt2", "mistral", "mamba"])
def test_kept_caches_give_the_log_probabilities_of_a_fresh_pass(family):
    model = tiny_model(family)
    scores, tokens = final_scores(model, "the sun", lm.LogProbability(), -0.5, chains=12, sweeps=4)
    question = PathProblem(model.start("the sun", 4), lm.LogProbability(), 4)
    fresh = run_stretch(question, tokens, 0.0, np.empty(0, int), False, np.random.default_rng(0))
    assert scores == pytest.approx(fresh["scores"], abs=1e-4)


def test_detour_weights_err_low_and_reach_a_rare_token():
    model = lm.TableModel(["b", "a", "c"], [1 - 1e-9, 1e-9, 0.0])
    question = PathProblem(model.start("", 5), as_observable(count_a), 5)
    output = take_detours(question, 20_000, np.random.default_rng(0))
    weights = np.exp(output["log_weights"])
    assert np.mean(weights * (output["scores"] >= 1)) == pytest.approx(5e-9, rel=0.05)
    assert 0.4 < weights.mean() < 1
