"""Choosing among fitted estimators on the very samples that they are then applied to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rareevent.arrays import Bools, Floats, Ints

# Both take a mask over the samples. A fitted candidate gives one row for each sample in its mask.
Fitted = Callable[[Bools], Floats]
Candidate = Callable[[Bools], Fitted]
Loss = Callable[[Floats, Bools], float]


@dataclass(frozen=True)
class Selection:
    """Held-out estimates, with one row for each sample."""

    values: Floats  # from the candidate that each fold chose
    chosen: tuple[str, ...]  # for each fold
    by_candidate: dict[str, Floats]  # from each candidate alone, cross-fitted


def select_by_cross_fitting(
    candidates: Mapping[str, Candidate], folds: Ints, loss: Loss | None = None
) -> Selection:
    """Apply to each fold the candidate that does best on the other folds.

    This is Algorithm 1 of "Estimating Great Expectations under Autoregressive Language Models
    with Potentials" (arXiv 2610.11399). No fold has a say in the fit or the choice applied to it,
    so if every fixed fit is unbiased and the folds are independent, the mean of ``values`` is
    unbiased too.

    ``candidate(training)`` fits to the samples in a mask and returns a function from another mask
    to those samples' estimates. ``folds`` gives each sample's fold; dependent samples, such as a
    chain's, must share one. ``loss(estimates, mask)`` is the total variance by default. Ties go
    to the earlier candidate.

    The outer folds double as inner ones, and leaving out a pair of folds gives the same fit in
    either order, so K folds take K (K + 1) / 2 fits of a candidate rather than K * K.
    """
    masks = [folds == fold for fold in np.unique(folds)]
    if len(masks) < 3:
        raise ValueError(f"nested cross-fitting needs at least 3 folds, got {len(masks)}")
    names = list(candidates)
    by_candidate = {name: _cross_fit(candidates[name], masks) for name in names}
    best = np.zeros(len(masks), dtype=np.int64)
    if len(names) > 1:
        losses = [_inner_losses(candidates[name], masks, loss or _variance) for name in names]
        best = np.argmin(np.nan_to_num(losses, nan=np.inf, posinf=np.inf), axis=0)
    chosen = tuple(names[index] for index in best)
    values = np.empty_like(by_candidate[names[0]])
    for mask, name in zip(masks, chosen, strict=True):
        values[mask] = by_candidate[name][mask]
    return Selection(values, chosen, by_candidate)


def _cross_fit(candidate: Candidate, masks: list[Bools]) -> Floats:
    parts = [candidate(~mask)(mask) for mask in masks]
    values = np.empty((len(masks[0]), *parts[0].shape[1:]))
    for mask, part in zip(masks, parts, strict=True):
        values[mask] = part
    return values


def _inner_losses(candidate: Candidate, masks: list[Bools], loss: Loss) -> Floats:
    """For each outer fold, the candidate's loss summed over the other folds."""
    totals = np.zeros(len(masks))
    for first, second in combinations(range(len(masks)), 2):
        fitted = candidate(~(masks[first] | masks[second]))
        totals[first] += loss(fitted(masks[second]), masks[second])
        totals[second] += loss(fitted(masks[first]), masks[first])
    return totals


def _variance(estimates: Floats, _: Bools) -> float:
    return float(np.var(estimates, axis=0).sum())
