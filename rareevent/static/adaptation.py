"""Fitting the proposal by rounds of importance sampling, and judging whether it can be trusted."""

import math
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.components import LOW_DIMENSION, Component
from rareevent.static.exploration import Exploration
from rareevent.static.fitting import Cloud, fit_clusters
from rareevent.static.mixture import Mixture
from rareevent.static.question import Question
from rareevent.weights import LogWeights

_ROUND_SHARE = 0.05
_ADAPTATION_END = 0.72
_MOST_CLUSTERS = 48
_CHAIN_WORTH = 0.08  # independent points for each state of a chain
_NEGLIGIBLE_SHARE = 1e-7
_MOST_BIRTHS = 4


@dataclass(frozen=True)
class Round:
    """The draws of one round that paid off, with log(|payoff| f / q)."""

    points: Floats
    log_terms: Floats
    draws: int

    @property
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


def adapt(
    question: Question, exploration: Exploration, effort: int, rng: np.random.Generator
) -> tuple[Mixture, list[Round]]:
    """The fitted mixture, and the rounds that led to it."""
    fitted = _first_mixture(exploration, rng)
    rounds: list[Round] = []
    limit = max(_ADAPTATION_END * effort, question.calls + 0.06 * effort)
    size = max(_ROUND_SHARE * effort, min(200, 0.08 * effort), min(8 * len(fitted), 0.1 * effort))
    while (draws := int(min(size, limit - question.calls))) >= size / 2 or not rounds:
        # Minor components get more than their share, so that they are fitted too.
        even = Mixture(
            fitted.components, fitted.shares + fitted.shares**0.3 / np.sum(fitted.shares**0.3)
        )
        rounds.append(_sample(question, defend(even), draws, rng))
        if not len(rounds[-1].points):
            fitted = Mixture(
                [component.relaxed() for component in fitted.components], fitted.shares
            )
            continue
        points, log_terms = _pool(rounds)
        fitted = _refit(fitted, points, log_terms, rng)
        newborn = _births(question, exploration, fitted, rounds[-1], limit)
        if newborn:
            shares = np.append(fitted.shares, [0.05 / len(newborn)] * len(newborn))
            fitted = Mixture(fitted.components + newborn, shares)
        elif _has_settled(rounds, question.calls / effort):
            break
        if rounds[-1].effective_size < 2 * question.dimension + 20:
            size = min(1.4 * size, 0.12 * effort)
    return fitted, rounds


def defend(fitted: Mixture, *, with_lower_levels: bool = False) -> Mixture:
    """The fitted mixture with wider components, which bound the weights where the fit is wrong.

    ``with_lower_levels`` adds components on the way from the inputs' own law to the event, from
    which the whole exceedance curve can be read.
    """
    components = fitted.components + [component.relaxed() for component in fitted.components]
    shares = [0.72 * fitted.shares, 0.16 * fitted.shares]
    origin = np.zeros(fitted.dimension)
    reach = float(fitted.shares @ [component.reach for component in fitted.components])
    if fitted.dimension <= 2 * LOW_DIMENSION:
        scale = math.sqrt(1 + reach**2 / fitted.dimension)
        components.append(Component.shifted(origin, np.full(fitted.dimension, scale)))
        shares.append(np.array([0.08 if fitted.dimension <= 4 else 0.04]))
    if with_lower_levels:
        rungs = min(math.ceil(reach / 2.4), 16, max(200 // len(fitted), 2))
        for rung in range(1, rungs):
            components += [component.part_way(rung / rungs) for component in fitted.components]
            shares.append(0.07 / (rungs - 1) * fitted.shares)
        components.append(Component.shifted(origin))
        shares.append(np.array([0.04]))
    return Mixture(components, np.concatenate(shares))


def _first_mixture(exploration: Exploration, rng: np.random.Generator) -> Mixture:
    """A component for each design point, and clusters for the hits that those leave out."""
    atlas, climb = exploration.atlas, exploration.climb
    groups: list[tuple[list[Component], Floats]] = []
    climbed = climb.points if climb.arrived else climb.points[:0]
    explained = atlas.explains(climbed)
    if len(atlas.points):
        masses = np.exp((atlas.log_masses - atlas.log_masses.max()) / 2)
        anchored = Mixture(
            [Component.shifted(point, anchor=point) for point in atlas.points], masses
        )
        groups.append((anchored.components, anchored.shares))
    # A thin event is seldom hit from its design point, so the climb's own fit joins in.
    thin = climb.arrived and climb.step_sizes[-1] * math.sqrt(-2 * climb.log_probability) < 0.5
    if thin and explained.any():
        labels = anchored.assign(climbed[explained], rng.random(explained.sum()))[1]
        for label in np.unique(labels):
            groups.append(
                _clusters(
                    climbed[explained][labels == label],
                    atlas.points[label],
                    np.mean(labels == label),
                )
            )
    if (~explained).sum() > 0.02 * len(climbed):
        groups.append(_clusters(climbed[~explained], None, max(np.mean(~explained), 0.2)))
    if len(exploration.fitted_strays):
        groups.append(_clusters(exploration.fitted_strays, None, 0.25))
    components, shares = zip(*groups, strict=True)
    return Mixture([each for group in components for each in group], np.concatenate(shares))


def _clusters(
    points: Floats, anchor: Floats | None, share: float
) -> tuple[list[Component], Floats]:
    worth = _CHAIN_WORTH * (2 if points.shape[1] <= 3 else 1)
    cloud = Cloud.tempered(points, np.zeros(len(points)), worth)
    components, shares = zip(*fit_clusters(cloud, anchor, _MOST_CLUSTERS // 3), strict=True)
    return list(components), share * np.array(shares)


def _sample(question: Question, proposal: Mixture, draws: int, rng: np.random.Generator) -> Round:
    parts = []
    for points, _ in proposal.draw(draws, 1, question.chunk_rows, rng):
        payoffs = question.evaluate(points).payoffs
        paying = (payoffs != 0) & np.isfinite(payoffs)
        points = points[paying]
        parts.append((points, proposal.log_weights(points) + np.log(np.abs(payoffs[paying]))))
    points, log_terms = map(np.concatenate, zip(*parts, strict=True))
    return Round(points, log_terms, draws)


def _pool(rounds: list[Round]) -> tuple[Floats, Floats]:
    """The last round, with the recent ones that were about as good."""
    good = [each for each in rounds[-3:] if each.second_moment <= 2 * rounds[-1].second_moment]
    return np.vstack([each.points for each in good]), np.concatenate(
        [each.log_terms for each in good]
    )


def _refit(fitted: Mixture, points: Floats, log_terms: Floats, rng: np.random.Generator) -> Mixture:
    """One step of stochastic expectation-maximisation, in which components may split or die."""
    count = len(fitted)
    labels = defend(fitted).assign(points, rng.random(len(points)))[1]
    if (wide := labels >= 2 * count).any():
        relaxed = Mixture([component.relaxed() for component in fitted.components], fitted.shares)
        labels[wide] = relaxed.assign(points[wide], rng.random(wide.sum()))[1]
    labels %= count
    weights = LogWeights(log_terms)
    observed = np.bincount(labels, weights.normalized, count)
    # Shares seen through few points are noisy, so the former shares count as a few points each.
    prior = min(2 * count / weights.effective_size, 1.0) * fitted.shares
    members = np.bincount(labels, minlength=count)
    shares = observed + prior * np.where(
        members < 10, 1.0, np.minimum(1, 30 * observed / fitted.shares)
    )
    components, new_shares = [], []
    room = _MOST_CLUSTERS - count
    for label in np.argsort(-shares, kind="stable"):
        component, rows = fitted.components[label], np.flatnonzero(labels == label)
        starved = len(rows) < 3 and component.anchor is None and shares[label] < 0.02
        if shares[label] < _NEGLIGIBLE_SHARE or (starved and observed[label] < 0.002):
            continue
        clusters = [(component, 1.0)]
        if len(rows) >= 16:
            cloud = Cloud.tempered(points[rows], log_terms[rows])
            most = 1 + max(room, 0) if shares[label] > 1e-3 else 1
            clusters = fit_clusters(cloud, component.anchor, most)
            room -= len(clusters) - 1
        components += [cluster for cluster, _ in clusters]
        new_shares += [shares[label] * fraction for _, fraction in clusters]
    return Mixture(components, new_shares)


def _births(
    question: Question, exploration: Exploration, fitted: Mixture, last: Round, limit: float
) -> list[Component]:
    """New components for the hits that the refitted mixture would still draw too seldom."""
    heaviest = np.argsort(-last.log_terms)[:_MOST_BIRTHS]
    points = last.points[heaviest]
    heavy = last.log_terms[heaviest] > np.median(last.log_terms) + math.log(10)
    heavy &= last.log_terms[heaviest] > last.log_mean + math.log(20)
    if question.is_probability:
        heavy &= defend(fitted).log_weights(points) > last.log_mean + math.log(20)
    if not heavy.any():
        return []
    if question.dimension <= LOW_DIMENSION // 2:
        return [Component.shifted(point) for point in points[heavy]]
    atlas = exploration.atlas
    if not len(atlas.points):
        return []
    new = atlas.search(points[heavy][:2], (limit - question.calls) / 6)
    return [
        Component.shifted(point, anchor=point) for point in atlas.points[len(atlas.points) - new :]
    ]


def _has_settled(rounds: list[Round], spent_share: float) -> bool:
    """Whether another round is unlikely to repay its calls."""
    if len(rounds) < 2:
        return spent_share > 0.45 and rounds[-1].second_moment < 15
    before, last = rounds[-2].second_moment, rounds[-1].second_moment
    if last < 4:
        return True
    improving = last < 0.6 * before
    return not improving and rounds[-1].effective_size > 40 and (last < 12 or len(rounds) >= 4)
