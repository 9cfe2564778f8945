"""Weighted branches that wait for the model, and the roulette that thins them without bias."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.network import distinct_rows
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.places import Place, Text

_MOST_NEW_CELLS = 4_000_000  # tokens of the rows that a frontier holds
_CELLS_PER_BRANCH = 20
# A light branch may be the one whose context suits the rest of the phrase.
_TEMPERING = 0.8
_FREE_COPIES = 8  # equal rows cost the model nothing, but the host still handles each


@dataclass(frozen=True)
class Rows:
    """Weighted prefixes, each with the state of the lookahead that it belongs to."""

    prefixes: Prefixes
    places: list[Place]
    texts: list[Text]
    seen: Bools  # (rows, columns): whether the text holds an occurrence
    owners: Ints  # the completion that the lookahead branched from
    nodes: Ints
    log_weights: Floats

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(
            Prefixes.concatenate([part.prefixes for part in parts]),
            [place for part in parts for place in part.places],
            [text for part in parts for text in part.texts],
            np.concatenate([part.seen for part in parts]),
            np.concatenate([part.owners for part in parts]),
            np.concatenate([part.nodes for part in parts]),
            np.concatenate([part.log_weights for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.places)

    def select(self, rows: Ints) -> "Rows":
        listed = rows.tolist()
        return Rows(
            self.prefixes.select(rows),
            [self.places[row] for row in listed],
            [self.texts[row] for row in listed],
            self.seen[rows],
            self.owners[rows],
            self.nodes[rows],
            self.log_weights[rows],
        )


class Branches(NamedTuple):
    """Next tokens of some rows. ``labels`` holds what each leads to: a node, or a column."""

    rows: Ints
    tokens: Ints  # negative for a class from which no token has been drawn yet
    labels: Ints
    log_weights: Floats

    def select(self, kept: Ints | Bools) -> "Branches":
        return Branches(
            self.rows[kept], self.tokens[kept], self.labels[kept], self.log_weights[kept]
        )


def join(parts: Sequence[Branches]) -> Branches:
    nothing = Branches._make([*np.empty((3, 0), np.int64), np.empty(0)])
    return Branches(*map(np.concatenate, zip(nothing, *parts, strict=True)))


def log_sums(labels: Ints, logs: Floats, size: int) -> Floats:
    """The log of the sum of ``exp(logs)`` at each label."""
    tops = np.full(size, -np.inf)
    np.maximum.at(tops, labels, logs)
    with np.errstate(divide="ignore"):
        return tops + np.log(np.bincount(labels, np.exp(logs - tops[labels]), size))


Visits = Callable[["Traffic"], Floats | float]  # how many branches should pass each label


@dataclass(frozen=True)
class Traffic:
    """What has arrived at each label: its weight, its merit by prompt, and its shortest row."""

    log_totals: Floats
    log_squares: Floats
    log_merits: Floats  # (labels, prompts)
    shortest: Floats

    @classmethod
    def none(cls, prefixes: Prefixes) -> "Traffic":
        return cls(np.empty(0), np.empty(0), np.empty((0, len(prefixes.prompt_ids))), np.empty(0))

    @property
    def effective_sizes(self) -> Floats:
        return np.exp(2 * self.log_totals - np.nan_to_num(self.log_squares, neginf=0.0))

    def admit(
        self, branches: Branches, parents: Prefixes, visits: Visits
    ) -> tuple["Traffic", Floats]:
        """The traffic with these branches, and the copies of each that should go on.

        Those grow with its weight. Each prompt has its own estimate, so gets its share of the
        visits however light it is. And only short rows may have room for all of an occurrence, so
        the heaviest of the shortest that a label has seen is favoured too.
        """
        labels, merits = branches.labels, _TEMPERING * branches.log_weights
        origins, lengths = parents.origins[branches.rows], parents.lengths[branches.rows]
        old, prompts = self.log_merits.shape
        size = max(old, labels.max(initial=-1) + 1)
        before = np.append(self.shortest, np.full(size - old, np.inf))
        shortest = before.copy()
        np.minimum.at(shortest, labels, lengths.astype(np.float64))

        def added(sums: Floats, places: Ints, logs: Floats, width: int = 1) -> Floats:
            new = log_sums(places, logs, size * width)
            new[: sums.size] = np.logaddexp(new[: sums.size], sums.ravel())
            return new

        traffic = Traffic(
            added(self.log_totals, labels, branches.log_weights),
            added(self.log_squares, labels, 2 * branches.log_weights),
            added(self.log_merits, labels * prompts + origins, merits, prompts).reshape(
                -1, prompts
            ),
            shortest,
        )
        pooled = np.logaddexp.reduce(traffic.log_merits, axis=1)[labels]
        own = traffic.log_merits[labels, origins] + np.log(prompts)
        wanted = np.broadcast_to(visits(traffic), size)[labels]
        copies = np.exp(merits - np.minimum(pooled, own)) * wanted
        leading = np.flatnonzero((lengths == shortest[labels]) & (lengths < before[labels]))
        leading = leading[np.argsort(-merits[leading], kind="stable")]
        leading = leading[np.unique(labels[leading], return_index=True)[1]]
        copies[leading] = np.maximum(copies[leading], np.minimum(wanted[leading], 1.0))
        return traffic, copies


def resample(branches: Branches, copies: Floats, rng: np.random.Generator) -> Branches:
    """Each branch as often as ``copies`` says on average, with its weight divided by that.

    One systematic draw serves all, so each label keeps close to its expected number.
    """
    order = np.argsort(branches.labels, kind="stable")
    marks = np.floor(np.cumsum(copies[order]) + rng.random()).astype(np.int64)
    kept = np.repeat(order, np.diff(marks, prepend=0))
    survivors = branches.select(kept)
    return survivors._replace(log_weights=survivors.log_weights - np.log(copies[kept]))


def _chances(copies: Floats, limit: float) -> Floats:
    """The copies, cut to 1, and scaled down if need be so that at most ``limit`` survive."""
    most = int(min(limit, len(copies) + 1)) - 1e-6
    if np.minimum(copies, 1.0).sum() <= most:
        return np.minimum(copies, 1.0)
    falling = -np.sort(-copies)
    # With the k largest certain, this factor spreads what is left over the others.
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = (most - np.arange(len(copies))) / np.cumsum(falling[::-1])[::-1]
        return np.minimum(copies * factors[np.argmax(factors * falling < 1)], 1.0)


class Frontier:
    """Branches gathered from several batches of rows."""

    def __init__(self) -> None:
        self._parents: list[Rows] = []
        self._parts: list[Branches] = []
        self._rows = self._new_cells = 0

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, rows: Rows, branches: Branches) -> None:
        if len(branches.rows):
            used, places = np.unique(branches.rows, return_inverse=True)
            self._parts.append(branches._replace(rows=places + self._rows))
            self._parents.append(rows.select(used))
            self._rows += len(used)
            self._new_cells += len(used) * rows.prefixes.tokens.shape[1]
            self._new_cells += _CELLS_PER_BRANCH * len(places)

    def gathered(self) -> tuple[Rows, Branches]:
        if len(self._parts) > 1:
            self._parents, self._parts = [Rows.concatenate(self._parents)], [join(self._parts)]
        return self._parents[0], self._parts[0]

    def compacted(self, visits: Visits, rng: np.random.Generator) -> "Frontier":
        """Once many branches have come, a few times what will be visited."""
        if self._new_cells < _MOST_NEW_CELLS:
            return self
        (parents, branches), smaller = self.gathered(), Frontier()
        traffic = Traffic.none(parents.prefixes)
        _, copies = traffic.admit(branches, parents.prefixes, lambda seen: 4 * visits(seen))
        smaller.add(parents, resample(branches, np.minimum(copies, 1.0), rng))
        smaller._new_cells = 0
        return smaller


def roulette(
    parents: Rows,
    branches: Branches,
    copies: Floats,
    rng: np.random.Generator,
    limit: float,
    *,
    stay_equal: bool,
) -> Rows:
    """The rows that at most ``limit`` survivors lead to, with the states before their tokens.

    Rows that are equal and ``stay_equal`` are read once, and count once. So where one of them is
    wanted for certain, more go on, and their samples share its weight evenly.
    """
    # In this order each sample, too, keeps close to its expected number.
    order = np.argsort(parents.owners[branches.rows], kind="stable")
    branches, copies, kinds = branches.select(order), copies[order], np.arange(len(order))
    if stay_equal:
        keys = _kinds(parents.prefixes)[1][branches.rows] * parents.prefixes.model.vocab_size
        kinds = np.unique(keys + branches.tokens, return_inverse=True)[1]
    wanted = np.bincount(kinds, copies).astype(np.float64)
    chances = _chances(wanted, limit)[kinds]
    sure = chances == 1
    shares = np.divide(copies, wanted[kinds], out=np.zeros(len(copies)), where=copies > 0)
    evenly = np.minimum(_FREE_COPIES * np.maximum(copies, shares), 1.0)
    parts = (sure, evenly), (~sure, chances * shares)
    survivors = join([resample(branches.select(own), each[own], rng) for own, each in parts])
    rows = parents.select(survivors.rows)
    return replace(
        rows,
        prefixes=rows.prefixes.extend(survivors.tokens),
        nodes=survivors.labels,
        log_weights=survivors.log_weights,
    )


def read_in_chunks(rows: Rows) -> Iterator[tuple[Rows, NextTokens, int]]:
    """The rows, a batch at a time, with their next-token distributions and how many differ."""
    if not len(rows):
        return
    (firsts, kinds), size = _kinds(rows.prefixes), rows.prefixes.batch_size
    for first in range(0, len(firsts), size):
        distinct = rows.prefixes.select(firsts[first : first + size])
        next_tokens, own = distinct.next_tokens(), np.flatnonzero(kinds // size == first // size)
        chunk = replace(rows.select(own), prefixes=distinct.bare().select(kinds[own] - first))
        yield chunk, next_tokens.select(kinds[own] - first), len(distinct)


def _kinds(prefixes: Prefixes) -> tuple[Ints, Ints]:
    """The first of each set of equal rows, and each row's set."""
    return distinct_rows(np.column_stack([prefixes.origins, prefixes.tokens]))
