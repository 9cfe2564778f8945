"""One step of a lookahead: what the next token can confirm, and where it can lead.

However many places the rows are at, the model's device is asked three questions: for the listed
tokens, for the masses of classes, and for draws from those.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.patterns.frontier import Branches, Rows, join, log_sums, resample
from rareevent.lm.events.patterns.places import Node, Place
from rareevent.lm.events.patterns.token_automaton import (
    Edges,
    TokenAutomaton,
    ranges,
)

ANY_COLUMN = -1


class Branching(NamedTuple):
    """All that can follow some rows, exactly."""

    moves: Branches  # labelled by node
    gains: Branches  # labelled by column
    next_tokens: NextTokens
    classes: TokenClasses | None
    tables: Ints  # each row's table of classes

    def drawn(
        self, wanted: Sequence[tuple[Branches, Floats]], rng: np.random.Generator
    ) -> list[Branches]:
        """Each set of branches, with every class replaced by that many draws from it on average."""
        listed = [part.select(part.tokens >= 0) for part, _ in wanted]
        draws = [
            resample(part.select(part.tokens < 0), copies[part.tokens < 0], rng)
            for part, copies in wanted
        ]
        rows, classes, labels, _ = join(draws)
        if self.classes is None or not len(rows):
            return listed
        # The draws from one class of one row are stratified.
        firsts = np.flatnonzero(np.diff([rows, classes, labels], prepend=-1).any(axis=0))
        sizes = np.diff(firsts, append=len(rows))
        uniforms = (ranges(0 * firsts, sizes) + rng.random(len(rows))) / np.repeat(sizes, sizes)
        chosen = self.classes.choose(self.tables[rows])
        tokens = self.next_tokens.select(rows).draw_in_class(chosen, ~classes, uniforms)
        parts = np.split(tokens, np.cumsum([len(part.rows) for part in draws[:-1]], dtype=int))
        merged = (
            _merged(own._replace(tokens=part)) for own, part in zip(draws, parts, strict=True)
        )
        return [join(pair) for pair in zip(listed, merged, strict=True)]


class Brancher:
    """Branches rows, and numbers the nodes that it meets from 1; node 0 holds the roots."""

    def __init__(self, automaton: TokenAutomaton, max_tokens: int) -> None:
        self._automaton, self._max_tokens = automaton, max_tokens
        self._nodes = {Node(None, (0, automaton.automaton.columns)): 0}
        self.reaches = [0, automaton.automaton.columns]  # the two ends for each node
        self._numbered: dict[Place, Ints] = {}  # the number and reach of each move's node
        self._edges = lru_cache(maxsize=2**12)(self._focused)

    def branch(self, rows: Rows, next_tokens: NextTokens, focus: Ints) -> Branching:
        """``focus`` is the one column that each row seeks, or ``ANY_COLUMN``."""
        is_last = rows.prefixes.lengths + 1 >= self._max_tokens
        groups: dict[tuple[Place, int, bool], int] = {}
        keys = zip(rows.places, focus.tolist(), is_last.tolist(), strict=True)
        members = np.array([groups.setdefault(key, len(groups)) for key in keys])
        edges = [self._edges(place, column) for place, column, _ in groups]
        moves = _each(members, [own.moves for own in edges])
        lasts = (last for _, _, last in groups)
        gains = [
            own.last_gains if last else own.gains for own, last in zip(edges, lasts, strict=True)
        ]
        parents, tokens, labels = np.concatenate([moves, _each(members, gains)], axis=1)

        distinct: dict[TokenClasses | None, int] = {None: -1}
        tables = np.array([distinct.setdefault(own.classes, len(distinct) - 1) for own in edges])
        stacked = [each for each in distinct if each is not None]
        classes, tables = TokenClasses.stack(stacked) if stacked else None, tables[members]
        log_weights, is_listed = rows.log_weights[parents], tokens >= 0
        if is_listed.any():
            pairs = parents[is_listed], tokens[is_listed]
            log_weights[is_listed] += next_tokens.log_probabilities_at(*pairs)
        if classes is not None and not is_listed.all():
            asked, places = np.unique(parents[~is_listed], return_inverse=True)
            masses = next_tokens.select(asked).class_masses(classes.choose(tables[asked]))
            with np.errstate(divide="ignore"):
                log_weights[~is_listed] += np.log(masses[places, ~tokens[~is_listed]])
        everything = Branches(parents, tokens, labels, log_weights)
        is_move, is_possible = np.arange(len(parents)) < moves.shape[1], log_weights > -np.inf
        return Branching(
            everything.select(is_move & is_possible),
            everything.select(~is_move & is_possible),
            next_tokens,
            classes,
            tables,
        )

    def _number(self, node: Node) -> int:
        if node not in self._nodes:
            self._nodes[node] = len(self._nodes)
            self.reaches += node.reach
        return self._nodes[node]

    def _focused(self, place: Place, column: int) -> Edges:
        """A place's edges toward a column, whose moves lead to this search's numbers."""
        edges = self._automaton.edges(place)
        if place not in self._numbered:
            numbers = [(self._number(node), *node.reach) for node in edges.nodes]
            self._numbered[place] = np.array(numbers, np.int64).reshape(-1, 3)[edges.moves[:, 1]]
        numbers, lows, highs = self._numbered[place].T
        moves = np.column_stack([edges.moves[:, 0], numbers])
        if column == ANY_COLUMN:
            return edges._replace(moves=moves)
        return edges._replace(
            moves=moves[(lows <= column) & (column < highs)],
            gains=edges.gains[edges.gains[:, 1] == column],
            last_gains=edges.last_gains[edges.last_gains[:, 1] == column],
        )


def _each(members: Ints, tables: list[Ints]) -> Ints:
    """(row, token, label) for each row and each entry of its group's table: shape (3, n)."""
    sizes = np.array(list(map(len, tables)))
    entries = np.concatenate(tables)[ranges((np.cumsum(sizes) - sizes)[members], sizes[members])]
    return np.vstack([np.repeat(np.arange(len(members)), sizes[members]), entries.T])


def _merged(branches: Branches) -> Branches:
    """Neighbours that agree, as stratified draws of a likely token do, made into one."""
    is_new = np.asarray(np.diff(branches[:3], prepend=-1).any(axis=0))
    log_weights = log_sums(np.cumsum(is_new) - 1, branches.log_weights, int(is_new.sum()))
    return branches.select(is_new)._replace(log_weights=log_weights)
