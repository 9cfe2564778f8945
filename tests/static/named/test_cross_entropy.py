import math

import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import (
    Bernoulli,
    Categorical,
    Exponential,
    Gamma,
    Gaussian,
    GaussianMixture,
    Interval,
    Status,
    cross_entropy,
    finite_cross_entropy,
)
from validation.coverage.importance_sampling import total
from validation.notes.claim import LARGEST_Z
from validation.notes.importance import NORMAL, first


def shifted(mean, unused=0):
    return [stats.norm(mean)]


def from_here_up(low):
    return [stats.expon(low)]


def test_the_score_is_the_unweighted_log_density_of_the_pilots_hits():
    seen = []

    def score(values):
        seen.append(values[:, 0])
        return values

    choice = finite_cross_entropy(score, NORMAL, 4, shifted, [6, 4, 5], 6, pilot_samples=500, rng=0)
    hits = seen[0][seen[0] >= 4]
    expected = [stats.norm(mean).logpdf(hits).sum() for mean in (4, 5, 6)]
    assert choice.candidate_scores == pytest.approx(expected)
    assert choice.parameter == (6,)  # a likelihood ratio would have chosen 4
    assert choice.work == sum(map(len, seen)) == 10_500
    assert not np.isin(hits, np.concatenate(seen[1:])).any()


def test_ties_go_to_the_lexicographically_least():
    candidates = [(4, 7), (4, -1), (2, -9), (4, 3)]
    assert finite_cross_entropy(first, NORMAL, 4, shifted, candidates, 4, rng=0).parameter == (
        4,
        -1,
    )


@pytest.mark.parametrize(
    ("family", "candidates", "initial", "checker", "status"),
    [
        (shifted, [-3, 4], -3, None, Status.PILOT_NO_HIT),
        (from_here_up, [5, 6], 4, None, Status.NO_FINITE_MAXIMIZER),
        (from_here_up, [4, 5], 5, Interval(4), Status.INADMISSIBLE_PRODUCTION_PROPOSAL),
        (from_here_up, [4, 5], 4, None, Status.INADMISSIBLE_PRODUCTION_PROPOSAL),
        (shifted, [4], 4, lambda *_: None, Status.INADMISSIBLE_PRODUCTION_PROPOSAL),
        (from_here_up, [4, 5], 4, Interval(4), Status.SUCCESS),
    ],
)
def test_only_success_gives_an_estimate(family, candidates, initial, checker, status):
    choice = finite_cross_entropy(
        first, NORMAL, 4, family, candidates, initial, checker=checker, rng=0
    )
    assert choice.status is status
    assert (choice.estimate is None) == (status is not Status.SUCCESS) == (choice.work == 1_000)


DICE = Categorical(np.full((10, 6), 1 / 6))


@pytest.mark.parametrize(
    ("score", "inputs", "threshold", "family", "log_truth"),
    [
        (total, NORMAL * 10, 20, Gaussian(np.zeros(10)), stats.norm.logsf(20 / 10**0.5)),
        (first, NORMAL, 40, Gaussian(0), -804.608),
        (
            lambda x: np.abs(x).max(axis=1),
            NORMAL * 2,
            5,
            GaussianMixture.of(Gaussian([0, 0]), 6),
            math.log(4 * stats.norm.sf(5)),
        ),
        (total, [stats.expon()] * 5, 40, Exponential(np.ones(5)), stats.gamma(5).logsf(40)),
        (total, [stats.gamma(2)] * 3, 40, Gamma(2, np.ones(3)), stats.gamma(6).logsf(40)),
        (
            lambda x: -total(x),
            [stats.gamma(2)] * 3,
            -0.1,
            Gamma(2, np.ones(3)),
            stats.gamma(6).logcdf(0.1),
        ),
        (
            total,
            [stats.bernoulli(0.1)] * 20,
            15,
            Bernoulli(np.full(20, 0.1)),
            stats.binom(20, 0.1).logsf(14),
        ),
        (total, DICE, 48, DICE, math.log(66 / 6**10)),
    ],
)
def test_every_family_reaches_its_event(score, inputs, threshold, family, log_truth, tmp_path):
    run = cross_entropy(score, inputs, threshold, family, rng=0)
    assert run.reliable
    assert abs(run.log_value - log_truth) < LARGEST_Z * run.relative_error < 0.35
    rareevent.save(run, tmp_path / "run")
    proposal = rareevent.load(tmp_path / "run").proposal
    again = rareevent.importance_sampling(score, inputs, threshold, proposal, rng=1)
    assert abs(again.log_value - log_truth) < LARGEST_Z * again.relative_error < 0.35


def test_the_fit_is_weighted_by_the_likelihood_ratio():
    run = cross_entropy(first, NORMAL, 4, Gaussian(4), rng=0)
    assert run.proposal.mean == pytest.approx(stats.truncnorm(4, np.inf).mean(), abs=0.05)


def test_a_gamma_fit_is_the_maximum_likelihood_one():
    rng = np.random.default_rng(0)
    values = rng.gamma(0.3, 2, (500, 1))
    shape, _, scale = stats.gamma.fit(values, floc=0)
    fitted = Gamma(9, 1).fit(values, np.full(500, 1 / 500), rng)
    assert (fitted.shape[0], fitted.scale[0]) == pytest.approx((shape, scale))


def test_an_impossible_event_ends_and_says_so():
    run = cross_entropy(lambda x: np.minimum(x, 2), NORMAL, 3, Gaussian(0), rng=0)
    assert (run.value, run.status) == (0, Status.LEVEL_NOT_REACHED)
    assert run.work < 30_000


@pytest.mark.parametrize(
    "build",
    [
        lambda: Gaussian([0, 0], [[1, 2], [2, 1]]),
        lambda: Gaussian([0, 0], [1, 1, 1]),
        lambda: GaussianMixture((Gaussian(0), Gaussian([0, 0]))),
        lambda: Exponential([1, 0]),
        lambda: Categorical([0.5, 0.6]),
        lambda: Bernoulli(1.5),
    ],
)
def test_invalid_members_are_refused(build):
    with pytest.raises(ValueError, match=r"must|needs"):
        build()
