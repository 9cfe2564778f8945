"""Finding every part of the event that matters, by routes that fail in different ways."""

import math
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats
from rareevent.static import probes
from rareevent.static.atlas import Atlas
from rareevent.static.boundary import lengths
from rareevent.static.climbing import CHAIN_LENGTH, Climb, relax
from rareevent.static.components import LOW_DIMENSION
from rareevent.static.question import Question

# Shares of the effort, which is the budget unless that is far more than a fit can use.
_CLIMB_SHARE = 0.22
_LADDER_SHARE = 0.012
_PROBE_SHARE = 0.025
_AXIS_SHARE = 0.15
_RELAXATION_SHARE = 0.04
_SEARCH_END = 0.62


@dataclass(frozen=True)
class Exploration:
    """What the routes found."""

    climb: Climb
    atlas: Atlas
    strays: Floats  # (states, chains, dimension): chains from probes that no design point explains

    @property
    def climbed(self) -> Floats:
        """The climb's hits."""
        return self.climb.points if self.climb.arrived else self.climb.points[:0]

    @property
    def held_out(self) -> Floats:
        """When the search was cut short, every other chain is kept back to test the fit."""
        chains = self.strays[:, 1::2] if self.atlas.exhausted else self.strays[:, :0]
        return chains.reshape(-1, self.strays.shape[2])

    @property
    def fitted_strays(self) -> Floats:
        return self.strays[:, :: 2 if self.atlas.exhausted else 1].reshape(-1, self.strays.shape[2])

    @property
    def found_hits(self) -> bool:
        return self.climb.arrived or len(self.atlas.points) > 0 or self.strays.size > 0


def population_size(effort: int) -> int:
    return CHAIN_LENGTH * max(round(0.3 * math.sqrt(effort) * min(effort / 30_000, 1) ** 0.2), 5)


def explore(question: Question, climb: Climb, effort: int, rng: np.random.Generator) -> Exploration:
    """Climb from a plain sample, probe blindly, and descend from the hits to design points."""

    def allowance(share: float) -> float:
        return max(min(share * effort, _SEARCH_END * effort - question.calls), 0)

    # With one gradient about as dear as the whole climb, the gradient is the better buy.
    crowded = 0.2 * effort < question.dimension < 0.45 * effort
    climb.ascend(question, allowance(0.0 if crowded else _CLIMB_SHARE), rng)
    reach = math.sqrt(-2 * climb.log_probability) if climb.arrived else probes.FARTHEST_REACH
    scale, probed = probes.find_scale(question, reach, max(_LADDER_SHARE * effort, 88), rng)
    atlas = Atlas(question, climb.log_probability if climb.arrived else -math.inf, rng)
    if 2 * question.dimension <= allowance(_AXIS_SHARE):
        axis_reach = reach + 2 if climb.arrived or not len(probed) else 3 * scale + 3
        on_axes = probes.axis_hits(question, axis_reach)
        probed = np.vstack([probed, atlas.add_axis_hits(on_axes, allowance(0.35))])
    if not (climb.arrived or len(probed) or len(atlas.points)):
        scale, probed = _search_harder(question, climb, _SEARCH_END * effort, rng)
    for hits in (climb.points, probed) if climb.arrived else (probed,):
        atlas.search(hits[np.argsort(lengths(hits))], max(allowance(1), _reserve(question, effort)))
    # Fresh probes test the atlas, for as long as they add to it.
    while (count := int(allowance(_PROBE_SHARE))) > 10:
        fresh = probes.inflated_hits(question, scale, count, rng)
        probed = np.vstack([atlas.unvisited(probed), fresh])
        if not atlas.search(fresh, allowance(1)):
            break
    lonely = not (climb.arrived or len(atlas.points))
    share = _RELAXATION_SHARE * (3 if lonely else 1)
    return Exploration(
        climb,
        atlas,
        _relax_strays(
            question, atlas.unvisited(probed) if not lonely else probed, share * effort, rng
        ),
    )


def seek_threshold(question: Question, climb: Climb, effort: int, rng: np.random.Generator) -> None:
    """For a mean with no event: set the threshold where level x probability peaks.

    The score is the size of the payoff.
    """

    def log_products(each: Climb) -> Floats:
        return np.log(np.maximum(each.levels, 1e-300)) + each.log_probabilities

    scout = Climb(climb.points, climb.scores)
    question.threshold = math.inf
    scout.ascend(
        question,
        _CLIMB_SHARE * effort,
        rng,
        lambda each: np.ptp(log_products(each)[np.argmax(log_products(each)) :]) > 3,
    )
    peak = scout.levels[np.argmax(log_products(scout))] if scout.levels else 0.0
    question.threshold = max(peak, math.ulp(0.0))


def _reserve(question: Question, effort: int) -> float:
    """Calls for a descent when the search for a first hit took all the others."""
    return min(0.08 * effort, (_SEARCH_END + 0.08) * effort - question.calls)


def _search_harder(
    question: Question, climb: Climb, limit: float, rng: np.random.Generator
) -> tuple[float, Floats]:
    """With no hit yet: climbs under inflated laws, more probes, then the first climb again."""
    size = max(len(climb.scores) // (2 * CHAIN_LENGTH), 5) * CHAIN_LENGTH
    for scale in (3.0, 12.0):
        allowance = (limit - question.calls) / 3
        if allowance > 2 * size and (climb.log_probability < -5 or scale == 3):
            points = rng.normal(0, scale, (size, question.dimension))
            inflated = Climb(points, question.scores(points), scale)
            inflated.ascend(question, allowance - size, rng)
            if (hit := inflated.scores >= question.threshold).any():
                return scale, inflated.points[hit]
    scale, hits = 3.0, np.empty((0, question.dimension))
    if not climb.stalled:
        climb.ascend(question, (limit - question.calls) / 2, rng)
        hits = climb.points[climb.scores >= question.threshold]
    while not len(hits) and limit - question.calls > 100:
        allowance = min(max((limit - question.calls) / 3, 100), 4 * question.chunk_rows)
        scale, hits = probes.find_scale(question, 8.0, allowance, rng)
    return scale, hits


def _relax_strays(
    question: Question, strays: Floats, allowance: float, rng: np.random.Generator
) -> Floats:
    steps = min(24 if question.dimension <= LOW_DIMENSION else 80, int(allowance))
    chains = min(len(strays), int(allowance // steps))
    if not chains:
        return np.empty((0, 0, question.dimension))
    # The nearer half, where the probability is, and the rest at random, for variety.
    order = np.argsort(lengths(strays))
    rng.shuffle(order[(chains + 1) // 2 :])
    return relax(question, strays[order[:chains]], steps, rng)
