"""The runs at the points of one layout, remembered so that none is made twice to see its draws."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Bools, Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.simulation.layout import Layout
from rareevent.simulation.program import Trace
from rareevent.simulation.runner import Runner

_REMEMBERED_BYTES = 100_000_000
_TRACE_BYTES = 500  # besides its order


class Draws(NamedTuple):
    """The steered draws of some runs, run after run and in the order in which they were made."""

    columns: Ints
    rows: Ints
    edges: Ints  # each run's first draw, and then their number

    @classmethod
    def of(cls, layout: Layout, traces: Sequence[Trace]) -> "Draws":
        places = np.frombuffer(bytearray().join(t.order[: t.steered] for t in traces), np.uint8)
        lengths = np.array([trace.steered for trace in traces], np.int64)
        edges = np.append(0, np.cumsum(lengths))
        rows = np.arange(len(traces)).repeat(lengths)
        return cls(_columns(places, edges, layout.edges), rows, edges)

    def scores(self, points: Floats) -> Floats:
        return points[self.rows, self.columns]


class TracedRuns:
    """Makes runs, and keeps the traces of those that were last made or asked for."""

    def __init__(self, runner: Runner, layout: Layout) -> None:
        self.runner, self.layout = runner, layout
        self.repeated = 0  # runs whose traces were wanted, and not at hand
        self._capacity = _REMEMBERED_BYTES // (_TRACE_BYTES + layout.dimension)
        self._traces: OrderedDict[int, Trace] = OrderedDict()
        self._unclaimed: dict[int, Trace] = {}

    def make(self, points: Floats, remote: Bools, max_draws: Ints | None = None) -> list[Trace]:
        traces = self.runner.at_points(self.layout, points, remote, max_draws)
        self._remember(_keys(points), traces)
        return traces

    def make_in_layers(self, layers: Floats, changes: Ints) -> Floats:
        """The points at which runs come out as these did. They wait for ``claim``."""
        traces = self.runner.in_layers(self.layout, layers, changes, np.ones(len(layers), bool))
        draws, points = Draws.of(self.layout, traces), layers[:, -1].copy()
        times = np.arange(len(draws.rows)) - draws.edges[draws.rows]
        layer = sum(times >= change[draws.rows] for change in changes.T)
        points[draws.rows, draws.columns] = layers[draws.rows, layer, draws.columns]
        self._unclaimed.update(zip(_keys(points), traces, strict=True))
        return points

    def claim(self, points: Floats, remote: Bools) -> list[Trace]:
        """A run for each point: the one that found it, or a new one."""
        keys = _keys(points)
        traces = self._completed([self._unclaimed.pop(key, None) for key in keys], points, remote)
        self._remember(keys, traces)
        return traces

    def known(self, points: Floats) -> list[Trace | None]:
        keys = _keys(points)
        for key in self._traces.keys() & keys:
            self._traces.move_to_end(key)
        return [self._traces.get(key) for key in keys]

    def traces(self, points: Floats) -> list[Trace]:
        """Of points that have been scored. A few may have been rounded since, or forgotten."""
        found = self.known(points)
        self.repeated += found.count(None)
        return self._completed(found, points, np.ones(len(points), bool))

    def usual_columns(self, points: Floats) -> list[slice]:
        """Of each stream but the permutations, the columns that nearly all these runs steer."""
        traces, columns = self.traces(points), []
        for place, start in enumerate(self.layout.edges[:-1].tolist()):
            counts = [trace.order.count(place, 0, trace.steered) for trace in traces]
            if place not in self.layout.permutations:
                columns.append(slice(start, start + int(np.quantile(counts, 0.1))))
        return columns

    def _completed(self, found: list[Trace | None], points: Floats, remote: Bools) -> list[Trace]:
        rows = [row for row, trace in enumerate(found) if trace is None]
        made = iter(self.make(points[rows], remote[rows]) if rows else ())
        return [trace or next(made) for trace in found]

    def _remember(self, keys: list[int], traces: list[Trace]) -> None:
        self._traces.update(zip(keys, traces, strict=True))
        while len(self._traces) > max(self._capacity, 2 * len(keys)):
            self._traces.popitem(last=False)


def _keys(points: Floats) -> list[int]:
    return [hash(point.tobytes()) for point in points]


@cached_njit()
def _columns(places: NDArray[np.uint8], edges: Ints, starts: Ints) -> Ints:
    columns, following = np.empty(len(places), np.int64), starts.copy()
    for run in range(len(edges) - 1):
        for place in range(len(starts)):
            following[place] = starts[place]
        for draw in range(edges[run], edges[run + 1]):
            columns[draw] = following[places[draw]]
            following[places[draw]] += 1
    return columns
