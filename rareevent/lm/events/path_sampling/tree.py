"""The prefixes of many sampled completions, each stored once with its class masses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.decoding import Hook, Step
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.observables.text_counts import RunningCounts

_ROOT = -1


@dataclass(frozen=True, eq=False)
class PathTree:
    """A node is one draw of one token. Successive states of a chain share those before the cut."""

    parents: NDArray[np.int32]
    positions: NDArray[np.int32]
    counts: NDArray[np.int32]  # (nodes, 3), before the draw
    masses: NDArray[np.float32]  # (nodes, growths)
    drawn: NDArray[np.uint8]
    leaves: NDArray[np.int32]  # the last node of each completion

    @classmethod
    def join(cls, parts: Sequence[Mapping[str, NDArray[Any]]]) -> Self:
        """One tree from several that ``TreeBuilder.arrays`` gave."""
        arrays = {each.name: [part[each.name] for part in parts] for each in fields(cls)}
        offsets = np.cumsum([0, *map(len, arrays["parents"])], dtype=np.int32)
        for name in ("parents", "leaves"):
            pairs = zip(arrays[name], offsets, strict=False)
            arrays[name] = [
                np.where(nodes == _ROOT, _ROOT, nodes + first) for nodes, first in pairs
            ]
        return cls(**{name: np.concatenate(pieces) for name, pieces in arrays.items()})

    def layers(self, completions: Bools) -> Iterator[tuple[int, Ints]]:
        """Each position with the nodes there that lead to the given completions."""
        needed = np.zeros(len(self.parents) + 1, dtype=bool)  # the last entry takes the root
        needed[self.leaves[completions]] = True
        for nodes in reversed(self._by_position):
            needed[self.parents[nodes[needed[nodes]]]] = True
        for position, nodes in enumerate(self._by_position):
            yield position, nodes[needed[nodes]]

    def paths(self, completions: Ints) -> Ints:
        """The nodes of some completions, (completions, positions), padded with -1."""
        paths = np.full((len(completions), len(self._by_position)), _ROOT)
        nodes = self.leaves[completions]
        for position in reversed(range(paths.shape[1])):
            here = self.positions[nodes] == position
            paths[here, position] = nodes[here]
            nodes = np.where(here, self.parents[nodes], nodes)
        return paths

    @cached_property
    def _by_position(self) -> list[Ints]:
        ends = np.cumsum(np.bincount(self.positions))
        return np.split(np.argsort(self.positions, kind="stable"), ends[:-1])


class MassRecorder(Hook):
    """Notes the counts, the class masses and the class drawn at each step of a batch."""

    def __init__(self, prefixes: Prefixes) -> None:
        self._running = RunningCounts(prefixes)
        self.steps: list[tuple[NDArray[Any], ...]] = []

    def observe(self, step: Step, tokens: Ints) -> None:
        positions = np.full(len(tokens), step.position)
        self.steps.append((step.rows, positions, *self._running.advance(step, tokens)))


class TreeBuilder:
    """Grows a tree as a batch of chains accepts new endings."""

    def __init__(self, chains: int, max_tokens: int) -> None:
        self._paths = np.full((chains, max_tokens + 1), _ROOT, dtype=np.int32)
        self._parts: list[tuple[NDArray[Any], ...]] = []
        self._size = 0

    def add(self, recorder: MassRecorder, chains: Ints, accepted: Bools, lengths: Ints) -> None:
        """Keep the accepted rows of a recorded batch, whose rows belong to ``chains``."""
        columns = [np.concatenate(column) for column in zip(*recorder.steps, strict=True)]
        rows, positions, counts, masses, drawn = (c[accepted[columns[0]]] for c in columns)
        self._paths[chains[rows], positions + 1] = self._size + np.arange(len(rows))
        self._size += len(rows)
        self._parts.append(
            (
                self._paths[chains[rows], positions],
                positions.astype(np.int32),
                counts.astype(np.int32),
                masses.astype(np.float32),
                drawn.astype(np.uint8),
                self._paths[chains[accepted], lengths[accepted]],
            )
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        columns = map(np.concatenate, zip(*self._parts, strict=True))
        return dict(zip((each.name for each in fields(PathTree)), columns, strict=True))
