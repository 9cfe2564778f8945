"""A proposal that tilts each stream's draws alike, in phases that follow the order of a run.

A run passes through three phases, and changes at random times. So one family holds a drift
throughout, a burst at any time, and a single large draw. Only the draws that a run makes are
tilted and weighed. The weight sums over the times of change, as in a hidden Markov model.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.simulation.traces import Draws, TracedRuns
from rareevent.smc.draws import normal_points

PHASES = 3
_CELLS_A_UNIT, _REACH = 32, 10
_INNER_EDGES = np.arange(-_REACH * _CELLS_A_UNIT, _REACH * _CELLS_A_UNIT + 1) / _CELLS_A_UNIT
# A tilt is constant within each cell of the score. Cells are measured from their nearer tail.
CENTRES = np.append(_INNER_EDGES, _REACH + 1 / _CELLS_A_UNIT) - 0.5 / _CELLS_A_UNIT
_TAILS = special.ndtr(-np.abs(CENTRES) - 0.5 / _CELLS_A_UNIT) * (np.abs(CENTRES) < _REACH)
MASSES = special.ndtr(-np.abs(CENTRES) + 0.5 / _CELLS_A_UNIT) - _TAILS
_FAR_TILT = 1.0  # nats for each draw


@dataclass(frozen=True)
class Cells:
    """Each draw's group of columns and the cell of its score, for runs that begin at ``edges``."""

    groups: NDArray[np.int16]
    cells: NDArray[np.int16]
    edges: Ints

    @classmethod
    def of(cls, runs: TracedRuns, points: Floats, group_edges: Ints) -> "Cells":
        """The groups are a layout's streams, or their segments."""
        draws, lengths = Draws.of(runs.layout, runs.traces(points)), np.diff(group_edges)
        groups = np.arange(len(lengths), dtype=np.int16).repeat(lengths)[draws.columns]
        return cls(groups, cells_of(draws.scores(points)), draws.edges)


@dataclass(frozen=True)
class Phases:
    ratios: Floats  # (phases, groups, cells): the tilted density over the normal one
    hazards: Floats  # (phases - 1, draws): the chance of leaving a phase just before each draw

    def log_ratios(self, runs: Cells) -> Floats:
        return self.expectations(runs, np.empty(0))[0]

    def expectations(self, runs: Cells, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Each run's log(q / f), and totals over the weighted runs of their unseen phases.

        Those are the draws in each cell, and (2, phases - 1, draws) the exits and the stays.
        """
        shapes = (self.ratios.shape, (2, *self.hazards.shape)) if len(weights) else ((0, 0, 0),) * 2
        counts, changes = map(np.zeros, shapes)
        arrays = runs.groups, runs.cells, runs.edges, self.ratios, self.hazards
        return _forward_backward(*arrays, weights, counts, changes), counts, changes


@dataclass(frozen=True, eq=False)
class StreamTilt:
    """Phases with a law for each segment, as a proposal.

    Since they follow the order of draws, drawing a point makes its run.
    """

    runs: TracedRuns
    phases: Phases
    _weakened: dict[float, Phases] = field(default_factory=dict)

    @property
    def dimension(self) -> int:
        return self.runs.layout.dimension

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        cells = Cells.of(self.runs, points, self.runs.layout.segment_edges)
        return np.transpose([self._at(each).log_ratios(cells) for each in strengths.tolist()])

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        phases, count, edges = self._at(strength), len(uniforms), self.runs.layout.segment_edges
        # Each column is used in one phase at most, so the layers may share their plain scores.
        layers = normal_points(count, self.dimension, rng)[:, None].repeat(PHASES + 1, axis=1)
        for phase, segment in np.argwhere(np.ptp(phases.ratios, axis=2) > 0):
            block = layers[:, phase, edges[segment] : edges[segment + 1]]
            block[:] = draw_scores(phases.ratios[phase, segment], block.shape, rng)
        return self.runs.make_in_layers(layers, _change_times(phases.hazards, count, rng))

    def _at(self, strength: float) -> Phases:
        if strength not in self._weakened:
            ratios = weakened(self.phases.ratios, strength)
            self._weakened[strength] = Phases(ratios, self.phases.hazards)
        return self._weakened[strength]


def normalised(ratios: Floats) -> Floats:
    return ratios / (ratios @ MASSES)[..., None]


def cells_of(scores: Floats) -> NDArray[np.int16]:
    cells = np.floor(scores * _CELLS_A_UNIT) + (_REACH * _CELLS_A_UNIT + 1)
    return np.clip(cells, 0, len(MASSES) - 1).astype(np.int16)


def weakened(ratios: Floats, strength: float) -> Floats:
    """Laws with about that share of the divergence from the normal one."""
    if strength == 1:
        return ratios
    weaker = ratios ** math.sqrt(strength)
    for index in map(tuple, np.argwhere(special.xlogy(ratios, ratios) @ MASSES > _FAR_TILT)):
        weaker[index] = _drawn_in(ratios[index], math.sqrt(strength))
    return normalised(weaker)


def _drawn_in(ratios: Floats, share: float) -> Floats:
    """The law whose quantiles lie that share of the way from the normal ones to these."""
    masses = ratios * MASSES
    below, above = np.cumsum(masses)[:-1], np.cumsum(masses[::-1])[-2::-1]
    plain = np.where(below < 0.5, special.ndtri(below), -special.ndtri(above))
    moved = np.maximum.accumulate(plain + share * (_INNER_EDGES - plain))
    scores = np.r_[-np.inf, np.interp(_INNER_EDGES, moved, plain), np.inf]
    masses = np.where(
        scores[1:] < 0, np.diff(special.ndtr(scores)), -np.diff(special.ndtr(-scores))
    )
    return np.maximum(masses / MASSES, 1e-3)


def draw_scores(ratios: Floats, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    count = math.prod(shape)
    cells = rng.permutation(np.arange(len(MASSES)).repeat(rng.multinomial(count, ratios * MASSES)))
    tails = _TAILS[cells] + (1 - rng.random(count)) * MASSES[cells]
    return np.copysign(special.ndtri(tails), CENTRES[cells]).reshape(shape)


def _change_times(hazards: Floats, count: int, rng: np.random.Generator) -> Ints:
    """The first draw of each later phase, and a last time that no run reaches."""
    times, earliest, never = [], np.zeros(count, np.int64), hazards.shape[1]
    for phase_hazards in hazards:
        spent = np.append(0, np.cumsum(-np.log1p(-phase_hazards)))
        times.append(spent.searchsorted(spent[earliest] + rng.exponential(size=count), "right") - 1)
        earliest = np.minimum(times[-1] + 1, never)
    return np.column_stack([*times, np.full(count, never)])


@cached_njit()
def _forward_backward(
    groups: NDArray[np.int16],
    cells: NDArray[np.int16],
    edges: Ints,
    ratios: Floats,
    hazards: Floats,
    weights: Floats,
    counts: Floats,
    changes: Floats,
) -> Floats:
    """The chances of the three phases are kept apart, since loops over so few are slow."""
    log_ratios = np.zeros(len(edges) - 1)
    before = np.empty((hazards.shape[1] + 1, 4))  # each draw: those chances, and their rescaling
    for run in range(len(log_ratios)):
        first, length = edges[run], edges[run + 1] - edges[run]
        a, b, c = 1.0, 0.0, 0.0
        for time in range(length):
            group, cell = groups[first + time], cells[first + time]
            before[time, 0], before[time, 1], before[time, 2], before[time, 3] = a, b, c, 1.0
            entering, leaving = a * hazards[0, time], b * hazards[1, time]
            a = (a - entering) * ratios[0, group, cell]
            b = (b - leaving + entering) * ratios[1, group, cell]
            c = (c + leaving) * ratios[2, group, cell]
            total = a + b + c
            if not 1e-30 < total < 1e30:
                log_ratios[run] += math.log(total)
                before[time, 3] = 1 / total
                # The floor keeps a phase that falls far behind from rounding to zero for good.
                a, b, c = a / total + 1e-200, b / total, c / total
        log_ratios[run] += math.log(a + b + c)
        if len(weights) == 0 or weights[run] == 0:
            continue
        a = b = c = weights[run] / (a + b + c)
        for time in range(length - 1, -1, -1):
            group, cell, scale = groups[first + time], cells[first + time], before[time, 3]
            a *= ratios[0, group, cell] * scale
            b *= ratios[1, group, cell] * scale
            c *= ratios[2, group, cell] * scale
            stays_a, enters = (1 - hazards[0, time]) * a, hazards[0, time] * b
            stays_b, leaves = (1 - hazards[1, time]) * b, hazards[1, time] * c
            in_a, in_b, in_c = before[time, 0], before[time, 1], before[time, 2]
            counts[0, group, cell] += in_a * stays_a
            counts[1, group, cell] += in_a * enters + in_b * stays_b
            counts[2, group, cell] += in_b * leaves + in_c * c
            changes[0, 0, time] += in_a * enters
            changes[0, 1, time] += in_b * leaves
            changes[1, 0, time] += in_a * stays_a
            changes[1, 1, time] += in_b * stays_b
            a, b, c = min(stays_a + enters, 1e200), min(stays_b + leaves, 1e200), min(c, 1e200)
    return log_ratios
