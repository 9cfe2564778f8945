"""A checked claim, with what its picture needs."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

# A true claim fails one such comparison about once in 16,000 seeds.
LARGEST_Z = 4.0


@dataclass(frozen=True, kw_only=True)
class Claim:
    statement: str
    finding: str
    holds: bool
    x_label: str
    y_label: str
    x: ArrayLike
    exact: dict[str, ArrayLike] = field(default_factory=dict)  # drawn as lines
    measured: dict[str, ArrayLike] = field(default_factory=dict)  # drawn as points
    error: ArrayLike | None = None  # the standard error of each point
    log_x: bool = False
    log_y: bool = False


def z_score(samples: ArrayLike, expected: float) -> float:
    """How many standard errors the mean of the samples lies from ``expected``."""
    values = np.asarray(samples, dtype=np.float64)
    error = values.std(ddof=1) / np.sqrt(len(values))
    return abs(float(values.mean()) - expected) / max(float(error), 1e-12 * abs(expected), 1e-300)
