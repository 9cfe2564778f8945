"""What the pilot's particles saw: the data from which the guide is learned."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.decoding import Step

Singles = NDArray[np.float32]

# The child of an edge after which the model was not run.
STOPPED, CAPPED = -1, -2


@dataclass(frozen=True)
class Trace:
    """A forest. A node is a prefix that went through the model, and an edge is a drawn token."""

    features: Singles  # (nodes, features)
    masses: Singles  # (nodes, moves)
    anchors: Ints  # (nodes,)
    positions: Ints  # (nodes,)
    running: Floats  # (nodes,) the running score
    parents: Ints  # (edges,)
    children: Ints  # (edges,) a node, STOPPED or CAPPED
    moves: Ints  # (edges,)
    ratios: Floats  # (edges,) the token's probability over that of drawing it
    arrivals: Floats  # (edges,) the running score after the token

    @classmethod
    def join(cls, parts: Sequence[Mapping[str, Any]]) -> Self:
        """One forest from the arrays of several."""
        joined = {
            field.name: np.concatenate([part[field.name] for part in parts])
            for field in fields(cls)
        }
        starts = np.cumsum([0] + [len(part["running"]) for part in parts[:-1]])
        shifts = np.repeat(starts, [len(part["parents"]) for part in parts])
        joined["parents"] += shifts
        joined["children"] += np.where(joined["children"] >= 0, shifts, 0)
        return cls(**joined)


class Recorder:
    """Collects the arrays of a ``Trace``. The unfinished rows lead a batch, in the order drawn."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Any]] = defaultdict(list)
        self._node_count = self._capped = 0

    def add_nodes(
        self,
        step: Step,
        running: Floats,
        features: Singles,
        masses: Floats,
        anchors: Ints,
        chosen: Ints,
    ) -> None:
        self._add(features=features, masses=masses.astype(np.float32), anchors=anchors)
        self._add(positions=step.positions, running=running, parents=self._node_count + chosen)
        self._node_count += len(running)

    def add_edges(
        self, step: Step, stopped: Bools, moves: Ints, ratios: Floats, arrivals: Floats
    ) -> None:
        children = CAPPED if step.is_last else self._node_count + np.cumsum(~stopped) - 1
        children = np.where(stopped, STOPPED, children)
        self._capped = len(moves) * step.is_last
        self._add(children=children, moves=moves, ratios=ratios, arrivals=arrivals)

    def arrays(self, finals: Floats) -> dict[str, Any]:
        """``finals`` are the true scores of the batch, which the last step's rows lead."""
        if self._capped:
            self._parts["arrivals"][-1] = finals[: self._capped]
        return {name: np.concatenate(parts) for name, parts in self._parts.items()}

    def _add(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            self._parts[name].append(array)
