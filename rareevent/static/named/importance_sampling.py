"""Importance sampling under a proposal that the user chose."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rareevent.arguments import as_count, as_number
from rareevent.arrays import Bools, Floats
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.smc.resampling import resample
from rareevent.static.calls.evaluator import Evaluator, FailurePolicy, Function
from rareevent.static.calls.identity import call_as_task, identify_score, signature_points
from rareevent.static.named.admissibility import Checker, as_laws, require_admissible
from rareevent.static.named.conditioned import Conditioned
from rareevent.static.named.conversions import NormalMap, normal_map
from rareevent.static.named.exceedance import Exceedance
from rareevent.static.named.finite_variance import check_finite_variance
from rareevent.static.named.laws import Law
from rareevent.static.named.ratios import ordinary_estimate, self_normalized_estimate
from rareevent.static.named.regions import Box, Region
from rareevent.static.named.unvisited_modes import missed_share
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.weights import LogWeights

MOST_SAMPLES = 10**8  # their weights take about 4 GB
_KEPT_HITS = 256
_KEPT_WEIGHTS = 1_000
_SUSPECT_INDEX = 0.2
_NEGLIGIBLE_BIAS = 0.25  # in standard errors


@dataclass(frozen=True, kw_only=True, repr=False)
class ImportanceEstimate(Estimate, tag="ImportanceEstimate"):
    """An importance-sampling estimate, with diagnostics of the weights of its hits."""

    draws: int  # from the proposal; scouts took the rest of the samples
    hits: int
    effective_size: float
    tail_index: float  # the variance is infinite above 0.5
    largest_log_weights: Floats  # in decreasing order
    event_samples: Floats  # hits resampled to equal weight, so draws from the event

    def details(self) -> str:
        return (
            f"{self}\n{self.hits:,} hits in {self.draws:,} draws, effective size "
            f"{self.effective_size:,.0f}, tail index {self.tail_index:.2f}"
        )


def importance_sampling(
    score: Function,
    inputs: Any,
    threshold: float,
    proposal: Any,
    *,
    samples: int = 10_000,
    checker: Checker | None = None,
    self_normalized: bool = False,
    scouts: int | None = None,
    vectorized: bool = True,
    on_failure: FailurePolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> ImportanceEstimate:
    """Estimate P(score(X) >= threshold) from independent draws of ``proposal``.

    ``inputs`` and ``proposal`` are lists of ``scipy.stats`` distributions, or families. A proposal
    with narrower support is refused unless ``checker`` clears it: a region that holds the event,
    or a function ``checker(inputs, proposal)``. The estimate is the mean of the hits' likelihood
    ratios, and is unbiased (Kahn and Marshall, 1953). ``self_normalized`` divides by the mean of
    all the ratios instead, which is only consistent, and needs the whole support.

    The error bar assumes weights of finite variance whose tail the draws have seen; the result is
    unreliable where that is in doubt. About 1% of the ``samples`` go as ``scouts``, which do not
    enter the estimate, to look for parts of the event that the proposal never visits.
    """
    target, source = as_laws(inputs, proposal)
    require_admissible(checker, inputs, proposal)
    if self_normalized:
        require_admissible(None, target, source)
    evaluator = Evaluator([score], vectorized, on_failure)
    event = Exceedance(evaluator, target, as_number("threshold", threshold))
    samples = as_count("samples", samples, at_most=MOST_SAMPLES)
    settings = event.settings() | {"proposal": source, "samples": samples, "scouts": scouts}
    with Run(
        "importance_sampling",
        settings | {"self_normalized": self_normalized},
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=samples,
    ) as run:
        event.compare_stored_calls(run)
        return production(run, event, source, samples, checker, scouts, self_normalized)


def production(
    run: Run,
    event: Exceedance,
    proposal: Law,
    samples: int,
    checker: Checker | None = None,
    scouts: int | None = None,
    self_normalized: bool = False,
) -> ImportanceEstimate:
    """The estimate from fresh draws of a frozen, admissible proposal."""
    if scouts is None:
        scouts = 0 if samples < 200 else min(max(samples // 100, 10), 256)
    scouts = as_count("scouts", scouts, at_least=0, at_most=samples - 1)
    space = normal_map(event.inputs) if scouts else None
    scouts = 0 if space is None else scouts
    signed = 0
    if space is not None:
        points = signature_points(event.inputs.dimension, (samples - scouts) // 10)
        identify_score(run, partial(call_as_task, run, event.evaluator), space.from_normal(points))
        signed = len(points)
    draws, rng = samples - scouts - signed, run.generator()
    region = checker if isinstance(checker, Region) else None
    sizes = event.batch_sizes(draws)
    shared = (event, proposal, region, self_normalized, -(-2 * _KEPT_HITS // len(sizes)))
    tasks = [(*shared, size, run.generator()) for size in sizes]
    batches = run.map(_weigh_batch, tasks, work=lambda batch: batch["calls"])
    log_weights = np.concatenate([batch["log_weights"] for batch in batches])
    if all(batch["unweighted"] for batch in batches):
        estimate = Estimate.from_hits(len(log_weights), draws)
    elif self_normalized:
        misses = np.concatenate([batch["miss_log_weights"] for batch in batches])
        estimate = self_normalized_estimate(log_weights, misses, draws)
    else:
        is_ideal = isinstance(proposal, Conditioned) and proposal.region == region
        estimate = ordinary_estimate(log_weights, draws, is_ideal)
    calls = signed + sum(int(batch["calls"]) for batch in batches)
    weights = LogWeights(log_weights if len(log_weights) else [-np.inf])
    result = ImportanceEstimate(
        **dataclasses.replace(estimate, work=calls, provenance=run.provenance).estimate_fields(),
        draws=draws,
        hits=len(log_weights),
        effective_size=weights.effective_size,
        tail_index=weights.tail_index(),
        largest_log_weights=np.sort(log_weights)[: -_KEPT_WEIGHTS - 1 : -1].copy(),
        event_samples=_pooled_hits(batches, rng),
    )
    if result.reliable and _has_infinite_variance(result, event, proposal, checker):
        message = "The proposal's tail is too light, so the variance is infinite; widen it."
        return result.unreliable(Status.INFINITE_VARIANCE, message)
    if space is None or not result.reliable:
        return result
    return _scouted(result, run, event, proposal, space, scouts)


def _has_infinite_variance(
    result: ImportanceEstimate, event: Exceedance, proposal: Law, checker: Checker | None
) -> bool:
    """Whether that is proven on the event, or on the whole space with the hits showing signs."""
    if checker is None and result.tail_index > _SUSPECT_INDEX:
        checker = Box(np.full(proposal.dimension, -np.inf), np.inf)
    if not isinstance(checker, Region):
        return False
    return check_finite_variance(checker, event.inputs, proposal).answer is False


def _scouted(
    result: ImportanceEstimate,
    run: Run,
    event: Exceedance,
    proposal: Law,
    space: NormalMap,
    scouts: int,
) -> ImportanceEstimate:
    # Out of reach is where a single draw would more than double the estimate.
    log_reach = max(result.log_value + math.log(result.draws), result.largest_log_weights[0] + 1)

    def out_of_reach(values: Floats) -> Bools:
        return event.log_ratios(proposal, values) > log_reach

    def in_event(values: Floats) -> Bools:
        [scores] = run.map(event.scores, [(values, np.ones(len(values), bool))], work=len)
        return scores >= event.threshold

    negligible = _NEGLIGIBLE_BIAS * max(result.relative_error, 1e-4)
    share, example = missed_share(
        result.event_samples, space, out_of_reach, in_event, scouts, negligible, run.generator()
    )
    result = dataclasses.replace(result, work=result.work + scouts)
    if share <= negligible:
        return result
    return result.unreliable(
        Status.POOR_OVERLAP,
        "The proposal hardly ever visits a part of the event, near "
        f"{np.array2string(example, precision=3, threshold=8)}; widen it, or use "
        "rareevent.probability.",
    )


def _weigh_batch(
    event: Exceedance,
    proposal: Law,
    region: Region | None,
    keep_misses: bool,
    kept_hits: int,
    count: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    batch = event.draw(proposal, count, rng)
    hit = batch["scores"] >= event.threshold
    values, log_weights = batch["values"][hit], batch["log_weights"][hit]
    if region is not None and not (inside := region.contains(values)).all():
        raise ValueError(
            f"the checker's region must hold the whole event, but {values[~inside][0]} is in the "
            "event and outside the region"
        )
    if len(values):
        values = values[resample(LogWeights(log_weights).scaled, kept_hits, rng)]
    misses = batch["log_weights"][~hit & keep_misses]
    return {
        "calls": len(hit),
        "unweighted": len(hit) == count and not batch["log_weights"].any(),
        "log_weights": log_weights,
        "miss_log_weights": misses,
        "hits": values,
    }


def _pooled_hits(batches: list[dict[str, Any]], rng: np.random.Generator) -> Floats:
    hits = np.concatenate([batch["hits"] for batch in batches])
    if not len(hits):
        return hits
    used = [batch for batch in batches if len(batch["hits"])]
    sizes = np.array([len(batch["hits"]) for batch in used])
    totals = LogWeights([LogWeights(batch["log_weights"]).log_total for batch in used]).scaled
    return hits[resample(np.repeat(totals / sizes, sizes), _KEPT_HITS, rng)]
