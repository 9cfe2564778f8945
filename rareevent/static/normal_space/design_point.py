"""The point of a boundary that is nearest the origin, by sequential quadratic programming."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.normal_space.normal_problem import NormalProblem

Margins = Callable[
    [Floats], Floats
]  # of points (n, d); 0 on the boundary, and NaN for a failed run
Gradient = Callable[[Floats, float], Floats]  # from a point and its margin

FINE_STEP = 1e-5
_LONGEST_MOVE = 6.0
_FARTHEST = 37.5  # no float holds the probability beyond
_TRIALS = 8
_MOST_SHARPENED, _SHARPENING_ITERATIONS = 4, 12


@dataclass(frozen=True)
class Search:
    """Where a search ended. ``trouble`` says why it did not converge, and is empty if it did."""

    point: Floats
    gradient: Floats
    trouble: str = ""


def forward_gradient(margins: Margins, step: float, point: Floats, margin: float) -> Floats:
    return (margins(point + step * np.eye(len(point))) - margin) / step


def sharpened(problem: NormalProblem, points: Floats) -> Floats:
    """Hits moved onto their design points, from the first on, while the calls left allow."""
    points = points.copy()

    def margins(trials: Floats) -> Floats:
        return problem.scores(trials, built=True) - problem.threshold

    gradient = partial(forward_gradient, margins, FINE_STEP)
    for row, start in enumerate(points):
        calls = problem.remaining - 1
        iterations = min(calls // (len(start) + _TRIALS), _SHARPENING_ITERATIONS)
        if iterations < 4 or problem.step_edges or row >= _MOST_SHARPENED or not start.any():
            break
        with np.errstate(all="ignore"):
            search = search_design_point(margins, gradient, start, 1e-3, iterations)
        if search.trouble:
            break  # the score is flat, kinked or noisy, and will be so at the other modes
        is_nearer = search.point @ search.point < 1.01 * start @ start
        if is_nearer and np.linalg.norm(points - search.point, axis=1).argmin() == row:
            points[row] = search.point
    return points


def search_design_point(
    margins: Margins, gradient_at: Gradient, start: Floats, tolerance: float, iterations: int
) -> Search:
    """The first step is that of Rackwitz and Fiessler, and later ones learn the curvature."""
    point, margin = start, float(margins(start[None])[0])
    hessian, move = np.eye(len(start)), np.zeros(len(start))
    gradient, multiplier = np.zeros(len(start)), 0.0
    if not math.isfinite(margin):
        return Search(point, gradient, "the score is not finite at the start")
    for _ in range(iterations):
        before, gradient = gradient, gradient_at(point, margin)
        slope = float(np.linalg.norm(gradient))
        if not 0 < slope < math.inf:
            return Search(point, gradient, "the score has no slope there, or none that is finite")
        # Far from the boundary, the score's own scale would pass for curvature.
        if move.any() and abs(margin) < 0.5 * slope:
            hessian = _updated(hessian, move, move + multiplier * (gradient - before))
        to_origin, along = np.linalg.solve(hessian, np.column_stack([point, gradient])).T
        multiplier = (margin - gradient @ to_origin) / (gradient @ along)
        direction = -to_origin - multiplier * along
        aside = point - (point @ gradient) * gradient / slope**2
        if max(abs(margin) / slope, float(np.linalg.norm(aside))) < tolerance:
            return Search(point + direction, gradient)
        penalty = 2 * max(abs(multiplier), float(np.linalg.norm(point)) / slope)
        found = _line_search(margins, point, margin, gradient, direction, penalty)
        if found is None:
            return Search(point, gradient, "no step leads nearer, as at a kink or in noise")
        move, (point, margin) = found[0] - point, found
        if np.linalg.norm(point) > _FARTHEST:
            return Search(point, gradient, "the threshold is not reached within 37 deviations")
    return Search(point, gradient, f"it did not settle in {iterations} iterations")


def _updated(hessian: Floats, move: Floats, change: Floats) -> Floats:
    """The update of BFGS, with Powell's damping to keep it positive definite."""
    expected = hessian @ move
    if move @ change < 0.2 * (move @ expected):
        share = 0.8 * (move @ expected) / (move @ (expected - change))
        change = share * change + (1 - share) * expected
    gained = np.outer(change, change) / (move @ change)
    return hessian + gained - np.outer(expected, expected) / (move @ expected)


def _line_search(
    margins: Margins,
    point: Floats,
    margin: float,
    gradient: Floats,
    direction: Floats,
    penalty: float,
) -> tuple[Floats, float] | None:
    """A point that is nearer the origin or the boundary, with its margin."""
    merit = point @ point / 2 + penalty * abs(margin)
    length = min(1.0, _LONGEST_MOVE / float(np.linalg.norm(direction)))
    trial = point + length * direction
    for attempt in range(_TRIALS):
        found = float(margins(trial[None])[0])
        if trial @ trial / 2 + penalty * abs(found) < merit:
            return trial, found
        correction = found * gradient / (gradient @ gradient)
        # A good step along a curved boundary leaves it a little, so it is first led back.
        if attempt == 0 and np.linalg.norm(correction) < 0.5 * length * np.linalg.norm(direction):
            trial = trial - correction
        else:
            length *= 0.4
            trial = point + length * direction
    return None
