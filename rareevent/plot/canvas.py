"""What all the pictures share."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from rareevent.arrays import Floats
from rareevent.stats.result import printable

MAIN, ACCENT, MUTED = "#1f5fa8", "#d1495b", "#8a8f98"
PANEL_SIZE = (6.4, 4.2)
_LONGEST_LABEL = 48


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=PANEL_SIZE, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def decades(natural_logs: ArrayLike) -> Floats:
    """Base-10 logs. Probabilities are drawn as these, since they may be too small for a float."""
    return np.asarray(natural_logs, dtype=np.float64) / math.log(10)


def label_decades(ax: Axes, label: str) -> None:
    """Mark a y axis that holds base-10 logs, reaching at least two whole decades."""
    low, high = ax.get_ylim()
    if math.floor(high) <= math.ceil(low):
        ax.set_ylim(math.floor(low), math.ceil(high))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda power, _: f"$10^{{{power:z.0f}}}$"))
    ax.set_ylabel(label)
    ax.grid(axis="y", alpha=0.25)


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name rows 0, 1, ... from the top."""
    ax.set_yticks(range(len(labels)), [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)


def literal(text: str) -> str:
    """A user's text, kept from being read as mathematics or breaking an SVG file."""
    text = printable(text)
    text = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."
    return text.replace("$", r"\$")
