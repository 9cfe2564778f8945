"""How a static event comes about."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from rareevent.plot.canvas import ACCENT, MAIN, MUTED, axes, label_rows, literal
from rareevent.smc.resampling import resample
from rareevent.static.named.approximation import Approximation
from rareevent.static.readings.sensitivities import Sensitivities
from rareevent.static.result import ProbabilityEstimate

_POINTS = 1_500
_NAMED_MODES = 8


def importance(result: ProbabilityEstimate, *, most: int = 15, ax: Axes | None = None) -> Axes:
    """The ``most`` important inputs' shares, with 95% intervals."""
    names = _leading_inputs(result)[:most]
    ax, rows = axes(ax), range(len(names))
    shares = [result.importance[name] for name in names]
    ax.barh(rows, [share.value for share in shares], color=MAIN, alpha=0.7)
    limits = np.clip([share.confidence_interval() for share in shares], 0, 1)
    ax.hlines(rows, *limits.T, color="black")
    label_rows(ax, names)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("importance")
    return ax


def design_point(result: Approximation, *, most: int = 15, ax: Axes | None = None) -> Axes:
    """The importance factors of FORM or SORM, each with its input's value at the design point."""
    values = dict(zip(result.names, result.design_point, strict=True))
    ax, names = axes(ax), sorted(result.names, key=lambda name: -result.importance[name])[:most]
    ax.barh(range(len(names)), [result.importance[name] for name in names], color=MAIN, alpha=0.7)
    label_rows(ax, [f"{name} = {values[name]:.4g}" for name in names])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"importance factor by {result.method}")
    return ax


def sensitivities(result: Sensitivities, *, most: int = 15, ax: Axes | None = None) -> Axes:
    """The ``most`` telling elasticities, with 95% intervals. Unreliable ones are grey."""
    ax, rows = axes(ax), sorted(result, key=lambda row: -abs(row.elasticity.value))[:most]
    for place, row in enumerate(rows):
        elasticity = row.elasticity
        colour = MUTED if not elasticity.reliable else ACCENT if elasticity.value > 0 else MAIN
        ax.barh(place, elasticity.value, color=colour, alpha=0.7)
        if elasticity.reliable:
            ax.hlines(place, *elasticity.confidence_interval(), color="black")
    label_rows(ax, [f"{row.input}: {row.parameter}" for row in rows])
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel("% change in the probability, for 1% more of the parameter")
    return ax


def failure_modes(
    result: ProbabilityEstimate, inputs: tuple[str, str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Samples of the event by mode, each with a star at its most likely point.

    They are drawn against two named ``inputs``, by default the most important. A lone input is
    drawn against the score.
    """
    names = list(inputs or _leading_inputs(result)[:2])
    if unknown := set(names) - set(result.names):
        raise ValueError(f"there is no input named {unknown.pop()!r}")
    ax, samples = axes(ax), result.samples
    columns = [result.names.index(name) for name in names]
    shown = resample(samples.weights, _POINTS, np.random.default_rng(0))
    points = np.column_stack([samples.points[shown][:, columns], samples.scores[shown]])
    for index, mode in enumerate(result.modes):
        named = index < _NAMED_MODES
        colour = f"C{index}" if named else MUTED
        label = f"mode {index + 1}: {mode.share.value:.1%}" if named else None
        members = points[samples.modes[shown] == index]
        ax.plot(members[:, 0], members[:, 1], ".", markersize=3, alpha=0.4, color=colour)
        across, up, *_ = *mode.point[columns], result.threshold
        ax.plot(across, up, "*", markersize=14, color=colour, markeredgecolor="black", label=label)
    labels = [*map(literal, names), "score"]
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def _leading_inputs(result: ProbabilityEstimate) -> list[str]:
    if not result.modes:
        raise ValueError(
            f"the run saw no sample of the event, so there is nothing to draw: {result}"
        )
    return sorted(result.importance, key=lambda name: -result.importance[name].value)
