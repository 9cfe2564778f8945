"""The score as a smooth function in standard normal space, with its derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from rareevent.arrays import Floats
from rareevent.static.calls.simulator import Simulator
from rareevent.static.inputs.joint import Inputs
from rareevent.static.labels import label_order, labelled_items, read_table
from rareevent.static.normal_space.design_point import FINE_STEP


class LimitState:
    """The margin by which the event holds, in the normal coordinates that vary."""

    def __init__(
        self, inputs: Inputs, simulator: Simulator, sign: float, threshold: float, gradient: Any
    ) -> None:
        self.inputs, self.simulator, self.gradient_calls = inputs, simulator, 0
        self.has_gradient = gradient is not None
        self.made: list[tuple[Floats, Floats]] = []
        self._sign, self._threshold, self._gradient = sign, threshold, gradient

    def whole(self, points: Floats) -> Floats:
        whole = np.zeros((len(points), self.inputs.dimension))
        whole[:, self.inputs.varying] = points
        return whole

    def margins(self, points: Floats) -> Floats:
        values = self.inputs.values(self.whole(points))
        # A trial step may leave the simulator's domain, and is then shortened.
        self.made.append((values, self.simulator(values, np.full(len(values), bool(self.made)))))
        return self._sign * (self.made[-1][1][:, 0] - self._threshold)

    def given_gradient(self, point: Floats, _: float = 0.0) -> Floats:
        """The user's gradient, carried into normal space by the chain rule."""
        steps = FINE_STEP * np.eye(len(point))
        above, below, values = (
            self.inputs.values(self.whole(point + h)) for h in (steps, -steps, 0 * steps[:1])
        )
        given = self._gradient(values if self.simulator.evaluator.vectorized else values[0])
        self.gradient_calls += 1
        slopes = by_input(given, self.inputs.names, "the gradient's values")
        return self._sign * (above - below) @ slopes / (2 * FINE_STEP)

    def curvatures(self, point: Floats, gradient: Floats, step: float) -> Floats:
        """The boundary's principal curvatures, by central differences along it."""
        tangents = linalg.null_space(gradient[None]).T
        if self.has_gradient:
            pairs = [(point + step * each, point - step * each) for each in tangents]
            changes = [
                self.given_gradient(ahead) - self.given_gradient(behind) for ahead, behind in pairs
            ]
            hessian = np.reshape(changes, tangents.shape) @ tangents.T / (2 * step)
        else:
            first, second = np.triu_indices(len(tangents))
            moves = step * (tangents[first] + (first != second)[:, None] * tangents[second])
            margins = self.margins(point + np.vstack([0 * point, moves, -moves]))
            hessian = np.zeros((len(tangents),) * 2)
            bends = (margins[1:].reshape(2, -1).sum(axis=0) - 2 * margins[0]) / step**2
            hessian[first, second] = hessian[second, first] = bends
            diagonal = hessian.diagonal().copy()
            hessian = (hessian - diagonal - diagonal[:, None]) / 2
            np.fill_diagonal(hessian, diagonal)
        if not np.isfinite(hessian).all():
            return np.full(len(tangents), np.nan)
        return np.linalg.eigvalsh(-(hessian + hessian.T) / (2 * np.linalg.norm(gradient)))


def by_input(given: Any, names: Sequence[str], what: str) -> Floats:
    items = labelled_items(given)
    numbers, labels = read_table(given if items is None else dict(items), what)
    if numbers.size != len(names):
        raise ValueError(f"{what} must be one for each of {len(names)} inputs, got {numbers.shape}")
    return numbers.ravel()[label_order(labels or names, names, what)]
