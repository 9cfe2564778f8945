"""The chance of several occurrences, by splitting at each one.

A text *reaches* a level when its count, had it ended there, first gets that high. From texts
at one level, lookahead finds weighted texts at the next, which are resampled and drawn on.
"""

from typing import NamedTuple

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automaton import PhraseAutomaton, State
from rareevent.lm.events.patterns.branching import Branching
from rareevent.lm.events.patterns.frontier import Frontier, Rows, Traffic
from rareevent.lm.events.patterns.lookahead import Lookahead
from rareevent.lm.events.patterns.reader import Reader
from rareevent.lm.events.patterns.sequels import draw_on
from rareevent.smc.resampling import resample
from rareevent.stats.weights import LogWeights


class Population(NamedTuple):
    prefixes: Prefixes
    families: Ints  # the plain sample that each descends from
    log_weights: Floats

    def select(self, rows: Ints | Bools) -> "Population":
        return Population(self.prefixes.select(rows), self.families[rows], self.log_weights[rows])


def _merge(parts: list[Population]) -> Population:
    prefixes, families, log_weights = zip(*parts, strict=True)
    return Population(
        Prefixes.concatenate(prefixes), np.concatenate(families), np.concatenate(log_weights)
    )


class Climb:
    """One batch's way up to ``at_least`` occurrences.

    Each level costs at most the batch's plain completions plus ``allowance`` rows of lookahead,
    and the ends of the first and last levels' texts cost as much again as those completions.
    """

    def __init__(
        self,
        automaton: PhraseAutomaton,
        at_least: int,
        max_tokens: int,
        allowance: float,
        rng: np.random.Generator,
    ) -> None:
        self._automaton, self._at_least, self._max_tokens = automaton, at_least, max_tokens
        self._allowance, self._rng = allowance, rng
        self.spent = 0

    def run(self, prefixes: Prefixes) -> tuple[Completions, Population]:
        """The plain samples, and weighted whole texts with enough occurrences."""
        size = len(prefixes)
        population, ended = Population(prefixes, np.arange(size), np.zeros(size)), []
        for level in range(1, self._at_least + 1):
            arrivals, drawn, fell_short = self._rise(population, level)
            ended.append(drawn.select(fell_short))
            if level == 1:
                plain = self._complete(drawn).prefixes
            weights = LogWeights(np.append(arrivals.log_weights, -np.inf))
            if weights.all_zero:
                break
            population = arrivals.select(resample(weights.scaled, size, self._rng))
            population = population._replace(
                log_weights=np.full(size, weights.log_total - np.log(size))
            )
        else:
            ended.append(self._complete(population))
        # The decoded text has the last word, also on those that seemed to fall short.
        final = _merge(ended)
        counts = self._automaton.phrase_set.counts(self._completions(final.prefixes).texts)
        return self._completions(plain), final.select(counts.sum(axis=1) >= self._at_least)

    def _rise(self, population: Population, level: int) -> tuple[Population, Population, Bools]:
        """The texts at ``level``; the population drawn on; and which of those ended below it."""
        automaton, size, frontier = self._automaton, len(population.families), Frontier()

        def collect(rows: Rows, branching: Branching) -> None:
            closings = branching.closings
            frontier.add(rows, closings._replace(labels=np.zeros_like(closings.labels)))
            frontier.compact(1, lambda _: size, self._rng)

        lookahead = Lookahead(automaton, self._max_tokens, collect, self._rng)
        reader, since = Reader.of(automaton, population.prefixes), population.prefixes.lengths
        below = reader.counts().sum(axis=1) < level
        lookahead.resume(population.prefixes, reader.open_matches())
        ends, work = draw_on(
            population.prefixes, below, reader, self._max_tokens, self._rng, lookahead, level
        )
        lookahead.finish(self._allowance)
        self.spent += work + lookahead.spent
        drawn, reached = population._replace(prefixes=ends), reader.counts().sum(axis=1) >= level
        # A text that no lookahead leads to, such as one that rose two levels, goes on itself.
        own = drawn.select(reached)
        arrivals = [own.select(self._ways(own.prefixes, since[reached], level) == 0)]
        if frontier.size:
            chosen = frontier.thin(frontier.branches, Traffic(1), lambda _: 2 * size, self._rng)
            found = frontier.grow(chosen)
            ways = self._ways(found.prefixes, since[found.owners], level)
            log_weights = found.log_weights + population.log_weights[found.owners]
            log_weights -= np.log(np.maximum(ways, 1))
            families = population.families[found.owners]
            arrivals.append(Population(found.prefixes, families, log_weights).select(ways > 0))
        return _merge(arrivals), drawn, ~reached

    def _ways(self, prefixes: Prefixes, since: Ints, level: int) -> Ints:
        """How many lookaheads from ``since`` on find each text as it reaches the level."""
        rows = zip(prefixes.tokens.tolist(), prefixes.lengths, since, strict=True)
        ways = [_ways(self._automaton, row[:end], first, level) for row, end, first in rows]
        return np.array(ways, np.int64)

    def _complete(self, population: Population) -> Population:
        prefixes = population.prefixes
        reader, everyone = Reader.of(self._automaton, prefixes), np.ones(len(prefixes), bool)
        ends, work = draw_on(prefixes, everyone, reader, self._max_tokens, self._rng)
        self.spent += work
        return population._replace(prefixes=ends)

    def _completions(self, prefixes: Prefixes) -> Completions:
        return Completions.of(prefixes, prefixes.tokens[:, : self._max_tokens])


def _ways(automaton: PhraseAutomaton, tokens: list[int], since: int, level: int) -> int:
    """0 unless the text reaches the level with its last token."""
    text, confirmed, searches = State(), 0, []
    for position, token in enumerate(tokens):
        if position == since:
            searches.append(State(None, text.rivals))
        if position >= since:
            searches.append(automaton.root(text, with_overlaps=True))
        text, found = automaton.read(text, token)
        confirmed += len(found)
        if confirmed + len(automaton.waiting(text.rivals)) >= level:
            closings = (automaton.edges(state).closings[:, 0] == token for state in searches)
            return sum(map(np.count_nonzero, closings)) if position == len(tokens) - 1 else 0
        advanced = (automaton.advance(state, token)[0] for state in searches)
        searches = [state for state in advanced if state is not None]
    return 0
