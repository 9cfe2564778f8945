import numpy as np
import pytest
from scipy import stats

from rareevent.randomness.standard_library import as_random
from rareevent.simulation.layout import MOST_COLUMNS, Layout
from rareevent.simulation.problem import SimulationProblem


def test_a_changed_branch_does_not_shift_later_draws(pose):
    def simulate(rng):
        if rng.normal() > 0:
            rng.random(3)
        return rng.normal()

    problem = pose(simulate, 3)
    assert sorted(problem.layout.lengths) == [1, 1, 3]
    point = np.arange(1.0, 7.0)
    other = point * [-1, 1, 1, 1, 1, 1]
    first, second = problem.scores(np.array([point, other]))
    assert first == second


def test_a_site_is_the_users_call_however_the_draw_is_passed_on(pose):
    def simulate(rng):
        def wait(mean):
            return as_random(rng).expovariate(1 / mean)

        total = stats.norm.rvs(size=2, random_state=rng).sum() + stats.expon.rvs(random_state=rng)
        for _ in range(3):
            total += wait(1) - wait(2)
        return total + rng.permutation(5)[0]

    layout = pose(simulate, 9).layout
    assert layout.lengths == (2, 1, 3, 3, 5)
    assert layout.permutations == {4: 5}


def test_streams_keep_their_numbers_when_the_code_moves(pose):
    def layout(blank_lines):
        names = {}
        exec(
            "\n" * blank_lines + "def simulate(rng):\n    return rng.random() + rng.random()", names
        )
        return pose(names["simulate"], 2).layout

    assert layout(0) == layout(7)


@pytest.mark.parametrize("columns", [0, 2, 40])
def test_the_law_of_a_run_does_not_depend_on_the_room_that_it_has(pose, columns):
    """A false alarm has a chance of 1e-4 for each."""

    def simulate(rng):
        return rng.normal(size=rng.poisson(3)).sum() + sum(rng.random() for _ in range(3))

    posed, rng = pose(simulate, 9), np.random.default_rng(1)
    layout = Layout.holding(dict.fromkeys(posed.layout.streams, columns))
    problem = SimulationProblem(posed.runner, layout, 1)
    points = rng.standard_normal((2_500, layout.dimension))
    scores = problem.scores(points)
    assert stats.ks_2samp(scores, [simulate(rng) for _ in scores]).pvalue > 1e-4
    assert np.array_equal(problem.scores(points[:50]), scores[:50])


def test_only_the_longest_streams_are_cut_to_fit():
    layout = Layout.holding({2: 10**7, 4: 30, 6: 10**6})
    assert layout.lengths[1] == 30
    assert 0.8 * MOST_COLUMNS < layout.dimension <= MOST_COLUMNS + 1
