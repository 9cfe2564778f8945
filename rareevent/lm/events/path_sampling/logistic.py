"""The logistic potential: each bin's probability, from 11 features of a prefix."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.path_sampling.scoring import Layer, Training

_FEATURES = 11
_MOST_PREFIXES = 16_000
_ITERATIONS = 12
_PRIOR_COMPLETIONS = 2.0  # the ridge on each bin's coefficients is worth this many completions


def _features(lengths: Any, counts: NDArray[Any], max_tokens: int) -> Floats:
    share = np.broadcast_to(lengths / max_tokens, len(counts))[:, None]
    inverse = np.broadcast_to(1 / (max_tokens - lengths), len(counts))[:, None]
    clock = [np.ones_like(share), share, share**2, inverse, np.sqrt(inverse)]
    return np.hstack([*clock, counts, counts * share])


@dataclass(frozen=True)
class LogisticPotential:
    """A multinomial model of the final bin, fitted by weighted cross-entropy."""

    coefficients: Floats  # (features, cells); the first row includes the log marginal probability
    max_tokens: int

    @classmethod
    def fit(cls, training: Training) -> Self:
        """Newton steps on every bin at once, each with its own 11 x 11 block of the Hessian.

        The blocks scale with the bins, so a bin of probability 1e-12 is fitted as well as any.
        """
        rows, lengths = np.nonzero(training.unfinished)
        stride = 1 + len(rows) // _MOST_PREFIXES
        chosen = (rows + lengths) % stride == 0
        rows, lengths = rows[chosen], lengths[chosen]
        coefficients = np.zeros((_FEATURES, training.cell_count))
        if len(rows) <= _FEATURES:
            return cls(coefficients, training.max_tokens)
        features = _features(lengths, training.counts[rows, lengths], training.max_tokens)
        whitener = _whitener(features)
        features = features @ whitener
        seen, cells = np.unique(training.cells[rows], return_inverse=True)
        weights = np.maximum(training.weights[rows] / training.weights[rows].sum(), 1e-200)
        marginals = np.bincount(cells, weights)
        ridges = _PRIOR_COMPLETIONS / np.bincount(training.cells)[seen]
        observed = np.array([np.bincount(cells, weights * column) for column in features.T])

        upper = np.triu_indices(_FEATURES)
        products = features[:, upper[0]] * features[:, upper[1]] * weights[:, None]
        fitted, blocks = (
            np.zeros((_FEATURES, len(seen))),
            np.empty((len(seen), _FEATURES, _FEATURES)),
        )
        for _ in range(_ITERATIONS):
            logits = (features @ fitted).astype(np.float32)
            odds = np.exp(logits.clip(-60, 60)).astype(np.float64)  # relative to the marginals
            odds /= (odds @ marginals)[:, None]
            blocks[:, upper[0], upper[1]] = blocks[:, upper[1], upper[0]] = odds.T @ products
            # The first feature is 1, so a block's first row holds the expected features.
            slopes = (observed / marginals - ridges * fitted).T - blocks[:, 0]
            steps = np.linalg.solve(
                blocks + ridges[:, None, None] * np.eye(_FEATURES), slopes[..., None]
            )[..., 0].T
            fitted += steps / np.maximum(np.linalg.norm(steps, axis=0), 1)
        coefficients[0] = -1e4  # bins that training never saw
        coefficients[:, seen] = whitener @ fitted
        coefficients[0, seen] += np.log(marginals)
        return cls(coefficients, training.max_tokens)

    def odds(self, lengths: Any, counts: NDArray[Any]) -> Floats:
        """(prefixes, cells): each prefix's probabilities, up to a factor."""
        lengths = np.minimum(lengths, self.max_tokens - 1)
        logits = _features(lengths, counts, self.max_tokens) @ self.coefficients
        return np.exp(logits - logits.max(axis=1, keepdims=True))

    def factors(self, length: int, increments: Ints) -> Floats:
        """(growths, cells): what each growth multiplies the odds by, whatever the counts."""
        added = np.hstack([increments, increments * length / self.max_tokens])
        return np.exp((added @ self.coefficients[-6:]).clip(-50, 50))

    def __call__(self, layer: Layer) -> Floats:
        odds = self.odds(layer.position + 1, layer.counts)
        factors = self.factors(layer.position + 1, layer.increments)
        return odds * ((layer.surprises / (odds @ factors.T)) @ factors)


def _whitener(features: Floats) -> Floats:
    """A map that leaves the first feature at 1, and the others centred and uncorrelated."""
    means, scales = features[:, 1:].mean(axis=0), features[:, 1:].std(axis=0) + 1e-9
    standard = (features[:, 1:] - means) / scales
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    whitener = np.eye(_FEATURES)
    whitener[1:, 1:] = axes / np.sqrt(variances + 1e-4) / scales[:, None]
    whitener[0, 1:] = -means @ whitener[1:, 1:]
    return whitener
