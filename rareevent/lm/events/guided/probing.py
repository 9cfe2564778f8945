"""Finding out what each token does to a score that is a black box. No model is run."""

from dataclasses import replace

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.engine.network import PAD
from rareevent.lm.events.guided.moves import Moves
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.survey import Survey
from rareevent.lm.events.guided.vocabulary import (
    SMALL_VOCABULARY,
    given_moves,
    grouped_moves,
    token_moves,
)
from rareevent.lm.events.watermarks.score import WatermarkScore

_CONTEXT = 6
_CHUNK = 8_192
_BUDGET_PER_COSTLY_PROBE = 50


def choose_moves(running: RunningScore, survey: Survey, budget: int) -> tuple[Moves, RunningScore]:
    """The moves that suit a score, and its running score with each token's effect."""
    problem, model = running.problem, running.problem.model
    small = model.vocab_size <= SMALL_VOCABULARY
    if isinstance(problem.observable, WatermarkScore):
        colours = problem.observable.watermark.classes
        return given_moves(model, colours, colours(problem.start).count), running
    if not problem.observable.from_tokens:
        effects = np.log(survey.frequencies + 1e-12)
    elif small and running.stride == 1:
        return token_moves(model, repeats_matter=_repeats_matter(running, survey)), running
    else:
        effects = _token_effects(running, survey, budget)
        running = replace(running, effects=_in_score_units(effects, running, survey))
    if small:
        return token_moves(model, repeats_matter=False), running
    return grouped_moves(model, effects, survey.frequencies), running


def _token_effects(running: RunningScore, survey: Survey, budget: int) -> Floats:
    """Relative to the typical token: once at the end of a text, and twice in the middle of one.

    A costly score sees only the likeliest tokens, each on its own.
    """
    problem = running.problem
    ordinary = survey.tokens[(survey.tokens != PAD) & ~problem.model.is_stop[survey.tokens]]
    context = ordinary[: min(2 * _CONTEXT, problem.max_tokens - 1)].tolist()
    candidates = np.argsort(-survey.frequencies, kind="stable")
    candidates = candidates[~problem.model.is_stop[candidates]]
    templates = [[*context, PAD], [*context[1:3], PAD, PAD, *context[_CONTEXT : _CONTEXT + 2]]]
    if problem.costly:
        candidates, templates = candidates[: budget // _BUDGET_PER_COSTLY_PROBE + 1], [[PAD]]
    effects = np.zeros(problem.model.vocab_size)
    for template in map(np.array, templates):
        chunks = np.array_split(candidates, len(candidates) // _CHUNK + 1)
        scores = np.concatenate(
            [running.if_ended(np.where(template == PAD, ids[:, None], template)) for ids in chunks]
        )
        valid = ~np.isnan(scores)
        if valid.any():
            changes = scores[valid] - np.median(scores[valid][:200])
            sizes = np.abs(changes[changes != 0])
            effects[candidates[valid]] += changes / (np.median(sizes[:200]) if len(sizes) else 1)
    return effects


def _in_score_units(effects: Floats, running: RunningScore, survey: Survey) -> Floats | None:
    """Scaled to forecast the score, where it is not checked after every token."""
    if running.stride == 1:
        return None
    totals = np.where(survey.tokens == PAD, 0.0, effects[survey.tokens]).sum(axis=1)
    finals = running.axis(survey.scores)
    slope = np.cov(totals, finals)[0, 1] / (totals.var(ddof=1) or 1.0)
    return max(slope, 0.0) * effects


def _repeats_matter(running: RunningScore, survey: Survey) -> bool:
    """Whether a token changes the score otherwise when it has occurred before."""
    rounding = 1e-9 * running.axis(survey.scores).var()
    blind = running.unexplained(survey, by_repeat=False)
    return running.unexplained(survey) < 0.7 * blind - rounding
