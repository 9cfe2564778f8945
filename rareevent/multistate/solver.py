"""Newton's method for the MBAR equations, from a cold start.

The equations say that each state's shares of the samples add up to its count. They are the
gradient of a convex function of the log normalizers, whose Hessian is the Laplacian of the graph
of shared samples. Far from the solution that function is nearly piecewise linear, so a cold start
flattens the densities until all states overlap and then sharpens them step by step. Most of this
happens on a small subsample, leaving two or three passes over the whole.
"""

from dataclasses import dataclass, replace

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.multistate.mixture import Mixture
from rareevent.multistate.states import States

_FINAL_STEP = 1e-4  # the error left after a Newton step is at most about half its square
_ROUGH_STEP = 0.5
_SAFE_STEP = 1.5  # curvature changes too little over such a step for it to go uphill
_ROUNDING = 1e-13
_CHEAP_PASS = 2**22  # up to this many entries, the overlap is taken again at the final step
_THINNING = 24
_FEWEST_PER_STATE = 64
_WIDEST_SPREAD = 1e15  # anything further down is as good as -inf
_SHARPENING = 4.0
_IN_PLAY = 0.01  # if every state starts with this much of its count, flattening is seldom needed


@dataclass(frozen=True)
class Solution:
    mixture: Mixture  # its base is the log normalizers, up to a constant
    gram: Floats  # from the last pass, which is within one tiny step of the solution
    converged: bool

    @property
    def totals(self) -> Floats:
        """Each state's shares of the samples: nearly its count, and consistent with ``gram``."""
        return np.maximum(self.gram.sum(axis=1), 1e-100)


def solve(states: States, rows: Ints, counts: Floats, max_iterations: int) -> Solution:
    """The log normalizers of the sampled ``rows``, whatever the order of the samples."""
    mixture = Mixture(states, rows, counts, np.zeros(len(rows)))
    solution = _solve(mixture, _FINAL_STEP, max_iterations)
    if len(rows) * states.shape[1] > _CHEAP_PASS:
        return solution
    return replace(solution, gram=solution.mixture.gram())


def newton(
    mixture: Mixture,
    max_iterations: int,
    tolerance: float = _FINAL_STEP,
    sketch: Mixture | None = None,
) -> Solution:
    """Iterate from the mixture's base. ``sketch``, a subsample, adds a third-order correction."""
    counts = mixture.counts
    residual, radius = np.zeros(len(counts)), 8.0
    gram = mixture.gram()
    converged = False
    for _ in range(max_iterations):
        excess = gram.sum(axis=1) - counts
        step = solve_laplacian(gram, counts, excess)
        imbalance = np.abs(excess / counts).max()
        if imbalance < _ROUNDING:
            converged = True
            break
        if np.ptp(step) > radius:
            # This much damping keeps every entry of the step within half the radius.
            step = solve_laplacian(gram, counts, excess, 2 * imbalance / radius)
        else:
            if sketch is not None and tolerance / 100 < np.ptp(step) < _SAFE_STEP:
                step = _bend(replace(sketch, base=mixture.base + residual), gram, counts, step)
            if np.ptp(step) < tolerance:
                residual, converged = residual + step, True
                break
        trial = mixture.gram(residual + step)
        if np.ptp(step) > _SAFE_STEP and (trial.sum(axis=1) - counts) @ step < 0:
            radius = max(np.ptp(step) / 2, _SAFE_STEP)  # it passed the lowest point on its line
            continue
        residual, gram, radius = residual + step, trial, max(radius, 3 * np.ptp(step))
    base = mixture.base + residual / mixture.sharpness
    return Solution(replace(mixture, base=base), gram, converged)


def solve_laplacian(gram: Floats, counts: Floats, right: Floats, damping: float = 0.0) -> Floats:
    """Invert the Hessian on vectors that sum to zero. States with no overlap get huge entries."""
    hessian = _laplacian(gram) + np.diag(counts * (damping + _ROUNDING))
    return np.linalg.solve(hessian + np.outer(counts, counts / counts.sum()), right)


def _laplacian(gram: Floats) -> Floats:
    # Built from the off-diagonal entries alone, so that a tiny overlap is not lost to rounding.
    links = gram - np.diag(np.diag(gram))
    return np.diag(links.sum(axis=1)) - links


def _bend(sketch: Mixture, gram: Floats, counts: Floats, step: Floats) -> Floats:
    """Correct a Newton step by the curvature that the subsample meets along it."""
    before, after = sketch.gram(), sketch.gram(step)
    missed = after.sum(axis=1) - before.sum(axis=1) + _laplacian(before) @ step
    correction = solve_laplacian(gram, counts, missed * (counts.sum() / sketch.counts.sum()))
    return step + correction if np.ptp(correction) < np.ptp(step) / 10 else step


def _solve(mixture: Mixture, tolerance: float, max_iterations: int) -> Solution:
    samples = mixture.states.shape[1]
    if samples // _THINNING >= _FEWEST_PER_STATE * len(mixture.rows):
        sketch = _subsample(mixture)
        rough = _solve(sketch, _ROUGH_STEP / 10, min(max_iterations, 30))
        # A subsample can lack the few samples that link two states, and then misleads.
        if rough.converged:
            start = replace(mixture, base=rough.mixture.base)
            solution = newton(start, min(max_iterations, 30), tolerance, sketch)
            if solution.converged:
                return solution
    return _sharpen(mixture, tolerance, max_iterations)


def _subsample(mixture: Mixture) -> Mixture:
    """One sample from each stretch: even in sorted samples, and blind to any period."""
    samples = mixture.states.shape[1]
    size = samples // _THINNING
    columns = np.arange(size) * _THINNING + np.random.default_rng(0).integers(_THINNING, size=size)
    counts = mixture.counts * (size / samples)
    return replace(mixture, states=mixture.states.take(columns), counts=counts)


def _sharpen(mixture: Mixture, tolerance: float, max_iterations: int) -> Solution:
    base, spread = _peaks_and_spread(mixture)
    sharpness = _SHARPENING / max(spread, _SHARPENING)
    mixture = replace(mixture, base=base)
    if sharpness < 1 and (mixture.gram().sum(axis=1) > _IN_PLAY * mixture.counts).all():
        solution = newton(mixture, min(max_iterations, 30), tolerance)
        if solution.converged:
            return solution
    while sharpness < 1:
        flattened = replace(mixture, sharpness=sharpness)
        stage = newton(flattened, min(max_iterations, 20), _ROUGH_STEP)
        mixture = replace(mixture, base=stage.mixture.base)
        sharpness *= _SHARPENING
    return newton(mixture, max_iterations, tolerance)


def _peaks_and_spread(mixture: Mixture) -> tuple[Floats, float]:
    """Each state's largest log density, and how far the others typically lie below it."""
    peaks, spread = np.zeros(len(mixture.rows)), 0.0
    for position, state in enumerate(mixture.rows):
        row = mixture.states.row(state)
        row = row[np.isfinite(row)]
        if len(row):
            peaks[position] = row.max()
            depths = peaks[position] - row[row > peaks[position] - _WIDEST_SPREAD]
            spread = max(spread, float(depths.mean()) if len(depths) else 0.0)
    return peaks, spread
