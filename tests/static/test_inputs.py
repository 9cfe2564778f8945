import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import rareevent
from rareevent import GaussianCopula, StudentCopula
from rareevent.static.inputs.joint import Inputs
from rareevent.static.inputs.moments import from_moments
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
        (lambda: Inputs([1.0, 2.0]), "every input is a constant"),
        (lambda: Inputs([np.array([1, np.nan])]), "missing"),
        (lambda: Inputs([np.ma.masked_less([1, 2], 2)]), "missing"),
        (lambda: Inputs({"a": stats.norm()}).bind(lambda a, b: a), "no input named .b."),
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


OBSERVED = pd.DataFrame(
    np.random.default_rng(0).normal(size=(37, 3)).round(1) @ np.triu(np.ones((3, 3))),
    columns=["wave", "wind", "tide"],
)


@pytest.mark.parametrize(
    "inputs",
    [
        [stats.gumbel_r(3, 2), stats.poisson(3), stats.bernoulli(1e-9), stats.uniform(), 4.5],
        [np.array([3.0, 1, 1, 7]), stats.rv_histogram(([1, 3], [0, 1, 2])), stats.Normal()],
        GaussianCopula([stats.expon(), stats.poisson(2)], copula_correlation=0.7),
        GaussianCopula([stats.expon(), stats.norm()], copula_correlation=1),
        [StudentCopula([stats.expon(), stats.norm()], 3, kendall=0.4)] * 2,
        [stats.norm(), OBSERVED],
    ],
)
def test_values_map_back_to_points_that_give_them(inputs):
    model = Inputs(inputs)
    values = model.values(2 * np.random.default_rng(1).standard_normal((300, model.dimension)))
    np.testing.assert_allclose(model.values(model.points(values)), values, rtol=1e-6, atol=1e-7)


def test_values_that_the_laws_cannot_give_have_no_point():
    model = Inputs([stats.expon(), stats.poisson(3), 2.0])
    points = model.points(np.array([[1, 1, 2], [-1, 1, 2], [1, 1.5, 2], [1, 1, 3]]))
    assert np.isnan(points).all(axis=1).tolist() == [False, True, True, True]


def test_observed_rows_are_drawn_whole_and_evenly():
    assert Inputs(OBSERVED).names == ("wave", "wind", "tide")
    rows, counts = np.unique(draw(OBSERVED), axis=0, return_counts=True)
    np.testing.assert_array_equal(rows, np.unique(OBSERVED, axis=0))
    assert stats.chisquare(counts).pvalue > 1e-3


def test_a_labelled_correlation_is_matched_by_name():
    matrix = pd.DataFrame([[1, 0, 0], [0, 1, 0.8], [0, 0.8, 1]], list("cab"), list("cab"))
    laws = dict.fromkeys("abc", stats.norm())
    for marginals, labelled in [(laws, matrix), (pd.Series(laws), matrix.loc[list("bca")])]:
        copula = GaussianCopula(marginals, copula_correlation=labelled)
        assert copula.copula_correlation[0].tolist() == [1, 0.8, 0]
    unnamed = GaussianCopula([stats.norm()] * 3, copula_correlation=matrix)
    assert Inputs(unnamed).names == ("c", "a", "b")
    with pytest.raises(ValueError, match="another order"):
        Inputs(unnamed, names=list("abc"))
    with pytest.raises(ValueError, match="labelled"):
        GaussianCopula(dict.fromkeys("abd", stats.norm()), pearson=matrix)


@pytest.mark.parametrize(
    "family", ["normal", "lognormal", "gumbel", "weibull", "frechet", "gamma", stats.uniform]
)
@pytest.mark.parametrize("cov", [0.002, 0.15, 2.0])
def test_laws_have_the_moments_that_were_asked_for(family, cov):
    law = from_moments(family, 50, cov=cov)
    assert (law.mean(), law.std()) == pytest.approx((50, 50 * cov), rel=1e-6)


def test_moments_with_ends_and_fixed_shapes():
    for law in (
        from_moments("beta", 5, 2, lower=1, upper=12),
        from_moments("weibull", 5, 2, lower=1),
        from_moments("t", 5, 2, df=4),
    ):
        assert (law.mean(), law.std()) == pytest.approx((5, 2))
    with pytest.raises(ValueError, match="also give"):
        from_moments("t", 5, 2)


@pytest.mark.parametrize(
    "score",
    [
        lambda x: x["load"] - x["strength"],
        lambda x: x.T[1] - x[..., 0],
        lambda load, strength: load - strength,
        lambda load, strength=0, factor=1: factor * load - strength,
        lambda **inputs: inputs["load"] - inputs["strength"],
    ],
)
def test_a_score_may_read_its_inputs_by_name(score):
    bound = Inputs({"strength": stats.norm(), "load": stats.norm()}).bind(score)
    assert bound(np.array([[1.0, 5.0], [2.0, 3.0]])).tolist() == [4, 1]
    assert bound(np.array([1.0, 5.0])) == 4
