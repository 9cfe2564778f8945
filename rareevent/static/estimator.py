"""The default estimator for static problems."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.static.evaluator import Evaluator, FailurePolicy, Function
from rareevent.static.identity import compare_stored_calls
from rareevent.static.inputs import Inputs
from rareevent.static.modes import (
    FailureMode,
    Hits,
    cut_set_modes,
    find_modes,
    group_modes,
    input_importance,
)
from rareevent.static.planning import Plan
from rareevent.static.problem import StaticProblem, Target, pose
from rareevent.static.production import Production
from rareevent.static.proposals.components import Component
from rareevent.static.proposals.fitting import Cloud, fit_clusters
from rareevent.static.proposals.mixture import Mixture
from rareevent.static.result import EventSamples, ProbabilityEstimate
from rareevent.static.routes import Route, solve
from rareevent.stats.estimate import Estimate
from rareevent.stats.weights import LogWeights


def probability(
    score: Function,
    inputs: Any,
    threshold: float | None = None,
    *,
    budget: int | None = None,
    rng: Seed = None,
    tail: Literal["upper", "lower"] = "upper",
    relative_error: float | None = None,
    time_limit: float | None = None,
    names: Sequence[str] | None = None,
    vectorized: bool = True,
    on_failure: FailurePolicy = "raise",
    batch_size: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> ProbabilityEstimate:
    """Estimate ``P(score(X) >= threshold)``, with no method to choose or tune.

    The event is explored by subset simulation (Au and Beck, 2001), blind probes and design-point
    searches. A defensive Gaussian mixture is fitted to what they find, by rounds of importance
    sampling, and tested against them. It is then frozen, and fresh randomised quasi-Monte Carlo
    draws give the estimate. If no mixture passes, replicated splitting does; a common event gets
    plain Monte Carlo. A system whose minimal cut sets can be listed is sampled from that list
    (Karp and Luby, 1983).

    The estimate is unbiased on each route. Its error bar comes from independent replicates, and
    assumes that exploration missed no part of the event that matters.

    Args:
        score: Maps an (n, d) array to n numbers, which may be infinite. Or an ``Event``.
        inputs: ``scipy.stats`` distributions, copulas or multivariate normals: a list, a dict by
            name, or a single one.
        threshold: The level to reach. An ``Event`` needs none.
        budget: The most rows that ``score`` is ever given. It is 30,000 by default, or 3,000,000
            with ``relative_error`` or ``time_limit``. Below 500 there is only plain sampling.
        rng: A seed or a generator.
        tail: ``"lower"`` asks for ``P(score(X) <= threshold)``.
        relative_error: Use only the calls that this standard error needs. If it is not met,
            ``status`` says what stopped the run.
        time_limit: Seconds to which the run is sized, from the pace of its first calls.
        names: A name for each input.
        vectorized: False if ``score`` takes one point, of shape (d,).
        on_failure: What a NaN score, or an exception with ``vectorized=False``, means: an error,
            a ``"hit"`` or a ``"miss"``.
        batch_size: The most rows in one task, which is what a worker gets and a checkpoint keeps.
        n_jobs: The number of joblib workers. The result does not depend on it.
        progress: Whether to show a progress bar.
        checkpoint: A file from which an interrupted run resumes.
    """
    target = Target.of_event(score, threshold, tail)
    model = Inputs(inputs, names)
    evaluator = Evaluator(target.functions, vectorized, on_failure)
    plan = Plan.checked(budget, relative_error, time_limit)
    settings = {"score": score, "inputs": model, "threshold": threshold, "tail": tail}
    settings |= {"on_failure": on_failure, "batch_size": batch_size} | plan.settings()
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with Run("probability", settings, options, total=plan.expected_calls) as run:
        compare_stored_calls(run, evaluator, target.margins)
        return run.attempt(
            lambda: _estimate(
                pose(target, model, evaluator, run, plan.budget, batch_size), plan, run, tail
            )
        )


def _estimate(problem: StaticProblem, plan: Plan, run: Run, tail: str) -> ProbabilityEstimate:
    simulator, sign = problem.simulator, 1.0 if tail == "upper" else -1.0
    estimate, production, route = solve(
        problem, plan, run, lambda final: final.sample.exceedance(problem.threshold)
    )
    details = _describe_event(problem, estimate, production, route, sign)
    estimate = dataclasses.replace(estimate, work=simulator.calls, provenance=run.provenance)
    return ProbabilityEstimate(
        **estimate.estimate_fields(),
        **details,
        threshold=sign * problem.threshold,
        tail=tail,
        names=problem.inputs.names,
        failed_runs=simulator.failures,
        tail_sample=production.sample,
    )


def _clusters_of(hits: Hits, route: Route) -> Mixture[Component]:
    """The proposal's own clusters, where they describe the event."""
    blend = route.fitted
    if blend is None or route.exploration is None or route.splitting:
        cloud = Cloud.tempered(hits.points[:2000], np.log(hits.weights[:2000] + 1e-300), 0.2)
        return Mixture(*zip(*fit_clusters(cloud, None, 16), strict=True))
    atlas = route.exploration.atlas
    separate = len(atlas.anchors) > 1 and not (atlas.has_ridge or atlas.exhausted)
    if blend.overall is not None and blend.rival_share > 0.5 and not separate:
        return Mixture([blend.overall], [1.0])
    # Beside design points, a minor free cluster only mops up their fringes.
    clusters = blend.clusters
    kept = [
        (each, share)
        for each, share in zip(clusters.components, clusters.shares, strict=True)
        if each.anchor is not None or share > min(0.03, clusters.shares.max() / 4)
    ]
    return Mixture(*zip(*kept, strict=True))


def _describe_event(
    problem: StaticProblem, estimate: Estimate, production: Production, route: Route, sign: float
) -> dict[str, Any]:
    """The result's modes, importance and samples."""
    sample, rows, points = production.sample, production.kept_rows, production.kept_points
    modes: tuple[FailureMode, ...] = ()
    importance = {}
    weights, labels = np.empty(0), np.empty(0, dtype=np.int64)
    if len(rows):
        weights = LogWeights(sample.log_weights[rows]).normalized
        hits = Hits(points, weights, sample.replicates[rows], sample.replicate_count)
        if route.cut_sets is not None:
            modes, labels = cut_set_modes(problem, hits, route.cut_sets)
        elif route.groups is not None:
            modes, labels = group_modes(problem, hits, route.groups)
        else:
            known = points[:0] if route.exploration is None else route.exploration.atlas.points
            modes, labels = find_modes(problem, hits, _clusters_of(hits, route), known)
        shares = input_importance(problem.inputs.normal_scores(points), hits)
        importance = dict(zip(problem.inputs.names, shares, strict=True))
    if not estimate.reliable:
        doubt = estimate.status, estimate.message
        importance = {name: share.unreliable(*doubt) for name, share in importance.items()}
        modes = tuple(
            dataclasses.replace(mode, share=mode.share.unreliable(*doubt)) for mode in modes
        )
    samples = EventSamples(
        points=problem.inputs.values(points),
        weights=weights,
        scores=sign * sample.scores[rows],
        modes=labels,
    )
    return {"modes": modes, "importance": importance, "samples": samples}
