"""The answer to a hitting question."""

import math
from dataclasses import dataclass, field

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.markov.chain import Chain
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result
from rareevent.stats.status import Status


@dataclass(frozen=True, kw_only=True)
class HittingTime(Result, tag="HittingTime"):
    """The law of the time to the target, given that the chain gets there.

    It is in steps, or in the units of the clock where there is one.
    """

    steps: Ints | Floats = field(
        default_factory=lambda: np.empty(0, np.int64)
    )  # those seen, ascending
    probabilities: Floats = field(default_factory=lambda: np.empty(0))
    mean: float = math.nan
    mean_error: float = math.nan
    by_clock: bool = False

    def cdf(self, steps: float) -> float:
        """The share of hits that take at most ``steps`` steps."""
        return float(self.probabilities[self.steps <= steps].sum())

    def quantile(self, share: float) -> float:
        """The fewest steps within which ``share`` of the hits happen."""
        if len(self.steps) == 0:
            return math.nan
        weights = self.probabilities
        return float(np.quantile(self.steps, share, weights=weights, method="inverted_cdf"))


@dataclass(frozen=True, kw_only=True, repr=False)
class HittingEstimate(Estimate, tag="HittingEstimate"):
    """A hitting probability, with when and how the chain gets there."""

    work_unit: str = "transitions"
    hitting_time: HittingTime = field(default_factory=HittingTime)
    paths: tuple[Floats, ...] = ()  # each (steps + 1,) or (steps + 1, dimension), start to hit
    cemetery: float = 0.0  # the probability of the paths that had not ended when the budget did
    replicates: Floats = field(default_factory=lambda: np.empty(0))
    pilot_work: int = 0
    hint: str = ""

    @property
    def bracket(self) -> tuple[float, float]:
        """The probability if none of the unfinished paths ever hits, and if all of them do."""
        return self.value, min(self.value + self.cemetery, 1.0)

    def details(self) -> str:
        lines = [str(self), self.message if self.status is Status.SUCCESS else ""]
        if len(self.hitting_time.steps):
            time = self.hitting_time
            lines.append(
                f"{'Time' if time.by_clock else 'Steps'} to the target: mean {time.mean:.4g} +- "
                f"{time.mean_error:.2g}, "
                f"90% from {time.quantile(0.05):g} to {time.quantile(0.95):g}"
            )
        return "\n".join(filter(None, [*lines, self.hint]))


def speed_hint(chain: Chain) -> str:
    if chain.compiled or chain.vectorized:
        return ""
    return (
        "This ran as plain Python. With step, score and returned compiled by numba.njit, a cheap "
        "step runs tens of times faster, and on all cores."
    )
