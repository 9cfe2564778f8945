"""Pictures of results. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from rareevent.extras import require_extra

require_extra("plot", "matplotlib")

from rareevent.plot.choice import overview
from rareevent.plot.comparisons import estimates, variance_ratios, watermark_potential
from rareevent.plot.distributions import exceedance, fragility, histogram
from rareevent.plot.reliability import design_point, failure_modes, importance, sensitivities
from rareevent.plot.sampling import hitting_time, levels, overlap, paths, rate_curve, traces

__all__ = [
    "design_point",
    "estimates",
    "exceedance",
    "failure_modes",
    "fragility",
    "histogram",
    "hitting_time",
    "importance",
    "levels",
    "overlap",
    "overview",
    "paths",
    "rate_curve",
    "sensitivities",
    "traces",
    "variance_ratios",
    "watermark_potential",
]
