"""Gaussian process regression, with its kernel and output scale chosen by likelihood.

It is written here since a run fits it hundreds of times: the libraries build an (n, n, d) array for
each gradient, and none fits the output's transform together with the kernel.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from scipy.linalg import blas, lapack

from rareevent.arrays import Bools, Floats
from rareevent.static.surrogate.pieces import piece_of
from rareevent.static.surrogate.transforms import Transform

_JITTER = 1e-12  # of the largest prior variance
_LENGTH_SPREAD = 1.5  # of the log lengths about their mean, a priori
_DIRECTION_SPREAD = 0.25
_PRICE = 0.7  # in log likelihood, of each number in the directions and the planes
_DIRECTION_UNIT = 0.05  # a step in them that weighs about as one in a log length
_LOG_LENGTHS, _LOG_VARIANCES, _LOGITS = (-1.5, 7.0), (-26.0, 6.0), (-22.0, 22.0)


@dataclass(frozen=True)
class Kernel:
    """A stationary kernel with a length for each input, plus polynomial trends and noise.

    ``log_variances`` are those of the stationary part, the trends of ``_trends``, and the noise,
    up to a common factor. Each row of ``directions`` is a further coordinate, over its length, so
    that a response may bend along combinations of the inputs. With ``planes``, the response is
    independent from one of their pieces to the next.
    """

    log_lengths: Floats
    log_variances: Floats
    directions: Floats
    is_analytic: bool = False  # the squared exponential, in place of Matern 5/2
    planes: Floats | None = None
    is_convex: bool = True  # whether the planes were fitted to the response, or to minus it

    @classmethod
    def initial(cls, dimension: int) -> "Kernel":
        lengths = np.full(dimension, math.log(3 + 2 * math.sqrt(dimension)))
        return cls(lengths, np.array([-1.0, -1, -6, -6, -10]), np.empty((0, dimension)))

    def with_numbers(self, lengths: Floats, variances: Floats, directions: Floats) -> "Kernel":
        return Kernel(lengths, variances, directions, self.is_analytic, self.planes, self.is_convex)

    def stationary(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """The correlations, and their slopes in minus half the squared distance."""
        first, second = (
            np.hstack([each * np.exp(-self.log_lengths), each @ self.directions.T])
            for each in (first, second)
        )
        squares = first @ (-2 * second.T)
        squares += (first**2).sum(axis=1)[:, None]
        squares += (second**2).sum(axis=1)
        if self.is_analytic:
            correlations = np.exp(-0.5 * squares.clip(0, 400))
            return correlations, correlations
        distances = np.sqrt(5 * squares.clip(0, 8_000))
        decay = np.exp(-distances)
        slopes = (1 + distances) * decay
        return slopes + squares * decay * (5 / 3), slopes * (5 / 3)

    def trend_basis(self, features: Floats) -> Floats:
        variances = np.exp(self.log_variances)
        constant = np.full((len(features), 1), math.sqrt(variances[:-1].sum()))
        parts = zip(_trends(features), np.sqrt(variances[1:-1]), strict=True)
        return np.hstack([constant, *(basis * spread for basis, spread in parts)])

    def covariance(self, first: Floats, second: Floats) -> Floats:
        """Without the noise."""
        stationary = math.exp(self.log_variances[0]) * self.stationary(first, second)[0]
        stationary += self.trend_basis(first) @ self.trend_basis(second).T
        return stationary * self.share_piece(first, second)

    def share_piece(self, first: Floats, second: Floats) -> Bools | bool:
        if self.planes is None:
            return True
        return piece_of(self.planes, first)[:, None] == piece_of(self.planes, second)


def _trends(features: Floats) -> list[Floats]:
    """Bases of about unit variance: linear, each input's square, and the squared radius."""
    scale, squares = 1 / math.sqrt(features.shape[1]), (features**2 - 1) / 3
    return [scale * features, scale * squares, scale * squares.sum(axis=1, keepdims=True)]


class Posterior:
    """Of latent margins, (n, m). The columns share a kernel, up to its scale."""

    features: Floats
    kernel: Kernel
    transform: Transform
    cost: float
    _whitener: Floats
    _weights: Floats
    _centres: Floats
    _scales: Floats
    _noise: float

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of a new call's transformed margins."""
        cross = self.kernel.covariance(features, self.features)
        means = self._centres + cross @ self._weights
        explained = blas.dtrmm(1.0, self._whitener, cross.T, lower=True, overwrite_b=True)
        prior = math.exp(self.kernel.log_variances[0]) + (
            self.kernel.trend_basis(features) ** 2
        ).sum(axis=1)
        variances = (prior - np.einsum("ij,ij->j", explained, explained)).clip(0) + self._noise
        return means, np.sqrt(variances)[:, None] * self._scales

    def correlations(self, features: Floats) -> Floats:
        """Between the errors of predictions at these points, noise included."""
        explained = self._whitener @ self.kernel.covariance(self.features, features)
        matrix = self.kernel.covariance(features, features) - explained.T @ explained
        np.fill_diagonal(matrix, matrix.diagonal().clip(0) + self._noise)
        spreads = np.sqrt(matrix.diagonal())
        return (matrix / spreads / spreads[:, None]).clip(-1, 1)

    def observed(self, margins: Floats, means: Floats, spreads: Floats) -> Floats:
        """The latent margins of true calls, at which these were predicted."""
        return self.transform(margins)


class GaussianProcess(Posterior):
    """Regression on transformed margins."""

    def __init__(
        self, features: Floats, margins: Floats, kernel: Kernel, transform: Transform
    ) -> None:
        self.features, self.margins = features, margins
        self.kernel, self.transform = kernel, transform
        self._variances = np.exp(kernel.log_variances)
        self._correlations, self._slopes = kernel.stationary(features, features)
        basis = kernel.trend_basis(features)
        self._together = kernel.share_piece(features, features)
        matrix = (self._variances[0] * self._correlations + basis @ basis.T) * self._together
        self._noise = self._variances[-1] + _JITTER * matrix.diagonal().max()
        for _ in range(20):
            root, failed = lapack.dpotrf(matrix + self._noise * np.eye(len(matrix)), lower=True)
            if not failed:
                break
            self._noise *= 10
        self._whitener = lapack.dtrtri(root, lower=True)[0]
        self._log_root = float(np.log(root.diagonal()).sum())
        latent = transform(margins)
        self._centres = latent.mean(axis=0)
        whitened, self.cost = self._whitened_and_cost(transform)
        self._weights = self._whitener.T @ whitened
        self._scales = np.sqrt((whitened**2).mean(axis=0))

    def _whitened_and_cost(self, transform: Transform) -> tuple[Floats, float]:
        """The cost is minus the log posterior density, for an average column at its best scale."""
        latent = transform(self.margins)
        whitened = self._whitener @ (latent - latent.mean(axis=0))
        misfit = len(latent) / 2 * np.log((whitened**2).sum(axis=0))
        misfit -= transform.log_slopes(self.margins).sum(axis=0)
        lengths = self.kernel.log_lengths
        prior = ((lengths - lengths.mean()) ** 2).sum() / (2 * _LENGTH_SPREAD**2)
        directions = self.kernel.directions
        prior += (directions**2).sum() / (2 * _DIRECTION_SPREAD**2) + _PRICE * directions.size
        prior += 0 if self.kernel.planes is None else _PRICE * self.kernel.planes[1:].size
        return whitened, float(misfit.mean() + self._log_root + prior)

    def _kernel_gradient(self) -> Floats:
        """Of the cost, in the log lengths and the log variances."""
        scaled_weights = self._weights / self._scales
        sensitivity = self._whitener.T @ self._whitener
        sensitivity -= scaled_weights @ scaled_weights.T / len(self._scales)
        sensitivity *= self._together
        lengths = self.kernel.log_lengths
        pulls, scaled = sensitivity * self._slopes, self.features * np.exp(-lengths)
        by_length = pulls.sum(axis=1) @ scaled**2 - ((pulls @ scaled) * scaled).sum(axis=0)
        by_length = self._variances[0] * by_length + (lengths - lengths.mean()) / _LENGTH_SPREAD**2
        parts = [((sensitivity @ basis) * basis).sum() for basis in _trends(self.features)]
        shared = sensitivity.sum() + np.array([np.vdot(sensitivity, self._correlations), *parts])
        by_variance = self._variances * np.append(shared, sensitivity.trace()) / 2
        # The jitter grows with the variances, so their common factor changes nothing.
        by_variance[:-1] -= by_variance.sum() * self._variances[:-1] / self._variances[:-1].sum()
        along = self.features @ self.kernel.directions.T
        by_direction = (pulls @ along - pulls.sum(axis=1)[:, None] * along).T @ self.features
        by_direction = (
            self._variances[0] * by_direction + self.kernel.directions / _DIRECTION_SPREAD**2
        )
        return np.r_[by_length, by_variance, _DIRECTION_UNIT * by_direction.ravel()]

    def with_directions(self, count: int) -> Kernel:
        """A kernel to start from, along the directions in which the mean varies the most."""
        steps = 1e-2 * np.eye(width := self.features.shape[1])
        some = self.features[-60:]
        moved = (some[:, None] + np.vstack([steps, -steps])).reshape(-1, width)
        means = (self.kernel.covariance(moved, self.features) @ self._weights)[:, 0].reshape(
            len(some), 2, width
        )
        gradients = means[:, 0] - means[:, 1]
        gradients /= np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-300
        _, sizes, axes = np.linalg.svd(
            gradients - 0.8 * gradients.mean(axis=0), full_matrices=False
        )
        directions = 0.2 * np.sqrt(sizes[:count, None] / sizes[0]) * axes[:count]
        lengths = np.full(width, math.log(10 + 5 * math.sqrt(width)))
        variances = np.array([0.0, -2, -8, -8, -7])
        return self.kernel.with_numbers(lengths, variances, directions)

    def tuned(self, steps: int, bend: bool) -> "GaussianProcess":
        """With the kernel at a nearby optimum; with ``bend``, a lone column's transform too."""
        width, margins = self.features.shape[1], self.margins
        least, most = _curvature_range(margins)

        def transform_at(logit: float) -> Transform:
            curvature = np.array([least + (most - least) * special.expit(logit)])
            return Transform(curvature) if bend else self.transform

        def cost_and_gradient(numbers: Floats) -> tuple[float, Floats]:
            numbers = np.where(np.isfinite(numbers), numbers, start)
            lengths, variances, directions = np.split(numbers[:-1], [width, width + 5])
            directions = _DIRECTION_UNIT * directions.reshape(-1, width)
            kernel = self.kernel.with_numbers(lengths, variances, directions)
            trial = GaussianProcess(self.features, margins, kernel, transform_at(numbers[-1]))
            best[0] = min(best[0], trial, key=lambda process: process.cost)
            bent = trial._whitened_and_cost(transform_at(numbers[-1] + 1e-5))[1] if bend else 0
            by_logit = (bent - trial.cost) / 1e-5 if bend else 0.0
            return trial.cost, np.append(trial._kernel_gradient(), by_logit)

        best = [self]
        share = np.clip((self.transform.curvature[0] - least) / (most - least), 1e-9, 1 - 1e-9)
        variances = self.kernel.log_variances - self.kernel.log_variances.max()
        directions = self.kernel.directions.ravel() / _DIRECTION_UNIT
        start = np.r_[self.kernel.log_lengths, variances, directions, special.logit(share)]
        bounds = np.array(
            [_LOG_LENGTHS] * width
            + [_LOG_VARIANCES] * len(variances)
            + [(-100, 100)] * len(directions)
            + [_LOGITS]
        )
        options = {"maxfun": steps, "maxiter": steps, "ftol": 0.02 / max(abs(self.cost), 1)}
        optimize.minimize(
            cost_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return best[0]


def _curvature_range(margins: Floats) -> tuple[float, float]:
    """The curvatures at which a shifted logarithm is defined at these margins and at 0."""
    lowest, highest, near = margins.min(), margins.max(), 0.01 * float(np.ptp(margins))
    return -1 / (highest if highest > 0 else near), -1 / (lowest if lowest < 0 else -near)
