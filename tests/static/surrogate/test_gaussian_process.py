import numpy as np
import pytest
from scipy import optimize

from rareevent.static.surrogate.gaussian_process import GaussianProcess, Kernel
from rareevent.static.surrogate.transforms import Transform

RNG = np.random.default_rng(0)
POINTS, FRESH = RNG.normal(size=(40, 3)), RNG.normal(size=(200, 3))
IDENTITY = Transform(np.zeros(1))


@pytest.mark.parametrize("is_analytic", [False, True])
def test_the_gradient_is_that_of_the_cost(is_analytic):
    margins = np.sin(POINTS @ [[1.0, 0.2], [0.5, -1], [0, 0.3]])

    def process(numbers):
        kernel = Kernel(numbers[:3], numbers[3:8], 0.05 * numbers[None, 8:], is_analytic)
        return GaussianProcess(POINTS, margins, kernel, Transform(np.zeros(2)))

    numbers = np.array([0.5, 1, 2, 0, -1, -3, -4, -5, 4, -2, 1])
    expected = optimize.approx_fprime(numbers, lambda each: process(each).cost, 1e-6)
    np.testing.assert_allclose(process(numbers)._kernel_gradient(), expected, atol=1e-3)


def test_likelihood_finds_the_scale_on_which_a_response_is_linear():
    def margin(points):
        return 2 - np.exp(points @ [[0.5], [0.3], [-0.2]])

    start = GaussianProcess(POINTS, margin(POINTS), Kernel.initial(3), IDENTITY)
    process = start.tuned(100, bend=True)
    assert process.transform.curvature == pytest.approx(-0.5, rel=0.01)
    predicted = process.transform.inverse(process.predict(FRESH)[0])
    np.testing.assert_allclose(predicted, margin(FRESH), atol=0.01)
