"""A proposal that reweights the standard normal law by how many parts have failed.

Voting systems have too many cut sets to list, but nearly all that matters is in that count.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.smc.draws import normal_points
from rareevent.static.proposals.cut_sets import CutSets
from rareevent.static.proposals.fitting import Cloud

_UNSEEN_SHARE = 0.1  # for the counts next to those seen


@dataclass(frozen=True)
class CountTilt:
    """Gives ``masses[n]`` to the points at which just ``n`` of ``columns`` are out of range."""

    dimension: int
    columns: Ints
    lows: Floats
    highs: Floats
    masses: Floats

    @classmethod
    def fit(cls, cloud: Cloud, parts: CutSets) -> "CountTilt":
        columns, owners = np.unique(parts.columns, return_inverse=True)
        lows, highs = np.full(len(columns), -np.inf), np.full(len(columns), np.inf)
        np.maximum.at(lows, owners, np.where(parts.edges < 0, parts.edges, -np.inf))
        np.minimum.at(highs, owners, np.where(parts.edges > 0, parts.edges, np.inf))
        seen = np.bincount(_counts(cloud.points[:, columns], lows, highs), cloud.weights)
        masses = np.convolve(seen, [_UNSEEN_SHARE / 2, 1 - _UNSEEN_SHARE, _UNSEEN_SHARE / 2])
        masses = masses[1 : len(columns) + 2]
        return cls(parts.dimension, columns, lows, highs, masses / masses.sum())

    @cached_property
    def _log_failing(self) -> Floats:
        return np.logaddexp(special.log_ndtr(self.lows), special.log_ndtr(-self.highs))

    @cached_property
    def _log_chances(self) -> Floats:
        """Row i, column n + 1: the log probability that just n of the parts from i on fail."""
        table = np.full((len(self.columns) + 1, len(self.masses) + 1), -np.inf)
        table[-1, 1] = 0
        for part, failing in reversed(list(enumerate(self._log_failing))):
            later = table[part + 1]
            table[part, 1:] = np.logaddexp(
                failing + later[:-1], np.log(-np.expm1(failing)) + later[1:]
            )
        return table

    def log_ratio(self, points: Floats) -> Floats:
        """log(q / f)."""
        with np.errstate(divide="ignore"):
            ratios = np.append(np.log(self.masses) - self._log_chances[0, 1:], -np.inf)
        return ratios.take(_counts(points[:, self.columns], self.lows, self.highs), mode="clip")

    def draw(self, uniforms: Floats, rng: np.random.Generator) -> Floats:
        count, chances = len(uniforms), self._log_chances
        owed = np.searchsorted(np.cumsum(self.masses)[:-1], uniforms[:, 0], side="right")
        failed = np.empty((len(self.columns), count), dtype=bool)
        for part, failing in enumerate(self._log_failing):
            log_chance = failing + chances[part + 1, owed] - chances[part, owed + 1]
            failed[part] = -rng.exponential(size=count) < log_chance
            owed -= failed[part]
        below, above = special.ndtr(self.lows), special.ndtr(-self.highs)
        fractions = 1 - rng.random(failed.T.shape)
        values = special.ndtri(below + (1 - below - above) * np.minimum(fractions, 1 - 1e-15))
        rows, parts = np.nonzero(failed.T)
        is_low = rng.random(len(rows)) * (below + above)[parts] < below[parts]
        edges = np.where(is_low, self.lows[parts], self.highs[parts])
        log_tails = special.log_ndtr(-np.abs(edges)) + np.log(fractions[rows, parts])
        values[rows, parts] = -np.sign(edges) * special.ndtri_exp(log_tails)
        points = normal_points(count, self.dimension, rng)
        points[:, self.columns] = values
        return points


def _counts(values: Floats, lows: Floats, highs: Floats) -> Ints:
    return np.sum((values <= lows) | (values >= highs), axis=1)
