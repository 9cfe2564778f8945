import math

import joblib
import numpy as np
import pytest
from scipy import special, stats

import rareevent
from rareevent import Box, FiniteSet, HalfSpace, Interval, Status, importance_sampling
from validation.coverage.importance_sampling import cases, total
from validation.notes.claim import LARGEST_Z
from validation.notes.importance import DIE, NORMAL, first

CASES = {case.name: case for case in cases()}


def assert_right(run, log_truth):
    assert run.reliable, run
    assert abs(run.log_value - log_truth) < LARGEST_Z * run.relative_error


def test_forty_sigma_is_held_in_logs():
    run = importance_sampling(first, NORMAL, 40, [stats.norm(40)], samples=100_000, rng=0)
    assert_right(run, special.log_ndtr(-40))
    exact = rareevent.gaussian_tilt_efficiency(40).relative_error / math.sqrt(run.draws)
    assert run.relative_error == pytest.approx(exact, rel=0.05)


def test_a_good_proposal_covers():
    runs = [
        importance_sampling(first, NORMAL, 4, [stats.norm(4)], samples=1_000, rng=seed)
        for seed in range(200)
    ]
    limits = np.array([run.confidence_interval() for run in runs if run.reliable])
    # A coverage of 95% gives fewer than 177 hits once in 5,000 seeds.
    assert ((limits[:, 0] <= stats.norm.sf(4)) & (stats.norm.sf(4) <= limits[:, 1])).sum() >= 177


@pytest.mark.parametrize(
    "name",
    [
        "X >= 4; N(8, 1^2)",
        "X >= 4; N(4, 0.1^2)",
        "X >= 4; N(6, 0.3^2)",
        "X >= 1; N(0, 0.5^2)",
        "t(3) >= 20; N(20, 10^2)",
        "Cauchy >= 100; N(100, 1000^2)",
        "Exp >= 1; Exp(mean 0.25)",
        "Exp >= 1; Exp(mean 0.4)",
        "abs(X) >= 4; N(4, 1)",
        "largest of 10 >= 4; one of them shifted",
    ],
)
def test_a_treacherous_proposal_gives_no_confident_wrong_interval(name):
    case = CASES[name]
    for seed in range(5):
        run = importance_sampling(*case[1:5], rng=seed)
        low, high = run.log_confidence_interval()
        assert low <= case.log_truth <= high
        assert run.standard_error > 0


def test_only_scouts_find_a_missed_mode():
    arguments = CASES["abs(X) >= 4; N(4, 1)"][1:5]
    assert importance_sampling(*arguments, rng=0).status is Status.POOR_OVERLAP
    assert importance_sampling(*arguments, scouts=0, rng=0).reliable


def test_no_hit_gives_only_a_bound():
    run = importance_sampling(first, NORMAL, 1, [stats.norm(-9)], rng=0)
    assert (run.value, run.status, run.confidence_interval()) == (0, Status.NO_HIT, (0, 1))


def test_the_inputs_as_proposal_count_hits():
    sure = importance_sampling(first, NORMAL, -50, NORMAL, samples=1_000, rng=0)
    assert (sure.value, sure.reliable) == (1, True)
    assert sure.confidence_interval()[0] < 0.998
    never = importance_sampling(first, NORMAL, 9, NORMAL, samples=1_000, rng=0)
    assert never.status is Status.NO_HIT
    assert 1e-3 < never.confidence_interval()[1] < 1e-2


def test_the_score_sees_only_possible_rows_and_no_more_than_the_samples():
    seen = []

    def score(values):
        seen.append(values)
        return np.log(values)

    run = importance_sampling(score, [stats.lognorm(0.3)], 1, [stats.t(3, 2.5)], rng=0)
    assert_right(run, stats.norm.logsf(1 / 0.3))
    assert run.work == len(np.vstack(seen)) <= 10_000
    assert np.vstack(seen).min() > 0
    assert (run.event_samples >= math.e).all()


class Hollow(stats.rv_continuous):
    def _pdf(self, x):
        return (np.abs(x) > 1) * np.exp(1 - np.abs(x)) / 2


@pytest.mark.parametrize(
    ("law", "proposal"),
    [
        (stats.norm(), stats.expon(4)),
        (stats.norm(), stats.uniform(-100, 200)),
        (stats.norm(), stats.truncnorm(4, np.inf)),
        (stats.norm(), stats.truncate(stats.Normal(), lb=3)),
        (stats.norm(), stats.pearson3(2)),
        (stats.norm(), Hollow()()),
        (stats.norm(), stats.dlaplace(0.1)),
        (stats.poisson(2), stats.norm(9, 3)),
        (stats.poisson(2), stats.binom(50, 0.2)),
        (stats.poisson(2), stats.poisson(9, loc=-0.5)),
        (stats.poisson(2), stats.poisson(0)),
        (stats.bernoulli(0.1), stats.bernoulli(1.0)),
        (stats.uniform(0, 3), stats.rv_histogram(([1, 0, 1], [0, 1, 2, 3]), density=True)()),
        (stats.uniform(0, 3), stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=2, b=3)])),
    ],
)
def test_narrower_support_is_refused(law, proposal):
    with pytest.raises(ValueError, match="support may be narrower"):
        importance_sampling(first, [law], 4, [proposal])


@pytest.mark.parametrize("checker", [Interval(4), lambda inputs, proposal: True])
def test_a_checker_clears_narrower_support(checker):
    run = importance_sampling(first, NORMAL, 4, [stats.expon(4, 0.25)], checker=checker, rng=0)
    assert_right(run, stats.norm.logsf(4))


def test_a_checker_that_is_wrong_or_unsure_is_not_believed():
    proposal = [stats.expon(4, 0.25)]
    for checker in (Interval(3), lambda *_: None, lambda *_: False):
        with pytest.raises(ValueError, match="narrower"):
            importance_sampling(first, NORMAL, 4, proposal, checker=checker)
    with pytest.raises(ValueError, match="must hold the whole event"):
        importance_sampling(first, NORMAL, 4, proposal, checker=Interval(4.5), rng=0)
    assert not importance_sampling(
        first, NORMAL, 3.8, proposal, checker=Interval(4), rng=0
    ).reliable


def test_proven_infinite_variance_is_reported():
    run = importance_sampling(first, NORMAL, 4, [stats.norm(4, 0.6)], checker=Interval(4), rng=0)
    assert run.status is Status.INFINITE_VARIANCE
    arguments = CASES["Exp >= 1; Exp(mean 0.4)"][1:5]
    statuses = {importance_sampling(*arguments, rng=seed).status for seed in range(10)}
    assert statuses == {Status.INFINITE_VARIANCE, Status.HEAVY_TAILED_WEIGHTS}


def test_self_normalised_weights_need_no_constant_but_do_need_the_bulk():
    class Unnormalised(rareevent.Gaussian):
        def log_density(self, values):
            return super().log_density(values) + 7

    options = {"self_normalized": True, "rng": 0}
    run = importance_sampling(first, Unnormalised(0), 3, [stats.norm(1, 2)], **options)
    assert_right(run, stats.norm.logsf(3))
    assert not importance_sampling(first, NORMAL, 5, [stats.norm(5)], **options).reliable
    with pytest.raises(ValueError, match="narrower"):
        importance_sampling(first, NORMAL, 4, [stats.expon(4)], checker=Interval(4), **options)


CORRELATED = [[1, 0.5], [0.5, 1]]
TWO_STUDENTS = stats.multivariate_t([0, 0], CORRELATED, df=4)


@pytest.mark.parametrize(
    ("inputs", "proposal", "threshold", "truth"),
    [
        ([stats.Normal()], [stats.Normal(mu=4, sigma=1)], 4, stats.norm.sf(4)),
        ({"a": stats.poisson(1), "b": stats.poisson(2)}, [stats.poisson(5), stats.poisson(10)], 15,
         stats.poisson(3).sf(14)),
        (stats.multivariate_normal([0, 0], CORRELATED), [stats.norm(4, 1.3)] * 2, 8,
         stats.norm.sf(8 / 3**0.5)),
        (rareevent.GaussianCopula(NORMAL * 2, copula_correlation=0.5),
         rareevent.Gaussian([4, 4], CORRELATED), 8, stats.norm.sf(8 / 3**0.5)),
        (TWO_STUDENTS, stats.multivariate_t([9, 9], 20 * np.eye(2), df=2), 15,
         stats.t(4).sf(15 / 3**0.5)),
        ([rareevent.Gaussian([0, 0]), stats.norm()], [stats.norm(3)] * 3, 9,
         stats.norm.sf(27**0.5)),
    ],
)  # fmt: skip
def test_every_kind_of_input(inputs, proposal, threshold, truth):
    assert_right(importance_sampling(total, inputs, threshold, proposal, rng=0), math.log(truth))


@pytest.mark.parametrize(
    ("inputs", "event", "truth"),
    [
        ([stats.norm(), stats.expon()], Box([4, 1], [4.1, np.inf]), 1.10137e-5 / math.e),
        ([stats.poisson(2)], Interval(15), stats.poisson(2).sf(14)),
        (rareevent.Gaussian([0, 1], CORRELATED), HalfSpace([1, 1], 9), stats.norm.sf(8 / 3**0.5)),
        (DIE, FiniteSet([1, 3]), 0.26),
    ],
)
def test_the_ideal_proposal_has_no_error(inputs, event, truth):
    ideal = rareevent.zero_variance_proposal(inputs, event)
    run = importance_sampling(event.contains, inputs, 1, ideal, checker=event, rng=0)
    assert run.value == pytest.approx(truth, rel=1e-5)
    assert run.reliable
    assert run.relative_error < 1e-12


def test_bad_arguments_name_their_remedy():
    with pytest.raises(ValueError, match="one distribution for each input"):
        importance_sampling(first, NORMAL, 4, NORMAL * 2)
    with pytest.raises(TypeError, match=r"proposal\[0\] must be a scipy.stats distribution"):
        importance_sampling(first, NORMAL, 4, [stats.norm])
    with pytest.raises(ValueError, match="NaN"):
        importance_sampling(np.sqrt, NORMAL, 2, [stats.norm(1, 2)], rng=0)


def test_workers_and_checkpoints_change_nothing(tmp_path):
    def run(**options):
        return importance_sampling(first, NORMAL, 4, [stats.norm(4)], rng=3, **options).to_dict()

    with joblib.parallel_config(backend="threading"):
        assert run(n_jobs=2) == run(checkpoint=tmp_path / "run") == run(checkpoint=tmp_path / "run")
