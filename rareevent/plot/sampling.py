"""How a run got there: levels, paths, chains and overlap."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from rareevent.markov.rates.result import RateEstimate
from rareevent.markov.result import HittingEstimate
from rareevent.plot.canvas import ACCENT, MAIN, MUTED, axes, decades, label_decades
from rareevent.static.named.splitting import SplittingEstimate

_MOST_LINES = 30


def levels(result: SplittingEstimate, *, ax: Axes | None = None) -> Axes:
    """The probability of each level of a splitting run."""
    ax, reached = axes(ax), decades(result.log_normalizers[1:])
    ax.plot(result.levels[: len(reached)], reached[: len(result.levels)], "o-", color=MAIN)
    ax.set_xlabel("level")
    label_decades(ax, "P(score ≥ level)")
    return ax


def paths(
    result: HittingEstimate,
    score: Callable[[Any], float] | None = None,
    *,
    levels: ArrayLike = (),
    ax: Axes | None = None,
) -> Axes:
    """Sample paths that reach the target, over horizontal ``levels``.

    A path is drawn as its ``score``; without one, as each coordinate of the state.
    """
    if not result.paths:
        raise ValueError("the result holds no paths; run hitting_probability with paths=20")
    ax = axes(ax)
    for index, path in enumerate(result.paths[:_MOST_LINES]):
        heights = path if score is None else np.array([score(state) for state in path])
        lines = heights.reshape(len(heights), -1).T
        for coordinate, line in enumerate(lines):
            first = index == 0
            colour = MAIN if len(lines) == 1 else f"C{coordinate}"
            label = f"x[{coordinate}]" if first else None
            ax.plot(line, color=colour, alpha=1 if first else 0.3, linewidth=1, label=label)
            ax.plot(len(line) - 1, line[-1], "o", markersize=3, color=ACCENT)
    for level in np.atleast_1d(levels):
        ax.axhline(level, color=MUTED, linestyle=":", linewidth=1)
    if 1 < len(lines) <= 10:
        ax.legend(frameon=False)
    ax.set(xlabel="step", ylabel="state" if score is None else "score")
    return ax


def hitting_time(result: HittingEstimate, *, ax: Axes | None = None) -> Axes:
    """The share of the hits that have happened by each step, or time on the clock."""
    ax, time = axes(ax), result.hitting_time
    ax.step(time.steps, np.cumsum(time.probabilities), where="post", color=MAIN)
    unit = "time" if time.by_clock else "steps"
    ax.set(xlabel=f"{unit} to the target", ylabel="share of the hits", ylim=(0, 1.02))
    return ax


def rate_curve(result: RateEstimate, *, ax: Axes | None = None) -> Axes:
    """A mean hitting time or a stationary probability by threshold, with its 95% band."""
    ax, curve = axes(ax), result.curve
    lower = np.maximum(curve.lower, curve.values / 100)
    ax.fill_between(curve.levels, np.log10(lower), np.log10(curve.upper), color=MAIN, alpha=0.2)
    ax.plot(curve.levels, np.log10(curve.values), "o-", color=MAIN, markersize=3)
    ax.set_xlabel("threshold")
    label_decades(ax, result.measure)
    return ax


def overlap(result: Any, *, ax: Axes | None = None) -> Axes:
    """The overlap matrix of ``mbar`` or ``lm.path_sampling``. Neighbours want 0.03 or more."""
    ax, matrix = axes(ax), result.overlap
    image = ax.imshow(matrix, cmap="Blues", norm=PowerNorm(0.5, vmin=0))
    ax.figure.colorbar(image, ax=ax, label="overlap")
    ax.set(xlabel="state credited", ylabel="state sampled")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    return ax


def traces(chains: Any, *, ax: Axes | None = None) -> Axes:
    """Chains' values by step, from a (chains, steps) array or from ``lm.path_sampling``."""
    ax = axes(ax)
    ax.set(xlabel="step", ylabel="score")
    if not hasattr(chains, "traces"):
        ax.plot(np.atleast_2d(chains)[:_MOST_LINES].T, linewidth=0.7, alpha=0.7)
        return ax
    sampled = [rung for rung in np.argsort(chains.tilts) if chains.traces[rung] is not None]
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(sampled)))
    for rung, colour in zip(sampled, colours, strict=True):
        first, *_ = ax.plot(chains.traces[rung][:4].T, color=colour, linewidth=0.7, alpha=0.8)
        first.set_label(f"{chains.tilts[rung]:.3g}{'' if chains.kept[rung] else ' (dropped)'}")
    ax.legend(title="tilt", frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
