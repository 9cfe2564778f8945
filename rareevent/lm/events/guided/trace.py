"""What the pilot's particles saw: the data from which the guide is learned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Floats, Ints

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
