from itertools import product

import numpy as np
import pytest

from rareevent import select_by_cross_fitting


def shrinkers(values):
    """Candidates that are unbiased for a mean of 0.3 only if their fit is held out."""

    def fixed(coefficient):
        return lambda _: lambda held: values[held] + coefficient * (values[held] ** 2 - 0.3)

    def fitted(training):
        return fixed(values[training].mean() - 0.5)(training)

    return {"plain": fixed(0), "half": fixed(-0.5), "fitted": fitted}


def test_the_mean_is_exactly_unbiased_where_choosing_in_sample_is_not():
    nested = in_sample = 0.0
    everything = np.ones(6, dtype=bool)
    for outcome in product([0.0, 1.0], repeat=6):
        values = np.array(outcome)
        chance, candidates = np.prod(np.where(values, 0.3, 0.7)), shrinkers(values)
        nested += chance * select_by_cross_fitting(candidates, np.arange(6) % 3).values.mean()
        tried = [candidate(everything)(everything) for candidate in candidates.values()]
        in_sample += chance * min(tried, key=np.var).mean()
    assert nested == pytest.approx(0.3, abs=1e-12)
    assert abs(in_sample - 0.3) > 1e-3


def test_the_best_candidate_is_chosen_with_fifteen_fits():
    values, fits = np.random.default_rng(0).normal(size=(200, 2)), []

    def good(training):
        fits.append(training.tobytes())

        def evaluate(held):
            assert not (held & training).any()
            return values[held] / 2

        return evaluate

    candidates = {"plain": lambda _: values.__getitem__, "good": good}
    selection = select_by_cross_fitting(candidates, np.arange(200) % 5)
    assert selection.chosen == ("good",) * 5
    assert np.array_equal(selection.values, values / 2)
    assert np.array_equal(selection.by_candidate["plain"], values)
    assert len(fits) == len(set(fits)) == 15


def test_a_fold_has_no_say_in_its_own_choice():
    folds = np.arange(90) % 3
    steady = np.random.default_rng(0).normal(size=90)
    erratic = np.where(folds == 0, 100, 0.1) * steady
    candidates = {"steady": lambda _: steady.__getitem__, "erratic": lambda _: erratic.__getitem__}
    assert select_by_cross_fitting(candidates, folds).chosen == ("erratic", "steady", "steady")
