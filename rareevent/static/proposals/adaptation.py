"""Fitting the proposal by rounds of importance sampling, and judging whether it can be trusted."""

import dataclasses
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.fallback import can_split, may_replace
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.blend import Blend
from rareevent.static.proposals.components import LOW_DIMENSION, Component
from rareevent.static.proposals.failure_counts import CountTilt
from rareevent.static.proposals.fitting import Cloud, fit_alike, fit_sparingly, fit_within
from rareevent.static.proposals.mixture import Mixture, Part
from rareevent.static.proposals.refitting import first_clusters, refit
from rareevent.static.proposals.tilts import CoordinateTilt, RadialTilt
from rareevent.static.search.exploration import Exploration
from rareevent.static.search.subset_simulation import Climb
from rareevent.stats.weights import LogWeights

_ROUND_SHARE = 0.05
_ADAPTATION_END, _RESCUE_END = 0.72, 0.88
_MOST_BIRTHS = 4
_LEAST_HITS = 15
_GOOD_SECOND_MOMENT, _ROUGH_SECOND_MOMENT = 7.0, 30.0
_SPLITTING_MARGIN, _SPLITTING_HANDICAP = 1.4, 10.0
# A fit that promises a larger error than this has weights whose tail the final draws cannot judge.
_POOR_ERROR, _LEAST_EFFECTIVE_SIZE = 0.085, 6


@dataclass(frozen=True)
class Round:
    """The draws of one round that paid off, with log |payoff| and log(|payoff| f / q)."""

    points: Floats
    log_payoffs: Floats
    log_terms: Floats
    draws: int

    @cached_property
    def effective_size(self) -> float:
        return LogWeights(self.log_terms).effective_size if len(self.log_terms) else 0.0

    @property
    def log_mean(self) -> float:
        log_total = LogWeights(self.log_terms).log_total if len(self.log_terms) else -math.inf
        return log_total - math.log(self.draws)

    @property
    def second_moment(self) -> float:
        """Of one draw's term, relative to the squared mean."""
        return self.draws / max(self.effective_size, 0.5)

    def is_poor(self, final_draws: int, climb: Climb) -> bool:
        """Whether its weights are too heavy to trust, given what splitting would cost instead."""
        limit = max(final_draws * _POOR_ERROR**2, climb.call_variance / _SPLITTING_HANDICAP)
        return self.effective_size < _LEAST_EFFECTIVE_SIZE or self.second_moment > limit


def adapt(
    problem: StaticProblem,
    exploration: Exploration,
    effort: int,
    rng: np.random.Generator,
    doubt_of: Callable[[Blend, Round], object],
) -> tuple[Blend, list[Round]]:
    """The fitted blend, and the rounds that led to it. A doubted fit gets a few more."""
    blend = _first_blend(problem, exploration)
    rounds: list[Round] = []
    least = min(0.06 * effort, problem.simulator.remaining / 3)
    limit = max(_ADAPTATION_END * effort, problem.calls + least)
    size = max(_ROUND_SHARE * effort, min(max(200, 8 * len(blend.clusters)), 0.08 * effort))
    while (draws := int(min(size, limit - problem.calls))) >= size / 2 or not rounds:
        last = sample_round(problem, _pilot_proposal(blend), draws, rng)
        rounds.append(last)
        if _should_yield(problem, exploration, rounds, size):
            break
        if not len(last.points):
            blend = dataclasses.replace(blend, clusters=blend.twins)
            continue
        blend = blend.reweighted(
            last.points, last.log_terms + last.log_payoffs, last.effective_size
        )
        # Rivals are dropped once the verdict on them rests on enough hits.
        decided = last.second_moment < _GOOD_SECOND_MOMENT or last.effective_size > 120
        if decided:
            blend = blend.without_losers()
        points, log_terms = _pool(rounds)
        blend = dataclasses.replace(blend, clusters=refit(blend.clusters, points, log_terms, rng))
        wants_rivals = blend.overall is not None or not decided
        if wants_rivals and len(points) >= _LEAST_HITS:
            kept = blend.tilts if decided else None
            blend = _with_rivals(
                problem, blend, Cloud.tempered(points, log_terms), exploration, kept
            )
        if newborn := _births(problem, exploration, blend, last, limit):
            shares = np.append(blend.clusters.shares, [0.05 / len(newborn)] * len(newborn))
            blend = dataclasses.replace(
                blend, clusters=Mixture(blend.clusters.components + newborn, shares)
            )
        elif _has_settled(rounds, problem.calls / (problem.calls + problem.simulator.remaining)):
            break
        if last.effective_size < 2 * problem.dimension + 20:
            size = min(1.3 * size, 0.1 * effort)
        is_rough = last.second_moment > _ROUGH_SECOND_MOMENT and len(rounds) < 4
        if limit - problem.calls < size / 2 and is_rough and doubt_of(blend, last):
            limit = min(problem.calls + size, max(limit, _RESCUE_END * effort))
    return blend.without_losers(), rounds


def _first_blend(problem: StaticProblem, exploration: Exploration) -> Blend:
    has_gaps = exploration.atlas.exhausted or exploration.atlas.is_continuum
    blend = Blend.starting(first_clusters(exploration), has_gaps)
    if exploration.drifted is not None:
        return dataclasses.replace(blend, guard=exploration.drifted)
    hits = exploration.climb.hits
    if 2 * exploration.atlas.explains(hits).sum() <= len(hits):
        hits = np.vstack([hits, exploration.fitted_strays])
    if len(hits) < 20:
        return blend
    blend = _with_rivals(problem, blend, Cloud.from_chains(hits), exploration, None)
    if (span := exploration.atlas.ridge_span) is not None:
        # Short chains see little of a ridge, but its design points give its size.
        spread = math.sqrt(1 + exploration.atlas.ridge_square / span.shape[1])
        overall = Component(0 * span[:, 0], span, np.full(span.shape[1], spread))
        blend = dataclasses.replace(blend, overall=overall)
    elif exploration.span is not None and (
        exploration.thin_span is not None
        or (exploration.climb.is_cramped and problem.dimension > LOW_DIMENSION // 2)
    ):
        overall = fit_within(Cloud.from_chains(exploration.climb.hits), exploration.span)
        blend = dataclasses.replace(blend, overall=overall)
    return blend


def _with_rivals(
    problem: StaticProblem,
    blend: Blend,
    cloud: Cloud,
    exploration: Exploration,
    kept: Collection[str] | None,
) -> Blend:
    """Fit the rivals to all the hits: the tilts named in ``kept``, or every one."""
    fitters: dict[str, Callable[[Cloud], Part]] = {
        "coordinates": partial(CoordinateTilt.fit, step_edges=problem.step_edges),
        "radius": RadialTilt.fit,
    }
    if cloud.points.shape[1] > 4:
        fitters["alike"] = fit_alike
    if exploration.unlisted is not None and len(exploration.unlisted.columns):
        fitters["failed parts"] = partial(CountTilt.fit, parts=exploration.unlisted)
    tilts: dict[str, Part] = {
        name: fit(cloud) for name, fit in fitters.items() if kept is None or name in kept
    }
    overall = fit_sparingly(cloud, None, exploration.span)
    return blend.with_rivals(overall, tilts, 1e-3)


def _pilot_proposal(blend: Blend) -> Mixture[Part]:
    """Minor clusters and losing rivals get more than their share, so that they improve too."""
    flattened = blend.clusters.shares**0.3
    clusters = Mixture(
        blend.clusters.components, blend.clusters.shares + flattened / flattened.sum()
    )
    blend = dataclasses.replace(blend, clusters=clusters)
    if blend.overall is not None:
        blend = blend.with_rivals(blend.overall, blend.tilts, 0.12)
    return blend.proposal()


def sample_round(
    problem: StaticProblem, proposal: Mixture[Part], draws: int, rng: np.random.Generator
) -> Round:
    parts = []
    for points, _ in proposal.draw(draws, 1, problem.chunk_rows, rng):
        payoffs = problem.evaluate(points).payoffs
        paying = (payoffs != 0) & np.isfinite(payoffs)
        parts.append((points[paying], np.log(np.abs(payoffs[paying]))))
    points, log_payoffs = map(np.concatenate, zip(*parts, strict=True))
    return Round(points, log_payoffs, log_payoffs + proposal.log_weights(points), draws)


def _pool(rounds: list[Round]) -> tuple[Floats, Floats]:
    """The last round, with the recent ones that were about as good."""
    good = [each for each in rounds[-3:] if each.second_moment <= 2 * rounds[-1].second_moment]
    return np.vstack([each.points for each in good]), np.concatenate(
        [each.log_terms for each in good]
    )


def _births(
    problem: StaticProblem, exploration: Exploration, blend: Blend, last: Round, limit: float
) -> list[Component]:
    """New components for the hits that the refitted mixture would still draw too seldom."""
    heaviest = np.argsort(-last.log_terms)[:_MOST_BIRTHS]
    points = last.points[heaviest]
    heavy = last.log_terms[heaviest] > np.median(last.log_terms) + math.log(10)
    heavy &= last.log_terms[heaviest] > last.log_mean + math.log(20)
    if heavy.any():
        log_terms = last.log_payoffs[heaviest] + blend.proposal().log_weights(points)
        heavy &= log_terms > last.log_mean + math.log(40)
    if not heavy.any():
        return []
    if problem.dimension <= LOW_DIMENSION // 2:
        return [Component.shifted(point) for point in points[heavy]]
    atlas = exploration.atlas
    if not len(atlas.points):
        return []
    known = len(atlas.anchors)
    atlas.search(points[heavy][:2], (limit - problem.calls) / 6)
    return list(map(Component.beyond, atlas.anchors[known:]))


def _should_yield(
    problem: StaticProblem, exploration: Exploration, rounds: list[Round], size: float
) -> bool:
    """Whether the calls are better left to splitting than spent on another round of ``size``."""
    left, climb = problem.simulator.remaining, exploration.climb
    if len(rounds) < 2 or not rounds[-1].is_poor(left, climb):
        return False
    if not may_replace(problem, climb, rounds[-1].log_mean):
        return False
    before, last = rounds[-2:]
    is_hopeless = len(rounds) >= 3 and max(before.effective_size, last.effective_size) < 4
    is_late = not can_split(climb, int((left - size) / _SPLITTING_MARGIN))
    is_improving = last.second_moment < before.second_moment / 3 and last.effective_size > 8
    return is_hopeless or (is_late and not is_improving)


def _has_settled(rounds: list[Round], spent_share: float) -> bool:
    """Whether another round is unlikely to repay its calls."""
    if len(rounds) < 2:
        return spent_share > 0.45 and rounds[-1].second_moment < 15
    before, last = rounds[-2].second_moment, rounds[-1].second_moment
    if last < 4:
        return True
    improving = last < 0.6 * before
    return not improving and rounds[-1].effective_size > 40 and (last < 12 or len(rounds) >= 4)
