"""Intervals for the studies' tables, from resampling whole prompts."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def ratio_text(numerators: ArrayLike, denominators: ArrayLike, seed: int) -> str:
    """The ratio of two sums over prompts, with its 95% percentile interval."""

    def ratio(above: Any, below: Any, axis: int = -1) -> Any:
        return np.sum(above, axis) / np.sum(below, axis)

    pair = np.asarray(numerators), np.asarray(denominators)
    if len(pair[0]) < 2:
        return f"{ratio(*pair):.3g}"
    result = stats.bootstrap(pair, ratio, paired=True, method="percentile", rng=seed)
    low, high = result.confidence_interval
    return f"{ratio(*pair):.3g} ({low:.3g} to {high:.3g})"
