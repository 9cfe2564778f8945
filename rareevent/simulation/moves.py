"""Markov moves that suit streams. Each is reversible for the normal law above its level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats, Ints
from rareevent.simulation.layout import Layout
from rareevent.simulation.program import Trace

_PROGRESS_SHARE, _CUT_SHARE = 0.6, 0.25  # of the proposals that replay, with progress and without
_CUTS = np.array([1, 1, 1, 0.9, 0.75, 0.5])  # as shares of the shortest run
_BLOCK_SHARE = 0.4  # of the other proposals
_RELABELLING_SHARE, _SHIFT_SHARE = 0.2, 0.12  # of those
_SHORTEST_STREAM = 4


@dataclass(frozen=True)
class StreamMoves:
    """Changes a block of one stream, or replays the start of a run and redraws the rest."""

    layout: Layout
    level: float
    spans: Ints  # of each stream, the columns that runs at this level mostly use
    replay_share: float
    cuts: Ints | None  # the draws that a replay may keep; None to keep those up to the level

    @classmethod
    def fit(cls, layout: Layout, traces: Sequence[Trace], level: float) -> "StreamMoves":
        places = range(len(layout.streams))
        counts = [[trace.order.count(place) for place in places] for trace in traces]
        spans = np.quantile(counts or [[*layout.lengths]], 0.7, axis=0).astype(np.int64)
        # A replay changes nothing if the level is reached only by the last draw.
        early = [_draws_to_reach(trace, level) < len(trace.order) for trace in traces]
        share, cuts = _PROGRESS_SHARE, None
        if 2 * sum(early) <= len(early):
            # Where the score grows with a run's length, the shortest shows where the level lies.
            share, shortest = (
                _CUT_SHARE * layout.is_open_ended,
                min((t.steered for t in traces), default=1),
            )
            cuts = (max(shortest - 1, 0) * _CUTS).astype(np.int64)
        return cls(layout, level, spans * (spans >= _SHORTEST_STREAM), share, cuts)

    def propose(
        self,
        points: Floats,
        traces: Sequence[Trace | None],
        proposals: Floats,
        rng: np.random.Generator,
    ) -> Bools:
        """Overwrite some of the proposals, and say which."""
        replayed, changed = rng.random((2, len(points)))
        replayed = replayed < self.replay_share
        changed = ~replayed & (changed < _BLOCK_SHARE * self.spans.any())
        proposals[replayed | changed] = points[replayed | changed]
        for row in np.flatnonzero(replayed).tolist():
            if (trace := traces[row]) is not None:
                self._replay(proposals[row], trace, rng)
        for row in np.flatnonzero(changed).tolist():
            self._change(proposals[row], rng)
        return replayed | changed

    def _change(self, point: Floats, rng: np.random.Generator) -> None:
        kind, which, *uniforms = rng.random(6).tolist()
        ends = np.cumsum(self.spans)
        place = int(ends.searchsorted(which * ends[-1], side="right"))
        stream = point[self.layout.columns(place)]
        if size := self.layout.permutations.get(place):
            start = size * int(uniforms[0] * max(self.spans[place] // size, 1))
            _change_permutation(stream[start : start + size], uniforms[1], uniforms[2], rng)
        elif kind < _RELABELLING_SHARE:
            _relabel(stream, uniforms[0])
        elif kind < _RELABELLING_SHARE + _SHIFT_SHARE:
            self._shift(point, uniforms[0] - 0.5)
        else:
            _change_block(stream[: self.spans[place]], uniforms, rng)

    def _shift(self, point: Floats, share: float) -> None:
        """Rotate all streams by a share of their spans: to another time, or another entity."""
        for start, span in zip(self.layout.edges.tolist(), self.spans.tolist(), strict=False):
            point[start : start + span] = np.roll(point[start : start + span], round(share * span))

    def _replay(self, point: Floats, trace: Trace, rng: np.random.Generator) -> None:
        """The new run would be cut at the same draw, so the move is its own reverse."""
        draws = _draws_to_reach(trace, self.level) if self.cuts is None else rng.choice(self.cuts)
        if draws <= trace.steered:
            kept, fresh = trace.order[: int(draws)], rng.standard_normal(len(point))
            for place, start in enumerate(self.layout.edges[:-1].tolist()):
                columns = slice(start, start + kept.count(place))
                fresh[columns] = point[columns]
            point[:] = fresh


def _draws_to_reach(trace: Trace, level: float) -> float:
    return next((draws for draws, progress in trace.records if progress >= level), math.inf)


def _relabel(stream: Floats, turn: float) -> None:
    """Turn the draws round the unit interval, so that what befell one choice befalls another."""
    stream[:] = special.ndtri(np.maximum((special.ndtr(stream) + turn) % 1, 1e-300))


def _change_block(stream: Floats, uniforms: Sequence[float], rng: np.random.Generator) -> None:
    """Redraw a block, or rotate a longer one, which keeps its draws and changes their times."""
    kind, length, start, turn = uniforms
    is_redrawn, count = kind < 0.6, len(stream)
    size = int((count / 2) ** length) if is_redrawn else 2 + int(length * (count - 1))
    first = int(start * (count + size - 1)) - size + 1
    block = stream[max(first, 0) : first + size]
    if is_redrawn:
        block[:] = rng.standard_normal(len(block))
    else:
        block[:] = np.roll(block, int((len(block) / 2 + 1) ** turn) * (1 if kind < 0.8 else -1))


def _change_permutation(keys: Floats, kind: float, count: float, rng: np.random.Generator) -> None:
    """Reverse the order, which crosses to the other side of a test, or shuffle a few items."""
    if kind < 0.2:
        keys *= -1
    items = rng.permutation(len(keys))[: int(2 * (len(keys) / 4) ** count) + 1]
    keys[items] = np.roll(keys[items], 1)
