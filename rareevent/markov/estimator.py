"""The default estimator of hitting probabilities."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.markov.chain import CEMETERY, Chain, Function
from rareevent.markov.ensemble import HittingProblem, simulate
from rareevent.markov.exploration import Places
from rareevent.markov.guide.guide import Guide
from rareevent.markov.history import trace
from rareevent.markov.pilot import Pilot
from rareevent.markov.result import HittingEstimate, speed_hint
from rareevent.markov.transitions import Arrays, work_of
from rareevent.markov.verdict import (
    combine,
    decided_at_start,
    judge,
    level_not_reached,
    with_cemetery,
)
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.estimate import Estimate

LEAST_BUDGET = 1_000
FEWEST_COUNTED, MOST_COUNTED = 40, 200  # plain paths, in the check that they end
MOST_PATHS = 10_000
FEWEST_ISLANDS, MOST_ISLANDS = 12, 128
MOST_NUMBERS_PER_SWEEP = 250_000


def hitting_probability(
    step: Function,
    start: Any,
    score: Function,
    threshold: float,
    *,
    returned: Function | None = None,
    max_steps: int | None = None,
    budget: int = 1_000_000,
    paths: int = 0,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> HittingEstimate:
    """P(the chain reaches ``score(x) >= threshold`` before ``returned(x)``, within ``max_steps``).

    ``step(x, rng)`` takes a state (a number, a tuple or a 1-D array) and a NumPy generator, and
    returns the next state. It may change an array in place, but must remember nothing between
    calls. ``start`` is a state, or a function ``start(rng)`` that draws one. Functions compiled
    with ``numba.njit`` run at native speed on all cores. ``budget`` is the most calls of ``step``,
    pilot included. ``paths`` asks for that many sample paths that hit, at up to a tenth of it.

    A pilot learns the chance of a hit from each state and time left, starting from ``score``. With
    that frozen, islands of weighted paths split where it pays and merge elsewhere (the weighted
    ensemble of Huber and Kim, 1996, with the allocation of Aristoff and Zuckerman, 2020). The
    estimate is unbiased however poor the pilot. Its error bar comes from the spread of the
    islands, allows for their skew, and assumes that they met every route that matters. If paths
    outlast the budget, ``bracket`` bounds what they could add and the interval includes it.
    """
    chain = Chain(step, start, score, threshold, returned)
    budget = as_count("budget", budget, at_least=LEAST_BUDGET)
    paths = as_count("paths", paths, at_least=0, at_most=MOST_PATHS)
    if max_steps is not None:
        max_steps = as_count("max_steps", max_steps, at_least=0)
    settings = {**chain.settings, "max_steps": max_steps, "budget": budget, "paths": paths}
    with Run(
        "hitting_probability",
        settings,
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=budget,
        unit="transitions",
    ) as run:
        problem = HittingProblem(
            chain, chain.threshold, max_steps, _patience(chain, max_steps, budget)
        )
        estimate = _estimate(problem, budget, paths, run)
    return replace(estimate, hint=speed_hint(chain), provenance=run.provenance)


def _patience(chain: Chain, max_steps: int | None, budget: int) -> int:
    if max_steps is not None and max_steps <= budget // 10:
        return max_steps
    affordable = max(budget // 1_000, min(budget // 20, 5_000))
    return affordable if chain.can_return else min(affordable, 2_000)


def _estimate(problem: HittingProblem, budget: int, paths: int, run: Run) -> HittingEstimate:
    chain = problem.chain
    starts = chain.run(1, 0, run.generator())
    if chain.random_start:
        starts = chain.run(int(np.clip(budget / 100, 1_000, 20_000)), 0, run.generator())
    live = starts.outcomes == CEMETERY
    if problem.max_steps == 0 or not live.any():
        return decided_at_start(starts, chain.random_start)
    places = Places(starts.states, starts.scores, starts.steps).take(live)
    pilot = Pilot(problem, places, budget, run)
    guide = pilot.learn()
    left = budget - pilot.work

    if pilot.made_progress and not pilot.reached_target:
        bound = _measure(replace(problem, threshold=pilot.goal), guide, left, 0.0, run)
        estimate = level_not_reached(bound, pilot.goal, problem.threshold)
        return replace(estimate, work=pilot.work + bound.work, pilot_work=pilot.work)
    traced, tracing_work = _sample_paths(problem, guide, left, paths, run) if paths else ((), 0)
    estimate = _measure(problem, guide, left - tracing_work, pilot.rehearsed, run)
    work = pilot.work + tracing_work + estimate.work
    return replace(estimate, work=work, pilot_work=pilot.work, paths=traced)


def _measure(
    problem: HittingProblem, guide: Guide, budget: int, rehearsed: float, run: Run
) -> HittingEstimate:
    """The frozen guide's estimate, with a check on paths that may never end."""
    may_not_end = problem.max_steps != problem.patience
    outputs = _produce(problem, guide, budget - budget // 40 * may_not_end, run)
    estimate = judge(combine(outputs), rehearsed)
    endless = None
    if may_not_end:
        task = (problem, budget - int(estimate.work), run.generator())
        [census] = run.map(_census, [task], work=work_of, prefer=problem.chain.prefer)
        estimate = replace(estimate, work=estimate.work + work_of(census))
        endless = Estimate.from_hits(census["endless"], census["paths"])
    return with_cemetery(estimate, outputs, endless, problem.chain.can_return)


def _produce(problem: HittingProblem, guide: Guide, budget: int, run: Run) -> list[Arrays]:
    """Run the islands, in tasks whose number depends on the question and not on the workers."""
    paths_abreast = budget / guide.path_steps
    # Islands that share a budget lend to each other, and wide sweeps dilute Python's overhead.
    tasks = 2 ** int(np.clip(math.log2(paths_abreast / 4_000), 0, 4))
    numbers = paths_abreast * (problem.chain.dimension + 4)
    tasks = max(tasks, math.ceil(numbers / MOST_NUMBERS_PER_SWEEP))
    islands = math.ceil(np.clip(paths_abreast / 12, FEWEST_ISLANDS, MOST_ISLANDS) / tasks)
    if problem.max_steps is not None and not problem.chain.can_return:
        islands = max(min(islands, budget // (2 * problem.max_steps * tasks)), math.ceil(4 / tasks))
    work = [(problem, guide, islands, budget // tasks, rng) for rng in run.generators(tasks)]
    return run.map(simulate, work, work=work_of, prefer=problem.chain.prefer)


def _sample_paths(
    problem: HittingProblem, guide: Guide, left: int, count: int, run: Run
) -> tuple[tuple[Floats, ...], int]:
    """Paths with every step kept, from a run of their own, and the work that they took."""
    dimension = problem.chain.dimension
    budget = min(left // 10, 10_000_000 // (dimension + 5))
    task = (problem, replace(guide, stride=1), budget, count, run.generator())
    [output] = run.map(trace, [task], work=work_of, prefer=problem.chain.prefer)
    states = output["states"][:, 0] if dimension == 1 else output["states"]
    return tuple(np.split(states, np.cumsum(output["lengths"]))[:-1]), work_of(output)


def _census(problem: HittingProblem, budget: int, rng: np.random.Generator) -> Arrays:
    """Count plain paths that do not end, since merging may have hidden their like."""
    cap = min(max(budget // 3, 1), problem.max_steps or budget)
    paths = endless = work = 0
    while not endless and paths < MOST_COUNTED and (count := (budget - work - cap // 2) // cap) > 0:
        stopped = problem.chain.run(min(count, MOST_COUNTED), cap, rng)
        paths, work = paths + len(stopped.steps), work + int(stopped.steps.sum())
        endless = int((stopped.outcomes == CEMETERY).sum()) if cap != problem.max_steps else 0
    if endless and paths < FEWEST_COUNTED <= budget - work:
        # Too few to say how common they are. More paths with a lower cap bound that from above.
        stopped = problem.chain.run(FEWEST_COUNTED, (budget - work) // FEWEST_COUNTED, rng)
        paths, work = paths + FEWEST_COUNTED, work + int(stopped.steps.sum())
        endless += int((stopped.outcomes == CEMETERY).sum())
    return {"paths": np.asarray(paths), "endless": np.asarray(endless), "work": np.asarray(work)}
