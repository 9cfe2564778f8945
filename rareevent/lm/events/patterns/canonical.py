"""The lookahead as published: one spelling of each phrase, in full, from every prefix."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.patterns.automata.phrases import Phrases
from rareevent.lm.events.patterns.text import GAP, LETTER, spoils, word_kind
from rareevent.lm.events.patterns.token_trie import TokenTrie, split_unfinished, token_trie
from rareevent.lm.observables.base import Tracker


@dataclass
class _Trie:
    children: dict[int, "_Trie"] = field(default_factory=dict)
    ends: list[tuple[int, int]] = field(default_factory=list)  # column, and the kind of its edge


class CanonicalTracker(Tracker):
    """Table 2 of arXiv 2610.11399. Other spellings enter only where they are sampled."""

    def __init__(
        self, automaton: Phrases, phrases: tuple[str, ...], prefixes: Prefixes, max_tokens: int
    ) -> None:
        self._automaton, self._max_tokens, self._trie = automaton, max_tokens, _Trie()
        tokens = token_trie(prefixes.model)
        self._kinds = _opening_kinds(tokens)
        for number, phrase in enumerate(phrases):
            node = self._trie
            for token in tokens.usual_spelling(phrase):
                node = node.children.setdefault(token, _Trie())
            node.ends.append((number % automaton.columns, automaton.kind(phrase[-1])))

    def increment(self, step: Step, tokens: Ints) -> Floats:
        expected = np.zeros((len(tokens), self._automaton.columns))
        self._look_ahead(self._trie, step.prefixes, step.next, np.ones(len(tokens)), expected)
        return expected if expected.shape[1] > 1 else expected[:, 0]

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        counts = self._automaton.counts(completions.texts)
        remainders = counts.copy()
        for row, tokens in enumerate(completions.tokens.tolist()):
            for start in range(completions.lengths[row]):
                for column in self._spelled(tokens[start : completions.lengths[row]]):
                    remainders[row, column] -= 1
        return (counts, remainders) if counts.shape[1] > 1 else (counts[:, 0], remainders[:, 0])

    def _look_ahead(
        self, node: _Trie, prefixes: Prefixes, after: NextTokens, chances: Floats, expected: Floats
    ) -> None:
        for token, child in node.children.items():
            tokens = np.full(len(prefixes), token)
            longer = prefixes.extend(tokens)
            reached = chances * np.exp(after.log_probabilities(tokens))
            masses = np.eye(LETTER + 1)[[GAP]]
            if longer.lengths[0] < self._max_tokens:
                following = longer.next_tokens()
                if child.ends:
                    masses = following.class_masses(self._kinds)
                self._look_ahead(child, longer, following, reached, expected)
            for column, edge in child.ends:
                allowed = [not spoils(edge, kind) for kind in range(LETTER + 1)]
                expected[:, column] += reached * (masses @ allowed)

    def _spelled(self, tokens: list[int]) -> list[int]:
        """The phrases whose usual spelling opens ``tokens``."""
        node, columns = self._trie, []
        for length, token in enumerate(tokens, 1):
            if token not in node.children:
                break
            node = node.children[token]
            after = self._kinds.tables[0, tokens[length]] if length < len(tokens) else GAP
            columns += [column for column, edge in node.ends if not spoils(edge, after)]
        return columns


@lru_cache(maxsize=4)
def _opening_kinds(trie: TokenTrie) -> TokenClasses:
    kinds = np.array([word_kind(split_unfinished(piece)[0][:1]) for piece in trie.pieces])
    kinds[list(trie.stop_tokens)] = GAP
    return TokenClasses(kinds, LETTER + 1)
