import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import rareevent
from rareevent import GaussianCopula, StudentCopula
from rareevent.static.inputs import Inputs
from rareevent.static.marginals import Marginal

FAR = np.array([-30, -11.3, -8.5, -6.1, -2.2, 0.1, 3.3, 6.7, 8.6, 11.7, 30])


def draw(inputs, count=100_000):
    model = Inputs(inputs)
    return model.values(np.random.default_rng(0).standard_normal((count, model.dimension)))


@pytest.mark.parametrize(
    "law",
    [
        stats.norm(1, 2),
        stats.lognorm(0.5, scale=3),
        stats.expon(),
        stats.gamma(2.5, scale=3),
        stats.t(3, 1, 2),
        stats.gumbel_r(),
        stats.weibull_min(c=1.5),
        stats.exponnorm(1.0),  # has no quantile formula
        stats.Normal(mu=1, sigma=2),
        stats.exp(stats.Normal()),
        stats.Mixture([stats.Normal(), stats.Normal(mu=3)]),
    ],
)
def test_both_far_tails_are_accurate(law):
    values, marginal = Inputs([law]).values(FAR[:, None])[:, 0], Marginal(law)
    log_tails = np.where(FAR < 0, marginal.log_below(values), marginal.log_above(values))
    np.testing.assert_allclose(log_tails, special.log_ndtr(-np.abs(FAR)), rtol=1e-7)


def test_a_quantile_function_that_stalls_is_not_believed():
    class Stalling(stats.rv_continuous):
        def _cdf(self, x):
            return -np.expm1(-x)

        def _sf(self, x):
            return np.exp(-x)

        def _ppf(self, q):
            return -np.log1p(-q)

    value = Inputs([Stalling(a=0)()]).values(np.array([[10.0]]))
    assert value.item() == pytest.approx(-special.log_ndtr(-10.0))


@pytest.mark.parametrize(
    "law", [stats.poisson(3), stats.bernoulli(1e-3), stats.geom(0.01, loc=2), stats.binom(90, 0.2)]
)
def test_discrete_values_change_at_the_right_scores(law):
    values = Inputs([law]).values(FAR[5:, None])[:, 0]
    tails = special.ndtr(-FAR[5:])
    assert (law.sf(values) <= tails).all()
    assert (law.sf(values - 1) > tails).all()


def test_listed_values_and_newer_discrete_classes():
    listed = stats.rv_discrete(values=([0.5, 2], [0.3, 0.7]))
    values = draw([listed, stats.Binomial(n=10, p=0.3)])
    assert set(values[:, 0]) == {0.5, 2}
    np.testing.assert_allclose(values.mean(axis=0), [1.55, 3], rtol=0.01)


BOUNDED = Inputs([stats.beta(0.5, 3), stats.uniform(-1, 2), stats.pareto(2)])


@given(st.lists(st.floats(-11.9, 11.9), min_size=2, max_size=20))
def test_values_rise_with_the_score_and_stay_in_the_support(scores):
    values = BOUNDED.values(np.sort(scores)[:, None].repeat(3, axis=1))
    assert (np.diff(values, axis=0) >= -1e-12 * np.abs(values[1:])).all()
    assert ((values >= [0, -1, 1]) & (values <= [1, 1, np.inf])).all()


def test_the_argument_says_which_correlation():
    pair = [stats.lognorm(1)] * 2
    pearson = np.expm1(0.5) / np.expm1(1)  # 0.378
    assert GaussianCopula(pair, pearson=pearson).copula_correlation[0, 1] == pytest.approx(0.5)
    values = draw(GaussianCopula(pair, copula_correlation=0.5))
    assert np.corrcoef(np.log(values).T)[0, 1] == pytest.approx(0.5, abs=0.01)
    values = draw(GaussianCopula(pair, spearman=0.5))
    assert stats.spearmanr(values).statistic == pytest.approx(0.5, abs=0.008)
    with pytest.raises(ValueError, match=r"-0\.368"):
        GaussianCopula(pair, pearson=-0.4)
    with pytest.raises(TypeError, match="which correlation"):
        GaussianCopula(pair)


def test_a_student_copula_keeps_its_marginals_and_kendalls_tau():
    values = draw(StudentCopula([stats.expon(), stats.uniform()], 3, kendall=0.4), 20_000)
    assert stats.kendalltau(*values.T).statistic == pytest.approx(0.4, abs=0.015)
    assert stats.kstest(values[:, 0], "expon").pvalue > 1e-3


@pytest.mark.parametrize(
    ("inputs", "truth"),
    [
        (stats.multivariate_normal([1, 0], [[4, 1], [1, 3]]), stats.norm.sf(15, 1, 3)),
        (stats.multivariate_t([1, 0], [[4, 1], [1, 3]], df=20), stats.t.sf(15, 20, 1, 3)),
        (stats.multivariate_normal([0, 0], [[1, 1], [1, 1]], True), stats.norm.sf(7.5)),
    ],
)
def test_tails_of_dependent_sums(inputs, truth):
    result = rareevent.probability(lambda x: x.sum(axis=1), inputs, 15, budget=10_000, rng=1)
    low, high = result.confidence_interval(0.999)
    assert low < truth < high < 1.2 * low


def test_names_come_from_dicts_and_copulas():
    loads = GaussianCopula({"wind": stats.expon(), "snow": stats.expon()}, kendall=0.2)
    inputs = {"steel": stats.norm(), "loads": loads, "soil": stats.multivariate_normal([0, 0])}
    assert Inputs(inputs).names == ("steel", "wind", "snow", "soil[0]", "soil[1]")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Inputs([]), "1 to 10,000 inputs"),
        (lambda: Inputs([stats.norm()] * 10_001), "1 to 10,000 inputs"),
        (lambda: Inputs([stats.gamma]), "parameters given"),
        (lambda: Inputs([stats.norm(0, -1)]), "invalid parameters"),
        (lambda: Inputs([stats.norm([0, 1])]), "array parameters"),
        (lambda: Inputs([stats.norm()] * 2, ["a", "a"]), "distinct names"),
        (lambda: GaussianCopula([stats.norm()] * 3, spearman=-0.9), "contradict"),
        (lambda: GaussianCopula([stats.cauchy()] * 2, pearson=0.1), "no finite variance"),
        (lambda: GaussianCopula([stats.poisson(1)] * 2, kendall=0.1), "continuous"),
    ],
)
def test_bad_inputs_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
