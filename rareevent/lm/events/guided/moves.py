"""Moves: the kinds of next token among which the guide chooses.

A move is a token class, or a token that the completion already holds. Repeats stand apart because
loops are the commonest way for a model to reach an extreme score.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses

FRESH, REPEAT, CONTINUATION = range(3)

_WINDOW = 48  # how far back repeats are looked for
_LONGEST_MATCH = 6


@dataclass(frozen=True)
class Moves:
    """A division of the vocabulary, for any prefix."""

    classes: TokenClasses | Callable[[Prefixes], TokenClasses | None]
    table: Ints  # (kinds, classes) -> move; a fresh token's move is its class
    alone: Bools  # (classes,) the class is one token
    anchors: Ints  # (vocabulary,) a last token's anchor; see `regimes.Regimes`

    def __len__(self) -> int:
        return int(self.table.max()) + 1

    @property
    def anchor_count(self) -> int:
        return int(self.anchors.max()) + 2  # one more for the empty prefix

    def anchors_after(self, tokens: Ints) -> Ints:
        """For prefixes of one length. The empty prefix has an anchor to itself."""
        if tokens.shape[1] == 0:
            return np.full(len(tokens), self.anchor_count - 1)
        return self.anchors[tokens[:, -1]]

    def open_at(self, step: Step) -> "OpenMoves":
        prefixes, next_tokens, position = step.prefixes, step.next, step.position
        classes = self.classes if isinstance(self.classes, TokenClasses) else self.classes(prefixes)
        assert classes is not None
        class_masses = next_tokens.class_masses(classes)
        window = _WINDOW if len(self) > len(self.alone) else 0
        recent = np.array(prefixes.tokens[:, max(position - window, 0) : position], np.int64)
        kinds, matched = _find_repeats(recent)
        recent_classes = np.ascontiguousarray(classes.of(recent))
        recent_moves = self.table[kinds, recent_classes]
        listed = recent_moves != recent_classes
        chances = np.zeros(recent.shape)
        if listed.any():
            chances[listed] = np.exp(
                next_tokens.log_probabilities_at(np.nonzero(listed)[0], recent[listed])
            )
        masses, spent = _split_masses(
            class_masses, chances, recent_classes, recent_moves, self.alone, len(self)
        )
        return OpenMoves(
            classes=classes,
            class_masses=class_masses,
            masses=masses,
            spent=spent,
            repeats=np.where(listed, recent, -1),
            repeat_chances=chances,
            repeat_classes=recent_classes,
            repeat_moves=recent_moves,
            continuation=(chances * (kinds == CONTINUATION)).sum(axis=1),
            matched=matched,
        )


@dataclass(frozen=True)
class OpenMoves:
    """The moves open to a batch of prefixes."""

    classes: TokenClasses
    class_masses: Floats  # (rows, classes)
    masses: Floats  # (rows, moves)
    spent: Bools  # (rows, classes): the class holds nothing but a repeat
    repeats: Ints  # (rows, window) distinct earlier tokens, or -1
    repeat_chances: Floats
    repeat_classes: Ints
    repeat_moves: Ints
    continuation: Floats  # (rows,) the chance of going on as after the longest earlier match
    matched: Ints  # (rows,) the length of that match

    def select(self, rows: Ints) -> Self:
        arrays = {name: value[rows] for name, value in vars(self).items() if name != "classes"}
        tables = self.classes.choice(len(self.masses))[rows]
        return type(self)(classes=self.classes.choose(tables), **arrays)


class TiltedDraw:
    """Draws each token in proportion to its probability times its move's factor.

    A class is drawn whole, so a repeat inside a larger class can be favoured but not avoided.
    """

    def __init__(self, moves: OpenMoves, factors: Floats) -> None:
        self._moves = moves
        self._by_class = np.where(moves.spent, 0.0, factors[:, : moves.spent.shape[1]])
        wanted = np.take_along_axis(factors, moves.repeat_moves, axis=1)
        given = np.take_along_axis(self._by_class, moves.repeat_classes, axis=1)
        self._extra = np.maximum(wanted - given, 0.0)
        self._options = np.hstack(
            [moves.class_masses * self._by_class, moves.repeat_chances * self._extra]
        )

    def draw(self, next_tokens: NextTokens, rng: np.random.Generator) -> Ints:
        moves, class_count = self._moves, self._by_class.shape[1]
        chosen = choose(self._options, rng)
        repeated = np.flatnonzero(chosen >= class_count)
        classes = np.where(chosen < class_count, chosen, moves.class_masses.argmax(axis=1))
        tokens = np.array(
            next_tokens.draw_in_class(moves.classes, classes, rng.random(len(chosen)))
        )
        tokens[repeated] = moves.repeats[repeated, chosen[repeated] - class_count]
        return tokens

    def assess(self, tokens: Ints) -> tuple[Ints, Floats]:
        """Each token's move, and the chance of drawing it here over its chance under the model."""
        moves = self._moves
        classes = moves.classes.of(tokens)
        boosts = self._by_class[np.arange(len(tokens)), classes]
        rows, slots = np.nonzero(moves.repeats == tokens[:, None])
        boosts[rows] += self._extra[rows, slots]
        classes[rows] = moves.repeat_moves[rows, slots]
        return classes, boosts / self._options.sum(axis=1)


def choose(weights: Floats, rng: np.random.Generator) -> Ints:
    """One column for each row, in proportion to its weight."""
    reach = np.cumsum(weights, axis=1)
    return (reach > rng.random((len(weights), 1)) * reach[:, -1:]).argmax(axis=1)


@cached_njit(nogil=True)
def _find_repeats(tokens: Ints) -> tuple[Ints, Ints]:
    """The kind of each slot (one slot stands for each distinct token), and the longest match."""
    rows, width = tokens.shape
    kinds, matched = np.zeros((rows, width), np.int64), np.zeros(rows, np.int64)
    for row in range(rows):
        line, following = tokens[row], -1
        for slot in range(1, width):
            length = 0
            while (
                length < min(slot, _LONGEST_MATCH)
                and line[slot - 1 - length] == line[width - 1 - length]
            ):
                length += 1
            if length >= max(matched[row], 1):
                matched[row], following = length, line[slot]
        for slot in range(width):
            kinds[row, slot] = CONTINUATION if line[slot] == following else REPEAT
            for earlier in range(slot):
                if line[earlier] == line[slot]:
                    kinds[row, slot] = FRESH
                    break
    return kinds, matched


@cached_njit(nogil=True)
def _split_masses(
    class_masses: Floats, chances: Floats, classes: Ints, moves: Ints, alone: Bools, count: int
) -> tuple[Floats, Bools]:
    rows, class_count = class_masses.shape
    masses, spent = np.zeros((rows, count)), np.zeros((rows, class_count), np.bool_)
    for row in range(rows):
        for group in range(class_count):
            masses[row, group] = class_masses[row, group]
        for slot in range(chances.shape[1]):
            chance, group = chances[row, slot], classes[row, slot]
            if chance > 0:
                masses[row, moves[row, slot]] += chance
                spent[row, group] = alone[group]
                # What is left of a class after a near-certain repeat is lost to rounding.
                left = max(masses[row, group] - chance, 1e-7 * class_masses[row, group])
                masses[row, group] = 0.0 if alone[group] else left
    return masses, spent
