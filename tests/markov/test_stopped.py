import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, sparse, special, stats

from rareevent import brownian_grid_crossing, simulate_stopped, stopped_kernel
from validation.notes.stopping import ruin_probabilities, walk_matrix


def test_a_queue_overflows_with_its_known_probabilities():
    matrix = walk_matrix(33, 0.3)
    assert stopped_kernel(matrix, [33], [0]).hit[1] == pytest.approx(9.58748774626243e-13, 1e-13, 0)
    limited = stopped_kernel(matrix, [33], [0], max_steps=72)
    assert limited.hit[1] == pytest.approx(4.674886641941287e-13, 1e-13, 0)
    assert limited.cemetery[1] == pytest.approx(1.7528440965663295e-05, 1e-13, 0)


def test_tiny_probabilities_keep_their_digits():
    found = stopped_kernel(sparse.csr_array(walk_matrix(300, 0.1)), 300, 0).hit
    np.testing.assert_allclose(found, ruin_probabilities(300, 0.1), rtol=1e-11)


@pytest.mark.parametrize("max_steps", [None, 10**25])
def test_a_deep_well_is_left_in_the_end(max_steps):
    matrix = [[1, 0, 0, 0], [1e-20, 0, 1, 0], [0, 1, 0, 3e-20], [0, 0, 0, 1]]
    assert stopped_kernel(matrix, 3, 0, max_steps=max_steps).hit[1] == pytest.approx(0.75)


def test_paths_that_never_stop_end_in_the_cemetery():
    matrix = [[0, 0.3, 0, 0.7], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    kernel = stopped_kernel(matrix, [3])
    assert kernel.cemetery == pytest.approx([0.3, 1, 1, 0])
    assert kernel.bracket(0) == pytest.approx((0.7, 0.7))


@given(st.integers(3, 12), st.integers(0, 10**6), st.integers(0, 40))
def test_the_kernel_obeys_its_recursion(size, seed, steps):
    rng = np.random.default_rng(seed)
    matrix = rng.random((size, size)) * (rng.random((size, size)) < 0.3) + 0.1 * np.eye(size)
    matrix /= matrix.sum(axis=1, keepdims=True)

    def outcomes(max_steps):
        kernel = stopped_kernel(matrix, [0], [1], max_steps=max_steps)
        return np.column_stack([kernel.hit, kernel.returned, kernel.cemetery])

    expected = np.eye(3)[np.minimum(np.arange(size), 2)]
    for _ in range(steps):
        expected[2:] = (matrix @ expected)[2:]
    np.testing.assert_allclose(outcomes(steps), expected, atol=1e-13)
    np.testing.assert_allclose(outcomes(None), outcomes(2**60), atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(2) / 2, [0]), "row 0"),
        ((np.eye(2), [0], [0]), "in both"),
        ((np.eye(2), [2]), "indices below 2"),
        (([[0.5, 0.5]], [0]), "square"),
    ],
)
def test_malformed_chains_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        stopped_kernel(*arguments)


def test_simulation_counts_a_hit_at_the_start_and_brackets_the_truth():
    def run(start, max_steps):
        return simulate_stopped(
            lambda state, rng: state + (1 if rng.random() < 0.45 else -1),
            start,
            lambda state: state,
            6,
            returned=lambda state: state <= 0,
            max_steps=max_steps,
            samples=2_000,
            rng=0,
        )

    assert (run(6, 0).value, run(6, 0).work) == (1, 0)
    short = run(3, 5)
    low, high = short.bracket()
    assert low < short.confidence_interval()[1] < ruin_probabilities(6, 0.45)[3] < high < 1


@pytest.mark.parametrize("steps", [1, 2, 50, 400])
def test_the_grid_crossing_matches_sparre_andersen(steps):
    stays_below_zero = math.comb(2 * steps, steps) / 4**steps
    assert brownian_grid_crossing(1e-13, steps).on_grid == pytest.approx(1 - stays_below_zero, 1e-9)


def test_a_fine_grid_acts_as_a_higher_level_far_in_the_tail():
    shifted = 8 + 0.5826 / math.sqrt(1_000)  # Siegmund's correction
    found = brownian_grid_crossing(16, 1_000, horizon=4)
    assert found.on_grid == pytest.approx(2 * special.ndtr(-shifted), rel=0.02, abs=0)


def test_two_grid_steps_match_their_integral_far_in_the_tail():
    level = 20 * math.sqrt(2)
    second, _ = integrate.quad(
        lambda x: stats.norm.pdf(x) * special.ndtr(x - level), 4, 24, epsabs=0, points=[level / 2]
    )
    assert brownian_grid_crossing(20, 2).on_grid == pytest.approx(second, rel=1e-8, abs=0)
