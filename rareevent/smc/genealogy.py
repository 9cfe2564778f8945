"""Error bars for particle runs, from the families of one run or from replicates."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.smc.loop import Population, Trace
from rareevent.smc.model import Selection
from rareevent.smc.resampling import resample
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status

Record = dict[str, Any]

# With fewer effective families, the runs that look precise are those that missed a large one.
# Replicates need more, as their spread says nothing of the doubt within each.
_FEWEST_FAMILIES, _FEWEST_FAMILIES_IN_REPLICATES = 10, 20


def record_run(
    population: Population, trace: Trace, selection: Selection, kept: int, rng: np.random.Generator
) -> Record:
    """A run as arrays, with its particles thinned to ``kept``.

    The weights sum to the run's normalizer, so those of several runs may be pooled.
    """
    count, steps = len(population.weights), population.steps_done
    record: Record = {name: column[:steps] for name, column in trace._asdict().items()}
    log_normalizer = trace.log_normalizers[steps - 1]
    ends = population.family_ends.astype(np.int64)
    starts = np.append(0, ends[:-1])
    families = np.repeat(np.arange(len(ends)), ends - starts)
    chosen: slice | Ints = slice(kept)
    shares, log_weights = np.zeros(1), np.full(kept, -np.inf)
    if population.total > 0:
        shares = np.add.reduceat(population.weights, starts) / population.total
        if kept == count:
            largest = population.log_weights.max() + math.log(population.total)
            log_weights = population.log_weights + (log_normalizer - largest)
        else:
            chosen = resample(population.weights, kept, rng)
            log_weights = np.full(kept, log_normalizer - math.log(kept))
    # Only the other schemes keep a family's size tied to its weight.
    lotteries = 1 + int(trace.resampled.sum()) * (selection.scheme == "multinomial")
    variance, noise = _relative_variance(shares, count, lotteries)
    return record | {
        "states": population.states[chosen],
        "log_weights": log_weights,
        "families": families[chosen],
        "concentration": shares @ shares,
        "relative_variance": variance,
        "variance_noise": noise,
    }


def _relative_variance(shares: Floats, count: int, lotteries: int) -> tuple[float, float]:
    """The variance of the normalizer over its square, and the standard error of that figure.

    Two particles of different families are as good as independent, so their pairs estimate the
    squared normalizer (Lee and Whiteley, 2018). Each multinomial draw of the whole population
    loses a share ``1 / count`` of such pairs by chance alone.
    """
    squares = shares**2
    unrelated = 1 - float(squares.sum())
    if len(shares) < 2 or unrelated <= 0:
        return 1.0, 1.0
    regained = math.exp(min(-lotteries * math.log1p(-1 / count), 300))
    deviations = (shares - 1 / count) ** 2
    spread = deviations @ deviations + (count - len(shares)) / count**4
    return 1 - regained * unrelated, regained * math.sqrt(spread)


def normalizer_estimate(records: list[Record], particles: int, **fields: Any) -> Estimate:
    """The mean normalizer of independent runs, marked unreliable if few families carry it."""
    log_values = np.array([record["log_normalizers"][-1] for record in records])
    if log_values.max() == -np.inf:
        return Estimate(scaled_value=0.0, scaled_error=math.inf, **fields).unreliable(
            Status.ZERO_PARTICLE_PREFIX,
            "Every particle died, which does not show that the answer is zero; use more particles.",
        )
    # Particles that all agree still leave doubt.
    least_error = math.sqrt(0.5) / (particles * len(records))
    if len(records) == 1:
        variance, noise = (
            float(records[0][key]) for key in ("relative_variance", "variance_noise")
        )
        estimate = Estimate(
            scaled_value=1.0,
            scaled_error=max(math.sqrt(max(variance, noise)), least_error),
            log_scale=float(log_values[0]),
            degrees_of_freedom=max(2.0, 2 * (max(variance, 0) / (noise + least_error**2)) ** 2),
            **fields,
        )
    else:
        estimate = Estimate.from_log_samples(log_values, **fields)
        if estimate.scaled_error == 0:
            estimate = replace(estimate, scaled_error=least_error, degrees_of_freedom=2.0)
    families = effective_families(records)
    if families < (_FEWEST_FAMILIES if len(records) == 1 else _FEWEST_FAMILIES_IN_REPLICATES):
        return estimate.unreliable(
            Status.COLLAPSED_ANCESTRY,
            f"The estimate rests on about {families:.1f} of the initial particles; "
            "use more particles or more replicates.",
        )
    return estimate


def effective_families(records: list[Record]) -> float:
    """Kish's effective number of initial particles, by the weight of their descendants."""
    log_values = np.array([record["log_normalizers"][-1] for record in records])
    if log_values.max() == -np.inf:
        return 0.0
    values = np.exp(log_values - log_values.max())
    concentrations = np.array([record["concentration"] for record in records])
    return float(values.sum() ** 2 / (values**2 @ concentrations))
