"""The four candidate potentials of the readability bins, and the choice among them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.events.path_sampling.chains import PathProblem
from rareevent.lm.events.path_sampling.logistic import LogisticPotential
from rareevent.lm.events.path_sampling.mixture import BinMasses, MixturePotential
from rareevent.lm.events.path_sampling.pooling import Pool
from rareevent.lm.events.path_sampling.scoring import BinPotential, PathScorer, Training
from rareevent.lm.observables.text_counts import Growths
from rareevent.multistate.mixture import Mixture
from rareevent.multistate.states import TiltedStates
from rareevent.stats.control_variates import ENOUGH_HITS, assign_folds, fit_coefficient
from rareevent.stats.histogram import bin_index
from rareevent.stats.selection import Candidate, Fitted, Selection, select_by_cross_fitting

CANDIDATES = ("terminal", "terminal-coefficient", "logistic", "mixture")

_TRAINING_SAMPLES = 6_000


class Contest:
    """Estimates of each bin from each distinct completion, cross-fitted by whole chains."""

    def __init__(self, problem: PathProblem, pool: Pool, edges: Floats) -> None:
        samples, size = pool.samples, len(pool.samples.scores)
        assert samples.tree is not None
        growths = Growths.of(problem.start.model)
        scorer = PathScorer(samples.tree, growths, samples.scores, edges, problem.max_tokens)
        self._pool, self._scorer = pool, scorer
        self._sample_weights = np.exp(pool.reweighting.log_weights())
        self._weights = np.bincount(pool.completions, self._sample_weights, size)
        # A stretch's first completion has no sample, and no weight, if its first move was taken.
        self._chains, self._sides = np.zeros((2, size), dtype=np.int64)
        self._chains[samples.completions] = samples.chains
        self._sides[samples.completions] = np.sign(samples.tilts)[samples.rungs]
        self._used = np.bincount(pool.completions, minlength=size) > 0
        self.plain = np.eye(len(scorer.edges) + 1)[bin_index(scorer.scores, scorer.edges)]
        self._terminal = scorer.terminal_estimates()

    def run(self, names: Sequence[str], folds: int) -> Selection:
        candidates: dict[str, Candidate] = {
            "terminal": lambda _: self._terminal.__getitem__,
            "terminal-coefficient": self._with_coefficients,
            "logistic": partial(self._learned, LogisticPotential.fit),
            "mixture": partial(
                self._learned, lambda data: MixturePotential.fit(data, self._masses)
            ),
        }
        # Chains are numbered ladder by ladder, so dealing them out in turn stratifies the folds.
        fold_of = assign_folds(len(self._chains), folds, self._chains)
        return select_by_cross_fitting(
            {name: candidates[name] for name in names}, fold_of, self._loss
        )

    def chain_terms(self, estimates: Floats, completions: Bools) -> tuple[Floats, Ints]:
        """Each chain's part in the error of each bin, with the weights fixed, and its side.

        ``estimates`` has a row for each of the given completions.
        """
        used = self._used[completions]
        weights, sides = self._weights[completions][used], self._sides[completions][used]
        _, first, chains = np.unique(
            self._chains[completions][used], return_index=True, return_inverse=True
        )
        shape = (len(first), len(estimates))
        membership = sparse.csr_array((weights, (chains, np.flatnonzero(used))), shape)
        totals = membership @ estimates
        totals -= np.outer(membership.sum(axis=1), totals.sum(axis=0) / weights.sum())
        for side in np.unique(sides):
            totals[sides[first] == side] -= totals[sides[first] == side].mean(axis=0)
        return totals, sides[first]

    def variance_ratios(self, estimates: Floats, completions: Bools) -> Floats:
        """Chain-level variance over that of MBAR alone; NaN for a bin that holds no sample."""
        ours, plain = (
            (self.chain_terms(values, completions)[0] ** 2).sum(axis=0)
            for values in (estimates, self.plain[completions])
        )
        return np.divide(ours, plain, out=np.full(len(ours), np.nan), where=plain > 0)

    def _loss(self, estimates: Floats, completions: Bools) -> float:
        """In logs, so that every bin counts alike however rare it is."""
        return float(np.nansum(np.log(self.variance_ratios(estimates, completions) + 1e-12)))

    def _with_coefficients(self, training: Bools) -> Fitted:
        plain, improved = (
            self.chain_terms(values[training], training)[0].T
            for values in (self.plain, self._terminal)
        )
        hits = self.plain[training & self._used].sum(axis=0)
        coefficients = np.where(hits < ENOUGH_HITS, 1, list(map(fit_coefficient, plain, improved)))
        return lambda held: (
            self.plain[held] + coefficients * (self._terminal[held] - self.plain[held])
        )

    def _learned(self, fit: Callable[[Training], BinPotential], training: Bools) -> Fitted:
        samples = np.flatnonzero(training[self._pool.completions])
        if len(samples) > _TRAINING_SAMPLES:
            # Any fixed subset will do, but a regular stride would pick out a few chains.
            samples = np.random.default_rng(0).choice(samples, _TRAINING_SAMPLES, replace=False)
        completions = self._pool.completions[samples]
        potential = fit(self._scorer.training(completions, self._sample_weights[samples]))

        def estimates(held: Bools) -> Floats:
            values = self._terminal[held]
            values[self._used[held]] += self._scorer.corrections(potential, held & self._used)
            return values

        return estimates

    @cached_property
    def _masses(self) -> BinMasses:
        pool, solved = self._pool, self._pool.reweighting

        def log_weight(scores: Floats) -> Floats:
            values, tilts = scores.clip(*pool.samples.limits), pool.samples.tilts[pool.kept]
            states, rows = TiltedStates(values=values, tilts=tilts), np.arange(len(tilts))
            return -Mixture(
                states, rows, solved.counts.astype(float), solved.log_normalizers
            ).log_density()

        return BinMasses.build(
            self._scorer.scores[pool.completions], self._scorer.edges, log_weight
        )
