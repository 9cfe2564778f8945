"""Splitting and roulette that leave a particle alone while its importance is about right."""

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit

# Particles between this share of the target importance and twice the target are left as they are.
_LOWEST_KEPT = 0.5


def weight_window(importance: Floats, limit: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """At most ``limit`` ancestors, and the log of the factor that each one's weight takes on.

    Important particles split into whole copies, which adds no variance, and unimportant ones play
    roulette. Resampling would instead act on every flicker of a noisy importance. Weighted sums
    stay unbiased over the particles whose importance is positive.
    """
    copies = _expected_copies(importance / importance.max(), limit)
    reached = np.floor(np.cumsum(copies) + rng.random()).astype(np.int64)
    ancestors = np.repeat(np.arange(len(copies)), np.diff(reached, prepend=0))[:limit]
    return ancestors, -np.log(copies[ancestors])


@cached_njit(nogil=True)
def _expected_copies(importance: Floats, limit: int) -> Floats:
    """The copies at the smallest target importance that keeps their sum within ``limit``."""
    low, high = 0.0, (limit + len(importance)) / importance.sum()
    copies = np.zeros(len(importance))
    for halving in range(31):
        scale = (low + high) / 2 if halving < 30 else low
        for index in range(len(importance)):
            ratio = scale * importance[index]
            copies[index] = np.floor(ratio) if ratio >= 1 else min(ratio / _LOWEST_KEPT, 1.0)
        if copies.sum() <= limit:
            low = scale
        else:
            high = scale
    return copies
