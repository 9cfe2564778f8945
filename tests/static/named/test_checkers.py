import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.stats import expon, gamma, norm

from rareevent import (
    Bernoulli,
    Box,
    Categorical,
    Exponential,
    FiniteSet,
    Gamma,
    Gaussian,
    GaussianMixture,
    HalfSpace,
    Interval,
    Law,
    check_admissible,
    check_finite_variance,
)

INF, HALF = math.inf, math.sqrt(0.5)
UNIFORMS = [stats.uniform()] * 2
ORTHANT = Box([0, 0], INF)


class Opaque(Law):
    dimension = 1
    sample = log_density = None


@pytest.mark.parametrize(
    ("event", "inputs", "proposal", "answer"),
    [
        (Interval(4), norm(), expon(4), True),
        (Interval(4), norm(), expon(4.001), False),
        (Interval(4, 5), norm(), stats.uniform(4, 1), True),
        (Interval(-2, -1), expon(), stats.uniform(7, 1), True),
        (Interval(3), stats.poisson(1), stats.geom(0.5, loc=2), True),
        (Interval(2), stats.poisson(1), stats.geom(0.5, loc=2), False),
        (Box([1, -INF], INF), Gaussian([0, 0]), Exponential([1, 1]), False),
        (Box([1, 0], INF), Gaussian([0, 0]), Gamma(2, [1, 1]), True),
        (HalfSpace([1, 1], 9), Gaussian([0, 0]), [expon(), expon()], False),
        (HalfSpace([1, 0], 9), Gaussian([0, 0]), [expon(), norm()], True),
        (HalfSpace([1, 1], 1.5), UNIFORMS, [stats.uniform(0.5, 0.5)] * 2, True),
        (HalfSpace([1, 1], 1.49), UNIFORMS, [stats.uniform(0.5, 0.5)] * 2, False),
        (HalfSpace([1, 1], 1), Bernoulli([0.1, 0.1]), Bernoulli([1, 0.5]), False),
        (FiniteSet([0, 2]), Categorical([0.5, 0.5, 0]), Categorical([1, 0, 0]), True),
        (FiniteSet([1]), Categorical([0.5, 0.5]), Gaussian(1), False),
        (Interval(4), norm(), Opaque(), None),
        (Interval(4), norm(), stats.pearson3(-2), None),
    ],
)
def test_admissibility(event, inputs, proposal, answer):
    verdict = check_admissible(event, inputs, proposal)
    assert verdict.answer is answer
    assert bool(verdict) == (answer is True)


ROWS = st.lists(
    st.lists(st.integers(0, 1), min_size=3, max_size=3).filter(any), min_size=4, max_size=4
)


@given(ROWS, st.tuples(*[st.integers(-2, 2)] * 2).filter(any), st.integers(-4, 6))
def test_finite_spaces_agree_with_enumeration(rows, normal, offset):
    tables = np.array(rows) / np.sum(rows, axis=1, keepdims=True)
    inputs, proposal = Categorical(tables[:2]), Categorical(tables[2:])
    points = np.indices((3, 3)).reshape(2, -1).T.astype(float)
    missed = (inputs.log_density(points) > -INF) & (proposal.log_density(points) == -INF)
    for event in (HalfSpace(normal, offset), Box(normal, max(offset, 2))):
        expected = not (missed & event.contains(points)).any()
        assert check_admissible(event, inputs, proposal).answer is expected


def with_form(curvature, mean=(0, 0)):
    """The proposal whose integrand has this curvature, against standard normal inputs."""
    return Gaussian(mean, np.linalg.inv(2 * np.eye(2) - np.array(curvature)))


def mixture(*pairs):
    return GaussianMixture(tuple(Gaussian(*pair) for pair in pairs))


@pytest.mark.parametrize(
    ("event", "inputs", "proposal", "answer"),
    [
        (Interval(4), norm(), norm(4, 0.71), True),
        (Interval(4), norm(), norm(4, 0.70), False),
        (Interval(4, 9), norm(), norm(4, 0.1), True),
        # At half the variance, the means decide.
        (Interval(4), norm(), norm(0.1, HALF), True),
        (Interval(4), norm(), norm(0, HALF), False),
        (Interval(high=-4), norm(), norm(0.1, HALF), False),
        (HalfSpace([-2], 8), norm(), norm(-0.1, HALF), True),
        (Interval(4), norm(), expon(4, 0.01), True),
        (Interval(4), norm(), expon(5), False),
        (Interval(4), stats.t(3), norm(4, 99), False),
        (Interval(4), stats.t(3), stats.t(5.9), True),
        (Interval(4), stats.t(3), stats.t(6), False),
        (Interval(4), stats.pareto(1), stats.pareto(1.9), True),
        (Interval(4), stats.pareto(1), stats.pareto(2), False),
        (Interval(9), expon(), expon(scale=0.51), True),
        (Interval(9), expon(), expon(scale=0.5), False),
        (Interval(9), expon(), gamma(2.1, scale=0.5), True),
        (Interval(0, 1), expon(), gamma(1.9), True),
        (Interval(0, 1), expon(), gamma(2), False),
        (Interval(3), stats.binom(9, 0.1), stats.binom(9, 0.9), True),
        (Interval(3), stats.lognorm(1), stats.pareto(1), None),
        (HalfSpace([1, 1], 9), Gaussian([0, 0]), Gaussian([4, 4], [1, 0.4]), False),
        (HalfSpace([1, 0], 9), Gaussian([0, 0]), Gaussian([4, 0], [0.5, 1]), True),
        (HalfSpace([0, 1], 9), Gaussian([0, 0]), Gaussian([4, 0], [0.5, 1]), False),
        (ORTHANT, Gaussian([0, 0]), with_form([[0.5, 1], [1, 0.5]]), True),
        (ORTHANT, Gaussian([0, 0]), with_form([[0.5, -1], [-1, 0.5]]), False),
        (Box([0, -INF], INF), Gaussian([0, 0]), with_form([[0.5, 1], [1, 0.5]]), False),
        (Box([0, -INF], [1, INF]), Gaussian([0, 0]), with_form([[0.5, 1], [1, 0.5]]), True),
        (Interval(), norm(), mixture((4, 0.1), (0, 1)), True),
        (Interval(), norm(), mixture((4, 0.5), (-4, 0.5)), True),
        (Interval(), norm(), mixture((4, 0.5), (-4, 0.4)), False),
        (HalfSpace([1, 1], 9), Gaussian([0, 0]), mixture(([4, 0], 0.3), ([0, 4], 0.4)), False),
        (ORTHANT, Gaussian([0, 0]), mixture(([0, 0], [9, 0.4]), ([0, 0], [0.4, 9])), None),
        (HalfSpace([1, 1], 9), Exponential([1, 1]), Exponential([5, 0.4]), False),
        (HalfSpace([-1, -1], -1), Exponential([1, 1]), Exponential([0.1, 0.1]), True),
        (HalfSpace([1, -1], 9), Exponential([1, 1]), Exponential([9, 0.3]), True),
        (HalfSpace([1, -1], 9), Exponential([1, 1]), Exponential([9, 0.2]), False),
        (HalfSpace([1, 1], 9), Exponential([1, 1]), Gamma(3, [2, 2]), False),
    ],
)
def test_finite_variance(event, inputs, proposal, answer):
    assert check_finite_variance(event, inputs, proposal).answer is answer
