"""The scale on which a score is forecast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy import special

from rareevent.arrays import Floats

# An aim this many times nearer to 0 or 1 than any score seen, or larger, is lost on a linear scale.
_OUT_OF_SCALE = 30


@dataclass(frozen=True)
class Axis:
    """A monotone scale on which the score's steps add up. The event lies at its upper end."""

    sign: float
    warp: Literal["none", "log", "logit"] = "none"
    limits: tuple[float, float] = (-np.inf, np.inf)
    infinities: tuple[float, float] = (-np.inf, np.inf)  # where infinite scores are put

    @classmethod
    def fit(cls, scores: Floats, sign: float, aims: Sequence[float] = ()) -> Self:
        """Products and probabilities are unwarped, if they look or aim like it."""
        finite = np.sort(scores[np.isfinite(scores)]) if np.isfinite(scores).any() else np.zeros(1)
        axis = cls(sign)
        if finite[0] > 0 and len(np.unique(finite)) > 3:
            warped = cls(sign, "logit" if finite[-1] < 1 else "log")
            seen = warped(finite)
            inside = [aim for aim in aims if 0 < aim < (1 if finite[-1] < 1 else np.inf)]
            distances = [np.abs(seen - warped(aim)).min() for aim in inside]
            more_normal = _abnormality(seen) < 0.4 * _abnormality(finite) - 0.02
            if more_normal or max(distances, default=0) > np.log(_OUT_OF_SCALE):
                axis = warped
        low, high = np.sort(axis(finite[[0, -1]]))
        reach = (1e6 if axis.warp == "none" else 30) * ((high - low) or max(abs(high), 1.0))
        ends = np.append(axis(np.array(aims)), [low, high])
        ends = ends[np.isfinite(ends)].clip(low - reach, high + reach)
        margin = np.ptp(ends) / 4 or 1.0
        infinities = float(ends.min() - margin), float(ends.max() + margin)
        return replace(axis, limits=(low - reach, high + reach), infinities=infinities)

    def __call__(self, scores: Floats | float) -> Floats:
        values = np.asarray(scores, dtype=np.float64)
        if self.warp == "log":
            values = np.log(np.maximum(values, 1e-300))
        elif self.warp == "logit":
            values = special.logit(np.clip(values, 1e-16, 1 - 1e-16))
        values = self.sign * values
        if np.isinf(values).any():
            values = np.where(np.isinf(values), np.take(self.infinities, values > 0), values)
        return np.clip(values, *self.limits)


def _abnormality(ordered: Floats) -> float:
    if np.ptp(ordered) == 0:
        return 1.0
    normal = special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    return 1 - abs(float(np.corrcoef(ordered / np.ptp(ordered), normal)[0, 1]))
