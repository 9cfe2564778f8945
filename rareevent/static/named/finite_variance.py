"""Whether importance weights have finite variance, decided from the distributions.

The second moment is the integral over the event of the inputs' density squared, divided by the
proposal's. Only its behaviour at infinity and at the edges of the supports matters.
"""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.marginals import Marginal
from rareevent.static.named.admissibility import Verdict, as_laws, check_admissible, reaches
from rareevent.static.named.conditioned import Conditioned
from rareevent.static.named.laws import Law, MeanAndCovariance
from rareevent.static.named.regions import Box, FiniteSet, HalfSpace, Region
from rareevent.static.named.supports import Support

# Parameters this close, relative to their size, are taken as equal: no float is the root of 1/2.
_ROUNDING = 1e-12
_MOST_HALF_LINES = 12  # deciding a quadratic form on an orthant takes time 2^d

_REASONS = {
    True: "the squared weights have a finite mean on the region",
    False: "the proposal's tail is too light, so the squared weights have an infinite mean",
    None: "no exact rule covers these distributions on this region",
}


def check_finite_variance(event: Region, inputs: Any, proposal: Any) -> Verdict:
    """Whether importance sampling of ``event`` is admissible and has finite variance.

    It decides finite spaces, Gaussians of any covariance, their mixtures in most cases, and
    independent normal, exponential, gamma, uniform, Laplace, logistic, Student and Pareto
    coordinates.
    """
    if not (admissible := check_admissible(event, inputs, proposal)):
        return admissible
    target, source = as_laws(inputs, proposal)
    if isinstance(source, Conditioned):  # on the event it is a multiple of its base
        source = source.base
    if isinstance(event, HalfSpace) and event.dimension == 1:
        edge = event.offset / event.normal[0]
        event = Box(edge, np.inf) if event.normal[0] > 0 else Box(-np.inf, edge)
    answer = True if isinstance(event, FiniteSet) else _decide(event, target, source)
    return Verdict(answer, _REASONS[answer])


def _decide(event: Region, target: Law, source: Law) -> bool | None:
    own, other = target.marginals(), source.marginals()
    if isinstance(event, Box) and own and other:
        return _coordinates_on_box(event, own, other, target.supports() or [])
    if (parts := target.gaussians()) and (mixture := source.gaussians()):
        # The square of a mixture lies between two multiples of the sum of its squared parts.
        return _all(_mixture_covers(event, part, mixture) for part in parts)
    if isinstance(event, HalfSpace) and own and other:
        return _coordinates_on_half_space(event, own, other, target.supports() or [])
    return None


def _all(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return False if False in found else None if None in found else True


def _coordinates_on_box(
    box: Box, own: list[Marginal], other: list[Marginal], supports: list[Support]
) -> bool | None:
    parts = list(map(Support.within, supports, box.low, box.high))
    if not all(parts):
        return True
    rows = zip(own, other, parts, strict=True)
    return _all(_converges(mine, theirs, end) for mine, theirs, part in rows for end in part.extent)


def _coordinates_on_half_space(
    event: HalfSpace, own: list[Marginal], other: list[Marginal], supports: list[Support]
) -> bool | None:
    if not reaches(event, supports):
        return True
    return _all(
        _end_on_half_space(event, own, other, supports, column, end)
        for column, support in enumerate(supports)
        for end in support.extent
    )


def _end_on_half_space(
    event: HalfSpace,
    own: list[Marginal],
    other: list[Marginal],
    supports: list[Support],
    column: int,
    end: float,
) -> bool | None:
    """Whether the integral converges as one coordinate nears one of its ends."""
    alone, slope = _converges(own[column], other[column], end), event.normal[column]
    if alone or slope == 0 or slope * end == math.inf:
        return alone
    others = [index for index in np.flatnonzero(event.normal).tolist() if index != column]
    ends = {index: supports[index].extent[int(event.normal[index] > 0)] for index in others}
    farthest = math.fsum(event.normal[index] * ends[index] for index in others)
    if math.isfinite(end):
        margin = farthest + slope * end - event.offset
        return alone if margin > 0 else True if margin < 0 else None
    if math.isfinite(farthest):
        return True
    # The event holds this end only along rays on which another coordinate runs off as well.
    rays = [(column, end), *(pair for pair in ends.items() if math.isinf(pair[1]))]
    rates = []
    for index, far in rays:
        growth = _integrand_growth(own[index], other[index], far)
        if growth is None or growth[0] != 0:
            return None
        rates.append(growth[1] / abs(event.normal[index]))
    steepest = rates[0] + max(rates[1:])
    return None if abs(steepest) <= _ROUNDING * abs(rates[0]) else bool(steepest < 0)


def _converges(own: Marginal, other: Marginal, end: float) -> bool | None:
    """Whether the one-dimensional integral converges towards ``end``."""
    if own.distribution is other.distribution or (own.family and own.family == other.family):
        return True
    if math.isfinite(end) and own.is_discrete:
        return True
    growth = _integrand_growth(own, other, end)
    if growth is None:
        return None
    return bool(growth[2] > -1) if math.isfinite(end) else tuple(growth) < (0, 0, -1)


def _integrand_growth(own: Marginal, other: Marginal, end: float) -> Floats | None:
    mine, theirs = _growth(own, end), _growth(other, end)
    if mine is None or theirs is None:
        return None
    doubled = 2 * np.array(mine)
    return np.where(np.isclose(doubled, theirs, rtol=_ROUNDING, atol=0), 0.0, doubled - theirs)


def _growth(marginal: Marginal, end: float) -> tuple[float, float, float] | None:
    """The log density near ``end``, as coefficients of t^2, t and log t, up to a bounded term.

    Towards an infinite end t is the size of the value; towards a finite one, the distance left.
    """
    name, given = marginal.family or ("", {})
    scale = given.get("scale", 1.0)
    if name in ("expon", "gamma", "erlang", "chi2"):
        power = (given["df"] / 2 if name == "chi2" else given.get("a", 1.0)) - 1
        if math.isfinite(end):
            return 0.0, 0.0, power * (end == marginal.support[0])
        return 0.0, -1 / (scale * (2 if name == "chi2" else 1)), power
    if name not in ("norm", "laplace", "logistic", "t", "cauchy", "pareto", "uniform"):
        return None
    if math.isfinite(end):
        return 0.0, 0.0, 0.0
    if name == "norm":
        return -0.5 / scale**2, math.copysign(1, end) * given["loc"] / scale**2, 0.0
    if name in ("laplace", "logistic"):
        return 0.0, -1 / scale, 0.0
    freedom = given.get("df", given.get("b", 1.0))
    return (0.0, 0.0, -freedom - 1) if math.isfinite(freedom) else None


def _mixture_covers(
    event: Region, part: MeanAndCovariance, mixture: list[MeanAndCovariance]
) -> bool | None:
    """One component suffices; where each fails, several may still cover the event between them."""
    forms = [_integrand_form(part, component) for component in mixture]
    if isinstance(event, Box) and event.dimension == 1:
        tails = [Box(0.0, np.inf)] * int(event.high[0] == np.inf)
        tails += [Box(-np.inf, 0.0)] * int(event.low[0] == -np.inf)
        return all(any(_form_converges(tail, *form) for form in forms) for tail in tails)
    answers = [_form_converges(event, *form) for form in forms]
    if any(answers) or len(forms) == 1:
        return any(answers) or answers[0]
    for direction in np.vstack([np.linalg.eigh(curvature)[1].T for curvature, _ in forms]):
        grows = all(direction @ curvature @ direction < -_ROUNDING for curvature, _ in forms)
        if grows and (_recedes(event, direction) or _recedes(event, -direction)):
            return False
    return None


def _integrand_form(own: MeanAndCovariance, other: MeanAndCovariance) -> tuple[Floats, Floats]:
    """The terms of ``exp(slope @ x - x @ curvature @ x / 2)``, cleared of rounding."""
    doubled, precision = 2 * np.linalg.inv(own[1]), np.linalg.inv(other[1])
    values, axes = np.linalg.eigh(doubled - precision)
    sizes = np.einsum("ij,ik,kj->j", axes, doubled, axes)
    values[np.abs(values) <= _ROUNDING * sizes] = 0.0
    pulls = doubled @ own[0], precision @ other[0]
    slope = np.where(np.isclose(*pulls, rtol=_ROUNDING, atol=0), 0.0, pulls[0] - pulls[1])
    return axes * values @ axes.T, slope


def _recedes(event: Region, direction: Floats) -> bool:
    """Whether the event extends without end in this direction."""
    if isinstance(event, Box):
        limits = np.where(direction > 0, event.high, event.low)
        return bool(np.isinf(limits[direction != 0]).all())
    return isinstance(event, HalfSpace) and bool(event.normal @ direction >= 0)


def _form_converges(event: Region, curvature: Floats, slope: Floats) -> bool | None:
    tolerance = 1e-14 * len(slope) * np.abs(curvature).max()
    if isinstance(event, Box):
        return _converges_on_box(event, curvature, slope, tolerance)
    assert isinstance(event, HalfSpace)
    values, axes = np.linalg.eigh(curvature)
    if values[0] > tolerance:
        return True
    # A half-space holds one side of every line, and a whole line of every plane.
    if values[0] < -tolerance or np.count_nonzero(values <= tolerance) > 1:
        return False
    inward = event.normal @ axes[:, 0] / np.linalg.norm(event.normal)
    return bool(inward * (slope @ axes[:, 0]) < -_ROUNDING * np.linalg.norm(slope))


def _converges_on_box(box: Box, curvature: Floats, slope: Floats, tolerance: float) -> bool | None:
    if (box.low == box.high).any():
        return True
    free = np.isinf(box.low) & np.isinf(box.high)
    half = np.isinf(box.low) ^ np.isinf(box.high)
    signs = np.where(np.isinf(box.high), 1.0, -1.0)[half]
    if free.any() and np.linalg.eigvalsh(curvature[np.ix_(free, free)])[0] <= tolerance:
        return False
    # Integrating out the free coordinates leaves a form on an orthant.
    coupling = curvature[np.ix_(free, half)]
    form = curvature[np.ix_(half, half)]
    form = form - coupling.T @ np.linalg.solve(curvature[np.ix_(free, free)], coupling)
    form = form * np.outer(signs, signs)
    if not half.any() or np.linalg.eigvalsh(form)[0] > tolerance:
        return True
    if box.dimension == 1 and form[0, 0] == 0:
        return bool(signs[0] * slope[0] < 0)
    return _positive_on_orthant(form, tolerance) if len(form) <= _MOST_HALF_LINES else None


def _positive_on_orthant(form: Floats, tolerance: float) -> bool | None:
    """Kaplan's (2000) test: a minimum on the orthant is a positive eigenvector of some face."""
    least = math.inf
    for size in range(1, len(form) + 1):
        for face in combinations(range(len(form)), size):
            values, axes = np.linalg.eigh(form[np.ix_(face, face)])
            one_signed = (axes >= 0).all(axis=0) | (axes <= 0).all(axis=0)
            least = min(least, values[one_signed].min(initial=math.inf))
    return None if abs(least) <= tolerance else bool(least > 0)
