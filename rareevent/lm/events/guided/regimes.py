"""Sorting prefixes into regimes: groups whose futures should look alike."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import Step
from rareevent.lm.events.guided.grouping import SMALL_VOCABULARY
from rareevent.lm.events.guided.moves import OpenMoves
from rareevent.lm.events.guided.trace import Singles, Trace

_HIDDEN_WIDTH = 128
_FAST, _SLOW = 0.3, 0.08  # rates of the running averages
_DISCOUNT = 0.9
_HORIZON = 16
_RIDGE = 30.0  # in observations
_NODES_PER_CLUSTER = 700
_MOST_CLUSTERS = 96
_MOST_REGIMES = 384
_CLUSTERING_SAMPLE = 8_000
# The first features stand as coordinates of their own; see `FeatureMemory`.
_DIRECT_FEATURES = 2
# Of: the gain to come, the upside to come, the next gain, the next upside, the direct features.
_COORDINATE_WEIGHTS = np.array([2.0, 1.0, 0.8, 0.6, 0.8, 0.4])


class FeatureMemory:
    """Running averages for each row of a batch. ``unit`` is a typical change in the score."""

    def __init__(self, rows: int, move_count: int, unit: float) -> None:
        self._unit = unit
        self._averages = np.zeros((rows, 2 + move_count), np.float32)
        self._gains = np.zeros((rows, 3), np.float32)  # the last, and its fast and slow averages

    def features(self, step: Step, moves: OpenMoves) -> Singles:
        """Take in a step. The first two columns are averages of looping and of entropy."""
        rows, position, next_tokens = step.rows, step.position, step.next
        now = np.column_stack([moves.continuation, next_tokens.entropy(), moves.masses])
        self._averages[rows] += (_FAST if position else 1.0) * (now - self._averages[rows])
        columns = [
            self._averages[rows],
            now[:, :2],
            np.sqrt(moves.masses),
            self._gains[rows],
            np.log1p(moves.matched),
            np.full(len(rows), 1 / (position + 1)),
        ]
        # The masses of a small vocabulary are the whole distribution already.
        if next_tokens.vocab_size > SMALL_VOCABULARY:
            columns.append(next_tokens.hidden(_HIDDEN_WIDTH))
        return np.column_stack([column.astype(np.float32, copy=False) for column in columns])

    def add_gains(self, rows: Ints, gains: Floats) -> None:
        bounded = 3 * np.arcsinh(gains[:, None] / (3 * self._unit))
        self._gains[rows] += np.array([1.0, _FAST, _SLOW]) * (bounded - self._gains[rows])

    def select(self, ancestors: Ints) -> None:
        self._averages, self._gains = self._averages[ancestors], self._gains[ancestors]


@dataclass(frozen=True)
class Trend:
    """A few numbers that say where a prefix's score is heading."""

    readout: Singles  # (features, 2): the discounted gain and upside to come, up to a constant
    move_gains: Floats  # (moves, 2): each move's mean gain and upside

    @classmethod
    def fit(cls, trace: Trace, increments: Floats) -> Self:
        """Fitted value iteration with linear features, which needs no path to have survived."""
        typical = np.average(increments, weights=trace.ratios)
        gains = np.column_stack([increments, np.maximum(increments - typical, 0) ** 2])
        move_count = trace.masses.shape[1]
        visits = np.maximum(np.bincount(trace.moves, minlength=move_count), 1)
        totals = [np.bincount(trace.moves, column, move_count) for column in gains.T]
        move_gains = np.column_stack(totals) / visits[:, None]
        # Averaging over the moves leaves only the part of a gain that its move does not explain.
        ratios = np.minimum(trace.ratios, 3.0)
        rewards = (trace.masses @ move_gains)[trace.parents]
        rewards += ratios[:, None] * (gains - move_gains[trace.moves])
        return cls(_discounted_readout(trace, rewards, ratios), move_gains)

    def __call__(self, features: Singles, masses: Floats | Singles) -> Floats:
        gain, upside = (masses @ self.move_gains).T
        log_upside = np.log(upside + 1e-9 * self.move_gains[:, 1].max() + 1e-300)
        direct = features[:, :_DIRECT_FEATURES]
        return np.column_stack([features @ self.readout, gain, log_upside, direct])


@dataclass(frozen=True)
class Regimes:
    """A regime is a cluster of trends together with an anchor, such as a rare last token."""

    trend: Trend
    middle: Floats
    spread: Floats
    centres: Floats  # (clusters, coordinates)
    table: Ints  # (anchors, clusters) -> regime
    anchors: Ints  # (regimes,)
    clusters: Ints  # (regimes,)
    distances: Floats  # (regimes, regimes) squared

    @classmethod
    def fit(
        cls,
        trace: Trace,
        increments: Floats,
        levels: Floats,
        anchor_count: int,
        rng: np.random.Generator,
    ) -> Self:
        trend = Trend.fit(trace, increments)
        raw = trend(trace.features, trace.masses)
        low, middle, high = np.quantile(raw, [0.25, 0.5, 0.75], axis=0)
        spread = np.maximum(high - low, 0.3 * raw.std(axis=0)) + 1e-6 * np.abs(middle) + 1e-300
        points = _compress(raw, middle, spread, levels)
        # Anchors that are common multiply the regimes, so they leave room for fewer clusters.
        busy = np.count_nonzero(np.bincount(trace.anchors) > len(points) / (10 * anchor_count))
        busy_anchors = int(busy) if np.mean(trace.anchors == 0) < 0.5 else 1
        supported = (len(points) // _NODES_PER_CLUSTER + 6) * (2 if levels.any() else 1)
        wanted = min(supported, _MOST_CLUSTERS, _MOST_REGIMES // busy_anchors)
        centres = _cluster(points, wanted, rng)
        pairs = trace.anchors * len(centres) + vq(points, centres)[0]
        seen, regimes, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        places = np.column_stack([np.bincount(regimes, column) / sizes for column in points.T])
        # A pair that was never seen joins the nearest regime, of its own anchor if there is one.
        anchors, clusters = np.divmod(seen, len(centres))
        foreign = 1e6 * (np.arange(anchor_count)[:, None] != anchors)
        table = (cdist(centres, places, "sqeuclidean") + foreign[:, None]).argmin(axis=2)
        table.flat[seen] = np.arange(len(seen))
        distances = cdist(places, places, "sqeuclidean")
        return cls(trend, middle, spread, centres, table, anchors, clusters, distances)

    def __len__(self) -> int:
        return len(self.distances)

    def at_levels(self, levels: Floats) -> Ints:
        """(regimes + 1, levels) what each would be called at each level; the last has stopped."""
        trends = cdist(self.centres[:, :-1], self.centres[:, :-1], "sqeuclidean")
        gaps = (levels[:, None] - self.centres[:, -1]) ** 2
        clusters = (trends[:, None] + gaps).argmin(axis=2)
        aliases = self.table[self.anchors[:, None], clusters[self.clusters]]
        return np.vstack([aliases, np.full(len(levels), len(self))])

    def of(
        self, features: Singles, masses: Floats | Singles, levels: Floats, anchors: Ints
    ) -> Ints:
        return self.table[anchors, vq(self.points(features, masses, levels), self.centres)[0]]

    def points(self, features: Singles, masses: Floats | Singles, levels: Floats) -> Floats:
        """The coordinates in which prefixes are clustered."""
        return _compress(self.trend(features, masses), self.middle, self.spread, levels)


def _compress(raw: Floats, middle: Floats, spread: Floats, levels: Floats) -> Floats:
    """Far outliers would otherwise take all the clusters."""
    return np.column_stack([np.arcsinh((raw - middle) / spread) * _COORDINATE_WEIGHTS, levels])


def _discounted_readout(trace: Trace, rewards: Floats, ratios: Floats) -> Singles:
    onward = np.flatnonzero(trace.children >= 0)
    width = trace.features.shape[1]
    if len(onward) == 0:
        return np.zeros((width, rewards.shape[1]), np.float32)
    mean = trace.features.mean(axis=0, dtype=np.float64).astype(np.float32)
    scale = trace.features.std(axis=0) + np.float32(1e-3)
    # Single precision needs the rewards near 1, and only the readout's direction matters.
    rewards = (rewards - rewards.mean(axis=0)) / (rewards.std(axis=0) + 1e-300)
    gram, carry = np.zeros((width, width)), np.zeros((width, width))
    immediate = np.zeros((width, rewards.shape[1]))
    for edges in np.array_split(onward, len(onward) // 4096 + 1):
        root = np.sqrt(ratios[edges, None]).astype(np.float32)
        before = (trace.features[trace.parents[edges]] - mean) * (root / scale)
        after = (trace.features[trace.children[edges]] - mean) * (root / scale)
        gram += before.T @ before
        carry += before.T @ after
        immediate += before.T @ (rewards[edges] * root).astype(np.float32)
    factor = linalg.cho_factor(gram + (_RIDGE + 1e-4 * len(onward)) * np.eye(width))
    readout = np.zeros_like(immediate)
    for _ in range(_HORIZON):
        readout = linalg.cho_solve(factor, immediate + _DISCOUNT * carry @ readout)
    return (readout / scale[:, None]).astype(np.float32)


def _cluster(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """At most ``count`` k-means centres. The seeding sees every point, so rare groups get one."""
    columns = np.ascontiguousarray(points.T, dtype=np.float32)
    chosen = [int(rng.integers(len(points)))]
    gaps = np.full(len(points), np.inf, np.float32)
    while True:
        np.minimum(gaps, ((columns - columns[:, chosen[-1], None]) ** 2).sum(axis=0), out=gaps)
        if len(chosen) == count or gaps.max() < 1e-2:
            break
        reach = np.cumsum(gaps, dtype=np.float64)
        # The first few are the farthest points: a regime seen once must not share a cluster.
        drawn = np.searchsorted(reach, rng.random() * reach[-1])
        chosen.append(int(gaps.argmax() if len(chosen) <= count // 4 else drawn))
    centres = points[chosen]
    sample = np.concatenate([centres, points[:: len(points) // _CLUSTERING_SAMPLE + 1]])
    for _ in range(8):
        labels = vq(sample, centres)[0]
        sizes = np.bincount(labels)
        totals = np.column_stack([np.bincount(labels, column) for column in sample.T])
        centres = totals[sizes > 0] / sizes[sizes > 0, None]
    return centres
