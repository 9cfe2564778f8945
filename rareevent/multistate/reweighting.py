"""The solved MBAR equations, and what can be read from them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count, as_number
from rareevent.arrays import Floats, Ints
from rareevent.multistate.averages import (
    Spread,
    Terms,
    bootstrap_errors,
    chain_spread,
    independent_spread,
)
from rareevent.multistate.chains import ChainLayout
from rareevent.multistate.mixture import Mixture, check_log_density
from rareevent.multistate.normalizers import covers
from rareevent.multistate.states import States
from rareevent.runtime.run import Seed
from rareevent.stats.chain_diagnostics import R_HAT_LIMIT, ChainDiagnostics
from rareevent.stats.estimate import Estimate, Quantity
from rareevent.stats.histogram import Histogram, bin_index, check_edges
from rareevent.stats.result import Result
from rareevent.stats.status import Status
from rareevent.stats.trust import FEWEST_DRAWS, Doubt
from rareevent.stats.weights import LogWeights

Target = int | ArrayLike

_FEWEST_EFFECTIVE_CHAINS = 5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Reweighting(Result, tag="Reweighting"):
    """Samples from several states, pooled by MBAR.

    In the methods, ``target`` is the index of a state, or the unnormalised log density of any
    other law at the N samples. ``values`` has one number for each sample. With chains,
    ``bootstrap`` takes the standard error from that many replicates, each of which redraws whole
    chains and solves the equations again, in place of the first-order formula.
    """

    log_normalizers: Floats  # log(Z_k / Z_0)
    standard_errors: Floats  # of those; infinite for a state that nothing links to state 0
    overlap: Floats  # (K, K): the chance that a sample of state k is credited to state l
    counts: Ints
    states: States
    chains: Ints | None
    origins: Ints | None
    diagnostics: tuple[ChainDiagnostics | None, ...]  # for each state that chains sampled
    status: Status
    message: str

    @property
    def reliable(self) -> bool:
        return self.status is Status.SUCCESS

    def log_weights(self, target: Target = 0) -> Floats:
        """The log of each sample's weight under the target. The weights sum to 1."""
        weights = LogWeights(self._log_density(target) - self._log_mixture)
        if weights.all_zero:
            raise ValueError("the target has zero density at every sample")
        return weights.log_weights - weights.log_total

    def expectation(
        self, values: ArrayLike, target: Target = 0, *, bootstrap: int = 0, rng: Seed = None
    ) -> Estimate:
        """The mean of ``values`` under the target."""
        numbers = self._per_sample("values", values)
        if not np.isfinite(numbers).all():
            index = int(np.argmin(np.isfinite(numbers)))
            raise ValueError(f"values[{index}] is {numbers[index]}; a mean needs finite values")
        rows = np.arange(len(numbers))
        return self.averages(numbers[:, None], rows, target, bootstrap=bootstrap, rng=rng)[0]

    def probability(
        self,
        values: ArrayLike,
        threshold: float,
        target: Target = 0,
        *,
        bootstrap: int = 0,
        rng: Seed = None,
    ) -> Estimate:
        """P(value >= threshold) under the target, however small."""
        hits = self._scores(values) >= as_number("threshold", threshold)
        table, rows = np.array([[0.0], [1.0]]), hits.astype(np.int64)
        return self.averages(
            table, rows, target, quantity="probability", bootstrap=bootstrap, rng=rng
        )[0]

    def histogram(
        self,
        values: ArrayLike,
        bins: ArrayLike,
        target: Target = 0,
        *,
        bootstrap: int = 0,
        rng: Seed = None,
    ) -> Histogram:
        """The law of ``values`` under the target, over bins with the given edges."""
        edges = check_edges(bins)
        table, rows = np.eye(len(edges) + 1), bin_index(self._scores(values), edges)
        cells = self.averages(
            table, rows, target, quantity="probability", bootstrap=bootstrap, rng=rng
        )
        return Histogram.from_cells(edges, cells, status=self.status, message=self.message)

    def averages(
        self,
        table: Floats,
        rows: Ints,
        target: Target = 0,
        *,
        quantity: Quantity = "real",
        bootstrap: int = 0,
        rng: Seed = None,
    ) -> list[Estimate]:
        """The mean of each column of ``table[rows]``, which is never formed."""
        log_weights = self.log_weights(target)
        terms = Terms.build(table, rows, log_weights)
        spread = self._spread(terms, as_count("bootstrap", bootstrap, at_least=0), rng)
        sampled = np.ndim(target) == 0 and self.counts[np.asarray(target)] > 0
        covered = sampled or covers(LogWeights(log_weights))
        occupancy = np.bincount(rows, minlength=len(table))
        hits, ones = occupancy @ (table != 0), occupancy @ (table == 1)
        estimates = []
        for column, mean in enumerate(terms.means):
            estimate = Estimate(
                scaled_value=float(mean),
                scaled_error=float(spread.errors[column]),
                log_scale=float(terms.log_scales[column]),
                quantity=quantity,
                degrees_of_freedom=float(spread.degrees_of_freedom[column]),
                skewness=float(spread.skewness[column]),
            )
            if (
                quantity == "probability"
                and ones[column] == len(rows)
                and covered
                and self.reliable
            ):
                # Samples that all agree leave only the doubt of one that was not drawn.
                trials = max(
                    int(self._independent_share * LogWeights(log_weights).effective_size), 1
                )
                estimate = Estimate.from_hits(trials, trials)
            elif doubt := self._doubt(spread, column, covered, quantity != "real" and mean == 0):
                # The target's own samples hit no more often than all samples together.
                trials = self._own_samples(target) if sampled and quantity == "probability" else 0
                estimate = estimate.unreliable(*doubt, log_bounds=_ceiling(hits[column], trials))
            estimates.append(estimate)
        return estimates

    def details(self) -> str:
        lines = [str(self), f"{'state':>5} {'samples':>10} {'log(Z_k / Z_0)':>16} {'error':>9}"]
        for state, count in enumerate(self.counts):
            log_ratio, error = self.log_normalizers[state], self.standard_errors[state]
            line = f"{state:>5} {count:>10,} {log_ratio:>16.8g} {error:>9.2g}"
            lines.append(f"{line}  {self.diagnostics[state] or ''}".rstrip())
        return "\n".join(lines)

    def __str__(self) -> str:
        line = (
            f"MBAR over {len(self.counts)} states and {self.counts.sum():,} samples, "
            f"log normalizers to +- {self.standard_errors.max():.2g}"
        )
        return line if self.reliable else f"{line} UNRELIABLE, {self.status}: {self.message}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    @cached_property
    def _mixture(self) -> Mixture:
        rows = np.flatnonzero(self.counts)
        return Mixture(
            self.states, rows, self.counts[rows].astype(float), self.log_normalizers[rows]
        )

    @cached_property
    def _log_mixture(self) -> Floats:
        # The matrix is the caller's and is not copied, so see that it still solves the equations.
        counts = self._mixture.counts
        slack = 1e-3 + 10 * np.spacing(np.abs(self._mixture.base).max())
        if self.reliable and not np.allclose(self._gram.sum(axis=1), counts, rtol=slack):
            raise ValueError("log_density has changed since mbar was called; call it again")
        return self._mixture.log_density()

    @cached_property
    def _gram(self) -> Floats:
        return self._mixture.gram()

    @cached_property
    def _layout(self) -> ChainLayout | None:
        if self.chains is None or self.origins is None:
            return None
        return ChainLayout.build(self.chains, self.origins)

    @cached_property
    def _independent_share(self) -> float:
        """What a sample is worth in independent ones, in the state whose chains mix worst."""
        pairs = zip(self.diagnostics, self.counts, strict=True)
        return min([1.0, *(each.effective_size / count for each, count in pairs if each)])

    def _spread(self, terms: Terms, replicates: int, rng: Seed) -> Spread:
        if self._layout is None:
            if replicates:
                raise ValueError(
                    "the bootstrap redraws whole chains, so pass chains= to mbar; "
                    "independent samples are chains=np.arange(N)"
                )
            return independent_spread(terms, self._mixture, self._gram)
        spread = chain_spread(terms, self._mixture, self._gram, self._layout)
        if not replicates:
            return spread
        replicates = as_count("bootstrap", replicates, at_least=20)
        generator = np.random.default_rng(rng)
        errors = bootstrap_errors(terms, self._mixture, self._layout, replicates, generator)
        return replace(spread, errors=errors)

    def _doubt(self, spread: Spread, column: int, covered: bool, unobserved: bool) -> Doubt | None:
        """Why an average's error bar cannot be trusted, if it cannot."""
        if unobserved:
            return Status.UNOBSERVED, "No sample fell here; add a state that reaches it."
        if not self.reliable:
            return self.status, self.message
        if not covered:
            return Status.POOR_OVERLAP, "A few samples hold the target's weight; sample nearer it."
        if spread.r_hat[column] >= R_HAT_LIMIT:
            return Status.UNCONVERGED_CHAINS, (
                f"Split R-hat of this average is {spread.r_hat[column]:.2f}; run the chains longer."
            )
        fewest = FEWEST_DRAWS if self.chains is None else _FEWEST_EFFECTIVE_CHAINS
        if spread.support[column] < fewest:
            return Status.TOO_FEW_SAMPLES, (
                f"The error bar rests on about {spread.support[column]:.0f} "
                f"{'samples' if self.chains is None else 'chains'}; draw more, or add a state."
            )
        return None

    def _own_samples(self, target: Target) -> int:
        """How many independent samples the target's own state is worth."""
        state = int(np.asarray(target))
        if (diagnostics := self.diagnostics[state]) is not None:
            return int(min(diagnostics.effective_size, self.counts[state])) * diagnostics.reliable
        if self.chains is None:
            return int(self.counts[state])
        return len(np.unique(self.chains[self.origins == state % len(self.counts)]))

    def _log_density(self, target: Target) -> Floats:
        if np.ndim(target) == 0:
            return self.states.row(
                as_count("target", target, at_least=0, at_most=len(self.counts) - 1)
            )
        row = self._per_sample("target", target)
        check_log_density(row, "target[{}]")
        return row

    def _scores(self, values: ArrayLike) -> Floats:
        scores = self._per_sample("values", values)
        if np.isnan(scores).any():
            raise ValueError(f"values[{np.argmax(np.isnan(scores))}] is NaN")
        return scores

    def _per_sample(self, name: str, values: ArrayLike) -> Floats:
        numbers = np.asarray(values, dtype=np.float64)
        if numbers.shape != self.states.shape[1:]:
            raise ValueError(
                f"{name} must have one number for each of the {self.states.shape[1]:,} samples, "
                f"got shape {numbers.shape}"
            )
        return numbers


def _ceiling(hits: int, trials: int) -> tuple[float, float] | None:
    if hits >= trials:
        return None
    return -math.inf, Estimate.from_hits(hits, trials).log_confidence_interval()[1]
