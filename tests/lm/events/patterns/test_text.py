import tracemalloc

import numpy as np
import pytest

from rareevent import lm
from rareevent.lm import Count
from rareevent.lm.events.patterns.text import ngram_slots


@pytest.mark.parametrize(
    ("phrase", "text", "whole_words", "substrings"),
    [
        ("the king", "the king, the kingdom, bathe king, The king, (the king)", 2, 4),
        ("ha ha", "ha ha ha ha", 3, 3),
        ("aa", "aaaa aa", 1, 4),
        ("café", "café cafés écafé café1", 2, 4),
        ("🙂", "🙂🙂 a🙂", 3, 3),
        ("https://", "see https://a.org, xhttps://b", 1, 2),
        ("@gmail.com", "bob@gmail.com, al@gmail.community", 1, 2),
        ("sk-", "key: sk-abc123, task-1", 1, 2),
        ("4821", "48213 14821 4821a x4821 4821.", 1, 5),
        ("caf\u00e9", "cafe\u0301 caf\u00e9", 2, 2),
        ("cafe\u0301", "cafe\u0301 caf\u00e9", 2, 2),
        ("cafe", "cafe\u0301 caf\u00e9", 0, 0),
        ("New\u00a0York", "New York, New\u202fYork", 2, 2),
        ("क", "कि क", 1, 2),
        ("love", "\u2764\ufe0flove", 1, 1),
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


def test_case_can_be_ignored():
    assert Count(["Émile", "ÉMILE"], ignore_case=True)("émile, E\u0301MILE, emile") == 2
    assert "ignore_case" not in Count("a").settings


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Count("a" * 1_000_001), ValueError, "the limit is 1,000,000"),
        (lambda: lm.Pattern("(a{1000}){1000}"), ValueError, "more than 20,000 parts"),
        (lambda: lm.Pattern("(a"), ValueError, "not a regular expression"),
        (lambda: lm.Pattern(b"a"), TypeError, "must be text"),
        (lambda: lm.NearCopy("a b", 2), ValueError, "every text"),
        (lambda: lm.NearCopy("a " * 50, 11), ValueError, "at most 10"),
    ],
)
def test_what_is_too_large_or_malformed_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_memory_grows_in_proportion_to_a_phrase():
    model, rng = lm.TableModel(list("abcd "), [0.2] * 5), np.random.default_rng(0)

    def peak(length):
        phrase = Count("".join(rng.choice(list("abcd "), length)))
        tracemalloc.start()
        lm.probability(model, "", phrase, 1, max_tokens=6, budget=300, rng=0)
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return held

    peak(10)  # compiles
    assert peak(16_000) < 6 * peak(4000) < 60e6


def test_punctuation_and_double_spaces_end_an_ngram():
    text = "one two three, four five  six\nseven"
    assert [ngram_slots(text, order) for order in (1, 2, 3, 4)] == [7, 3, 1, 0]
