"""Fitting a mixture of stream tilts to weighted hits, by expectation and maximisation."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.simulation.tilts import (
    CENTRES,
    MASSES,
    PHASES,
    Cells,
    Phases,
    StreamTilt,
    normalised,
)
from rareevent.simulation.traces import TracedRuns
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.families import Evidence
from rareevent.static.proposals.mixture import Layer, Mixture

_MOST_DRAWS, _LEAST_RUNS = 150_000, 150  # that one fit looks at
_MOST_TILTS = 12
_STEP_GAIN, _MOMENT_GAIN = 5.0, 3.0  # in log likelihood, for each to be more than noise
_WEAKER = 0.7  # the strength of the twins, which bound the weights where a fit is too sharp


@dataclass(frozen=True)
class Hits:
    runs: Cells
    weights: Floats  # they add up to the number of independent runs that these are worth
    shape: tuple[int, int]  # groups, and the most draws of a run

    @classmethod
    def of(cls, runs: TracedRuns, cloud: Cloud, group_edges: Ints) -> "Hits":
        length = np.mean([trace.steered for trace in runs.traces(cloud.points[:50])]) + 1
        cloud = thinned(cloud, max(int(_MOST_DRAWS / length), _LEAST_RUNS))
        shape = len(group_edges) - 1, runs.layout.dimension
        return cls(Cells.of(runs, cloud.points, group_edges), cloud.size * cloud.weights, shape)

    @property
    def mean_length(self) -> float:
        return max(float(np.average(np.diff(self.runs.edges), weights=self.weights)), 1.0)

    def counts(self, chosen: Bools | bool = True) -> Floats:
        """The weighted draws, or the chosen ones: (streams, cells)."""
        runs, streams = self.runs, self.shape[0]
        cells = runs.groups.astype(np.int64) * len(MASSES) + runs.cells
        counts = np.bincount(
            cells, chosen * self.weights.repeat(np.diff(runs.edges)), streams * len(MASSES)
        )
        return counts.astype(np.float64).reshape(streams, len(MASSES))

    def weighted(self, weights: Floats) -> "Hits":
        return Hits(self.runs, weights, self.shape)


@dataclass(frozen=True)
class Fitted:
    tilts: list[Phases]
    shares: Floats
    costs: Floats  # of each tilt's parameters, in log likelihood

    def log_terms(self, hits: Hits) -> Floats:
        """(tilts, runs)"""
        return np.log(self.shares)[:, None] + [each.log_ratios(hits.runs) for each in self.tilts]

    def merit(self, hits: Hits) -> float:
        """The log likelihood, less what its parameters would gain from noise."""
        log_ratios = special.logsumexp(self.log_terms(hits), axis=0)
        return float(hits.weights @ log_ratios - self.costs.sum())

    def refined(self, hits: Hits, rounds: int, only_bursts: bool = False) -> "Fitted":
        fitted = self
        for _ in range(rounds):
            weights = hits.weights[None]
            if len(fitted.tilts) > 1:
                weights = weights * special.softmax(fitted.log_terms(hits), axis=0)
            totals = weights.sum(axis=1)
            kept = np.flatnonzero(totals > 0.004 * totals.sum())
            fits = [
                _refitted(fitted.tilts[i], hits.weighted(weights[i]), only_bursts) for i in kept
            ]
            tilts, costs = zip(*fits, strict=True)
            fitted = Fitted([*tilts], totals[kept] / totals[kept].sum(), np.array(costs))
        return fitted

    def beside(self, other: "Fitted") -> "Fitted":
        shares = np.append(0.8 * self.shares, 0.2 * other.shares)
        return Fitted(self.tilts + other.tilts, shares, np.append(self.costs, other.costs))


class StreamFamily:
    """A family of proposals for the static default. Each fit goes on from the last."""

    __name__ = "streams"

    def __init__(self, runs: TracedRuns) -> None:
        self._runs = runs
        self._fitted: Fitted | None = None

    def __call__(self, evidence: Evidence) -> list[Mixture]:
        cloud, leads = evidence.cloud, evidence.findings.leads
        if cloud is None and not len(leads):
            return []
        cloud, layout = cloud or Cloud.tempered(leads, np.zeros(len(leads))), self._runs.layout
        self._fitted = fitted = fit_tilts(Hits.of(self._runs, cloud, layout.edges), self._fitted)
        hits = Hits.of(self._runs, cloud, layout.segment_edges)
        places = layout.edges.searchsorted(layout.segment_edges[:-1], side="right") - 1
        tilts = [StreamTilt(self._runs, each) for each in _by_segment(fitted, hits, places)]
        jump = StreamTilt(self._runs, _any_jump(hits, evidence.log_probability))
        return [
            Mixture([Layer(each, strength) for each in tilts], fitted.shares + 0.02)
            for strength in (1.0, _WEAKER)
        ] + [Mixture([Layer(jump)], [1.0])]


def thinned(cloud: Cloud, most: int) -> Cloud:
    """By systematic resampling, if it has more points than that."""
    if len(cloud.points) <= most:
        return cloud
    rows = np.cumsum(cloud.weights[:-1]).searchsorted((np.arange(most) + 0.5) / most)
    rows, counts = np.unique(rows, return_counts=True)
    weights = counts / most
    worth = min(cloud.size * float(weights @ weights), 1.0)
    return Cloud(cloud.points[rows], weights, np.full(len(rows), worth))


def fit_tilts(hits: Hits, earlier: Fitted | None) -> Fitted:
    """The best single tilt or the earlier mixture, and then more for the hits that it misses."""
    rivals = [_best_tilt(hits)] + ([earlier.refined(hits, 3)] if earlier else [])
    fitted = max(rivals, key=lambda each: each.merit(hits))
    while len(fitted.tilts) < _MOST_TILTS:
        log_ratios = special.logsumexp(fitted.log_terms(hits), axis=0)
        shortfalls = hits.weights * np.exp(np.minimum(np.median(log_ratios) - log_ratios, 5))
        missed = np.minimum(hits.weights, shortfalls / math.exp(3))
        # Hits that are missed for opposite reasons cancel, so the worst is also tried alone.
        worst = 1.0 * (np.arange(len(missed)) == shortfalls.argmax())
        trials = [fitted.beside(_best_tilt(hits.weighted(each), 2)) for each in (missed, worst)]
        best = max((each.refined(hits, 4) for each in trials), key=lambda each: each.merit(hits))
        gain = (best.merit(hits) - fitted.merit(hits)) / hits.weights.sum()
        if gain < 0.05 or len(best.tilts) <= len(fitted.tilts):
            return best if gain > 0 else fitted
        fitted = best
    return fitted


def _best_tilt(hits: Hits, rounds: int = 4) -> Fitted:
    """From bursts of several durations, between the whole run and a single draw."""
    length = hits.mean_length
    durations = np.geomspace(length, 1, 2 + int(math.log(length, 4)))
    whole, *bursts = (_burst(hits, each).refined(hits, 1, only_bursts=True) for each in durations)
    starts = [whole, *sorted(bursts, key=lambda each: -each.merit(hits))[:2]]
    tilts = [each.refined(hits, rounds - 1, only_bursts=True) for each in starts]
    return max(tilts, key=lambda each: each.merit(hits)).refined(hits, rounds)


def _burst(hits: Hits, duration: float) -> Fitted:
    """A tilt fitted to the most unusual stretch of so many draws in each hit."""
    (streams, longest), length, runs = hits.shape, hits.mean_length, hits.runs
    is_inside = _unusual_stretches(
        runs.groups, CENTRES[runs.cells], runs.edges, round(duration), streams
    )
    ratios = np.ones((PHASES, streams, len(MASSES)))
    ratios[1], _ = fit_laws(hits.counts(is_inside))
    hazards = np.minimum([[1.5 / length], [1 / duration]], 0.9).repeat(longest, axis=1)
    if duration > 0.9 * length:
        hazards[0, 0], hazards[1] = 0.9, hazards[1] / 2
    return Fitted([Phases(ratios, hazards)], np.ones(1), np.zeros(1))


def _by_segment(fitted: Fitted, hits: Hits, places: Ints) -> list[Phases]:
    """Each segment departs from its stream's law where the hits say so.

    The first draws of a run often must: most outbreaks end with their first case.
    """
    shared = [Phases(each.ratios[:, places], each.hazards) for each in fitted.tilts]
    chances = special.softmax(replace(fitted, tilts=shared).log_terms(hits), axis=0)
    return [
        _refitted(each, hits.weighted(own * hits.weights), False, each.ratios)[0]
        for each, own in zip(shared, chances, strict=True)
    ]


def _any_jump(hits: Hits, log_probability: float) -> Phases:
    """One draw of any stream lies far out: a way to the event that no score need lead to."""
    streams, longest = hits.shape
    reach = math.sqrt(2 * (math.log(hits.mean_length) - log_probability))
    ratios = np.ones((PHASES, streams, len(MASSES)))
    is_far = np.abs(CENTRES).clip(0.6 * reach, reach + 1) == np.abs(CENTRES)
    ratios[1] = normalised(is_far / MASSES + 1e-3)
    hazards = np.array([[min(1.5 / hits.mean_length, 0.5)], [0.99]])
    return Phases(ratios, hazards.repeat(longest, axis=1))


def _refitted(
    phases: Phases, hits: Hits, only_bursts: bool, priors: Floats | float = 1.0
) -> tuple[Phases, float]:
    _, counts, (exits, stays) = phases.expectations(hits.runs, hits.weights)
    if only_bursts:
        counts[::2] = 0
    ratios, cost = fit_laws(counts, priors)
    hazards, least = np.empty_like(exits), 0.05 / hits.mean_length
    for phase, exposures in enumerate(exits + stays):
        usual = (exits[phase].sum() + least) / (exposures.sum() + 1)
        rates, _, steps = _fit_steps(exits[phase], usual * exposures)
        hazards[phase], cost = np.clip(usual * rates, least, 0.97), cost + _STEP_GAIN * steps
    return Phases(ratios, hazards), cost


def fit_laws(counts: Floats, priors: Floats | float = 1.0) -> tuple[Floats, float]:
    """From counts by cell, each density over the normal one; and the parameters' cost.

    A law is its prior, perhaps with another mean and variance, times a step function. Steps follow
    a test such as ``rng.random() < p``, which no smooth law can.
    """
    ratios, cost = priors * np.ones(counts.shape), 0.0
    for index in map(tuple, np.argwhere(counts.sum(axis=-1) > 0.5)):
        own, prior, best, best_cost = counts[index], ratios[index].copy(), 0.0, 0.0
        for powers, parameters in ((0 * CENTRES, 0), _moment_tilt(own, prior * MASSES)):
            smooth = normalised(prior * np.exp(powers))
            rates, gain, steps = _fit_steps(own, own.sum() * smooth * MASSES)
            own_cost = _MOMENT_GAIN * parameters + _STEP_GAIN * steps
            if (merit := gain + own @ np.log(smooth / prior) - own_cost) > best + 1e-6:
                ratios[index], best, best_cost = normalised(smooth * rates), merit, own_cost
        cost += best_cost
    return np.maximum(ratios, 1e-100), cost


def _moment_tilt(counts: Floats, masses: Floats) -> tuple[Floats, int]:
    """The log ratio of normal laws with the moments of the counts and masses; its parameters."""
    total, usual_mean = counts.sum(), masses @ CENTRES
    mean, usual = counts @ CENTRES / total, max(masses @ np.square(CENTRES - usual_mean), 0.5)
    # A narrower law would have weights of infinite variance.
    spread = max((counts @ np.square(CENTRES - mean) / usual + 2) / (total + 2), 0.6)
    is_spread = total * (spread - 1 - math.log(spread)) / 2 > _MOMENT_GAIN
    squares = (CENTRES - usual_mean) ** 2 - (CENTRES - mean) ** 2 / (spread if is_spread else 1)
    return np.clip(squares / (2 * usual), -60, 60), 1 + int(is_spread)


@cached_njit()
def _fit_steps(counts: Floats, expected: Floats) -> tuple[Floats, float, int]:
    """Counts over expectations as a step function, its gain in log likelihood, and its cuts."""
    rates, total_gain, cuts = np.empty(len(counts)), 0.0, 0
    pending = [(0, len(counts))]
    while pending:
        start, end = pending.pop()
        count = expectation = 0.0
        for cell in range(start, end):
            count, expectation = count + counts[cell], expectation + expected[cell]
        whole = count * math.log((count + 1e-12) / (expectation + 1e-12))
        best, cut, left, left_expected = _STEP_GAIN, 0, 0.0, 0.0
        for cell in range(start, end - 1):
            left, left_expected = left + counts[cell], left_expected + expected[cell]
            if counts[cell] + counts[cell + 1] == 0:
                continue
            right, right_expected = max(count - left, 0.0), max(expectation - left_expected, 0.0)
            gain = left * math.log((left + 1e-12) / (left_expected + 1e-12)) - whole
            gain += right * math.log((right + 1e-12) / (right_expected + 1e-12))
            # A few far draws are no evidence for a step of their own.
            if gain > best and min(max(left, left_expected), max(right, right_expected)) > 0.9:
                best, cut = gain, cell + 1
        if cut:
            pending.append((start, cut))
            pending.append((cut, end))
            total_gain, cuts = total_gain + best, cuts + 1
        else:
            rate = (count + 0.5) / (expectation + 0.5)
            rate = max(rate, (count - 0.5) / (expectation + 1e-12))
            for cell in range(start, end):
                rates[cell] = rate
    return rates, total_gain, cuts


@cached_njit()
def _unusual_stretches(
    places: NDArray[np.int16], scores: Floats, edges: Ints, duration: int, streams: int
) -> Bools:
    """In each run, the stretch of draws over which the streams' means are furthest from 0."""
    is_inside = np.zeros(len(places), np.bool_)
    for run in range(len(edges) - 1):
        sums, counts = np.zeros(streams), np.zeros(streams)
        first, square, best, best_end = edges[run], 0.0, -1.0, edges[run + 1]
        for draw in range(first, edges[run + 1]):
            for moved, sign in ((draw, 1), (draw - duration, -1)):
                if moved >= first:
                    place = places[moved]
                    square -= sums[place] ** 2 / max(counts[place], 1)
                    sums[place] += sign * scores[moved]
                    counts[place] += sign
                    square += sums[place] ** 2 / max(counts[place], 1)
            if draw - first >= duration - 1 and square > best:
                best, best_end = square, draw + 1
        for draw in range(max(best_end - duration, first), best_end):
            is_inside[draw] = True
    return is_inside
