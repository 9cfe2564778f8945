"""Exact checks: the automaton against the decoded text, on arbitrary token sequences."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rareevent.lm.events.patterns.automaton import State, phrase_automaton
from rareevent.lm.events.patterns.reader import Reader
from rareevent.lm.events.patterns.text import PhraseSet
from rareevent.lm.events.patterns.token_index import UNDECIDED
from tests.lm.events.patterns.models import AWKWARD, random_table

TOKENS = (*AWKWARD, b"\xe6\x9d", b"\xb1", b"\xb1a", b"a\xe6", b"\x9d", "ha ha ha")
MODEL = random_table(TOKENS)
PHRASES = ["ha", "ha ha", "a", "é", "é ha", "東", "東a", "ha ha.", " h", "a ha ha é", "."]

texts = st.lists(st.integers(1, len(TOKENS) - 1), min_size=1, max_size=8)
phrase_lists = st.lists(st.sampled_from(PHRASES), min_size=1, max_size=3, unique=True).map(tuple)


def follow(automaton, state, tokens):
    """What a lookahead finds along ``tokens``, using only the tables that a search uses."""
    found = []
    for position, token in enumerate(tokens):
        edges, kind = automaton.edges(state), automaton.index.kinds[token]
        is_last = position == len(tokens) - 1
        if token in edges.special:
            table = edges.closings if is_last else edges.gains
            found += table[table[:, 0] == token, 1].tolist()
            if is_last or token not in edges.moves[:, 0]:
                break
            state = automaton.advance(state, token)[0]
            if automaton.tokens_needed[automaton.node(state)] > len(tokens) - 1 - position:
                break
        elif state.before is not None:
            break
        elif kind != UNDECIDED or is_last:
            return found + list(automaton.settle(state, min(kind, 1)))
        else:
            state, confirmed = automaton.advance(state, token)
            found += confirmed
            if state is None:
                break
    return found


def found_from_every_start(automaton, tokens):
    text, found = State(), []
    for start, token in enumerate(tokens):
        found += follow(automaton, automaton.root(text, with_overlaps=True), tokens[start:])
        text, confirmed = automaton.read(text, token)
        if confirmed and automaton.first_only:
            break
    return np.bincount(found, minlength=automaton.columns)


@settings(max_examples=500)
@given(texts, phrase_lists, st.booleans(), st.booleans())
def test_every_occurrence_is_found_once(tokens, phrases, whole_words, first_only):
    phrase_set = PhraseSet(phrases, whole_words, first_only)
    automaton = phrase_automaton(MODEL, phrase_set)
    true = phrase_set.counts(MODEL.vocabulary.decode([tokens]))[0]
    read = Reader.of(automaton, MODEL.start("", 8).extend([tokens])).counts()[0]
    assert read.tolist() == true.tolist()
    assert found_from_every_start(automaton, tokens).tolist() == true.tolist()
