"""A proposal that tilts the draws of one entity, where several take turns within a stream.

A model that draws for all its machines each day gives each machine every so-manieth draw. The
event may come from any of them, and a pilot finds only a few.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from rareevent.arrays import Floats
from rareevent.simulation.tilt_fitting import fit_laws, thinned
from rareevent.simulation.tilts import MASSES, cells_of, draw_scores, weakened
from rareevent.simulation.traces import TracedRuns
from rareevent.smc.draws import normal_points
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.families import Evidence
from rareevent.static.proposals.mixture import Layer, Mixture

_MOST_ENTITIES, _LEAST_TURNS, _MOST_HITS = 200, 2, 300
_LEAST_SHARE = 0.4  # of the event's log probability, that a fit must explain
_WEAKER = 0.7


@dataclass(frozen=True, eq=False)
class EntityTilt:
    """One entity, chosen evenly, has each stream's draws from a law of its own."""

    dimension: int
    entities: int
    columns: list[slice]  # of each stream, a whole number of turns
    ratios: Floats  # (streams, cells)

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        terms = [self.by_entity(points, each) for each in strengths.tolist()]
        return special.logsumexp(terms, axis=2).T - math.log(self.entities)

    def by_entity(self, points: Floats, strength: float = 1.0) -> Floats:
        """log(q / f), were each entity the one: (points, entities)."""
        laws = zip(np.log(weakened(self.ratios, strength)), self.columns, strict=True)
        return np.sum([law[cells_of(self.turns(points, own))].sum(axis=1) for law, own in laws], 0)

    def turns(self, points: Floats, columns: slice) -> Floats:
        """A view of a stream's scores: (points, turns, entities)."""
        return points[:, columns].reshape(len(points), -1, self.entities)

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        points = normal_points(len(uniforms), self.dimension, rng)
        chosen = rng.integers(self.entities, size=(len(points), 1))
        for law, own in zip(weakened(self.ratios, strength), self.columns, strict=True):
            columns = chosen + np.arange(own.start, own.stop, self.entities)
            np.put_along_axis(points, columns, draw_scores(law, columns.shape, rng), axis=1)
        return points


class EntityFamily:
    """A family of proposals for the static default. The number of entities is read from hits."""

    __name__ = "entities"

    def __init__(self, runs: TracedRuns) -> None:
        self._runs = runs

    def __call__(self, evidence: Evidence) -> list[Mixture]:
        if evidence.cloud is None:
            return []
        cloud = thinned(evidence.cloud, _MOST_HITS)
        used = self._runs.usual_columns(cloud.points)
        most = min(max((own.stop - own.start for own in used), default=0) // 2, _MOST_ENTITIES)
        starts = [_untilted(cloud, used, entities) for entities in range(2, most + 1)]
        if not starts:
            return []
        tilt, terms = max(starts, key=lambda each: _log_likelihood(cloud, each[1]))
        for _ in range(3):
            tilt = _refitted(tilt, cloud, special.softmax(terms, axis=1))
            terms = tilt.by_entity(cloud.points)
        if _log_likelihood(cloud, terms) < -_LEAST_SHARE * evidence.log_probability:
            return []
        return [Mixture([Layer(tilt, strength)], [1.0]) for strength in (1.0, _WEAKER)]


def _untilted(cloud: Cloud, used: list[slice], entities: int) -> tuple[EntityTilt, Floats]:
    """A tilt yet to be fitted, and what a shift of each entity's own means would gain."""
    turns = [(own, (own.stop - own.start) // entities) for own in used]
    columns = [slice(own.start, own.start + n * entities) for own, n in turns if n >= _LEAST_TURNS]
    tilt = EntityTilt(
        cloud.points.shape[1], entities, columns, np.ones((len(columns), len(MASSES)))
    )
    scores = [tilt.turns(cloud.points, own) for own in columns]
    return tilt, np.sum([(own.sum(axis=1) ** 2 / own.shape[1] - 1) / 2 for own in scores], axis=0)


def _refitted(tilt: EntityTilt, cloud: Cloud, chances: Floats) -> EntityTilt:
    weights, counts = cloud.size * cloud.weights[:, None, None] * chances[:, None], []
    for own in tilt.columns:
        cells, own_weights = np.broadcast_arrays(cells_of(tilt.turns(cloud.points, own)), weights)
        counts.append(np.bincount(cells.ravel(), own_weights.ravel(), len(MASSES)))
    return EntityTilt(tilt.dimension, tilt.entities, tilt.columns, fit_laws(np.array(counts))[0])


def _log_likelihood(cloud: Cloud, terms: Floats) -> float:
    return float(cloud.weights @ np.logaddexp.reduce(terms, axis=1)) - math.log(terms.shape[1])
