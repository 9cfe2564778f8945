"""An unbiased estimate of an automaton's counts from each completion of a batch.

A model that has said something tends to repeat it, which plain samples never show if it is rare.
So some lookaheads that reach a first occurrence are drawn on to the end, with lookaheads of their
own. These *continuations* also give examples, and show where the decoded text disagrees with the
automaton.
"""

from typing import NamedTuple

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.decoding import Hook, Step, decode
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automata.base import Automaton
from rareevent.lm.events.patterns.frontier import Branches, Rows, Traffic, roulette
from rareevent.lm.events.patterns.lookahead import LATER, REFUND, Lookahead
from rareevent.lm.events.patterns.places import Text
from rareevent.lm.events.patterns.token_automaton import TokenAutomaton, token_automaton

# ``finish`` needs an allowance of this many rows for each of max_tokens.
LEAST_ALLOWANCE = 6
_COMMON = 3  # occurrences in a batch, from which its own completions can show what follows one


class ScaledTerms(NamedTuple):
    terms: Floats  # (completions, columns), in units of exp(log_scales)
    log_scales: Floats


class _Reader(Hook):
    """Reads a batch's texts as they are drawn, and makes each prefix a root of a lookahead."""

    def __init__(
        self, automaton: TokenAutomaton, texts: list[Text], lookahead: Lookahead | None
    ) -> None:
        self._automaton, self._texts, self.lookahead = automaton, texts, lookahead
        self.counts = np.zeros((len(texts), automaton.automaton.columns))
        self.log_weights = np.zeros(len(texts))
        self._is_resumed = np.array([text != automaton.start for text in texts], bool)

    def observe(self, step: Step, tokens: Ints) -> None:
        automaton, texts = self._automaton, [self._texts[row] for row in step.rows.tolist()]
        if self.lookahead is not None:
            resumed = np.flatnonzero(self._is_resumed[step.rows])
            self._is_resumed[step.rows] = False
            rows = np.append(np.arange(len(texts)), resumed)
            again = [texts[row] for row in resumed]
            roots = Rows(
                step.prefixes.bare().select(rows),
                [*map(automaton.root, texts), *map(automaton.resumed, again)],
                texts + again,
                self.counts[step.rows[rows]] > 0,
                step.rows[rows],
                0 * rows,
                self.log_weights[step.rows[rows]],
            )
            self.lookahead.open(roots, step.next.select(rows))
        lasts = (step.positions + 1 == step.max_tokens).tolist()
        read = map(automaton.read, texts, tokens.tolist(), lasts)
        for row, (text, found) in zip(step.rows.tolist(), read, strict=True):
            self._texts[row] = text
            for column in found:
                self.counts[row, column] += 1

    def select(self, ancestors: Ints) -> None:
        """Clones share their row's weight."""
        self._texts = [self._texts[row] for row in ancestors.tolist()]
        self.counts, self._is_resumed = self.counts[ancestors], self._is_resumed[ancestors]
        self.log_weights = (self.log_weights - np.log(np.bincount(ancestors)))[ancestors]


class Search(Hook):
    """Follows a batch through the decode loop, and sums the lookahead from each prefix.

    The batch's rows are plain samples. A resampling may add clones at the end, whose estimates go
    to the sample that they descend from.
    """

    def __init__(
        self,
        automaton: Automaton,
        prefixes: Prefixes,
        max_tokens: int,
        rng: np.random.Generator,
        crowd: int = 1,
    ) -> None:
        self._automaton = reading = token_automaton(automaton, prefixes, max_tokens)
        self._max_tokens, self._rng, self._crowd = max_tokens, rng, crowd
        self._samples, self._families = len(prefixes), np.arange(len(prefixes))
        self.spent = 0  # rows that ``finish`` put through the model
        self.examples: list[tuple[Ints, float]] = []  # of rare occurrences, with log weights
        texts = [reading.start] * len(prefixes)
        for row, position in np.argwhere(prefixes.tokens >= 0).tolist():
            texts[row] = reading.read(texts[row], int(prefixes.tokens[row, position]), False)[0]
        self._reader = _Reader(reading, texts, Lookahead(reading, max_tokens, rng, crowd))

    @property
    def log_weights(self) -> Floats:
        return self._reader.log_weights

    def observe(self, step: Step, tokens: Ints) -> None:
        self._reader.observe(step, tokens)

    def select(self, ancestors: Ints) -> None:
        self._families = self._families[ancestors]
        self._reader.select(ancestors)

    def finish(self, counts: Floats, allowance: float = np.inf) -> ScaledTerms:
        """Each sample's estimate, given the true ``counts`` of all rows."""
        lookahead, read, families = self._reader.lookahead, self._reader.counts, self._families
        assert lookahead is not None
        reserve = LEAST_ALLOWANCE * self._max_tokens / 2
        gains = lookahead.finish(max(0.9 * allowance - reserve, reserve))
        self.spent = lookahead.spent
        # Only the other samples choose a sample's route, so that the choice biases nothing.
        has_one = read[: self._samples] > 0
        is_rare = (has_one.sum(axis=0) - has_one < _COMMON)[families]
        gains = gains.select(~(is_rare[gains.rows, gains.labels] & (gains.tokens == LATER)))
        parts = [(gains.rows, gains.labels, gains.log_weights, _signs(gains))]
        misread = (counts - read) * ~((read > 0) & is_rare)
        rows, columns = np.nonzero(misread)
        parts.append((rows, columns, self.log_weights[rows], misread[rows, columns]))
        if lookahead.firsts and len(firsts := self._chosen_firsts(lookahead, is_rare, allowance)):
            values = self._continue(firsts, allowance - self.spent)
            parts.append((firsts.owners, firsts.nodes, firsts.log_weights, values))
        rows, columns, log_weights, factors = map(np.concatenate, zip(*parts, strict=True))
        log_scales = np.full(read.shape[1], -np.inf)
        np.maximum.at(log_scales, columns, log_weights)
        log_scales[log_scales == -np.inf] = 0.0
        terms = np.zeros(has_one.shape)
        sizes = np.exp(log_weights - log_scales[columns])
        np.add.at(terms, (families[rows], columns), factors * sizes)
        return ScaledTerms(terms, log_scales)

    def _chosen_firsts(self, lookahead: Lookahead, is_rare: Bools, allowance: float) -> Rows:
        """Some texts that end with a rare column's first occurrence; their nodes are columns."""
        parents, firsts = lookahead.firsts.gathered()
        firsts = firsts.select(is_rare[parents.owners[firsts.rows], firsts.labels])
        traffic = Traffic.none(parents.prefixes)
        _, copies = traffic.admit(firsts, parents.prefixes, lookahead.allocation.continuations)
        limit = max(((allowance - self.spent) / self._max_tokens - 2) / 2, 1.0)
        return roulette(parents, firsts, copies, self._rng, limit, stay_equal=False)

    def _continue(self, firsts: Rows, allowance: float) -> Floats:
        """For each unit of weight: the later occurrences, and what the automaton misread."""
        reading, max_tokens, prefixes = self._automaton, self._max_tokens, firsts.prefixes
        automaton, columns = reading.automaton, firsts.nodes.tolist()
        confirmed, lookahead, texts = np.ones(len(firsts)), None, firsts.texts
        if not automaton.is_event:
            lasts = (prefixes.lengths == max_tokens).tolist()
            read = list(map(reading.read, texts, prefixes.last_tokens.tolist(), lasts))
            texts, pairs = [text for text, _ in read], zip(read, columns, strict=True)
            confirmed = np.array([found.count(column) for (_, found), column in pairs])
            lookahead = Lookahead(reading, max_tokens, self._rng, self._crowd, focus=firsts.nodes)
        reader = _Reader(reading, texts, lookahead)
        hooks = [] if automaton.is_event else [reader]
        ends = decode(prefixes, max_tokens, self._rng, hooks, at_once=prefixes.batch_size)
        drawn = int((ends.lengths - prefixes.lengths).sum())
        true = np.array(list(map(automaton.count, ends.texts, columns)))
        values = true - confirmed - reader.counts[np.arange(len(firsts)), columns]
        self.spent += drawn
        if lookahead is not None:
            later = lookahead.finish(allowance - drawn)
            later = later.select(later.labels == firsts.nodes[later.rows])
            sizes = _signs(later) * np.exp(later.log_weights)
            values += np.bincount(later.rows, sizes, len(firsts))
            self.spent += lookahead.spent
        self.examples = [
            (ends.tokens[row], firsts.log_weights[row]) for row in np.flatnonzero(true)
        ]
        # Each occurrence that the last token confirms has led here.
        return values / confirmed


def _signs(gains: Branches) -> Floats:
    return np.where(gains.tokens == REFUND, -1.0, 1.0)
