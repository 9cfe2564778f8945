"""Texts put together from their tokens' bytes, so that no token is decoded twice."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Ints
from rareevent.compiled import cached_njit


class Splicer:
    """For vocabularies in which a token adds the same bytes wherever it stands, but first."""

    def __init__(self, token_bytes: Sequence[bytes], opening_bytes: Sequence[bytes]) -> None:
        pieces = [*token_bytes, *opening_bytes]
        self._bytes = np.frombuffer(b"".join(pieces), np.uint8)
        self._edges = np.cumsum([0, *map(len, pieces)])

    def texts(self, tokens: Ints, lengths: Ints) -> list[str]:
        """Of the first ``lengths`` tokens of each row."""
        spliced, ends = _splice(np.ascontiguousarray(tokens), lengths, self._bytes, self._edges)
        data = spliced.tobytes()
        return [data[begin:end].decode(errors="replace") for begin, end in pairwise(ends.tolist())]


@cached_njit(nogil=True)
def _splice(
    tokens: Ints, lengths: Ints, pieces: NDArray[Any], edges: Ints
) -> tuple[NDArray[Any], Ints]:
    size, ends = len(edges) // 2, np.zeros(len(tokens) + 1, np.int64)
    spliced, end = np.empty(8 * tokens.size, np.uint8), 0
    for row in range(len(tokens)):
        offset = size  # of the opening bytes, until a token has had any text
        for token in tokens[row, : lengths[row]]:
            first, last = edges[offset + token], edges[offset + token + 1]
            if end + last - first > len(spliced):
                spliced = np.concatenate((spliced, np.empty(end + last - first, np.uint8)))
            for place in range(first, last):
                spliced[end] = pieces[place]
                end += 1
            if offset and edges[token] < edges[token + 1]:
                offset = 0
        ends[row + 1] = end
    return spliced[:end], ends
