"""The estimators of mean hitting times and of stationary probabilities."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.markov.budget import FIRST_RUNG, MOST_BUDGET, within_budget
from rareevent.markov.chain import Chain
from rareevent.markov.guide.evidence import Evidence
from rareevent.markov.guide.guide import Guide
from rareevent.markov.guide.scale import ScoreScale
from rareevent.markov.identity import Identity
from rareevent.markov.pilot.pilot import Pilot
from rareevent.markov.pilot.places import Places
from rareevent.markov.problem import HittingProblem
from rareevent.markov.rates.mixing import RUNS, plain_runs, settling_moves
from rareevent.markov.rates.readings import BURN_IN_PARTS, read
from rareevent.markov.rates.result import RateCurve, RateEstimate
from rareevent.markov.rates.steady import PARTS, Totals, run_steadily
from rareevent.markov.result import speed_hint
from rareevent.markov.steppers.loop import CEMETERY, Function
from rareevent.markov.transitions import work_of
from rareevent.markov.verdict import with_unseen_slices
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status

LEAST_BUDGET = 20_000
PLAIN_SHARE = 0.2
REPLICATES, FEWEST_REPLICATES = 32, 16
AMPLE_WIDTH, LEAST_WIDTH = 500, 12  # paths of one replicate
CYCLE = 12  # sweeps; a part holds whole cycles of a periodic chain
LEVELS = 20
MOST_NUMBERS_PER_SWEEP = 250_000


def mean_hitting_time(
    step: Function,
    start: Any,
    score: Function,
    threshold: float,
    *,
    clock: Function | None = None,
    features: Function | None = None,
    vectorized: bool = False,
    budget: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> RateEstimate:
    """The mean steps, or time by ``clock(x)``, from ``start`` until ``score(x) >= threshold``.

    The arguments are those of ``hitting_probability``. ``curve`` has the same for lower thresholds.

    Replicates of weighted paths run from the start until their rate of first hits is steady. The
    estimate is the time spent so far, plus the survivors' wait at that rate (as in the stationary
    weighted ensemble of Bhatt, Zhang and Zuckerman, 2010). It is consistent, not unbiased. It
    assumes that the chain forgets its start and that its law does not change with time, and is
    marked unreliable where independent runs disagree or the rate is still changing.
    """
    chain = Chain(
        step, start, score, threshold, clock=clock, features=features, vectorized=vectorized
    )
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    return _estimate("mean_hitting_time", chain, False, budget, options)


def stationary_probability(
    step: Function,
    start: Any,
    score: Function,
    threshold: float,
    *,
    clock: Function | None = None,
    features: Function | None = None,
    vectorized: bool = False,
    budget: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> RateEstimate:
    """The long-run share of steps, or of time by ``clock(x)``, with ``score(x) >= threshold``.

    A step's time counts for the state before it. All else is as for ``mean_hitting_time``, except
    that paths go on through the target.
    """
    chain = Chain(
        step, start, score, threshold, clock=clock, features=features, vectorized=vectorized
    )
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    return _estimate("stationary_probability", chain, True, budget, options)


def _estimate(
    name: str, chain: Chain, is_stationary: bool, budget: int | None, options: RunOptions
) -> RateEstimate:
    if budget is not None:
        budget = as_count("budget", budget, at_least=LEAST_BUDGET, at_most=MOST_BUDGET)
    if is_stationary:
        chain.leave_target((budget or FIRST_RUNG) // 100)
    identity = Identity(chain, budget or FIRST_RUNG)
    settings = {**chain.settings, "budget": budget}
    with Run(name, settings, options, total=budget, unit="transitions") as run:
        identity.record(run)
        solve = partial(_solve, chain, identity, is_stationary, run)
        estimate, trial_work = within_budget(solve, budget, run)
    unit, extra = "time" if chain.has_clock else "steps", trial_work + identity.work
    return replace(
        estimate,
        measure=f"long-run share of the {unit}" if is_stationary else f"mean {unit} to the target",
        work=estimate.work + extra,
        pilot_work=estimate.pilot_work + extra,
        hint=speed_hint(chain),
        provenance=run.provenance,
    )


def _solve(
    chain: Chain,
    identity: Identity,
    is_stationary: bool,
    run: Run,
    budget: int,
    seeds: np.random.Generator,
) -> tuple[RateEstimate, float]:
    """The estimate, and the seconds that a transition took."""
    starts = chain.run(1_000 if chain.random_start else 1, 0, seeds)
    live = starts.outcomes == CEMETERY
    if not live.any():
        return _always_in_target(is_stationary), 0.0
    budget, stop_at = budget - identity.allowance, math.nan if is_stationary else chain.threshold
    task = (chain, stop_at, int(PLAIN_SHARE * budget), *seeds.spawn(1))
    [plain] = run.map(plain_runs, [task], work=work_of, prefer=chain.prefer)
    chain.ignore_features(plain["counters"])
    budget -= work_of(plain)

    longest = budget // (FEWEST_REPLICATES * LEAST_WIDTH * PARTS) * BURN_IN_PARTS
    bulk_burn_in = int(plain["burn_in"])
    problem = HittingProblem(chain, chain.threshold, None, max(10 * bulk_burn_in, 100))
    pilot = Pilot(problem, Places.of(chain, starts).take(live), budget, run, seeds)
    patience = min(_burn_in(pilot.evidence, bulk_burn_in, longest), longest)
    pilot.evidence.problem = replace(problem, max_steps=3 * patience // 2 + 1, patience=patience)
    guide = pilot.learn()
    identity.confirm()

    burn_in, began = _burn_in(pilot.evidence, bulk_burn_in, longest), run.seconds
    levels = _levels(pilot.evidence, chain.threshold)
    problem = replace(pilot.evidence.problem, threshold=stop_at)
    tasks = _tasks(problem, guide, burn_in, budget - pilot.work, levels, is_stationary, seeds)
    outputs = run.map(run_steadily, tasks, work=work_of, prefer=chain.prefer)
    totals = Totals(*(np.concatenate([each[name] for each in outputs]) for name in Totals._fields))
    readings = [read(totals, level, is_stationary) for level in range(len(levels))]
    burnt = tasks[0][0].max_steps * BURN_IN_PARTS // PARTS
    if not plain["mixed"] or burnt < 0.8 * bulk_burn_in:
        message = (
            f"{RUNS} independent runs had not mixed within the budget: the chain is slow, drifts "
            "for ever, or ends up in different wells. Raise the budget; if the state holds a "
            "number that wanders freely and has no effect, leave it out with features=."
        )
        readings = [each.unreliable(Status.UNCONVERGED_CHAINS, message) for each in readings]
    work, pilot_work = sum(map(work_of, outputs)), work_of(plain) + pilot.work
    last = replace(_last(readings, is_stationary), work=work + pilot_work, work_unit="transitions")
    estimate = RateEstimate(
        **last.estimate_fields(),
        curve=_curve(levels, readings),
        burn_in=burnt,
        pilot_work=pilot_work,
    )
    estimate = with_unseen_slices(estimate, guide.slice_share * pilot.may_lack_slices)
    return estimate, (run.seconds - began) / max(work, 1)


def _always_in_target(is_stationary: bool) -> RateEstimate:
    if not is_stationary:
        message = "No step was taken: the start is already in the target."
        return RateEstimate(
            scaled_value=0.0, scaled_error=0.0, quantity="nonnegative", message=message
        )
    message = "The chain never left the target; ask about the opposite event, or start outside it."
    certain = RateEstimate(scaled_value=1.0, scaled_error=math.inf, quantity="probability")
    return certain.unreliable(Status.CHAIN_NEVER_MOVED, message)


def _burn_in(evidence: Evidence, bulk_burn_in: int, longest: int) -> int:
    stride = evidence.stride
    settling = settling_moves(*evidence.model("rehearsal"), longest / stride) * stride
    return max(int(settling), bulk_burn_in, stride)


def _levels(evidence: Evidence, threshold: float) -> Floats:
    """Scores that were seen, evenly spread on the way to the threshold, which comes last."""
    scale = ScoreScale.fit(evidence.sample())
    scores = scale.scores[scale.heights.searchsorted(np.linspace(0, scale.heights[-1], LEVELS))]
    return np.append(
        np.unique(scores[(scores < threshold) & (scores > scale.scores[0])]), threshold
    )


def _tasks(
    problem: HittingProblem,
    guide: Guide,
    burn_in: int,
    budget: int,
    levels: Floats,
    is_stationary: bool,
    seeds: np.random.Generator,
) -> list[tuple[Any, ...]]:
    """A larger budget makes the replicates both wider and longer."""
    steps = burn_in * PARTS / BURN_IN_PARTS
    steps *= max(math.sqrt(budget / (steps * REPLICATES * AMPLE_WIDTH)), 1)
    replicates = REPLICATES if budget / steps > REPLICATES * AMPLE_WIDTH / 4 else FEWEST_REPLICATES
    unit = PARTS * CYCLE * guide.stride
    steps = min(math.ceil(steps / unit) * unit, max(budget // (replicates * LEAST_WIDTH), PARTS))
    abreast = budget / steps
    tasks = max(abreast / 4_000, 2 * abreast * (problem.chain.size + 8) / MOST_NUMBERS_PER_SWEEP)
    tasks = min(2 ** int(math.log2(max(tasks, 1))), replicates)
    problem = replace(problem, max_steps=int(steps))
    sizes = replicates // tasks, budget // tasks, levels, is_stationary
    return [(problem, guide, *sizes, rng) for rng in seeds.spawn(tasks)]


def _last(readings: list[Estimate], is_stationary: bool) -> Estimate:
    """The reading at the threshold. If it is unreliable, a lower level's still bounds it."""
    last, below = readings[-1], [each for each in readings[:-1] if each.reliable]
    if last.reliable or not below or last.status is Status.UNCONVERGED_CHAINS:
        return last
    low, high = below[-1].log_confidence_interval(0.99)
    bounds = (-math.inf, high) if is_stationary else (low, math.inf)
    return last.unreliable(last.status, last.message, log_bounds=bounds)


def _curve(levels: Floats, readings: list[Estimate]) -> RateCurve:
    rows = [
        (level, each.value, *each.confidence_interval())
        for level, each in zip(levels, readings, strict=True)
        if each.reliable and each.value > 0
    ]
    levels, values, lower, upper = np.array(rows).reshape(-1, 4).T.copy()
    return RateCurve(levels=levels, values=values, lower=lower, upper=upper)
