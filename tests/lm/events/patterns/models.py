"""Table models whose tokens spell phrases in awkward ways."""

from collections import Counter
from functools import cache

import numpy as np

from rareevent.lm.backends.table import TableModel
from rareevent.lm.observables.enumeration import enumerate_completions

AWKWARD = ("</s>", " ha", "ha", "h", "a h", " ", "a.", "", b"\xc3", b"\xa9", b"\xa9 ha")


@cache
def random_table(tokens=AWKWARD, spread=1.0, states=12):
    rng = np.random.default_rng(0)
    weights = np.exp(spread * rng.standard_normal((states, len(tokens))))
    transitions = rng.integers(states, size=weights.shape)
    return TableModel(tokens, weights / weights.sum(axis=1, keepdims=True), transitions, stop=[0])


def bigram(tokens, rows):
    """``rows[0]`` opens the text, and ``rows[i + 1]`` follows token ``i``."""
    rows = np.array(rows, dtype=float)
    transitions = np.broadcast_to(np.arange(1, len(tokens) + 1), rows.shape)
    return TableModel(tokens, rows / rows.sum(axis=1, keepdims=True), transitions)


def exact_counts(model, prompt, count, max_tokens):
    """The count in each possible text, and the texts' probabilities."""
    texts = _texts(model, prompt, max_tokens)
    return np.array([count(text) for text in texts]), np.array(list(texts.values()))


@cache
def _texts(model, prompt, max_tokens):
    completions, probabilities = enumerate_completions(model, prompt, max_tokens)
    texts = Counter()
    for text, probability in zip(completions.texts, probabilities.tolist(), strict=True):
        texts[text] += probability
    return texts


def word_edits(text, passage):
    """The least Levenshtein distance from any stretch of the text's words to the passage's."""
    words, row = text.split(), list(range(len(passage) + 1))
    least = row[-1]
    for word in words:
        above, row = row, [0]
        for place, wanted in enumerate(passage):
            row.append(min(above[place] + (word != wanted), above[place + 1] + 1, row[-1] + 1))
        least = min(least, row[-1])
    return least
