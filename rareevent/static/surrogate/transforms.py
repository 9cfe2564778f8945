"""Scales on which a response may be nearly linear: for the inputs, and for the output."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rareevent.arrays import Floats
from rareevent.static.inputs.joint import Inputs

Coordinates = Literal["normal", "physical", "log"]

_FARTHEST = 200.0  # in typical spreads; a heavy tail must not overflow the kernel


class Features:
    """The inputs that vary, in each kind of coordinates, scaled to a spread of about 1."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._columns = np.flatnonzero([not each.is_constant for each in inputs.marginals])
        marginals = [inputs.marginals[column] for column in self._columns]
        scores = np.array([-7.0, -2, 0, 2, 7])
        lowest, low, self._median, high, highest = np.transpose(
            [each.from_normal(scores) for each in marginals]
        )
        self._spread = np.where(high > low, (high - low) / 4, (highest - lowest) / 4 + 1e-300)
        self._is_discrete = np.array([each.is_discrete for each in marginals])
        self._is_positive = (lowest > 0) & (high > low)
        self._log_spread = np.log(high[self._is_positive] / low[self._is_positive]) / 4
        families = np.array([(each.family or "?")[0] for each in marginals])
        self.kinds: list[Coordinates] = ["normal"]
        if ((families != "norm") & ~self._is_discrete).any():
            self.kinds.append("physical")
        if (self._is_positive & (families != "lognorm")).any():
            self.kinds.append("log")

    def __call__(self, points: Floats, kind: Coordinates) -> Floats:
        features = self._inputs.normal_scores(points)[:, self._columns]
        if kind == "normal" and not self._is_discrete.any():
            return features
        values = self._inputs.values(points)[:, self._columns]
        physical = self._is_discrete | (kind == "physical")
        features = np.where(physical, (values - self._median) / self._spread, features)
        if kind == "log":
            ratios = (values / self._median.clip(1e-300))[:, self._is_positive]
            features[:, self._is_positive] = np.log(ratios.clip(1e-3)) / self._log_spread
        return features.clip(-_FARTHEST, _FARTHEST)


@dataclass(frozen=True)
class Transform:
    """An increasing map of each column of margins, which keeps 0 at 0 with a slope of 1.

    It is ``log(1 + c * margin) / c``, which holds the identity and every shifted logarithm, or
    ``asinh(c * margin) / c``, which tames both tails.
    """

    curvature: Floats
    is_asinh: bool = False

    def __call__(self, margins: Floats) -> Floats:
        scaled = self._nonzero * margins
        if self.is_asinh:
            return np.arcsinh(scaled) / self._nonzero
        return np.log1p(scaled.clip(-1 + 1e-15)) / self._nonzero

    def inverse(self, latent: Floats) -> Floats:
        scaled = (self._nonzero * latent).clip(-200, 200)
        return (np.sinh(scaled) if self.is_asinh else np.expm1(scaled)) / self._nonzero

    def log_slopes(self, margins: Floats) -> Floats:
        scaled = self.curvature * margins
        return -np.log(np.hypot(1, scaled)) if self.is_asinh else -np.log1p(scaled)

    @property
    def _nonzero(self) -> Floats:
        return np.where(self.curvature == 0, 1e-100, self.curvature)
