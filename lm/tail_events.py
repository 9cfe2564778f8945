"""Events on pythia-14m whose probabilities are known from a large plain sample.

The sample was 602,112 independent completions of at most 32 tokens, in float32 at temperature 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

from rareevent.lm.observables.readability import ARI
from rareevent.lm.observables.text_counts import count_text

MODEL = "EleutherAI/pythia-14m"
PROMPT = "Once upon a time, in a big forest, there lived a"
MAX_TOKENS = 32
SAMPLES = 602_112


@dataclass(frozen=True)
class Event:
    """``score(text) >= threshold``, which ``hits`` of the plain completions met."""

    score: Callable[[str], float]
    threshold: float
    hits: int

    @property
    def name(self) -> str:
        return f"{self.score.__name__}>={self.threshold:g}"

    @property
    def probability(self) -> float:
        return self.hits / SAMPLES


def ari(text: str) -> float:
    return ARI()(text)


def minus_ari(text: str) -> float:
    return -ari(text)


def newlines(text: str) -> float:
    return text.count("\n")


def letter_e(text: str) -> float:
    return text.count("e")


def sentences(text: str) -> float:
    return count_text(text)[2]


EVENTS = [
    Event(ari, 20, 2885),
    Event(ari, 24, 359),
    Event(ari, 30, 161),
    Event(minus_ari, 3, 381),
    Event(minus_ari, 4.5, 141),
    Event(newlines, 10, 173),
    Event(letter_e, 29, 299),
    Event(sentences, 7, 131),
]
# The completions that mention each phrase.
PHRASE_HITS = {"the United States": 2498, "in the middle of": 407, "the king": 262}
