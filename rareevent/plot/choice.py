"""The pictures that suit each kind of result."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from rareevent.markov.rates.result import RateEstimate
from rareevent.markov.result import HittingEstimate
from rareevent.plot.canvas import PANEL_SIZE, literal
from rareevent.plot.comparisons import estimates, variance_ratios, watermark_potential
from rareevent.plot.distributions import exceedance, fragility, histogram
from rareevent.plot.reliability import design_point, failure_modes, importance, sensitivities
from rareevent.plot.sampling import hitting_time, levels, overlap, paths, rate_curve, traces
from rareevent.simulation.result import SimulationEstimate
from rareevent.static.named.approximation import Approximation
from rareevent.static.named.splitting import SplittingEstimate
from rareevent.static.readings.reweighting import FragilityCurve
from rareevent.static.readings.sensitivities import Sensitivities
from rareevent.static.result import ProbabilityEstimate
from rareevent.stats.estimate import Estimate
from rareevent.stats.histogram import Histogram

Picture = Callable[..., Any]

_MOST_PANELS = 12


def overview(results: Any) -> Figure:
    """One figure with the pictures that suit a result, or a dict of labelled results."""
    labelled = results if isinstance(results, Mapping) else {"": results}
    panels = [
        (label, partial(picture, result))
        for label, result in labelled.items()
        for picture in _pictures(result)
    ][:_MOST_PANELS]
    if not panels:
        if not all(isinstance(result, Estimate) for result in labelled.values()):
            raise TypeError(f"there is no picture for a {type(results).__name__}")
        panels = [("", partial(estimates, labelled))]
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    size = (0.85 * PANEL_SIZE[0] * columns + 1, PANEL_SIZE[1] * rows)
    figure = plt.figure(figsize=size, layout="constrained")
    for place, (label, draw) in enumerate(panels, 1):
        draw(ax=figure.add_subplot(rows, columns, place)).set_title(literal(label))
    return figure


def _pictures(result: Any) -> list[Picture]:
    match result:
        case ProbabilityEstimate() if result.modes:
            return [exceedance, failure_modes, importance]
        case HittingEstimate() if result.paths:
            return [paths, hitting_time]
        case HittingEstimate() if len(result.hitting_time.steps):
            return [hitting_time]
        case Approximation():
            return [design_point]
        case Sensitivities():
            return [sensitivities]
        case FragilityCurve():
            return [fragility]
        case RateEstimate() if len(result.curve.levels):
            return [rate_curve]
        case SimulationEstimate() if result.value:
            return [exceedance]
        case SplittingEstimate():
            return [levels]
        case Estimate():
            return []
    # Results of rareevent.lm are known by their fields, since importing them needs torch.
    by_field: dict[str, Picture] = {
        "overlap": overlap,
        "traces": traces,
        "green_paths": watermark_potential,
        "variance_ratios": variance_ratios,
    }
    pictures = [picture for field, picture in by_field.items() if len(getattr(result, field, ()))]
    if hasattr(result, "estimates") and hasattr(result, "work"):
        pictures.append(variance_ratios)
    return [histogram, *pictures] if isinstance(result, Histogram) else pictures
