"""Each interval is taken at 99.99%, so that a right build fails a seed about once in 100."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats

import rareevent
from rareevent import GaussianCopula, from_moments, probability

NORMAL = stats.norm()
ROD = {"load": stats.norm(10, 2), "strength": stats.norm(20, 1.5)}
BUDGETS = pytest.mark.parametrize("budget", [60, 30_000])


def overload(load, strength):
    return load - strength


@cache
def rod(budget):
    return probability(overload, ROD, 0, budget=budget, rng=0)


def assert_holds(estimate, truth, within):
    low, high = estimate.confidence_interval(0.9999)
    assert estimate.reliable
    assert low <= truth <= high
    assert estimate.standard_error < within * abs(truth)


def assert_derivatives(result, name, law_at, values, exact, within, **options):
    rows = result.sensitivities(**options)
    for parameter, value in values.items():
        ends = [exact(law_at(**values | {parameter: value * (1 + h)})) for h in (-1e-4, 1e-4)]
        derivative = (ends[1] - ends[0]) / (2e-4 * value)
        assert_holds(rows[name, parameter].derivative, derivative, within)
        assert_holds(rows[name, parameter].elasticity, derivative * value / np.mean(ends), within)


def failure_with(load):
    """P(load >= strength)."""
    return integrate.quad(lambda s: ROD["strength"].pdf(s) * load.sf(s), 5, 30, epsabs=0)[0]


@BUDGETS
def test_sensitivities_to_means_and_spreads(budget):
    def law_at(**moments):
        return from_moments("normal", **moments)

    assert_derivatives(rod(budget), "load", law_at, {"mean": 10, "std": 2}, failure_with, 0.03)


@pytest.mark.parametrize("family", ["lognormal", "gumbel", "uniform"])
def test_sensitivities_of_skewed_laws_and_of_one_whose_ends_move(family):
    def law_at(**moments):
        return from_moments(family, **moments)

    moments = {"mean": 12, "std": 1.5}
    result = probability(overload, ROD | {"load": law_at(**moments)}, 0, budget=30_000, rng=0)
    assert_derivatives(result, "load", law_at, moments, failure_with, 0.1)


def test_sensitivities_to_own_parameters():
    result = probability(overload, ROD | {"load": stats.poisson(6)}, 0, budget=30_000, rng=0)

    def exact(law):
        return law.pmf(np.arange(60)) @ ROD["strength"].cdf(np.arange(60))

    assert_derivatives(result, "load", stats.poisson, {"mu": 6}, exact, 0.05)
    assert result.sensitivities(own_parameters=True)["strength", "scale"].value == 1.5
    assert_holds(result.fragility("load", [19]).estimates[0], ROD["strength"].cdf(19), 0.1)


def test_a_moving_end_of_infinite_density_is_refused():
    inputs = ROD | {"load": stats.beta(2, 0.5, 5, 10)}
    rows = probability(overload, inputs, 0, budget=10_000, rng=0).sensitivities(own_parameters=True)
    assert rows["load", "a"].derivative.reliable
    assert not rows["load", "scale"].derivative.reliable
    assert "UNRELIABLE" in rows.summary()


def test_a_marginal_changes_under_its_copula():
    def joined(load):
        return GaussianCopula(ROD | {"load": load}, copula_correlation=0.4)

    def exact(load):
        return NORMAL.sf((20 - load.mean()) / (load.var() + 2.25 - 1.2 * load.std()) ** 0.5)

    result = probability(overload, joined(ROD["load"]), 0, budget=30_000, rng=0)
    assert_derivatives(
        result, "load", stats.norm, {"loc": 10, "scale": 2}, exact, 0.03, own_parameters=True
    )
    other = stats.norm(10.5, 1.9)
    assert_holds(result.probability_under({"load": other}), exact(other), 0.05)


@BUDGETS
def test_other_laws(budget, tmp_path):
    rareevent.save(rod(budget), tmp_path / "rod")
    result = rareevent.load(tmp_path / "rod")
    for law in (stats.norm(11, 2), from_moments("gamma", 10, 1.8)):
        assert_holds(result.probability_under({"load": law}), failure_with(law), 0.05)
    for law in (stats.norm(-5, 2), stats.norm(10, 9), stats.norm(30, 1)):
        assert not result.probability_under({"load": law}).reliable


def test_a_wider_support_is_refused_and_an_unnamed_law_is_asked_for():
    inputs = ROD | {"load": stats.rv_histogram(([1, 0, 1], [10, 12, 14, 16]))}
    result = probability(overload, inputs, 0, budget=10_000, rng=0)
    with pytest.raises(ValueError, match="inputs="):
        result.probability_under({"load": stats.uniform(14, 2)})
    under = result.probability_under({"load": stats.uniform(14, 2)}, inputs=inputs)
    assert_holds(under, failure_with(stats.uniform(14, 2)), 0.1)
    for law in (stats.uniform(14, 3), stats.uniform(10, 6)):
        with pytest.raises(ValueError, match="never does"):
            result.probability_under({"load": law}, inputs=inputs)


@BUDGETS
def test_fragility(budget):
    curve = rod(budget).fragility("load")
    assert len(curve.levels) > 15
    for level, estimate in zip(curve.levels, curve.estimates, strict=True):
        assert_holds(estimate, ROD["strength"].cdf(level), 0.4)
    assert not rod(budget).fragility("load", [5, 40]).reliable.any()
