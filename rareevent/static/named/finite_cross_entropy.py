"""Cross-entropy over a finite set of candidates, with an independent pilot."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count, as_number, check_callable
from rareevent.arrays import Floats
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.static.calls.evaluator import Evaluator, FailurePolicy, Function
from rareevent.static.named.admissibility import Checker, as_laws, consult
from rareevent.static.named.conversions import as_law
from rareevent.static.named.exceedance import Exceedance
from rareevent.static.named.importance_sampling import MOST_SAMPLES, ImportanceEstimate, production
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.status import Status


@dataclass(frozen=True, kw_only=True)
class CrossEntropyChoice(Result, tag="CrossEntropyChoice"):
    """The outcome of finite cross-entropy. ``estimate`` is None unless ``status`` is success."""

    status: Status
    message: str = ""
    estimate: ImportanceEstimate | None = None
    parameter: tuple[float, ...] | None = None
    candidates: Floats  # one row for each, in lexicographic order
    candidate_scores: Floats | None = None
    pilot_hits: int
    work: int
    provenance: Provenance

    def __str__(self) -> str:
        if self.estimate is None:
            return f"No estimate, {self.status}: {self.message}"
        return f"{self.estimate} with the parameter {self.parameter}"


def finite_cross_entropy(
    score: Function,
    inputs: Any,
    threshold: float,
    family: Callable[..., Any],
    candidates: Iterable[ArrayLike],
    initial: ArrayLike,
    *,
    checker: Checker | None = None,
    pilot_samples: int = 1_000,
    samples: int = 10_000,
    scouts: int | None = None,
    vectorized: bool = True,
    on_failure: FailurePolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> CrossEntropyChoice:
    """Choose a proposal among ``candidates`` by a pilot, then estimate P(score(X) >= threshold).

    Each candidate is a number or a tuple, and ``family(*candidate)`` is its proposal. The pilot
    draws from ``family(*initial)``. A candidate's score is the sum of its log densities at the
    pilot's hits, with no likelihood ratio; the best wins, and ties go to the lexicographically
    least. If ``checker`` clears the winner (see ``importance_sampling``), fresh draws give an
    estimate that is unbiased given the pilot. Nothing is promised of the proposal's quality.
    The method is a finite form of that of Rubinstein (1997).
    """
    check_callable("family", family)
    ordered = _ordered(candidates)
    start = np.atleast_1d(initial).tolist()
    target, pilot_law = as_laws(inputs, family(*start))
    evaluator = Evaluator([score], vectorized, on_failure)
    event = Exceedance(evaluator, target, as_number("threshold", threshold))
    pilot_samples = as_count("pilot_samples", pilot_samples, at_most=MOST_SAMPLES)
    samples = as_count("samples", samples, at_most=MOST_SAMPLES)
    settings = event.settings() | {"family": family, "candidates": ordered, "initial": start}
    with Run(
        "finite_cross_entropy",
        settings | {"pilot_samples": pilot_samples, "samples": samples, "scouts": scouts},
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=pilot_samples + samples,
    ) as run:
        event.compare_stored_calls(run)
        # The pilot knows nothing of the inputs, so even draws that they cannot take may hit.
        unweighted = Exceedance(evaluator, pilot_law, event.threshold)
        pilot = unweighted.draw_all(run, pilot_law, pilot_samples)
        hits = pilot["values"][pilot["scores"] >= event.threshold]
        facts: dict[str, Any] = {"candidates": np.array(ordered), "pilot_hits": len(hits)}
        facts |= {"work": pilot_samples, "provenance": run.provenance}
        if not len(hits):
            message = "No pilot draw reached the event; start nearer to it, or raise pilot_samples."
            return CrossEntropyChoice(status=Status.PILOT_NO_HIT, message=message, **facts)
        scores = np.array([_candidate_score(family, candidate, hits) for candidate in ordered])
        facts["candidate_scores"] = scores
        if scores.max() == -math.inf:
            message = "Every candidate gives zero density to some pilot hit; add a wider one."
            return CrossEntropyChoice(status=Status.NO_FINITE_MAXIMIZER, message=message, **facts)
        facts["parameter"] = ordered[int(scores.argmax())]
        proposal = family(*facts["parameter"])
        if not (verdict := consult(checker, inputs, proposal)):
            return CrossEntropyChoice(
                status=Status.INADMISSIBLE_PRODUCTION_PROPOSAL,
                message=f"The checker did not clear {facts['parameter']} ({verdict}).",
                **facts,
            )
        estimate = production(run, event, as_laws(target, proposal)[1], samples, checker, scouts)
    facts |= {"work": pilot_samples + int(estimate.work), "provenance": run.provenance}
    return CrossEntropyChoice(status=Status.SUCCESS, estimate=estimate, **facts)


def _ordered(candidates: Iterable[ArrayLike]) -> list[tuple[float, ...]]:
    rows = {tuple(np.atleast_1d(candidate).tolist()) for candidate in candidates}
    if len({len(row) for row in rows}) != 1 or np.isnan(list(rows)).any():
        raise ValueError("candidates must be one or more numbers, or tuples of one length")
    return sorted(rows)


def _candidate_score(
    family: Callable[..., Any], candidate: tuple[float, ...], hits: Floats
) -> float:
    log_densities = as_law("a candidate", family(*candidate)).log_density(hits)
    if not (log_densities < math.inf).all():
        raise ValueError(
            f"the candidate {candidate} has a density that is NaN or infinite at a hit"
        )
    # An exact sum, so that the order of the hits cannot break a tie.
    return math.fsum(log_densities)
