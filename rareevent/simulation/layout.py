"""Where each stream's scores lie in a point of standard normal space."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.simulation.call_sites import permutation_length

MOST_STREAMS = 255  # so that a byte holds a stream's place
MOST_COLUMNS = 20_000
_USUAL_LIMIT = 5  # a count that so many runs reach and none passes is taken as the most there is
_SEGMENTED_STREAMS = 6
_HEADROOM = 2.0
_STRONG_CORRELATION = 0.8


@dataclass(frozen=True)
class Layout:
    """The streams' columns side by side, and a last one that seeds every draw beyond them.

    So a run of any length is an exact function of one point. The layout decides only which draws
    can be steered.
    """

    streams: tuple[int, ...] = ()
    lengths: tuple[int, ...] = ()
    is_open_ended: bool = False  # whether runs differ much in their number of draws

    @classmethod
    def holding(cls, lengths: Mapping[int, float], is_open_ended: bool = False) -> "Layout":
        """With these lengths, or with the longest cut to fit."""
        streams = sorted(lengths, key=lambda each: -lengths[each])[:MOST_STREAMS]
        streams = [each for each in lengths if each in streams and lengths[each] >= 1]
        wanted, longest = np.ceil([lengths[each] for each in streams]), float(MOST_COLUMNS)
        while np.minimum(wanted, longest).sum() > MOST_COLUMNS:
            longest = 0.9 * longest // 1
        return cls(tuple(streams), tuple(map(int, np.minimum(wanted, longest))), is_open_ended)

    @property
    def dimension(self) -> int:
        return sum(self.lengths) + 1

    @cached_property
    def edges(self) -> Ints:
        """Each stream's first column, and then the seed's."""
        return np.cumsum([0, *self.lengths])

    @cached_property
    def segment_edges(self) -> Ints:
        """Likewise for the segments into which the longest streams are cut, of doubling lengths."""
        longest = np.argsort(self.lengths, kind="stable")[-_SEGMENTED_STREAMS:]
        powers = 2 ** np.arange(MOST_COLUMNS.bit_length())
        cuts = [self.edges[each] + powers[powers < self.lengths[each]] for each in longest]
        return np.unique(np.concatenate([self.edges, *cuts]))

    def columns(self, place: int) -> slice:
        return slice(self.edges[place], self.edges[place + 1])

    @cached_property
    def permutations(self) -> dict[int, int]:
        """By place, the items that each call sorts, for the streams that make permutations."""
        sizes = enumerate(zip(map(permutation_length, self.streams), self.lengths, strict=True))
        return {place: size for place, (size, length) in sizes if 1 < size <= length}

    def length_of(self) -> dict[int, int]:
        return dict(zip(self.streams, self.lengths, strict=True))


def wanted_length(counts: Ints, scores: Floats, threshold: float) -> float:
    """The draws that a stream may make in the event, from its counts in runs of these scores."""
    longest, known = counts.max(), np.isfinite(scores)
    if np.count_nonzero(counts == longest) >= min(_USUAL_LIMIT, len(counts)):
        return float(longest)
    length = longest + _HEADROOM * (longest - np.quantile(counts, 0.75))
    counts, scores = counts[known], scores[known]
    with np.errstate(all="ignore"):
        if known.sum() > 2 and np.corrcoef(counts, scores)[0, 1] > _STRONG_CORRELATION:
            expected = counts.mean() + (threshold - scores.mean()) * counts.std() / scores.std()
            length = np.fmax(length, min(1.5 * expected, 30 * length))
    return float(length)
