import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rareevent import lm
from rareevent.lm.observables.text_counts import CountClasses, count_text
from tests.lm.tiny_models import exact_mean, tiny_model
from validation.coverage.path_sampling import readability_problem


def test_the_index_of_a_text():
    assert count_text("Wait... it's 2 o'clock?! Café_x\n") == (19, 5, 2)
    assert lm.ARI()("The cat sat. It slept.") == pytest.approx(4.71 * 16 / 5 + 0.5 * 5 / 2 - 21.43)
    assert lm.ARI()("") == pytest.approx(0.5 - 21.43)


@given(st.lists(st.text("ab1é .!?,\n", max_size=4), min_size=1, max_size=8))
def test_token_counts_add_up_to_those_of_the_text(pieces):
    classes = CountClasses.build([piece.encode() for piece in pieces], np.zeros(len(pieces), bool))
    counts, _ = classes.after(np.array([[*range(len(pieces)), -1]]))
    assert tuple(counts[0]) == count_text("".join(pieces))


@pytest.mark.parametrize("observable", [lm.ARI(), lm.LogProbability()], ids=lambda item: item.name)
def test_the_potential_is_unbiased_even_where_characters_split_across_tokens(observable):
    model = tiny_model("gpt2", "byte")
    result = lm.expectation(
        model, "sun", observable, max_tokens=4, samples=4000, rng=0, coefficient=1
    )
    assert abs(result.value - exact_mean(model, "sun", observable, 4)) < 4 * result.standard_error


def test_the_forecast_lowers_the_variance():
    problem = readability_problem(0, 8)
    result = lm.expectation(problem.model, "", lm.ARI(), max_tokens=8, samples=3000, rng=0)
    exact = sum(score * mass for score, mass in problem.law.items())
    assert abs(result.value - exact) < 4 * result.standard_error
    assert result.variance_ratio < 0.7
