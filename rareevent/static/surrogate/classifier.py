"""A Gaussian process for a response that only says yes or no, by expectation propagation.

Regression on such labels would put the boundary near every miss. Here a label only gives the sign
of a smooth latent margin (Rasmussen and Williams, 2006, section 3.6).
"""

import math

import numpy as np
from scipy import linalg, special

from rareevent.arrays import Floats
from rareevent.static.surrogate.gaussian_process import Kernel, Posterior
from rareevent.static.surrogate.transforms import Transform

_LABEL_NOISE = 1e-4  # a variance, in units of the linear trend's
_SWEEPS, _DAMPING = 14, 0.6
# Lengths over the root of the dimension, and log variances: from a plane to a rough boundary.
_KERNELS = (
    (4.0, [-4, 0, -7, -5, -30]),
    (4.0, [0, 0, -4, -3, -30]),
    (2.0, [1, 0, -2, -1, -30]),
    (1.0, [1, 0, -2, -1, -30]),
)


class Classifier(Posterior):
    """``cost`` is minus the log chance of each label, given all the others."""

    def __init__(self, features: Floats, margins: Floats, kernel: Kernel) -> None:
        signs, prior = np.sign(margins[:, 0]), kernel.covariance(features, features)
        precisions = np.full(len(signs), 1 / prior.diagonal().mean())
        pulls = signs * np.sqrt(precisions)  # each site's mean, times its precision
        for _ in range(_SWEEPS):
            root = linalg.cholesky(prior + np.diag(1 / precisions), lower=True)
            whitener = linalg.lapack.dtrtri(root, lower=True)[0]
            weights = whitener.T @ (whitener @ (pulls / precisions))
            diagonal = (whitener**2).sum(axis=0)
            # What the other labels say of each point.
            variances = (1 / diagonal - 1 / precisions).clip(_LABEL_NOISE / 10)
            means = pulls / precisions - weights / diagonal
            spreads = np.sqrt(variances + _LABEL_NOISE)
            agreements = signs * means / spreads
            hazards = _hazard(agreements)
            shrinks = (hazards * (agreements + hazards)).clip(1e-6, 0.99) / spreads**2
            wanted = shrinks / (1 - variances * shrinks)
            precisions += _DAMPING * (wanted - precisions)
            pulls += _DAMPING * (wanted * (means + signs * hazards / spreads / shrinks) - pulls)
        self.features, self.kernel, self.transform = features, kernel, Transform(np.zeros(1))
        self.cost = -float(special.log_ndtr(agreements).sum())
        self._whitener, self._weights, self._noise = whitener, weights[:, None], _LABEL_NOISE
        self._centres, self._scales = np.zeros(1), np.ones(1)

    def observed(self, margins: Floats, means: Floats, spreads: Floats) -> Floats:
        """Latent margins that agree with the labels, as far off the means as is to be expected."""
        agreements = np.sign(margins) * means / spreads
        sizes = np.sqrt(1 - agreements * _hazard(agreements))
        # The latent scale is arbitrary, so sure labels that prove right must count in its favour.
        sizes *= np.where(agreements > 3, 0.7, 1.0)
        return means + np.sign(margins) * spreads * sizes


def _hazard(scores: Floats) -> Floats:
    return math.sqrt(2 / math.pi) / special.erfcx(-scores.clip(max=30) / math.sqrt(2))


def classifier_kernels(dimension: int) -> list[Kernel]:
    return [
        Kernel(
            np.full(dimension, math.log(length * math.sqrt(dimension + 2))),
            np.array(log_variances, dtype=np.float64),
            np.empty((0, dimension)),
        )
        for length, log_variances in _KERNELS
    ]
