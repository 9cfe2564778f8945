"""The log normalizers of all states, sampled or not, with their errors and overlap."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from rareevent.arrays import Floats, Ints
from rareevent.multistate.averages import share_totals
from rareevent.multistate.chains import ChainLayout
from rareevent.multistate.mixture import check_log_density
from rareevent.multistate.solver import Solution, solve_laplacian
from rareevent.stats.trust import weight_doubt
from rareevent.stats.weights import LogWeights

# Two states are linked if their log ratio is known this well: they share about four samples.
_LINKING_ERROR = 0.5


@dataclass(frozen=True)
class Normalizers:
    solution: Solution
    logs: Floats  # up to a constant
    products: Floats  # the sum over samples of the product of two states' normalised weights
    uncovered: list[int]  # unsampled states whose weight sits on a few samples

    @classmethod
    def build(cls, solution: Solution) -> Self:
        mixture = solution.mixture
        total = mixture.states.shape[0]
        logs, products = np.zeros(total), np.zeros((total, total))
        logs[mixture.rows] = mixture.base
        totals = solution.totals
        products[np.ix_(mixture.rows, mixture.rows)] = solution.gram / totals / totals[:, None]
        unsampled = np.setdiff1d(np.arange(total), mixture.rows)
        if not len(unsampled):
            return cls(solution, logs, products, [])

        log_mixture = mixture.log_density()
        uncovered = []
        for state in unsampled.tolist():
            row = mixture.states.row(state)
            check_log_density(row, f"log_density[{state}, {{}}]")
            weights = LogWeights(row - log_mixture)
            logs[state] = weights.log_total
            if not covers(weights):
                uncovered.append(state)
        base = np.nan_to_num(logs[unsampled, None], neginf=0.0)
        for columns, shares, block in mixture.blocks():
            extra = np.exp(mixture.states.read(unsampled, columns) - base - block)
            products[np.ix_(unsampled, mixture.rows)] += extra @ shares.T / totals
            products[np.ix_(unsampled, unsampled)] += extra @ extra.T
        products[:, unsampled] = products[unsampled].T
        return cls(solution, logs, products, uncovered)

    def pairwise_errors(self) -> Floats:
        """The standard error of each log ratio, for independent samples."""
        slopes = self._slopes()
        covariance = self.products + slopes.T @ self._pull(slopes)
        own = np.diag(covariance)
        return np.sqrt((own[:, None] + own - 2 * covariance).clip(0))

    def chain_errors(self, layout: ChainLayout) -> Floats:
        """The standard error of each log ratio to state 0, from the spread of whole chains."""
        mixture = self.solution.mixture
        pulls = self._pull(self._slopes())
        totals = [shares @ pulls for shares in share_totals(mixture, layout)]
        log_mixture = mixture.log_density()
        for state in np.flatnonzero(self.logs > -math.inf).tolist():
            weights = np.exp(mixture.states.row(state) - self.logs[state] - log_mixture)
            totals[0][:, state] += np.bincount(layout.units, weights)
            totals[1][:, state] += np.bincount(layout.origins, weights)
        influence = layout.deviations(*totals)
        return np.sqrt(((influence - influence[:, :1]) ** 2).sum(axis=0))

    def _slopes(self) -> Floats:
        """How each state's log normalizer changes with those that define the mixture."""
        slopes = self.solution.totals[:, None] * self.products[self.solution.mixture.rows]
        return slopes - slopes[:, [np.argmax(self.logs > -math.inf)]]

    def _pull(self, slopes: Floats) -> Floats:
        return solve_laplacian(self.solution.gram, self.solution.mixture.counts, slopes)


def covers(weights: LogWeights) -> bool:
    """Whether the samples reach everywhere that a target has mass, as far as its weights show."""
    return weight_doubt(weights, "") is None


def linked_groups(pairwise_errors: Floats) -> list[Ints]:
    """Sets of states with well-known ratios, the largest set first."""
    count, labels = connected_components(pairwise_errors <= _LINKING_ERROR, directed=False)
    return sorted(
        (np.flatnonzero(labels == label) for label in range(count)), key=len, reverse=True
    )
