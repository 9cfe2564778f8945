"""The Automated Readability Index, a school grade for a text."""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.observables.base import Observable, Tracker
from rareevent.lm.observables.text_counts import RunningCounts, count_text

# Characters, words and sentences in a token of English, and how many tokens that guess is worth.
_USUAL_RATES = np.array([3.4, 0.78, 0.045])
_GUESS_WEIGHT = 48


@register_jitable
def readability_index(characters: Any, words: Any, sentences: Any) -> Any:
    """The index from numbers or arrays of counts. Words and sentences count at least 1."""
    words = np.maximum(words, 1)
    return 4.71 * characters / words + 0.5 * words / np.maximum(sentences, 1) - 21.43


class ARI(Observable):
    """The Automated Readability Index of the completion's text (Senter and Smith, 1967).

    It is ``4.71 characters / words + 0.5 words / sentences - 21.43``. Characters are letters and
    digits, words are the pieces between whitespace, and sentences are runs of ``.``, ``!`` and
    ``?``. Its potential forecasts the final index from the counts so far.
    """

    bounds = (readability_index(0, 1, np.inf).item(), np.inf)

    def __call__(self, text: str) -> float:
        """The index of one text."""
        return float(readability_index(*count_text(text)))

    def values(self, completions: Completions) -> Floats:
        counts = np.reshape([count_text(text) for text in completions.texts], (-1, 3))
        return readability_index(*counts.T)

    def tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        return _Forecast(self, prefixes, max_tokens)


class _Forecast(Tracker):
    """Carries the counts forward at the rates that the model has expected so far."""

    def __init__(self, observable: ARI, prefixes: Prefixes, max_tokens: int) -> None:
        self._observable, self._max_tokens = observable, max_tokens
        self._running = RunningCounts(prefixes)
        self.initial = float(_expected_index(np.zeros(3), max_tokens * _USUAL_RATES))
        self._potentials = np.full(len(prefixes), self.initial)
        self._expected = self._running.counts + _GUESS_WEIGHT * _USUAL_RATES

    def increment(self, step: Step, tokens: Ints) -> Floats:
        growths = self._running.growths
        counts, masses, drawn = self._running.advance(step, tokens)
        self._expected[step.rows] += masses @ growths.increments
        rates = self._expected[step.rows] / (_GUESS_WEIGHT + step.position + 1)
        remaining = np.where(growths.stops, 0, self._max_tokens - step.position - 1)
        # (rows, growths)
        forecasts = _expected_index(
            counts[:, None] + growths.increments, remaining[:, None] * rates[:, None]
        )
        increments = (masses * forecasts).sum(axis=1) - self._potentials[step.rows]
        self._potentials[step.rows] = forecasts[np.arange(len(drawn)), drawn]
        return increments

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        values = self._observable.values(completions)
        return values, values - self._potentials

    def select(self, ancestors: Ints) -> None:
        self._running.select(ancestors)
        self._potentials, self._expected = self._potentials[ancestors], self._expected[ancestors]


def _expected_index(counts: Any, to_come: Floats) -> Floats:
    """The index after ``to_come`` more of each count on average, sentences being Poisson."""
    characters, words, _ = np.moveaxis(counts + to_come, -1, 0)
    ended, rate = counts[..., 2], to_come[..., 2]
    # The index divides by sentences, so the chance of no more of them matters most.
    none = np.exp(-rate)
    given_more = ended + 1 / special.exprel(-rate)
    inverse = none / np.maximum(ended, 1) + (1 - none) / given_more
    return readability_index(characters, words, 1 / inverse)
