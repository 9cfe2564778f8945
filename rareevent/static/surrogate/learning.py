"""Choosing the calls that train the surrogate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.static.inputs.joint import Inputs
from rareevent.static.surrogate.clusters import Mixture
from rareevent.static.surrogate.model import Calls, Responses, Surrogate
from rareevent.static.surrogate.pool import Pool, track_event
from rareevent.static.surrogate.transforms import Features

_DESIGN_REACH = 5.3  # standard deviations in one direction, beside a typical one in each other
_CANDIDATES = 256
_BATCH_STEP = 4  # batches are multiples of this, to keep workers busy
_GROWTH = 1.5  # of the calls, between two searches for the surrogate's form
_FIRST_TRAINING, _LARGEST_RESERVE = 120, 3_000
_SURPRISE = 4.0  # standard deviations
_SETTLED = 0.03  # the share of the event in doubt below which most calls go to exploring


@dataclass(frozen=True)
class Learned:
    """A surrogate with its training calls, and a proposal and a pool that follow its event."""

    surrogate: Surrogate
    training: Calls
    proposal: Mixture
    pool: Pool
    spread: float  # its latest errors near the event, in its own standard deviations
    surprises: Calls  # calls outside its training that it predicts badly

    @cached_property
    def hits(self) -> Floats:
        return self.training.hits(self.surrogate.question)

    @cached_property
    def doubted_share(self) -> float:
        """The standard deviation of one audited call, relative to the probability."""
        pool = self.pool
        if not (pool.probability and len(self.hits)):
            return math.inf
        return float(pool.weights @ np.sqrt(pool.doubt(self.spread))) / pool.probability


def learn_in_rounds(
    question: Responses,
    inputs: Inputs,
    known: Calls,
    calls: int,
    design_size: int,
    rng: np.random.Generator,
) -> Iterator[Learned]:
    """The surrogate after a wide design, and after each later batch, until ``calls`` are spent.

    Of many ``known`` calls, most only test the surrogate, and train it if they surprise it.
    """
    features = Features(inputs)
    training, reserve = _split(question, known, rng)
    design = _wide_design(training.points, max(design_size - len(training) // 2, 4), rng)
    found, calls = question.call(design[:calls]), max(calls - len(design), 0)
    surrogate, searched, errors = None, -math.inf, np.full(1, 0.6)
    proposal: Mixture = []
    last_refits = 3  # rounds on surprises alone, once the calls are spent
    while True:
        training += found
        # The last search leaves calls with which to test the form that it chose.
        stage = math.floor(math.log(len(training) / (0.75 * (len(training) + calls)), _GROWTH))
        search, searched = stage > searched, max(stage, searched)
        surrogate = Surrogate(question, features, training, surrogate, search)
        proposal, pool = track_event(surrogate, proposal, training.hits(question), 1, rng)
        spread = max(2 * float(np.median(np.abs(errors[-12:]))), 1.2)
        size = _BATCH_STEP * max(round(len(training) / 24), 1)
        surprising = _surprising(surrogate, reserve, size)
        yield (learned := Learned(surrogate, training, proposal, pool, spread, reserve[surprising]))
        found = learned.surprises
        reserve = reserve[np.setdiff1d(np.arange(len(reserve)), surprising)]
        if calls:
            near, exploring, blind = _next_points(learned, size, calls, rng)
            batch = question.call(np.vstack([near, exploring, blind]))
            errors = np.append(errors, surrogate.errors(batch[: len(near)])[1])
            chosen, calls = len(near) + len(exploring), calls - len(batch)
            found, reserve = batch[:chosen] + found, reserve + batch[chosen:]
        elif not len(found) or (last_refits := last_refits - 1) < 0:
            return


def _next_points(
    learned: Learned, size: int, calls: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Points near the event, points where little is known, and blind probes that only test."""
    pool, dimension = learned.pool, learned.pool.points.shape[1]
    size = calls if calls < 1.5 * size else size
    is_settled = learned.doubted_share < _SETTLED
    near = _most_informative(learned, size - size // (2 if is_settled else 4), rng)
    exploring = _unexplored(learned, max(size // 4, 1), rng)[: size - len(near)]
    if not np.ptp(pool.prediction.clearance):  # every call gave the same, so nothing leads on
        near = probes(len(near), dimension, _DESIGN_REACH * (1 + len(learned.training) / 100), rng)
    # With the known modes settled, the calls are best spent on looking for a hidden one.
    if is_settled:
        size = max(size, min(calls // 3, len(learned.training)))
    return near, exploring, probes(size - len(near) - len(exploring), dimension, _index(pool), rng)


def probes(count: int, dimension: int, index: float, rng: np.random.Generator) -> Floats:
    """Blind points so wide that about one in 20 falls in any half-space at this distance."""
    nearest = math.sqrt(dimension - 1 + index**2)
    farthest = max(1.3 * nearest, 0.75 * index * math.sqrt(dimension))
    return _on_spheres(rng.uniform(nearest, farthest, count), dimension, rng)


def _index(pool: Pool) -> float:
    return float(-special.ndtri(np.clip(pool.probability, 1e-300, 0.1)))


def _split(question: Responses, known: Calls, rng: np.random.Generator) -> tuple[Calls, Calls]:
    """The first training calls, half of them the nearest to the threshold, and a reserve."""
    gaps = np.abs(question.scores(known.responses) - question.threshold)
    order = np.argsort(gaps, kind="stable")
    nearest = _FIRST_TRAINING // 2
    order = np.append(order[:nearest], rng.permutation(order[nearest:]))
    return known[order[:_FIRST_TRAINING]], known[order[_FIRST_TRAINING:_LARGEST_RESERVE]]


def _surprising(surrogate: Surrogate, reserve: Calls, count: int) -> Ints:
    """The calls that it gets most wrong, with hits that it takes for misses first."""
    if not len(reserve):
        return np.empty(0, dtype=np.int64)
    clearance, errors = surrogate.errors(reserve)
    question = surrogate.question
    is_mislabelled = (question.scores(reserve.responses) >= question.threshold) != (clearance >= 0)
    has_failed = np.isnan(reserve.responses).any(axis=1)
    # An error far from the boundary matters only if it goes a fair part of the way there.
    matters = (np.abs(errors) > _SURPRISE) & (errors * -np.sign(clearance) > 0.1 * abs(clearance))
    rows = np.flatnonzero(matters | (has_failed & is_mislabelled & question.failures_hit))
    return rows[np.lexsort((-np.abs(errors[rows]), ~is_mislabelled[rows]))[:count]]


def _on_spheres(radii: Floats, dimension: int, rng: np.random.Generator) -> Floats:
    directions = rng.standard_normal((len(radii), dimension))
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


def _wide_design(known: Floats, size: int, rng: np.random.Generator) -> Floats:
    """The median, then points far from all before, at radii out to where rare events lie."""
    dimension = known.shape[1]
    design = [np.zeros(dimension)]
    for share in rng.permutation(np.linspace(0.3, 1, size - 1) ** 0.5):
        radius = share * math.sqrt(dimension - 1 + _DESIGN_REACH**2)
        candidates = _on_spheres(np.full(40, radius), dimension, rng)
        others = np.vstack([known, *design])
        gaps = (others**2).sum(axis=1) - 2 * candidates @ others.T
        design.append(candidates[gaps.min(axis=1).argmax()])
    return np.array(design)


def _drawn(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Distinct rows, drawn in proportion to their weights."""
    return np.argsort(-(np.log(weights + 1e-320) + rng.gumbel(size=len(weights))))[:count]


def _greedy(correlations: Floats, worth: Floats, count: int) -> list[int]:
    """Points that in turn explain the most of the weighted variance that is left."""
    left = correlations.copy()
    chosen: list[int] = []
    for _ in range(count):
        gains = left**2 @ worth / (left.diagonal().clip(0) + 1e-3)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        left -= np.outer(left[best], left[best] / (max(left[best, best], 0) + 1e-3))
    return chosen


def _most_informative(learned: Learned, count: int, rng: np.random.Generator) -> Floats:
    """Points of the pool that teach the most about the labels in doubt."""
    pool = learned.pool
    near = np.abs(pool.prediction.clearance[pool.nearness > 0.3])
    spread = max(learned.spread, float(np.quantile(near, 0.1)))
    doubts = pool.weights * np.sqrt(pool.doubt(spread))
    rows = _drawn(doubts, _CANDIDATES, rng)
    worth = np.minimum(doubts[rows] / (doubts.sum() / _CANDIDATES + 1e-300), 1) + 1e-6
    correlations = learned.surrogate.correlations(pool.points[rows], pool.prediction.parts[rows])
    return pool.points[rows[_greedy(correlations, worth, count)]]


def _unexplored(learned: Learned, count: int, rng: np.random.Generator) -> Floats:
    """Predicted misses where another mode would matter, and where least is known."""
    pool, dimension = learned.pool, learned.pool.points.shape[1]
    index = _index(pool) + 0.8
    if not len(learned.hits):
        index = min(index, _DESIGN_REACH * (1 + len(learned.training) / 60))
    radii = np.full(4 * _CANDIDATES, math.sqrt(dimension - 1 + index**2))
    candidates = _on_spheres(radii * rng.uniform(0.85, 1.1, len(radii)), dimension, rng)
    prediction = learned.surrogate.predict(candidates)
    # Clearance alone would favour the edge of a known mode.
    distances = np.maximum(-prediction.clearance, 0) + 1
    worth = prediction.spreads / prediction.spreads.max() / np.sqrt(distances)
    worth *= np.where(prediction.clearance < 0, 1, 1e-3)
    rows = np.argsort(-worth)[:_CANDIDATES]
    correlations = learned.surrogate.correlations(candidates[rows], prediction.parts[rows])
    return candidates[rows[_greedy(correlations, worth[rows] ** 2, count)]]
