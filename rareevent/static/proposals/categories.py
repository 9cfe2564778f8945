"""A proposal with a table of chances for each discrete input, and a Gaussian for the others."""

from dataclasses import dataclass

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.static.normal_space.discrete import DiscreteSteps, draw_between
from rareevent.static.proposals.cloud import Cloud
from rareevent.static.proposals.fitting import fit_gaussian
from rareevent.static.proposals.gaussian import Gaussian
from rareevent.static.proposals.mixture import Mixture

_SIGNIFICANT = 3.5  # in standard errors


@dataclass(frozen=True)
class Categories:
    """The discrete inputs are independent of one another, and of the others."""

    dimension: int
    steps: DiscreteSteps
    log_tilts: Floats  # (columns, steps): log(q / f)
    others: Ints
    gaussian: Gaussian | None

    @classmethod
    def fit(cls, cloud: Cloud, steps: DiscreteSteps) -> "Categories":
        """Each input's own frequencies, shrunk towards a tilt that they all share."""
        dimension, priors, size = cloud.points.shape[1], steps.masses, cloud.size
        cells = steps.cells(cloud.points) + priors.shape[1] * np.arange(len(priors))
        seen = np.bincount(cells.ravel(), cloud.weights.repeat(len(priors)), priors.size)
        seen, ordinary = seen.reshape(priors.shape), np.ones(len(priors), dtype=bool)
        for _ in range(3):
            own, expected = seen[ordinary].sum(axis=0), priors[ordinary].sum(axis=0)
            common = priors * (own + 1 / size) / (expected + 1 / size)
            common /= common.sum(axis=1, keepdims=True)
            surprises = (seen - common) ** 2 / (common * (1 - common) + 1 / size)
            ordinary = size * surprises.max(axis=1) < _SIGNIFICANT**2
        # The share of the departure from the common tilt that is more than noise (James and Stein).
        noise = np.sum((common * (1 - common))[ordinary]) / size
        kept = max(1 - noise / max(np.sum((seen - common)[ordinary] ** 2), 1e-300), 0)
        masses = common + np.where(ordinary, kept, size / (size + 2))[:, None] * (seen - common)
        log_tilts = np.log(masses + 0.02 * priors + 1e-300) - np.log(priors + 1e-300)
        others = np.setdiff1d(np.arange(dimension), steps.columns)
        smooth = Cloud(cloud.points[:, others], cloud.weights, cloud.worth)
        return cls(
            dimension, steps, log_tilts, others, fit_gaussian(smooth) if len(others) else None
        )

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        cells = self.steps.cells(points)
        ratios = self.log_tilts[np.arange(cells.shape[1]), cells].sum(axis=1)[:, None] * strengths
        for column, strength in enumerate(strengths):
            ratios[:, column] -= np.log(self._masses(strength).sum(axis=1)).sum()
            if self.gaussian is not None:
                ratios[:, column] -= self._smooth(strength).log_weights(points[:, self.others])
        return ratios

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        points, ends = np.empty((len(uniforms), self.dimension)), self._masses(strength).cumsum(1)
        chosen = rng.random((len(points), len(ends))) * ends[:, -1]
        lows, highs, signs = self.steps.ends(np.sum([chosen > end for end in ends.T], axis=0))
        points[:, self.steps.columns] = signs * draw_between(lows, highs, rng)
        if self.gaussian is not None:
            [gaussian] = self._smooth(strength).components
            points[:, self.others] = gaussian.draw(uniforms[:, : len(self.others)], rng)
        return points

    def _masses(self, strength: float) -> Floats:
        return self.steps.masses * np.exp(strength * self.log_tilts)

    def _smooth(self, strength: float) -> Mixture:
        assert self.gaussian is not None
        if strength >= 0.75:
            return Mixture([self.gaussian if strength == 1 else self.gaussian.relaxed()], [1.0])
        return Mixture([self.gaussian.weakened(strength)], [1.0])
