from functools import cache

import numpy as np
import pytest

from rareevent import lm
from rareevent.lm.events.path_sampling.chains import PathProblem, run_stretch
from rareevent.lm.events.path_sampling.learned import LearnedPotential
from rareevent.lm.events.path_sampling.logistic import LogisticPotential
from rareevent.lm.events.path_sampling.mixture import BinMasses, MixturePotential
from rareevent.lm.events.path_sampling.scoring import Layer, PathScorer
from rareevent.lm.events.path_sampling.tree import PathTree
from rareevent.lm.observables.base import as_observable
from rareevent.lm.observables.text_counts import Growths
from rareevent.stats.histogram import bin_index
from tests.lm.tiny_models import exact_mean
from validation.problems.lm_tails import bigram_model

# One token adds more than the growths allow for, so the counts that potentials see are wrong.
MODEL = bigram_model([" a", " forest", "s", ".", " one. Two extraordinarily"], seed=1, stop=0.1)
EDGES = np.linspace(-15, 15, 7)
LENGTH = 5


def record(tokens, cuts=(), seed=0):
    question = PathProblem(MODEL.start("", LENGTH), lm.ARI(), LENGTH)
    return run_stretch(
        question, tokens, 0.1, np.array(cuts, int), True, np.random.default_rng(seed)
    )


def scorer(*outputs):
    scores = np.concatenate([output["scores"] for output in outputs])
    return PathScorer(PathTree.join(outputs), Growths.of(MODEL), scores, EDGES, LENGTH)


@cache
def potential(name):
    sampled = scorer(record(np.empty((3000, 0), int)))
    training = sampled.training(np.arange(3000), np.ones(3000))
    if name == "logistic":
        return LogisticPotential.fit(training)
    return MixturePotential.fit(training, BinMasses.build(sampled.scores, EDGES, np.zeros_like))


def estimates(paths, name):
    values = paths.terminal_estimates()
    if name == "terminal":
        return values
    return values + paths.corrections(potential(name), np.ones(len(values), bool))


def test_each_potential_is_exactly_unbiased_and_the_learned_ones_do_best():
    completions, chances = lm.enumerate_completions(MODEL, "", LENGTH)
    paths = scorer(record(completions.tokens))
    exact = np.bincount(bin_index(paths.scores, EDGES), chances)
    variances = {}
    for name in ("terminal", "logistic", "mixture"):
        values = estimates(paths, name)
        assert chances @ values == pytest.approx(exact, abs=1e-6)
        variances[name] = (chances @ (values - exact) ** 2).sum()
    assert max(variances["logistic"], variances["mixture"]) < variances["terminal"]
    assert variances["terminal"] < exact @ (1 - exact)


@pytest.mark.parametrize("name", ["terminal", "logistic", "mixture"])
def test_shared_prefixes_score_as_whole_paths_do(name):
    first = record(np.empty((20, 0), int), [3, 1, 4, 0, 2, 3])
    second = record(first["tokens"], [4, 2, 1, 3], seed=1)
    shared = scorer(first, second)
    assert len(shared.tree.parents) < 0.8 * (shared.tree.positions[shared.tree.leaves] + 1).sum()
    last = len(first["scores"]) + second["states"][-1]
    whole = estimates(scorer(record(second["tokens"])), name)
    assert estimates(shared, name)[last] == pytest.approx(whole, abs=1e-6)


@pytest.mark.parametrize("name", ["logistic", "mixture"])
def test_a_learned_potential_is_a_law_over_the_bins(name):
    counts, increments = np.array([[6.0, 1, 0], [2.0, 2, 1]]), np.array([[1, 1, 0]])
    law = potential(name)(Layer(2, counts, increments, np.ones((2, 1))))
    assert law.sum(axis=1) == pytest.approx(1, abs=1e-5)
    means = law @ np.arange(law.shape[1])
    assert means[0] > means[1]


@pytest.mark.parametrize("function", [len, lambda text: len(text) >= 45], ids=["mean", "event"])
def test_a_potential_learned_on_a_pilot_serves_expectations(function):
    learned = LearnedPotential.fit(MODEL, "", function, max_tokens=LENGTH, rng=0)
    result = lm.expectation(MODEL, "", function, max_tokens=LENGTH, potential=learned, rng=0)
    assert abs(result.value - exact_mean(MODEL, "", function, LENGTH)) < 4 * result.standard_error
    assert result.variance_ratio < 0.7
    completions, _ = lm.enumerate_completions(MODEL, "", LENGTH)
    guesses = learned.values(completions, as_observable(function))
    assert np.corrcoef(guesses, list(map(function, completions.texts)))[0, 1] > 0.5
