"""An unbiased estimate of some phrases' counts from each completion of a batch."""

from typing import NamedTuple

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automaton import phrase_automaton
from rareevent.lm.events.patterns.branching import Branching
from rareevent.lm.events.patterns.frontier import Frontier, Rows, Traffic
from rareevent.lm.events.patterns.lookahead import Lookahead
from rareevent.lm.events.patterns.reader import NEVER, Reader
from rareevent.lm.events.patterns.sequels import follow_mentions
from rareevent.lm.events.patterns.text import PhraseSet

# ``finish`` needs an allowance of this many rows for each of max_tokens.
LEAST_ALLOWANCE = 6
_COMMON_MENTIONS = 3  # in a batch, from which its own completions can show what follows one
_LEAST_SEQUELS = 4


class ScaledTerms(NamedTuple):
    terms: Floats  # (completions, columns), in units of exp(log_scales)
    log_scales: Floats


class Search:
    """Follows a batch through the decode loop, and sums the lookahead from each prefix.

    The batch's rows are plain samples. ``split`` adds clones, whose estimates go to the sample
    that they descend from.
    """

    def __init__(
        self,
        phrase_set: PhraseSet,
        prefixes: Prefixes,
        max_tokens: int,
        rng: np.random.Generator,
        crowd: int = 1,
    ) -> None:
        self._automaton = automaton = phrase_automaton(prefixes.model, phrase_set)
        self._max_tokens, self._rng, self._crowd = max_tokens, rng, crowd
        self._samples = len(prefixes)
        self.families = np.arange(len(prefixes))
        self.log_weights = np.zeros(len(prefixes))
        self.spent = 0  # rows that ``finish`` put through the model
        self.examples: list[tuple[Ints, float]] = []  # of rare phrases, with log weights
        self._reader = Reader.of(automaton, prefixes)
        self._lookahead = Lookahead(automaton, max_tokens, self._collect, rng, crowd=crowd)
        # Occurrences that begin up to the first mention, and after it.
        self._log_gains = np.full((2, len(prefixes), automaton.columns), -np.inf)
        self._mentions = Frontier()

    def observe(self, step: Step, tokens: Ints) -> None:
        roots = self._reader.roots(
            step.prefixes.bare(), step.rows, self.log_weights[step.rows], with_overlaps=False
        )
        self._lookahead.open(roots, step.next)
        self._reader.read(step.rows, step.prefixes.lengths, tokens)

    def split(self, ancestors: Ints) -> None:
        """Follow a resampling that keeps every row in its place and adds clones at the end."""
        self.log_weights = (self.log_weights - np.log(np.bincount(ancestors)))[ancestors]
        self.families = self.families[ancestors]
        self._reader.select(ancestors)

    def finish(self, counts: Floats, allowance: float = np.inf) -> ScaledTerms:
        """Each sample's estimate, given the true ``counts`` of all rows."""
        reserve = LEAST_ALLOWANCE * self._max_tokens / 2
        self._lookahead.finish(max(0.9 * allowance - reserve, reserve))
        self.spent = self._lookahead.spent
        del self._lookahead  # it refers back to this search, and would keep its caches alive
        mentioned = self._reader.first_mentions != NEVER
        # Only the other samples choose a sample's route, so that the choice biases nothing.
        own = mentioned[: self._samples]
        is_rare = own.sum(axis=0) - own < _COMMON_MENTIONS
        if not self._automaton.first_only:
            is_rare |= self._automaton.overlapping  # only sequels count overlaps
        early, late = self._log_gains
        log_gains = np.logaddexp(early, np.where(is_rare, -np.inf, late))
        misread = (counts - self._reader.counts()) * ~(mentioned & is_rare[self.families])
        rows, columns = np.nonzero(misread)
        corrections = [(rows, columns, self.log_weights[rows], misread[rows, columns])]
        if self._mentions.size:
            corrections.append(self._sequels(is_rare, allowance - self.spent))
        rows, columns, log_weights, factors = map(np.concatenate, zip(*corrections, strict=True))
        log_scales = log_gains.max(axis=0)
        np.maximum.at(log_scales, columns, log_weights)
        log_scales[log_scales == -np.inf] = 0.0
        terms = np.exp(log_gains - log_scales)
        sizes = np.exp(log_weights - log_scales[columns])
        np.add.at(terms, (self.families[rows], columns), factors * sizes)
        return ScaledTerms(terms, log_scales)

    def _collect(self, rows: Rows, branching: Branching) -> None:
        _, gains, closings = branching
        first_mentions, owners = self._reader.first_mentions, rows.owners[gains.rows]
        is_late = rows.starts[gains.rows] > first_mentions[owners, gains.labels]
        places = (is_late.astype(np.int64), self.families[owners], gains.labels)
        np.logaddexp.at(self._log_gains, places, gains.log_weights)
        limits = first_mentions[rows.owners[closings.rows], closings.labels]
        self._mentions.add(
            rows, closings.select(np.flatnonzero(rows.starts[closings.rows] <= limits))
        )
        self._mentions.compact(self._automaton.columns, self._sequel_visits, self._rng)

    def _sequel_visits(self, traffic: Traffic) -> Floats:
        # Whether a phrase occurs depends little on what follows its first mention.
        effort = 1 / 16 if self._automaton.first_only else 1 / 4
        balanced = np.sqrt(traffic.effective_sizes * self._samples / self._crowd)
        return _LEAST_SEQUELS + effort * balanced

    def _sequels(self, is_rare: Bools, allowance: float) -> tuple[Ints, Ints, Floats, Floats]:
        """The rows, columns, log weights and values of what follows first mentions."""
        branches = self._mentions.branches
        families = self.families[self._mentions.owners(branches)]
        branches = branches.select(np.flatnonzero(is_rare[families, branches.labels]))
        traffic = self._mentions.new_traffic(self._automaton.columns)
        limit = max((allowance / self._max_tokens - 2) / 2, 1.0)
        chosen = self._mentions.thin(branches, traffic, self._sequel_visits, self._rng, limit)
        mentions = self._mentions.grow(chosen)
        values, self.examples, spent = follow_mentions(
            self._automaton, mentions, self._max_tokens, self._rng, self._crowd, allowance
        )
        self.spent += spent
        return mentions.owners, mentions.nodes, mentions.log_weights, values
