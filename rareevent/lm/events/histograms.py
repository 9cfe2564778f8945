"""The law of a completion's score, far into both tails."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts, is_one_prompt
from rareevent.lm.events.guided.axis import Axis
from rareevent.lm.events.guided.chain import Goal
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.guided.sampler import Sampler
from rareevent.lm.events.guided.samples import Sample
from rareevent.lm.events.prompt_sets import PromptSet, Rounds
from rareevent.lm.events.set_results import PromptSetHistogram
from rareevent.lm.observables.base import ObservableLike
from rareevent.lm.observables.routes import Tail
from rareevent.lm.observables.runs import as_budget, text_run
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
    budget: int | None = None,
    proposal: Model | None = None,
    score_prefixes: bool | None = None,
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Histogram:
    """Estimate the probability that a completion's score falls in each bin.

    ``bins`` are the edges, or the most bins to use: the pilot then spreads them over the scores
    down to a tail probability of about 1e-6. The method and the other arguments are those of
    ``probability``, with each decade of rarity in either tail given about the same effort. Each
    bin's estimate is unbiased, and has its own error bar and status. A list of prompts shares the
    budget and the bins, and gives a ``PromptSetHistogram``.
    """
    wanted = as_count("bins", bins) if isinstance(bins, Integral) else check_edges(bins)
    problem = TextProblem.checked(model, prompt, observable, max_tokens, proposal, score_prefixes)
    budget = as_budget(budget, len(problem.start))
    settings = problem.settings(prompt, score_prefixes)
    settings |= {"bins": wanted, "budget": budget, "batch_size": batch_size}
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with text_run("lm.histogram", settings, options, problem.start, budget) as run:
        prompts = PromptSet(problem, budget)
        sampler = Sampler.begin(replace(problem, start=prompts.for_learning), prompts.budget, run)
        if sampler.first is not None:
            sampler, wanted = _aimed(sampler.probed(), wanted, run)
        elif isinstance(wanted, int) and len(problem.start) > 1:
            raise ValueError("this budget is too small to choose the bins; give their edges")
        estimate = partial(_estimate, sampler, wanted)
        rounds = prompts.spend(estimate, _cells, sampler.least_budget, sampler.work, run)
    result = rounds.answers[0][0] if is_one_prompt(prompt) else _over_prompts(rounds)
    return replace(result, work=rounds.work, provenance=run.provenance)


def _aimed(sampler: Sampler, bins: int | Floats, run: Run) -> tuple[Sampler, Floats]:
    """With a guide to both ends of the bins; and their edges."""
    plain = sampler.samples[0].scores
    axis = Axis.fit(plain, 1, [] if isinstance(bins, int) else [bins[0], bins[-1]])
    if isinstance(bins, int):
        low, high = _finite_range(plain)
        ends = np.array([low, high]) + _FARTHEST * (high - low) * np.array([-1, 1])
        sampler, freeze = sampler.piloted(axis, _goal(axis, ends, _DEPTH), _outer_error, run)
        low, high = np.clip(_deep_quantiles(sampler.rounds, low, high), *ends)
        scores = np.concatenate([sample.scores for sample in sampler.samples])
        bins = _even_edges(scores, low, high, bins)
    else:
        sampler, freeze = sampler.piloted(axis, _goal(axis, bins), _outer_error, run)
    return replace(sampler, guide=freeze(_goal(axis, bins))), bins


def _estimate(
    sampler: Sampler, bins: int | Floats, start: Prefixes, budget: int, run: Run
) -> Histogram:
    final = sampler.draw(start, budget, None, run)
    edges = (
        _even_edges(final.scores, *_finite_range(final.scores), bins)
        if isinstance(bins, int)
        else bins
    )
    cells = [
        sampler.estimate(partial(_lies_in, edges, cell), final, start)
        for cell in range(len(edges) + 1)
    ]
    return _histogram(edges, cells, final.work)


def _over_prompts(rounds: Rounds[Histogram]) -> Histogram:
    edges = rounds.answers[0][0].edges
    across, within = zip(*map(rounds.overall, range(len(edges) + 1)), strict=True)
    each = zip(*map(rounds.per_prompt, range(len(edges) + 1)), strict=True)
    return PromptSetHistogram(
        **_histogram(edges, across, rounds.work).fields(),
        these_prompts=_histogram(edges, within, rounds.work),
        per_prompt=tuple(_histogram(edges, cells, cells[0].work) for cells in each),
    )


def _histogram(edges: Floats, cells: Any, work: float) -> Histogram:
    cells = [
        replace(cell, status=Status.UNOBSERVED) if cell.status is Status.NO_HIT else cell
        for cell in cells
    ]
    return Histogram.from_cells(edges, cells, work=work, work_unit="tokens")


def _cells(law: Histogram) -> list[Estimate]:
    return [law.below, *law.bins, law.above]


def _lies_in(edges: Floats, cell: int, scores: Floats) -> Any:
    return bin_index(scores, edges) == cell


def _goal(axis: Axis, edges: Floats, depth: float = Goal.depth) -> Goal:
    return Goal(high=float(axis(edges[-1])), low=float(axis(edges[0])), depth=depth)


def _outer_error(sample: Sample) -> float:
    """The worse relative error of the two tails that hold a round's outermost particles."""
    if not len(sample.scores):
        return np.inf
    low, high = np.quantile(sample.scores, [0.1, 0.9], method="nearest")
    return max(sample.estimate(tail).relative_error for tail in (Tail(low, -1), Tail(high, 1)))


def _finite_range(scores: Floats) -> tuple[float, float]:
    finite = scores[np.isfinite(scores)]
    return (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)


def _deep_quantiles(rounds: list[Sample], low: float, high: float) -> tuple[float, float]:
    """``low`` and ``high``, moved out to where the rounds put ``_DEPTH`` beyond them."""
    samples = [sample.weighted for sample in rounds]
    scores = np.concatenate([each.scores for each in samples])
    weights = np.concatenate([np.exp(each.log_weights) / each.replicate_count for each in samples])
    order = np.argsort(scores)
    scores, weights = scores[order], weights[order] / len(rounds)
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
