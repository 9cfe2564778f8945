"""The default estimator for static problems."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from rareevent.runtime.evaluations import Evaluations
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.static.calls.evaluator import FailurePolicy, Function
from rareevent.static.calls.identity import compare_stored_calls
from rareevent.static.inputs.given_evaluations import given_evaluations
from rareevent.static.inputs.input_laws import InputLaws
from rareevent.static.inputs.joint import Inputs
from rareevent.static.planning import Plan
from rareevent.static.problem import StaticProblem, Target, learn_from_evaluations, pose
from rareevent.static.readings.modes import FailureMode, Hits, describe_modes, input_importance
from rareevent.static.result import EventSamples, ProbabilityEstimate
from rareevent.static.small_budgets import by_surrogate
from rareevent.static.solver import Solution, mark_shortfall, solve
from rareevent.static.surrogate import Answer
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
    evaluations: Any = None,
    call_timeout: float | None = None,
    batch_size: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> ProbabilityEstimate:
    """Estimate ``P(score(X) >= threshold)``, with no method to choose or tune.

    A pilot finds the event by two particle routes, rising levels (Au and Beck, 2001) and annealed
    inputs, and by descents to its most likely points. Several families of proposals are fitted to
    the findings, mixed by their variance on held-out hits, and audited by chains inside the event.
    The proposal is then frozen, and fresh randomised quasi-Monte Carlo draws give the estimate. If
    a particle route promises less error, it does instead. A common event gets plain Monte Carlo,
    and a small budget a surrogate that fresh calls correct.

    The estimate is unbiased on each route. Its error bar comes from independent replicates, and
    assumes that the pilot missed no part of the event that matters.

    Args:
        score: Maps an (n, d) array to n numbers, which may be infinite. Or an ``Event``, or a
            ``Maximum`` of many responses.
        inputs: ``scipy.stats`` distributions, copulas or multivariate normals: a list, a dict by
            name, or a single one.
        threshold: The level to reach. An ``Event`` needs none.
        budget: The most rows that ``score`` is ever given. With none, the run aims at an error of
            1.5%: it takes 30,000 calls, and up to 3,000,000 if it needs them and the score's own
            time stays within about a minute. The budget that it chose is in
            ``provenance.settings``, and repeats the run exactly.
        rng: A seed or a generator.
        tail: ``"lower"`` asks for ``P(score(X) <= threshold)``.
        relative_error: Use only the calls that this standard error needs. If it is not met,
            ``status`` says what stopped the run.
        time_limit: Seconds to which the run is sized, from the pace of its first calls.
        names: A name for each input.
        vectorized: False if ``score`` takes one point, of shape (d,).
        on_failure: What a NaN score, or an exception with ``vectorized=False``, means: an error,
            a ``"hit"`` or a ``"miss"``.
        evaluations: Calls already made, which train the pilot and cost nothing: a pair (points,
            values), an earlier result, the path of a checkpoint or a saved result, or a list of
            these.
        call_timeout: Seconds after which the call for one point is stopped, and counts as a failed
            run.
        batch_size: The most rows in one task, which is what a worker gets and a checkpoint keeps.
        n_jobs: The number of joblib workers. The result does not depend on it.
        progress: Whether to show a progress bar.
        checkpoint: A file from which an interrupted run resumes.
    """
    target = Target.of_event(score, threshold, tail)
    model = Inputs(inputs, names)
    evaluator = target.evaluator(model, vectorized, on_failure, call_timeout)
    plan = Plan.checked(budget, relative_error, time_limit)
    columns = None if target.is_maximum else len(target.functions)
    given = given_evaluations(evaluations, model.names, columns)
    settings = {"score": score, "inputs": model, "threshold": threshold, "tail": tail}
    settings |= {"on_failure": on_failure, "batch_size": batch_size} | plan.settings()
    settings |= {} if call_timeout is None else {"call_timeout": call_timeout}
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with Run("probability", settings, options, total=plan.expected_calls) as run:
        compare_stored_calls(run, evaluator, target.margins)
        return run.attempt(
            lambda: _estimate(
                pose(target, model, evaluator, run, plan, batch_size), given, plan, run
            )
        )


def _estimate(
    problem: StaticProblem, given: Evaluations, plan: Plan, run: Run
) -> ProbabilityEstimate:
    rng, sign, simulator = run.generator(), problem.target.sign, problem.simulator
    if len(given):
        learn_from_evaluations(problem, given)
        # The run that made them may have had this seed, and its draws must not come again.
        rng = np.random.default_rng([int(rng.integers(2**62)), zlib.crc32(given.points.tobytes())])
    answer = by_surrogate(problem, plan.relative_error, rng) or _describe(
        problem, solve(problem, rng, plan)
    )
    estimate, modes, importance = answer.estimate, answer.modes, answer.importance
    estimate = mark_shortfall(estimate, plan, problem)
    estimate = dataclasses.replace(estimate, work=simulator.calls, provenance=run.provenance)
    if not estimate.reliable:
        doubt = estimate.status, estimate.message
        importance = {name: share.unreliable(*doubt) for name, share in importance.items()}
        modes = tuple(dataclasses.replace(x, share=x.share.unreliable(*doubt)) for x in modes)
    return ProbabilityEstimate(
        **estimate.estimate_fields(),
        threshold=sign * problem.threshold,
        tail="upper" if sign > 0 else "lower",
        names=problem.inputs.names,
        failed_runs=simulator.failures,
        modes=modes,
        importance=importance,
        samples=dataclasses.replace(answer.samples, scores=sign * answer.samples.scores),
        tail_sample=answer.sample,
        laws=InputLaws.of(problem.inputs),
        evaluations=simulator.evaluations(given),
    )


def _describe(problem: StaticProblem, solution: Solution) -> Answer:
    """With the modes, the inputs' importance and samples of the event."""
    final, inputs = solution.final, problem.inputs
    sample, rows, points = final.sample, final.kept_rows, final.kept_points
    modes: tuple[FailureMode, ...] = ()
    importance, weights, labels = {}, np.empty(0), np.empty(0, dtype=np.int64)
    if len(rows):
        weights = LogWeights(sample.log_weights[rows]).normalized
        hits = Hits(points, weights, sample.replicates[rows], sample.replicate_count)
        modes, labels = describe_modes(problem, hits, solution.pilot)
        shares = input_importance(inputs.normal_scores(points), hits)
        importance = dict(zip(inputs.names, shares, strict=True))
    samples = EventSamples(
        points=inputs.values(points),
        weights=weights,
        scores=sample.scores[rows],
        modes=labels,
        rows=rows,
    )
    return Answer(solution.estimate, sample, modes, importance, samples)  # type: ignore[arg-type]
