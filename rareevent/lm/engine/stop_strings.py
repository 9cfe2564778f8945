"""Stop strings. The law follows one with a stop token, so that no estimator need know of them."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.vocabulary import Vocabulary

if TYPE_CHECKING:
    from rareevent.lm.engine.completions import Completions
    from rareevent.lm.engine.prefixes import Prefixes


def ends_stop_string(batch: Prefixes | Completions, lengths: Ints | None = None) -> Bools:
    """Whether each row's last token completes a stop string, which may begin in the prompt.

    With ``lengths``, each row is cut there first.
    """
    stops = tuple(text.encode() for text in batch.model.law.stop_strings)
    if not stops:
        return np.zeros(len(batch), dtype=bool)
    lengths, longest = batch.lengths if lengths is None else lengths, max(map(len, stops))
    pieces, may_complete = _pieces(batch.model.vocabulary, stops)
    ended = lengths > 0
    ended[ended] = may_complete[batch.tokens[ended, lengths[ended] - 1]]
    for row in np.flatnonzero(ended):
        prompt = batch.prompt_ids[batch.origins[row]][-longest:]
        *earlier, last = np.append(prompt, batch.tokens[row, : lengths[row]]).tolist()
        before = b"".join(pieces[token] for token in earlier[-longest:])
        text = before + pieces[last]
        ended[row] = any(stop in text[max(len(before) - len(stop) + 1, 0) :] for stop in stops)
    return ended


@lru_cache(maxsize=8)
def _pieces(vocabulary: Vocabulary, stops: tuple[bytes, ...]) -> tuple[list[bytes], Bools]:
    """Each token's text, a special token's being its name; and whether it can end a stop string."""
    spelled = zip(vocabulary.token_bytes, vocabulary.names, strict=True)
    pieces = [piece or (name or "").encode() for piece, name in spelled]
    endings = tuple(stop[first:] for stop in stops for first in range(1, len(stop)))
    fits = [piece.startswith(endings) or any(stop in piece for stop in stops) for piece in pieces]
    return pieces, np.array(fits)
