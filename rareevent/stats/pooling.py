"""Combining independent estimates of one quantity."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from rareevent.stats.estimate import Estimate
from rareevent.stats.means import weighted_sum
from rareevent.stats.status import Status
from rareevent.stats.trust import disagree


@dataclass(frozen=True, kw_only=True, repr=False)
class PooledEstimate(Estimate, tag="PooledEstimate"):
    """The combination of independent runs, which are kept as bare estimates in ``parts``."""

    parts: tuple[Estimate, ...] = ()
    shared_error: float = 0.0  # the part of the standard error that no further run can shrink

    def remark_lines(self) -> list[str]:
        return list(dict.fromkeys(line for part in self.parts for line in part.remark_lines()))


def pool(estimates: Iterable[Estimate]) -> PooledEstimate:
    """Combine runs of one question that used different seeds.

    Runs are weighted by their work. Weighting by their own error bars would favour those that
    missed the tail, and bias the result low. The pool is unreliable if any run is, or if the runs
    disagree by more than their intervals allow.
    """
    estimates = list(estimates)
    parts = [part for estimate in estimates for part in _parts_of(estimate)]
    if not parts:
        raise ValueError("pool needs at least one estimate")
    _check_same_question(parts)
    _check_same_observable(estimates)
    pooled = PooledEstimate(**_combine(parts).estimate_fields(), parts=tuple(parts))
    if shared := float(np.mean([_shared_error(estimate) for estimate in estimates])):
        pooled = _with_shared_error(pooled, shared)
    log_limits = np.array([part.log_confidence_interval() for part in parts])
    hull = None if pooled.quantity == "real" else (log_limits.min(), log_limits.max())
    # Counts add up exactly, so a run with no hit spoils nothing.
    doubtful = [part for part in parts if not part.reliable]
    if doubtful and pooled.hits_and_trials is None:
        first = doubtful[0]
        message = f"A pooled run is unreliable, and leaving it out would bias. {first.message}"
        return pooled.unreliable(first.status, message, log_bounds=hull)
    if disagree(parts):
        message = "The runs' intervals do not overlap; check that they answer the same question."
        return pooled.unreliable(Status.ROUTES_DISAGREE, message, log_bounds=hull)
    return pooled


def _parts_of(estimate: Estimate) -> Sequence[Estimate]:
    if not isinstance(estimate, Estimate):
        raise TypeError(f"pool takes estimates, got {type(estimate).__name__}")
    if isinstance(estimate, PooledEstimate):
        return estimate.parts
    return [Estimate(**estimate.estimate_fields())]


def _check_same_question(parts: Sequence[Estimate]) -> None:
    records = [part.provenance for part in parts if part.provenance is not None]
    if len({record.seed for record in records}) < len(records):
        raise ValueError("two of the runs used the same seed, so they are not independent")
    # Counts and exact values can be equal by chance. Anything else is one run given twice.
    figures = [
        (part.scaled_value, part.scaled_error, part.log_scale)
        for part in parts
        if part.hits_and_trials is None
        and 0 < part.scaled_error < math.inf
        and part.provenance is None
    ]
    if len(set(figures)) < len(figures):
        raise ValueError("two of the estimates are one and the same, so they are not independent")
    # The record with the longest signatures has the most to compare.
    fullest = max(records, key=lambda record: len(str(record.signatures)), default=None)
    for record in records:
        for name, difference in (fullest or record).differences(record):
            raise ValueError(f"the runs differ in {name}: one has {difference}")


def _check_same_observable(estimates: Sequence[Estimate]) -> None:
    """One run can give several named estimates, which share its record."""
    names: dict[str, str] = {}
    for estimate in estimates:
        if estimate.provenance is not None and (name := getattr(estimate, "name", None)):
            first = names.setdefault(str(estimate.provenance.settings.get("observable")), name)
            if first != name:
                raise ValueError(f"the runs differ in what they estimate: {first!r} and {name!r}")


def _shared_error(estimate: Estimate) -> float:
    """A mean over prompts treats them as a sample, and every run of it has the same one."""
    if (within := getattr(estimate, "these_prompts", None)) is None or not estimate.reliable:
        return getattr(estimate, "shared_error", 0.0)
    return math.sqrt(max(estimate.standard_error**2 - within.standard_error**2, 0.0))


def _with_shared_error(pooled: PooledEstimate, shared: float) -> PooledEstimate:
    # The combination has already counted a share of it, as if it were each run's own.
    missing = shared * math.sqrt(1 - 1 / len(pooled.parts)) * math.exp(-pooled.log_scale)
    return dataclasses.replace(
        pooled,
        scaled_error=math.hypot(pooled.scaled_error, missing),
        degrees_of_freedom=min(part.degrees_of_freedom for part in pooled.parts),
        shared_error=shared,
    )


def _is_plain_count(part: Estimate) -> bool:
    return part.hits_and_trials is not None and part.log_scale == 0 and part.log_bounds is None


def _combine(parts: Sequence[Estimate]) -> Estimate:
    work = np.array([part.work for part in parts], dtype=np.float64)
    if all(map(_is_plain_count, parts)):
        hits, trials = np.sum([part.hits_and_trials or () for part in parts], axis=0)
        total = sum(part.work for part in parts)
        return Estimate.from_hits(hits, trials, work=total, work_unit=parts[0].work_unit)
    shares = work / work.sum() if work.all() else np.full(len(parts), 1 / len(parts))
    bounds = [part.log_bounds for part in parts if part.log_bounds is not None]
    hull = (float(np.min(bounds)), float(np.max(bounds))) if bounds else None
    return dataclasses.replace(weighted_sum(parts, shares), log_bounds=hull)
