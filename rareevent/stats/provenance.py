"""The record of how a result was made, and whether two records ask the same question."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arrays import Bools, Floats
from rareevent.stats.result import Result

# What a function or a law does: text that must be equal, then numbers that must be close.
Signature = tuple[str, list[float]]

# Settings that change how well a question is answered, but not the question.
EFFORT_SETTINGS = frozenset(
    {"budget", "relative_error", "time_limit", "earlier_calls"}
    | {"samples", "particles", "replicates", "batch_size"}
)
_SPREAD_TOLERANCE = 1e-5
_FLOAT32_ROUNDING = 2e-7


@dataclass(frozen=True, kw_only=True)
class Provenance(Result, tag="Provenance"):
    """How a result was made. Passing ``rng=seed`` with the same settings repeats it.

    ``signatures`` hold, by the name of the setting, a function's values at a few fixed arguments
    or the parameters and quantiles of laws. A noisy function has none.
    """

    estimator: str
    settings: dict[str, Any]
    seed: int
    version: str
    signatures: dict[str, Signature] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)  # for the reader, such as the law

    def of_reading(self, reading: str) -> Self:
        """The record of something else that was read from the same run, such as a quantile."""
        return dataclasses.replace(self, settings=self.settings | {"reading": reading})

    def differences(self, other: "Provenance") -> Iterator[tuple[str, str]]:
        """Each setting in which the questions differ, with a phrase that says how.

        Signatures decide where both records have them. Names decide elsewhere, and where a
        function gave one value throughout, which tells it from few others.
        """
        if self.estimator != other.estimator:
            yield "estimator", f"estimator {self.estimator}, not {other.estimator}"
        for name in sorted((self.settings.keys() | other.settings.keys()) - EFFORT_SETTINGS):
            first, second = self.settings.get(name), other.settings.get(name)
            renamed = first != second and json.dumps(first) != json.dumps(second)  # NaN is equal
            named = f"{name} {json.dumps(first):.200}, not {json.dumps(second):.200}"
            mine, theirs = self.signatures.get(name), other.signatures.get(name)
            if mine and theirs and not same_signature(mine, theirs):
                yield name, named if renamed else f"another {name}, which gave other values"
            elif renamed and not (mine and theirs and _is_telling(mine) and _is_telling(theirs)):
                yield name, named


def same_signature(first: Signature, second: Signature) -> bool:
    """Runs with a small budget record fewer values, so only those in common are compared."""
    shared = min(len(first[1]), len(second[1]))
    return first[0] == second[0] and bool(agree(first[1][:shared], second[1][:shared]).all())


def agree(first: ArrayLike, second: ArrayLike, spread: Floats | None = None) -> Bools:
    """Which values are the same, up to the rounding of another processor."""
    one, other = np.asarray(first, dtype=np.float64), np.asarray(second, dtype=np.float64)
    slack = _SPREAD_TOLERANCE * (typical_spread(one) if spread is None else spread)
    return np.isclose(one, other, rtol=_FLOAT32_ROUNDING, atol=slack, equal_nan=True)


def typical_spread(values: Floats) -> Floats:
    """The median absolute deviation of each column's finite values; 0 where it has none."""
    finite = np.ma.masked_invalid(values)
    if not finite.count():
        return np.zeros(values.shape[1:])
    return np.ma.filled(np.ma.median(abs(finite - np.ma.median(finite, axis=0)), axis=0), 0.0)


def _is_telling(signature: Signature) -> bool:
    text, numbers = signature
    return bool(text) or len(np.unique(numbers)) > 1
