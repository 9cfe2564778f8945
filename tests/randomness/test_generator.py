import copy
import itertools

import numpy as np
import pytest
from scipy import stats

from rareevent.randomness.generator import ScoreGenerator

DRAWS = 4_000
FALSE_ALARMS = 1e-5  # for each comparison


class Normals:
    def __init__(self, shift=0.0):
        self.rng, self.shift = np.random.default_rng(1), shift

    def score(self):
        return self.rng.normal(self.shift)

    def scores(self, shape):
        return self.rng.normal(self.shift, size=shape)


class Fixed:
    def __init__(self, value):
        self.value = value

    def score(self):
        return self.value

    def scores(self, shape):
        return np.full(shape, self.value)


def ours(source=None):
    return ScoreGenerator(source or Normals(), np.random.PCG64(0))


def same_law(first, second):
    return stats.ks_2samp(first, second, method="asymp").pvalue > FALSE_ALARMS


LAWS = [
    ("random",), ("standard_normal",), ("standard_exponential",), ("standard_cauchy",),
    ("standard_gamma", 0.3), ("normal", 1, 2), ("lognormal", 0.5, 2), ("uniform", -1, 3),
    ("exponential", 2), ("gamma", 2.5, 3), ("beta", 0.5, 3), ("chisquare", 3), ("f", 3, 7),
    ("standard_t", 2.5), ("pareto", 1.5), ("weibull", 0.7), ("power", 3), ("rayleigh", 2),
    ("laplace", 1, 2), ("gumbel", 1, 2), ("logistic", 1, 2), ("triangular", 0, 1, 4),
    ("poisson", 3), ("poisson", 5e4), ("binomial", 12, 0.3), ("binomial", 900, 0.95),
    ("negative_binomial", 2.5, 0.2), ("geometric", 0.2), ("hypergeometric", 9, 14, 8),
    ("zipf", 1.7), ("integers", -3, 9), ("integers", 0, 2**62),
]  # fmt: skip


@pytest.mark.parametrize("law", [*LAWS, ("wald", 2, 3), ("noncentral_f", 3, 9, 2)], ids=str)
def test_each_law_is_numpys_and_comes_from_the_source_alone(law):
    name, *parameters = law
    rng = ours()
    expected = getattr(np.random.default_rng(0), name)(*parameters, size=DRAWS)
    found = getattr(rng, name)(*parameters, size=DRAWS)
    assert found.dtype == expected.dtype and same_law(found, expected)
    assert rng.bit_generator.state == np.random.PCG64(0).state


@pytest.mark.parametrize("law", LAWS, ids=str)
def test_scalars_tables_and_broadcasts_agree_and_rise_with_the_score(law):
    name, *parameters = law
    values = []
    for score in (-7.0, -2.2, -0.3, 0.4, 1.9, 4.5, 7.0):
        draw = getattr(ours(Fixed(score)), name)
        values.append(draw(*parameters))
        assert type(values[-1]) is type(getattr(np.random.default_rng(0), name)(*parameters))
        np.testing.assert_allclose(draw(*parameters, size=(3, 9)), np.full((3, 9), values[-1]))
        np.testing.assert_allclose(draw(*parameters, size=2), [values[-1]] * 2)
        if parameters:
            broadcast = draw(*parameters[:-1], [parameters[-1]] * 2)
            np.testing.assert_allclose(broadcast, [values[-1]] * 2)
    assert values == sorted(values) and values[0] < values[-1]


def test_the_comparison_rejects_a_shifted_source():
    expected = np.random.default_rng(0).poisson(3, DRAWS)
    assert not same_law(ours(Normals(0.25)).poisson(3, DRAWS), expected)


def test_far_tails_keep_their_accuracy():
    rng, tail = ours(Fixed(12.0)), stats.norm.sf(12)
    assert rng.gamma(3) == pytest.approx(stats.gamma(3).isf(tail))
    assert rng.exponential() == pytest.approx(-np.log(tail))
    count = rng.poisson(2.0)
    assert stats.poisson(2).sf(count) <= tail < stats.poisson(2).sf(count - 1)
    assert rng.choice(4, p=[0.5, 1e-20, 0, 0.5]) == 1
    assert rng.random() < 1 and rng.random(2, np.float32).max() < 1


def shuffled(rng):
    items = [0, 1, 2]
    rng.shuffle(items)
    return items


@pytest.mark.parametrize(
    "draw",
    [
        shuffled,
        lambda rng: rng.permutation(3),
        lambda rng: rng.permuted([[0, 1], [2, 3]], axis=1),
        lambda rng: rng.choice([5, 6, 7], p=[0.2, 0.7, 0.1]),
        lambda rng: rng.choice(3, 2, p=[0.2, 0.7, 0.1]),
        lambda rng: rng.choice(3, 2, replace=False, p=[0.2, 0.7, 0.1]),
        lambda rng: rng.choice(4, 2, replace=False),
        lambda rng: rng.choice(99, 2, replace=False) // 33,
        lambda rng: rng.multinomial(3, [0.2, 0.5, 0.3]),
        lambda rng: rng.dirichlet([0.5, 2, 1]) > 0.3,
        lambda rng: rng.multivariate_normal([0, 1], [[1, 0.8], [0.8, 1]]) > 0.5,
        lambda rng: rng.integers(2, size=2, dtype=np.uint8, endpoint=True),
    ],
)
def test_joint_laws(draw):
    rng = ours()
    samples = [
        [str(np.asarray(draw(each)).tolist()) for _ in range(600)]
        for each in (rng, np.random.default_rng(0))
    ]
    table = [[sample.count(key) for key in set(itertools.chain(*samples))] for sample in samples]
    assert stats.chi2_contingency(table).pvalue > FALSE_ALARMS
    assert rng.bit_generator.state == np.random.PCG64(0).state


def test_scipy_and_copies_draw_from_the_source():
    rng = ours(Fixed(1.0))
    assert stats.norm(2, 3).rvs(random_state=rng) == 5
    assert stats.gamma(2).rvs(3, random_state=rng) == pytest.approx(stats.gamma(2).isf(0.158655254))
    assert copy.deepcopy(rng) is rng and np.random.default_rng(rng) is rng


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(0, -1),
        lambda rng: rng.poisson([1, -1]),
        lambda rng: rng.normal([0, 1], size=3),
        lambda rng: rng.integers(3, 3),
        lambda rng: rng.choice(2, p=[0.5, 0.6]),
        lambda rng: rng.choice(2, 3, replace=False),
    ],
)
def test_what_numpy_refuses_is_refused(draw):
    with pytest.raises(ValueError):
        draw(ours())
