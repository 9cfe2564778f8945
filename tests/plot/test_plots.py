import io
import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import rareevent
from rareevent import plot
from tests.estimators import ESTIMATORS

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("name", "panels"),
    [
        ("probability", 3),
        ("adaptive_splitting", 1),
        ("simulation_probability", 1),
        ("hitting_probability", 2),
        ("mean_hitting_time", 1),
        ("lm.expectation", 1),
        ("lm.probability", 1),
        ("lm.histogram", 1),
        ("lm.watermark_grid", 1),
        ("lm.path_sampling", 3),
    ],
)
def test_each_kind_of_result_has_its_pictures(name, panels):
    figure = plot.overview(ESTIMATORS[name](rng=0))
    figure.savefig(io.BytesIO(), dpi=30)
    drawn = [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]
    assert [ax.has_data() for ax in drawn] == [True] * panels


def test_the_curve_is_drawn_below_the_float_range():
    result = rareevent.probability(lambda x: x[:, 0], [stats.norm()], 40, rng=0)
    levels, decades = plot.exceedance(result, [40, 40.05]).lines[0].get_data()
    assert decades == pytest.approx(stats.norm.logsf(levels) / math.log(10), abs=0.05)


def test_modes_are_marked_and_names_stay_text():
    inputs = {"cost $\\nonsense$": stats.norm()}
    result = rareevent.probability(lambda x: abs(x[:, 0]), inputs, 4, rng=0)
    ax = plot.failure_modes(result)
    ax.figure.savefig(io.BytesIO(), dpi=30)
    stars = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "*"]
    assert sorted(stars) == pytest.approx([-4, 4], abs=0.05)


def test_variance_ratios_show_the_median_over_prompts():
    results = ESTIMATORS["lm.expectation"](rng=0)
    ratios = [part.variance_ratio for part in results[0].per_prompt]
    assert plot.variance_ratios(results).lines[1].get_xdata() == pytest.approx(np.median(ratios))


def test_mbar_overlap():
    values = np.random.default_rng(0).normal(np.repeat([0, 1], 500))
    result = rareevent.mbar_tilted(values, [0, 1], [500, 500])
    assert np.array_equal(plot.overlap(result).images[0].get_array(), result.overlap)


def test_missing_paths_name_the_keyword():
    with pytest.raises(ValueError, match="paths=20"):
        plot.paths(ESTIMATORS["hitting_probability"](paths=0, rng=0))
