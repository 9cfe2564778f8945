"""Exact checks: the lookaheads from all of a text's tokens add up to what the text holds."""

import re
from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rareevent.lm.events.patterns import token_automaton
from rareevent.lm.events.patterns.automata.copying import find_sources
from rareevent.lm.events.patterns.observables import Count, EachCount, NearCopy, Pattern
from rareevent.lm.events.patterns.token_automaton import TokenAutomaton
from rareevent.lm.events.patterns.token_trie import token_trie
from tests.lm.events.patterns.models import AWKWARD, random_table, word_edits

TOKENS = (*AWKWARD, b"\xe6\x9d", b"\xb1", b"\xb1a", b"a\xe6", b"\x9d", "ha ha ha")
TOKENS += ("Ha", "1", " 12", "1a", "\n", "a\n", "\u00a0", "_")
MODEL = random_table(TOKENS)
PHRASES = [
    "ha",
    "ha ha",
    "a",
    "é",
    "é ha",
    "東",
    "東a",
    "ha ha.",
    " h",
    "a ha ha é",
    ".",
    "1",
    "HA",
]
PROMPTS = ["", "a ha. 12 ha é ha ha", "Ha 1 東a\nha"]

texts = st.lists(st.integers(1, len(TOKENS) - 1), min_size=1, max_size=8)
cases = st.tuples(texts, st.booleans(), st.sampled_from(PROMPTS), st.sampled_from([1, 8]))
phrase_lists = st.lists(st.sampled_from(PHRASES), min_size=1, max_size=3, unique=True)

CLASSES = r"h a H é 東 1 \. \n . \w \W \d \s \S [ah] [^a] [a-z] [^\d\s] [\u4e00-\u9fff]".split()  # noqa: SIM905
PLACES = r"\b \B ^ $ \A \Z (?=a) (?!\d) (?<=\s) (?<![ah])".split()  # noqa: SIM905
WRAPPERS = "* + ? *? +? {2} {0,2} {1,3} {2,}".split()  # noqa: SIM905
patterns = st.recursive(
    st.sampled_from([*CLASSES, " ", "ha", *PLACES]),
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=4).map("".join),
        st.lists(inner, min_size=2, max_size=3).map(lambda parts: f"({'|'.join(parts)})"),
        st.builds("(?:{}){}".format, inner, st.sampled_from(WRAPPERS)),
        st.builds("(?{}:{})".format, st.sampled_from(["i", "s", "m", "-i"]), inner),
    ),
    max_leaves=7,
)
flags = st.sets(st.sampled_from([re.I, re.S, re.M, re.A])).map(sum)


def follow(automaton, place, tokens, first):
    """What a lookahead finds along ``tokens``, using only the tables that a search uses."""
    found = []
    for position, token in enumerate(tokens[first:], first):
        edges = automaton.edges(place)
        names = [token] if edges.classes is None else [token, ~int(edges.classes.tables[0, token])]
        gains = edges.last_gains if position == len(tokens) - 1 else edges.gains
        found += gains[np.isin(gains[:, 0], names), 1].tolist()
        moves = edges.moves[np.isin(edges.moves[:, 0], names), 1]
        if not len(moves):
            break
        place = automaton.advance(place, token)
    return found


def check(automaton, case):
    tokens, stops, prompt, most_listed = case
    tokens = [*tokens, 0] if stops else tokens
    sources = find_sources(automaton, [prompt], 99)
    reading = TokenAutomaton(token_trie(MODEL), automaton, sources)
    text, read, found = reading.start, [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(token_automaton, "_MOST_LISTED", most_listed)
        for position, token in enumerate(tokens):
            found += follow(reading, reading.root(text), tokens, position)
            text, confirmed = reading.read(text, token, position == len(tokens) - 1)
            read += confirmed
    true = automaton.counts(MODEL.vocabulary.decode([tokens]))[0].tolist()
    assert np.bincount(read, minlength=len(true)).tolist() == true
    assert np.bincount(found, minlength=len(true)).tolist() == true


@settings(max_examples=250, deadline=None)
@given(cases, phrase_lists, st.booleans(), st.booleans(), st.integers(0, 3))
def test_every_phrase_is_found_once(case, phrases, whole_words, ignore_case, needed):
    options = {"whole_words": whole_words, "ignore_case": ignore_case}
    if needed:
        check(Count(phrases, **options).event(needed), case)
    else:
        check(EachCount(phrases, **options).automaton(), case)


@settings(max_examples=500, deadline=None)
@given(cases, patterns, flags)
def test_a_pattern_is_found_exactly_when_re_finds_it(case, source, flags):
    pattern = Pattern(source, flags)
    assume(pattern.automaton() is not None)
    check(pattern.event(1), case)


@cache
def near_copy(words, edits):
    return NearCopy(" ".join(words), min(edits, len(words) - 1))


passages = st.lists(st.sampled_from(["ha", "a", "h", "ha.", "é", "12"]), min_size=1, max_size=6)


@settings(max_examples=200, deadline=None)
@given(cases, passages.map(tuple), st.integers(0, 5))
def test_a_near_copy_is_found_exactly_when_some_stretch_is_near(case, passage, edits):
    observable = near_copy(passage, edits)
    check(observable.event(1), case)
    text = MODEL.vocabulary.decode([case[0]])[0]
    assert observable(text) == (word_edits(text, passage) <= observable.edits)


@pytest.mark.parametrize(
    "source",
    [r"(\w+) \1", r"(?<!ab)c", r"a++b", r"(?>a|ab)c", r"(a)?(?(1)b|c)", r"[aeiou].{20}x"],
)
def test_what_the_automaton_cannot_express_has_none(source):
    assert Pattern(source).automaton() is None


def test_a_bounded_gap_needs_few_states():
    assert Pattern(r"\d.{0,60}@").automaton() is not None
