import pytest

from rareevent.lm.events.patterns.count import Count
from rareevent.lm.events.patterns.text import ngram_slots, overlaps_itself


@pytest.mark.parametrize(
    ("phrase", "text", "whole_words", "substrings"),
    [
        ("the king", "the king, the kingdom, bathe king, The king, (the king)", 2, 4),
        ("ha ha", "ha ha ha ha", 3, 3),
        ("aa", "aaaa aa", 1, 4),
        ("café", "café cafés écafé café1", 2, 4),
        ("🙂", "🙂🙂 a🙂", 2, 3),
        ("東京", "私は東京に行く abc東京def", 2, 2),
        ("Python", "我用Python写 CPython", 1, 2),
    ],
)
def test_counts_in_text(phrase, text, whole_words, substrings):
    assert Count(phrase)(text) == whole_words
    assert Count(phrase, whole_words=False)(text) == substrings


def test_a_list_counts_each_distinct_phrase():
    assert Count(["a", "b", "a"])("a b a c") == 3


@pytest.mark.parametrize(
    ("phrases", "error"), [("", ValueError), ([], ValueError), (3, TypeError), ([b"a"], TypeError)]
)
def test_bad_phrases_are_refused(phrases, error):
    with pytest.raises(error, match="phrase"):
        Count(phrases)


def test_overlap_respects_the_boundary():
    assert overlaps_itself("ha ha", True)
    assert not overlaps_itself("tent", True)
    assert overlaps_itself("tent", False)


def test_punctuation_and_double_spaces_end_an_ngram():
    text = "one two three, four five  six\nseven"
    assert [ngram_slots(text, order) for order in (1, 2, 3, 4)] == [7, 3, 1, 0]
