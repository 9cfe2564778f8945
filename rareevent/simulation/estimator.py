"""The default estimator for a whole simulator."""

import dataclasses
from typing import Literal

from rareevent.arguments import as_count, as_number, check_callable, check_choice
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.simulation.explanation import explain
from rareevent.simulation.problem import OutgrownError, SimulationProblem
from rareevent.simulation.program import Program, Simulate
from rareevent.simulation.result import SimulationEstimate
from rareevent.simulation.runner import Runner
from rareevent.simulation.survey import survey
from rareevent.static.calls.evaluator import FailurePolicy
from rareevent.static.planning import Plan
from rareevent.static.solver import Solution, solve
from rareevent.stats.status import Status

_MOST_DRAWS = 1_000_000_000
_FOUND_LATE = (
    "Runs in the event do not repeat from their draws, which the estimate relied on. "
    "Make every draw from the simulator's generator."
)


def simulation_probability(
    simulate: Simulate,
    threshold: float,
    *,
    budget: int | None = None,
    rng: Seed = None,
    tail: Literal["upper", "lower"] = "upper",
    relative_error: float | None = None,
    time_limit: float | None = None,
    on_failure: FailurePolicy = "raise",
    max_draws: int = 1_000_000,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> SimulationEstimate:
    """Estimate ``P(simulate(rng) >= threshold)`` for a program that draws as it goes.

    Each draw is made from a normal score, with a stream of scores for each place in the code that
    draws (Hartmann, 2024). The program is then a function of a normal vector, and is solved as by
    ``probability``, with further moves and proposals that know about streams.

    The estimate is unbiased. Its error bar comes from independent replicates, and assumes that the
    pilot missed no part of the event that matters.

    Args:
        simulate: Takes a ``numpy.random.Generator`` and returns a number. Or it is a generator
            function that yields its score as it goes: then the highest yield counts, unless it
            returns a number.
        threshold: The level to reach.
        budget: The most runs of ``simulate``. By default 30,000, and up to 3,000,000 for a cheap
            simulator. Below 500 there is only plain sampling.
        rng: A seed or a generator.
        tail: ``"lower"`` asks for ``P(simulate(rng) <= threshold)``.
        relative_error: Use only the runs that this standard error needs.
        time_limit: Seconds to which the estimate is sized, from the pace of its first runs.
        on_failure: What an exception, a NaN or a run past ``max_draws`` means: an error, a
            ``"hit"`` or a ``"miss"``.
        max_draws: The most numbers that one run may draw, or yield.
        n_jobs: The number of joblib workers. The result does not depend on it.
        progress: Whether to show a progress bar.
        checkpoint: A file from which an interrupted run resumes.
    """
    check_callable("simulate", simulate)
    check_choice("tail", tail, ("upper", "lower"))
    check_choice("on_failure", on_failure, ("raise", "hit", "miss"))
    sign, threshold = 1.0 if tail == "upper" else -1.0, as_number("threshold", threshold)
    max_draws = as_count("max_draws", max_draws, at_most=_MOST_DRAWS)
    program = Program(simulate, sign, sign * threshold, on_failure, max_draws)
    plan = Plan.checked(budget, relative_error, time_limit)
    settings = {"simulate": simulate, "threshold": threshold, "tail": tail}
    settings |= {"on_failure": on_failure, **plan.settings()}
    if on_failure != "raise":  # otherwise the limit decides no answer
        settings["max_draws"] = max_draws
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with Run(
        "simulation_probability", settings, options, total=plan.expected_calls, unit="runs"
    ) as run:
        runner = Runner(program, run)
        problem, solution = _solve(runner, plan)
        estimate, failures = solution.estimate, runner.failures
        split_by_replay = problem.used_replay and solution.final.sample.method == "splitting"
        relied_on_replay = runner.is_repeatable and (split_by_replay or run.workers.count > 1)
        details = explain(problem, solution.final, run.generator())
        if relied_on_replay and not runner.is_repeatable:
            estimate = estimate.unreliable(Status.ROUTES_DISAGREE, _FOUND_LATE)
        estimate = dataclasses.replace(
            estimate, work=runner.runs, work_unit="runs", provenance=run.provenance
        )
    return SimulationEstimate(
        **estimate.estimate_fields(),
        **details,
        threshold=threshold,
        tail=tail,
        failed_runs=failures,
        tail_sample=solution.final.sample,
        repeatable=runner.is_repeatable,
    )


def _solve(runner: Runner, plan: Plan) -> tuple[SimulationProblem, Solution]:
    """Only a pilot can outgrow its layout, so starting again selects among no final samples."""
    layout = survey(runner, plan.ceiling, runner.run.generator(), plan.time_limit)
    while True:
        problem = SimulationProblem(runner, layout, plan.ceiling)
        plan.begin(problem, runner.run)
        try:
            return problem, solve(problem, runner.run.generator(), plan, tuning=problem.tuning)
        except OutgrownError as error:
            layout = error.layout
