import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import Estimate, Provenance, Status, lm, pool
from tests.estimators import ESTIMATORS, MODEL, NORMALS


def run(samples, seed, **settings):
    provenance = Provenance(estimator="e", settings=settings, seed=seed, version="0")
    return Estimate.from_log_samples(samples, work=len(samples), provenance=provenance)


def test_pooling_matches_one_long_run_even_below_the_float_range():
    logs = np.random.default_rng(0).normal(-900, 0.5, 3000)
    pooled = pool([run(logs[:1000], 1, budget=1000), run(logs[1000:], 2, budget=2000)])
    whole = Estimate.from_log_samples(logs)
    assert pooled.log_value == pytest.approx(whole.log_value, abs=1e-9)
    assert pooled.relative_error == pytest.approx(whole.relative_error, rel=1e-2)
    assert pooled.skewness == pytest.approx(whole.skewness, rel=0.05)
    assert (pooled.work, pooled.reliable) == (3000, True)


def test_counts_add_up_and_a_run_without_hits_counts():
    pooled = pool([Estimate.from_hits(0, 100), Estimate.from_hits(6, 200)])
    assert (pooled.hits_and_trials, pooled.reliable) == ((6, 300), True)


def test_an_unreliable_run_is_never_dropped():
    pooled = pool([run([-5, -5.1], 1), run([-math.inf] * 2, 2)])
    assert (pooled.reliable, pooled.status) == (False, Status.NO_HIT)
    assert pooled.value == pytest.approx((math.exp(-5) + math.exp(-5.1)) / 4)


def test_runs_that_disagree_are_unreliable_and_span_both():
    noise = np.random.default_rng(0).normal(0, 0.1, 100)
    pooled = pool([run(noise - 5, 1), run(noise - 9, 2)])
    low, high = pooled.log_confidence_interval()
    assert pooled.status is Status.ROUTES_DISAGREE
    assert low < -9 < -5 < high


def test_repeated_seeds_and_other_questions_are_refused():
    first, second = run([-1, -2], 1, threshold=3), run([-1, -2], 2, threshold=3)
    with pytest.raises(ValueError, match="same seed"):
        pool([pool([first, second]), first])
    with pytest.raises(ValueError, match="differ in threshold: one has threshold 3, not 4"):
        pool([first, run([-1, -2], 3, threshold=4)])


def estimate(score, seed, inputs=NORMALS, budget=10_000):
    return rareevent.probability(score, inputs, 3, budget=budget, rng=seed)


def test_functions_are_told_apart_by_their_values_and_not_their_names():
    def renamed(x):
        return x[:, 0] + 0

    first = estimate(lambda x: x[:, 0], 0)
    assert rareevent.pool([first, estimate(renamed, 1, budget=60)]).reliable
    with pytest.raises(ValueError, match="another score, which gave other values"):
        rareevent.pool([first, estimate(lambda x: 1.001 * x[:, 0], 1)])


def test_named_methods_record_their_functions_too():
    def runs(factor, seed):
        score, normal = (lambda x: factor * x[:, 0]), [stats.norm()]
        model = rareevent.FeynmanKac(
            lambda n, rng: rng.normal(size=n),
            lambda k, x, rng: x,
            lambda k, _, x: -factor * x**2,
            3,
        )
        return [
            rareevent.importance_sampling(score, normal, 2, [stats.norm(2)], rng=seed),
            rareevent.sir_splitting(score, normal, [1, 2], particles=100, rng=seed),
            rareevent.feynman_kac(model, particles=100, rng=seed),
        ]

    for first, same, other in zip(runs(1, 0), runs(1, 1), runs(1.01, 2), strict=True):
        assert len(rareevent.pool([first, same]).parts) == 2
        with pytest.raises(ValueError, match="gave other values"):
            rareevent.pool([first, other])


def test_laws_are_told_apart_by_what_they_are():
    def run(counts, seed):
        law = stats.rv_histogram((counts, [0, 1, 2, 4]), density=False)()
        return estimate(lambda x: x[:, 1], seed, [law, stats.norm()])

    with pytest.raises(ValueError, match="differ in inputs"):
        rareevent.pool([run([1, 2, 1], 0), run([1, 2, 2], 1)])


def test_without_evidence_names_decide():
    rng = np.random.default_rng(0)

    def noisy(x):
        return x[:, 0] + 0.01 * rng.normal(size=len(x))

    assert rareevent.pool([estimate(noisy, 0), estimate(noisy, 1)]).reliable
    with pytest.raises(ValueError, match="differ in score"):
        rareevent.pool([estimate(noisy, 0), estimate(lambda x: noisy(x), 1)])
    old = rareevent.load(Path(__file__).parents[1] / "saved" / "format-1.rare")["probability"]
    assert rareevent.pool([old, ESTIMATORS["probability"](rng=old.provenance.seed + 1)]).reliable


def test_a_reading_pools_only_with_the_same_reading_of_another_run():
    first, second = (estimate(lambda x: x[:, 0], seed) for seed in range(2))
    assert rareevent.pool([first.exceedance(3.2), second.exceedance(3.2)]).reliable
    for other in first.exceedance(3.2), second.exceedance(3.1), second:
        with pytest.raises(ValueError, match=r"same seed|differ in reading"):
            rareevent.pool([first.exceedance(3.2), other])
    with pytest.raises(ValueError, match="one and the same"):
        rareevent.pool([Estimate.from_samples([1, 2, 4])] * 2)


def test_more_seeds_do_not_shrink_the_doubt_between_prompts():
    question = MODEL, [" the", " a", " moon", "."], lm.Entropy()
    runs = [lm.expectation(*question, max_tokens=2, samples=2_000, rng=seed) for seed in range(4)]
    assert runs[0].these_prompts.standard_error < runs[0].standard_error / 5
    for pooled in rareevent.pool(runs), rareevent.pool([rareevent.pool(runs[:2]), *runs[2:]]):
        assert pooled.standard_error == pytest.approx(runs[0].standard_error, rel=0.15)


def test_two_observables_of_one_question_do_not_pool():
    first, second = (ESTIMATORS["lm.expectation"](rng=seed) for seed in range(2))
    with pytest.raises(ValueError, match="differ in what they estimate"):
        rareevent.pool([first[0], second[2]])
