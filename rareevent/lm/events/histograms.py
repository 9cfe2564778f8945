"""The law of a completion's score, far into both tails."""

import dataclasses
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.guided.axis import Axis
from rareevent.lm.events.guided.campaign import Campaign
from rareevent.lm.events.guided.goals import Goal
from rareevent.lm.events.guided.judging import ScoreSet, judged, plain_estimate
from rareevent.lm.events.guided.problem import GuidedProblem
from rareevent.lm.events.guided.stages import Stage
from rareevent.lm.observables.base import ObservableLike
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.estimate import Estimate
from rareevent.stats.histogram import Histogram, bin_index, check_edges
from rareevent.stats.status import Status

# Edges that are not given reach out to where this much lies beyond them.
_DEPTH = 1e-6
_FARTHEST = 2.0  # but no more than this many times the range of the plain scores beyond those


def histogram(
    model: Model,
    prompt: Prompts,
    observable: ObservableLike,
    bins: ArrayLike = 20,
    *,
    max_tokens: int,
    budget: int = 200_000,
    proposal: Model | None = None,
    score_prefixes: bool | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Histogram:
    """Estimate the probability that a completion's score falls in each bin.

    ``bins`` are the edges, or the most bins to use: the pilot then spreads them over the scores
    down to a tail probability of about 1e-6. The method and the other arguments are those of
    ``probability``, with each decade of rarity in either tail given about the same effort. Each
    bin's estimate is unbiased, and has its own error bar and status.
    """
    budget = as_count("budget", budget)
    wanted = as_count("bins", bins) if isinstance(bins, Integral) else check_edges(bins)
    problem = GuidedProblem.pose(model, prompt, observable, max_tokens, proposal, score_prefixes)
    with Run(
        "lm.histogram",
        problem.settings | {"bins": wanted, "budget": budget},
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=budget,
        unit="tokens",
    ) as run:
        campaign = Campaign(problem, budget, run)
        edges, cells = (_by_islands if campaign.can_learn else _by_counting)(campaign, wanted)
    cells = [
        dataclasses.replace(cell, status=Status.UNOBSERVED)
        if cell.status is Status.NO_HIT
        else cell
        for cell in cells
    ]
    return Histogram.from_cells(
        edges, cells, work=campaign.work, work_unit="tokens", provenance=run.provenance
    )


def _by_counting(campaign: Campaign, bins: int | Floats) -> tuple[Floats, list[Estimate]]:
    scores = campaign.survey.scores
    edges = _even_edges(scores, *_finite_range(scores), bins) if isinstance(bins, int) else bins
    return edges, [plain_estimate(cell, campaign.survey) for cell in _cells(edges)]


def _by_islands(campaign: Campaign, bins: int | Floats) -> tuple[Floats, list[Estimate]]:
    survey = campaign.survey
    axis = Axis.fit(survey.scores, 1, [] if isinstance(bins, int) else [bins[0], bins[-1]])
    pilot = campaign.pilot(axis)
    if isinstance(bins, int):
        low, high = _finite_range(survey.scores)
        reach = _FARTHEST * (high - low)
        ends = np.array([low - reach, high + reach])
        pilot.learn(_goal(axis, ends, _DEPTH), _outer_error)
        scores = np.concatenate([survey.scores, *(stage.scores for stage in pilot.stages)])
        low, high = np.clip(_deep_quantiles(pilot.stages, low, high), *ends)
        bins = _even_edges(scores, low, high, bins)
    else:
        pilot.learn(_goal(axis, bins), _outer_error)
    final = campaign.finish_guided(pilot, _goal(axis, bins))
    return bins, [judged(cell, final, pilot.stages, survey) for cell in _cells(bins)]


def _goal(axis: Axis, edges: Floats, depth: float = Goal.depth) -> Goal:
    return Goal(high=float(axis(edges[-1])), low=float(axis(edges[0])), depth=depth)


def _outer_error(stage: Stage) -> float:
    """The worse relative error of the two tails that hold a round's outermost particles."""
    if not len(stage.scores):
        return np.inf
    low, high = np.quantile(stage.scores, [0.1, 0.9], method="nearest")
    return max(
        stage.estimate(hits).relative_error for hits in (stage.scores <= low, stage.scores >= high)
    )


def _cells(edges: Floats) -> list[ScoreSet]:
    def cell(index: int) -> ScoreSet:
        return lambda scores: bin_index(scores, edges) == index

    return [cell(index) for index in range(len(edges) + 1)]


def _finite_range(scores: Floats) -> tuple[float, float]:
    finite = scores[np.isfinite(scores)]
    return (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)


def _deep_quantiles(stages: list[Stage], low: float, high: float) -> tuple[float, float]:
    """``low`` and ``high``, moved out to where the rounds put ``_DEPTH`` beyond them."""
    scores = np.concatenate([stage.scores for stage in stages])
    weights = np.concatenate([np.exp(stage.log_weights) / stage.island_count for stage in stages])
    order = np.argsort(scores)
    scores, weights = scores[order], weights[order] / len(stages)
    inner = (np.cumsum(weights) >= _DEPTH) & (np.cumsum(weights[::-1])[::-1] >= _DEPTH)
    return _finite_range(np.append(scores[inner], [low, high]))


def _even_edges(scores: Floats, low: float, high: float, count: int) -> Floats:
    """At most ``count`` bins that hold ``low`` and ``high``; for whole scores, of whole widths."""
    if (scores == np.rint(scores)).all() and high - low < 1e9:
        low, high = np.floor(low), np.floor(high)
        width = np.ceil((high - low + 1) / count)
        return low + width * np.arange((high - low) // width + 2)
    width = (high - low) or max(abs(high), 1.0)
    return np.linspace(low, low + width * (1 + 1e-9), count + 1)
