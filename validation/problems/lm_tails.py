"""Table models and scores whose tails are known exactly, down to 1e-12."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.backends.table import TableModel

# Reads one more token into a summary of the text.
Reader = Callable[[Any, str], Hashable]


@dataclass(frozen=True)
class TailProblem:
    """P(score(text) >= threshold). The estimator sees ``score`` alone, as a black box.

    The exact value comes from ``read``, which folds the tokens into a summary that begins as
    ``empty``, and ``finish``, which turns the summary into the score.
    """

    name: str
    model: TableModel
    score: Callable[[str], float]
    threshold: float
    max_tokens: int
    empty: Hashable
    read: Reader
    finish: Callable[[Any], float] = float

    @cached_property
    def law(self) -> dict[float, float]:
        """The probability of each score."""
        model = self.model
        law: dict[float, float] = defaultdict(float)
        texts = [piece.decode() for piece in model.vocabulary.token_bytes]
        # Tokens that are read alike and lead to one state are summed before the next step.
        live, stops = {(0, self.empty): 1.0}, model.is_stop
        for _ in range(self.max_tokens):
            following: dict[tuple[int, Hashable], float] = defaultdict(float)
            for (state, summary), mass in live.items():
                row = zip(
                    texts, stops, model.probabilities[state], model.transitions[state], strict=True
                )
                for text, stop, chance, target in row:
                    if stop:
                        law[self.finish(summary)] += mass * chance
                    elif chance:
                        following[target, self.read(summary, text)] += mass * chance
            live = following
        for (_, summary), mass in live.items():
            law[self.finish(summary)] += mass
        return dict(law)

    @property
    def probability(self) -> float:
        return sum(mass for score, mass in self.law.items() if score >= self.threshold)


def count_a(text: str) -> float:
    return text.count("a")


def longest_run(text: str) -> float:
    return max((len(list(run)) for letter, run in groupby(text) if letter == "a"), default=0)


def word_length(text: str) -> float:
    return len(text.replace(" ", "")) / max(text.count(" "), 1)


def few_letters(text: str) -> float:
    return -len(set(text))


def pairs(text: str) -> float:
    return text.count("ab")


def _read_a(count: int, token: str) -> int:
    return count + token.count("a")


def _read_run(summary: tuple[int, int], token: str) -> tuple[int, int]:
    current = summary[1] + 1 if token == "a" else 0
    return max(summary[0], current), current


def _read_words(summary: tuple[int, int], token: str) -> tuple[int, int]:
    return summary[0] + len(token.strip()), summary[1] + token.count(" ")


def _read_pairs(summary: tuple[int, bool], token: str) -> tuple[int, bool]:
    return summary[0] + (summary[1] and token == "b"), token == "a"


def _first(summary: tuple[int, Any]) -> float:
    return summary[0]


def _rows(shape: tuple[int, int], seed: int, spread: float = 0.8) -> Floats:
    weights = np.exp(spread * np.random.default_rng(seed).standard_normal(shape))
    return weights / weights.sum(axis=1, keepdims=True)


def bigram_model(tokens: list[str], seed: int, stop: float = 0.0) -> TableModel:
    """Each token's law depends on the token before it."""
    size = len(tokens)
    rows = np.column_stack([(1 - stop) * _rows((size + 1, size), seed), np.full(size + 1, stop)])
    return TableModel([*tokens, "<stop>"], rows, [*range(1, size + 1), 0], stop=["<stop>"])


def regime_model(tokens: list[str], entry: float, doors: int = 1) -> TableModel:
    """Passing ``doors`` rare tokens in a row opens a regime, never left, that mostly writes "a".

    The doors, whose chances multiply to ``entry``, add nothing to any score.
    """
    size = len(tokens)
    rows = np.zeros((doors + 1, size + doors))
    rows[:, :size] = _rows((1, size), seed=size, spread=0.5)
    rows[doors, :size] = 0.1 * rows[doors, :size] + 0.9 * (np.array(tokens) == "a")
    transitions = np.zeros(rows.shape, np.int64)
    transitions[doors] = doors
    for door in range(doors):
        rows[door] *= 1 - entry ** (1 / doors)
        rows[door, size + door], transitions[door, size + door] = entry ** (1 / doors), door + 1
    return TableModel([*tokens, *"#$%"[:doors]], rows, transitions)


_LETTERS = list("abcdefgh")
_WORDS = [" a", " of", " the", " tree", " forest", "s", "ed", "ing"]
_SYLLABLES = ["a"] + [f"{x}{y}{z}" for x in "bcdfghjklm" for y in "aeiou" for z in "npqrstvw"]

_COUNT: dict[str, Any] = {"score": count_a, "empty": 0, "read": _read_a}
PROBLEMS = {
    problem.name: problem
    for problem in [
        TailProblem("common", bigram_model(_LETTERS, 1), threshold=4, max_tokens=24, **_COUNT),
        TailProblem("count_1e-5", bigram_model(_LETTERS, 1), threshold=14, max_tokens=32, **_COUNT),
        TailProblem(
            "count_1e-12", bigram_model(_LETTERS, 1), threshold=22, max_tokens=32, **_COUNT
        ),
        TailProblem(
            "stops", bigram_model(_LETTERS, 2, 0.15), threshold=14, max_tokens=40, **_COUNT
        ),
        TailProblem(
            "regime_1e-6", regime_model(_LETTERS, 1e-7), threshold=22, max_tokens=32, **_COUNT
        ),
        TailProblem(
            "regime_1e-12", regime_model(_LETTERS, 2e-13), threshold=28, max_tokens=32, **_COUNT
        ),
        TailProblem(
            "two_doors", regime_model(_LETTERS, 1e-10, 2), threshold=26, max_tokens=32, **_COUNT
        ),
        TailProblem(
            "wide_regime", regime_model(_SYLLABLES, 1e-8), threshold=27, max_tokens=32, **_COUNT
        ),
        TailProblem(
            "longest_run", bigram_model(_LETTERS, 3), longest_run, 10, 32, (0, 0), _read_run, _first
        ),
        TailProblem(
            "pairs", bigram_model(_LETTERS, 4), pairs, 9, 32, (0, False), _read_pairs, _first
        ),
        TailProblem(
            "word_length",
            bigram_model(_WORDS, 5),
            word_length,
            20,
            24,
            (0, 0),
            _read_words,
            lambda summary: summary[0] / max(summary[1], 1),
        ),
        TailProblem(
            "few_letters",
            bigram_model(_LETTERS, 6),
            few_letters,
            -3,
            32,
            frozenset(),
            lambda seen, token: seen | {token},
            lambda seen: -len(seen),
        ),
    ]
}
