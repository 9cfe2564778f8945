"""Pictures of results. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from rareevent.extras import require_extra

require_extra("plot", "matplotlib")

from rareevent.plot.choice import overview
from rareevent.plot.comparisons import estimates, variance_ratios, watermark_potential
from rareevent.plot.distributions import exceedance, histogram
from rareevent.plot.reliability import failure_modes, importance
from rareevent.plot.sampling import hitting_time, levels, overlap, paths, traces

__all__ = [
    "estimates",
    "exceedance",
    "failure_modes",
    "histogram",
    "hitting_time",
    "importance",
    "levels",
    "overlap",
    "overview",
    "paths",
    "traces",
    "variance_ratios",
    "watermark_potential",
]
