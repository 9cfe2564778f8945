"""Characters, words and sentences, counted in a text or token by token."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.engine.vocabulary import Vocabulary

_SENTENCE_MARKS = ".!?"
_SENTENCE_END = re.compile(f"[{_SENTENCE_MARKS}]+")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")

# The kind of character at the edge of a text. An empty text ends in a gap.
GAP, WORD, MARK = range(3)
_EMPTY, _STOP = -1, 3

_LARGEST_GROWTH = (12, 1, 1)


def count_text(text: str) -> tuple[int, int, int]:
    """Alphanumeric characters, pieces between whitespace, and runs of ``.``, ``!`` and ``?``."""
    characters = len(_NOT_ALPHANUMERIC.sub("", text))
    return characters, len(text.split()), len(_SENTENCE_END.findall(text))


@dataclass(frozen=True)
class CountClasses:
    """Tokens grouped by what they add to the three counts.

    A token may continue the word or the run of marks before it, so what it adds depends on the
    edge of the text so far. The counts are exact except for characters split across tokens.
    """

    of_token: Ints  # (vocabulary,)
    increments: Ints  # (edges, classes, 3)
    next_edges: Ints  # (edges, classes)
    stops: Bools  # (classes,)

    @classmethod
    def build(cls, token_bytes: Sequence[bytes], is_stop: Bools) -> Self:
        signatures = np.array([_signature(raw.decode(errors="replace")) for raw in token_bytes])
        signatures[is_stop] = (0, 0, 0, _STOP, _EMPTY)
        distinct, of_token = np.unique(signatures, axis=0, return_inverse=True)
        first, last = distinct[:, 3], distinct[:, 4]
        increments = np.tile(distinct[:, :3], (3, 1, 1))
        increments[[WORD, MARK], :, 1] -= np.isin(first, (WORD, MARK))
        increments[MARK, :, 2] -= first == MARK
        next_edges = np.where(last == _EMPTY, np.arange(3)[:, None], last)
        return cls(of_token, increments, next_edges, first == _STOP)

    def __len__(self) -> int:
        return len(self.stops)

    def after(self, tokens: Ints) -> tuple[Ints, Ints]:
        """The counts (rows, 3) and the edge of each row of tokens. Padding (-1) adds nothing."""
        present, classes = tokens >= 0, self.of_token[tokens]
        sets_edge = present & (self.next_edges[GAP] == self.next_edges[WORD])[classes]
        own_edges = np.pad(self.next_edges[GAP, classes], ((0, 0), (1, 0)), constant_values=GAP)
        places = np.pad(sets_edge, ((0, 0), (1, 0))) * np.arange(tokens.shape[1] + 1)
        edges = np.take_along_axis(own_edges, np.maximum.accumulate(places, axis=1), axis=1)
        added = self.increments[edges[:, :-1], classes] * present[..., None]
        return added.sum(axis=1), edges[:, -1]


@dataclass(frozen=True)
class Growths:
    """The few ways in which one token can raise the counts, with unusually large ones capped.

    A potential of the counts needs no more of a next-token distribution than their masses.
    """

    exact: CountClasses
    classes: TokenClasses  # one table for each edge
    increments: Ints  # (growths, 3)
    stops: Bools  # (growths,)

    @classmethod
    def of(cls, model: Model) -> "Growths":
        """Built once for each vocabulary and set of stop tokens."""
        known = _GROWTHS.setdefault(model.vocabulary, {})
        key = model.stop_tokens.tobytes()
        if key not in known:
            exact = CountClasses.build(model.vocabulary.token_bytes, model.is_stop)
            capped = np.minimum(exact.increments, _LARGEST_GROWTH)
            capped[:, exact.stops] = -1
            kinds, index = np.unique(capped.reshape(-1, 3), axis=0, return_inverse=True)
            classes = TokenClasses(index.reshape(3, -1)[:, exact.of_token])
            known[key] = cls(exact, classes, kinds.clip(0), kinds[:, 0] < 0)
        return known[key]

    def __len__(self) -> int:
        return len(self.stops)


_GROWTHS: WeakKeyDictionary[Vocabulary, dict[bytes, Growths]] = WeakKeyDictionary()


class RunningCounts:
    """The counts of a batch as it goes through the decode loop."""

    def __init__(self, prefixes: Prefixes) -> None:
        self.growths = Growths.of(prefixes.model)
        self.counts, self.edges = self.growths.exact.after(prefixes.tokens)

    def advance(self, step: Step, tokens: Ints) -> tuple[Ints, Floats, Ints]:
        """Take in the tokens. Returns the counts before, each growth's mass, and the growths."""
        exact = self.growths.exact
        counts, edges = self.counts[step.rows], self.edges[step.rows]
        self.counts[step.rows] += exact.increments[edges, exact.of_token[tokens]]
        self.edges[step.rows] = exact.next_edges[edges, exact.of_token[tokens]]
        classes = self.growths.classes.choose(edges)
        return counts, step.next.class_masses(classes), classes.of(tokens)

    def select(self, rows: Ints) -> None:
        self.counts, self.edges = self.counts[rows], self.edges[rows]


def _signature(text: str) -> tuple[int, int, int, int, int]:
    return (*count_text(text), _edge(text[:1]), _edge(text[-1:]))


def _edge(character: str) -> int:
    if not character:
        return _EMPTY
    if character.isspace():
        return GAP
    return MARK if character in _SENTENCE_MARKS else WORD
