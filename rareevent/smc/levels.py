"""What every form of adaptive splitting shares: the next level, and a move within a level."""

import numpy as np

from rareevent.arrays import Floats
from rareevent.smc.draws import standard_normals


def next_level(scores: Floats, survivors: int, threshold: float) -> float:
    """The level that at most ``survivors`` of the scores reach, or ``threshold`` if it is lower.

    The level lies just above the best discarded score, so tied scores are discarded together and
    the survivors are a sample from above a level that they did not choose. This keeps splitting
    unbiased under ties (Bréhier et al., 2016), provided that the level's probability is taken as
    the share with ``scores >= level``. That share may be zero.
    """
    discarded = len(scores) - survivors
    best_discarded = np.partition(scores, discarded - 1)[discarded - 1]
    return min(float(np.nextafter(best_discarded, np.inf)), threshold)


def crank_nicolson(points: Floats, step_size: float | Floats, rng: np.random.Generator) -> Floats:
    """Proposals that are reversible for the standard normal law, for a step size in (0, 1]."""
    proposals = standard_normals(points.size, rng).reshape(points.shape)
    proposals *= step_size
    proposals += np.sqrt(1 - step_size**2) * points
    return proposals
