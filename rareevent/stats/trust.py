"""The rules for distrust: too few independent pieces, heavy weights, routes that disagree."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from rareevent.arrays import Floats
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.weights import LogWeights

AnyEstimate = TypeVar("AnyEstimate", bound=Estimate)
Doubt = tuple[Status, str]

# Both are Kish's effective numbers. A replicate is itself a mean of many draws, so fewer will do.
FEWEST_DRAWS = 10
FEWEST_REPLICATES = 2

_TOP = 10
_HILL_MARGIN = 2.4  # Hill's index from the top ten is too low by this factor once in 100 runs
_ANCHOR_RANK = 5  # the largest terms are too noisy to extrapolate from
_HEAVIEST_INDEX = 0.85  # the unseen mass diverges at 1, though bounded terms never do
_FALSE_ALARM_RATE = 1e-4
_WITNESS_FACTOR = 100


def replicate_doubt(totals: Floats, remedy: str) -> Doubt | None:
    """Whether so few of the independent replicates carry their mean that its error is unknown."""
    sizes = np.abs(totals) / (np.abs(totals).max() or 1.0)
    if sizes.sum() ** 2 >= min(FEWEST_REPLICATES, 0.6 * len(sizes)) * (sizes @ sizes):
        return None
    message = f"The estimate rests on one or two of {len(sizes):,} replicates. {remedy}"
    return Status.HEAVY_TAILED_WEIGHTS, message


def weight_doubt(
    terms: LogWeights, remedy: str, *, fewest: float = FEWEST_DRAWS, ample: float = math.inf
) -> Doubt | None:
    """Whether a few independent draws carry a sum, or its terms have a heavy tail.

    Terms that are bounded by design, as under a defensive mixture, can fit a heavy tail all the
    same. For those, an effective size of ``ample`` settles the matter.
    """
    if (size := terms.effective_size) < fewest:
        few_hits = len(terms) < 4 * fewest
        status = Status.TOO_FEW_SAMPLES if few_hits else Status.HEAVY_TAILED_WEIGHTS
        return status, f"The estimate rests on about {size:.1f} of the draws. {remedy}"
    if size >= ample or len(terms) <= _TOP:
        return None
    # The longer the sample, the heavier a tail its mean can bear (Vehtari et al., 2024).
    if (index := tail_index(terms)) > min(max(1 - 1.35 / math.log10(len(terms)), 0.5), 0.62):
        message = f"The largest weights have a tail index of {index:.2f}. {remedy}"
        return Status.HEAVY_TAILED_WEIGHTS, message
    return None


def tail_index(terms: LogWeights) -> float:
    """The fitted Pareto index, unless the very largest terms lie too close together for it."""
    top = np.sort(np.partition(terms.log_weights, -_TOP - 1)[-_TOP - 1 :])
    hill = float((top[1:] - top[0]).mean()) if top[0] > -math.inf else math.inf
    return min(terms.tail_index(), _HILL_MARGIN * hill)


def disagree(estimates: Sequence[Estimate]) -> bool:
    """Whether no value lies in every interval, at a level that allows for their number."""
    level = 1 - _FALSE_ALARM_RATE / len(estimates)
    interval = Estimate.log_confidence_interval
    if estimates[0].quantity == "real":
        interval = Estimate.confidence_interval
    limits = np.array([interval(estimate, level) for estimate in estimates])
    low, high = limits[:, 0].max(), limits[:, 1].min()
    return bool(low > high and not math.isclose(low, high, rel_tol=1e-6))


def witness_doubt(estimate: Estimate, log_witness: float, remedy: str) -> Doubt | None:
    """Whether another unbiased estimate, of unknown error, shows that a part was missed.

    By Markov's inequality it is 100 times too high in under one run in 100, whatever its law.
    """
    if log_witness <= math.log(_WITNESS_FACTOR) + estimate.log_confidence_interval()[1]:
        return None
    return Status.ROUTES_DISAGREE, f"The pilot found far more, so a route was lost. {remedy}"


def with_unseen_term(estimate: AnyEstimate, shift: float) -> AnyEstimate:
    """The error and skewness, had one more draw moved the scaled value by ``shift``."""
    error = math.hypot(estimate.scaled_error, shift)
    if error == 0:
        return estimate
    skewness = estimate.skewness * (estimate.scaled_error / error) ** 3 + (shift / error) ** 3
    return dataclasses.replace(estimate, scaled_error=error, skewness=skewness)


def allow_for_unseen_terms(estimate: AnyEstimate, terms: Floats) -> AnyEstimate:
    """Widen the error of the mean of ``terms``, in the estimate's scale, for their upper tail.

    A sample's variance misses the mass beyond its largest term, which a Pareto tail fitted to the
    terms puts at ``index / (1 - index)`` times that term. It is counted as one more term. So
    is an average term, since even terms that all agree leave room for one that does not.
    """
    with np.errstate(divide="ignore"):
        index = LogWeights(np.log(np.maximum(terms, 0.0))).tail_index()
    if 0 < index < math.inf:
        index = min(index, _HEAVIEST_INDEX)
        anchor = float(np.partition(terms, -_ANCHOR_RANK)[-_ANCHOR_RANK])
        unseen = anchor * _ANCHOR_RANK**index * index / (1 - index)
        estimate = with_unseen_term(estimate, unseen / len(terms))
    return with_unseen_term(estimate, float(terms.mean()) / len(terms))
