import tracemalloc

import numpy as np
import pymbar
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from rareevent import Status, mbar, mbar_tilted


def gaussians(means, widths=1.0, counts=500, seed=0):
    means, widths, counts = np.broadcast_arrays(np.asarray(means, float), widths, counts)
    x = np.random.default_rng(seed).normal(np.repeat(means, counts), np.repeat(widths, counts))
    log_density = -(((x - means[:, None]) / widths[:, None]) ** 2) / 2
    return log_density, counts, np.log(widths / widths[0])


def tilted(spacing, states, count):
    tilts = spacing * np.arange(states)
    x = np.random.default_rng(0).normal(np.repeat(tilts, count))
    return tilts[:, None] * x, np.full(states, count), tilts**2 / 2


def temperatures(dimension, ratio, states, count):
    coldness = ratio ** np.arange(states)
    energy = np.random.default_rng(0).gamma(dimension / 2, np.repeat(1 / coldness, count))
    return -coldness[:, None] * energy, np.full(states, count), -dimension / 2 * np.log(coldness)


def uniforms(widths, count):
    widths = np.asarray(widths)
    x = np.random.default_rng(0).uniform(0, np.repeat(widths, count))
    log_density = np.where(x <= widths[:, None], 0.0, -np.inf)
    return log_density, np.full(len(widths), count), np.log(widths / widths[0])


def clashes():
    log_density, counts, truth = gaussians(2.0 * np.arange(8))
    return np.where(log_density < -12, -1e20, log_density), counts, truth


def residual(log_density, counts, log_normalizers):
    """The change that one self-consistent iteration makes, in slow and plain code."""
    mixture = logsumexp(log_density - log_normalizers[:, None], b=counts[:, None], axis=0)
    return np.ptp(logsumexp(log_density - mixture, axis=1) - log_normalizers)


HARD = {
    "long ladder": lambda: tilted(3.0, 40, 200),
    "thin overlap": lambda: tilted(5.0, 8, 4000),
    "widths over ten decades": lambda: gaussians(np.zeros(20), 3.0 ** np.arange(20), 200),
    "high dimension": lambda: temperatures(10_000, 1.04, 25, 300),
    "nested supports": lambda: uniforms(0.1 ** np.arange(12), 2000),
    "links that a subsample misses": lambda: uniforms(0.002 ** np.arange(4), 20_000),
    "huge finite energies": clashes,
    "uneven counts": lambda: gaussians(np.arange(6), counts=[50_000, 3, 1, 40, 50_000, 7]),
}


@pytest.mark.parametrize("name", HARD)
def test_converges_from_a_cold_start_in_any_order(name):
    log_density, counts, truth = HARD[name]()
    result = mbar(log_density, counts)
    assert result.reliable
    assert residual(log_density, counts, result.log_normalizers) < 1e-9
    assert (np.abs(result.log_normalizers - truth) <= 4.5 * result.standard_errors).all()
    shuffled = np.random.default_rng(1).permutation(log_density, axis=1)
    assert mbar(shuffled, counts).log_normalizers == pytest.approx(result.log_normalizers, abs=1e-8)


@pytest.mark.parametrize("counts", [[300, 500, 200, 100, 400], [0, 300, 0, 500, 400], [3000] * 5])
def test_matches_pymbar(counts):
    log_density, counts, _ = gaussians([0.5, 0, 1, 1.5, 3], [0.9, 1, 0.8, 1.2, 1], counts)
    ours, theirs = mbar(log_density, counts), pymbar.MBAR(-log_density, counts)
    differences = theirs.compute_free_energy_differences()
    assert ours.log_normalizers == pytest.approx(-differences["Delta_f"][0], abs=1e-8)
    assert ours.standard_errors == pytest.approx(differences["dDelta_f"][0], rel=1e-6)
    assert ours.overlap == pytest.approx(theirs.compute_overlap()["matrix"], abs=1e-8)
    assert np.exp(ours.log_weights(2)) == pytest.approx(theirs.weights()[:, 2], rel=1e-7)
    values = np.sin(log_density[1])
    means = theirs.compute_expectations(values)
    for state in range(5):
        mean = ours.expectation(values, state)
        assert mean.value == pytest.approx(means["mu"][state], abs=1e-8)
        assert mean.standard_error == pytest.approx(means["sigma"][state], rel=1e-6)


def test_offsets_of_a_thousand():
    log_density, counts, _ = gaussians(np.zeros(5))
    offsets = -1000.0 * np.arange(5)
    result = mbar(log_density + offsets[:, None], counts)
    assert result.log_normalizers == pytest.approx(offsets, abs=1e-9)


@settings(max_examples=25)
@given(
    offsets=st.lists(st.floats(-1e12, 1e12), min_size=4, max_size=4),
    sample_scale=st.sampled_from([0, 1, 1e8]),
)
def test_offsets_of_states_shift_the_answer_and_those_of_samples_do_not(offsets, sample_scale):
    log_density, counts, _ = gaussians([0, 1, 2, 4], counts=[100, 0, 100, 100])
    offsets = np.array(offsets)
    shifted = log_density + offsets[:, None] + sample_scale * np.sin(np.arange(300))
    expected = mbar(log_density, counts).log_normalizers + offsets - offsets[0]
    rounding = 1e-8 + 4 * np.spacing(np.abs(shifted).max())
    assert mbar(shifted, counts).log_normalizers == pytest.approx(expected, abs=rounding, rel=0)


def test_minus_infinity_is_a_zero_density():
    log_density, counts, _ = uniforms([1, 0.25], 4000)
    inside = np.mean(log_density[1, :4000] == 0)
    result = mbar(log_density, counts)
    assert result.log_normalizers[1] == pytest.approx(np.log(inside), abs=1e-9)
    assert abs(result.log_normalizers[1] + np.log(4)) < 4 * result.standard_errors[1]


def test_tilted_is_the_same_as_the_matrix_and_never_forms_it():
    tilts, counts = np.linspace(-3, 3, 31), np.full(31, 10_000)
    values = np.random.default_rng(0).normal(np.repeat(tilts, counts))
    expected = mbar(tilts[:, None] * values, counts).log_normalizers
    tracemalloc.start()
    result = mbar_tilted(values, tilts, counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.log_normalizers == pytest.approx(expected, abs=1e-10)
    assert peak < 3 * values.nbytes


def test_other_types_and_layouts():
    log_density, counts, _ = gaussians([0, 1, 2])
    single = log_density.astype(np.float32)
    expected = mbar(single.astype(float), counts).log_normalizers
    for matrix in (single, np.asfortranarray(single), single.tolist()):
        assert mbar(matrix, counts * 1.0).log_normalizers == pytest.approx(expected, abs=1e-12)
    assert mbar(log_density[:1, :500], [500]).log_normalizers == [0]


@pytest.mark.parametrize("count", [500, 500_000])
def test_names_the_state_that_overlaps_with_no_other(count):
    with pytest.warns(RuntimeWarning, match="state 2 overlaps with no other"):
        result = mbar(*gaussians([0, 0.5, 60], counts=count)[:2])
    assert (result.reliable, result.status) == (False, Status.POOR_OVERLAP)
    assert abs(result.log_normalizers[1]) < 4 * result.standard_errors[1] < 0.1
    assert result.standard_errors[2] == np.inf


def test_names_an_unsampled_state_that_the_samples_do_not_cover():
    with pytest.warns(RuntimeWarning, match="state 1 overlaps with no other"):
        mbar(*gaussians([0, 6], counts=[2000, 0])[:2])


def test_failure_to_converge_is_never_silent():
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert mbar(*tilted(3.0, 10, 100)[:2], max_iterations=1).status is Status.NOT_CONVERGED
    impossible = np.array([[0.0] * 10, [0.0] * 3 + [-np.inf] * 7])
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert not mbar(impossible, [5, 5]).reliable


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("counts", [[9000, 9000, 9000], [9000, 0, 9000]])
def test_a_bad_entry_is_refused_with_its_index(bad, counts):
    log_density, counts, _ = gaussians([0, 1, 2], counts=counts)
    log_density[1, 12_345] = bad
    with pytest.raises(ValueError, match=rf"log_density\[1, 12345\] is {bad}"):
        mbar(log_density, counts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((4, 2)), [2, 2]), "a row for each state"),
        ((np.zeros((2, 4)), [2, 3]), "add up to 5"),
        ((np.zeros((2, 4)), [5, -1]), "whole numbers"),
        ((np.zeros(4), [4]), r"\(states, samples\)"),
        (([[0, -np.inf], [0, -np.inf]], [1, 1]), "sample 1 has log density -inf"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        mbar(*arguments)
