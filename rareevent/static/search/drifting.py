"""A cheap way to an event that all the inputs bring about together, such as a large sum.

It is multilevel cross-entropy with very few parameters, for budgets too small for a good climb.
"""

import numpy as np

from rareevent.smc.levels import next_level
from rareevent.static.problem import StaticProblem
from rareevent.static.proposals.components import Component
from rareevent.static.proposals.fitting import Cloud, fit_alike
from rareevent.static.proposals.mixture import Mixture

_LEVEL_DRAWS, _ELITE = 80, 12
_WIDEST_SPREAD = 5.0  # between the quartiles of the log weights; more means another shape


def drift(problem: StaticProblem, allowance: float, rng: np.random.Generator) -> Component | None:
    """One mean and one scale for all coordinates, under which hits are common; None if none is."""
    component, highest = Component.shifted(np.zeros(problem.dimension)), -np.inf
    for _ in range(int(allowance // _LEVEL_DRAWS)):
        proposal = Mixture([component], [1.0])
        points = np.vstack([part for part, _ in proposal.draw(_LEVEL_DRAWS, 1, _LEVEL_DRAWS, rng)])
        scores = problem.scores(points)
        level = min(next_level(scores, _ELITE, problem.threshold), scores.max())
        elite, has_arrived = points[scores >= level], level >= problem.threshold
        if level <= highest and not has_arrived:
            return None
        # On the way weights would leave too few points, and without them the levels rise faster.
        log_weights = proposal.log_weights(elite) if has_arrived else np.zeros(len(elite))
        component, highest = fit_alike(Cloud.tempered(elite, log_weights)), level
        if has_arrived and np.ptp(np.quantile(log_weights, [0.25, 0.75])) < _WIDEST_SPREAD:
            return component
    return None
