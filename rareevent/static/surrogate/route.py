"""The course of a run on a small budget, and what it says of the event."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

from rareevent.arrays import Floats, Ints
from rareevent.static.inputs.joint import Inputs
from rareevent.static.readings.modes import FailureMode, Hits, input_importance
from rareevent.static.result import EventSamples
from rareevent.static.surrogate.audit import audit
from rareevent.static.surrogate.clusters import Mixture
from rareevent.static.surrogate.learning import Learned, learn_in_rounds, probes
from rareevent.static.surrogate.model import Calls, Responses, Surrogate
from rareevent.static.surrogate.pool import (
    AMPLE_SHARE,
    Pool,
    even_pool,
    nearest_boundary_points,
    track_event,
    with_sampled_core,
)
from rareevent.stats.audited_sample import AuditedSample
from rareevent.stats.estimate import Estimate

_LEAST_CALLS = 24  # a budget of 30, less the score's signature and some slack
_SAMPLING_CALLS = 1_000  # from here on sampling has calls enough to take over
_MOST_CALLS = 9_900  # beyond, sampling is nearly as precise, and searches far more widely
_MOST_INPUTS, _MOST_INPUTS_BESIDE_SAMPLING = 200, 30
_MOST_TRAINING = 360
_LEAST_AUDIT = 10
_PROBED_INDEX = 4.5
_POOL_SIZE, _LARGEST_POOL, _POOL_FLOATS = 2**15, 2**17, 4_000_000
_SAME_MODE = 1.0  # the distance within which two design points are one


def applies(calls: int, dimension: int) -> bool:
    """Whether a surrogate is worth trying on this many calls."""
    if calls < _SAMPLING_CALLS:
        return calls >= max(_LEAST_CALLS, dimension) and dimension <= _MOST_INPUTS
    return calls <= _MOST_CALLS and dimension <= _MOST_INPUTS_BESIDE_SAMPLING


@dataclass(frozen=True)
class Answer:
    """The parts of a result. Its scores are oriented so that the event is the upper tail."""

    estimate: Estimate
    sample: AuditedSample
    modes: tuple[FailureMode, ...]
    importance: dict[str, Estimate]
    samples: EventSamples


@dataclass(frozen=True)
class Pilot:
    """A frozen surrogate. Where it does not win, its calls are evidence for another route."""

    learned: Learned
    inputs: Inputs
    points: Floats
    responses: Floats
    wins: bool
    relative_error: float | None

    def finish(self, calls: int, rng: np.random.Generator) -> Answer:
        """Audit it with at most ``calls`` fresh calls."""
        learned, surrogate = self.learned, self.learned.surrogate
        if self.relative_error is not None:
            calls = min(calls, _wanted_audit(learned, self.relative_error))
        proposal = learned.proposal
        for _ in range(2):
            proposal, trial = track_event(surrogate, proposal, learned.hits, 3, rng)
        size = _pool_size(learned, calls, self.relative_error)
        pool = even_pool(surrogate, proposal, size, rng)
        if trial.probability and trial.effective_share < AMPLE_SHARE:
            pool = with_sampled_core(surrogate, pool, self.inputs.step_edges, rng)
        sample = audit(surrogate, pool, learned.spread, calls, rng)
        estimate = sample.exceedance(surrogate.question.threshold)
        return Answer(estimate, sample, *_describe(surrogate, self.inputs, proposal, pool, sample))


def learn(
    question: Responses,
    inputs: Inputs,
    points: Floats,
    responses: Floats,
    calls: int,
    relative_error: float | None,
    rng: np.random.Generator,
) -> Pilot:
    """Train a surrogate on the known ``points`` and ``responses``, and on a part of ``calls``."""
    known, made = Calls(points, responses.reshape(len(points), len(question.limits))), []

    def evaluate(points: Floats) -> Floats:
        made.append(Calls(points, question.evaluate(points)))
        return made[-1].responses

    def left() -> int:
        return calls - sum(map(len, made))

    recorded, width = dataclasses.replace(question, evaluate=evaluate), len(inputs.varying)
    training = int(min(0.75 * calls, 40 + 0.45 * calls, _MOST_TRAINING + width))
    enough = 2 * width + (80 if relative_error is None else 24)
    design_size = int(min(max(min(training, enough) / 4, 1.5 * width + 3), 0.7 * training))
    blind = 0 if relative_error else max(calls - 400, 0) // 12
    first = known + recorded.call(probes(blind, inputs.dimension, _PROBED_INDEX, rng))
    for learned in learn_in_rounds(recorded, inputs, first, training, design_size, rng):
        if calls - left() - blind >= enough and _is_done(learned, left(), relative_error):
            break
    wins = learned.doubted_share < (math.inf if left() < _SAMPLING_CALLS else 0.5)
    every = sum(made, known)
    return Pilot(learned, inputs, every.points, every.responses, wins, relative_error)


def _is_done(learned: Learned, calls: int, relative_error: float | None) -> bool:
    """Whether more training would be wasted: the audit can finish, or sampling should take over."""
    if calls >= 1.5 * _SAMPLING_CALLS and learned.doubted_share > 0.8:
        return True
    if len(learned.surprises):
        return False
    if relative_error is None:  # a budget this large has already paid for many probes
        return calls >= _SAMPLING_CALLS and learned.doubted_share < 0.004 * math.sqrt(calls)
    return _wanted_audit(learned, relative_error) <= min(len(learned.training) / 2, calls)


def _wanted_audit(learned: Learned, relative_error: float) -> int:
    needed = min(1.5 * learned.doubted_share / relative_error, 1e4) ** 2
    return int(max(needed, len(learned.training) / 4, _LEAST_AUDIT))


def _pool_size(learned: Learned, calls: int, relative_error: float | None) -> int:
    """Enough points that their own error, about ``2 / sqrt(size)`` or less, adds little."""
    error = relative_error or learned.doubted_share / math.sqrt(calls)
    most = min(_POOL_SIZE * max(2, math.sqrt(calls) / 5), _LARGEST_POOL)
    size = min(max(10 / max(error, 1e-6) ** 2, _POOL_SIZE), most)
    return int(max(min(size, _POOL_FLOATS / learned.pool.points.shape[1]), 4 * calls))


def _describe(
    surrogate: Surrogate, inputs: Inputs, proposal: Mixture, pool: Pool, sample: AuditedSample
) -> tuple[tuple[FailureMode, ...], dict[str, Estimate], EventSamples]:
    """The modes, importance and samples, with the audit's doubt in every share."""
    threshold, scores = surrogate.question.threshold, sample.scores.copy()
    scores[sample.audited] = sample.true_scores
    # Rows that are hits only by the surrogate, or only plausibly, serve the readings' errors.
    is_any = np.max([scores, sample.scores, sample.plausible_scores], axis=0) >= threshold
    rows = np.flatnonzero(is_any & (pool.weights > 0))
    points, weights = pool.points[rows], pool.weights[rows] * (scores[rows] >= threshold)
    if not weights.any():
        nothing = np.empty(0, dtype=np.int64)
        values = inputs.values(points[:0])
        return (
            (),
            {},
            EventSamples(points=values, weights=weights[:0], scores=scores[:0], modes=nothing),
        )
    weights /= weights.sum()
    centres, labels = _modes(surrogate, proposal, points, weights)
    values, normal_scores = inputs.values(centres), inputs.normal_scores(centres)
    modes = tuple(
        FailureMode(
            share=sample.given(threshold, rows, 1.0 * (labels == label), quantity="probability"),
            point=values[label],
            normal_scores=normal_scores[label],
            distance=float(np.linalg.norm(centres[label])),
        )
        for label in range(len(centres))
    )
    hits = Hits(points, weights, sample.replicates[rows], sample.replicate_count)
    shares = input_importance(inputs.normal_scores(points), hits)
    # An input's share moves about as the square of its mean normal score does.
    means = [sample.given(threshold, rows, column) for column in inputs.normal_scores(points).T]
    total = max(sum(mean.value**2 for mean in means), 1.0)
    importance = {}
    for name, share, mean in zip(inputs.names, shares, means, strict=True):
        error = min(mean.standard_error, 1.0)
        error = max(share.standard_error, (2 * abs(mean.value) + error) * error / total)
        importance[name] = dataclasses.replace(share, scaled_error=error)
    samples = EventSamples(
        points=inputs.values(points), weights=weights, scores=scores[rows], modes=labels, rows=rows
    )
    return modes, importance, samples


def _modes(
    surrogate: Surrogate, proposal: Mixture, points: Floats, weights: Floats
) -> tuple[Floats, Ints]:
    """The surrogate's design points, by falling share, and the one that each hit belongs to."""
    owners = np.argmax([part.log_density(points) + math.log(share) for part, share in proposal], 0)
    used, owners = np.unique(owners, return_inverse=True)
    # The nearest hit stands in where the search ends farther out, as at a sharp corner.
    distances = (points**2).sum(axis=1) + 1e6 * (weights == 0)
    nearest = [np.where(owners == each, distances, np.inf).argmin() for each in range(len(used))]
    found = nearest_boundary_points(surrogate, points[nearest], steps=14)
    is_better = (found**2).sum(axis=1) <= distances[nearest]
    found = np.where(is_better[:, None], found, points[nearest])
    if surrogate.predict(0 * points[:1]).clearance[0] >= 0:
        found[np.linalg.norm(found, axis=1).argmin()] = 0
    # Two points are of one mode if the event holds halfway along the arc between them.
    first, second = np.triu_indices(len(found), 1)
    radii, middles = np.linalg.norm(found, axis=1), found[first] + found[second]
    middles *= (0.515 * (radii[first] + radii[second]) / (np.linalg.norm(middles, axis=1) + 1e-9))[
        :, None
    ]
    joined = np.linalg.norm(found[first] - found[second], axis=1) < _SAME_MODE
    if len(first):
        joined |= surrogate.predict(middles).clearance >= 0
    graph = np.zeros((len(found),) * 2, dtype=bool)
    graph[first, second] = joined
    groups = csgraph.connected_components(graph, directed=False)[1]
    leaders = np.array([np.where(groups == each, radii, np.inf).argmin() for each in groups])
    totals = np.bincount(leaders[owners], weights, len(found))
    ranking = np.argsort(-totals, kind="stable")
    count = np.count_nonzero(totals > 0)
    return found[ranking[:count]], np.argsort(ranking)[leaders[owners]].clip(max=count - 1)
