"""Means that are dominated by rare outcomes."""

import dataclasses
from typing import Any, Literal

from rareevent.arguments import check_choice
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.static.calls.evaluator import Function
from rareevent.static.calls.identity import compare_stored_calls
from rareevent.static.final.final_sample import FinalSample
from rareevent.static.inputs.joint import Inputs
from rareevent.static.planning import Plan
from rareevent.static.problem import Target, pose
from rareevent.static.solver import solve
from rareevent.stats.estimate import Estimate


def expectation(
    function: Function,
    inputs: Any,
    threshold: float | None = None,
    *,
    score: Function | None = None,
    budget: int | None = None,
    rng: Seed = None,
    tail: Literal["upper", "lower"] = "upper",
    relative_error: float | None = None,
    time_limit: float | None = None,
    vectorized: bool = True,
    on_failure: Literal["raise", "miss"] = "raise",
    batch_size: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Estimate:
    """Estimate ``E[function(X)]``, or the part of it where ``score(X) >= threshold``.

    With a threshold and no ``score``, the function is its own score: the expected loss from
    losses beyond the threshold. ``score`` may be an ``Event``. With neither, the search heads for
    the outcomes that contribute most. The machinery and the other arguments are those of
    ``probability``, with the proposal fitted to ``|function|`` times the density; a failed run
    that counts as a ``"miss"`` adds 0.

    The estimate is unbiased. Its error bar assumes a finite mean, and that exploration missed no
    region that contributes much.
    """
    check_choice("on_failure", on_failure, ("raise", "miss"))
    target = _target(function, score, threshold, tail)
    model = Inputs(inputs)
    evaluator = target.evaluator(model, vectorized, on_failure, None)
    plan = Plan.checked(budget, relative_error, time_limit)
    settings: dict[str, Any] = {
        "function": function,
        "score": score,
        "inputs": model,
        "threshold": threshold,
    }
    settings |= {"tail": tail, "on_failure": on_failure, "batch_size": batch_size} | plan.settings()
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with Run("expectation", settings, options, total=plan.expected_calls) as run:
        compare_stored_calls(run, evaluator, target.margins)

        def estimate() -> Estimate:
            problem = pose(target, model, evaluator, run, plan, batch_size)
            mean = solve(problem, run.generator(), plan, _mean_payoff).estimate
            return dataclasses.replace(
                mean, work=problem.simulator.calls, provenance=run.provenance
            )

        return run.attempt(estimate)


def _target(
    function: Function, score: Function | None, threshold: float | None, tail: str
) -> Target:
    if score is None and threshold is None:
        return Target([function], None, payoff_column=0)
    event = Target.of_event(function if score is None else score, threshold, tail)
    functions = list({id(each): each for each in [*event.functions, function]}.values())
    column = [id(each) for each in functions].index(id(function))
    return dataclasses.replace(event, functions=functions, payoff_column=column)


def _mean_payoff(final: FinalSample) -> Estimate:
    paying = final.payoffs != 0
    payoffs = final.payoffs[paying]
    quantity = "nonnegative" if len(payoffs) and payoffs.min() > 0 else "real"
    return final.sample.total(paying, payoffs, quantity=quantity)
