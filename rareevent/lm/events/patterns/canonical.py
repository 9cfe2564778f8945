"""The lookahead as published: one spelling of each phrase, in full, from every prefix."""

from dataclasses import dataclass, field

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.text import PhraseSet, boundaries_needed
from rareevent.lm.events.patterns.token_index import LETTER, token_index
from rareevent.lm.observables.base import Tracker


@dataclass
class _Trie:
    children: dict[int, "_Trie"] = field(default_factory=dict)
    ends: list[tuple[int, bool]] = field(default_factory=list)  # column, and if it needs a boundary


class CanonicalTracker(Tracker):
    """Table 2 of arXiv 2610.11399. Other spellings enter only where they are sampled."""

    def __init__(self, phrase_set: PhraseSet, prefixes: Prefixes, max_tokens: int) -> None:
        self._phrase_set, self._max_tokens = phrase_set, max_tokens
        self._index, self._trie = token_index(prefixes.model), _Trie()
        for column, phrase in enumerate(phrase_set.phrases):
            node = self._trie
            for token in self._index.usual_spelling(phrase):
                node = node.children.setdefault(token, _Trie())
            node.ends.append((column, boundaries_needed(phrase, phrase_set.whole_words)[1]))

    def increment(self, step: Step, tokens: Ints) -> Floats:
        expected = np.zeros((len(tokens), self._phrase_set.columns))
        self._look_ahead(self._trie, step.prefixes, step.next, np.ones(len(tokens)), expected)
        return expected

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        counts = self._phrase_set.counts(completions.texts)
        remainders = counts.copy()
        for row, tokens in enumerate(completions.tokens.tolist()):
            for start in range(completions.lengths[row]):
                for column in self._spelled(tokens[start : completions.lengths[row]]):
                    remainders[row, column] -= 1
        return counts, remainders

    def _look_ahead(
        self, node: _Trie, prefixes: Prefixes, after: NextTokens, chances: Floats, expected: Floats
    ) -> None:
        for token, child in node.children.items():
            tokens = np.full(len(prefixes), token)
            longer = prefixes.extend(tokens)
            reached = chances * np.exp(after.log_probabilities(tokens))
            no_letter = np.ones(len(prefixes))
            if longer.lengths[0] < self._max_tokens:
                following = longer.next_tokens()
                if child.ends:
                    no_letter = 1 - following.class_masses(self._index.classes)[:, LETTER]
                self._look_ahead(child, longer, following, reached, expected)
            for column, needs_boundary in child.ends:
                expected[:, column] += reached * no_letter if needs_boundary else reached

    def _spelled(self, tokens: list[int]) -> list[int]:
        """The phrases whose usual spelling opens ``tokens``."""
        node, columns = self._trie, []
        for length, token in enumerate(tokens, 1):
            if token not in node.children:
                break
            node = node.children[token]
            runs_on = length < len(tokens) and self._index.kinds[tokens[length]] == LETTER
            columns += [column for column, bounded in node.ends if not (bounded and runs_on)]
        return columns
