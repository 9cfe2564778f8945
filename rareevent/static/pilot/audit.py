"""The one audit: chains inside the event witness for the parts of it that a proposal lacks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.smc.resampling import resample
from rareevent.static.effort import Effort
from rareevent.static.findings import Findings
from rareevent.static.normal_space.moves import Kernel
from rareevent.static.normal_space.particles import CHAIN_LENGTH, walk_in_event
from rareevent.static.pilot.rounds import Round
from rareevent.static.proposals.choice import Choice

_LEAST_CHAINS, _MOST_CHAINS = 4, 600
UNCOVERED = 3.5  # a hit whose log weight is so far above the event's probability is out of reach
_FEWEST_CORNERS, _LOST_CORNERS, _TIP = 5, 0.85, 6.0
_WITNESS_FLOATS = 3_000_000
_UNREACHED_DRAWS = 1.5  # the part of the event that gets no more than these may well get none


@dataclass(frozen=True)
class Audit:
    """A proposal, with the terms that it gives on held-out hits, largest first, over their mean."""

    choice: Choice
    terms: Floats
    weights: Floats
    log_mean: float
    size: float  # of the round that gave that mean
    witnesses: Floats
    lacks_found_modes: bool  # that a search reached, and the witnesses have since lost

    def missed_share(self, draws: int) -> float:
        """Roughly the share of the event that so many draws would not reach."""
        return float(self.weights @ self._is_unreached(draws))

    def variance(self, draws: int) -> float:
        """The relative variance of one draw, from the part that they would reach."""
        reached = self.weights * ~self._is_unreached(draws)
        return max(float(reached @ self.terms) - 1, 0.05)

    def error(self, draws: int) -> float:
        spread = math.sqrt(self.variance(draws) / max(draws, 1))
        return math.hypot(spread, self.missed_share(draws))

    def lacks_a_part(self, draws: int) -> bool:
        """Whether what the draws would miss is more than the noise in the rest."""
        return self.missed_share(draws) > max(0.7 * math.sqrt(self.variance(draws) / draws), 0.002)

    def _is_unreached(self, draws: int) -> Bools:
        return np.cumsum(draws * self.weights / self.terms) < _UNREACHED_DRAWS


def audit(effort: Effort, findings: Findings, choice: Choice, last: Round) -> Audit:
    """Choose on the hits of the ``last`` round, and on fresh states of chains.

    The chains start from those hits where the round reaches, and elsewhere from earlier chains.
    """
    problem, rng = effort.problem, effort.rng
    witnesses, share = last.points[:0], effort.tuning.audit * problem.is_probability
    count = min(effort.take(share), _WITNESS_FLOATS // problem.dimension) // CHAIN_LENGTH
    if (count := min(count, _MOST_CHAINS)) >= _LEAST_CHAINS:
        chains = [each for each in findings.chains if each.is_current]
        ends = np.vstack([witnesses, *(each.ends for each in chains)])
        trusts = [np.full(len(each.ends), each.trust(last.log_mean)) for each in chains]
        weights = np.concatenate([np.empty(0), *trusts])
        weights /= max(weights.sum(), len(weights) / max(len(chains), 1), 1)
        starts = last.held_out(ends, weights, max(count * weights.sum(), 1))
        kernel = findings.runs[0].kernel if findings.runs else Kernel.untuned(problem, effort.jumps)
        kernel = replace(kernel, acceptances=np.maximum(kernel.acceptances, 0.15))
        rows = resample(starts.weights, count, rng)
        witnesses = walk_in_event(problem, starts.points[rows], kernel, rng)
    # The early states may still be the ones that the proposal was fitted to.
    late = witnesses[np.arange(len(witnesses)) % CHAIN_LENGTH >= 3]
    held_out = last.held_out(late, np.ones(len(late)) / max(len(late), 1), count)
    choice = choice.reweighted(held_out, effort.calls)
    terms = held_out.terms(choice.without_losers.proposal)
    order = np.argsort(-terms)
    lacks = _lacks_found_modes(findings, choice, last.log_mean)
    weights = held_out.weights[order]
    return Audit(choice, terms[order], weights, last.log_mean, last.size, witnesses, lacks)


def _lacks_found_modes(findings: Findings, choice: Choice, log_probability: float) -> bool:
    """Whether nearly all corners are out of the proposal's reach.

    They do not say what their modes weigh, so no error bar can allow for them.
    """
    # One far likelier than the event is the tip of a thin cone, where no proposal need go.
    corners = findings.corners[
        -np.square(findings.corners).sum(axis=1) / 2 < log_probability + _TIP
    ]
    if len(corners) < _FEWEST_CORNERS:
        return False
    log_weights = choice.without_losers.proposal.log_weights(corners)
    return bool(np.mean(log_weights > log_probability + UNCOVERED) > _LOST_CORNERS)
