"""The law of a score, bin by bin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Bools, Floats, Ints
from rareevent.stats.estimate import Estimate
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.status import Status


@dataclass(frozen=True, kw_only=True, repr=False)
class Histogram(Result, tag="Histogram"):
    """The probability that a score falls in each bin, with an error bar for each.

    Bin ``j`` is ``[edges[j], edges[j + 1])``. ``below`` and ``above`` hold the rest of the line.
    ``status`` is that of the run as a whole: a bin can be unobserved, or rest on too few samples,
    in a run that succeeded, so read each bin's own ``reliable``.
    """

    edges: Floats
    bins: tuple[Estimate, ...]
    below: Estimate
    above: Estimate
    work: float = 0
    work_unit: str = "calls"
    status: Status = Status.SUCCESS
    message: str = ""
    provenance: Provenance | None = None

    @classmethod
    def from_cells(cls, edges: Floats, cells: Sequence[Estimate], **fields: Any) -> Self:
        """From one estimate for each value of ``bin_index``."""
        below, *bins, above = cells
        return cls(edges=edges, bins=tuple(bins), below=below, above=above, **fields)

    @property
    def reliable(self) -> bool:
        """Whether the run's own diagnostics passed."""
        return self.status is Status.SUCCESS

    @property
    def probabilities(self) -> Floats:
        return np.array([cell.value for cell in self.bins])

    @property
    def log_probabilities(self) -> Floats:
        return np.array([cell.log_value for cell in self.bins])

    @property
    def standard_errors(self) -> Floats:
        return np.array([cell.standard_error for cell in self.bins])

    @property
    def observed(self) -> Bools:
        """Which bins hold a sample. The others have only an upper bound."""
        return np.array([cell.scaled_value != 0 for cell in self.bins], dtype=bool)

    @property
    def reliable_bins(self) -> Bools:
        return np.array([cell.reliable for cell in self.bins], dtype=bool)

    def confidence_intervals(self, level: float = 0.95) -> Floats:
        """Each bin's own interval, as a (bins, 2) array."""
        return np.reshape([cell.confidence_interval(level) for cell in self.bins], (-1, 2))

    def log_confidence_intervals(self, level: float = 0.95) -> Floats:
        return np.reshape([cell.log_confidence_interval(level) for cell in self.bins], (-1, 2))

    def details(self) -> str:
        ends = [-np.inf, *self.edges, np.inf]
        lines = [str(self)]
        for low, high, cell in zip(
            ends, ends[1:], (self.below, *self.bins, self.above), strict=False
        ):
            line = f"{f'[{low:.4g}, {high:.4g})':>20}  {cell.value_text():<10}"
            lines.append(
                f"{line} {cell.interval_text():<24} {'' if cell.reliable else cell.status}"
            )
        return "\n".join(line.rstrip() for line in lines)

    def __str__(self) -> str:
        line = (
            f"{len(self.bins)} bins from {self.edges[0]:.4g} to {self.edges[-1]:.4g}: "
            f"{self.observed.sum()} observed, {self.reliable_bins.sum()} reliable"
        )
        if not self.bins:
            line = (
                f"{self.below.value_text()} below {self.edges[0]:.4g}, and "
                f"{self.above.value_text()} from there up"
            )
        if self.work:
            line += f" ({self.work:,.0f} {self.work_unit})"
        return line if self.reliable else f"{line} UNRELIABLE, {self.status}: {self.message}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


def check_edges(bins: ArrayLike) -> Floats:
    """``bins`` as increasing, finite bin edges."""
    edges = np.array(bins, dtype=np.float64)
    if edges.ndim != 1 or not len(edges):
        raise ValueError(
            f"bins must list the bin edges, such as np.linspace(0, 10, 21), got {bins!r}"
        )
    if not np.isfinite(edges).all():
        raise ValueError("bin edges must be finite; `below` and `above` hold the two open tails")
    if (np.diff(edges) <= 0).any():
        raise ValueError("bin edges must increase")
    return edges


def bin_index(values: ArrayLike, edges: Floats) -> Ints:
    """0 below the first edge, ``j + 1`` in bin ``j``, and ``len(edges)`` from the last edge up."""
    return np.searchsorted(edges, np.asarray(values), side="right").astype(np.int64)
