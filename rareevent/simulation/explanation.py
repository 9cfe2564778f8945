"""What the final sample's hits show: typical failing runs, and the lines that they lean on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.randomness.generator import ScoreGenerator
from rareevent.simulation.call_sites import CallSites, Place, permutation_length
from rareevent.simulation.problem import SimulationProblem
from rareevent.simulation.result import FailingRun, SourceLine
from rareevent.simulation.streams import RecordedStreams
from rareevent.simulation.survey import is_same_run, note_outside_randomness
from rareevent.simulation.tilt_fitting import Hits, fit_laws
from rareevent.simulation.tilts import CENTRES
from rareevent.simulation.traces import Draws
from rareevent.smc.resampling import resample
from rareevent.static.final.final_sample import FinalSample
from rareevent.static.proposals.cloud import Cloud
from rareevent.stats.weights import LogWeights

_FAILING_RUNS = 5
_MOST_HITS = 1_000
_CHAIN_WORTH = 0.1  # of a hit from splitting, beside an independent one
_ONE_SIDED = 0.1  # the share of a stream's divergence that its mean must hold to give a direction


def explain(
    problem: SimulationProblem, final: FinalSample, rng: np.random.Generator
) -> dict[str, Any]:
    """The result's lines and failing runs. A failure here must not lose the estimate."""
    try:
        lines, runs = _explain(problem, final, rng)
    except Exception as error:
        problem.runner.run.remark("no failing runs", f"making one again raised {error!r:.200}")
        lines, runs = (), ()
    return {"lines": lines, "failing_runs": runs if problem.runner.is_repeatable else ()}


def _explain(
    problem: SimulationProblem, final: FinalSample, rng: np.random.Generator
) -> tuple[tuple[SourceLine, ...], tuple[FailingRun, ...]]:
    """From no more runs than the budget has left."""
    spare = problem.budget - problem.runner.runs
    if not len(final.kept_rows) or spare < 1:
        return (), ()
    weights = LogWeights(final.sample.log_weights[final.kept_rows]).normalized
    picks, replays = rng.permutation(resample(weights, _MOST_HITS, rng)), min(spare, _FAILING_RUNS)
    # A long final sample has pushed its first runs out of memory, and each costs a run again.
    forgotten = np.cumsum([trace is None for trace in problem.runs.known(final.kept_points[picks])])
    picks = picks[forgotten <= spare - replays]
    if not len(picks):
        return (), ()
    rows, counts = np.unique(picks, return_counts=True)
    worth = np.full(len(rows), _CHAIN_WORTH if final.sample.method == "splitting" else 1.0)
    cloud, sites = Cloud(final.kept_points[rows], counts / counts.sum(), worth), CallSites()
    distinct = list(dict.fromkeys(picks.tolist()))[:replays]
    runs = tuple(_replayed(problem, final.kept_points[row], sites) for row in distinct)
    return _lines(problem, cloud, sites.places), runs


def _replayed(problem: SimulationProblem, point: Floats, sites: CallSites) -> FailingRun:
    """In this process, so that ``sites`` learns where the streams are in the code as it is now."""
    runner, [earlier] = problem.runner, problem.runs.traces(point[None])
    streams, program = RecordedStreams(problem.layout, sites), runner.program
    streams.start(point[None], (), program.max_draws)
    with np.errstate(all="ignore"):
        trace = program.run(ScoreGenerator(streams, np.random.PCG64(0)), streams, remote=True)
    runner.runs += 1
    if runner.is_repeatable and not is_same_run(earlier, trace):
        note_outside_randomness(runner)
    return FailingRun(score=program.sign * trace.score, draws=np.array(streams.record))


def _lines(
    problem: SimulationProblem, cloud: Cloud, places: Mapping[int, Place]
) -> tuple[SourceLine, ...]:
    divergences, pulls = _divergences(problem, cloud)
    found: dict[Place, Floats] = {}
    for stream, *figures in zip(problem.layout.streams, divergences, pulls, strict=True):
        if place := places.get(stream - permutation_length(stream)):
            found[place] = found.get(place, 0) + np.array(figures)
    lines = [
        SourceLine(
            **place._asdict(),
            share=float(divergence / (divergences.sum() or 1)),
            direction="mixed"
            if abs(pull) <= _ONE_SIDED * divergence
            else "high"
            if pull > 0
            else "low",
        )
        for place, (divergence, pull) in found.items()
    ]
    return tuple(sorted(lines, key=lambda each: -each.share))


def _divergences(problem: SimulationProblem, cloud: Cloud) -> tuple[Floats, Floats]:
    """By stream, its divergence from the normal law, and the signed part that its mean holds.

    A stream may be unusual as a whole, or place by place as a permutation is. The larger counts.
    """
    layout = problem.layout
    counts = Hits.of(problem.runs, cloud, layout.edges).counts()
    pooled = np.sum(counts * np.log(fit_laws(counts)[0]), axis=1) / cloud.size
    totals = counts @ CENTRES
    pulls = totals * np.abs(totals) / np.maximum(2 * counts.sum(axis=1) * cloud.size, 1e-9)
    draws = Draws.of(layout, problem.runs.traces(cloud.points))
    weights = cloud.weights[draws.rows]
    uses, sums = (
        np.bincount(draws.columns, weights * each, layout.dimension)
        for each in (1, draws.scores(cloud.points))
    )
    gains = sums**2 / np.maximum(2 * uses, 1e-12)
    placewise = np.add.reduceat(gains * (gains * cloud.size > 6), layout.edges)[:-1]
    for place, size in layout.permutations.items():
        # The two sides of a test cancel in the mean, but not along their common direction.
        keys = cloud.points[:, layout.columns(place)][:, :size] * np.sqrt(cloud.weights)[:, None]
        noise = (1 + np.sqrt(size / cloud.size)) ** 2
        placewise[place] = max(placewise[place], (np.linalg.norm(keys, 2) ** 2 - 1.2 * noise) / 2)
    return np.maximum(pooled, placewise), pulls
