"""The law of a score, on a log scale."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from rareevent.plot.canvas import ACCENT, MAIN, MUTED, axes, decades, label_decades, literal
from rareevent.static.readings.reweighting import FragilityCurve
from rareevent.stats.exceedance_curve import ExceedanceCurve
from rareevent.stats.exceedance_estimate import ExceedanceEstimate
from rareevent.stats.histogram import Histogram


def exceedance(
    result: ExceedanceEstimate, levels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """The probability of reaching each level of the score, with its pointwise 95% band."""
    ax = _draw_curve(result.exceedance_curve(levels), ax)
    label = f"threshold: {result.value_text()}"
    ax.plot(result.threshold, decades(result.log_value), "o", color=ACCENT, label=label)
    ax.set_xlabel("level")
    label_decades(ax, f"P(score {'≥' if result.tail == 'upper' else '≤'} level)")
    ax.legend(frameon=False)
    return ax


def fragility(curve: FragilityCurve, *, ax: Axes | None = None) -> Axes:
    """The probability given each value of one input, with its pointwise 95% band."""
    ax = _draw_curve(curve, ax)
    ax.set_xlabel(literal(curve.name))
    label_decades(ax, "probability, given this value")
    ax.legend(frameon=False)
    return ax


def _draw_curve(curve: ExceedanceCurve, ax: Axes | None) -> Axes:
    ax = axes(ax)
    values, limits = decades(curve.log_probabilities), decades(curve.log_confidence_intervals())
    trusted = np.where(curve.reliable, 1.0, np.nan)
    if not curve.reliable.all():
        ax.plot(curve.levels, values, ":", color=MUTED, label="unreliable")
    ax.plot(curve.levels, values * trusted, color=MAIN, label="estimate")
    band = limits.T * trusted
    ax.fill_between(curve.levels, *band, color=MAIN, alpha=0.25, linewidth=0, label="95% band")
    return ax


def histogram(result: Histogram, *, ax: Axes | None = None) -> Axes:
    """Each bin's probability with its 95% interval. An unobserved bin shows its upper bound."""
    ax, edges = axes(ax), result.edges
    centres = (edges[:-1] + edges[1:]) / 2
    values = decades(result.log_probabilities)
    low, high = decades(result.log_confidence_intervals()).T
    trusted, seen = result.reliable_bins & result.observed, np.isfinite(values)
    floor = np.concatenate([values[seen], high[np.isfinite(high)], [0.0]]).min() - 1
    heights = np.where(seen, values, floor)
    ax.stairs(heights, edges, baseline=floor, fill=True, color=MAIN, alpha=0.15)
    for rows, colour, label in (
        (trusted, MAIN, "95% interval"),
        (seen & ~trusted, MUTED, "unreliable"),
    ):
        if rows.any():
            ax.vlines(
                centres[rows], np.maximum(low[rows], floor), high[rows], color=colour, label=label
            )
            ax.plot(centres[rows], values[rows], "o", markersize=3.5, color=colour)
    if not seen.all():
        ax.plot(centres[~seen], high[~seen], "v", color=MUTED, label="unobserved: upper bound")
    ax.set(xlabel="score", ylim=(floor, None))
    label_decades(ax, "probability of the bin")
    ax.legend(frameon=False)
    return ax
