"""The log densities of K states at N samples, read a block of samples at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Floats, Ints
from rareevent.stats.result import Result

Index = slice | Ints


class States(Result, ABC):
    """A (K, N) matrix of unnormalised log densities that need not be in memory."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def read(self, rows: Index, columns: slice) -> NDArray[Any]:
        """Part of the matrix, not to be written to."""

    @abstractmethod
    def take(self, columns: Ints) -> "States":
        """The same states at some of the samples."""

    @abstractmethod
    def traces(self, state: int, samples: Ints, log_mixture: Floats) -> list[Floats]:
        """Numbers that show whether chains at one state move, shaped like ``samples``."""

    def distinct(self) -> tuple["States", Ints]:
        """The states without repeats, where those are cheap to find, and each sample's column."""
        return self, np.arange(self.shape[1])

    def row(self, state: int) -> Floats:
        return np.asarray(self.read(slice(state, state + 1), slice(None))[0], dtype=np.float64)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DenseStates(States, tag="DenseStates"):
    """The caller's own matrix, in its own type and order, or memory-mapped."""

    log_density: NDArray[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return self.log_density.shape[0], self.log_density.shape[1]

    def read(self, rows: Index, columns: slice) -> NDArray[Any]:
        return self.log_density[rows, columns]

    def take(self, columns: Ints) -> States:
        return DenseStates(log_density=self.log_density[:, columns])

    def traces(self, state: int, samples: Ints, log_mixture: Floats) -> list[Floats]:
        """The state's own log density, and the others' beside it; either may be constant."""
        own = self.log_density[state, samples].astype(np.float64)
        if not np.isfinite(own).all():
            raise ValueError(
                f"sample {samples[~np.isfinite(own)][0]} has zero density in its state, {state}; "
                "pass origins= if the samples are not sorted by state"
            )
        rounding = 1e-12 * np.abs(own).max()
        both = (own, log_mixture[samples] - own)
        return [trace for trace in both if np.ptp(trace) > rounding] or [own]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TiltedStates(States, tag="TiltedStates"):
    """Exponential tilts of one law: entry (k, n) is ``tilts[k] * values[n]``."""

    values: Floats
    tilts: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.tilts), len(self.values)

    def read(self, rows: Index, columns: slice) -> NDArray[Any]:
        return self.tilts[rows, None] * self.values[columns]

    def take(self, columns: Ints) -> States:
        return TiltedStates(values=self.values[columns], tilts=self.tilts)

    def traces(self, state: int, samples: Ints, log_mixture: Floats) -> list[Floats]:
        return [self.values[samples]]

    def distinct(self) -> tuple[States, Ints]:
        values, columns = np.unique(self.values, return_inverse=True)
        return TiltedStates(values=values, tilts=self.tilts), columns
