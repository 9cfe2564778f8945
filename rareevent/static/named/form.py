"""FORM and SORM: the probability of a plane or a paraboloid that touches the boundary."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy import special, stats

from rareevent.arguments import as_count, as_number, as_positive, check_callable, check_choice
from rareevent.arrays import Floats
from rareevent.runtime.evaluations import Evaluations
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.static.calls.evaluator import Evaluator, Function
from rareevent.static.calls.identity import compare_stored_calls
from rareevent.static.calls.simulator import Simulator
from rareevent.static.calls.timeouts import time_limited
from rareevent.static.events import Event, Maximum
from rareevent.static.inputs.joint import Inputs
from rareevent.static.named.approximation import Approximation, ApproximationError
from rareevent.static.named.limit_state import LimitState, by_input
from rareevent.static.normal_space.design_point import (
    FINE_STEP,
    Search,
    forward_gradient,
    search_design_point,
)

_COARSE_STEP = 1e-2
_MOST_INPUTS = {"FORM": 2_000, "SORM": 200}
_UNLIMITED_CALLS = 2**62
_REMEDY = "rareevent.probability needs no gradient, and gives an error bar."


def form(
    score: Function,
    inputs: Any,
    threshold: float,
    *,
    tail: Literal["upper", "lower"] = "upper",
    gradient: Function | None = None,
    start: Any = None,
    step: float | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = 50,
    second_order: bool = False,
    names: Sequence[str] | None = None,
    vectorized: bool = True,
    call_timeout: float | None = None,
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Approximation:
    """Approximate ``P(score(X) >= threshold)`` by the first-order reliability method.

    The event is replaced by the half-space at its design point (Hasofer and Lind, 1974). That is
    biased where the boundary bends or has other modes, and there is no error bar. Where no design
    point is found it raises ``ApproximationError``.

    Args:
        gradient: The score's derivatives in the inputs, as a function called like the score.
        start: Values of the inputs from which to search; by default their medians.
        step: Of finite differences, in deviations. By default 1e-5, or failing that 0.01.
        tolerance: Of the design point, in standard deviations.
        max_iterations: Each costs a gradient, and one call or a few.
        second_order: Also measure the curvatures, as ``sorm`` does.

    The others are as for ``probability``. Nothing is random, so ``rng`` changes nothing.
    """
    check_choice("tail", tail, ("upper", "lower"))
    method, model = "SORM" if second_order else "FORM", Inputs(inputs, names)
    _check_applies(method, score, model)
    sign, threshold = 1.0 if tail == "upper" else -1.0, as_number("threshold", threshold)
    steps = [FINE_STEP, _COARSE_STEP] if step is None else [as_positive("step", step)]
    limits = as_positive("tolerance", tolerance), as_count("max_iterations", max_iterations)
    if gradient is not None:
        check_callable("gradient", gradient)
        gradient = model.bind(gradient)
    first = _start(model, start)
    evaluator = Evaluator([time_limited(model.bind(score), call_timeout)], vectorized)
    settings = {"score": score, "inputs": model, "threshold": threshold, "tail": tail}
    with Run(method.lower(), settings, RunOptions(rng, n_jobs, progress, checkpoint)) as run:
        compare_stored_calls(run, evaluator, lambda outputs: sign * (outputs[:, 0] - threshold))

        def solve() -> Approximation:
            simulator = Simulator(evaluator, run, _UNLIMITED_CALLS, batch_size)
            state = LimitState(model, simulator, sign, threshold, gradient)
            search, used = _search(state, first, steps, *limits)
            curvatures = np.empty(0)
            if second_order:
                wide = max(_COARSE_STEP, math.sqrt(used))
                curvatures = state.curvatures(search.point, search.gradient, wide)
            return _result(method, state, search, curvatures, run)

        return run.attempt(solve)


def sorm(
    score: Function,
    inputs: Any,
    threshold: float,
    *,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    **options: Any,
) -> Approximation:
    """Approximate ``P(score(X) >= threshold)`` by the second-order reliability method.

    It takes the keywords of ``form``, and ``d * (d - 1) + 1`` more calls for the curvatures at the
    design point. ``probability`` is by the formula of Breitung (1984), and ``probabilities`` also
    has those of Hohenbichler and Tvedt where they are defined. There is no error bar.
    """
    options |= RunOptions(rng, n_jobs, progress, checkpoint)._asdict()
    return form(score, inputs, threshold, second_order=True, **options)


def _check_applies(method: str, score: Function, inputs: Inputs) -> None:
    check_callable("score", score)
    if isinstance(score, Event | Maximum):
        raise ApproximationError(f"{method} takes one smooth score, not a system. {_REMEDY}")
    for name, marginal in zip(inputs.names, inputs.marginals, strict=True):
        if marginal.is_discrete and not marginal.is_constant:
            raise ApproximationError(
                f"{method} needs continuous inputs, but {name!r} is not. {_REMEDY}"
            )
    if inputs.dimension > _MOST_INPUTS[method]:
        raise ApproximationError(f"{method} takes at most {_MOST_INPUTS[method]:,} inputs")


def _start(inputs: Inputs, start: Any) -> Floats:
    if start is None:
        return np.zeros(len(inputs.varying))
    point = inputs.points(by_input(start, inputs.names, "the values of start")[None])[0]
    if np.isnan(point).any():
        raise ValueError("start must lie inside the range of every input")
    return point[inputs.varying]


def _search(
    state: LimitState, start: Floats, steps: list[float], tolerance: float, iterations: int
) -> tuple[Search, float]:
    """A converged search, and the step that served. A score with few digits needs a wide one."""
    for step in steps:
        differences = partial(forward_gradient, state.margins, step)
        gradient = state.given_gradient if state.has_gradient else differences
        search = search_design_point(
            state.margins, gradient, start, max(tolerance, step), iterations
        )
        if state.has_gradient:
            _check_gradient(state, search)
        if not search.trouble:
            return search, step
        # Off the axes, since a symmetric score can be flat at the medians.
        start = search.point.clip(-8, 8) + 0.1 * _oblique(len(start))
    values = state.inputs.values(state.whole(search.point[None]))[0]
    raise ApproximationError(
        f"no design point was found: {search.trouble}. The search ended after "
        f"{state.simulator.calls:,} calls at x = {np.array2string(values, threshold=30)}. Try "
        f"another start or step. {_REMEDY}"
    )


def _oblique(dimension: int) -> Floats:
    direction = 0.3 + np.arange(1, dimension + 1) * 0.618 % 1
    return direction / np.linalg.norm(direction)


def _check_gradient(state: LimitState, search: Search) -> None:
    """A wrong gradient would converge all the same, to a wrong point."""
    move = _COARSE_STEP * _oblique(len(search.point))
    ahead, behind = state.margins(search.point + np.array([move, -move]))
    seen, claimed = (ahead - behind) / 2, state.given_gradient(search.point) @ move
    if abs(seen - claimed) > 0.01 * max(_COARSE_STEP * np.linalg.norm(search.gradient), abs(seen)):
        raise ApproximationError(
            f"gradient is not that of the score: over a short step it predicts a change of "
            f"{claimed:.4g}, but the score changes by {seen:.4g}"
        )


def _result(
    method: str, state: LimitState, search: Search, curvatures: Floats, run: Run
) -> Approximation:
    inputs, direction = state.inputs, search.gradient / np.linalg.norm(search.gradient)
    index = math.copysign(float(np.linalg.norm(search.point)), search.point @ direction)
    logs = {"first order": float(special.log_ndtr(-index))}
    if method == "SORM":
        logs |= _second_order(index, curvatures)
    point = state.whole(search.point[None])
    # At the origin the point has no direction, but the gradient has.
    away = point if abs(index) > 1e-6 else state.whole(1e-3 * direction[None])
    squares = inputs.normal_scores(away)[0] ** 2
    points, outputs = map(np.concatenate, zip(*state.made, strict=True))
    return Approximation(
        method=method,
        log_probability=logs.get("Breitung", logs["first order"]),
        probabilities={name: math.exp(log) for name, log in logs.items()},
        reliability_index=index,
        names=inputs.names,
        design_point=inputs.values(point)[0],
        normal_point=point[0],
        importance=dict(zip(inputs.names, (squares / squares.sum()).tolist(), strict=True)),
        curvatures=curvatures,
        calls=state.simulator.calls,
        gradient_calls=state.gradient_calls,
        evaluations=Evaluations(points=points, outputs=outputs),
        provenance=run.provenance,
    )


def _second_order(index: float, curvatures: Floats) -> dict[str, float]:
    """Log probabilities by each formula that is defined. They hold for the side off the origin."""
    distance, bends = abs(index), math.copysign(1, index) * curvatures
    log_tail = float(special.log_ndtr(-distance))
    hazard = math.exp(stats.norm.logpdf(distance) - log_tail)

    def factor(reach: complex) -> float:
        terms = 1 + reach * bends.astype(complex)
        return float(np.prod(terms**-0.5).real) if (terms.real > 0).all() else math.nan

    plain, excess = factor(distance), distance - hazard
    tvedt = excess * (
        plain - factor(distance + 1) + (distance + 1) * (plain - factor(distance + 1j))
    )
    factors = {"Breitung": plain, "Hohenbichler": factor(hazard), "Tvedt": plain + tvedt}
    logs = {name: log_tail + math.log(each) for name, each in factors.items() if each > 0}
    logs = {name: log for name, log in logs.items() if log < 0}
    if "Breitung" not in logs:
        raise ApproximationError(
            f"the boundary bends too much for SORM: at index {index:.4f} its least curvature is "
            f"{bends.min():.3g}, so this may not be its nearest point. Try another start. {_REMEDY}"
        )
    return logs if index >= 0 else {name: math.log1p(-math.exp(log)) for name, log in logs.items()}
