"""The doubt that values too rare to have been drawn leave in a mean."""

import dataclasses
import math
from typing import TypeVar

import numpy as np

from rareevent.arrays import Floats
from rareevent.stats.estimate import Estimate
from rareevent.stats.weights import LogWeights

AnyEstimate = TypeVar("AnyEstimate", bound=Estimate)

_ANCHOR_RANK = 5  # the largest terms are too noisy to extrapolate from
_HEAVIEST_INDEX = 0.85  # the unseen mass diverges at 1, though bounded terms never do


def allow_for_unseen_terms(estimate: AnyEstimate, terms: Floats) -> AnyEstimate:
    """Widen the error of the mean of ``terms``, in the estimate's scale, for their upper tail.

    A sample's variance misses the mass beyond its largest term, which a Pareto tail fitted to the
    terms puts at ``index / (1 - index)`` times that term. It is counted as one more term. So
    is an average term, since even terms that all agree leave room for one that does not.
    """
    with np.errstate(divide="ignore"):
        index = LogWeights(np.log(np.maximum(terms, 0.0))).tail_index()
    unseen = 0.0
    if 0 < index < math.inf:
        index = min(index, _HEAVIEST_INDEX)
        anchor = float(np.partition(terms, -_ANCHOR_RANK)[-_ANCHOR_RANK])
        unseen = anchor * _ANCHOR_RANK**index * index / (1 - index) / len(terms)
    error = math.hypot(estimate.scaled_error, unseen, float(terms.mean()) / len(terms))
    if error == 0:
        return estimate
    skewness = estimate.skewness * (estimate.scaled_error / error) ** 3 + (unseen / error) ** 3
    return dataclasses.replace(estimate, scaled_error=error, skewness=skewness)
