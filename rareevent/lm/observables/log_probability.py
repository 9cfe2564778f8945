"""The model's own log-probability of a completion, as a score."""

import math

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import Step
from rareevent.lm.observables.losses import TokenSum


class LogProbability(TokenSum):
    """The natural log of the completion's probability, its stop token included."""

    bounds = (-math.inf, 0.0)

    def realised(self, step: Step, tokens: Ints) -> Floats:
        return step.next.log_probabilities(tokens)

    def expected(self, step: Step) -> Floats:
        return -step.next.entropy()
