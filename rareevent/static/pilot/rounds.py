"""Rounds of importance sampling, and the evidence that they leave for the next fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.findings import Findings
from rareevent.static.normal_space.normal_problem import NormalProblem
from rareevent.static.proposals.choice import HeldOut
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.families import Evidence
from rareevent.static.proposals.mixture import Mixture
from rareevent.stats.weights import LogWeights

_SURE_SIZE = 30
_MOST_STATES = 3_000


@dataclass(frozen=True)
class Round:
    """The paying points among some draws from a proposal."""

    proposal: Mixture
    draws: int
    points: Floats
    log_payoffs: Floats
    log_terms: Floats  # the payoffs times the weights
    log_mean: float  # the best figure so far

    @classmethod
    def draw(
        cls, problem: NormalProblem, proposal: Mixture, draws: int, rng: np.random.Generator
    ) -> "Round":
        parts = []
        for points, _ in proposal.draw(draws, 1, problem.chunk_rows, rng):
            payoffs = problem.evaluate(points).payoffs
            paying = (payoffs != 0) & np.isfinite(payoffs)
            parts.append((points[paying], np.log(np.abs(payoffs[paying]))))
        points, log_payoffs = map(np.concatenate, zip(*parts, strict=True))
        log_terms = log_payoffs + proposal.log_weights(points)
        log_mean = np.logaddexp.reduce(log_terms) - math.log(draws)
        return cls(proposal, draws, points, log_payoffs, log_terms, log_mean)

    def after(self, earlier: Sequence["Round"]) -> "Round":
        """A mean that rests on few hits is mostly too low, so a higher one before it counts too."""
        if not earlier or self.size > _SURE_SIZE:
            return self
        both = np.logaddexp(self.log_mean, earlier[-1].log_mean) - math.log(2)
        return replace(self, log_mean=max(self.log_mean, both))

    @cached_property
    def _terms(self) -> LogWeights:
        return LogWeights(np.append(self.log_terms, -math.inf))

    @property
    def size(self) -> float:
        return self._terms.effective_size

    def left_to(self, points: Floats, worth: float) -> Floats:
        """At each point, the share of the weight that falls to chains worth so many hits.

        It is near 1 where the round does not reach: the balance heuristic of Veach and Guibas.
        """
        log_reach = math.log(self.draws / worth) + self.log_mean - self.proposal.log_weights(points)
        return np.exp(-np.logaddexp(0, log_reach))

    def held_out(self, states: Floats, weights: Floats, worth: float) -> HeldOut:
        """The round's hits, with the weighted ``states`` of chains that are worth so many hits."""
        own = self._terms.normalized[:-1]
        if len(states):
            own, weights = own / (1 + worth * own), weights * self.left_to(states, worth)
        weights, log_payoffs = np.append(own, weights), np.append(self.log_payoffs, 0 * weights)
        points = np.vstack([self.points, states])
        size = self.size + worth / 2
        return HeldOut(points, weights / weights.sum(), log_payoffs - self.log_mean, size)


def gather_evidence(
    problem: NormalProblem, findings: Findings, rounds: Sequence[Round]
) -> Evidence:
    """The hits of the recent rounds, and those of the chains where the last does not reach."""
    log_probability = _log_probability(problem, findings, rounds)
    clouds, shares = ([_pooled(rounds)], [1.0]) if rounds else ([], [])
    chains = findings.chains if problem.is_probability or not rounds else ()
    trusts = np.array([each.trust(log_probability) for each in chains])
    worth = sum(trust * each.worth for each, trust in zip(chains, trusts, strict=True))
    for each, share in zip(chains, trusts / max(trusts.sum(), 1), strict=True):
        points = each.points[1 :: 2 + len(each.points) // _MOST_STATES]  # neighbours are alike
        weights = np.ones(len(points))
        if rounds:
            weights = rounds[-1].left_to(points, max(worth, each.worth))
            weights *= weights > 0.05
        if weights.any():
            worths = np.full(len(points), min(each.worth / len(points), 1))
            clouds.append(Cloud(points, weights / weights.sum(), worths))
            shares.append(share * weights.mean())
    if rounds and worth:  # a round of few weighty hits says less than the chains do
        shares[0] = max(1 - sum(shares[1:]), 0.3)
    cloud = Cloud.joining(clouds, shares) if sum(shares) else None
    return Evidence(problem, findings, cloud, min(log_probability, -0.5))


def _pooled(rounds: Sequence[Round]) -> Cloud:
    """Weighted as draws from all the rounds' proposals together."""
    points = np.vstack([each.points for each in rounds])
    log_ratios = [math.log(each.draws) - each.proposal.log_weights(points) for each in rounds]
    log_payoffs = np.concatenate([each.log_payoffs for each in rounds])
    return Cloud.tempered(points, log_payoffs - np.logaddexp.reduce(log_ratios, axis=0))


def _log_probability(problem: NormalProblem, findings: Findings, rounds: Sequence[Round]) -> float:
    """Roughly. For a mean it says how far from the inputs' own law the payoffs lie."""
    if rounds and not problem.is_probability:
        last = rounds[-1]
        return float(LogWeights(last.log_terms).normalized @ (last.log_terms - last.log_payoffs))
    if rounds:
        is_sure = rounds[-1].size > _SURE_SIZE
        return max(rounds[-1].log_mean, -math.inf if is_sure else findings.log_probability)
    if math.isfinite(findings.log_probability):
        return findings.log_probability
    nearest = np.vstack([findings.corners, findings.leads, findings.samples])
    return -min(np.square(nearest).sum(axis=1).min() / 2, 20)
