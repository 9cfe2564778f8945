import copy
import random

import numpy as np
import pytest
from scipy import stats

from rareevent.randomness.standard_library import as_random


def shuffled(source):
    items = [0, 1, 2, 3]
    source.shuffle(items)
    return 4 * items[0] + items[3]


DRAWS = {
    "random": lambda r: r.random(),
    "uniform": lambda r: r.uniform(5, 2),
    "randint": lambda r: r.randint(-2, 4),
    "huge range": lambda r: float(r.randrange(3 * 2**70)),
    "getrandbits": lambda r: float(r.getrandbits(45)),
    "choice": lambda r: r.choice([1, 5, 6]),
    "choices": lambda r: sum(r.choices([1, 5, 9], [3, 0.2, 1], k=2)),
    "even choices": lambda r: sum(r.choices([1, 5, 9], k=2)),
    "sample": lambda r: np.dot(r.sample(range(6), 2), [6, 1]),
    "counted sample": lambda r: sum(r.sample([0, 1], 3, counts=[4, 2])),
    "shuffle": shuffled,
    "gauss": lambda r: r.gauss(1, 3),
    "lognormvariate": lambda r: r.lognormvariate(1, 0.5),
    "expovariate": lambda r: r.expovariate(4),
    "gammavariate": lambda r: r.gammavariate(0.7, 3),
    "betavariate": lambda r: r.betavariate(0.5, 3),
    "weibullvariate": lambda r: r.weibullvariate(2, 0.7),
    "vonmisesvariate": lambda r: r.vonmisesvariate(1, 2),
}


@pytest.mark.parametrize("name", DRAWS)
def test_each_draw_has_the_standard_librarys_law(name):
    """A false alarm has a chance of 1e-4 for each."""
    ours, theirs = as_random(np.random.default_rng(0)), random.Random(0)
    samples = [[DRAWS[name](source) for _ in range(3_000)] for source in (ours, theirs)]
    assert stats.ks_2samp(*samples, method="asymp").pvalue > 1e-4


def test_it_has_no_state_of_its_own():
    view = as_random(np.random.default_rng(0))
    assert view.random() == np.random.default_rng(0).random()
    assert copy.deepcopy({"source": view})["source"] is view
    with pytest.raises(ValueError, match="no state of its own"):
        view.seed(1)
    with pytest.raises(TypeError, match="numpy Generator"):
        as_random(3)


@pytest.mark.parametrize(
    "call",
    [lambda r: r.choices([1, 2], [1]), lambda r: r.choices([1], [0]), lambda r: r.sample([1], 2)],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(ValueError, match=r"(?i)weights|size|sample"):
        call(as_random(np.random.default_rng(0)))
