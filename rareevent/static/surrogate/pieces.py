"""Where a response is the largest or the least of several smooth ones, and so has kinks."""

import numpy as np
from scipy import optimize

from rareevent.arrays import Floats, Ints

_SOFTNESS = (0.2, 0.03)  # of the maximum, in the response's spread, as the fit goes on
_SPARSITY = 0.2  # the cost of a unit of slope, in residuals
_STEPS = 40


def piece_of(planes: Floats, features: Floats) -> Ints:
    """The highest of the planes at each point. A plane's last number is its height at 0."""
    return (features @ planes[:, :-1].T + planes[:, -1]).argmax(axis=1)


def first_planes(features: Floats, heights: Floats, count: int) -> Floats:
    """Shallow planes that lean toward high points, as far apart in direction as can be."""
    high = features[heights >= np.quantile(heights, 0.3)] - features.mean(axis=0) / 2
    directions = high / (np.linalg.norm(high, axis=1, keepdims=True) + 1e-9)
    chosen = [directions[(directions @ directions.mean(axis=0)).argmax()]]
    while len(chosen) < count:
        chosen.append(directions[(directions @ np.transpose(chosen)).max(axis=1).argmin()])
    return np.column_stack([0.3 * np.array(chosen), np.full(count, -1.0)])


def fit_planes(features: Floats, heights: Floats, start: Floats, is_warm: bool) -> Floats:
    """Planes whose maximum fits the standardised heights. Any with few points is dropped."""
    design = np.column_stack([features, np.ones(len(features))])
    heights = (heights - heights.mean()) / heights.std()

    def cost_and_gradient(numbers: Floats, softness: float) -> tuple[float, Floats]:
        planes = numbers.reshape(start.shape)
        levels = planes @ design.T
        top = levels.max(axis=0)
        shares = np.exp(((levels - top) / softness).clip(-50))
        totals = shares.sum(axis=0)
        residuals = top + softness * np.log(totals) - heights
        # Both terms grow only linearly: a few wild points matter little, and idle inputs get 0.
        losses, sizes = np.hypot(residuals, softness), np.hypot(planes, 0.01)
        gradient = shares * (residuals / losses / totals) @ design / len(design)
        price = _SPARSITY / len(design)
        cost = losses.mean() + price * sizes[:, :-1].sum()
        gradient[:, :-1] += price * (planes / sizes)[:, :-1]
        return cost, gradient.ravel()

    numbers = start.ravel()
    for softness in _SOFTNESS[is_warm:]:
        options = {"maxiter": _STEPS}
        numbers = optimize.minimize(
            cost_and_gradient, numbers, (softness,), "L-BFGS-B", jac=True, options=options
        ).x
    planes = numbers.reshape(start.shape)
    counts = np.bincount(piece_of(planes, features), minlength=len(planes))
    return planes[counts >= min(3, counts.max())]
