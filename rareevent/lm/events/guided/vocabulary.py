"""Choosing the moves: tokens are grouped by what they do to the score, and by their shape."""

import re
from collections.abc import Callable

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.guided.moves import Moves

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


def token_moves(model: Model, *, repeats_matter: bool) -> Moves:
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
        stop=0 if model.is_stop.any() else None,
    )


def grouped_moves(model: Model, effects: Floats, frequencies: Floats) -> Moves:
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
        stop=0 if model.is_stop.any() else None,
    )


def given_moves(model: Model, classes: Callable[[Prefixes], TokenClasses], count: int) -> Moves:
    """Moves over classes that the score brings, which may differ from prefix to prefix."""
    return Moves(
        classes=classes,
        table=np.arange(3 * count).reshape(3, count),
        alone=np.zeros(count, bool),
        anchors=np.zeros(model.vocab_size, np.int64),
    )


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
