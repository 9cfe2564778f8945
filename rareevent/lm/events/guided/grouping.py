"""Choosing the moves: tokens are grouped by their shape, and by what they do to the score.

The score is a black box, so that is found out by probing it. No model is run.
"""

import re
from dataclasses import replace

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.network import PAD
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.guided.moves import Moves
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.samples import Sample

_CONTEXT = 6
_CHUNK = 8_192
# Up to this size every token is a class, and the last token is part of the regime.
SMALL_VOCABULARY = 128
# Up to this size the rarest tokens are too: any one of them may open a regime.
_MIDDLE_VOCABULARY = 4_096
_RARE_TOKENS = 48
_COMMON_TOKENS = 12
_DORMANT = 1e-25  # a mean probability: such tokens are padding, or wait for some rare context

# Lower-case word, capitalised word, rest of a word, number, white space, other script; else marks.
_SHAPES = re.compile(
    rb"( [a-z])|( ?[A-Z])|([a-z])|(\s*[0-9])|(\s*\Z)|(\s*[\x80-\xe1\xe3-\xff])", re.ASCII
)


def probe_tokens(problem: TextProblem, first: Sample, most: int) -> Floats | None:
    """(texts, vocabulary) the score with each token at the end of a text, and twice inside one.

    A costly score sees only the ``most`` likeliest tokens, each on its own. The rest are NaN.
    """
    if not problem.can_probe or problem.observable.token_classes(problem.start) is not None:
        return None
    tokens, is_stop = first["tokens"], problem.model.is_stop
    ordinary = tokens[(tokens != PAD) & ~is_stop[tokens]]
    context = ordinary[: min(2 * _CONTEXT, problem.max_tokens - 1)].tolist()
    candidates = np.argsort(-first["frequencies"], kind="stable")
    candidates = candidates[~is_stop[candidates]]
    templates = [[*context, PAD], [*context[1:3], PAD, PAD, *context[_CONTEXT : _CONTEXT + 2]]]
    if problem.costly:
        candidates, templates = candidates[:most], [[PAD]]
    probes = np.full((len(templates), len(is_stop)), np.nan)
    for scores, template in zip(probes, map(np.array, templates), strict=True):
        for ids in np.array_split(candidates, len(candidates) // _CHUNK + 1):
            texts = np.where(template == PAD, ids[:, None], template)
            scores[ids] = problem.probe_unfinished(texts)
    return probes


def choose_moves(
    running: RunningScore, first: Sample, probes: Floats | None
) -> tuple[Moves, RunningScore]:
    """The moves that suit a score, and its running score with each token's effect."""
    problem, model, frequencies = running.problem, running.problem.model, first["frequencies"]
    small = model.vocab_size <= SMALL_VOCABULARY
    if (own := problem.observable.token_classes(problem.start)) is not None:
        table, alone = np.arange(3 * own.count).reshape(3, -1), np.zeros(own.count, bool)
        anchors = np.zeros(model.vocab_size, np.int64)
        return Moves(problem.observable.token_classes, table, alone, anchors), running
    if probes is None:
        effects = np.log(frequencies + 1e-12)
    elif small and running.stride == 1:
        return _token_moves(model, repeats_matter=_repeats_matter(running, first)), running
    else:
        effects = _effects(running.axis(probes), frequencies)
        running = replace(running, effects=_in_score_units(effects, running, first))
    if small:
        return _token_moves(model, repeats_matter=False), running
    return _grouped_moves(model, effects, frequencies), running


def _token_moves(model: Model, *, repeats_matter: bool) -> Moves:
    """A move for each token of a small vocabulary, and another for its repeats if they matter."""
    keys = np.where(model.is_stop, -1, np.arange(model.vocab_size))
    classes = np.unique(keys, return_inverse=True)[1]
    fresh = np.arange(classes.max() + 1)
    repeated = fresh + len(fresh) * repeats_matter
    return Moves(
        classes=TokenClasses(classes, len(fresh)),
        table=np.array([fresh, repeated, repeated]),
        alone=np.bincount(classes) == 1,
        anchors=classes,
    )


def _grouped_moves(model: Model, effects: Floats, frequencies: Floats) -> Moves:
    """Classes by effect and shape. The commonest tokens stand alone."""
    grades = _grade(effects, frequencies)
    matches = map(_SHAPES.match, model.vocabulary.token_bytes)
    shapes = np.array([match.lastindex if match else 0 for match in matches])
    live = frequencies > _DORMANT
    keys = grades * 8 + np.where(live, shapes, 7)
    by_frequency = np.argsort(-frequencies, kind="stable")[: live.sum()]
    rare = by_frequency[frequencies[by_frequency] < 0.02 / live.sum()][-_RARE_TOKENS:]
    rare = rare if live.sum() <= _MIDDLE_VOCABULARY else rare[:0]
    apart = np.concatenate([by_frequency[:_COMMON_TOKENS], rare])
    keys[apart] = keys.max() + 1 + apart
    keys[model.is_stop] = -1
    _, members, classes, sizes = np.unique(keys, True, True, True)
    fresh = np.arange(len(sizes))
    repeated = len(fresh) + grades[members]
    # Common tokens recur in any text, so that alone says nothing.
    table = [fresh, np.where(sizes == 1, fresh, repeated), repeated + grades.max() + 1]
    anchors = np.zeros(model.vocab_size, np.int64)
    anchors[rare] = 1 + np.arange(len(rare))
    return Moves(
        classes=TokenClasses(classes, len(fresh)),
        table=np.array(table),
        alone=sizes == 1,
        anchors=anchors,
    )


def _effects(probes: Floats, frequencies: Floats) -> Floats:
    """Of each token, relative to the typical one, summed over the test texts."""
    effects, by_frequency = np.zeros(len(frequencies)), np.argsort(-frequencies, kind="stable")
    for scores in probes:
        if len(valid := by_frequency[~np.isnan(scores[by_frequency])]):
            changes = scores[valid] - np.median(scores[valid[:200]])
            sizes = np.abs(changes[changes != 0])
            effects[valid] += changes / (np.median(sizes[:200]) if len(sizes) else 1)
    return effects


def _in_score_units(effects: Floats, running: RunningScore, first: Sample) -> Floats | None:
    """Scaled to forecast the score, where it is not checked after every token."""
    if running.stride == 1:
        return None
    totals = np.where(first["tokens"] == PAD, 0.0, effects[first["tokens"]]).sum(axis=1)
    finals = running.axis(first.scores)
    slope = np.cov(totals, finals)[0, 1] / (totals.var(ddof=1) or 1.0)
    return max(slope, 0.0) * effects


def _repeats_matter(running: RunningScore, first: Sample) -> bool:
    """Whether a token changes the score otherwise when it has occurred before."""
    rounding = 1e-9 * running.axis(first.scores).var()
    blind = running.unexplained(first, by_repeat=False)
    return running.unexplained(first) < 0.7 * blind - rounding


def _grade(effects: Floats, frequencies: Floats) -> Ints:
    """Ranks of bands of effect, which widen away from the typical token's."""
    order = np.argsort(effects)
    median = effects[order[np.searchsorted(np.cumsum(frequencies[order]), frequencies.sum() / 2)]]
    departures = effects - median
    sizes = np.abs(departures[np.abs(departures) > 1e-9 * np.abs(departures).max()])
    if len(sizes) == 0:
        return np.zeros(len(effects), np.int64)
    capped = np.minimum(np.abs(departures), 10 * np.median(sizes))
    spread = max(np.sqrt(np.average(capped**2, weights=frequencies)), 0.2 * np.median(sizes))
    bands = np.clip(np.rint(1.6 * np.arcsinh(departures / spread)), -5, 5)
    return np.unique(bands, return_inverse=True)[1]
