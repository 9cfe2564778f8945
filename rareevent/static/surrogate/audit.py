"""The final stage: true calls at a random part of the pool, which correct the frozen surrogate."""

import numpy as np
from scipy import special

from rareevent.arrays import Floats
from rareevent.static.surrogate.model import Surrogate
from rareevent.static.surrogate.pool import REPLICATES, Pool
from rareevent.stats.audited_sample import AuditedSample

_DEFENSIVE_SHARE = 0.25
_LEAST_REACH, _MOST_REACH = 1.15, 1.8


def audit_chances(pool: Pool, spread: float, calls: int) -> Floats:
    """Chances that add up to ``calls``: mostly by doubt, and partly whatever the surrogate says."""
    reach = min((1 + _untested_share(pool, 1.0)) ** 0.25, _MOST_REACH)
    doubtful, anywhere = (
        pool.weights * np.sqrt(pool.doubt(spread, reach)),
        pool.weights * pool.nearness**1.5,
    )
    sizes = (1 - _DEFENSIVE_SHARE) * doubtful / (doubtful.sum() or 1.0)
    sizes += _DEFENSIVE_SHARE * anywhere / (anywhere.sum() or 1.0) + 1e-3 / len(sizes)
    # The largest are certain, and the others share the calls that are left.
    ordered = np.sort(sizes)[::-1]
    factors = (calls - np.arange(calls)) / np.cumsum(ordered[::-1])[::-1][:calls]
    return np.minimum(factors[np.argmax(factors * ordered[:calls] <= 1)] * sizes, 1.0)


def audit(
    surrogate: Surrogate, pool: Pool, spread: float, calls: int, rng: np.random.Generator
) -> AuditedSample:
    """``spread`` is how many of its own standard deviations the surrogate is expected to err by."""
    question, prediction = surrogate.question, pool.prediction
    chances = audit_chances(pool, spread, calls)
    # Systematic sampling by clearance gives both sides of the boundary their due.
    order = np.argsort(prediction.clearance, kind="stable")
    places = np.searchsorted(np.cumsum(chances[order]), rng.random() + np.arange(calls))
    audited = np.unique(order.take(places, mode="clip"))
    checked = question.call(pool.points[audited])
    clearance, errors = surrogate.errors(checked)
    # A score of 0 and 1 is mistaken only near its boundary, so the far side is judged by itself.
    farthest = errors[np.argsort(clearance)[: max(len(errors) // 8, 5)]]
    true_scores = question.scores(checked.responses)
    changes = 1.0 * (true_scores >= question.threshold) - (clearance >= 0)
    growth = changes @ (pool.weights / chances)[audited] / (pool.probability + 1e-300)
    reach = _LEAST_REACH * float(np.clip(1 + growth, 1, 100))
    return AuditedSample(
        scores=prediction.scores,
        log_weights=np.log(pool.weights.clip(1e-320) * REPLICATES),
        replicates=pool.replicates,
        replicate_count=REPLICATES,
        method="surrogate",
        chances=chances,
        audited=audited,
        true_scores=true_scores,
        plausible_scores=_plausible_scores(pool, question.threshold, _size(errors), reach, rng),
        untested_share=_untested_share(pool, _size(farthest)),
    )


def _size(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2))) + 1e-100


def _untested_share(pool: Pool, spread: float) -> float:
    """What errors of this size could hide beyond what ``Pool.doubt`` allows, over the event."""
    chances = special.ndtr(-np.abs(pool.prediction.clearance) / spread)
    return float(pool.weights @ (chances - pool.doubt(spread))) / (pool.probability + 1e-300)


def _plausible_scores(
    pool: Pool, threshold: float, spread: float, reach: float, rng: np.random.Generator
) -> Floats:
    """Scores with errors of this size, within what ``Pool.doubt`` allows."""
    clearance, scores = pool.prediction.clearance, pool.prediction.scores
    stretch = 1 + spread * rng.standard_normal(len(scores)) / np.where(clearance, clearance, 1e-100)
    chances, allowed = special.ndtr(-np.abs(clearance) / spread), pool.doubt(spread, reach)
    is_ruled_out = (stretch < 0) & (rng.random(len(scores)) * chances > allowed)
    return np.where(is_ruled_out, scores, threshold + (scores - threshold) * stretch)
