"""Characters and words: which count as the same, and which join into one word."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

MOST_CHARACTERS = 1_000_000  # of all the phrases of one observable

# What a character is to a word's edge. A neighbour spoils an edge of its own kind or a lower one.
GAP, DIGIT, LETTER = range(3)

_UNSPACED_SCRIPTS = re.compile(
    "["
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar, Khmer
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\uff66-\uff9f"  # kana, bopomofo, iteration marks
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "]"
)
_VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_WORD_RUNS = re.compile(r"[^\W\d_]+(?: [^\W\d_]+)*")


def as_phrases(phrases: str | Iterable[str]) -> tuple[str, ...]:
    """The distinct phrases, in their order."""
    single = isinstance(phrases, str | bytes) or not isinstance(phrases, Iterable)
    listed: list[Any] = [phrases] if single else list(phrases)
    for phrase in listed:
        if isinstance(phrase, re.Pattern):
            raise TypeError("a phrase is plain text; give a regular expression to lm.Pattern")
        if not isinstance(phrase, str):
            raise TypeError(f"a phrase must be text, got {type(phrase).__name__}: {phrase!r}")
    if not listed or not all(listed):
        raise ValueError("give at least one phrase, each with at least one character")
    if (length := sum(map(len, listed))) > MOST_CHARACTERS:
        raise ValueError(
            f"the phrases hold {length:,} characters, and the limit is {MOST_CHARACTERS:,}"
        )
    ordered = sorted(listed) if isinstance(phrases, set | frozenset) else listed
    return tuple(dict.fromkeys(map(str, ordered)))


@lru_cache(maxsize=2**16)
def word_kind(character: str) -> int:
    """An accent or vowel sign is a letter. Scripts written without spaces have no word edges."""
    if not character or _UNSPACED_SCRIPTS.match(character) or _VARIATION_SELECTORS.match(character):
        return GAP
    if character.isalpha() or unicodedata.category(character) in {"Mn", "Mc"}:
        return LETTER
    return DIGIT if character.isdecimal() else GAP


def spoils(edge: int, neighbour: int) -> bool:
    """Whether a phrase with that kind of edge is only part of a word beside such a neighbour."""
    return GAP < edge <= neighbour


@lru_cache(maxsize=2**16)
def fold_character(character: str, ignore_case: bool = True) -> str:
    """The one character that stands for all that count as the same."""
    if unicodedata.category(character) == "Zs":
        return " "
    composed = unicodedata.normalize("NFC", character)
    forms = (composed.casefold(), composed.lower()) if ignore_case else ()
    return next(form for form in (*forms, composed, character) if len(form) == 1)


def fold(text: str, ignore_case: bool) -> str:
    """The text with composed accents and plain spaces, and perhaps in lower case."""
    if text.isascii():
        return text.lower() if ignore_case else text
    composed = unicodedata.normalize("NFC", text)
    return "".join(fold_character(character, ignore_case) for character in composed)


def word_runs(text: str) -> list[list[str]]:
    """The stretches of words that single spaces join; a word is a maximal run of letters."""
    return [run.split(" ") for run in _WORD_RUNS.findall(fold(text, ignore_case=False))]


def ngram_slots(text: str, order: int) -> int:
    """The number of places at which ``order`` words follow each other."""
    return sum(max(len(run) - order + 1, 0) for run in word_runs(text))
