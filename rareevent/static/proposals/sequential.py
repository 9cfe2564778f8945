"""A proposal that fails each part with a chance that depends on the parts before it.

It can say "one failure in every train", "enough failures in all" or "a run of them", where there
are far too many cut sets to list.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.parts import Parts

MOST_PARTS = 400
_MOST_COUNTED, _MOST_LAGS, _LONGEST_RUN = 40, 16, 24
_CONTEXTS = _MOST_COUNTED + 2 * _MOST_LAGS + _LONGEST_RUN + 3
_MOST_CELLS = 60_000
_SWEEPS = 6
_RIDGE = 0.3  # one over the prior variance of a coefficient
_SIGNIFICANT = 3.0  # in standard errors
_MOST_ODDS = 5.0  # in logs, so that no state of a part is ruled out


@dataclass(frozen=True)
class Sequential:
    """The log odds that part ``i`` fails are its own, raised by a logistic regression."""

    parts: Parts
    own: Floats
    usual: Floats  # the mean number of failures before each part
    by_context: Floats
    by_part: Floats  # [j, i]: what the failure of part j adds for a later part i

    @classmethod
    def fit(cls, parts: Parts, cloud: Cloud) -> "Sequential":
        """By coordinate descent. A term for one part, or one pair, must be significant."""
        size, worth = len(parts), cloud.size
        cloud = cloud.part(np.argsort(-cloud.weights)[: _MOST_CELLS // size])
        failed, weights = parts.failed(cloud.points), min(worth, cloud.size) * cloud.weights
        usual = cloud.weights @ (np.cumsum(failed, axis=1) - failed)
        contexts = _all_contexts(failed, usual)
        # With a number of failures to make up, the odds rise as the parts run out.
        urgency = np.log(size / np.arange(size, 0, -1))
        shared = np.array([np.ones(size), urgency, parts.log_rates - parts.log_rates.mean()])
        own, by_context = np.zeros(size), np.zeros(_CONTEXTS)
        single, by_part = np.zeros(size), np.zeros((size, size))
        own += np.log(max(np.mean(cloud.weights @ failed), 1e-9) / np.exp(parts.log_rates).mean())
        odds = np.tile(_log_odds(parts) + own, (len(failed), 1))
        holders = [np.flatnonzero(column) for column in failed.T]

        def residuals(rows: Ints | slice, first: int = 0) -> tuple[Floats, Floats]:
            chances = 1 / (1 + np.exp(-odds[rows, first:]))
            weighted = weights[rows, None] * chances
            return weights[rows, None] * failed[rows, first:] - weighted, weighted * (1 - chances)

        for sweep in range(_SWEEPS):
            errors, spreads = (each.sum(axis=0) for each in residuals(slice(None)))
            curvature = (shared * spreads) @ shared.T + np.eye(len(shared))
            step = np.clip(np.linalg.solve(curvature, shared @ errors) @ shared, -1.5, 1.5)
            own += step
            odds += step
            for cells in contexts:
                errors, spreads = (
                    np.bincount(cells.ravel(), each.ravel(), _CONTEXTS).astype(np.float64)
                    for each in residuals(slice(None))
                )
                step = _newton(errors, spreads, by_context) * (spreads > 0)
                by_context += step
                odds += step[cells]
            if sweep < _SWEEPS // 2:
                continue
            errors, spreads = (each.sum(axis=0) for each in residuals(slice(None)))
            step = _if_significant(errors, spreads, single)
            single += step
            odds += step
            for part, rows in enumerate(holders):
                if weights[rows].sum() > 4:
                    errors, spreads = (each.sum(axis=0) for each in residuals(rows, part + 1))
                    step = _if_significant(errors, spreads, by_part[part, part + 1 :])
                    by_part[part, part + 1 :] += step
                    odds[rows, part + 1 :] += step
        return cls(parts, own + single, usual, by_context, by_part)

    @property
    def dimension(self) -> int:
        return self.parts.dimension

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        failed = self.parts.failed(points)
        raised = self.own + failed @ self.by_part
        raised += sum(self.by_context[cells] for cells in _all_contexts(failed, self.usual))
        log_priors = failed @ self._priors + np.log1p(-np.exp(self.parts.log_rates)).sum()
        ratios = np.empty((len(points), len(strengths)))
        for column, strength in enumerate(strengths):
            odds = self._odds(raised, self._priors, strength)
            ratios[:, column] = (odds * failed - np.log1p(np.exp(odds))).sum(axis=1) - log_priors
        return ratios

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        size, count = len(self.parts), len(uniforms)
        failed, (counts, runs) = np.zeros((size, count)), np.zeros((2, count), dtype=np.int64)
        limits = rng.logistic(size=failed.shape)
        for part in range(size):
            raised = self.own[part] + self.by_part[:part, part] @ failed[:part]
            for cells in _contexts(counts, self.usual[part], runs):
                raised += self.by_context[cells]
            failed[part] = fails = limits[part] < self._odds(raised, self._priors[part], strength)
            counts, runs = counts + fails, (runs + 1) * fails
        return self.parts.draw_exactly(failed.T > 0, rng)

    @cached_property
    def _priors(self) -> Floats:
        return _log_odds(self.parts)

    @staticmethod
    def _odds(raised: Floats, priors: Floats, strength: float) -> Floats:
        return priors + strength * np.minimum(np.maximum(raised, -1.0), _MOST_ODDS - priors)


def _log_odds(parts: Parts) -> Floats:
    return parts.log_rates - np.log1p(-np.exp(parts.log_rates))


def _contexts(counts: Ints, usual: Floats, runs: Ints) -> list[Ints]:
    """Cells of one table for the failures so far: their lag behind the usual, number, and run."""
    lags = np.clip(np.floor(4 * (usual - counts) + 0.3).astype(np.int64), -_MOST_LAGS, _MOST_LAGS)
    counts, runs = np.minimum(counts, _MOST_COUNTED), np.minimum(runs, _LONGEST_RUN)
    return [lags + _MOST_LAGS, counts + 2 * _MOST_LAGS + 1, _CONTEXTS - 1 - runs]


def _all_contexts(failed: Bools, usual: Floats) -> list[Ints]:
    places, runs = np.arange(1, failed.shape[1] + 1), np.zeros(failed.shape, dtype=np.int64)
    runs[:, 1:] = (places - np.maximum.accumulate(places * ~failed, axis=1))[:, :-1]
    return _contexts(np.cumsum(failed, axis=1) - failed, usual, runs)


def _newton(errors: Floats, spreads: Floats, values: Floats | float) -> Floats:
    return np.clip((errors - _RIDGE * values) / (spreads + _RIDGE), -1.5, 1.5)


def _if_significant(errors: Floats, spreads: Floats, values: Floats) -> Floats:
    is_active = (values != 0) | (errors**2 > _SIGNIFICANT**2 * (spreads + 0.3))
    return _newton(errors, spreads, values) * is_active
