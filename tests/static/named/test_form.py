import numpy as np
import pytest
from scipy import optimize, stats

import rareevent
from rareevent import ApproximationError, Event, GaussianCopula, form, from_moments, sorm

NORMALS = [stats.norm()] * 3
ROD = {"load": from_moments("gumbel", 40, cov=0.15), "area": 2.0, "strength": stats.norm(40, 3)}


def paraboloid(x):
    return x[:, 0] - 0.1 * (x[:, 1] + x[:, 2]) ** 2 / 2 + 0.05 * (x[:, 1] - x[:, 2]) ** 2 / 2


def utilisation(load, area, strength):
    return load / area / strength


def slopes(load, area, strength):
    share = utilisation(load, area, strength)
    return {"strength": -share / strength, "load": share / load, "area": -share / area}


def test_a_plane_in_correlated_normals_is_exact():
    inputs = GaussianCopula([stats.norm(1, 2), stats.norm(0, 1)], pearson=0.5)
    result = form(lambda x: x.sum(axis=1), inputs, 12)
    assert result.probability == pytest.approx(stats.norm.sf(12, 1, 7**0.5))
    np.testing.assert_allclose(result.design_point, [1 + 55 / 7, 22 / 7], rtol=1e-6)
    assert result.calls == 6


def test_the_design_point_is_that_of_an_independent_search():
    def load_score(strength_score):
        return stats.norm.isf(ROD["load"].sf(2 * (40 + 3 * strength_score)))

    best = optimize.minimize_scalar(lambda z: np.hypot(z, load_score(z)), (-3, 0))
    result = form(utilisation, ROD, 1, vectorized=False)
    np.testing.assert_allclose(result.normal_point, [load_score(best.x), 0, best.x], atol=1e-4)
    assert result.importance["strength"] == pytest.approx((best.x / best.fun) ** 2, abs=1e-4)
    assert len(result.evaluations) == result.calls


def test_curvatures_and_formulas():
    result = sorm(paraboloid, NORMALS, 3)
    np.testing.assert_allclose(result.curvatures, [-0.1, 0.2], atol=1e-5)
    assert result.probability == pytest.approx(stats.norm.sf(3) / (0.7 * 1.6) ** 0.5, rel=1e-4)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    tails = stats.norm.sf(3 + 0.1 * nodes**2 - 0.05 * nodes[:, None] ** 2)
    exact = weights @ tails @ weights / (2 * np.pi)
    assert result.probabilities["Tvedt"] == pytest.approx(exact, rel=0.005)
    assert sorm(paraboloid, NORMALS, 3, tail="lower").probability == pytest.approx(
        1 - result.probability, abs=1e-8
    )


def test_a_gradient_saves_calls_and_a_wrong_one_is_refused():
    plain, helped = sorm(utilisation, ROD, 1), sorm(utilisation, ROD, 1, gradient=slopes)
    assert helped.probability == pytest.approx(plain.probability, rel=1e-3)
    assert helped.calls < plain.calls / 2
    with pytest.raises(ApproximationError, match="not that of the score"):
        form(utilisation, ROD, 1, gradient=lambda x: np.array([[0.0125, 0, -0.05]]))


def test_a_score_with_few_digits_or_no_slope_at_the_medians():
    exact = form(utilisation, ROD, 1).reliability_index
    rounded = form(lambda **x: utilisation(**x).round(5), ROD, 1)
    assert rounded.reliability_index == pytest.approx(exact, abs=2e-3)
    product = form(lambda x: x[:, 0] * x[:, 1], NORMALS[:2], 3)
    assert product.reliability_index == pytest.approx(6**0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("score", "inputs", "message"),
    [
        (paraboloid, [*NORMALS[:2], stats.poisson(1)], "continuous"),
        (Event(paraboloid, at_least=3), NORMALS, "system"),
        (lambda x: 5.0 * (x[:, 0] > 3), NORMALS, "no slope"),
        (lambda x: np.tanh(x[:, 0]), NORMALS, "no design point"),
        (lambda x: x[:, 0] + x[:, 1] ** 2 * (np.abs(x[:, 1]) > 1e-3), NORMALS, "bends too much"),
    ],
)
def test_they_fail_clearly_where_they_do_not_apply(score, inputs, message):
    with pytest.raises(ApproximationError, match=message):
        sorm(score, inputs, 3)


def test_an_approximation_is_no_estimate_and_can_be_saved(tmp_path):
    result = form(utilisation, ROD, 1)
    assert not isinstance(result, rareevent.Estimate)
    assert "no error bar" in result.summary()
    rareevent.save(result, tmp_path / "form")
    assert rareevent.load(tmp_path / "form").to_dict() == result.to_dict()


def test_sorm_resumes_from_a_checkpoint(tmp_path):
    calls = []

    def score(x):
        calls.append(len(x))
        return paraboloid(x + 0.3)

    first = sorm(score, NORMALS, 3, checkpoint=tmp_path / "calls")
    second = sorm(score, NORMALS, 3, checkpoint=tmp_path / "calls")
    assert second.probability == first.probability
    assert len(rareevent.load_evaluations(tmp_path / "calls")) == first.calls
