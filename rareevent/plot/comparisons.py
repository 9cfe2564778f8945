"""Estimates side by side, and what a potential gains."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from rareevent.plot.canvas import ACCENT, MAIN, MUTED, axes, label_rows
from rareevent.stats.estimate import Estimate

if TYPE_CHECKING:
    from rareevent.lm import WatermarkGrid

_MOST_ROWS = 30


def estimates(results: Mapping[str, Estimate], *, ax: Axes | None = None) -> Axes:
    """Labelled estimates with their 95% intervals: the first 30. Unreliable ones are grey."""
    ax, shown = axes(ax), dict(list(results.items())[:_MOST_ROWS])
    for row, estimate in enumerate(shown.values()):
        colour = MAIN if estimate.reliable else MUTED
        ax.plot(estimate.confidence_interval(), [row, row], color=colour)
        ax.plot(estimate.value, row, "o", color=colour)
    if all(each.quantity != "real" and each.value > 0 for each in shown.values()):
        ax.set_xscale("log")
    label_rows(ax, list(shown))
    ax.set_xlabel("estimate and 95% interval")
    return ax


def variance_ratios(results: Any, *, ax: Axes | None = None) -> Axes:
    """Variances over that of the baseline; below 1 is a gain.

    ``results`` is from ``lm.expectation``, ``lm.compare_estimators`` or ``lm.path_sampling``, or
    is a dict of ratios. Where a row has several (prompts or bins), the large dot is their median.
    """
    ax, ratios = axes(ax), dict(list(_ratios(results).items())[:_MOST_ROWS])
    for row, values in enumerate(ratios.values()):
        values = np.atleast_1d(values)
        values = values[np.isfinite(values) & (values > 0)]
        if len(values):
            ax.plot(values, np.full(len(values), row), "|", color=MAIN, alpha=0.4)
            ax.plot(np.median(values), row, "o", color=MAIN)
    ax.axvline(1, color=MUTED, linestyle="--")
    ax.set(xscale="log", xlabel="variance over the baseline's")
    low, high = ax.get_xlim()
    ax.set_xlim(min(low, 0.45), max(high, 1.2))
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1e3 else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    label_rows(ax, list(ratios))
    return ax


def _ratios(results: Any) -> Mapping[str, Any]:
    if isinstance(results, Mapping):
        return results
    if hasattr(results, "variance_ratios"):
        return results.variance_ratios
    if isinstance(getattr(results, "estimates", None), dict):
        return {name: results.variance_ratio(name) for name in results.estimates}
    estimates: list[Any] = [results] if isinstance(results, Estimate) else results
    return {
        each.name: [part.variance_ratio for part in each.per_prompt or [each]] for each in estimates
    }


def watermark_potential(
    grid: "WatermarkGrid",
    length: int | None = None,
    threshold: float | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The binomial potential of ``lm.watermark_grid``, under sampled paths of the green count.

    By default it is that of the longest length and the first threshold.
    """
    length = max(grid.lengths) if length is None else length
    threshold = grid.thresholds[0] if threshold is None else threshold
    ax, potential = axes(ax), grid.potential(length, threshold)
    positions = np.arange(length + 1)
    reachable = np.where(positions[None, :] <= positions[:, None], potential, np.nan)
    image = ax.imshow(reachable.T, origin="lower", aspect="auto", cmap="Blues", vmin=0, vmax=1.8)
    bar = ax.figure.colorbar(image, ax=ax, label=f"forecast of P(z ≥ {threshold:g})")
    bar.ax.set_ylim(0, 1)
    needed = grid.green_needed[grid.thresholds.index(threshold)]
    lines = {}
    for counts, end in zip(grid.green_paths, np.minimum(grid.path_lengths, length), strict=True):
        label, colour = ("detected", ACCENT) if counts[end] >= needed[end] else ("missed", "black")
        [lines[label]] = ax.plot(counts[: end + 1], color=colour, linewidth=0.8, alpha=0.6)
    ax.set(xlabel="tokens generated", ylabel="green tokens")
    ax.legend(lines.values(), lines.keys(), frameon=False, loc="upper left")
    return ax
