"""What counts as an occurrence of a phrase in a text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arrays import Floats

_UNSPACED_SCRIPTS = re.compile(
    "["
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar, Khmer
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\uff66-\uff9f"  # kana, bopomofo, iteration marks
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "]"
)
_WORD_RUNS = re.compile(r"[^\W\d_]+(?: [^\W\d_]+)*")


def as_phrases(phrases: str | Iterable[str]) -> tuple[str, ...]:
    """The distinct phrases, in their order."""
    single = isinstance(phrases, str | bytes) or not isinstance(phrases, Iterable)
    listed: list[Any] = [phrases] if single else list(phrases)
    for phrase in listed:
        if not isinstance(phrase, str):
            raise TypeError(f"a phrase must be text, got {type(phrase).__name__}: {phrase!r}")
    if not listed or not all(listed):
        raise ValueError("give at least one phrase, each with at least one character")
    ordered = sorted(listed) if isinstance(phrases, set | frozenset) else listed
    return tuple(dict.fromkeys(map(str, ordered)))


def joins_words(character: str) -> bool:
    """Whether a phrase that touches ``character`` is only part of a longer word."""
    return character.isalpha() and not _UNSPACED_SCRIPTS.match(character)


def boundaries_needed(phrase: str, whole_words: bool) -> tuple[bool, bool]:
    """Whether a letter before the phrase, and one after it, spoil an occurrence."""
    return (
        whole_words and not _UNSPACED_SCRIPTS.match(phrase[0]),
        whole_words and not _UNSPACED_SCRIPTS.match(phrase[-1]),
    )


def count_phrase(text: str, phrase: str, whole_words: bool) -> int:
    """The occurrences of ``phrase``, overlapping ones included."""
    count, start = 0, text.find(phrase)
    while start >= 0:
        left, right = boundaries_needed(phrase, whole_words)
        end = start + len(phrase)
        before, after = text[max(start - 1, 0) : start], text[end : end + 1]
        count += not (left and joins_words(before)) and not (right and joins_words(after))
        start = text.find(phrase, start + 1)
    return count


def overlaps_itself(phrase: str, whole_words: bool) -> bool:
    """Whether one occurrence can begin inside the characters of another."""
    bounded = boundaries_needed(phrase, whole_words)[0]
    return any(
        phrase.startswith(phrase[offset:]) and not (bounded and joins_words(phrase[offset - 1]))
        for offset in range(1, len(phrase))
    )


@dataclass(frozen=True)
class PhraseSet:
    """Phrases, each counted in a column of its own; with ``first_only``, whether any occurs."""

    phrases: tuple[str, ...]
    whole_words: bool
    first_only: bool = False

    @property
    def columns(self) -> int:
        return 1 if self.first_only else len(self.phrases)

    def count(self, text: str, column: int) -> int:
        if self.first_only:
            return any(count_phrase(text, phrase, self.whole_words) for phrase in self.phrases)
        return count_phrase(text, self.phrases[column], self.whole_words)

    def counts(self, texts: Sequence[str]) -> Floats:
        """``(texts, columns)``."""
        table = [[self.count(text, column) for column in range(self.columns)] for text in texts]
        return np.array(table, np.float64).reshape(len(texts), self.columns)


def word_runs(text: str) -> list[list[str]]:
    """The stretches of words that single spaces join; a word is a maximal run of letters."""
    return [run.split(" ") for run in _WORD_RUNS.findall(text)]


def ngram_slots(text: str, order: int) -> int:
    """The number of places at which ``order`` words follow each other."""
    return sum(max(len(run) - order + 1, 0) for run in word_runs(text))
