"""Weighted averages under a target, with errors that allow for the estimated normalizers.

To first order an average moves with the sum over samples of an influence: the sample's own
weighted deviation, plus its pull on the log normalizers times the average's slope in those.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from rareevent.arrays import Floats, Ints
from rareevent.multistate.chains import ChainLayout
from rareevent.multistate.mixture import Mixture
from rareevent.multistate.solver import newton, solve_laplacian
from rareevent.stats.weights import LogWeights

_SMALL_REPLICATE_STEP = 1e-2  # leaves an error near 1e-4, far below the spread of the replicates


@dataclass(frozen=True)
class Terms:
    """Several weighted sums at once. Sample ``n`` has the values in row ``rows[n]``.

    Each column has its own scale, so that a probability of 1e-400 sits beside one of 0.5.
    """

    rows: Ints
    shares: Floats  # each sample's part of its row's weight
    weights: Floats  # each row's
    log_scales: Floats  # each column's
    weighted: Floats  # (rows, columns): value times weight, in the column's scale

    @classmethod
    def build(cls, values: Floats, rows: Ints, log_weights: Floats) -> Self:
        largest = np.full(len(values), -np.inf)
        np.maximum.at(largest, rows, log_weights)
        shares = np.exp(log_weights - np.nan_to_num(largest, neginf=0.0)[rows])
        totals = np.maximum(np.bincount(rows, shares, len(values)), 1.0)
        row_logs = (largest + np.log(totals))[:, None]
        log_scales = np.nan_to_num(np.where(values != 0, row_logs, -np.inf).max(axis=0), neginf=0.0)
        weighted = values * np.exp(np.minimum(row_logs - log_scales, 0))
        return cls(rows, shares / totals[rows], np.exp(row_logs[:, 0]), log_scales, weighted)

    @property
    def means(self) -> Floats:
        return self.weighted.sum(axis=0)

    @property
    def deviations(self) -> Floats:
        return self.weighted - np.outer(self.weights, self.means)


@dataclass(frozen=True)
class Spread:
    """The sampling law of each column's mean, and what it rests on."""

    errors: Floats
    skewness: Floats
    degrees_of_freedom: Floats
    support: Floats  # how many samples or chains, in effect, make up the thinner side of the mean
    r_hat: Floats


def independent_spread(terms: Terms, mixture: Mixture, gram: Floats) -> Spread:
    """The asymptotic variance of Kong et al. (2003), without any N x N matrix."""
    deviations = terms.deviations
    slopes = _slopes(terms, deviations, mixture)
    squares, cubes = (np.bincount(terms.rows, terms.shares**n, len(deviations)) for n in (2, 3))
    through_normalizers = (slopes * solve_laplacian(gram, mixture.counts, slopes)).sum(axis=0)
    variances = squares @ deviations**2 + np.maximum(through_normalizers, 0)
    sides = (deviations.clip(0), (-deviations).clip(0))
    return Spread(
        errors=np.sqrt(variances),
        skewness=_ratio(cubes @ deviations**3, variances**1.5),
        degrees_of_freedom=np.full(len(variances), np.inf),
        support=np.minimum(*(_ratio(side.sum(axis=0) ** 2, squares @ side**2) for side in sides)),
        r_hat=np.ones(len(variances)),
    )


def chain_spread(terms: Terms, mixture: Mixture, gram: Floats, layout: ChainLayout) -> Spread:
    """The spread of the influence from one whole chain to the next."""
    deviations = terms.deviations
    pulls = solve_laplacian(gram, mixture.counts, _slopes(terms, deviations, mixture))
    sides = [
        layout.unit_totals(terms.shares, terms.rows, (sign * deviations).clip(0))
        for sign in (1, -1)
    ]
    by_unit, by_state = share_totals(mixture, layout)
    influence = layout.deviations(
        sides[0] - sides[1] + by_unit @ pulls,
        layout.state_totals(terms.shares, terms.rows, deviations) + by_state @ pulls,
    )
    variances = (influence**2).sum(axis=0)
    # Fewer degrees of freedom are left when a few chains hold most of the variance.
    uneven = 3 * _ratio(variances**2, (influence**4).sum(axis=0))
    return Spread(
        errors=np.sqrt(variances),
        skewness=_ratio((influence**3).sum(axis=0), variances**1.5),
        degrees_of_freedom=np.minimum(uneven, len(influence) - layout.strata.max() - 1).clip(1),
        support=np.minimum(*(_ratio(s.sum(axis=0) ** 2, (s**2).sum(axis=0)) for s in sides)),
        r_hat=layout.r_hat(terms.shares, terms.rows, deviations),
    )


def share_totals(mixture: Mixture, layout: ChainLayout) -> tuple[Floats, Floats]:
    """Each sampled state's shares, summed over each unit's samples and over each state's."""
    by_unit = np.zeros((len(layout.strata), len(mixture.rows)))
    by_state = np.zeros((layout.origins.max() + 1, len(mixture.rows)))
    for columns, shares, _ in mixture.blocks():
        for totals, groups in ((by_unit, layout.units), (by_state, layout.origins)):
            present, index = np.unique(groups[columns], return_inverse=True)
            pointers = np.arange(len(index) + 1)
            totals[present] += sparse.csc_array((np.ones(len(index)), index, pointers)) @ shares.T
    return by_unit, by_state


def bootstrap_errors(
    terms: Terms,
    mixture: Mixture,
    layout: ChainLayout,
    replicates: int,
    rng: np.random.Generator,
) -> Floats:
    """The spread of the means when whole chains are redrawn and the equations solved again."""
    distinct, columns = mixture.states.distinct()
    mixture = replace(mixture, states=distinct)
    log_mixture = mixture.log_density()
    means = np.empty((replicates, len(terms.log_scales)))
    for replicate in range(replicates):
        multiplicity = layout.resample(rng)
        counts = _sums(layout.origins, multiplicity)[mixture.rows]
        redrawn = replace(
            mixture,
            rows=mixture.rows[counts > 0],
            counts=counts[counts > 0],
            base=mixture.base[counts > 0],
            multiplicity=_sums(columns, multiplicity),
        )
        solved = newton(redrawn, 50, _SMALL_REPLICATE_STEP).mixture
        changes = LogWeights(log_mixture - solved.log_density()).scaled
        factors = _sums(
            terms.rows, terms.shares * multiplicity * changes[columns], len(terms.weights)
        )
        means[replicate] = factors @ terms.weighted / max(float(factors @ terms.weights), 1e-100)
    return means.std(axis=0, ddof=1)


def _slopes(terms: Terms, deviations: Floats, mixture: Mixture) -> Floats:
    """How each mean changes with each sampled state's log normalizer."""
    slopes = np.zeros((len(mixture.rows), deviations.shape[1]))
    for columns, shares, _ in mixture.blocks():
        slopes += (shares * terms.shares[columns]) @ deviations[terms.rows[columns]]
    return slopes


def _sums(groups: Ints, values: Floats, size: int = 0) -> Floats:
    return np.asarray(np.bincount(groups, values, size), dtype=np.float64)


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
