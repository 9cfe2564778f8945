"""Means of independent terms, and of independent estimates: by strata, or by clusters."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Bools, Floats
from rareevent.stats.control_variates import ENOUGH_HITS, assign_folds, cross_fit, fit_coefficient
from rareevent.stats.estimate import Estimate
from rareevent.stats.intervals import pooled_freedom
from rareevent.stats.selection import Candidate, Fitted, select_by_cross_fitting
from rareevent.stats.status import Status
from rareevent.stats.trust import (
    allow_for_unseen_terms,
    replicate_doubt,
    weight_doubt,
    with_unseen_term,
    witness_doubt,
)
from rareevent.stats.weights import LogWeights

# Terms that come from float32 have this relative error even where they have no variance.
_ROUNDING = 5e-7
_SELECTION_FOLDS = 5
_NOTICED = math.log(1.3)  # how far all stages together may lie above the last one's interval
_FAR_LARGER = 4
_EVEN_SHARE = 0.2  # of an allocation, whatever the earlier estimates say


def controlled_terms(
    plain: Floats, improved: Floats, coefficient: float | None, min_hits: int
) -> tuple[Floats, float]:
    """Each sample's control-variate term, and the mean coefficient; None has it cross-fitted.

    ``improved`` is ``(candidates, samples)``. Each fold takes the best on the other folds.
    """
    if len(improved) == 1 or len(plain) < _SELECTION_FOLDS:
        if coefficient is None:
            return cross_fit(plain, improved[0], min_hits=min_hits)
        return _mixed(plain, improved[0], coefficient), coefficient

    def weight(terms: Floats, rows: Bools) -> float:
        fitted = fit_coefficient(plain[rows], terms[rows], min_hits)
        return fitted if coefficient is None else coefficient

    def candidate(terms: Floats) -> Candidate:
        def fit(training: Bools) -> Fitted:
            return _mixed(plain, terms, weight(terms, training)).__getitem__

        return fit

    folds = assign_folds(len(plain), _SELECTION_FOLDS)
    candidates = {str(index): candidate(terms) for index, terms in enumerate(improved)}
    selection = select_by_cross_fitting(candidates, folds)
    used = [weight(improved[int(name)], folds != i) for i, name in enumerate(selection.chosen)]
    return selection.values, float(np.mean(used))


def mean_of_terms(
    terms: Floats,
    outcomes: Floats | None,
    *,
    are_counts: bool = False,
    least_error: float = 0.0,
    **fields: Any,
) -> Estimate:
    """The mean, with the doubt that terms which all agree still leave.

    ``outcomes`` are the samples' own values, where the terms stand in for values that may seldom
    differ from 0. ``are_counts`` says that they are known to be such.
    """
    estimate, count = Estimate.from_samples(terms, **fields), len(terms)
    if not np.isfinite(terms).all():
        return estimate
    unaided = outcomes is not None and np.array_equal(terms, outcomes)
    hits = int(np.count_nonzero(terms))
    is_event = unaided and hits == np.count_nonzero(terms == 1)
    if is_event and count > 1 and (hits or estimate.quantity == "probability"):
        return Estimate.from_hits(hits, count, work_unit=estimate.work_unit)
    if outcomes is not None and not hits:
        return estimate.unreliable(
            Status.NO_HIT,
            f"All {count:,} samples gave 0, which shows only that a share below about "
            f"{min(3 / count, 1):.2g} give anything else; use more, or ask for a probability.",
        )
    agree = estimate.relative_error < _ROUNDING
    seldom = outcomes is not None and np.count_nonzero(outcomes) < ENOUGH_HITS and not agree
    if not unaided and (are_counts or seldom):
        estimate = allow_for_unseen_terms(estimate, terms)
    # Where all the terms agree and no control variate vouches for them, an unseen one may differ.
    floor = max(1 / count if unaided and agree else 0.0, _ROUNDING) * abs(estimate.value)
    floor = max(floor, least_error * bool(hits))
    if estimate.scaled_error < floor:
        return dataclasses.replace(estimate, scaled_error=floor, skewness=0.0)
    return estimate


def checked_for_weights(
    estimate: Estimate, terms: Floats, outcomes: Floats, weights: Floats, message: str
) -> Estimate:
    """Unreliable if a proposal left the terms heavy-tailed, or missed part of the law."""
    with np.errstate(divide="ignore"):
        sizes = LogWeights(np.log(np.abs(terms)))
    ample = min(len(terms) / 10, 1000)
    heavy = not sizes.all_zero and weight_doubt(sizes, "", fewest=0, ample=ample)
    # Weights average 1. Only an event may ignore the samples that the proposal seldom draws.
    is_event = np.all((outcomes == 0) | (outcomes == weights))
    short = Estimate.from_samples(weights).confidence_interval(0.9999)[1] < 0.99
    if heavy or (short and not is_event and estimate.relative_error > 2 * _ROUNDING):
        return estimate.unreliable(Status.HEAVY_TAILED_WEIGHTS, message)
    return estimate


def variance_ratio(terms: Sequence[Floats], plain: Sequence[Floats]) -> float:
    """Of the variances within strata; NaN if the plain terms have none."""
    finite = all(np.isfinite(part).all() for part in (*terms, *plain))
    if not finite or not (scale := max(np.ptp(part) for part in plain)):
        return math.nan
    ours, theirs = (sum((part / scale).var() for part in parts) for parts in (terms, plain))
    return float(ours / theirs)


def weighted_sum(parts: Sequence[Estimate], weights: ArrayLike) -> Estimate:
    """Of independent estimates, with weights that their draws had no say in.

    The parts' verdicts are left aside. One that saw nothing adds no error, and one with no error
    bar counts as a single draw.
    """
    log_scale = max((part.log_scale for part in parts if part.scaled_value), default=0.0)
    shifts = np.clip([part.log_scale - log_scale for part in parts], -700, 700)
    factors = np.asarray(weights) * np.exp(shifts)
    errors = factors * list(map(_usable_error, parts))
    error = math.hypot(*errors)
    skews = [part.skewness or _skewness_of_count(part) for part in parts]
    return Estimate(
        scaled_value=float(factors @ [part.scaled_value for part in parts]),
        scaled_error=error,
        log_scale=log_scale,
        quantity=parts[0].quantity,
        degrees_of_freedom=pooled_freedom(errors, [part.degrees_of_freedom for part in parts]),
        skewness=float((errors / error) ** 3 @ skews) if error else 0.0,
        work=sum(part.work for part in parts),
        work_unit=parts[0].work_unit,
    )


def with_shared_variance(parts: Sequence[Estimate]) -> list[Estimate]:
    """Estimates of one quantity by one method, where a far larger one vouches for the small.

    A small sample's own error must allow for what it has not seen. It need be no more than the
    large one's at that size, or than the distance between the two.
    """
    large = max(parts, key=lambda part: part.work)
    if not large.reliable or large.hits_and_trials or large.scaled_value <= 0:
        return list(parts)

    def narrowed(part: Estimate) -> Estimate:
        if not (
            part.reliable and part.scaled_value > 0 and 0 < _FAR_LARGER * part.work < large.work
        ):
            return part
        ratio = math.exp(min(large.log_value - part.log_value, 700))
        expected = ratio * large.relative_error * math.sqrt(large.work / part.work)
        error = min(max(expected, abs(ratio - 1)) * part.scaled_value, part.scaled_error)
        return part if part.hits_and_trials else dataclasses.replace(part, scaled_error=error)

    return list(map(narrowed, parts))


def stratified_probability(parts: Sequence[Estimate], weights: ArrayLike, remedy: str) -> Estimate:
    """The weighted sum of probabilities, judged as one sample: a part may be too small to judge."""
    total, weights = weighted_sum(parts, weights), np.asarray(weights, dtype=np.float64)
    counts = np.array([part.hits_and_trials or (0, 0) for part in parts])
    if counts[:, 1].all():
        # The binomial interval, at the effective number of trials (Korn and Graubard, 1998).
        trials = 1 / (weights**2 / counts[:, 1]).sum()
        if 0 < total.value < 1 and total.standard_error:
            unseen = with_unseen_term(total, (weights / counts[:, 1]).max() / 2)
            trials = total.value * (1 - total.value) / unseen.standard_error**2
        counted = Estimate.from_hits(round(total.value * trials), math.ceil(trials))
        if total.value == 0:
            return dataclasses.replace(counted, work=total.work, work_unit=total.work_unit)
        is_few = min(counts[:, 0].sum(), np.diff(counts).sum()) < ENOUGH_HITS
        return dataclasses.replace(
            total,
            scaled_error=total.scaled_error or counted.scaled_error,
            log_bounds=counted.log_confidence_interval() if is_few else None,
        )
    doubtful = np.array([not part.reliable for part in parts])
    limits = np.array([part.log_confidence_interval() for part in parts]) + np.log(weights)[:, None]
    bounds = -math.inf, float(np.logaddexp.reduce(limits[:, 1]))
    if total.scaled_value == 0:
        first = parts[int(doubtful.argmax())]
        if first.reliable:
            return total
        return total.unreliable(first.status, first.message, log_bounds=bounds)
    shares = weights * np.exp([part.log_value - total.log_value for part in parts])
    for part, share in zip(parts, shares, strict=True):
        if part.status is Status.ROUTES_DISAGREE and share > total.relative_error:
            return total.unreliable(part.status, part.message, log_bounds=bounds)
    # Each doubtful part stands for one replicate, and the sound ones for very many.
    pieces = np.append(shares[doubtful], np.full(1000, shares[~doubtful].sum() / 1000))
    if doubt := replicate_doubt(pieces, remedy):
        message = f"The estimate rests on one or two draws. {remedy}"
        return total.unreliable(doubt[0], message, log_bounds=bounds)
    return total


def clustered_mean(parts: Sequence[Estimate], within: Estimate) -> Estimate:
    """``within``, the mean of these parts, with the error that they have as a sample of parts."""
    if not within.reliable or len(parts) < 2:
        return within
    values = [
        part.scaled_value and part.scaled_value * math.exp(part.log_scale - within.log_scale)
        for part in parts
    ]
    across = Estimate.from_samples(values)
    return dataclasses.replace(
        within,
        # Parts may agree by chance more closely than sampling allows.
        scaled_error=max(across.scaled_error, within.scaled_error),
        degrees_of_freedom=len(parts) - 1,
        skewness=across.skewness,
        hits_and_trials=None,
    )


def checked_by_witnesses(
    estimate: Estimate, witnesses: Sequence[Estimate], remedy: str, log_bounds: tuple[float, float]
) -> Estimate:
    """Widened, or unreliable, as far as earlier unbiased estimates found more than it did."""
    if doubt := witness_doubt(estimate, max(each.log_value for each in witnesses), remedy):
        return estimate.unreliable(*doubt, log_bounds=log_bounds)
    work = np.array([each.work + 1 for each in (estimate, *witnesses)])
    log_pooled = weighted_sum([estimate, *witnesses], work / work.sum()).log_value
    if log_pooled <= estimate.log_confidence_interval()[1] + _NOTICED:
        return estimate
    return dataclasses.replace(estimate, log_bounds=(estimate.log_value, log_pooled + _NOTICED))


def one_minus(estimate: Estimate) -> Estimate:
    """The probability of the opposite event."""
    cost: dict[str, Any] = {"work": estimate.work, "work_unit": estimate.work_unit}
    if estimate.hits_and_trials is not None:
        misses, trials = estimate.hits_and_trials
        return Estimate.from_hits(trials - misses, trials, **cost)
    with np.errstate(divide="ignore"):
        high, low = np.log1p(-np.array(estimate.confidence_interval()))
    return dataclasses.replace(
        Estimate(**estimate.estimate_fields()),
        scaled_value=max(1 - estimate.value, 0.0),
        scaled_error=max(estimate.standard_error, math.ulp(0.5)),
        log_scale=0.0,
        skewness=-estimate.skewness,
        log_bounds=None if estimate.log_bounds is None else (float(low), float(high)),
    )


def at_least_once(rate: Estimate, count: int) -> Estimate:
    """The chance of a hit in ``count`` independent trials, with the rate's interval mapped."""

    def log_chance(log_rate: float) -> float:
        if log_rate + math.log(count) < -30:
            return log_rate + math.log(count)
        return math.log(-math.expm1(count * math.log1p(-min(math.exp(log_rate), 1 - 1e-16))))

    low, high = map(log_chance, rate.log_confidence_interval())
    log_value = log_chance(rate.log_value)
    if rate.scaled_value == 0:
        return dataclasses.replace(
            Estimate(**rate.estimate_fields()), log_bounds=(low, high), provenance=None
        )
    log_slope = math.log(count) + (count - 1) * math.log1p(-min(rate.value, 1 - 1e-16))
    return dataclasses.replace(
        Estimate(**rate.estimate_fields()),
        scaled_value=1.0,
        scaled_error=rate.relative_error
        * math.exp(max(log_slope + rate.log_value - log_value, -40)),
        log_scale=log_value,
        hits_and_trials=None,
        log_bounds=(low, high),
        provenance=None,
    )


def log_lower_limit(log_terms: Floats, false_alarms: float = 1e-3) -> float:
    """A lower confidence limit for the mean of importance-sampling terms, however few are hits."""
    estimate = Estimate.from_log_samples(log_terms)
    floor = estimate.log_value + math.log(false_alarms)  # Markov's inequality
    if estimate.relative_error < 0.5:
        return max(floor, estimate.log_confidence_interval(1 - false_alarms)[0])
    return floor


def allocation(parts: Sequence[Estimate]) -> Floats:
    """Shares of further work that make the error of the parts' sum small (Neyman, 1934).

    They stay even as far as the parts' own errors could explain the differences between them.
    """
    even = np.full(len(parts), 1 / len(parts))
    if not any(part.scaled_value for part in parts):
        return even
    log_values = np.array([part.log_value for part in parts])
    values = np.exp(log_values - log_values.max())
    errors = values * [_usable_error(part) / (part.scaled_value or 1.0) for part in parts]
    if not errors.any() or not values.var():
        return even
    spreads = errors * np.sqrt([part.work + 1 for part in parts])
    credible = (1 - _EVEN_SHARE) * max(1 - np.mean(errors**2) / values.var(ddof=1), 0.0)
    return (1 - credible) * even + credible * spreads / spreads.sum()


def _mixed(plain: Floats, improved: Floats, coefficient: float) -> Floats:
    if coefficient == 0:
        return plain
    if coefficient == 1 or np.isinf(improved).any():
        return improved
    return plain + coefficient * (improved - plain)


def _usable_error(part: Estimate) -> float:
    if not part.reliable and (part.scaled_value == 0 or math.isinf(part.scaled_error)):
        return abs(part.scaled_value)
    return part.scaled_error


def _skewness_of_count(part: Estimate) -> float:
    hits, trials = part.hits_and_trials or (0, 0)
    spread = math.sqrt(hits * (trials - hits) * trials)
    return (trials - 2 * hits) / spread if spread else 0.0
