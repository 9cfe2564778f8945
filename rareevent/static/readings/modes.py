"""How the event comes about: its separate modes, and the inputs that drive it."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.normal_space.design_point import sharpened
from rareevent.static.pilot.stages import Pilot
from rareevent.static.problem import StaticProblem
from rareevent.static.readings.grouping import group_hits
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result
from rareevent.stats.weighted_sample import replicated_mean


@dataclass(frozen=True, kw_only=True)
class FailureMode(Result, tag="FailureMode"):
    """One connected part of the event.

    ``point`` is the most likely point found in it, in the user's units. Likelihood is judged in
    standard normal space, where that point lies ``distance`` from the origin.
    ``normal_scores`` say how many standard deviations from its median each input is there.
    """

    share: Estimate
    point: Floats
    normal_scores: Floats
    distance: float

    @property
    def drivers(self) -> Ints:
        """The inputs' indices, from the most extreme at this point to the least."""
        return np.argsort(-np.abs(self.normal_scores), kind="stable")


@dataclass(frozen=True)
class Hits:
    """Weighted points of the event, from ``replicate_count`` independent replicates."""

    points: Floats
    weights: Floats
    replicates: Ints
    replicate_count: int

    def share(self, chosen: Bools) -> Estimate:
        count = self.replicate_count
        return replicated_mean(chosen, self.weights, self.replicates, count, quantity="probability")


def describe_modes(
    problem: StaticProblem, hits: Hits, pilot: Pilot | None = None
) -> tuple[tuple[FailureMode, ...], Ints]:
    """The modes, largest first, and the mode of each hit. Uses what calls are left."""
    labels, nearest = group_hits(problem, hits.points, hits.weights, pilot)
    with suppress(Exception):  # the model owes no answer at made-up points
        nearest = sharpened(problem, nearest)
    values, normal_scores = problem.inputs.values(nearest), problem.inputs.normal_scores(nearest)
    modes = tuple(
        FailureMode(
            share=hits.share(labels == mode),
            point=values[mode],
            normal_scores=normal_scores[mode],
            distance=float(np.linalg.norm(nearest[mode])),
        )
        for mode in range(len(nearest))
    )
    return modes, labels


def input_importance(normal_scores: Floats, hits: Hits) -> list[Estimate]:
    """Each input's share in the departure of the event's law from the inputs' own.

    An input's departure is ``mean^2 + |variance - 1|`` of its normal score given the event. On a
    half-space the shares are the squared direction cosines of first-order reliability analysis;
    unlike those, they also see an input that acts in both directions. Errors are by jackknife.
    """
    count = hits.replicate_count
    membership = coo_array(
        (hits.weights, (hits.replicates, np.arange(len(hits.weights)))),
        shape=(count, len(hits.weights)),
    ).tocsr()
    sums = [
        membership.sum(axis=1)[:, None],
        membership @ normal_scores,
        membership @ normal_scores**2,
    ]
    # Row 0 uses every replicate, and each later row leaves one out.
    mass, first, second = (each.sum(axis=0) - np.vstack([0 * each[:1], each]) for each in sums)
    mass = np.maximum(mass, 1e-12 * mass[0])
    means = first / mass
    changes = second / mass - means**2 - 1
    # Noise would otherwise add up over many idle inputs, and take the share of the real ones.
    change_errors = _jackknife_errors(changes)
    significant = np.abs(changes[0]) > 3.5 * change_errors
    departures = means**2 - _jackknife_errors(means) ** 2
    departures += changes * np.sign(changes[0]) * significant
    totals = departures.sum(axis=1, keepdims=True)
    shares = departures / totals if (totals > 0).all() else np.full_like(means, 1 / means.shape[1])
    left_out = change_errors * ~significant / max(totals[0, 0], 1e-12)
    errors = np.hypot(_jackknife_errors(shares), left_out)
    return [
        Estimate(
            scaled_value=min(max(share, 0.0), 1.0), scaled_error=error, degrees_of_freedom=count - 1
        )
        for share, error in zip(shares[0].tolist(), errors.tolist(), strict=True)
    ]


def _jackknife_errors(rows: Floats) -> Floats:
    return rows[1:].std(axis=0) * np.sqrt(len(rows) - 2)
