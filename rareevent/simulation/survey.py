"""The first runs: whether the simulator can be replayed, which streams it has, and how long."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from rareevent.arrays import Floats
from rareevent.runtime.workers import Workers
from rareevent.simulation.layout import Layout, wanted_length
from rareevent.simulation.program import Batch, Trace
from rareevent.simulation.runner import Runner

OUTSIDE_RANDOMNESS = (
    "A run did not repeat from the same draws, so the simulator has randomness or memory of its "
    "own. That part is sampled plainly, without workers or replay. Draw all from `rng` to use them."
)
_PLAIN_RUNS, _WIDE_RUNS, _REPEATED_RUNS = 150, 30, 8
_SHARE = 0.03  # of a small budget, for each of those
_WIDTH = 2.5
_WIDE_LIMIT = 20_000  # draws more than ten times the longest plain run
_UNSEEN_LENGTH = 20  # at most, for a stream that only wide runs showed


def survey(
    runner: Runner, budget: int, rng: np.random.Generator, time_limit: float | None = None
) -> Layout:
    """A layout with room for the draws that a run in the event is likely to make."""
    limit = runner.program.max_draws
    if time_limit is not None and budget > 1 / _SHARE:
        _seeded_runs(runner, rng.standard_normal(2), limit)
        budget = int(runner.run.remember(min(budget, time_limit / runner.seconds_a_run)))
    if not (most := int(_SHARE * budget)):
        return Layout()
    # Fixed seeds, so that the scores also tell this simulator from others.
    fixed = np.arange(1.0, min(_REPEATED_RUNS, most) + 1)
    twice = _seeded_runs(runner, np.tile(fixed, 2), limit, tasks=1)
    first, again = twice[: len(fixed)], twice[len(fixed) :]
    plain = first + _seeded_runs(runner, rng.standard_normal(min(_PLAIN_RUNS, most)), limit)
    idle = [trace for trace in plain if not trace.beyond]  # so all of these must be alike
    if not all(map(is_same_run, first + idle[:-1], again + idle[1:])):
        note_outside_randomness(runner)
    elif len(idle) == len(plain) and not plain[0].failure:
        raise ValueError(
            "the simulator draws nothing from its argument, and always gave one score. "
            "Make every draw from the generator that it is given, and seed none of your own."
        )
    else:
        runner.run.identify("simulate", ("", [trace.score for trace in first]))
    totals = [sum(trace.beyond.values()) for trace in plain]
    limit = min(limit, 10 * max(totals) + _WIDE_LIMIT)
    wide = _seeded_runs(runner, rng.standard_normal(min(_WIDE_RUNS, most)), limit, _WIDTH)
    unseen = wanted_lengths(Layout(), wide, -np.inf)
    lengths = wanted_lengths(Layout(), plain, runner.program.threshold)
    unseen = {each: min(unseen[each], _UNSEEN_LENGTH) for each in unseen if each not in lengths}
    return Layout.holding({**lengths, **unseen}, min(totals) < 0.75 * max(totals))


def wanted_lengths(layout: Layout, traces: Sequence[Trace], threshold: float) -> dict[int, float]:
    """By stream, the columns that runs like these would need on their way to the threshold."""
    counts: list[Mapping[int, int]] = [trace.counts(layout) for trace in traces]
    scores = np.array([trace.score for trace in traces])
    return {
        stream: wanted_length(np.array([run.get(stream, 0) for run in counts]), scores, threshold)
        for stream in dict.fromkeys(stream for run in counts for stream in run)
    }


def is_same_run(first: Trace, again: Trace) -> bool:
    """Threads may change the last digits of a sum."""
    same_draws = first.order == again.order and first.beyond == again.beyond
    same_progress = len(first.records) == len(again.records)
    same_score = np.isclose(first.score, again.score, rtol=1e-9, atol=0, equal_nan=True)
    return same_draws and same_progress and bool(same_score)


def note_outside_randomness(runner: Runner) -> None:
    """Each task would get its own copy of the user's generator, and so repeat the same draws."""
    runner.is_repeatable = False
    runner.run.workers = Workers(1, ExitStack())
    runner.run.remark("outside randomness", OUTSIDE_RANDOMNESS)


def _seeded_runs(
    runner: Runner, seeds: Floats, limit: int, width: float = 1.0, tasks: int = 8
) -> list[Trace]:
    batches = [
        Batch(
            each.reshape(-1, 1, 1),
            np.empty((len(each), 0), np.int64),
            np.full(len(each), width > 1),
            np.full(len(each), limit),
        )
        for each in np.array_split(seeds, min(tasks, len(seeds)))
    ]
    return runner.perform(Layout(), batches, width)
