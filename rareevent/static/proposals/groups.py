"""A proposal for a union of groups: each has its own mixture, over its own inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.smc.draws import normal_points
from rareevent.static.planning import LEAST_EFFORT
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.adaptation import Round, sample_round
from rareevent.static.proposals.components import LOW_DIMENSION
from rareevent.static.proposals.mixture import Mixture, Part
from rareevent.static.search.groups import FITTING_CALLS
from rareevent.stats.weights import LogWeights

_FITTING_END = 0.8  # of the effort
_EVEN_SHARE = 0.15
_GOOD_EFFORT = 8_000  # for one group
_TRIAL_DRAWS = 200
_BORROWED_SLACK, _POOR_SECOND_MOMENT = 2.5, 40.0

Solver = Callable[[StaticProblem, int], Mixture[Part] | None]


@dataclass(frozen=True)
class Group:
    """A mixture over ``columns``, with all other coordinates standard normal."""

    dimension: int
    columns: Ints
    mixture: Mixture[Part]

    def log_ratio(self, points: Floats) -> Floats:
        return -self.mixture.log_weights(points[:, self.columns])

    def draw(self, uniforms: Floats, rng: np.random.Generator) -> Floats:
        points, shares = normal_points(len(uniforms), self.dimension, rng), self.mixture.shares
        uniforms = uniforms[:, : min(len(self.columns), LOW_DIMENSION)].copy()
        starts = np.cumsum(shares) - shares
        labels = np.searchsorted(starts, uniforms[:, 0], side="right") - 1
        within = (uniforms[:, 0] - starts[labels]) / shares[labels]
        uniforms[:, 0] = np.clip(within, 1e-16, 1 - 1e-16)
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            drawn = self.mixture.components[label].draw(uniforms[rows], rng)
            points[rows[:, None], self.columns] = drawn
        return points


@dataclass(frozen=True)
class GroupFit:
    """The groups' mixture, with the pilot's estimate and the second moment of one draw."""

    mixture: Mixture[Group]
    log_probability: float
    second_moment: float


def fit_groups(
    problem: StaticProblem,
    groups: list[Ints],
    effort: int,
    solve: Solver,
    rng: np.random.Generator,
) -> GroupFit | None:
    """Solve for each group in turn, unless the fit of one like it serves; None if any fails."""
    donors: dict[int, list[tuple[Mixture[Part], float]]] = {}
    fitted, trials = [], []
    for done, columns in enumerate(groups):
        own, left = problem.restricted(columns), len(groups) - done
        spare = _FITTING_END * effort - problem.calls - FITTING_CALLS * left
        trial = None
        for mixture, second_moment in donors.setdefault(len(columns), [])[-2:][::-1]:
            if problem.simulator.remaining < 4 * _TRIAL_DRAWS:
                return None
            draws = int(np.clip(spare / (2 * left), FITTING_CALLS, _TRIAL_DRAWS))
            trial = sample_round(own, mixture, draws, rng)
            if trial.second_moment < _BORROWED_SLACK * second_moment:
                break
            trial = None
        if trial is None:
            # The first of its size gets more, in the hope that the others can borrow its fit.
            is_first = not donors[len(columns)]
            rivals = min(left, len(set(map(len, groups[done:]))) + 2) if is_first else left
            most = min(_GOOD_EFFORT, problem.simulator.remaining / 3)
            share = int(max(min(spare / rivals, most), LEAST_EFFORT))
            if (solved := _solved(own, share, solve, rng)) is None:
                return None
            mixture, trial = solved
            donors[len(columns)].append((mixture, trial.second_moment))
        fitted.append(Group(problem.dimension, columns, mixture))
        trials.append(trial)
    log_means = np.array([trial.log_mean for trial in trials])
    if log_means.min() == -math.inf:
        return None
    masses = LogWeights(log_means)
    shares = (1 - _EVEN_SHARE) * masses.normalized + _EVEN_SHARE / len(groups)
    moments = np.array([trial.second_moment for trial in trials])
    second_moment = float(np.sum(moments * masses.normalized**2 / shares))
    return GroupFit(Mixture(fitted, shares), masses.log_total, second_moment)


def _solved(
    own: StaticProblem, effort: int, solve: Solver, rng: np.random.Generator
) -> tuple[Mixture[Part], Round] | None:
    """A fit and a trial of it. So small an effort sometimes fails, and then gets a second try."""
    attempts = []
    for reserve in (2, 3.5):
        if own.simulator.remaining < reserve * effort:
            break
        own.restart_count()
        if (mixture := solve(own, effort)) is not None:
            attempts.append((mixture, sample_round(own, mixture, _TRIAL_DRAWS, rng)))
            if attempts[-1][1].second_moment < _POOR_SECOND_MOMENT:
                break
    return min(attempts, key=lambda attempt: attempt[1].second_moment, default=None)
