"""The default estimator of hitting probabilities."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.markov.budget import FIRST_RUNG, LEAST_BUDGET, MOST_BUDGET, within_budget
from rareevent.markov.chain import Chain
from rareevent.markov.ensemble import simulate
from rareevent.markov.guide.guide import Guide
from rareevent.markov.history import trace
from rareevent.markov.identity import Identity
from rareevent.markov.pilot.pilot import Pilot
from rareevent.markov.pilot.places import Places
from rareevent.markov.problem import HittingProblem
from rareevent.markov.result import HittingEstimate, speed_hint
from rareevent.markov.steppers.loop import CEMETERY, Function
from rareevent.markov.transitions import Arrays, work_of
from rareevent.markov.verdict import (
    combine,
    decided_at_start,
    judge,
    level_not_reached,
    with_cemetery,
    with_unseen_slices,
)
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.estimate import Estimate

FEWEST_COUNTED, MOST_COUNTED = 40, 200  # plain paths, in the check that they end
MOST_PATHS = 10_000
FEWEST_REPLICATES, MOST_REPLICATES = 12, 64
MOST_NUMBERS_PER_SWEEP = 250_000


def hitting_probability(
    step: Function,
    start: Any,
    score: Function,
    threshold: float,
    *,
    returned: Function | None = None,
    max_steps: int | None = None,
    clock: Function | None = None,
    deadline: float | None = None,
    features: Function | None = None,
    vectorized: bool = False,
    budget: int | None = None,
    paths: int = 0,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> HittingEstimate:
    """P(the chain reaches ``score(x) >= threshold`` before ``returned(x)``, and in time).

    ``step(x, rng)`` takes a state of any kind and a NumPy generator, and returns the next state. It
    may change the state in place, but must remember nothing between calls. ``start`` is a state,
    or a function ``start(rng)`` that draws one. A path is late after ``max_steps`` steps, or once
    ``clock(x) > deadline``. ``features(x)`` gives the numbers that the guide learns from; by
    default they are those in the state. With ``vectorized``, the functions take a batch of states.
    Functions compiled with ``numba.njit`` run at native speed on all cores.

    ``budget`` is the most calls of ``step``, pilot included. With none, a cheap step gets what an
    error of 1.5% needs. ``paths`` asks for that many sample paths that hit.

    A pilot learns the chance of a hit from each state and time left, and which rare draws raise it.
    With that frozen, replicates of weighted paths split where it pays, merge elsewhere, and make
    those draws often (the weighted ensemble of Huber and Kim, 1996, with the allocation of Aristoff
    and Zuckerman, 2020). The estimate is unbiased however poor the pilot. Its error bar comes from
    the spread of the replicates, allows for their skew, and assumes that they met every route that
    matters. If paths outlast the budget, ``bracket`` bounds what they could add.
    """
    if budget is not None:
        budget = as_count("budget", budget, at_least=LEAST_BUDGET, at_most=MOST_BUDGET)
    paths = as_count("paths", paths, at_least=0, at_most=MOST_PATHS)
    if max_steps is not None:
        max_steps = as_count("max_steps", max_steps, at_least=0)
    chain = Chain(
        step, start, score, threshold, returned, max_steps=max_steps, clock=clock,
        deadline=deadline, features=features, vectorized=vectorized,
    )  # fmt: skip
    identity = Identity(chain, budget or FIRST_RUNG)
    settings = {**chain.settings, "max_steps": max_steps, "budget": budget, "paths": paths}
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with Run("hitting_probability", settings, options, total=budget, unit="transitions") as run:
        identity.record(run)
        estimate, trial_work = within_budget(
            partial(_solve, chain, identity, paths, run), budget, run
        )
    extra = trial_work + identity.work
    return replace(
        estimate,
        work=estimate.work + extra,
        pilot_work=estimate.pilot_work + extra,
        hint=speed_hint(chain),
        provenance=run.provenance,
    )


def _patience(chain: Chain, budget: int) -> int:
    if chain.max_steps is not None and chain.max_steps <= budget // 10:
        return chain.max_steps
    affordable = max(budget // 1_000, min(budget // 20, 5_000))
    return affordable if chain.can_end else min(affordable, 2_000)


def _solve(
    chain: Chain, identity: Identity, paths: int, run: Run, budget: int, seeds: np.random.Generator
) -> tuple[HittingEstimate, float]:
    """The estimate, and the seconds that a transition took."""
    count = int(np.clip(budget / 100, 1_000, 20_000)) if chain.random_start else 1
    starts = chain.run(count, 0, seeds)
    live = starts.outcomes == CEMETERY
    if chain.max_steps == 0 or not live.any():
        return decided_at_start(starts, chain.random_start), 0.0
    problem = HittingProblem(chain, chain.threshold, chain.max_steps, _patience(chain, budget))
    budget -= identity.allowance
    pilot = Pilot(problem, Places.of(chain, starts).take(live), budget, run, seeds)
    guide, evidence = pilot.learn(), pilot.evidence
    identity.confirm()
    left = budget - pilot.work

    traced: tuple[Floats, ...] = ()
    tracing_work, began = 0, run.seconds
    if evidence.made_progress and not evidence.reached_target:
        bound = _measure(replace(problem, threshold=evidence.goal), guide, left, 0.0, run, seeds)
        estimate = replace(
            level_not_reached(bound, evidence.goal, chain.threshold), work=bound.work
        )
    else:
        if paths:
            traced, tracing_work = _sample_paths(problem, guide, left, paths, run, seeds)
        estimate = _measure(problem, guide, left - tracing_work, pilot.rehearsed, run, seeds)
        estimate = with_unseen_slices(estimate, guide.slice_share * pilot.may_lack_slices)
    work = tracing_work + estimate.work
    estimate = replace(estimate, work=pilot.work + work, pilot_work=pilot.work, paths=traced)
    return estimate, (run.seconds - began) / max(work, 1)


def _measure(
    problem: HittingProblem,
    guide: Guide,
    budget: int,
    rehearsed: float,
    run: Run,
    seeds: np.random.Generator,
) -> HittingEstimate:
    """The frozen guide's estimate, with a check on paths that may never end."""
    chain, may_not_end = problem.chain, problem.max_steps != problem.patience
    tasks = _tasks(problem, guide, budget - budget // 40 * may_not_end, seeds)
    outputs = run.map(simulate, tasks, work=work_of, prefer=chain.prefer)
    estimate = judge(combine(outputs, chain.has_clock), rehearsed)
    endless = None
    if may_not_end:
        task = (problem, budget - int(estimate.work), *seeds.spawn(1))
        [census] = run.map(_census, [task], work=work_of, prefer=chain.prefer)
        estimate = replace(estimate, work=estimate.work + work_of(census))
        endless = Estimate.from_hits(census["endless"], census["paths"])
    return with_cemetery(estimate, outputs, endless, chain.can_end)


def _tasks(
    problem: HittingProblem, guide: Guide, budget: int, seeds: np.random.Generator
) -> list[tuple[Any, ...]]:
    """The replicates, in tasks whose number depends on the question and not on the workers."""
    paths_abreast = budget / guide.path_steps
    # Replicates that share a budget lend to each other, and wide sweeps dilute Python's overhead.
    tasks = 2 ** int(np.clip(math.log2(paths_abreast / 4_000), 0, 4))
    numbers = paths_abreast * (problem.chain.size + 4)
    tasks = max(tasks, math.ceil(numbers / MOST_NUMBERS_PER_SWEEP))
    replicates = math.ceil(np.clip(paths_abreast / 12, FEWEST_REPLICATES, MOST_REPLICATES) / tasks)
    if problem.max_steps is not None and not problem.chain.can_end:
        affordable = budget // (2 * problem.max_steps * tasks)
        replicates = max(min(replicates, affordable), math.ceil(4 / tasks))
    return [(problem, guide, replicates, budget // tasks, rng) for rng in seeds.spawn(tasks)]


def _sample_paths(
    problem: HittingProblem,
    guide: Guide,
    left: int,
    count: int,
    run: Run,
    seeds: np.random.Generator,
) -> tuple[tuple[Floats, ...], int]:
    """Paths with every step kept, from a run of their own, and the work that they took."""
    size = problem.chain.size
    budget = min(left // 10, 10_000_000 // (size + 5))
    task = (problem, replace(guide, stride=1), budget, count, *seeds.spawn(1))
    [output] = run.map(trace, [task], work=work_of, prefer=problem.chain.prefer)
    states = output["states"][:, 0] if size == 1 else output["states"]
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
