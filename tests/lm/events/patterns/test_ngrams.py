import itertools

import numpy as np
import pytest

from rareevent import lm
from rareevent.lm.events.patterns import observables
from rareevent.lm.events.patterns.ngrams import ngram_statistics
from rareevent.lm.events.patterns.text import ngram_slots
from tests.lm.events.patterns.models import exact_counts, random_table

MODEL = random_table(("</s>", " a", " b", " c", "b", "."))
NGRAMS = [
    " ".join(words) for order in (1, 2, 3) for words in itertools.product("abc", repeat=order)
]


@pytest.mark.parametrize("lookahead", ["all", "canonical"])
def test_counts_and_frequencies_match_enumeration(lookahead, monkeypatch):
    monkeypatch.setattr(observables, "GROUP", 16)
    table = ngram_statistics(
        MODEL, "", NGRAMS[::-1], max_tokens=4, samples=1500, lookahead=lookahead, rng=0
    )
    for ngram in NGRAMS:
        counts, probabilities = exact_counts(MODEL, "", lm.Count(ngram), 4)
        order = len(ngram.split())
        slots, _ = exact_counts(MODEL, "", lambda text, order=order: ngram_slots(text, order), 4)
        mean = probabilities @ counts
        for estimate, truth in [
            (table.counts[ngram], mean),
            (table.frequencies[ngram], mean / (probabilities @ slots)),
        ]:
            # The published lookahead seldom meets the spellings that begin without a space.
            if lookahead == "all" or not ngram.startswith("b"):
                assert abs(estimate.value - truth) < 4.5 * estimate.standard_error
    assert np.median([estimate.relative_error for estimate in table.frequencies]) < 0.1


def test_a_phrase_with_punctuation_has_no_frequency():
    with pytest.raises(ValueError, match="EachCount"):
        ngram_statistics(MODEL, "", ["a. b"], max_tokens=4)
