"""Weighted multilevel cross-entropy."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arguments import as_count, as_fraction, as_number
from rareevent.arrays import Floats
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.smc.levels import next_level
from rareevent.static.calls.evaluator import Evaluator, FailurePolicy, Function
from rareevent.static.named.admissibility import Checker, as_laws, require_admissible
from rareevent.static.named.exceedance import Exceedance
from rareevent.static.named.importance_sampling import MOST_SAMPLES, ImportanceEstimate, production
from rareevent.static.named.laws import Family
from rareevent.stats.status import Status
from rareevent.stats.weights import LogWeights

_MOST_STALLS = 3


@dataclass(frozen=True, kw_only=True, repr=False)
class CrossEntropyEstimate(ImportanceEstimate, tag="CrossEntropyEstimate"):
    """An estimate under a fitted proposal, which ``importance_sampling`` can use again."""

    proposal: Family
    levels: Floats


def cross_entropy(
    score: Function,
    inputs: Any,
    threshold: float,
    family: Family,
    *,
    samples: int = 10_000,
    level_samples: int | None = None,
    elite_share: float = 0.1,
    max_levels: int = 100,
    checker: Checker | None = None,
    vectorized: bool = True,
    on_failure: FailurePolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> CrossEntropyEstimate:
    """Estimate P(score(X) >= threshold) under a proposal fitted through rising levels.

    ``family`` is the starting proposal, best the member nearest to the inputs. Each round draws
    ``level_samples`` rows (by default 2,000, or 200 for each input if that is more), and refits
    to the ``elite_share`` that score highest, weighted by their likelihood ratios (de Boer et al.,
    2005). The proposal is then frozen, so ``samples`` fresh draws give an unbiased estimate,
    with the error bar and the checks of ``importance_sampling``.
    """
    if not isinstance(family, Family):
        raise TypeError(
            "family must be a Gaussian, GaussianMixture, Exponential, Gamma, Bernoulli, "
            f"Categorical or other Family, got {type(family).__name__}"
        )
    target, _ = as_laws(inputs, family)
    require_admissible(checker, inputs, family)
    evaluator = Evaluator([score], vectorized, on_failure)
    event = Exceedance(evaluator, target, as_number("threshold", threshold))
    if level_samples is None:
        level_samples = max(2_000, 200 * target.dimension)
    level_samples = as_count("level_samples", level_samples, at_least=10)
    elites = math.ceil(as_fraction("elite_share", elite_share) * level_samples)
    samples = as_count("samples", samples, at_most=MOST_SAMPLES)
    max_levels = as_count("max_levels", max_levels)
    settings = event.settings() | {"family": family, "samples": samples, "elites": elites}
    with Run(
        "cross_entropy",
        settings | {"level_samples": level_samples, "max_levels": max_levels},
        RunOptions(rng, n_jobs, progress, checkpoint),
    ) as run:
        event.compare_stored_calls(run)
        proposal, levels, calls = _fit_through_levels(
            run, event, family, level_samples, elites, max_levels
        )
        require_admissible(checker, inputs, proposal)
        final = production(run, event, proposal, samples, checker)
    result = CrossEntropyEstimate(**final.fields(), proposal=proposal, levels=np.array(levels))
    result = dataclasses.replace(result, work=result.work + calls)
    reached = max(levels, default=-math.inf)
    if result.hits or reached >= event.threshold:
        return result
    return result.unreliable(
        Status.LEVEL_NOT_REACHED,
        f"The levels stopped at {reached:g}, short of the threshold. The event may be impossible; "
        "if not, raise level_samples or max_levels, or try another family.",
    )


def _fit_through_levels(
    run: Run, event: Exceedance, start: Family, count: int, elites: int, max_levels: int
) -> tuple[Family, list[float], int]:
    """The fitted proposal, the level of each fit, and the calls spent."""
    proposal, calls, stalls = start, 0, 0
    levels: list[float] = []
    for _ in range(max_levels):
        draws = event.draw_all(run, proposal, count, kept_share=1.3 * elites / count)
        scores = draws["scores"]
        calls += len(scores)
        if len(scores) < 2:
            break
        level = next_level(scores, min(elites, len(scores) - 1), event.threshold)
        # Where the best scores are tied, they are the elite.
        level = min(level, float(scores.max()))
        stalls = stalls + 1 if level <= max(levels, default=-math.inf) else 0
        elite = (scores >= level) & draws["kept"]
        weights = LogWeights(draws["log_weights"][elite]).normalized
        proposal = start.fit(draws.pop("values")[elite[draws["kept"]]], weights, run.generator())
        levels.append(level)
        # A fit to a handful of hits is worth repeating.
        if stalls >= _MOST_STALLS or (level >= event.threshold and 2 * elite.sum() >= elites):
            break
    return proposal, levels, calls
