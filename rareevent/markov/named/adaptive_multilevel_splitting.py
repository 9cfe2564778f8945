"""Adaptive multilevel splitting on the user's own score."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Bools, Floats, Ints
from rareevent.markov.chain import Chain
from rareevent.markov.hits import Hits
from rareevent.markov.identity import Identity
from rareevent.markov.result import HittingEstimate, speed_hint
from rareevent.markov.steppers.loop import CEMETERY, Function, States
from rareevent.markov.steppers.rows import load, store
from rareevent.markov.transitions import Arrays
from rareevent.markov.verdict import combine, judge, truncated
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.smc.levels import next_level
from rareevent.stats.status import Status

# A rung is a state at which a path beat its own best score. Its columns:
PATH, AGE, SCORE = 0, 1, 2


def adaptive_multilevel_splitting(
    step: Function,
    start: Any,
    score: Function,
    threshold: float,
    *,
    returned: Function | None = None,
    max_steps: int | None = None,
    particles: int = 200,
    discard: int | None = None,
    replicates: int = 32,
    budget: int = 100_000_000,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> HittingEstimate:
    """The probability that ``hitting_probability`` estimates, by adaptive multilevel splitting.

    Each iteration discards the ``discard`` paths (a fifth by default) with the lowest best score,
    and all that tie with them. Each is replaced by a survivor, copied up to where it first passed
    that score. The estimate is unbiased for any score, with extinct replicates counted as zero
    (Cérou and Guyader, 2007; Bréhier et al., 2016). The error bar comes from independent
    replicates; a poor score skews them, and can hide a route from them all.

    The work follows from ``particles`` and ``replicates``. ``budget`` only caps it: a replicate
    that runs out of its share stops there, and what it had left goes into ``bracket``.
    """
    particles = as_count("particles", particles, at_least=2, at_most=1_000_000)
    discard = max(particles // 5, 1) if discard is None else discard
    discard = as_count("discard", discard, at_most=particles - 1)
    replicates = as_count("replicates", replicates, at_least=2)
    budget = as_count("budget", budget, at_least=replicates)
    limit = budget if max_steps is None else as_count("max_steps", max_steps, at_least=0)
    chain = Chain(step, start, score, threshold, returned, max_steps=limit)
    identity = Identity(chain, min(budget, 50 * particles * replicates))
    settings = {
        **chain.settings,
        "max_steps": max_steps,
        "particles": particles,
        "discard": discard,
        "replicates": replicates,
        "budget": budget,
    }
    with Run(
        "adaptive_multilevel_splitting",
        settings,
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=replicates,
        unit="replicates",
    ) as run:
        identity.record(run)
        sizes = particles, discard, min(limit, budget), (budget - identity.work) // replicates
        tasks = [(chain, *sizes, each) for each in run.generators(replicates)]
        outputs = run.map(_replicate, tasks, work=1, prefer=chain.prefer)
    estimate = judge(combine(outputs))
    if cemetery := float(np.mean([output["unfinished"] for output in outputs])):
        estimate = truncated(estimate, cemetery, 5 * cemetery)
    elif estimate.status is Status.NO_HIT:
        message = "Every replicate died out below the threshold. Use more particles."
        estimate = estimate.unreliable(Status.EXTINCTION, message)
    return replace(
        estimate,
        work=estimate.work + identity.work,
        hint=speed_hint(chain),
        provenance=run.provenance,
    )


def _replicate(
    chain: Chain, particles: int, discard: int, limit: int, budget: int, rng: np.random.Generator
) -> Arrays:
    states, bests, outcomes, ages, _ = chain.run(particles, 0, rng)
    running = outcomes == CEMETERY
    bests[~running & (bests < chain.threshold)] = -math.inf
    rungs, rung_states = np.column_stack([np.arange(particles), ages, bests]), states.copy()
    weight, work = 1 / particles, 0
    while True:
        while running.any() and work < budget:
            new, new_states = (
                np.empty((8 * particles, 3)),
                np.empty((8 * particles, *states.shape[1:]), states.dtype),
            )
            count, steps, failed = chain.call(
                _record_loop, states, ages, bests, running, limit, budget - work,
                chain.threshold, rng, new, new_states,
            )  # fmt: skip
            if failed >= 0:
                raise chain.nan_error(states, failed)
            rungs, rung_states = (
                np.vstack([rungs, new[:count]]),
                np.concatenate([rung_states, new_states[:count]]),
            )
            work += steps
        hit = bests >= chain.threshold
        level = next_level(bests, particles - discard, chain.threshold)
        survivors, losers = np.flatnonzero(bests >= level), np.flatnonzero(bests < level)
        if running.any() or level >= chain.threshold or len(survivors) == 0:
            break
        weight *= len(survivors) / particles
        kept = rungs[:, SCORE] >= level
        rungs, rung_states = rungs[kept], rung_states[kept]
        # Each survivor's rungs are in order of time, so its first is where it passed the level.
        entries = rng.choice(np.unique(rungs[:, PATH], return_index=True)[1], len(losers))
        copies = np.column_stack([losers, rungs[entries, 1:]])
        states[losers], ages[losers], bests[losers] = rung_states[entries], *copies[:, 1:].T
        running[losers] = bests[losers] < chain.threshold
        rungs, rung_states = (
            np.vstack([rungs, copies]),
            np.concatenate([rung_states, states[losers]]),
        )
    hits = Hits(1)
    hits.add(np.zeros(hit.sum(), np.int64), ages[hit], np.full(hit.sum(), weight))
    return hits.arrays() | {
        "unfinished": np.asarray(weight * running.sum()),
        "work": np.asarray(work),
    }


def _record_loop(step: Function, score: Function, returned: Function | None) -> Function:
    def run_paths(
        like: Any,
        states: States,
        ages: Ints,
        bests: Floats,
        running: Bools,
        limit: int,
        budget: int,
        threshold: float,
        rng: np.random.Generator,
        rungs: Floats,
        rung_states: States,
    ) -> tuple[int, int, int]:
        """Run paths in place until they end, the rungs are full or the budget is spent.

        Returns the rungs filled, the steps taken, and the path with a NaN score or -1.
        """
        count = work = 0
        for path in range(len(states)):
            if not running[path]:
                continue
            state = load(states, path, like)
            age, best, going = ages[path], bests[path], ages[path] < limit
            while going and work < budget and count < len(rungs):
                state = step(state, rng)
                age, work = age + 1, work + 1
                value = score(state)
                if value != value:
                    store(states, path, state)
                    return count, work, path
                lost = False
                if returned is not None and value < threshold and returned(state):
                    lost = True
                going = value < threshold and age < limit and not lost
                if value > best and not lost:
                    best = value
                    rungs[count, PATH], rungs[count, AGE], rungs[count, SCORE] = path, age, value
                    store(rung_states, count, state)
                    state = load(rung_states, count, like)  # a copy, since the step may change it
                    count += 1
            store(states, path, state)
            ages[path], bests[path], running[path] = age, best, going
        return count, work, -1

    return run_paths
