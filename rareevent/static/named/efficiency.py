"""How efficient an estimator is, and how that changes as its event grows rarer."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import optimize, special

from rareevent.arguments import as_count, as_positive
from rareevent.arrays import Floats
from rareevent.runtime.run import Seed, as_seed
from rareevent.stats.estimate import Estimate
from rareevent.stats.result import Result
from rareevent.stats.weights import LogWeights

Regime = Literal["bounded relative error", "logarithmically efficient", "inefficient", "undecided"]

# The least growth of the relative second moment, over the rarer half of a sweep, that is believed:
# as a power of 1 / p, and as a power of log(1 / p).
_LEAST_RATE, _LEAST_POWER = 0.05, 0.2


@dataclass(frozen=True, kw_only=True)
class Efficiency(Result, tag="Efficiency"):
    """The error and the cost of one replication of an unbiased estimator."""

    log_probability: float
    relative_error: float
    work: float
    work_unit: str
    reliable: bool = True

    @property
    def variance(self) -> float:
        return (self.relative_error * math.exp(self.log_probability)) ** 2

    @property
    def variance_work(self) -> float:
        return self.variance * self.work

    @property
    def relative_variance_work(self) -> float:
        """The work that a relative error of 100% would take; 1% takes 10,000 times as much."""
        return self.relative_error**2 * self.work

    @property
    def log_efficiency(self) -> float:
        """The log of the second moment over that of p^2: 1 is ideal, and one plain draw has 1/2."""
        return 1 + math.log1p(self.relative_error**2) / (2 * self.log_probability or -math.inf)

    def gain_over(self, other: "Efficiency") -> float:
        """How many times less work this needs than ``other``, for the same error."""
        if self.work_unit != other.work_unit:
            raise ValueError(
                f"work in {self.work_unit} cannot be compared with work in {other.work_unit}; "
                "declare one cost model for both"
            )
        own = self.relative_variance_work
        return other.relative_variance_work / own if own else math.inf

    def __str__(self) -> str:
        return (
            f"relative error {self.relative_error:.3g} for {self.work:,.6g} {self.work_unit}; "
            f"relative variance x work {self.relative_variance_work:.3g}"
        )


def measure_efficiency(
    runs: Estimate | Iterable[Estimate],
    *,
    log_truth: float | None = None,
    cost: Callable[[Estimate], float] | None = None,
    work_unit: str | None = None,
) -> Efficiency:
    """The efficiency of independent runs from their spread, or of one from its own error bar.

    With ``log_truth``, the error is measured from it, and so includes any bias. ``cost(run)``
    declares a cost model other than the runs' own ``work``, in ``work_unit``.
    """
    runs = [runs] if isinstance(runs, Estimate) else list(runs)
    units = {run.work_unit for run in runs}
    if not runs or (cost is None and len(units) > 1):
        raise ValueError("give one or more estimates that count their work in one unit")
    log_values = np.array([run.log_value for run in runs])
    weights = LogWeights(log_values)
    log_probability = weights.log_mean if log_truth is None else log_truth
    if len(runs) == 1:
        error, reliable = runs[0].relative_error, runs[0].reliable
    elif weights.all_zero:
        error, reliable = math.inf, False
    else:
        squares = np.expm1(log_values - log_probability) ** 2
        error = math.sqrt(squares.sum() / (len(runs) - (log_truth is None)))
        reliable = weights.effective_size >= min(len(runs) / 2, 10)
    return Efficiency(
        log_probability=log_probability,
        relative_error=error,
        work=float(np.mean([run.work if cost is None else cost(run) for run in runs])),
        work_unit=work_unit or (units.pop() if cost is None else "declared units"),
        reliable=reliable,
    )


def gaussian_tail_bounds(level: float) -> tuple[float, float]:
    """The logs of Mills' lower and upper bounds on P(Z >= level), for a positive level."""
    level = as_positive("level", level)
    log_density = -0.5 * (level**2 + math.log(2 * math.pi))
    return log_density - math.log(level + 1 / level), log_density - math.log(level)


def gaussian_tilt_efficiency(level: float) -> Efficiency:
    """The exact efficiency of one draw from N(level, 1), for P(Z >= level)."""
    level = as_positive("level", level)
    # exp(level^2) P(Z >= 2 level) / P(Z >= level)^2, with the exponentials cancelled by hand.
    moment = 2 * special.erfcx(math.sqrt(2) * level) / special.erfcx(level / math.sqrt(2)) ** 2
    return Efficiency(
        log_probability=float(special.log_ndtr(-level)),
        relative_error=math.sqrt(moment - 1),
        work=1,
        work_unit="calls",
    )


@dataclass(frozen=True, kw_only=True)
class RaritySweep(Result, tag="RaritySweep"):
    """How an estimator's relative second moment grows: about as p^-rate x log(1/p)^power."""

    rarities: Floats
    efficiencies: tuple[Efficiency, ...]
    rate: float
    power: float
    regime: Regime

    def __str__(self) -> str:
        return f"{self.regime} (growth like p^-{self.rate:.2f} x log(1/p)^{self.power:.2f})"


def rarity_sweep(
    estimator: Callable[[float, np.random.Generator], Any],
    rarities: Sequence[float],
    *,
    replicates: int = 1,
    rng: Seed = None,
) -> RaritySweep:
    """Tell bounded relative error from logarithmic efficiency, and both from neither.

    ``estimator(rarity, rng)`` returns an ``Estimate``, or an exact ``Efficiency``. The second
    moment is taken for one unit of work, so growing effort hides nothing. A finite sweep is
    evidence and not proof: it is undecided unless log(1/p) at least triples and all runs hold.
    """
    if len(rarities) < 4:
        raise ValueError("a sweep needs at least four rarities")
    generator = np.random.default_rng(as_seed(rng))
    efficiencies = []
    for rarity in rarities:
        runs = [
            estimator(rarity, own) for own in generator.spawn(as_count("replicates", replicates))
        ]
        efficiencies.append(
            runs[0] if isinstance(runs[0], Efficiency) else measure_efficiency(runs)
        )
    rate, power, regime = _growth(efficiencies)
    return RaritySweep(
        rarities=np.array(rarities, dtype=np.float64),
        efficiencies=tuple(efficiencies),
        rate=rate,
        power=power,
        regime=regime,
    )


def _growth(efficiencies: list[Efficiency]) -> tuple[float, float, Regime]:
    ordered = sorted(efficiencies, key=lambda each: -each.log_probability)
    depths = -np.array([each.log_probability for each in ordered])
    if not (all(each.reliable for each in ordered) and 0 < 3 * depths[0] <= depths[-1] < math.inf):
        return math.nan, math.nan, "undecided"
    moments = np.log1p([each.relative_variance_work for each in ordered])
    # Only the rarer events speak of the limit.
    rare = slice(min(len(ordered) // 2, len(ordered) - 4), None)
    terms = np.column_stack([depths[rare], np.log(depths[rare])])
    changes = moments[rare] - moments[rare].mean()
    (rate, power), _ = optimize.nnls(terms - terms.mean(axis=0), changes)
    # Noise can pass for a rate, so it must also add a factor of e.
    if rate > _LEAST_RATE and rate * np.ptp(depths[rare]) > 1:
        return rate, power, "inefficient"
    grows = np.polyfit(terms[:, 1], changes, 1)[0] > _LEAST_POWER
    return rate, power, "logarithmically efficient" if grows else "bounded relative error"
