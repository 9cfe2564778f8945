import dataclasses

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import Event, Maximum, probability
from rareevent.static.inputs.joint import Inputs
from rareevent.static.surrogate import Responses, learn
from rareevent.static.surrogate.audit import audit
from rareevent.static.surrogate.pool import even_pool
from validation.problems.static import PROBLEMS

NORMAL = stats.norm()
BY_NAME = {problem.name: problem for problem in PROBLEMS}


def assert_holds(estimate, truth, within):
    """Fails a right estimate about once in 1,000 runs."""
    low, high = estimate.confidence_interval(0.999)
    assert estimate.reliable
    assert low <= truth <= high
    assert estimate.value == pytest.approx(truth, rel=within)


def plane(x):
    return x.sum(axis=1) / x.shape[1] ** 0.5


def test_the_audit_removes_the_bias_of_a_wrong_surrogate():
    """A z-test on 150 audits, with a false alarm in 10,000, which the surrogate alone fails."""
    rng, truth = np.random.default_rng(0), NORMAL.sf(3.2)
    taught = Responses(lambda u: u[:, :1] + 0.15 * abs(u[:, 1:]), np.array([3.0]), np.ravel, 3.0)
    pilot = learn(taught, Inputs([NORMAL] * 2), np.empty((0, 2)), np.empty((0, 1)), 40, None, rng)
    surrogate = pilot.learned.surrogate
    surrogate.question = dataclasses.replace(taught, evaluate=lambda u: u[:, :1] - 0.2)
    pools = [even_pool(surrogate, pilot.learned.proposal, 2_000, rng) for _ in range(150)]
    estimates = [audit(surrogate, pool, 1.2, 60, rng).exceedance(3.0) for pool in pools]
    assert stats.ttest_1samp([each.value for each in estimates], truth).pvalue > 1e-4
    assert stats.ttest_1samp([pool.probability for pool in pools], truth).pvalue < 1e-20
    limits = np.array([each.confidence_interval() for each in estimates])
    assert np.mean((limits[:, 0] <= truth) & (truth <= limits[:, 1])) > 0.85


@pytest.mark.parametrize(("name", "budget"), [("rp8", 30), ("oscillator", 100), ("rp54", 60)])
def test_smooth_problems_within_their_budget(name, budget):
    problem, sizes = BY_NAME[name], []

    def score(x):
        sizes.append(len(x))
        return problem.score(x)

    result = probability(score, problem.inputs, problem.threshold, budget=budget, rng=0)
    assert_holds(result, problem.probability, 0.08)
    assert result.method == "surrogate"
    assert result.work == sum(sizes) <= budget


def test_modes_quantiles_and_importance_come_from_the_same_run(tmp_path):
    inputs = {"a": NORMAL, "b": NORMAL, "idle": NORMAL, "fixed": 1.0}
    result = probability(
        lambda a, b, fixed: (0.6 * a + 0.8 * b) ** 2 * fixed, inputs, 16, budget=80, rng=0
    )
    assert_holds(result, 2 * NORMAL.sf(4), 0.03)
    assert_holds(result.quantile(1e-3), NORMAL.isf(5e-4) ** 2, 0.02)
    assert_holds(result.expected_shortfall(), 1 + 4 * NORMAL.pdf(4) / NORMAL.sf(4), 0.01)
    assert_holds(result.importance["b"], 0.64, 0.05)
    assert len(result.modes) == 2
    for mode in result.modes:
        assert_holds(mode.share, 0.5, 0.05)
        np.testing.assert_allclose(np.abs(mode.point), [2.4, 3.2, 0, 1], atol=0.02)
    rareevent.save(result, tmp_path / "result")
    assert rareevent.load(tmp_path / "result").exceedance(12).value == result.exceedance(12).value


def test_each_member_of_a_system_has_its_own_surrogate():
    def member(column):
        return Event(
            lambda x: 10.0**column * np.exp(x[:, column] / 3), at_least=10.0**column * np.e
        )

    result = probability(
        member(0) & member(1) | member(2) & member(3), [NORMAL] * 4, budget=50, rng=0
    )
    assert_holds(result, 2 * NORMAL.sf(3) ** 2, 0.05)


def test_a_maximum_of_many_responses():
    result = probability(Maximum(lambda x: np.hstack([x, -x])), [NORMAL] * 8, 4.5, budget=50, rng=0)
    assert_holds(result, 16 * NORMAL.sf(4.5), 0.05)


def test_a_copula_and_the_lower_tail():
    inputs = rareevent.GaussianCopula([stats.lognorm(0.3)] * 3, copula_correlation=0.5)
    result = probability(lambda x: x.prod(axis=1), inputs, 0.05, tail="lower", budget=40, rng=0)
    assert_holds(result, NORMAL.cdf(np.log(0.05) / 0.3 / 6**0.5), 0.03)
    assert (result.samples.scores[result.samples.weights > 0] <= 0.05).all()


@pytest.mark.parametrize("policy", ["hit", "miss"])
def test_the_region_where_runs_fail_is_learned(policy):
    def score(x):
        return np.where(x[:, 1] > 3, np.nan, x[:, 0])

    result = probability(score, [NORMAL] * 2, 3, on_failure=policy, budget=150, rng=0)
    assert_holds(result, NORMAL.sf(3) * (2 if policy == "hit" else 1), 0.25)
    assert result.failed_runs


def test_mild_noise():
    noise = np.random.default_rng(1)
    result = probability(
        lambda x: plane(x) + noise.normal(0, 0.02, len(x)), [NORMAL] * 4, 4, budget=100, rng=0
    )
    assert_holds(result, NORMAL.sf(4 / np.hypot(1, 0.02)), 0.15)


def test_a_wanted_error_stops_the_run_early():
    result = probability(plane, [NORMAL] * 3, 4, budget=600, relative_error=0.05, rng=0)
    assert_holds(result, NORMAL.sf(4), 0.05)
    assert result.work < 80


@pytest.mark.parametrize("score", [lambda x: np.tanh(x[:, 0]), lambda x: 0 * x[:, 0]])
def test_an_event_that_no_call_reaches_is_unreliable(score):
    result = probability(score, [NORMAL] * 2, 2, budget=40, rng=0)
    assert not result.reliable
    assert result.value == 0


def test_a_run_resumes_to_the_same_result(tmp_path):
    calls, options = [], {"budget": 40, "rng": 0, "vectorized": False}

    def score(x, crash_at=None):
        calls.append(x)
        if len(calls) == crash_at:
            raise KeyboardInterrupt
        return x[0] + np.sin(x[1])

    whole = probability(score, [NORMAL] * 2, 4, **options)
    options["checkpoint"], score.__defaults__ = tmp_path / "calls", (70,)
    with pytest.raises(KeyboardInterrupt):
        probability(score, [NORMAL] * 2, 4, **options)
    assert probability(score, [NORMAL] * 2, 4, **options).value == whole.value
    assert len(rareevent.load_evaluations(tmp_path / "calls")) == 40
