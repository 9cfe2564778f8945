"""Weighted branches that wait for the model, and the roulette that thins them without bias."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automaton import State

_MOST_NEW_BRANCHES = 100_000
# A light branch may be the one whose context suits the rest of the phrase.
_TEMPERING = 0.8


@dataclass(frozen=True)
class Rows:
    """Weighted prefixes, each with the state of the search that it belongs to."""

    prefixes: Prefixes
    states: list[State]
    owners: Ints  # the completion that the search branched from
    starts: Ints  # the position at which it did
    nodes: Ints
    log_weights: Floats

    @classmethod
    def roots(
        cls, prefixes: Prefixes, states: list[State], owners: Ints, log_weights: Floats
    ) -> "Rows":
        nodes = np.zeros(len(states), np.int64)
        return cls(prefixes, states, owners, prefixes.lengths, nodes, log_weights)

    def __len__(self) -> int:
        return len(self.states)

    def select(self, rows: Ints) -> "Rows":
        states = [self.states[row] for row in rows.tolist()]
        return Rows(
            self.prefixes.select(rows),
            states,
            self.owners[rows],
            self.starts[rows],
            self.nodes[rows],
            self.log_weights[rows],
        )


class Branches(NamedTuple):
    """Next tokens of some rows. ``labels`` holds what each leads to: a node, or a phrase."""

    rows: Ints
    tokens: Ints
    labels: Ints
    log_weights: Floats

    def select(self, kept: Ints) -> "Branches":
        return Branches(
            self.rows[kept], self.tokens[kept], self.labels[kept], self.log_weights[kept]
        )


def join(parts: list[Branches]) -> Branches:
    """The branches of all the parts, less those of no weight."""
    nothing = Branches._make([*np.empty((3, 0), np.int64), np.empty(0)])
    branches = Branches(*map(np.concatenate, zip(nothing, *parts, strict=True)))
    return branches.select(np.flatnonzero(branches.log_weights > -np.inf))


class Traffic:
    """The weight that has arrived at each label, and the effective number of its bearers."""

    def __init__(self, labels: int, prompts: int = 1) -> None:
        self.log_totals, self._log_squares = np.full((2, labels), -np.inf)
        self._log_merits = np.full((labels, prompts), -np.inf)

    def add(self, branches: Branches) -> None:
        np.logaddexp.at(self.log_totals, branches.labels, branches.log_weights)
        np.logaddexp.at(self._log_squares, branches.labels, 2 * branches.log_weights)

    @property
    def effective_sizes(self) -> Floats:
        return np.exp(2 * self.log_totals - np.nan_to_num(self._log_squares, neginf=0.0))

    def shares(self, branches: Branches) -> Floats:
        """Each branch's part in what has arrived at its label."""
        return np.exp(branches.log_weights - self.log_totals[branches.labels])

    def admit(self, branches: Branches, origins: Ints, visits: "Visits") -> Floats:
        """Add the branches, and give each a chance of survival that grows with its weight.

        Each prompt has its own estimate, so gets its share of the visits however light it is.
        """
        self.add(branches)
        labels, merits = branches.labels, _TEMPERING * branches.log_weights
        np.logaddexp.at(self._log_merits, (labels, origins), merits)
        pooled = np.logaddexp.reduce(self._log_merits, axis=1)[labels]
        own = self._log_merits[labels, origins] + np.log(self._log_merits.shape[1])
        per_label = np.broadcast_to(visits(self), self.log_totals.shape)
        return np.minimum(np.exp(merits - np.minimum(pooled, own)) * per_label[labels], 1.0)


Visits = Callable[[Traffic], Floats | float]  # how many branches should pass each label


def roulette(
    branches: Branches, chances: Floats, rng: np.random.Generator, limit: float = np.inf
) -> Branches:
    """Keep each branch with its chance, and divide its weight by that; at most ``limit`` stay.

    One systematic draw serves all, so each label keeps close to its expected number.
    """
    total = float(chances.sum())
    if total > limit - 0.5:
        chances = chances * ((int(limit) - 1e-6) / max(total, int(limit)))
    order = np.argsort(branches.labels, kind="stable")
    marks = np.floor(np.cumsum(chances[order]) + rng.random())
    kept = order[np.diff(marks, prepend=0.0) > 0]
    survivors = branches.select(kept)
    return survivors._replace(log_weights=survivors.log_weights - np.log(chances[kept]))


class Frontier:
    """Branches gathered from several batches of rows."""

    def __init__(self) -> None:
        self._parents: list[Rows] = []
        self._parts: list[Branches] = []
        self._rows = self._compact_size = self.size = 0

    def add(self, rows: Rows, branches: Branches) -> None:
        if len(branches.rows):
            self._parts.append(branches._replace(rows=branches.rows + self._rows))
            self._parents.append(rows)
            self._rows += len(rows)
            self.size += len(branches.rows)

    @property
    def branches(self) -> Branches:
        return join(self._parts)

    def compact(self, labels: int, visits: Visits, rng: np.random.Generator) -> None:
        """Once many branches have come, thin them to a few times what will be visited."""
        if self.size > self._compact_size + _MOST_NEW_BRANCHES:
            traffic = self.new_traffic(labels)
            self._parts = [self.thin(self.branches, traffic, lambda seen: 4 * visits(seen), rng)]
            self.size = self._compact_size = len(self._parts[0].rows)

    def new_traffic(self, labels: int) -> Traffic:
        return Traffic(labels, len(self._parents[0].prefixes.prompt_ids) if self._parents else 1)

    def thin(
        self,
        branches: Branches,
        traffic: Traffic,
        visits: Visits,
        rng: np.random.Generator,
        limit: float = np.inf,
    ) -> Branches:
        """The survivors among some of the frontier's branches."""
        origins = np.concatenate([rows.prefixes.origins for rows in self._parents])[branches.rows]
        return roulette(branches, traffic.admit(branches, origins, visits), rng, limit)

    def owners(self, branches: Branches) -> Ints:
        return np.concatenate([rows.owners for rows in self._parents])[branches.rows]

    def grow(self, survivors: Branches) -> Rows:
        """The rows that ``survivors`` lead to. Each still has the state before its token."""
        parents = Rows(
            Prefixes.concatenate([rows.prefixes for rows in self._parents]),
            [state for rows in self._parents for state in rows.states],
            np.concatenate([rows.owners for rows in self._parents]),
            np.concatenate([rows.starts for rows in self._parents]),
            np.concatenate([rows.nodes for rows in self._parents]),
            np.concatenate([rows.log_weights for rows in self._parents]),
        ).select(survivors.rows)
        return Rows(
            parents.prefixes.extend(survivors.tokens),
            parents.states,
            parents.owners,
            parents.starts,
            survivors.labels,
            survivors.log_weights,
        )


def read_in_chunks(rows: Rows, max_tokens: int) -> Iterator[tuple[Rows, NextTokens]]:
    """The rows, a batch at a time, with their next-token distributions."""
    prefixes = rows.prefixes
    size = prefixes.model.batch_size(max(map(len, prefixes.prompt_ids)) + max_tokens)
    for first in range(0, len(rows), size):
        chunk = rows.select(np.arange(first, min(first + size, len(rows))))
        next_tokens = chunk.prefixes.next_tokens()
        yield replace(chunk, prefixes=chunk.prefixes.bare()), next_tokens
