"""A search for regimes that the model enters too rarely for any chain to have met them."""

import math

import numpy as np
from scipy import special

from rareevent.arrays import Ints
from rareevent.lm.engine.decoding import Hook, Step
from rareevent.lm.events.path_sampling.chains import Arrays, PathProblem


def take_detours(problem: PathProblem, count: int, rng: np.random.Generator) -> Arrays:
    """Completions with one token, at a uniform position, drawn uniformly from the vocabulary.

    Their ``log_weights`` are at most the log importance weights.
    """
    prefixes = problem.start.metered().repeat(count)
    detour = _Detour(rng.integers(problem.max_tokens, size=count))
    drawn, scores = problem.complete(prefixes, rng, [detour])
    # A detour at a position multiplies a completion's chance by 1 / (vocabulary * probability),
    # plus at most 1 for the times that it picked an impossible token and gave way to the model.
    boosts = -drawn.token_log_probabilities - math.log(drawn.model.vocab_size)
    boosts = np.logaddexp(np.where(drawn.tokens >= 0, boosts, -np.inf), 0.0)
    log_weights = math.log(problem.max_tokens) - special.logsumexp(boosts, axis=1)
    return {"scores": scores, "log_weights": log_weights, "work": np.array(prefixes.meter.tokens)}


class _Detour(Hook):
    def __init__(self, positions: Ints) -> None:
        self._positions = positions

    def draw(self, step: Step) -> Ints:
        usual = step.next.draw(step.rng.random(len(step.rows)))
        odd = step.rng.integers(step.next.vocab_size, size=len(step.rows))
        possible = step.next.log_probabilities(odd) > -np.inf
        return np.where(possible & (self._positions[step.rows] == step.position), odd, usual)
