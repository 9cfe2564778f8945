"""A small run of every long estimator, for the promises that they all share."""

import json
from functools import partial

import numpy as np
from scipy import stats

import rareevent
from rareevent import lm


def total(points):
    return points.sum(axis=1)


def walk(state, rng):
    return state + (1 if rng.random() < 0.35 else -1)


def three_draws(rng):
    return rng.normal(size=3).sum()


def length(text):
    return len(text)


NORMALS = [stats.norm()] * 2
STATIC = (total, NORMALS, 5)
CHAIN = (walk, 1, lambda state: state, 8)
QUEUE = (lambda state, rng: max(walk(state, rng), 0), 0, float, 8)
RETURNED = {"returned": lambda state: state <= 0}
STRIP = rareevent.FeynmanKac(
    initial=lambda count, rng: rng.standard_normal(count),
    transition=lambda step, previous, rng: previous + rng.standard_normal(len(previous)),
    log_potential=lambda step, previous, states: np.where(abs(states) <= 2, 0.0, -np.inf),
    steps=10,
)
LEVELS = [1, 2, 3]
TOKENS = [" the", " sun", " set", " slowly", ".", " a", " moon", "</s>"]
MODEL = lm.TableModel(
    TOKENS,
    np.random.default_rng(0).dirichlet([6] * 7 + [1], size=8),
    np.tile(np.arange(8), (8, 1)),
    stop=["</s>"],
)
MARK = lm.Watermark(green_share=0.5, bias=1)
MARKED = (MODEL.with_law(bias=MARK), " the", lm.WatermarkScore(MARK))
TEXT = {"max_tokens": 10, "budget": 30_000}

ESTIMATORS = {
    "probability": partial(rareevent.probability, *STATIC, budget=10_000),
    "expectation": partial(rareevent.expectation, *STATIC, budget=10_000),
    "probability on a tiny budget": partial(rareevent.probability, *STATIC, budget=40),
    "simulation_probability": partial(
        rareevent.simulation_probability, three_draws, 6, budget=2_000
    ),
    "importance_sampling": partial(rareevent.importance_sampling, *STATIC, [stats.norm(2.5)] * 2),
    "cross_entropy": partial(rareevent.cross_entropy, *STATIC, rareevent.Gaussian([0, 0])),
    "finite_cross_entropy": partial(
        rareevent.finite_cross_entropy, *STATIC, lambda mean: [stats.norm(mean)] * 2, [2, 3], 2
    ),
    "feynman_kac": partial(rareevent.feynman_kac, STRIP, particles=300, replicates=4),
    "sir_splitting": partial(
        rareevent.sir_splitting, total, NORMALS, LEVELS, particles=300, replicates=4
    ),
    "adaptive_splitting": partial(
        rareevent.adaptive_splitting, *STATIC, particles=300, replicates=4
    ),
    "independent_splitting": partial(
        rareevent.independent_splitting,
        total,
        LEVELS,
        rareevent.tail_samplers(stats.norm(), LEVELS),
    ),
    "simulate_stopped": partial(rareevent.simulate_stopped, *CHAIN, **RETURNED, max_steps=20),
    "hitting_probability": partial(
        rareevent.hitting_probability, *CHAIN, **RETURNED, budget=30_000, paths=5
    ),
    "mean_hitting_time": partial(rareevent.mean_hitting_time, *QUEUE, budget=30_000),
    "stationary_probability": partial(rareevent.stationary_probability, *QUEUE, budget=30_000),
    "adaptive_multilevel_splitting": partial(
        rareevent.adaptive_multilevel_splitting, *CHAIN, **RETURNED, particles=30, replicates=8
    ),
    "lm.expectation": partial(
        lm.expectation,
        MODEL,
        [" the", " a"],
        [lm.Entropy(), lm.Count("sun set"), length],
        max_tokens=10,
        samples=200,
        batch_size=100,
    ),
    "lm.compare_estimators": partial(
        lm.compare_estimators, MODEL, " the", [lm.Entropy()], max_tokens=10
    ),
    "lm.probability": partial(lm.probability, MODEL, " the", length, 58, **TEXT),
    "lm.probability of a phrase": partial(
        lm.probability, MODEL, " the", lm.Count("moon set slowly"), 1, **TEXT
    ),
    "lm.histogram": partial(lm.histogram, MODEL, " the", length, np.arange(0, 70, 5), **TEXT),
    "lm.probability of a set": partial(
        lm.probability, MODEL, [" the", " a", " moon"], length, 58, **TEXT
    ),
    "lm.histogram of a set": partial(
        lm.histogram, MODEL, [" the", " a"], length, np.arange(0, 70, 10), **TEXT
    ),
    "lm.ngram_statistics": partial(
        lm.ngram_statistics, MODEL, " the", ["sun", "sun set"], max_tokens=10
    ),
    "lm.detection_probability": partial(lm.detection_probability, *MARKED, 2, **TEXT),
    "lm.watermark_grid": partial(lm.watermark_grid, *MARKED, lengths=[5, 10], thresholds=[2]),
    "lm.path_sampling": partial(
        lm.path_sampling, MODEL, " the", length, [30, 40, 50], **TEXT, tilts=[0.05, 0.1], chains=10
    ),
}


def contents(result):
    """Everything in a result, in a form that compares exactly, NaN included."""
    results = result if isinstance(result, list) else [result]
    return json.dumps([each.to_dict() for each in results])
