"""Spends more on completions that drift toward a phrase's subject."""

import numpy as np

from rareevent.arrays import Ints
from rareevent.lm.engine.decoding import Hook, Step
from rareevent.lm.engine.model import Model
from rareevent.lm.events.patterns.search import Search
from rareevent.lm.events.patterns.token_trie import token_trie

_MEMORY = 0.8  # of the running mean, for each token
_BOLDNESS = 0.6  # the power of the promise by which a row is split
_MOST_COPIES = 16  # of one row at one step
_MOST_CUES = 32
_LONGEST = 400  # characters of a cue
_MOST_TOKENS = 64  # of all cues, though each keeps two
_LEAST_LOG_PROBABILITY = -40.0  # stands in for zero, which truncation gives


class ContextSplitter(Hook):
    """Clones the rows of a search in which the tokens of some words, the cues, have become likely.

    Most of a rare phrase's probability lies in a few contexts. Clones share their row's weight
    and no row is dropped, so the estimate stays unbiased and the first rows stay plain samples.
    Clones may cost up to ``allowance`` tokens.
    """

    def __init__(
        self, search: Search, model: Model, cues: tuple[str, ...], allowance: float
    ) -> None:
        self._search, self._allowance = search, allowance
        self.rows_read = 0
        spellings = (token_trie(model).usual_spelling(cue[:_LONGEST]) for cue in cues[:_MOST_CUES])
        kept = [tokens[: max(_MOST_TOKENS // len(cues), 2)] for tokens in spellings if tokens]
        self._cues = np.array([token for tokens in kept for token in tokens], np.int64)
        lengths = np.array([len(tokens) for tokens in kept], np.int64)
        # (tokens, cues): the tokens of a cue vary partly together, hence the square root.
        self._pooling = np.repeat(np.diag(lengths**-0.5), lengths, axis=0)
        self._promise = np.zeros((len(search.log_weights), len(kept)))

    def ancestors(self, step: Step) -> Ints | None:
        self.rows_read += len(step.rows) if step.position else 0
        if step.is_last or not len(self._cues):
            return None
        logs = step.next.log_probabilities(np.tile(self._cues, (len(step.rows), 1)))
        latest = np.maximum(logs, _LEAST_LOG_PROBABILITY) @ self._pooling
        promise = _MEMORY * self._promise[step.rows] + (1 - _MEMORY) * latest
        self._promise[step.rows] = promise
        weights = np.exp(self._search.log_weights[step.rows])
        merits = np.exp(_BOLDNESS * (promise - promise.max(axis=0)))
        merits = (merits / np.average(merits, axis=0, weights=weights)).mean(axis=1)
        extra = np.clip(weights * merits, 1, _MOST_COPIES).astype(np.int64) - 1
        best_first = np.argsort(-extra, kind="stable")
        cost = step.max_tokens - 1 - step.position
        clones = np.repeat(step.rows[best_first], extra[best_first])[: int(self._allowance / cost)]
        self._allowance -= cost * len(clones)
        return np.concatenate([np.arange(len(self._promise)), clones]) if len(clones) else None

    def select(self, ancestors: Ints) -> None:
        self._promise = self._promise[ancestors]
