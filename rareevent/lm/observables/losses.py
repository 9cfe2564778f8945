"""Losses and divergences that are sums over tokens, each with its observed-prefix potential.

They follow "Estimating Great Expectations under Autoregressive Language Models with Potentials"
(arXiv 2610.11399), sections 4.1 and C.2.1. All are in nats or plain probabilities, summed over a
completion, its stop token included.
"""

import math
from typing import Any

import numpy as np

from rareevent.arguments import as_number
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.model import Model, check_companion, check_model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.observables.base import Observable, Tracker


class TokenSum(Observable):
    """A sum over tokens whose terms can be averaged exactly over each next token."""

    from_tokens = False

    def realised(self, step: Step, tokens: Ints) -> Floats:
        """The term of each row's token."""
        raise NotImplementedError

    def expected(self, step: Step) -> Floats:
        """The mean of that term over each row's next-token distribution."""
        raise NotImplementedError

    def value_tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        for reference in self.models:
            check_companion("reference", reference, prefixes, max_tokens)
        return _Sums(self, len(prefixes))


class _Sums(Tracker):
    running: Floats

    def __init__(self, loss: TokenSum, rows: int) -> None:
        self._loss = loss
        self.running = np.zeros(rows)

    def observe(self, step: Step, tokens: Ints) -> None:
        # A proposal may draw a token that is impossible here; its weight is then zero.
        with np.errstate(invalid="ignore"):
            self.running[step.rows] += self._loss.realised(step, tokens)

    def increment(self, step: Step, tokens: Ints) -> Floats:
        self.observe(step, tokens)
        return self._loss.expected(step)

    def select(self, ancestors: Ints) -> None:
        self.running = self.running[ancestors]

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        return self.running.copy(), np.zeros_like(self.running)


class Entropy(TokenSum):
    """Minus the log probability of the completion. Its mean is the entropy of completions."""

    bounds = (0.0, math.inf)

    def realised(self, step: Step, tokens: Ints) -> Floats:
        return -step.next.log_probabilities(tokens)

    def expected(self, step: Step) -> Floats:
        return step.next.entropy()


class Brier(TokenSum):
    """The squared distance between each next-token distribution and the token drawn from it."""

    bounds = (0.0, math.inf)

    def realised(self, step: Step, tokens: Ints) -> Floats:
        return 2 - 2 * np.exp(step.next.log_probabilities(tokens)) - self.expected(step)

    def expected(self, step: Step) -> Floats:
        return 1 - step.next.power_sum(step.next, 1, 1)


class _Divergence(TokenSum):
    def __init__(self, reference_model: Model) -> None:
        check_model("the reference", reference_model)
        self.reference = reference_model
        self.models = (reference_model,)

    @property
    def settings(self) -> dict[str, Any]:
        return {"reference": self.reference}


class KL(_Divergence):
    """The log ratio of the completion's probabilities under the model and under a reference.

    Its mean is KL(model || reference). The reference reads the same token ids, under its own law.
    """

    def realised(self, step: Step, tokens: Ints) -> Floats:
        reference = step.next_under(self.reference)
        return step.next.log_probabilities(tokens) - reference.log_probabilities(tokens)

    def expected(self, step: Step) -> Floats:
        return step.next.kl(step.next_under(self.reference))


class PowerRegret(_Divergence):
    """How much better the model's power score is than a reference's, on the model's own tokens.

    With ``exponent`` 2 its mean is the squared distance between next-token distributions. Divided
    by ``exponent - 1``, it tends to the KL divergence as the exponent falls to 1.
    """

    def __init__(self, reference_model: Model, exponent: float = 2.0) -> None:
        super().__init__(reference_model)
        self.exponent = as_exponent(exponent)

    @property
    def name(self) -> str:
        return f"PowerRegret({self.exponent:g})"

    def realised(self, step: Step, tokens: Ints) -> Floats:
        power, own, other = self.exponent, step.next, step.next_under(self.reference)
        scores = [
            power * np.exp((power - 1) * law.log_probabilities(tokens))
            - (power - 1) * law.power_sum(law, 1, power - 1)
            for law in (own, other)
        ]
        return scores[0] - scores[1]

    def expected(self, step: Step) -> Floats:
        power, own, other = self.exponent, step.next, step.next_under(self.reference)
        crossed = own.power_sum(other, 1, power - 1)
        own_excess = own.power_sum(own, 1, power - 1) - crossed
        return own_excess + (power - 1) * (other.power_sum(other, 1, power - 1) - crossed)


def as_exponent(exponent: float) -> float:
    if not 1 < as_number("exponent", exponent) < math.inf:
        raise ValueError(f"exponent must be above 1, got {exponent!r}; its limit at 1 is KL")
    return float(exponent)
