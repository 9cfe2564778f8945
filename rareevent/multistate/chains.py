"""Which samples belong together when they come from Markov chains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from rareevent.arrays import Floats, Ints
from rareevent.multistate.states import States
from rareevent.stats.chain_diagnostics import SHORTEST_CHAIN

_FEWEST_WHOLE_CHAINS = 8
_TESTED_SAMPLES = 20_000
_FAR_LAG = 10
_SIGNIFICANT = 5.0  # standard deviations
_PIECES = 16


@dataclass(frozen=True)
class ChainLayout:
    """Independent units of samples, for error bars.

    A unit is a whole chain, with every state that it passed through. Chains that took the same
    route form a stratum. Where a stratum has too few chains to show their spread, each is cut
    into consecutive pieces, which serve as batch means.
    """

    origins: Ints  # each sample's state
    visits: Ints  # each sample's visit: one chain's samples in one state
    ranks: Ints  # each sample's place in its visit
    units: Ints  # each sample's unit
    strata: Ints  # each unit's stratum

    @classmethod
    def build(cls, chains: Ints, origins: Ints) -> Self:
        chains = _dense(chains)
        visits = _dense(chains * (origins.max() + 1) + origins)
        sizes = np.bincount(visits)
        ranks = np.empty(len(visits), dtype=np.int64)
        starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        ranks[np.argsort(visits, kind="stable")] = np.arange(len(visits)) - starts

        # A route is summed up by its lowest state, its highest, and how many it has.
        states, owners = _per_group(visits, origins), _per_group(visits, chains)
        lengths = np.bincount(owners)
        ends, width = np.cumsum(lengths), origins.max() + 2
        routes = _dense((states[ends - lengths] * width + states[ends - 1]) * width + lengths)
        peers = np.bincount(routes)[routes]
        pieces = np.where(peers < _FEWEST_WHOLE_CHAINS, -(-_PIECES // peers), 1)
        units = _dense(chains * _PIECES + ranks * pieces[chains] // sizes[visits])
        return cls(origins, visits, ranks, units, _per_group(units, routes[chains]))

    def unit_totals(self, shares: Floats, rows: Ints, values: Floats) -> Floats:
        """Each unit's sum of ``shares[n] * values[rows[n]]``."""
        return _totals(self.units, shares, rows, values)

    def deviations(self, unit_totals: Floats, state_totals: Floats) -> Floats:
        """Unit totals less what their states predict. Their squares add up to a variance."""
        membership = sparse.csr_array((np.ones(len(self.units)), (self.units, self.origins)))
        means = state_totals / np.maximum(np.bincount(self.origins), 1)[:, None]
        peers = np.bincount(self.strata)[self.strata]
        return (unit_totals - membership @ means) * np.sqrt(peers / np.maximum(peers - 1, 1))[
            :, None
        ]

    def state_totals(self, shares: Floats, rows: Ints, values: Floats) -> Floats:
        return _totals(self.origins, shares, rows, values)

    def r_hat(self, shares: Floats, rows: Ints, values: Floats) -> Floats:
        """Split R-hat of each column of ``shares[n] * values[rows[n]]``, pooled over the states.

        The states that feed a sum most weigh most, and one chain stuck in a rare region shows.
        """
        sizes = np.bincount(self.visits)[self.visits]
        long = sizes >= SHORTEST_CHAIN
        if not long.any():
            return np.ones(values.shape[1])
        shares, rows = shares[long], rows[long]
        squares = np.bincount(rows, shares**2, len(values)) @ values**2

        def spread(groups: Ints) -> Floats:
            counts = np.bincount(groups)
            explained = (_totals(groups, shares, rows, values) ** 2 / counts[:, None]).sum(axis=0)
            return np.maximum(squares - explained, 0) + 1e-12 * squares + 1e-300

        halves = 2 * self.visits + (2 * self.ranks >= sizes)
        return np.sqrt(spread(_dense(self.origins[long])) / spread(_dense(halves[long])))

    def traces(self) -> Iterator[tuple[int, Ints]]:
        """Each state with its chains' sample indices, (chains, steps), cut to the shortest."""
        sizes = np.bincount(self.visits)
        states = _per_group(self.visits, self.origins)
        ends = np.cumsum(sizes)
        ordered = np.empty(len(self.visits), dtype=np.int64)
        ordered[(ends - sizes)[self.visits] + self.ranks] = np.arange(len(ordered))
        for state in np.unique(states[sizes >= SHORTEST_CHAIN]):
            here = (states == state) & (sizes >= SHORTEST_CHAIN)
            here &= sizes >= np.median(sizes[here]) / 2  # a stray visit must not shorten the rest
            yield int(state), ordered[ends[here, None] + np.arange(-sizes[here].min(), 0)]

    def resample(self, rng: np.random.Generator) -> Floats:
        """How often each sample counts in one bootstrap replicate over whole units.

        Drawing one unit fewer than a stratum has, and scaling up, keeps the variance unbiased
        (Rao and Wu, 1988).
        """
        multiplicity = np.ones(len(self.strata))
        for stratum, size in enumerate(np.bincount(self.strata)):
            if size > 1:
                draws = np.bincount(rng.integers(size, size=size - 1), minlength=size)
                multiplicity[self.strata == stratum] = draws * (size / (size - 1))
        return multiplicity[self.units]


def _dense(labels: Ints) -> Ints:
    """Labels renumbered from 0, in the same order."""
    return np.unique(labels, return_inverse=True)[1]


def _per_group(groups: Ints, shared: Ints) -> Ints:
    """The one value that all members of each group have."""
    values = np.empty(groups.max() + 1, dtype=np.int64)
    values[groups] = shared
    return values


def _totals(groups: Ints, shares: Floats, rows: Ints, values: Floats) -> Floats:
    return (
        sparse.coo_array((shares, (groups, rows)), (groups.max() + 1, len(values))).tocsr() @ values
    )


def looks_like_chains(states: States, counts: Ints) -> bool:
    """Whether samples are nearer to the next one than to one further on, by a sign test."""
    rows = np.flatnonzero(counts)
    nearer = compared = 0
    for place, end in enumerate(np.cumsum(counts[rows])):
        size = min(counts[rows[place]], _TESTED_SAMPLES // len(rows) + 10 * _FAR_LAG)
        pair = states.read(rows[[place, place - 1]], slice(end - size, end)).astype(np.float64)
        with np.errstate(invalid="ignore"):
            trace = pair[0] - pair[1] if len(rows) > 1 else pair[0]
            steps = np.diff(trace)
            if size <= _FAR_LAG or (steps >= 0).all() or (steps <= 0).all():  # sorted by value
                continue
            gaps = np.abs(trace[_FAR_LAG:] - trace[:-_FAR_LAG]) - np.abs(steps[: size - _FAR_LAG])
        # Samples in another order have a few jumps between states, each worth this many signs.
        nearer += int((gaps > 0).sum() - (gaps < 0).sum()) - _FAR_LAG
        compared += len(gaps)
    return nearer > _SIGNIFICANT * math.sqrt(compared)
